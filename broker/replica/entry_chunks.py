"""An entry of a stream, as readers get it over the stream protocol."""

from collections.abc import Sequence
from zlib import crc32

from leveret.broker.message.amqp10.rendering import Renderer
from leveret.broker.message.chunks import ENTRIES_MAX, FILTER_HEADER, chunk_header, data_size, pack_messages, unpack
from leveret.broker.message.properties import header_value
from leveret.broker.message.tables import to_bytes
from leveret.broker.queues.stored import ChunkedBatch, StoredBatch


class ServedChunk:
    """Its data is the end of `carrier`, which may be a whole entry, to spare a copy."""

    __slots__ = ("carrier", "count", "first", "header", "time_ms")

    def __init__(self, first: int, time_ms: int, count: int, header: bytes, carrier: bytes) -> None:
        self.first, self.time_ms, self.count, self.header, self.carrier = first, time_ms, count, header, carrier

    def between(self, first: int, stop: int) -> "ServedChunk":
        if stop - first == self.count:
            return self
        messages = unpack(self.carrier[-data_size(self.header) :])
        return _chunk_of(first, self.time_ms, messages[first - self.first : stop - self.first])


def _chunk_of(first: int, time_ms: int, messages: list[bytes]) -> ServedChunk:
    data, count = pack_messages(messages), len(messages)
    return ServedChunk(first, time_ms, count, chunk_header(first, time_ms, count, count, len(data), crc32(data)), data)


def filter_value_of(properties: bytes) -> bytes | None:
    value = header_value(properties, FILTER_HEADER)
    return to_bytes(value) if isinstance(value, str) else None


class EntryChunks:
    """Stored chunks are served as they are. Others are made: of other protocols' messages, or to leave out repeats."""

    def __init__(self, offset: int, batch: StoredBatch, taken: Sequence[int]) -> None:
        self.chunks: list[ServedChunk] = []
        self.filter_values: list[bytes | None] = []  # One a message, or empty if no message has one.
        if not isinstance(batch, ChunkedBatch):
            stored, renderer = batch.messages(taken), Renderer()
            self.filter_values = [filter_value_of(properties) for properties in stored.all_properties()]
            rendered = [
                renderer.render(stored.route(at), stored.properties(at), stored.body(at)) for at in range(stored.count)
            ]
            self._make(offset, batch.time_ms, rendered)
        else:
            if values := batch.header.chunks.filter_values[:]:
                self.filter_values = [values[at] or None for at in taken]
            if len(taken) < batch.count:
                messages = batch.unpacked()
                self._make(offset, batch.time_ms, [messages[at] for at in taken])
            else:
                rows = batch.header.chunks.rows[:]
                for row, carrier in zip(rows, [batch.data] if len(rows) == 1 else batch.chunk_data(), strict=True):
                    header = chunk_header(offset, batch.time_ms, row.entries, row.count, row.size, row.crc)
                    self.chunks.append(ServedChunk(offset, batch.time_ms, row.count, header, carrier))
                    offset += row.count
        self.size = sum([len(chunk.carrier) + 256 for chunk in self.chunks]) + 64 * len(self.filter_values)

    def _make(self, offset: int, time_ms: int, messages: list[bytes]) -> None:
        for at in range(0, len(messages), ENTRIES_MAX):
            self.chunks.append(_chunk_of(offset + at, time_ms, messages[at : at + ENTRIES_MAX]))
