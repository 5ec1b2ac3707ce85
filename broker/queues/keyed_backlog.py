"""The ready messages of a queue that is ordered by key.

One message at a time holds its key, from when it becomes deliverable until it leaves the queue. A message starts
*unsorted*, in spans like any backlog. Sorting reads its key, and makes it *deliverable* or *blocked*. That goes on only
while few are deliverable, so a long backlog over many keys costs no memory, and one behind few keys is passed.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Final, Protocol

from leveret.broker.queues.backlog import STEP_BYTES_MAX, Backlog
from leveret.broker.queues.blocked import OFFSET_MASK, Blocked, Line, place_of
from leveret.broker.queues.order_keys import NO_KEY, hashes_of, key_of
from leveret.broker.queues.pages import Pages
from leveret.broker.queues.ready import Item, ReadyMessages
from leveret.broker.queues.run import Run, pack_run, unpack_runs
from leveret.broker.queues.span import OFFSET_BITS
from leveret.broker.queues.stored import NEVER, BatchCache, StoredBatch
from leveret.broker.schema.queue_pb2 import HeldKey, Place
from leveret.broker.schema.queue_state_pb2 import OrderState, PackedRuns, QueueState
from leveret.broker.schema.settings_pb2 import Settings
from leveret.raft.ranges import IndexRange

DELIVERABLE_MAX = 2048  # Sorting pauses at this many.
KEYS_HELD_MAX = 250_000  # And at this many, which takes as many messages that are unacked or wait for a retry.
STEP_MESSAGES_MAX = 8192  # Sorted or expired at one time.
STEP_RUNS_MAX: Final = 1024
SHOWN_KEY_BYTES_MAX: Final = 255


class Owner(Protocol):
    now_ms: int
    ttl_ms: int | None
    batch_cache: BatchCache
    pages: Pages


class Key:
    __slots__ = ("hash", "holders", "line", "since_ms")

    def __init__(self, key_hash: int) -> None:
        self.hash = key_hash
        self.holders: list[int] = []  # Places. Only those that were out before the queue was ordered share a key.
        self.since_ms = 0
        self.line: Line | None = None  # Never an empty one.


class KeyedBacklog(ReadyMessages):
    def __init__(self, owner: Owner, unsorted: Backlog, saved: OrderState) -> None:
        self.name = saved.name  # Of the header. Empty once the queue is no longer ordered.
        self.unsorted = unsorted
        self.blocked = Blocked(saved.blocked, owner.batch_cache)
        self._owner = owner
        self._batch_cache = owner.batch_cache
        self._pages = owner.pages
        self._is_unsorting = saved.is_unsorting  # The blocked are going back, because the name has changed.
        self._deliverable = Backlog(owner.batch_cache)
        self._keys: dict[int, Key] = {}  # By hash, the longest held first.
        self._held: dict[int, Key] = {}  # By the holder's place.
        unsorted.heed_priorities(False)
        self._deliverable.heed_priorities(False)
        for _, run in unpack_runs(saved.deliverable, 0, NEVER)[0]:
            self._deliverable.put(run)
        self._load_keys(saved)
        self._recount()

    def _recount(self) -> None:
        self.count = self.unsorted.count + self.blocked.count + self._deliverable.count
        self.size = self.unsorted.size + self.blocked.size + self._deliverable.size
        self.returned_runs = self._deliverable.returned_runs

    def order_by(self, name: str, handed_out: Iterable[Run]) -> None:
        """Starts afresh. What is unacked or waits for a retry holds its key from now on."""
        self.free_pages()
        self.name, self._is_unsorting, self._keys, self._held = name, bool(self.blocked.count), {}, {}
        while self._deliverable.count:
            self.unsorted.put(self._deliverable.take(NEVER))
        now_ms = self._owner.now_ms
        for run in handed_out if name else ():
            for offset, key_hash in zip(run.offsets, self._hashes(run), strict=True):
                if key_hash != NO_KEY:
                    self._hold(self._keys.get(key_hash) or Key(key_hash), place_of(run.index, offset), now_ms)
        self._recount()

    def free_pages(self) -> None:
        for key in self._keys.values():
            if key.line is not None:
                key.line.free(self._pages)

    @property
    def has_ended(self) -> bool:
        """The queue is no longer ordered, and all its ready messages are in `unsorted`."""
        return not (self.name or self._is_unsorting)

    # Sorting

    @property
    def has_work(self) -> bool:
        if self._is_unsorting or not self.name:
            return True
        has_room = self._deliverable.count < DELIVERABLE_MAX and len(self._keys) < KEYS_HELD_MAX
        return self.unsorted.count > 0 and has_room

    def advance(self) -> None:
        """Does a bounded share."""
        messages = size = 0
        for _ in range(STEP_RUNS_MAX):
            if self.has_ended or not self.has_work or messages >= STEP_MESSAGES_MAX or size >= STEP_BYTES_MAX:
                break
            for run in self._unsort() if self._is_unsorting else [self._sort(self.unsorted.take(STEP_MESSAGES_MAX))]:
                messages += run.count
                size += run.size
        self._recount()

    def _unsort(self) -> list[Run]:
        runs, index = [], self.blocked.index_from(0)
        if index < NEVER:
            runs = self.blocked.take(index, self.blocked.offsets_at(index), self._owner.ttl_ms)
        for run in runs:
            self.unsorted.put(run)
        self._is_unsorting = self.blocked.count > 0
        return runs

    def _hashes(self, run: Run) -> list[int]:
        return hashes_of(self._batch_cache[run.index], run.offsets, self.name)

    def _sort(self, run: Run) -> Run:
        free, blocked, overtaken = list[int](), list[int](), list[int]()
        base, now_ms = place_of(run.index, 0), self._owner.now_ms
        for offset, key_hash in zip(run.offsets, self._hashes(run), strict=True):
            key = self._keys.get(key_hash)
            if key is not None:
                self._line_up(key, base + offset)
                blocked.append(offset)
                if base + offset < key.holders[0]:  # It came back from a move.
                    overtaken.append(key.holders[0])
            else:
                if key_hash != NO_KEY:
                    self._hold(Key(key_hash), base + offset, now_ms)
                free.append(offset)
        self._divide(run, free, blocked)
        if overtaken:
            for holder in self._deliverable.extract(_by_index(sorted(set(overtaken)))):
                self.put(holder)
        return run

    def _divide(self, run: Run, deliverable: list[int], blocked: list[int]) -> None:
        if deliverable:
            self._deliverable.put(self._part(run, deliverable))
        if blocked:
            self.blocked.add(self._part(run, blocked))

    def _part(self, run: Run, offsets: list[int]) -> Run:
        if len(offsets) == run.count:
            return run.part(run.offsets, run.size)
        return run.part(offsets, self._batch_cache[run.index].size_of(offsets))

    # Holding keys

    def _hold(self, key: Key, place: int, now_ms: int) -> None:
        if not key.holders:
            key.since_ms = now_ms
            self._keys[key.hash] = key
        key.holders.append(place)
        self._held[place] = key

    def _line_up(self, key: Key, place: int) -> None:
        if key.line is None:
            key.line = Line()
        key.line.add(place, self._pages)

    def _leave_line(self, key: Key, line: Line) -> None:
        line.count -= 1
        if not line.count:
            line.free(self._pages)
            key.line = None

    def release(self, index: int, offsets: Sequence[int]) -> None:
        """These have left the queue. The next of each one's key follows."""
        base, now_ms, following = place_of(index, 0), self._owner.now_ms, list[int]()
        for offset in offsets:
            key = self._held.pop(base + offset, None)
            if key is None:
                continue
            key.holders.remove(base + offset)
            if not key.holders:
                del self._keys[key.hash]
                if (line := key.line) is not None:
                    following.append(line.first(self.blocked, self._pages))
                    self._leave_line(key, line)
                    self._hold(key, following[-1], now_ms)
        if following:
            for at, some in _by_index(sorted(following)).items():
                for run in self.blocked.take(at, some, self._owner.ttl_ms):
                    self._deliverable.put(run)
            self._recount()

    def _released(self, runs: list[Run]) -> list[Run]:
        for run in runs:
            self.release(run.index, run.offsets)
        self._recount()
        return runs

    def _take_blocked(self, index: int, offsets: Sequence[int]) -> list[Run]:
        runs = self.blocked.take(index, offsets, self._owner.ttl_ms)
        for key_hash in () if self._is_unsorting else hashes_of(self._batch_cache[index], offsets, self.name):
            key = self._keys[key_hash]
            assert key.line is not None
            self._leave_line(key, key.line)
        return runs

    # As any ready messages

    @property
    def can_deliver(self) -> bool:
        return self._deliverable.count > 0

    @property
    def deadline_ms(self) -> int:
        return min(self._deliverable.deadline_ms, self.unsorted.deadline_ms)

    def add(self, index: int, batch: StoredBatch, offsets: Sequence[int], settings: Settings) -> None:
        self.unsorted.add(index, batch, offsets, settings)
        self._recount()

    def pass_entry(self, index: int, batch: StoredBatch) -> None:
        self.unsorted.pass_entry(index, batch)

    def close_spans(self) -> None:
        self.unsorted.close_spans()

    def put(self, run: Run) -> None:
        """One that holds its key alone, with none before it, is deliverable again. Others are sorted anew."""
        first, earlier, later = list[int](), list[int](), list[int]()
        base, unsorted_from = place_of(run.index, 0), self._unsorted_from()
        for offset in run.offsets:
            if base + offset >= unsorted_from:
                later.append(offset)
            else:
                (first if self._is_first(base + offset) else earlier).append(offset)
        self._divide(run, first, [])
        if earlier or later:
            self.release(run.index, earlier + later)
        if earlier:
            self._sort(self._part(run, earlier))
        if later:
            self.unsorted.put(self._part(run, later))
        self._recount()

    def put_unsorted(self, run: Run) -> None:
        """For messages of the newest entry."""
        self.unsorted.put(run)
        self._recount()

    def _unsorted_from(self) -> int:
        """What is sorted must be older than all that is not."""
        if self._is_unsorting or not self.name:
            return 0
        return place_of(self.unsorted.head().index, self.unsorted.head().offsets[0]) if self.unsorted.count else NEVER

    def _is_first(self, place: int) -> bool:
        key = self._held.get(place)
        if key is None or len(key.holders) > 1:
            return False
        return key.line is None or place < key.line.first(self.blocked, self._pages)

    def head(self) -> Run:
        return self._deliverable.head()

    def take(self, most: int) -> Run:
        run = self._deliverable.take(most)
        self._recount()
        return run

    def _oldest(self) -> tuple[Run, Backlog | None]:
        """The run that begins with the oldest message, and where that is unless it is blocked."""
        firsts: list[tuple[Run, Backlog | None]] = [
            (backlog.head(), backlog) for backlog in (self._deliverable, self.unsorted) if backlog.count
        ]
        if (index := self.blocked.index_from(0)) < NEVER:
            firsts.append((Run(index, [self.blocked.first_offset_at(index)]), None))
        return min(firsts, key=lambda first: (first[0].index, first[0].offsets[0]))

    def first_to_drop(self) -> Run:
        return self._oldest()[0]

    def drop(self, most: int) -> Run:
        """One at a time, since the next oldest may be anywhere."""
        run, backlog = self._oldest()
        if backlog is not None:
            return self._released([backlog.take(1)])[0]
        [run] = self._take_blocked(run.index, run.offsets)
        if not self._is_unsorting and (line := self._keys[self._hashes(run)[0]].line) is not None:
            line.first(self.blocked, self._pages)  # Or the line of a key that is stuck would grow for ever.
        self._recount()
        return run

    def extract(self, picks: Mapping[int, Collection[int]]) -> list[Run]:
        extracted = self.unsorted.extract(picks)
        for index, among in picks.items():
            if offsets := self.blocked.offsets_at(index, among):
                extracted += self._take_blocked(index, offsets)
        return extracted + self._released(self._deliverable.extract(picks))

    def change_ttl(self, ttl_ms: int | None) -> None:
        self.unsorted.change_ttl(ttl_ms)
        self._deliverable.change_ttl(ttl_ms)

    def sweep(self, now_ms: int) -> list[Run]:
        """A blocked message expires when its turn comes, which may be at once."""
        expired, least_size, least_count = list[Run](), self.size - STEP_BYTES_MAX, self.count - STEP_MESSAGES_MAX
        for _ in range(STEP_RUNS_MAX):
            if self._deliverable.deadline_ms > now_ms or self.size <= least_size or self.count <= least_count:
                break
            expired += self._released(self._deliverable.sweep(now_ms))
        expired += self.unsorted.sweep(now_ms)
        self._recount()
        return expired

    def sweep_item(self, item: Item, now_ms: int) -> list[Run]:
        return self._released(self._deliverable.sweep_item(item, now_ms))

    # Looking

    def items_from(self, index: int) -> Iterator[Item]:
        """All but the blocked."""
        return chain(self._deliverable.items_from(index), self.unsorted.items_from(index))

    @property
    def key_count(self) -> int:
        return len(self._keys)

    def held_longest(self, most: int) -> list[HeldKey]:
        return [self._describe(key) for key in islice(self._keys.values(), most)]

    def _describe(self, key: Key) -> HeldKey:
        place = Place(index=key.holders[0] >> OFFSET_BITS, offset=key.holders[0] & OFFSET_MASK)
        batch = self._batch_cache[place.index]
        return HeldKey(
            key=key_of(batch, place.offset, self.name)[:SHOWN_KEY_BYTES_MAX],
            place=place,
            since_ms=key.since_ms,
            blocked=key.line.count if key.line else 0,
            arrived_ms=batch.time_ms,
        )

    def pinned(self) -> Iterator[IndexRange]:
        yield from self._deliverable.pinned()
        yield from self.unsorted.pinned()
        for index in self.blocked.indexes():
            yield index, index

    def save(self, state: QueueState) -> None:
        self.unsorted.save(state)
        deliverable, keys, ends = list[int](), list[int](), list[bytes]()
        for run in self._deliverable.items():
            assert isinstance(run, Run)
            pack_run(deliverable, 0, run, run.offsets, run.size)
        for key in self._keys.values():
            keys += [key.hash, key.since_ms, key.line.count if key.line else 0, len(key.holders)]
            keys += key.holders
            if key.line is not None:
                key.line.pack(keys, ends)
        saved = OrderState(
            name=self.name,
            is_unsorting=self._is_unsorting,
            deliverable=PackedRuns(values=deliverable),
            blocked=self.blocked.encode(),
            keys=keys,
            line_ends=b"".join(ends),
        )
        state.order.CopyFrom(saved)

    def _load_keys(self, saved: OrderState) -> None:
        values, ends, at = iter(saved.keys[:]), saved.line_ends, 0
        for key_hash in values:
            key, since_ms, blocked = Key(key_hash), next(values), next(values)
            for _ in range(next(values)):
                self._hold(key, next(values), since_ms)
            if blocked:
                key.line = Line()
                key.line.count = blocked
                at = key.line.unpack(values, ends, at)


def _by_index(places: list[int]) -> dict[int, list[int]]:
    offsets: dict[int, list[int]] = {}
    for place in places:
        offsets.setdefault(place >> OFFSET_BITS, []).append(place & OFFSET_MASK)
    return offsets
