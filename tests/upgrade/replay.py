"""Runs under the first release: applies logs, and says where its state differs from the one that came with them."""

import pickle
import sys
from unittest.mock import Mock

from broker.catalog.catalog import Catalog
from broker.queues.queue import QueueMachine
from broker.queues.stream import StreamMachine
from raft.entry import Entry


def first_difference(kind, founding_state, steps):
    log = {index: Entry(*entry) for index, entry, _ in steps}
    machine = Catalog(Mock()) if kind == "Catalog" else MACHINES[kind](log.__getitem__)
    machine.restore(founding_state)
    for index, _, state in steps:
        machine.apply(index, log[index])
        if machine.snapshot() != state:
            return index, machine.snapshot()
    return None


MACHINES = {"QueueMachine": QueueMachine, "StreamMachine": StreamMachine}
pickle.dump([first_difference(*log) for log in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)
