"""An entry of a stream, as readers get it over the stream protocol."""

from collections.abc import Sequence

from leveret.broker.message.amqp10.rendering import Renderer
from leveret.broker.message.chunks import ENTRIES_MAX, FILTER_HEADER, chunk_header, pack_messages, unpack
from leveret.broker.message.properties import header_value
from leveret.broker.message.tables import to_bytes
from leveret.broker.queues.stored import ChunkedBatch, StoredBatch


class ServedChunk:
    __slots__ = ("count", "data", "first", "header", "time_ms")

    def __init__(self, first: int, time_ms: int, entries: int, count: int, data: bytes, crc: int | None) -> None:
        self.first, self.time_ms, self.count, self.data = first, time_ms, count, data
        self.header = chunk_header(first, time_ms, entries, count, data, crc)

    def between(self, first: int, stop: int) -> "ServedChunk":
        if stop - first == self.count:
            return self
        return _chunk_of(first, self.time_ms, unpack(self.data)[first - self.first : stop - self.first])


def _chunk_of(first: int, time_ms: int, messages: list[bytes]) -> ServedChunk:
    return ServedChunk(first, time_ms, len(messages), len(messages), pack_messages(messages), None)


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
                for row, data in zip(batch.header.chunks.rows, batch.chunk_data(), strict=True):
                    self.chunks.append(ServedChunk(offset, batch.time_ms, row.entries, row.count, data, row.crc))
                    offset += row.count
        self.size = sum([len(chunk.data) + 256 for chunk in self.chunks]) + 64 * len(self.filter_values)

    def _make(self, offset: int, time_ms: int, messages: list[bytes]) -> None:
        for at in range(0, len(messages), ENTRIES_MAX):
            self.chunks.append(_chunk_of(offset + at, time_ms, messages[at : at + ENTRIES_MAX]))
