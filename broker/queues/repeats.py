"""Knowing a message that the queue has taken before."""

from collections import OrderedDict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Final

from leveret.broker.schema.queue_pb2 import Batch
from leveret.broker.schema.queue_state_pb2 import OriginState, QueueState
from leveret.broker.schema.settings_pb2 import Settings

ORIGIN_MEMORY_MS: Final = 24 * 3600 * 1000  # A source that is silent this long has probably been deleted.


@dataclass(slots=True)
class Origin:
    floor: int = 0
    seen: set[int] = field(default_factory=set)
    used_ms: int = 0
    refused: set[int] = field(default_factory=set)


class Repeats:
    """Repeats come from publishers that resend, and from source queues that changed leader while forwarding."""

    __slots__ = ("_keys", "_origins")

    def __init__(self) -> None:
        self._keys: OrderedDict[bytes, int] = OrderedDict()  # When each was taken, oldest first.
        self._origins: dict[int, Origin] = {}

    def first_copies(self, header: Batch, count: int, settings: Settings, now_ms: int) -> list[int]:
        """For each message, the offset of its first copy in this batch, or -1 if it was taken earlier."""
        firsts = list(range(count))
        numbered: dict[tuple[int, int], int] = {}  # A node that leads again can send a number twice in one batch.
        for forwarded in header.forwarded:
            origin = self._origins.get(forwarded.source) or Origin()
            for offset, number in enumerate(forwarded.numbers, forwarded.first_offset):
                is_known = number < origin.floor or number in origin.seen
                firsts[offset] = -1 if is_known else numbered.setdefault((forwarded.source, number), offset)
        if settings.deduplicate:
            self._forget_keys(settings, now_ms)
            here: dict[bytes, int] = {}
            for offset, key in enumerate(header.deduplication_keys):
                if key and firsts[offset] >= 0:
                    firsts[offset] = -1 if key in self._keys else here.setdefault(key, offset)
        return firsts

    def refused_before(self, header: Batch) -> set[int]:
        """The offsets of forwarded messages that were refused once. Their source may have taken them back since."""
        return {
            offset
            for forwarded in header.forwarded
            if (origin := self._origins.get(forwarded.source)) and origin.refused
            for offset, number in enumerate(forwarded.numbers, forwarded.first_offset)
            if number in origin.refused
        }

    def remember(
        self, header: Batch, taken: Sequence[int], refused: Collection[int], settings: Settings, now_ms: int
    ) -> None:
        """A publisher's refused message may come again, and a forwarded one under a new number."""
        for forwarded in header.forwarded:
            if forwarded.source not in self._origins:
                recent = now_ms - ORIGIN_MEMORY_MS
                self._origins = {source: origin for source, origin in self._origins.items() if origin.used_ms > recent}
            origin = self._origins.setdefault(forwarded.source, Origin())
            origin.used_ms = now_ms
            if forwarded.floor > origin.floor:
                origin.floor = forwarded.floor
                origin.seen = {number for number in origin.seen if number >= origin.floor}
                origin.refused &= origin.seen
            numbers = dict(enumerate(forwarded.numbers, forwarded.first_offset))
            origin.seen.update(number for number in numbers.values() if number >= origin.floor)
            if refused:
                origin.refused |= origin.seen & {number for offset, number in numbers.items() if offset in refused}
        if settings.deduplicate and header.deduplication_keys:
            keys = header.deduplication_keys[:]
            self._keys.update((keys[offset], now_ms) for offset in taken if keys[offset])
            self._forget_keys(settings, now_ms)

    def _forget_keys(self, settings: Settings, now_ms: int) -> None:
        keys, most = self._keys, settings.deduplication_size
        oldest = now_ms - settings.deduplication_ttl_ms if settings.HasField("deduplication_ttl_ms") else -1
        while keys and (len(keys) > most or next(iter(keys.values())) <= oldest):
            keys.popitem(last=False)

    def save(self, state: QueueState) -> None:
        state.deduplication_keys.extend(self._keys)
        state.deduplication_times_ms.extend(self._keys.values())
        for source, origin in self._origins.items():
            seen, refused = (sorted(number - origin.floor for number in some) for some in (origin.seen, origin.refused))
            saved = OriginState(source=source, floor=origin.floor, seen=seen, used_ms=origin.used_ms, refused=refused)
            state.origins.append(saved)

    def load(self, state: QueueState) -> None:
        self._keys = OrderedDict(zip(state.deduplication_keys, state.deduplication_times_ms, strict=True))
        self._origins = {
            saved.source: Origin(
                saved.floor,
                {saved.floor + above for above in saved.seen},
                saved.used_ms,
                {saved.floor + above for above in saved.refused},
            )
            for saved in state.origins
        }
