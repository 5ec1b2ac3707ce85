"""The messages that wait behind another of their key: as one set, and in a line for each key.

A place is an entry's index and a message's offset, as one number.
"""

import heapq
from collections.abc import Collection, Iterator, Sequence
from typing import Final

from librt.strings import read_i64_le

from leveret.broker.queues.pages import Pages
from leveret.broker.queues.run import Run
from leveret.broker.queues.span import OFFSET_BITS
from leveret.broker.queues.stored import DEFAULT_RANK, NEVER, BatchCache
from leveret.broker.schema.queue_state_pb2 import BlockedState

OFFSET_MASK: Final = (1 << OFFSET_BITS) - 1
CHUNK_BITS: Final = 6
CHUNK_ENTRIES: Final = 1 << CHUNK_BITS
PLACE_BYTES: Final = 8
LINE_PAGE_PLACES = 512


def place_of(index: int, offset: int) -> int:
    return (index << OFFSET_BITS) + offset


def _mask_of(offsets: Sequence[int]) -> int:
    mask = 0
    for offset in offsets:
        mask |= 1 << offset
    return mask


class Blocked:
    """A bit for each message of an entry."""

    __slots__ = ("_attempts", "_batch_cache", "_chunks", "count", "size")

    def __init__(self, saved: BlockedState, batch_cache: BatchCache) -> None:
        self.count = 0
        self.size = 0
        self._batch_cache = batch_cache
        self._chunks: dict[int, list[int]] = {}  # The masks of consecutive entries, of which one at least has any.
        # By place, how often those were acquired and failed that had been delivered before the queue was ordered.
        self._attempts: dict[int, tuple[int, int]] = {}
        self.load(saved)

    def load(self, saved: BlockedState) -> None:
        """Adds to those that it has."""
        self.count += saved.count
        self.size += saved.size
        for index, mask in zip(saved.indexes, saved.masks, strict=True):
            self._set_mask(index, self._mask_at(index) | int.from_bytes(mask, "little"))
        values = saved.attempts[:]
        self._attempts.update({values[at]: (values[at + 1], values[at + 2]) for at in range(0, len(values), 3)})

    def _mask_at(self, index: int) -> int:
        chunk = self._chunks.get(index >> CHUNK_BITS)
        return chunk[index % CHUNK_ENTRIES] if chunk else 0

    def _set_mask(self, index: int, mask: int) -> None:
        chunk = self._chunks.get(index >> CHUNK_BITS)
        if chunk is None:
            chunk = self._chunks[index >> CHUNK_BITS] = [0] * CHUNK_ENTRIES
        chunk[index % CHUNK_ENTRIES] = mask
        if not mask and chunk.count(0) == CHUNK_ENTRIES:
            del self._chunks[index >> CHUNK_BITS]

    def holds(self, place: int) -> bool:
        return bool(self._mask_at(place >> OFFSET_BITS) >> (place & OFFSET_MASK) & 1)

    def add(self, run: Run) -> None:
        self._set_mask(run.index, self._mask_at(run.index) | _mask_of(run.offsets))
        self.count += run.count
        self.size += run.size
        if run.acquired:
            for offset in run.offsets:
                self._attempts[place_of(run.index, offset)] = run.acquired, run.failed

    def take(self, index: int, offsets: Sequence[int], ttl_ms: int | None) -> list[Run]:
        """It must hold them."""
        runs = self.runs(index, offsets, ttl_ms)
        self._set_mask(index, self._mask_at(index) ^ _mask_of(offsets))
        for run in runs:
            self.count -= run.count
            self.size -= run.size
            if run.acquired:
                for offset in run.offsets:
                    del self._attempts[place_of(index, offset)]
        return runs

    def runs(self, index: int, offsets: Sequence[int], ttl_ms: int | None) -> list[Run]:
        groups: dict[tuple[int, int], list[int]] = {}
        if self._attempts:
            for offset in offsets:
                groups.setdefault(self._attempts.get(place_of(index, offset), (0, 0)), []).append(offset)
            return [self._run(index, part, ttl_ms, attempts[0], attempts[1]) for attempts, part in groups.items()]
        return [self._run(index, offsets, ttl_ms, 0, 0)]

    def _run(self, index: int, offsets: Sequence[int], ttl_ms: int | None, acquired: int, failed: int) -> Run:
        batch = self._batch_cache[index]
        deadline_ms = batch.earliest_deadline(offsets, ttl_ms)
        return Run(index, offsets, batch.size_of(offsets), DEFAULT_RANK, ttl_ms, deadline_ms, acquired, failed)

    def offsets_at(self, index: int, among: Collection[int] | None = None) -> list[int]:
        bits = enumerate(reversed(f"{self._mask_at(index):b}"))
        return [offset for offset, bit in bits if bit == "1" and (among is None or offset in among)]

    def first_offset_at(self, index: int) -> int:
        mask = self._mask_at(index)
        return (mask & -mask).bit_length() - 1

    def index_from(self, start: int) -> int:
        """The first entry that has any, from that one on."""
        number = start >> CHUNK_BITS
        for index in range(start, (number + 1) << CHUNK_BITS):
            if self._mask_at(index):
                return index
        if number + 1 not in self._chunks:
            number = min([later for later in self._chunks if later > number], default=NEVER) - 1
        return NEVER if number + 1 == NEVER else self.index_from((number + 1) << CHUNK_BITS)

    def indexes(self) -> Iterator[int]:
        for number in sorted(self._chunks):
            for at, mask in enumerate(self._chunks[number]):
                if mask:
                    yield (number << CHUNK_BITS) + at

    def encode(self) -> BlockedState:
        indexes = list(self.indexes())
        masks = [self._mask_at(index) for index in indexes]
        return BlockedState(
            count=self.count,
            size=self.size,
            indexes=indexes,
            masks=[mask.to_bytes((mask.bit_length() + 7) // 8, "little") for mask in masks],
            attempts=[
                value for place, (acquired, failed) in self._attempts.items() for value in (place, acquired, failed)
            ],
        )


class Line:
    """One key's places in order, with all but its two ends in pages. Those that are no longer blocked are skipped."""

    __slots__ = ("_at", "_early", "_front", "_last", "_middle", "_tail", "count")

    def __init__(self) -> None:
        self.count = 0  # Of those that are still blocked.
        self._early: list[int] = []  # A heap of those that came after a later one.
        self._front = b""
        self._at = 0
        self._middle: list[int] = []
        self._tail = bytearray()
        self._last = 0

    def add(self, place: int, pages: Pages) -> None:
        self.count += 1
        if place <= self._last:
            heapq.heappush(self._early, place)
            return
        self._last = place
        self._tail += place.to_bytes(PLACE_BYTES, "little")
        if len(self._tail) >= PLACE_BYTES * LINE_PAGE_PLACES:
            self._middle.append(pages.add(bytes(self._tail)))
            self._tail = bytearray()

    def first(self, blocked: Blocked, pages: Pages) -> int:
        """Its count must not be zero."""
        early = self._early
        while early and not blocked.holds(early[0]):
            heapq.heappop(early)
        while self._at < len(self._front) or self._refill(pages):
            place: int = read_i64_le(self._front, self._at)
            if blocked.holds(place):
                return min(place, early[0]) if early else place
            self._at += PLACE_BYTES
        return early[0]

    def _refill(self, pages: Pages) -> bool:
        self._at = 0
        if self._middle:
            page = self._middle.pop(0)
            self._front = pages.read(page)
            pages.free(page)
        else:
            self._front, self._tail = bytes(self._tail), bytearray()
        return bool(self._front)

    def free(self, pages: Pages) -> None:
        for page in self._middle:
            pages.free(page)

    def pack(self, values: list[int], ends: list[bytes]) -> None:
        front = self._front[self._at :]
        values += [self._last, len(front), len(self._tail), len(self._early), len(self._middle)]
        values += sorted(self._early) + self._middle
        ends += [front, bytes(self._tail)]

    def unpack(self, values: Iterator[int], ends: bytes, at: int) -> int:
        """Returns where the next line's ends begin."""
        self._last, front_bytes, tail_bytes, early, middle = [next(values) for _ in range(5)]
        self._early = [next(values) for _ in range(early)]
        self._middle = [next(values) for _ in range(middle)]
        self._front = ends[at : at + front_bytes]
        self._tail = bytearray(ends[at + front_bytes : at + front_bytes + tail_bytes])
        return at + front_bytes + tail_bytes
