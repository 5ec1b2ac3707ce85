"""A disk in memory, whose operations complete when the simulator says so and whose power can be cut."""

from bisect import bisect_left, insort
from collections import deque
from contextlib import nullcontext
from copy import copy

from leveret.raft.entry import DamageError
from leveret.raft.storage.limits import Limits

# With these, a few small entries reach chunking, congestion, eviction and unfinished sweeps.
SMALL_LIMITS = Limits(
    checkpoint_bytes=4096,
    shed_bytes=12288,
    held_bytes=14336,
    congested_bytes=16384,
    block_bytes=256,
    cache_bytes=2048,
    garbage_keys=2,
    page_bytes=64,
)
SECTOR_BYTES = 32
TRIMMED_JOURNAL_BYTES = 1024


class SimulatedDisk:
    """`schedule(callback)` must run the callback later; in which order does not matter."""

    def __init__(self, rng, schedule):
        self.rng = rng
        self.schedule = schedule
        self.is_quick = lambda: False  # Whether a journal write is to end at once.
        self.journals = [None, None]
        self.table = {}
        self.journal_writes = 0
        self.commits = 0
        self._keys = []
        self._writes = deque()  # Not yet durable; each is a write and its seal.
        self._commit = None
        self.seal = None  # Not yet written.
        self._powered = True

    def crash(self, schedule):
        """Cuts the power, and returns the disk as the next start finds it. This one never calls back again."""
        self._powered = False
        if self._writes:
            self._tear(self._writes[0][0])
        elif self.seal:
            self._tear(self.seal)
        if self._commit and self.rng.random() < 0.5:
            self._apply_commit()
        return self.flushed_copy(schedule)

    def flushed_copy(self, schedule):
        survivor = SimulatedDisk(self.rng, schedule)
        survivor.journals = [copy(content) for content in self.journals]
        survivor.table = self.table.copy()
        survivor._keys = self._keys.copy()
        return survivor

    def twin(self):
        """A copy with the same operations under way, for seeing what a power cut would leave without causing one."""
        twin = copy(self)
        twin.journals = [copy(content) for content in self.journals]
        twin.table, twin._keys = self.table.copy(), self._keys.copy()
        return twin

    def stored_bytes(self):
        return sum(map(len, self.table.values()))

    def lose(self, key):
        if self.table.pop(key, None) is not None:
            del self._keys[bisect_left(self._keys, key)]

    def write_seal(self):
        """What a real disk does when the journal has been idle for a moment."""
        if self.seal:
            self._store(self.seal)
            self.seal = None

    def random_bytes(self, count):
        return self.rng.randbytes(count)

    def has_journal(self):
        return self.journals != [None, None]

    def prepare_journal(self):
        self.journals = [content or bytearray() for content in self.journals]

    def read_journal(self, file):
        if self.journals[file] is None:
            raise DamageError("a journal file is missing")
        return bytes(self.journals[file])

    def write_journal(self, write, seal, done):
        if self.rng.random() < 0.2:
            self.write_seal()
        self.seal = None
        self._writes.append((write, seal and seal()))
        self.journal_writes += 1
        if len(self._writes) == 1 and self._powered and self.is_quick():
            self._apply_writes()
            return True
        self._later(self._apply_writes, done)
        return False

    def trim_journal(self, file):
        del self.journals[file][TRIMMED_JOURNAL_BYTES:]

    def reader(self):
        if self._commit and self._powered and self.rng.random() < 0.2:
            self._apply_commit()  # A commit is visible before its callback runs.
        return nullcontext(self)

    def get(self, key):
        return self.table.get(key)

    def next_key(self, start):
        position = bisect_left(self._keys, start)
        return self._keys[position] if position < len(self._keys) else None

    def commit(self, deletes, puts, done):
        assert self._commit is None, "two commits at once"
        commit = self._commit = deletes, puts
        self.commits += 1
        self._later(lambda: self._commit is commit and self._apply_commit(), done)

    def warm(self, start, end, done):
        self._later(lambda: None, done)

    def wait(self):
        self._apply_writes()
        if self._commit:
            self._apply_commit()

    def _later(self, apply, done):
        def complete():
            if self._powered:
                apply()
                done()

        self.schedule(complete)

    def _apply_writes(self):
        while self._writes:
            write, self.seal = self._writes.popleft()
            self._store(write)

    def _apply_commit(self):
        (deletes, puts), self._commit = self._commit, None
        for key in deletes:
            self.lose(key)
        for key, _, value in puts:
            if key not in self.table:
                insort(self._keys, key)
            self.table[key] = bytes(value())

    def _store(self, write):
        self._store_at(write.file, write.offset, b"".join(write.parts))

    def _store_at(self, file, offset, data):
        content = self.journals[file]
        if len(content) < offset:
            content.extend(bytes(offset - len(content)))
        content[offset : offset + len(data)] = data

    def _tear(self, write):
        """None of the sectors arrive, or all, or any of them; one that does not may be left as noise."""
        data = b"".join(write.parts)
        share = self.rng.choice((0, 0.5, 0.9, 1))
        for start in range(0, len(data) if share else 0, SECTOR_BYTES):
            sector = data[start : start + SECTOR_BYTES]
            if self.rng.random() < share:
                self._store_at(write.file, write.offset + start, sector)
            elif self.rng.random() < 0.2:
                self._store_at(write.file, write.offset + start, self.rng.randbytes(len(sector)))
