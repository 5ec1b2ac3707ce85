"""At the first feature level, every entry leaves the same state as under the first release, byte for byte."""

import os
import pickle
import random
import subprocess
import sys
from difflib import unified_diff
from pathlib import Path

import pytest

from chaos.releases import FIRST_RELEASE, source_of
from leveret.broker.catalog import changes
from leveret.broker.catalog.catalog import Catalog
from leveret.broker.schema.catalog_pb2 import Snapshot
from leveret.broker.schema.queue_state_pb2 import QueueState
from leveret.raft.entry import COMMAND, Entry
from leveret.raft.levels import FIRST_LEVEL
from leveret.raft.replica_set import ReplicaSet
from tests.broker.catalog.driver import Recorder
from tests.broker.catalog.test_catalog import random_proposal
from tests.simulator import faults, scenario, thresholds
from tests.simulator.invariants import WatchedReplica


def assert_same_states(logs):
    """A log is the kind of its machine, its founding state, and the index, entry and outcome of each step."""
    command = [sys.executable, "-P", Path(__file__).with_name("replay.py")]
    environment = os.environ | {"PYTHONPATH": str(source_of(FIRST_RELEASE))}
    differences = pickle.loads(subprocess.check_output(command, input=pickle.dumps(logs), env=environment))
    for (kind, _, steps), difference in zip(logs, differences, strict=True):
        if difference:
            index, entry, state = next(step for step in steps if step[0] == difference[0])
            parse = (Snapshot if kind == "Catalog" else QueueState).FromString
            lines = [str(parse(each)).splitlines() for each in (difference[1], state)]
            shown = "\n".join(unified_diff(*lines, "first release", "now", lineterm=""))
            pytest.fail(f"{kind} differs at entry {index}, {entry[3][:300]}:\n{shown}")


def fields_of(entry):
    return entry.term, entry.time_ms, entry.kind, entry.data


def test_random_changes_to_the_catalog():
    logs = []
    for seed in range(10):
        rng, catalog, steps = random.Random(seed), Catalog(Recorder()), []
        opening = [changes.proposal(f"n{n}", 1, 0, changes.register("", n)) for n in range(3)]
        opening.append(changes.proposal("n0", 1, 1, changes.seed("admin", "")))
        for index in range(1, 500):
            entry = Entry(1, 0, COMMAND, opening.pop(0) if opening else random_proposal(rng, catalog))
            catalog.apply(index, entry)
            steps.append((index, fields_of(entry), catalog.snapshot()))
        logs.append(("Catalog", b"", steps))
    assert_same_states(logs)


def test_the_logs_of_simulated_clusters(monkeypatch):
    founded, applied, logs = {}, {}, []
    found, apply = ReplicaSet.found, WatchedReplica.apply

    def note_founding(host, group_id, founders, state, **options):
        founded[group_id] = state
        found(host, group_id, founders, state, **options)

    def note_step(replica, index, entry):
        apply(replica, index, entry)
        machine, group_id = replica.service.machine, replica._group.id
        steps = applied.setdefault((group_id, type(machine).__name__), [])
        # A power cut may have undone the rest.
        if not steps or index > len(steps) + 1 or steps[index - 2][1] != fields_of(entry):
            steps[index - 2 :] = [(index, fields_of(entry), machine.snapshot())]

    monkeypatch.setattr(ReplicaSet, "found", note_founding)
    monkeypatch.setattr(WatchedReplica, "apply", note_step)
    monkeypatch.setattr(faults.Faults, "upgrade", lambda *_: False)
    monkeypatch.setattr(thresholds, "choose", lambda _: {})  # Some limits are part of what an entry does.
    for seed in range(60):
        cluster = scenario.simulate(seed, plots={faults.Faults.rolling_upgrade: 1})
        assert cluster.catalog.level == FIRST_LEVEL
        logs += [(kind, founded[group_id], steps) for (group_id, kind), steps in applied.items()]
        applied.clear()
    assert {kind for kind, _, _ in logs} == {"Catalog", "QueueMachine", "StreamMachine"}
    assert_same_states(logs)
