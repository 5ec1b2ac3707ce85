"""A stretch of log whose messages of one priority all wait in the queue, and cost no memory of their own."""

from array import array
from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Final, Self

from leveret.broker.queues.run import UNKNOWN_DEADLINE_MS, Run
from leveret.broker.queues.stored import NEVER, BatchCache, StoredBatch
from leveret.broker.schema.queue_state_pb2 import SpanState

UPCOMING_MAX = 512  # Deadlines remembered from one scan of a span in which messages are expiring.
OFFSET_BITS: Final = 24  # A gap is an index followed by an offset this wide.


@dataclass(slots=True, eq=False)
class Span:
    index: int
    last_index: int
    priority: int
    ttl_ms: int | None
    max_priority: int
    default_priority: int
    closes_at: int | None  # The backlog position at which it stops growing; None once it has.
    count: int = 0
    size: int = 0
    deadline_ms: int = NEVER  # No message expires sooner.
    swept_ms: int = 0  # Messages whose deadline is no later have left, so those in the middle need no list.
    gaps: "array[int]" = field(default_factory=lambda: array("Q"))  # Messages moved or removed from it, ascending.
    arrived_ms: int = 0  # Of its earliest message; zero if that is not known.
    # Under earlier TTLs, those left whose own deadline, or whose arrival, is no later than these.
    expired_own_ms: int = 0
    expired_arrival_ms: int = 0
    # Deadline, index, offset and size of all that expire by `_known_until_ms`, soonest last. Not part of a snapshot.
    _upcoming: "array[int]" = field(default_factory=lambda: array("Q"), repr=False)
    _known_until_ms: int = 0

    def __lt__(self, _: object) -> bool:
        return False  # Only an emptied item ever ties with another in a heap.

    def grow(self, run: Run, batch: StoredBatch) -> None:
        self.last_index = run.index
        self.count += run.count
        self.size += run.size
        self.arrived_ms = min(self.arrived_ms, batch.time_ms)
        if run.deadline_ms <= self._known_until_ms:
            upcoming = self._upcoming
            for message in self._expiring(run, batch):
                if message[0] <= self._known_until_ms:
                    at = 4 * bisect_left(range(0, len(upcoming), 4), -message[0], key=lambda at: -upcoming[at])
                    upcoming[at:at] = array("Q", message)

    def _offsets_in(self, index: int, batch: StoredBatch) -> Sequence[int]:
        if not batch.count or batch.time_ms <= self.expired_arrival_ms:
            return ()
        groups = batch.by_priority(range(batch.count), self.max_priority, self.default_priority)
        offsets = groups.get(self.priority, ())
        if self.gaps:
            base = index << OFFSET_BITS
            gaps = set(self.gaps[bisect_left(self.gaps, base) : bisect_left(self.gaps, (index + 1) << OFFSET_BITS)])
            offsets = [offset for offset in offsets if base + offset not in gaps] if gaps else offsets
        if self.expired_own_ms:
            offsets = batch.outlasting(offsets, None, self.expired_own_ms)
        return batch.outlasting(offsets, self.ttl_ms, self.swept_ms) if self.swept_ms else offsets

    def change_ttl(self, ttl_ms: int | None) -> None:
        """It must have stopped growing."""
        if ttl_ms == self.ttl_ms:
            return
        self.expired_own_ms = max(self.expired_own_ms, self.swept_ms)
        if self.ttl_ms is not None:
            self.expired_arrival_ms = max(self.expired_arrival_ms, self.swept_ms - self.ttl_ms)
        self.ttl_ms, self.swept_ms = ttl_ms, 0
        self._upcoming, self._known_until_ms = array("Q"), 0
        if ttl_ms is not None:
            earliest = self.arrived_ms + ttl_ms if self.arrived_ms else UNKNOWN_DEADLINE_MS
            self.deadline_ms = min(self.deadline_ms, earliest)

    def run_at(self, index: int, batch: StoredBatch) -> Run | None:
        if offsets := self._offsets_in(index, batch):
            deadline = batch.earliest_deadline(offsets, self.ttl_ms)
            return Run(index, offsets, batch.size_of(offsets), self.priority, self.ttl_ms, deadline)
        return None

    def runs(self, batch_cache: BatchCache) -> Iterator[Run]:
        for index in range(self.index, self.last_index + 1):
            if run := self.run_at(index, batch_cache[index]):
                yield run

    def peel(self, batch_cache: BatchCache) -> Run:
        """Removes the messages of the first entry that has any."""
        run = next(self.runs(batch_cache))
        self.index = run.index + 1
        self.count -= run.count
        self.size -= run.size
        return run

    def remove(self, run: Run) -> None:
        """Takes some of its messages, from anywhere."""
        self.count -= run.count
        self.size -= run.size
        for offset in run.offsets:
            insort(self.gaps, (run.index << OFFSET_BITS) + offset)
        if not self.count:
            del self.gaps[:]
        self._upcoming, self._known_until_ms = array("Q"), 0

    def sweep(self, now_ms: int, batch_cache: BatchCache) -> list[Run]:
        """Removes the messages that have expired."""
        expired: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
        sizes: Counter[tuple[int, int]] = Counter()
        self.deadline_ms = NEVER
        while self._upcoming or self._known_until_ms < NEVER:
            if not self._upcoming:
                self._scan(now_ms, batch_cache)
                continue
            deadline, index, offset, size = self._upcoming[-4:]
            if index >= self.index:
                if deadline > now_ms:
                    self.deadline_ms = deadline
                    break
                self.swept_ms = deadline
                expired[deadline, index].append(offset)
                sizes[deadline, index] += size
            del self._upcoming[-4:]
        self.count -= sum(map(len, expired.values()))
        self.size -= sizes.total()
        return [
            Run(key[1], offsets, sizes[key], self.priority, self.ttl_ms, key[0]) for key, offsets in expired.items()
        ]

    def _expiring(self, run: Run, batch: StoredBatch) -> Iterator[tuple[int, int, int, int]]:
        if run.deadline_ms < NEVER:
            for deadline, offset in zip(batch.deadlines_of(run.offsets, self.ttl_ms), run.offsets, strict=True):
                if deadline < NEVER:
                    yield deadline, run.index, offset, batch.body_sizes[offset]

    def _scan(self, now_ms: int, batch_cache: BatchCache) -> None:
        found = sorted(
            chain.from_iterable(self._expiring(run, batch_cache[run.index]) for run in self.runs(batch_cache))
        )
        # The cut falls between two deadlines, as `swept_ms` cannot tell messages of one deadline apart.
        self._known_until_ms = max(now_ms, found[UPCOMING_MAX][0]) if len(found) > UPCOMING_MAX else NEVER
        del found[bisect_left(found, (self._known_until_ms + 1,)) :]
        self._upcoming = array("Q", chain.from_iterable(reversed(found)))

    def encode(self) -> SpanState:
        return SpanState(
            index=self.index,
            last_index=self.last_index,
            priority=self.priority,
            ttl_ms=self.ttl_ms,
            max_priority=self.max_priority,
            default_priority=self.default_priority,
            closes_at=self.closes_at,
            count=self.count,
            size=self.size,
            deadline_ms=self.deadline_ms,
            swept_ms=self.swept_ms,
            gaps=self.gaps,
            arrived_ms=self.arrived_ms,
            expired_own_ms=self.expired_own_ms,
            expired_arrival_ms=self.expired_arrival_ms,
        )

    @classmethod
    def decode(cls, state: SpanState) -> Self:
        return cls(
            state.index,
            state.last_index,
            state.priority,
            state.ttl_ms if state.HasField("ttl_ms") else None,
            state.max_priority,
            state.default_priority,
            state.closes_at if state.HasField("closes_at") else None,
            state.count,
            state.size,
            state.deadline_ms,
            state.swept_ms,
            array("Q", state.gaps),
            state.arrived_ms,
            state.expired_own_ms,
            state.expired_arrival_ms,
        )
