"""Entries of a queue's log, parsed."""

from collections.abc import Callable, Sequence
from typing import Final

from leveret.broker.message.amqp10.envelope import Enveloper
from leveret.broker.message.batch import BODY, PARTS_PER_MESSAGE, PROPERTIES, ROUTE, Message, MessageBatch
from leveret.broker.message.chunks import properties_for, unpack
from leveret.broker.queues.preamble import PLAIN, decode_header
from leveret.raft.entry import COMMAND, Entry
from leveret.raft.parts import Packed, is_pair, pack
from leveret.raft.storage.disk import WARM_RECORDS_MAX

NEVER: Final = 1 << 62
DEFAULT_RANK: Final = 32  # Above every default priority, so that no rank is negative.
CACHED_ENTRIES_MAX = 32
CACHED_BYTES_MAX: Final = 8 << 20  # Besides the latest entry.
KEPT_ENTRY_BYTES_MAX: Final = 1 << 20
STRETCH_ENTRIES_MAX = WARM_RECORDS_MAX  # Read in one go. Each may be in a block of its own.
_EMPTY_BATCH: Final = pack([b""])


def _place(offset: int, part: int) -> int:
    """Among an entry's parts, of which the first is its header."""
    return 1 + PARTS_PER_MESSAGE * offset + part


class StoredBatch:
    """A message is known by its entry's index and its offset within the entry."""

    __slots__ = (
        "_packed",
        "body_sizes",
        "count",
        "header",
        "is_plain",
        "is_restored",
        "preamble",
        "read_bytes",
        "stored_bytes",
        "time_ms",
    )

    def __init__(self, entry: Entry) -> None:
        self.time_ms = entry.time_ms
        self.stored_bytes = entry.size
        self.read_bytes = self.stored_bytes  # What it comes to, once it is decompressed.
        self._packed = packed = Packed(entry.head, entry.tail) if entry.kind == COMMAND else Packed(_EMPTY_BATCH)
        self.preamble, self.header = decode_header(packed.part(0))
        self.is_plain = self.header is PLAIN  # Then it need not be asked for its fields, which is slow.
        self.is_restored = not self.is_plain and self.header.HasField("restored")
        if self.is_restored:
            self.time_ms = self.header.restored.time_ms or entry.time_ms
        self.body_sizes = [
            packed.sizes[place] for place in range(_place(0, BODY), len(packed.sizes), PARTS_PER_MESSAGE)
        ]
        self.count = len(self.body_sizes)

    def with_header(self, header: bytes) -> bytes:
        """The data of an entry with the same messages."""
        return self._packed.with_first_part(header)

    def size_of(self, offsets: Sequence[int]) -> int:
        size = 0
        for offset in offsets:
            size += self.body_sizes[offset]
        return size

    def messages(self, offsets: Sequence[int]) -> MessageBatch:
        first, last = offsets[0], offsets[-1]
        if len(offsets) == last - first + 1:
            return MessageBatch(self._read(first, last))
        return MessageBatch([part for offset in offsets for part in self._read(offset, offset)])

    def message(self, offset: int) -> Message:
        return Message(self.route_of(offset), self.properties_of(offset), self._packed.part(_place(offset, BODY)))

    def route_of(self, offset: int) -> bytes:
        return self._packed.part(_place(offset, ROUTE))

    def has_properties(self, offset: int) -> bool:
        return self._packed.sizes[_place(offset, PROPERTIES)] > 0

    def stored_size_of(self, offset: int, count: int) -> int:
        return sum(self._packed.sizes[_place(offset, ROUTE) : _place(offset + count, ROUTE)])

    def properties_of(self, offset: int) -> bytes:
        return self._packed.part(_place(offset, PROPERTIES))

    def _read(self, first: int, last: int) -> list[bytes]:
        return self._packed.parts(_place(first, ROUTE), _place(last + 1, ROUTE))

    def by_priority(self, offsets: Sequence[int], highest: int, default: int) -> dict[int, Sequence[int]]:
        """By rank, which is relative to the default: if that changes, plain messages must still keep their order."""
        if self.is_plain or not highest or not self.header.priorities:
            return {DEFAULT_RANK: offsets}
        priorities, groups = self.header.priorities[:], dict[int, list[int]]()
        for offset in offsets:
            given = priorities[offset]
            groups.setdefault(DEFAULT_RANK + (min(given - 1, highest) - default if given else 0), []).append(offset)
        return dict(groups)

    def deadlines_of(self, offsets: Sequence[int], queue_ttl_ms: int | None) -> list[int]:
        latest = NEVER if queue_ttl_ms is None else self.time_ms + queue_ttl_ms
        if self.is_plain or not self.header.ttls_ms:
            return [latest] * len(offsets)
        ttls, base = self.header.ttls_ms[:], self.time_ms - 1
        return [min(base + ttls[offset], latest) if ttls[offset] else latest for offset in offsets]

    def outlasting(self, offsets: Sequence[int], queue_ttl_ms: int | None, time_ms: int) -> list[int]:
        deadlines = self.deadlines_of(offsets, queue_ttl_ms)
        return [offset for offset, deadline in zip(offsets, deadlines, strict=True) if deadline > time_ms]

    def earliest_deadline(self, offsets: Sequence[int], queue_ttl_ms: int | None) -> int:
        if not self.is_plain and self.header.ttls_ms:
            return min(self.deadlines_of(offsets, queue_ttl_ms))
        return NEVER if queue_ttl_ms is None else self.time_ms + queue_ttl_ms


class ChunkedBatch(StoredBatch):
    """A stream's entry that came by the stream protocol. Applying and serving it touch none of its messages."""

    __slots__ = ("_enveloper", "_unpacked", "data")

    def __init__(self, entry: Entry) -> None:
        super().__init__(entry)
        self.data = entry.data  # It ends with that of its chunks.
        self._unpacked: list[bytes] = []
        self._enveloper: Enveloper | None = None
        for row in self.header.chunks.rows:
            self.count += row.count
            self.read_bytes += max(0, row.unpacked_bytes - row.size)

    def chunk_data(self) -> list[bytes]:
        """For each of its rows."""
        at, pieces = len(self.data) - self._packed.sizes[1], list[bytes]()
        for row in self.header.chunks.rows:
            size: int = row.size
            pieces.append(self.data[at : at + size])
            at += size
        return pieces

    def unpacked(self) -> list[bytes]:
        if not self._unpacked:
            self._unpacked = [message for data in self.chunk_data() for message in unpack(data)]
        return self._unpacked

    def messages(self, offsets: Sequence[int]) -> MessageBatch:
        messages, route, bodies = MessageBatch(), self.route_of(0), self.unpacked()
        values = self.header.chunks.filter_values[:]
        for offset in offsets:
            messages.append(route, self._properties(bodies[offset], values[offset] if values else b""), bodies[offset])
        return messages

    def message(self, offset: int) -> Message:
        return Message(self.route_of(offset), self.properties_of(offset), self.unpacked()[offset])

    def route_of(self, offset: int) -> bytes:
        return self.header.chunks.route

    def properties_of(self, offset: int) -> bytes:
        values = self.header.chunks.filter_values
        return self._properties(self.unpacked()[offset], values[offset] if values else b"")

    def _properties(self, body: bytes, filter_value: bytes) -> bytes:
        self._enveloper = self._enveloper or Enveloper()
        return properties_for(body, filter_value, self._enveloper)


def parse_entry(entry: Entry) -> StoredBatch:
    return ChunkedBatch(entry) if entry.kind == COMMAND and is_pair(entry.head) else StoredBatch(entry)


class BatchCache:
    """Spares parsing an entry again. It is tidied after each turn."""

    __slots__ = ("_batches", "_bytes", "_fetched", "_read")

    def __init__(self, read: Callable[[int], Entry]) -> None:
        self._read = read
        self._batches: dict[int, StoredBatch] = {}
        self._bytes = 0
        self._fetched = 0  # The last entry that had to be read from the log.

    def __getitem__(self, index: int) -> StoredBatch:
        batch = self._batches.get(index)
        if batch is None:
            batch, self._fetched = self.put(index, self._read(index)), index
        return batch

    def put(self, index: int, entry: Entry) -> StoredBatch:
        if len(self._batches) >= CACHED_ENTRIES_MAX or self._bytes > CACHED_BYTES_MAX:
            self.clear()
        batch = self._batches[index] = parse_entry(entry)
        self._bytes += batch.read_bytes
        return batch

    def tidy(self) -> bool:
        """Keeps at most the batch that the next turn is likely to read on in, and says whether it did."""
        batch = self._batches.get(self._fetched)
        self.clear()
        if batch is None or batch.count < 2 or batch.read_bytes > KEPT_ENTRY_BYTES_MAX:
            return False
        self._batches[self._fetched] = batch
        return True

    def clear(self) -> None:
        self._bytes = 0
        self._batches.clear()
