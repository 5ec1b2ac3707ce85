"""The messages that sessions, wills and retained topics refer to. Each stays in the log, once, however many do."""

import struct
from collections.abc import Iterable
from typing import Final, NamedTuple

from leveret.broker.message.batch import MessageBatch
from leveret.broker.queues.stored import BatchCache
from leveret.broker.schema.topics_pb2 import BlocksState
from leveret.raft.ranges import IndexRange

MESSAGE_OVERHEAD_BYTES: Final = 16
SPARSE_RATIO: Final = 4  # An entry is worth leaving when it is this many times what is live in it.
WASTE_BYTES_MIN = 8 << 20
_RECORD: Final = struct.Struct("<QiIQQ")


class Block(NamedTuple):
    """Consecutive messages of an entry that have the same topic and deadline."""

    entry: int
    offset: int  # Negative for a will, which is in the command at `~offset`.
    length: int
    size: int
    deadline_ms: int


class Blocks:
    """Blocks are known by ids, so that the few which keep a large entry alive can be copied to a new one."""

    def __init__(self, batch_cache: BatchCache, state: BlocksState) -> None:
        self._batch_cache = batch_cache
        self._last_id: int = state.last_id
        ids, records, indexes, width = state.ids[:], state.records, state.indexes[:], _RECORD.size
        # Packed, since a snapshot then takes no work for each.
        self._records = {id: records[width * place : width * (place + 1)] for place, id in enumerate(ids)}
        self._references = dict(zip(ids, state.references[:], strict=True))
        self._live_bytes = dict(zip(indexes, state.live_bytes[:], strict=True))  # By entry.
        self._stored_bytes = dict(zip(indexes, state.stored_bytes[:], strict=True))
        self.live_bytes = sum(self._live_bytes.values())
        self.pinned_bytes = sum(self._stored_bytes.values())

    def save(self) -> BlocksState:
        return BlocksState(
            last_id=self._last_id,
            ids=list(self._records),
            records=b"".join(self._records.values()),
            references=list(self._references.values()),
            indexes=list(self._live_bytes),
            live_bytes=list(self._live_bytes.values()),
            stored_bytes=list(self._stored_bytes.values()),
        )

    def __contains__(self, id: int) -> bool:
        return id in self._records

    def __getitem__(self, id: int) -> Block:
        entry, offset, length, size, deadline_ms = _RECORD.unpack(self._records[id])
        return Block(entry, offset, length, size, deadline_ms)

    def ids(self) -> list[int]:
        return list(self._records)

    def add(self, block: Block) -> int:
        """The caller holds the first reference."""
        self._last_id += 1
        self._place(self._last_id, block)
        self._references[self._last_id] = 1
        return self._last_id

    def hold(self, id: int, count: int = 1) -> None:
        self._references[id] += count

    def release(self, id: int) -> None:
        left = self._references[id] = self._references[id] - 1
        if not left:
            self._leave(self[id])
            del self._references[id], self._records[id]

    def relocate(self, id: int, entry: int, offset: int) -> None:
        old = self[id]
        self._place(id, Block(entry, offset, old.length, old.size, old.deadline_ms))
        self._leave(old)

    def _place(self, id: int, block: Block) -> None:
        entry, size = block.entry, _weight(block)
        self._records[id] = _RECORD.pack(entry, block.offset, block.length, block.size, block.deadline_ms)
        if entry not in self._live_bytes:
            self._live_bytes[entry], self._stored_bytes[entry] = 0, self._batch_cache[entry].stored_bytes
            self.pinned_bytes += self._stored_bytes[entry]
        self._live_bytes[entry] += size
        self.live_bytes += size

    def _leave(self, block: Block) -> None:
        entry, size = block.entry, _weight(block)
        self._live_bytes[entry] -= size
        self.live_bytes -= size
        if not self._live_bytes[entry]:
            del self._live_bytes[entry]
            self.pinned_bytes -= self._stored_bytes.pop(entry)

    def read(self, block: Block, start: int, count: int) -> MessageBatch:
        batch = self._batch_cache[block.entry]
        if block.offset < 0:
            will = batch.header.commands[~block.offset].topic.attach.will
            return MessageBatch((will.envelope, b"", will.body))
        return batch.messages(range(block.offset + start, block.offset + start + count))

    def pinned(self) -> Iterable[IndexRange]:
        return [(entry, entry) for entry in self._live_bytes]

    @property
    def is_wasteful(self) -> bool:
        return self.pinned_bytes > SPARSE_RATIO * self.live_bytes + WASTE_BYTES_MIN

    def is_sparse(self, entry: int) -> bool:
        return self._stored_bytes[entry] > SPARSE_RATIO * self._live_bytes[entry]


def _weight(block: Block) -> int:
    return block.size + MESSAGE_OVERHEAD_BYTES * block.length
