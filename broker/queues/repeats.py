"""Knowing a message that the queue has taken before."""

from collections import OrderedDict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from typing import Final

from leveret.broker.queues.pages import Pages
from leveret.broker.queues.recent_keys import RecentKeys
from leveret.broker.schema.queue_pb2 import Batch, Forwarded
from leveret.broker.schema.queue_state_pb2 import OriginState, QueueState
from leveret.broker.schema.settings_pb2 import Settings

LEVEL_1_ORIGIN_MEMORY_MS: Final = 24 * 3600 * 1000  # A source that is silent this long has probably been deleted.


@dataclass(slots=True)
class Origin:
    floor: int = 0
    seen: set[int] = field(default_factory=set)
    used_ms: int = 0
    refused: set[int] = field(default_factory=set)


class Repeats:
    """Repeats come from publishers that resend, and from source queues that changed leader while forwarding."""

    __slots__ = ("_level_1_keys", "keys", "origins")

    def __init__(self, state: QueueState, pages: Pages) -> None:
        self.keys = RecentKeys(pages, state.keys)
        # When each was taken, oldest first.
        self._level_1_keys = OrderedDict(zip(state.deduplication_keys, state.deduplication_times_ms, strict=True))
        self.origins = {
            saved.source: Origin(
                saved.floor,
                {saved.floor + above for above in saved.seen},
                saved.used_ms,
                {saved.floor + above for above in saved.refused},
            )
            for saved in state.origins
        }

    def leave_level_1(self, settings: Settings) -> None:
        for time_ms, group in groupby(self._level_1_keys.items(), itemgetter(1)):
            self.keys.add([key for key, _ in group], settings, time_ms)
        self._level_1_keys.clear()

    def knows_key(self, key: bytes, settings: Settings, now_ms: int) -> bool:
        """Changes nothing."""
        if settings.level >= 2:
            return self.keys.knows(key, settings, now_ms)
        return settings.deduplicate and self._level_1_keys.get(key, -1) > _newest_expired_ms(settings, now_ms)

    def first_copies(self, header: Batch, count: int, settings: Settings, now_ms: int) -> list[int]:
        """For each message, the offset of its first copy in this batch, or -1 if it was taken earlier."""
        firsts = list(range(count))
        numbered: dict[tuple[int, int], int] = {}  # A node that leads again can send a number twice in one batch.
        for forwarded in header.forwarded:
            origin = self.origins.get(forwarded.source) or Origin()
            if origin.refused and _insists(forwarded, settings):  # Its source has not taken it back.
                again = origin.refused.intersection(forwarded.numbers)
                origin.refused -= again
                origin.seen -= again
            for offset, number in enumerate(forwarded.numbers, forwarded.first_offset):
                is_known = number < origin.floor or number in origin.seen
                firsts[offset] = -1 if is_known else numbered.setdefault((forwarded.source, number), offset)
        if settings.deduplicate:
            self._forget_keys(settings, now_ms)
            here: dict[bytes, int] = {}
            is_level_1 = settings.level < 2
            for offset, key in enumerate(header.deduplication_keys):
                if key and firsts[offset] >= 0:
                    is_known = key in self._level_1_keys if is_level_1 else self.keys.holds(key)
                    firsts[offset] = -1 if is_known else here.setdefault(key, offset)
        return firsts

    def without_room(self, header: Batch, offsets: Sequence[int], settings: Settings) -> list[int]:
        """Those of these new messages whose keys would push out others before their time."""
        room = settings.deduplication_size - self.keys.count
        if not (settings.deduplication_keeps_ttl and header.deduplication_keys) or len(offsets) <= room:
            return []
        return [offset for offset in offsets if header.deduplication_keys[offset]][max(0, room) :]

    def refused_before(self, header: Batch) -> set[int]:
        """The offsets of forwarded messages that were refused once. Their source may have taken them back since."""
        return {
            offset
            for forwarded in header.forwarded
            if (origin := self.origins.get(forwarded.source)) and origin.refused
            for offset, number in enumerate(forwarded.numbers, forwarded.first_offset)
            if number in origin.refused
        }

    def remember(
        self, header: Batch, taken: Sequence[int], refused: Collection[int], settings: Settings, now_ms: int
    ) -> None:
        """A refused message may come again. A forwarded one then has a new number, unless its source insists."""
        for forwarded in header.forwarded:
            if forwarded.source not in self.origins and settings.level < 2:
                recent = now_ms - LEVEL_1_ORIGIN_MEMORY_MS
                self.origins = {source: origin for source, origin in self.origins.items() if origin.used_ms > recent}
            origin = self.origins.setdefault(forwarded.source, Origin())
            origin.used_ms = now_ms
            if forwarded.floor > origin.floor:
                origin.floor = forwarded.floor
                origin.seen = {number for number in origin.seen if number >= origin.floor}
                origin.refused &= origin.seen
            numbers = dict(enumerate(forwarded.numbers, forwarded.first_offset))
            if refused and _insists(forwarded, settings):
                numbers = {offset: number for offset, number in numbers.items() if offset not in refused}
            origin.seen.update(number for number in numbers.values() if number >= origin.floor)
            if refused:
                origin.refused |= origin.seen & {number for offset, number in numbers.items() if offset in refused}
        if settings.deduplicate and header.deduplication_keys:
            column = header.deduplication_keys[:]
            keys = [column[offset] for offset in taken if column[offset]]
            if settings.level >= 2:
                self.keys.add(keys, settings, now_ms)
            else:
                self._level_1_keys.update(dict.fromkeys(keys, now_ms))
            self._forget_keys(settings, now_ms)

    def _forget_keys(self, settings: Settings, now_ms: int) -> None:
        self.keys.forget(settings, now_ms)
        keys, most, oldest = self._level_1_keys, settings.deduplication_size, _newest_expired_ms(settings, now_ms)
        while keys and (len(keys) > most or next(iter(keys.values())) <= oldest):
            keys.popitem(last=False)

    def save(self, state: QueueState) -> None:
        if self.keys.count:
            state.keys.CopyFrom(self.keys.encode())
        state.deduplication_keys.extend(self._level_1_keys)
        state.deduplication_times_ms.extend(self._level_1_keys.values())
        for source, origin in self.origins.items():
            seen, refused = (sorted(number - origin.floor for number in some) for some in (origin.seen, origin.refused))
            saved = OriginState(source=source, floor=origin.floor, seen=seen, used_ms=origin.used_ms, refused=refused)
            state.origins.append(saved)


def _newest_expired_ms(settings: Settings, now_ms: int) -> int:
    return now_ms - settings.deduplication_ttl_ms if settings.HasField("deduplication_ttl_ms") else -1


def _insists(forwarded: Forwarded, settings: Settings) -> bool:
    return settings.level >= 2 and forwarded.kind in (Forwarded.DUE, Forwarded.INSISTENT)


def forwarded_offsets(header: Batch, kinds: Collection[Forwarded.Kind] = ()) -> list[int]:
    """Of those kinds, or of any."""
    chosen = [forwarded for forwarded in header.forwarded if not kinds or forwarded.kind in kinds]
    return [each.first_offset + place for each in chosen for place in range(len(each.numbers))]


def offsets_kept_by_sources(header: Batch, settings: Settings) -> list[int]:
    """Of the messages that stay where they came from if they are refused."""
    insistent = (Forwarded.DUE, Forwarded.INSISTENT) if settings.level >= 2 else ()
    return forwarded_offsets(header, (Forwarded.MOVED, *insistent))
