"""The ready messages of a queue, by priority and then in the order in which they came."""

import heapq
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Final

from leveret.broker.queues.ready import Item, ReadyMessages
from leveret.broker.queues.run import UNKNOWN_DEADLINE_MS, Run, in_order
from leveret.broker.queues.span import Span
from leveret.broker.queues.stored import NEVER, BatchCache, StoredBatch
from leveret.broker.schema.queue_state_pb2 import QueueState
from leveret.broker.schema.settings_pb2 import Settings
from leveret.raft.ranges import IndexRange

# A span's length bounds the log that one stuck message pins and the cost of a scan; their number is the memory that
# a backlog takes. It is measured in bytes, with entries and messages weighted by what scanning them costs.
SPAN_LENGTH = 4 << 20
ENTRY_LENGTH: Final = SPAN_LENGTH // 2048
MESSAGE_LENGTH: Final = SPAN_LENGTH // 8192
SHORT_BACKLOG_ITEMS = 4  # Up to this many, runs are kept as they are: most are about to be delivered.
SWEEP_MESSAGES_MAX = 8192  # For one entry, so that a mass expiry does not stall the node.
STEP_BYTES_MAX: Final = 16 << 20  # Of bodies that one entry takes from the backlog, as they may be read from the disk.


class Backlog(ReadyMessages):
    """Emptied items stay in the heaps until they come up, and must never affect what the queue does."""

    def __init__(self, batch_cache: BatchCache) -> None:
        self.count = 0
        self.size = 0
        self.returned_runs = 0
        self._heeds_priorities = True
        self._batch_cache = batch_cache
        self._order: list[tuple[int, int, int, Item]] = []  # A heap by -priority, index and offset.
        self._timers: list[tuple[int, Item]] = []  # A heap by deadline.
        self._items = 0
        self._open: dict[int, Span] = {}  # By priority.
        self._position = 0

    def heed_priorities(self, heeds: bool) -> None:
        self._heeds_priorities = heeds
        self._order = sorted([self._slot(item) for item in self.items_from(0)])

    def _slot(self, item: Item) -> tuple[int, int, int, Item]:
        rank = -item.priority if self._heeds_priorities else 0
        return rank, item.index, item.offsets[0] if isinstance(item, Run) else -1 - item.priority, item

    # Adding

    def pass_entry(self, index: int, batch: StoredBatch) -> None:
        if self._open:
            self._position += ENTRY_LENGTH + MESSAGE_LENGTH * batch.count + batch.stored_bytes
            for span in list(self._open.values()):
                span.last_index = index
                if span.closes_at is not None and span.closes_at < self._position:
                    self._close(span)

    def close_spans(self) -> None:
        for span in list(self._open.values()):
            self._close(span)

    def _close(self, span: Span) -> None:
        span.closes_at = None
        del self._open[span.priority]

    def add(self, index: int, batch: StoredBatch, offsets: Sequence[int], settings: Settings) -> None:
        is_whole = len(offsets) == batch.count
        if not is_whole:  # A scan could not tell which were taken.
            self.close_spans()
        if not offsets:
            return
        ttl_ms = settings.message_ttl_ms if settings.HasField("message_ttl_ms") else None
        highest, default = settings.max_priority, settings.default_priority
        for priority, part in batch.by_priority(offsets, highest, default).items():
            run = Run(index, part, batch.size_of(part), priority, ttl_ms, batch.earliest_deadline(part, ttl_ms))
            span = self._open.get(priority)
            if span and run.deadline_ms <= span.swept_ms:
                self._close(span)
                span = None
            if span is None and (not is_whole or self._items < SHORT_BACKLOG_ITEMS):
                self.put(run)
                continue
            if span is None:
                span = Span(index, index, priority, ttl_ms, highest, default, self._position + SPAN_LENGTH)
                span.arrived_ms = batch.time_ms if settings.level >= 2 else 0
                self._insert(span)
            span.grow(run, batch)
            self.count += run.count
            self.size += run.size
            if run.deadline_ms < span.deadline_ms:
                span.deadline_ms = run.deadline_ms
                heapq.heappush(self._timers, (span.deadline_ms, span))

    def put(self, run: Run) -> None:
        self._put(run)

    def _put(self, item: Item) -> None:
        self.count += item.count
        self.size += item.size
        self._insert(item)

    def _insert(self, item: Item) -> None:
        if len(self._order) + len(self._timers) > 4 * self._items + 64:
            self._rebuild_heaps()
        self._items += 1
        heapq.heappush(self._order, self._slot(item))
        if item.deadline_ms < NEVER:
            heapq.heappush(self._timers, (item.deadline_ms, item))
        if isinstance(item, Run):
            self.returned_runs += item.acquired > 0
        elif item.closes_at is not None:
            self._open[item.priority] = item

    def _rebuild_heaps(self) -> None:
        self._order = sorted(slot for slot in self._order if slot[3].count)
        self._timers = [(slot[3].deadline_ms, slot[3]) for slot in self._order if slot[3].deadline_ms < NEVER]
        heapq.heapify(self._timers)

    def _emptied_item(self, item: Item) -> None:
        self._items -= 1
        if isinstance(item, Run):
            item.offsets = ()
            self.returned_runs -= item.acquired > 0
        elif item.closes_at is not None:
            del self._open[item.priority]

    # Taking

    @property
    def can_deliver(self) -> bool:
        return self.count > 0

    def first_to_drop(self) -> Run:
        return self.head()

    def drop(self, most: int) -> Run:
        return self.take(most)

    def head(self) -> Run:
        order = self._order
        while True:
            item = order[0][3]
            if not item.count:
                heapq.heappop(order)
            elif isinstance(item, Run):
                return item
            else:
                run = item.peel(self._batch_cache)
                heapq.heapreplace(order, self._slot(item))
                if not item.count:
                    self._emptied_item(item)
                self._insert(run)
                order = self._order

    def take(self, most: int) -> Run:
        run, order = self.head(), self._order
        rank = heapq.heappop(order)[0]
        while order and not order[0][3].count:
            heapq.heappop(order)
        offsets = run.offsets
        if order and order[0][1] == run.index and order[0][0] == rank:
            most = min(most, bisect_left(offsets, order[0][2]))  # Requeued runs of one entry may interleave.
        if most >= len(offsets):
            taken = run.part(offsets, run.size)
            self._emptied_item(run)
        else:
            offsets, run.offsets = offsets[:most], offsets[most:]
            taken = run.part(offsets, self._batch_cache[run.index].size_of(offsets))
            run.size -= taken.size
            heapq.heappush(order, self._slot(run))
        self.count -= taken.count
        self.size -= taken.size
        return taken

    def extract(self, picks: Mapping[int, Collection[int]]) -> list[Run]:
        indexes, extracted = sorted(picks), []
        for item in list(self.items_from(indexes[0])):
            for index in indexes[bisect_left(indexes, item.index) : bisect_right(indexes, _last_index(item))]:
                batch = self._batch_cache[index]
                run = item.run_at(index, batch) if isinstance(item, Span) and item.count else item
                if isinstance(run, Run) and (split := run.split(picks[index], batch)):
                    extracted.append(split[0])
                    self._take_from(item, *split)
        return in_order(extracted)

    def _take_from(self, item: Item, taken: Run, rest: Run) -> None:
        self.count -= taken.count
        self.size -= taken.size
        if isinstance(item, Span):
            item.remove(taken)
            if not item.count:
                self._emptied_item(item)
        else:
            self._emptied_item(item)
            if rest.count:
                self._insert(rest)

    # Expiring

    def change_ttl(self, ttl_ms: int | None) -> None:
        self.close_spans()
        for item in self.items_from(0):
            item.change_ttl(ttl_ms)
        self._rebuild_heaps()

    @property
    def deadline_ms(self) -> int:
        timers = self._timers
        while timers:
            deadline, item = timers[0]
            if item.count and item.deadline_ms == deadline:
                return deadline
            heapq.heappop(timers)
        return NEVER

    def sweep(self, now_ms: int) -> list[Run]:
        due: dict[Item, None] = {}
        while self.deadline_ms <= now_ms:
            due[heapq.heappop(self._timers)[1]] = None
        expired: list[Run] = []
        count_before, size_before = self.count, self.size
        for item in sorted(due, key=_expiry_order):
            if count_before - self.count < SWEEP_MESSAGES_MAX and size_before - self.size < STEP_BYTES_MAX:
                if item.deadline_ms == UNKNOWN_DEADLINE_MS:  # It is read whole, even if none of it goes.
                    count_before += item.count
                    size_before += item.size
                expired += self.sweep_item(item, now_ms)
            else:
                heapq.heappush(self._timers, (item.deadline_ms, item))
        return sorted(expired, key=_expiry_order)

    def sweep_item(self, item: Item, now_ms: int) -> list[Run]:
        if isinstance(item, Span):
            expired = item.sweep(now_ms, self._batch_cache)
            if not item.count:
                self._emptied_item(item)
            elif item.deadline_ms < NEVER:
                heapq.heappush(self._timers, (item.deadline_ms, item))
        else:
            expired = self._sweep_run(item, now_ms)
        for run in expired:
            self.count -= run.count
            self.size -= run.size
        return expired

    def _sweep_run(self, run: Run, now_ms: int) -> list[Run]:
        batch, groups = self._batch_cache[run.index], dict[int, list[int]]()
        for offset, deadline in zip(run.offsets, batch.deadlines_of(run.offsets, run.ttl_ms), strict=True):
            groups.setdefault(deadline if deadline <= now_ms else NEVER, []).append(offset)
        self._emptied_item(run)
        expired = []
        for deadline, offsets in groups.items():
            part = run.part(offsets, batch.size_of(offsets))
            if deadline == NEVER:
                part.deadline_ms = batch.earliest_deadline(offsets, run.ttl_ms)
                self._insert(part)
            else:
                part.deadline_ms = deadline
                expired.append(part)
        return expired

    # Looking

    def items(self) -> list[Item]:
        """In the order of delivery."""
        return [slot[3] for slot in sorted(self._order) if slot[3].count]

    def items_from(self, index: int) -> Iterator[Item]:
        return (item for *_, item in self._order if item.count and _last_index(item) >= index)

    def pinned(self) -> Iterator[IndexRange]:
        return ((item.index, _last_index(item)) for item in self.items_from(0))

    def save(self, state: QueueState) -> None:
        items = self.items()
        state.ready.extend(item.encode() for item in items if isinstance(item, Run))
        state.spans.extend(item.encode() for item in items if isinstance(item, Span))
        state.backlog_position = self._position

    def load(self, state: QueueState) -> None:
        self._position = state.backlog_position
        self.put_all(items_in(state))

    def put_all(self, items: list[Item]) -> None:
        for item in items:
            self._put(item)


def items_in(state: QueueState) -> list[Item]:
    items: list[Item] = [Run.decode(run) for run in state.ready]
    items += [Span.decode(span) for span in state.spans]
    return items


def _last_index(item: Item) -> int:
    return item.last_index if isinstance(item, Span) else item.index


def _expiry_order(item: Item) -> tuple[int, int, int, int]:
    return item.deadline_ms, item.index, item.offsets[0] if isinstance(item, Run) else -1, item.priority
