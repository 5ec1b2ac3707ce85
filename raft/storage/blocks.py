"""Reading entries from the table, through a cache of decoded blocks."""

from collections import OrderedDict
from typing import NamedTuple

from leveret.raft.entry import DamageError, Entry
from leveret.raft.storage.disk import Disk
from leveret.raft.storage.limits import memory_of
from leveret.raft.storage.records import BLOCK_KEY_BYTES, block_key, block_span, blocks_prefix, read_block


class _Block(NamedTuple):
    entries: dict[int, Entry]
    size: int


class BlockCache:
    def __init__(self, disk: Disk, limit_bytes: int) -> None:
        self._disk = disk
        self._limit_bytes = limit_bytes
        self._blocks: OrderedDict[bytes, _Block] = OrderedDict()
        self._size = 0

    def peek(self, key: bytes, index: int) -> Entry | None:
        block = self._blocks.get(key)
        return block.entries.get(index) if block else None

    def load(self, slot: int, index: int) -> bytes:
        """Caches the block that spans `index`, and returns its key."""
        with self._disk.reader() as reader:
            key = reader.next_key(block_key(slot, index))
            if key is None or not key.startswith(blocks_prefix(slot)) or block_span(key)[0] > index:
                raise DamageError(f"no block holds entry {index}")
            key = key[:BLOCK_KEY_BYTES]
            if key in self._blocks:
                self._blocks.move_to_end(key)
                return key
            entries = read_block(reader, key)
        size = memory_of(entries.values())
        self.trim(room_bytes=size)
        self._blocks[key] = _Block(entries, size)
        self._size += size
        return key

    def trim(self, room_bytes: int = 0) -> None:
        """A block that is larger than the whole cache stays until the next call."""
        while self._blocks and self._size + room_bytes > self._limit_bytes:
            self._size -= self._blocks.popitem(last=False)[1].size

    def forget(self, keys: list[bytes]) -> None:
        for key in keys:
            if block := self._blocks.pop(key[:BLOCK_KEY_BYTES], None):
                self._size -= block.size
