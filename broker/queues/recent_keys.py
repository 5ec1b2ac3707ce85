"""The deduplication keys that a queue remembers, in about 15 bytes each.

Keys are numbered as they come, and forgotten by raising a floor. They gather in an open generation, which is sealed
into a page when it is full or begins to be forgotten. So no step handles more than one generation, and a snapshot
holds only the open one.
"""

from array import array
from bisect import bisect_right
from typing import Final

from librt.strings import BytesWriter, read_u32_le, write_u32_le

from leveret.broker.queues.pages import Pages
from leveret.broker.queues.stored import NEVER
from leveret.broker.schema.queue_state_pb2 import GenerationState, KeysState
from leveret.broker.schema.settings_pb2 import Settings

GENERATION_KEYS_MAX = 1 << 17
KEY_BYTES: Final = 11  # Of a key's hash. Among ten million, one new key in 10¹⁸ is taken for a repeat.
PLACE_BYTES: Final = 3  # A record is a key and its place in the generation.
RECORD_BYTES: Final = KEY_BYTES + PLACE_BYTES
BUCKET_BITS: Final = 14  # A record's first bits choose its bucket.
BUCKET_KEYS_BITS: Final = 3  # Sealing joins buckets until they have about eight keys.
BUCKET_OVERHEAD_BYTES: Final = 120
END_BYTES: Final = 4
PROBE_AT: Final = 4
TIME_STEPS: Final = 1024  # Keys that come within this fraction of the TTL are forgotten together, with the last.
TIME_STEP_MS_WITHOUT_TTL: Final = 1000


def _bucket_of(key: bytes) -> int:
    return (key[0] << 8 | key[1]) >> (16 - BUCKET_BITS)


def _place_at(records: bytes, at: int) -> int:
    return int.from_bytes(records[at + KEY_BYTES : at + RECORD_BYTES], "little")


class _Generation:
    """Its page holds where each bucket starts, where the last ends, and then the records."""

    __slots__ = ("count", "data", "first", "page", "shift")

    def __init__(self, first: int, count: int, page: int, data: bytes) -> None:
        self.first = first
        self.count = count
        self.page = page
        self.data = data  # Empty after a restore, until it is needed.
        self.shift = _shift_for(count)

    def number_of(self, key: bytes, bucket: int, probe: int) -> int:
        """`probe` is four bytes from the key's middle. Compiled, comparing numbers is the quickest way to a miss."""
        data, slot = self.data, END_BYTES * (bucket >> self.shift)
        start: int = read_u32_le(data, slot)
        stop: int = read_u32_le(data, slot + END_BYTES)
        for at in range(start, stop, RECORD_BYTES):
            if read_u32_le(data, at + PROBE_AT) == probe and data[at : at + KEY_BYTES] == key:
                return self.first + _place_at(data, at)
        return -1


def _shift_for(count: int) -> int:
    return max(0, BUCKET_BITS - (count >> BUCKET_KEYS_BITS).bit_length())


class RecentKeys:
    __slots__ = ("_ends", "_floor", "_next", "_open", "_open_first", "_pages", "_sealed", "_times_ms")

    def __init__(self, pages: Pages, saved: KeysState) -> None:
        self._pages = pages
        self._floor = saved.floor
        self._next = saved.next
        self._sealed = [_Generation(each.first, each.count, each.page, b"") for each in saved.sealed]  # Newest first.
        self._times_ms = array("Q", saved.times_ms)  # By each of these times,
        self._ends = array("Q", saved.ends)  # the keys below this number had come.
        self._open: dict[int, bytes] = {}
        records = saved.open
        self._open_first = self._next - len(records) // RECORD_BYTES
        for at in range(0, len(records), RECORD_BYTES):
            self._insert(records[at : at + RECORD_BYTES])

    @property
    def count(self) -> int:
        return self._next - self._floor

    @property
    def memory_bytes(self) -> int:
        first = self._sealed[-1].first if self._sealed else self._open_first
        return (RECORD_BYTES + 1) * (self._next - first) + BUCKET_OVERHEAD_BYTES * len(self._open)

    def knows(self, key: bytes, settings: Settings, now_ms: int) -> bool:
        return self._number_of(key) >= self._floor_at(settings, now_ms)

    def holds(self, key: bytes) -> bool:
        """As `knows`, straight after `forget`."""
        return self._number_of(key) >= self._floor

    def _number_of(self, key: bytes) -> int:
        key, bucket = key[:KEY_BYTES], _bucket_of(key)
        records = self._open.get(bucket, b"")
        if (at := records.find(key)) >= 0:
            return self._open_first + _place_at(records, at)
        probe: int = read_u32_le(key, PROBE_AT)
        for generation in self._sealed:
            if not generation.data:
                generation.data = self._pages.read(generation.page)
            if (number := generation.number_of(key, bucket, probe)) >= 0:
                return number
        return -1

    def add(self, keys: list[bytes], settings: Settings, now_ms: int) -> None:
        if not keys:
            return
        for key in keys:
            self._insert(key[:KEY_BYTES] + (self._next - self._open_first).to_bytes(PLACE_BYTES, "little"))
            self._next += 1
            if self._next - self._open_first >= GENERATION_KEYS_MAX:
                self._seal()
        step_ms, times_ms = TIME_STEP_MS_WITHOUT_TTL, self._times_ms
        if settings.HasField("deduplication_ttl_ms"):
            step_ms = max(1, settings.deduplication_ttl_ms // TIME_STEPS)
        if times_ms and now_ms // step_ms <= times_ms[-1] // step_ms:
            times_ms[-1], self._ends[-1] = max(now_ms, times_ms[-1]), self._next
        else:
            times_ms.append(now_ms)
            self._ends.append(self._next)

    def _insert(self, record: bytes) -> None:
        bucket = _bucket_of(record)
        self._open[bucket] = self._open.get(bucket, b"") + record

    def _seal(self) -> None:
        count, buckets = self._next - self._open_first, sorted(self._open)
        shift = _shift_for(count)
        slots, table = 1 << (BUCKET_BITS - shift), BytesWriter()
        slot, at = 0, END_BYTES * (slots + 1)
        for bucket in [*buckets, 1 << BUCKET_BITS]:
            while slot <= bucket >> shift:
                write_u32_le(table, at)
                slot += 1
            at += len(self._open.get(bucket, b""))
        data = b"".join([table.getvalue(), *[self._open[bucket] for bucket in buckets]])
        self._sealed.insert(0, _Generation(self._open_first, count, self._pages.add(data), data))
        self._open, self._open_first = {}, self._next

    def _floor_at(self, settings: Settings, now_ms: int) -> int:
        if not settings.deduplicate:
            return self._next
        floor = max(self._floor, self._next - settings.deduplication_size)
        if settings.HasField("deduplication_ttl_ms"):
            passed = bisect_right(self._times_ms, now_ms - settings.deduplication_ttl_ms)
            return max(floor, self._ends[passed - 1]) if passed else floor
        return floor

    def forget(self, settings: Settings, now_ms: int) -> None:
        floor = self._floor_at(settings, now_ms)
        if floor == self._floor:
            return
        self._floor = floor
        passed = bisect_right(self._ends, floor)
        del self._ends[:passed]
        del self._times_ms[:passed]
        while self._sealed and self._sealed[-1].first + self._sealed[-1].count <= floor:
            self._pages.free(self._sealed.pop().page)
        if floor == self._next:  # As good as new, so that a snapshot need say nothing.
            self._open = {}
            self._floor = self._next = self._open_first = 0
        elif floor > self._open_first:
            self._seal()

    def deadline_ms(self, settings: Settings) -> int:
        """When the oldest generation can go."""
        if not (self.count and settings.HasField("deduplication_ttl_ms")):
            return NEVER
        end = self._sealed[-1].first + self._sealed[-1].count if self._sealed else self._next
        return self._times_ms[bisect_right(self._ends, end - 1)] + settings.deduplication_ttl_ms

    def encode(self) -> KeysState:
        return KeysState(
            floor=self._floor,
            next=self._next,
            sealed=[GenerationState(first=each.first, count=each.count, page=each.page) for each in self._sealed],
            times_ms=self._times_ms,
            ends=self._ends,
            open=b"".join([self._open[bucket] for bucket in sorted(self._open)]),
        )
