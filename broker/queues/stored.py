"""Entries of a queue's log, parsed."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Final

from broker.schema.queue_pb2 import Batch
from raft.entry import COMMAND, Entry
from raft.parts import read_parts, sizes_of
from raft.storage.disk import WARM_RECORDS_MAX

NEVER: Final = 1 << 62
DEFAULT_RANK: Final = 32  # Above every default priority, so that no rank is negative.
SHELF_ENTRIES_MAX: Final = 32
UNINDEXED_PICKS_MAX: Final = 8  # Finding where every part starts costs about as much as finding this many messages.
STRETCH_ENTRIES_MAX: Final = WARM_RECORDS_MAX  # Read in one go. Each may be in a block of its own.


class StoredBatch:
    """A message is known by its entry's index and its offset within the entry."""

    __slots__ = ("_data", "_picks", "_sizes", "_starts", "body_sizes", "count", "header", "time_ms")

    def __init__(self, entry: Entry) -> None:
        self.time_ms = entry.time_ms
        self._data = data = entry.data
        self._starts: list[int] | None = None
        self._picks = 0
        if entry.kind == COMMAND:
            self._sizes = sizes = sizes_of(data)
            start = 4 * len(sizes) + 4
            self.header = Batch.FromString(data[start : start + sizes[0]])
        else:
            self._sizes, self.header = (), Batch()
        self.body_sizes = self._sizes[3::3]
        self.count = len(self.body_sizes)

    @property
    def stored_bytes(self) -> int:
        return len(self._data)

    def size_of(self, offsets: Sequence[int]) -> int:
        if isinstance(offsets, range):
            return sum(self.body_sizes[offsets.start : offsets.stop : offsets.step])
        return sum(map(self.body_sizes.__getitem__, offsets))

    def parts_of(self, offsets: Sequence[int]) -> list[bytes]:
        if len(offsets) == offsets[-1] - offsets[0] + 1 and (len(offsets) > 1 or self.count == 1):
            return read_parts(self._data, self._sizes, 1 + 3 * offsets[0], 4 + 3 * offsets[-1])
        if self._starts is None:
            self._picks += len(offsets)
            if self._picks <= UNINDEXED_PICKS_MAX and len(offsets) == 1:
                return read_parts(self._data, self._sizes, 1 + 3 * offsets[0], 4 + 3 * offsets[0])
            self._starts = list(accumulate(self._sizes, initial=4 * len(self._sizes) + 4))
        data, starts = self._data, self._starts
        return [data[starts[at] : starts[at + 1]] for offset in offsets for at in range(3 * offset + 1, 3 * offset + 4)]

    def by_priority(self, offsets: Sequence[int], highest: int, default: int) -> dict[int, Sequence[int]]:
        """By rank, which is relative to the default: if that changes, plain messages must still keep their order."""
        if not highest or not self.header.priorities:
            return {DEFAULT_RANK: offsets}
        priorities, groups = self.header.priorities[:], dict[int, list[int]]()
        for offset in offsets:
            given = priorities[offset]
            groups.setdefault(DEFAULT_RANK + (min(given - 1, highest) - default if given else 0), []).append(offset)
        return dict(groups)

    def deadlines_of(self, offsets: Sequence[int], queue_ttl_ms: int | None) -> list[int]:
        latest = NEVER if queue_ttl_ms is None else self.time_ms + queue_ttl_ms
        if not self.header.ttls_ms:
            return [latest] * len(offsets)
        ttls, base = self.header.ttls_ms[:], self.time_ms - 1
        return [min(base + ttls[offset], latest) if ttls[offset] else latest for offset in offsets]

    def earliest_deadline(self, offsets: Sequence[int], queue_ttl_ms: int | None) -> int:
        if self.header.ttls_ms:
            return min(self.deadlines_of(offsets, queue_ttl_ms))
        return NEVER if queue_ttl_ms is None else self.time_ms + queue_ttl_ms


class Shelf:
    """Spares parsing an entry again within one turn. It is emptied after each, so an idle queue holds nothing."""

    __slots__ = ("_batches", "_read")

    def __init__(self, read: Callable[[int], Entry]) -> None:
        self._read = read
        self._batches: dict[int, StoredBatch] = {}

    def __getitem__(self, index: int) -> StoredBatch:
        return self._batches.get(index) or self.put(index, self._read(index))

    def put(self, index: int, entry: Entry) -> StoredBatch:
        if len(self._batches) >= SHELF_ENTRIES_MAX:
            self._batches.clear()
        batch = self._batches[index] = StoredBatch(entry)
        return batch

    def clear(self) -> None:
        self._batches.clear()
