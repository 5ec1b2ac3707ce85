"""A queue's limits on its ready messages."""

from collections.abc import Collection, Sequence
from itertools import accumulate, takewhile

from leveret.broker.queues.ready import ReadyMessages
from leveret.broker.queues.stored import NEVER, BatchCache, StoredBatch
from leveret.broker.schema.settings_pb2 import Settings


class LengthLimits:
    __slots__ = ("_max_count", "_max_size", "drops_head", "rejects")

    def __init__(self, settings: Settings) -> None:
        self._max_count = settings.max_length if settings.HasField("max_length") else NEVER
        self._max_size = settings.max_length_bytes if settings.HasField("max_length_bytes") else NEVER
        is_limited = min(self._max_count, self._max_size) < NEVER
        self.drops_head = is_limited and settings.overflow == Settings.DROP_HEAD
        self.rejects = is_limited and not self.drops_head

    def without_room(
        self, batch: StoredBatch, offsets: Sequence[int], count: int, size: int, only: Collection[int] | None = None
    ) -> list[int]:
        """Those that do not fit in a queue of that count and size. Any but `only` those are taken regardless."""
        refused = []
        for offset in offsets:
            is_over = count >= self._max_count or size + batch.body_sizes[offset] > self._max_size
            if is_over and (only is None or offset in only):
                refused.append(offset)
            else:
                count += 1
                size += batch.body_sizes[offset]
        return refused

    def has_room_for(self, count: int, size: int) -> bool:
        return count <= self._max_count and size <= self._max_size

    def must_drop(self, ready: ReadyMessages) -> bool:
        return self.drops_head and (ready.count > self._max_count or ready.size > self._max_size)

    def excess(self, ready: ReadyMessages, batch_cache: BatchCache) -> int:
        """How many to drop, as far as the first run tells."""
        count, excess_size = ready.count - self._max_count, ready.size - self._max_size
        if excess_size <= 0:
            return count
        first = ready.first_to_drop()
        sizes = map(batch_cache[first.index].body_sizes.__getitem__, first.offsets)
        return max(count, 1 + sum(1 for _ in takewhile(excess_size.__gt__, accumulate(sizes))))
