"""One log's writes between two checkpoints."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from operator import itemgetter
from typing import Final

from leveret.raft.entry import Entry
from leveret.raft.storage.limits import memory_of
from leveret.raft.storage.records import Snapshot

NO_CUT: Final = 1 << 64  # Beyond every index.


class Delta:
    __slots__ = ("cut", "firsts", "runs", "snapshot")

    def __init__(self) -> None:
        self.cut = NO_CUT  # Entries from here on that were written before this delta are void.
        self.firsts: list[int] = []  # Where each run of consecutive entries begins, ascending.
        self.runs: list[list[Entry]] = []
        self.snapshot: Snapshot | None = None

    def begin_run(self, first: int) -> list[Entry]:
        """Drops this delta's entries from `first` on, and returns the list to put their successors in."""
        position = bisect_left(self.firsts, first)
        del self.firsts[position:], self.runs[position:]
        if self.runs:
            del self.runs[-1][first - self.firsts[-1] :]
        self.firsts.append(first)
        self.runs.append([])
        return self.runs[-1]

    def find(self, index: int) -> Entry | None:
        position = bisect_right(self.firsts, index) - 1
        if position >= 0 and index - self.firsts[position] < len(self.runs[position]):
            return self.runs[position][index - self.firsts[position]]
        return None

    def shed(self) -> int:
        """Forgets the entries that the snapshot frees, and returns the memory that they took."""
        kept, before = list(self.kept()), self._entry_bytes()
        self.firsts, self.runs = [], []
        for index, entry in kept:
            if not self.runs or index != self.firsts[-1] + len(self.runs[-1]):
                self.begin_run(index)
            self.runs[-1].append(entry)
        return before - self._entry_bytes()

    def _entry_bytes(self) -> int:
        return sum([memory_of(run) for run in self.runs])

    def kept(self) -> Iterator[tuple[int, Entry]]:
        """The entries that the snapshot does not free, with their indexes."""
        wanted = [*self.snapshot.keep, (self.snapshot.last_index + 1, NO_CUT)] if self.snapshot else [(0, NO_CUT)]
        for first, run in zip(self.firsts, self.runs, strict=True):
            start, end = first, first + len(run)
            position = bisect_left(wanted, first, key=itemgetter(1))
            while start < end:
                low, high = wanted[position]
                low = max(low, start)
                yield from enumerate(run[low - first : high + 1 - first], low)
                start = high + 1
                position += 1
