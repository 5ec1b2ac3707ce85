"""The keys and values of the table. Every value ends in a checksum that covers its key too."""

from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from functools import partial
from itertools import starmap
from struct import Struct
from typing import Final, NamedTuple

from xxhash import xxh3_64_intdigest as checksum

from leveret.raft.entry import DamageError, Entry
from leveret.raft.ranges import IndexRange
from leveret.raft.storage.disk import Reader, Record

ROOT_KEY: Final = b"C"
DATA_PREFIX: Final = b"D"
HEADER_PREFIX: Final = b"L"
VALUE_PREFIX: Final = b"V"

CHECKSUM: Final = Struct("<Q")
RANGE: Final = Struct("<QQ")
ROOT: Final = Struct("<8sQQ?QQ")
HEADER: Final = Struct("<B?QQQQQQ")
HEADER_KEY: Final = Struct(">cQQ")  # Slot, group.
SLOT_KEY: Final = Struct(">cQc")  # Slot, kind of data.
SPAN: Final = Struct(">QQ")  # Last index first, so that a seek to an index lands on the block that holds it.
CHUNK: Final = Struct(">I")
BLOCK: Final = Struct("<IQ")  # Entries, bytes of their data.
ROW: Final = Struct("<QQqBI")  # Index, term, time, kind, bytes of data.
BLOCK_KEY_BYTES: Final = SLOT_KEY.size + SPAN.size  # Without the chunk number.


class Root(NamedTuple):
    """Written by every commit."""

    salt: bytes  # Marks this store's journal batches.
    sequence: int  # The last operation that the table holds.
    next_slot: int
    clean: bool
    keys_digest: int
    values_digest: int


class State(IntEnum):
    SOUND = 1
    VOLATILE = 2
    SET_ASIDE = 3
    ERASED = 4  # Some of its records are still to be deleted.


class Header(NamedTuple):
    """All that start-up reads of a log, besides the vote that follows it."""

    state: int
    sweeping: bool = False
    last_index: int = 0
    staged_end: int = 0
    snapshot_index: int = 0
    snapshot_bytes: int = 0
    keep_bytes: int = 0  # The kept ranges follow the snapshot if a sweep may have to resume.
    snapshot_checksum: int = 0


class Snapshot(NamedTuple):
    data: bytes
    last_index: int
    keep: list[IndexRange]


def record(key: bytes, *parts: bytes | memoryview) -> Record:
    return Record(key, sum([len(part) for part in parts]), partial(_value, key, parts))


def _value(key: bytes, parts: Sequence[bytes | memoryview]) -> bytearray:
    value = bytearray().join((*parts, bytes(CHECKSUM.size)))
    CHECKSUM.pack_into(value, -CHECKSUM.size, checksum(memoryview(value)[: -CHECKSUM.size], checksum(key)))
    return value


def checked(key: bytes, value: bytes | None) -> memoryview:
    if value is None:
        raise DamageError(f"record {key.hex()} is missing")
    payload = memoryview(value)[: -CHECKSUM.size]
    if value[-CHECKSUM.size :] != CHECKSUM.pack(checksum(payload, checksum(key))):
        raise DamageError(f"record {key.hex()} fails its checksum")
    return payload


def keys_from(reader: Reader, start: bytes, prefix: bytes) -> Iterator[bytes]:
    while (key := reader.next_key(start)) is not None and key.startswith(prefix):
        yield key
        start = key + b"\0"


def slot_prefix(slot: int) -> bytes:
    return blocks_prefix(slot)[:-1]


def blocks_prefix(slot: int) -> bytes:
    return SLOT_KEY.pack(DATA_PREFIX, slot, b"B")


def snapshot_prefix(slot: int) -> bytes:
    return SLOT_KEY.pack(DATA_PREFIX, slot, b"S")


def block_key(slot: int, last: int, first: int = 0) -> bytes:
    return blocks_prefix(slot) + SPAN.pack(last, first)


def block_span(key: bytes) -> IndexRange:
    last, first = SPAN.unpack_from(key.ljust(BLOCK_KEY_BYTES, b"\0"), SLOT_KEY.size)  # Rot may have shortened it.
    return first, last


def chunks(prefix: bytes, data: bytes, chunk_bytes: int, head: bytes = b"") -> Iterator[Record]:
    """`head` and `data` as numbered records. The head goes whole into the first."""
    view = memoryview(data)
    split = max(0, chunk_bytes - len(head))
    yield record(prefix + CHUNK.pack(0), head, view[:split])
    for number, start in enumerate(range(split, len(data), chunk_bytes), 1):
        yield record(prefix + CHUNK.pack(number), view[start : start + chunk_bytes])


def read_chunks(reader: Reader, prefix: bytes, size: int, number: int = 0) -> list[memoryview]:
    parts = []
    while size > 0:
        key = prefix + CHUNK.pack(number)
        parts.append(checked(key, reader.get(key)))
        size -= len(parts[-1])
        number += 1
    return parts


def pack_blocks(slot: int, entries: Iterable[tuple[int, Entry]], block_bytes: int) -> Iterator[Record]:
    """Entries in ascending order, perhaps with gaps. One that is too large for a block gets its own, in chunks."""
    rows: list[bytes] = []
    bodies: list[bytes] = []
    first = last = size = 0

    def finish() -> Iterable[Record]:
        key = block_key(slot, last, first)
        head = BLOCK.pack(len(rows), size - ROW.size * len(rows)) + b"".join(rows)
        if len(rows) == 1 and size > block_bytes:
            return chunks(key, bodies[-1], block_bytes + BLOCK.size, b"".join([head, *bodies[:-1]]))
        return [record(key + CHUNK.pack(0), head, *bodies)]

    for index, entry in entries:
        if rows and size + ROW.size + entry.size > block_bytes:
            yield from finish()
            rows, bodies, size = [], [], 0
        if not rows:
            first = index
        last = index
        rows.append(ROW.pack(index, entry.term, entry.time_ms, entry.kind, entry.size))
        bodies.append(entry.head)
        if entry.tail:
            bodies.append(entry.tail)
        size += ROW.size + entry.size
    if rows:
        yield from finish()


def read_block(reader: Reader, key: bytes) -> dict[int, Entry]:
    [payload] = read_chunks(reader, key, 1)
    count, data_bytes = BLOCK.unpack_from(payload)
    start = BLOCK.size + count * ROW.size
    # Copied: CPython may crash when it collects a traceback that holds an iterator over a memoryview.
    rows = ROW.iter_unpack(bytes(payload[BLOCK.size : start]))
    if count == 1:
        index, term, time_ms, kind, _ = next(rows)
        rest = read_chunks(reader, key, start + data_bytes - len(payload), 1)
        return {index: Entry(term, time_ms, kind, b"".join((payload[start:], *rest)))}
    entries = {}
    for index, term, time_ms, kind, size in rows:
        entries[index] = Entry(term, time_ms, kind, bytes(payload[start : start + size]))
        start += size
    return entries


def pack_ranges(ranges: list[IndexRange]) -> bytes:
    return b"".join(starmap(RANGE.pack, ranges))


def unpack_ranges(packed: bytes) -> list[IndexRange]:
    return list(RANGE.iter_unpack(packed))


class Inventory:
    """Digests of all headers and node values. The root stores them, so a record that vanishes or reverts shows."""

    def __init__(self) -> None:
        self.keys_digest = 0
        self.values_digest = 0
        self._checksums: dict[bytes, int] = {}

    def __contains__(self, key: bytes) -> bool:
        return key in self._checksums

    def add(self, key: bytes, value: bytes | bytearray) -> None:
        self.remove(key)
        self._checksums[key] = int.from_bytes(value[-CHECKSUM.size :])
        self._toggle(key)

    def remove(self, key: bytes) -> None:
        if key in self._checksums:
            self._toggle(key)
            del self._checksums[key]

    def _toggle(self, key: bytes) -> None:
        self.keys_digest ^= checksum(key)
        self.values_digest ^= self._checksums[key]
