"""The chunks of a batch that a node is putting together for a stream."""

from zlib import crc32

from leveret.broker.message.chunks import ENTRIES_MAX, Chunk
from leveret.broker.schema.queue_pb2 import Chunks


class ChunkBuilder:
    """Plain messages share a chunk, whoever sent them, as a reader pays a credit for each.

    A sub-batch stays alone: some clients read only the first entry of a chunk that begins with one.
    """

    def __init__(self, route: bytes) -> None:
        self.pieces: list[bytes] = []
        self._header = Chunks(route=route)
        self._open: Chunks.Row | None = None
        self._count = 0
        self._filter_values: list[bytes] = []
        self._id_runs: dict[bytes, list[int]] = {}

    def add(self, chunk: Chunk) -> None:
        row = self._open
        if row is None or chunk.is_sub_batch or row.entries + chunk.count > ENTRIES_MAX:
            row = self._header.rows.add()
        self._open = None if chunk.is_sub_batch else row
        row.size += len(chunk.data)
        row.entries += 1 if chunk.is_sub_batch else chunk.count
        row.count += chunk.count
        row.unpacked_bytes += chunk.unpacked_bytes
        row.crc = crc32(chunk.data, row.crc)
        self.pieces.append(chunk.data)
        if chunk.filter_values:
            self._pad_filter_values()
            self._filter_values += chunk.filter_values
        if chunk.publisher:
            runs, first = self._id_runs.setdefault(chunk.publisher, []), self._count
            for at in range(0, len(chunk.id_runs), 3):
                runs += [first, *chunk.id_runs[at : at + 3]]
                first += chunk.id_runs[at]
        self._count += chunk.count

    def _pad_filter_values(self) -> None:
        self._filter_values += [b""] * (self._count - len(self._filter_values))

    def header(self) -> Chunks:
        if self._filter_values:
            self._pad_filter_values()
            self._header.filter_values.extend(self._filter_values)
        for publisher, runs in self._id_runs.items():
            self._header.numberings.add(publisher=publisher, runs=runs)
        return self._header
