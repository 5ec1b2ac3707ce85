"""Going through the messages of a queue or a stream in the order in which they came, a bounded step at a time.

The state may change between steps. A message that is there throughout is met exactly once.
"""

import heapq
from collections.abc import Iterator
from itertools import count
from typing import Final, NamedTuple, Protocol

from leveret.broker.queues.blocked import Blocked
from leveret.broker.queues.queue import QueueMachine
from leveret.broker.queues.run import Run
from leveret.broker.queues.run_heap import RunHeap, RunPage
from leveret.broker.queues.span import Span
from leveret.broker.queues.stored import NEVER, STRETCH_ENTRIES_MAX, StoredBatch
from leveret.broker.queues.stream import Cursor, StreamMachine
from leveret.broker.schema.browsing_pb2 import Listed
from leveret.broker.schema.queue_state_pb2 import ALIVE, MOVED

STEP_MESSAGES_MAX = 1024  # A few milliseconds of decoding.
STEP_BYTES_MAX: Final = 2 << 20

_UNTOUCHED: Final = Run(0, ())


class Met(NamedTuple):
    place: tuple[int, int]
    batch: StoredBatch
    offset: int  # In the batch.
    state: Listed.State = Listed.READY
    run: Run = _UNTOUCHED
    due_ms: int = 0


class Walk(Protocol):
    place: tuple[int, int]  # Everything before it has been met.
    is_over: bool
    read_bytes: int

    def next_index(self) -> int:
        """The entry at which the next step begins to read. Fetch it from the disk first."""

    def step(self) -> Iterator[Met]:
        """May be abandoned, but not kept while the state changes."""


class _Paged(NamedTuple):
    """Runs that are read only when the walk gets to the first of them."""

    heap: RunHeap
    page: RunPage


_Holding = tuple[
    int, Run | Span | _Paged | Blocked, Listed.State, int
]  # Its first index, itself, its state and when it is due.


class QueueWalk:
    def __init__(self, machine: QueueMachine, place: tuple[int, int], stop_index: int = NEVER) -> None:
        self.place = place
        self.is_over = False
        self.read_bytes = 0
        self._machine = machine
        self._stop_index = stop_index

    def next_index(self) -> int:
        return self.place[0]

    def step(self) -> Iterator[Met]:
        messages = 0
        for index, batch, held in self.entries():
            found = [
                Met((index, at), batch, at, state, run, due_ms) for run, state, due_ms in held for at in run.offsets
            ]
            for met in sorted(found, key=lambda met: met.offset):
                if met.place >= self.place:
                    if messages >= STEP_MESSAGES_MAX:
                        return
                    messages += 1
                    self.place = index, met.offset + 1
                    yield met

    def entries(self) -> Iterator[tuple[int, StoredBatch, list[tuple[Run, Listed.State, int]]]]:
        """A step by whole entries: the runs that the queue has of each, with their states and when they are due."""
        start, ties = self.place[0], count()
        heap = [(index, next(ties), item, state, due_ms) for index, item, state, due_ms in self._holdings(start)]
        heapq.heapify(heap)
        most_bytes = self.read_bytes + STEP_BYTES_MAX
        while heap and (index := heap[0][0]) < self._stop_index:
            self.place = max(self.place, (index, 0))
            if index >= start + STRETCH_ENTRIES_MAX or self.read_bytes >= most_bytes:
                return
            batch, held = self._machine.batch_cache[index], list[tuple[Run, Listed.State, int]]()
            self.read_bytes += batch.stored_bytes
            while heap and heap[0][0] == index:
                _, tie, item, state, due_ms = heapq.heappop(heap)
                if isinstance(item, _Paged):
                    for later in self._waiting(item.heap, item.heap.runs_of(item.page), index):
                        heapq.heappush(heap, (later[0], next(ties), later[1], later[2], later[3]))
                    continue
                if isinstance(item, Blocked):
                    for part in item.runs(index, item.offsets_at(index), None):
                        heapq.heappush(heap, (index, next(ties), part, state, 0))
                    heapq.heappush(heap, (item.index_from(index + 1), tie, item, state, 0))
                    continue
                if isinstance(item, Span) and index < item.last_index:
                    heapq.heappush(heap, (index + 1, tie, item, state, due_ms))
                run = item.run_at(index, batch) if isinstance(item, Span) else item
                if run:
                    held.append((run, state, due_ms))
            yield index, batch, held
        self.is_over = True

    def _holdings(self, start: int) -> Iterator[_Holding]:
        machine = self._machine
        ready = Listed.DELAYED if machine.settings.HasField("delays_for_exchange") else Listed.READY
        for item in machine.backlog.items_from(start):
            yield max(item.index, start), item, ready, 0
        if machine.keyed is not None:
            yield machine.keyed.blocked.index_from(start), machine.keyed.blocked, ready, 0
        for heap in machine.heaps:
            yield from self._waiting(heap, [(slot[0], slot[3]) for slot in heap.slots], start)
            for page in heap.pages:
                yield page.pinned_from(start), _Paged(heap, page), Listed.RETRYING, 0
        for ledger in machine.ledgers:
            for first, last, base, run in ledger.pieces:
                if run.index >= start:
                    part = run.part(run.offsets[first - base : last - base + 1], 0)
                    yield run.index, part, self._state_of(run, Listed.UNACKED), 0

    def _waiting(self, heap: RunHeap, numbered: list[tuple[int, Run]], start: int) -> list[_Holding]:
        is_timed = heap is self._machine.retries.heap
        return [
            (run.index, run, self._state_of(run, Listed.RETRYING), number if is_timed else 0)
            for number, run in numbered
            if run.index >= start
        ]

    def _state_of(self, run: Run, if_alive: Listed.State) -> Listed.State:
        if run.reason == ALIVE:
            return if_alive
        if run.reason == MOVED:
            return Listed.MOVING
        return Listed.DELAYED if self._machine.settings.HasField("delays_for_exchange") else Listed.DEAD_LETTERING


class StreamWalk:
    """A place in a stream is zero and an offset. It begins at the first message that came at `since_ms` or later."""

    def __init__(self, machine: StreamMachine, offset: int, since_ms: int = 0) -> None:
        self.place = 0, max(machine.offset_near(since_ms), min(offset, machine.next_offset))
        self.is_over = False
        self.read_bytes = 0
        self._machine = machine
        self._since_ms = since_ms
        self._cursor: Cursor | None = None

    def next_index(self) -> int:
        return self._stretch()[0].index

    def _stretch(self) -> tuple[Cursor, int]:
        self.place = 0, max(self.place[1], self._machine.first_offset)
        return self._machine.stretch(self.place[1], self._cursor)

    def step(self) -> Iterator[Met]:
        machine, messages = self._machine, 0
        start, stop_index = self._stretch()
        offset, most_bytes = start.offset, self.read_bytes + STEP_BYTES_MAX
        for self._cursor, batch, taken in machine.scan(start, stop_index):
            if messages and self.read_bytes >= most_bytes:
                return
            self.read_bytes += batch.read_bytes
            offset = self._cursor.offset + len(taken)
            if batch.time_ms < self._since_ms:
                self.place = 0, max(self.place[1], offset)
                continue
            self._since_ms = 0
            for at in range(max(self.place[1], self._cursor.offset), offset):
                if messages >= STEP_MESSAGES_MAX:
                    return
                messages += 1
                self.place = 0, at + 1
                yield Met((0, at), batch, taken[at - self._cursor.offset])
        self._cursor = Cursor(stop_index, offset)
        self.is_over = self.place[1] >= machine.next_offset
