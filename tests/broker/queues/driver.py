"""Feeds entries to machines, from a log that really loses whatever a snapshot does not pin."""

from itertools import zip_longest

from leveret.broker.message.properties import Properties, encode_properties
from leveret.broker.queues.machine import founding_state
from leveret.broker.schema.queue_pb2 import Batch, Command
from leveret.raft.entry import COMMAND, Entry
from leveret.raft.parts import pack, pack_pair

NODE = "n"


class Driver:
    """Runs two replicas. One is never restored, and the other whenever the test says so: they must stay the same."""

    def __init__(self, kind, settings, log=None):
        self.log = {} if log is None else log
        self.index = 1
        self.now_ms = 1_000_000
        self._kind = kind
        self._sequence = 0
        self.machine = self._restored(founding_state(settings))
        self._steady = self._restored(founding_state(settings))

    def _restored(self, state):
        machine = self._kind(self.log.__getitem__)
        machine.restore(state)
        return machine

    def restore(self):
        self.machine = self._restored(self.machine.snapshot())

    def apply(self, bodies=(), headers=(), **fields):
        """Returns the outcome, if the batch had one. Each of `headers` is a table, or encoded properties."""
        self.index += 1
        self._sequence += 1
        header = Batch(node=NODE, session=1, sequence=self._sequence, answered=self._sequence - 1, **fields)
        parts = [header.SerializeToString()]
        for body, table in zip_longest(bodies, headers):
            properties = encode_properties(Properties(headers=table)) if isinstance(table, dict) else table
            parts += b"\0\0", properties or b"\0\0", body
        self._append(Entry(1, self.now_ms, COMMAND, pack(parts)))
        return next(iter(self.machine.sessions[NODE].outcomes), None)

    def apply_chunks(self, builder):
        self.index += 1
        self._sequence += 1
        header = Batch(node=NODE, session=1, sequence=self._sequence, chunks=builder.header())
        self._append(Entry(1, self.now_ms, COMMAND, pack_pair(header.SerializeToString(), builder.pieces)))

    def _append(self, entry):
        self.log[self.index] = self._last = entry
        for machine in (self.machine, self._steady):
            machine.apply(self.index, entry)
            machine.batch_cache.clear()
        assert self.machine.snapshot() == self._steady.snapshot()
        pinned = {index for first, last in self.machine.pinned() for index in range(first, last + 1)}
        assert pinned <= self.log.keys(), "pinned an entry that had been let go"
        for index in self.log.keys() - pinned:
            del self.log[index]

    def store_pages(self):
        """As the leader would."""
        for request in self.machine.pages.requests(1000):
            self.index += 1
            header = Batch(commands=[Command(store_page=request)])
            last = self._last
            self._append(Entry(1, self.now_ms, COMMAND, pack([header.SerializeToString()])))
            self._last = last

    def repeat(self):
        """The last batch again, as after a change of leader."""
        if self._sequence:
            self.index += 1
            self._append(Entry(1, self.now_ms, COMMAND, self._last.data))
