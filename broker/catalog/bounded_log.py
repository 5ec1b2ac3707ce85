"""The latest records, within a size. The largest partition gives way, so a busy tenant pushes out only its own."""

import zlib
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from leveret.broker.schema.history_pb2 import BoundedLogState

PAGE_BYTES: Final = 32 << 10


class Scope(NamedTuple):
    """A vhost. The name alone may have been another tenant's, and those of one import share an id."""

    id: int
    name: str


class Key(NamedTuple):
    scope: Scope
    is_apart: bool  # Each scope has two partitions.


class Page(NamedTuple):
    data: bytes
    newest_ms: int
    is_compressed: bool

    def records(self) -> bytes:
        return zlib.decompress(self.data) if self.is_compressed else self.data


@dataclass(slots=True)
class _Partition:
    pages: deque[Page] = field(default_factory=deque)
    open: bytearray = field(default_factory=bytearray)
    newest_ms: int = 0
    forgotten_ms: int = 0  # The time of the newest record that it has given up.
    size: int = 0


class BoundedLog:
    def __init__(self, limit: int, compresses: bool) -> None:
        self.limit = limit
        self.size = 0
        self.began_ms = 0
        self.partitions: dict[Key, _Partition] = {}
        self._compresses = compresses

    def add(self, key: Key, records: bytes, time_ms: int) -> None:
        partition = self.partitions.get(key) or self.partitions.setdefault(key, _Partition())
        partition.open += records
        partition.newest_ms = max(partition.newest_ms, time_ms)
        self._grow(partition, len(records))
        if len(partition.open) >= PAGE_BYTES:
            self._seal(partition)
        while self.size > self.limit:
            self._shrink(max(self.partitions.values(), key=lambda each: each.size))

    def _grow(self, partition: _Partition, size: int) -> None:
        partition.size += size
        self.size += size

    def _seal(self, partition: _Partition) -> None:
        if partition.open:
            data = zlib.compress(partition.open, 1) if self._compresses else bytes(partition.open)
            partition.pages.append(Page(data, partition.newest_ms, self._compresses))
            self._grow(partition, len(data) - len(partition.open))
            partition.open = bytearray()

    def _shrink(self, partition: _Partition) -> None:
        if partition.pages:
            page = partition.pages.popleft()
            partition.forgotten_ms = max(partition.forgotten_ms, page.newest_ms)
            self._grow(partition, -len(page.data))
        else:
            self._seal(partition)

    def drop(self, key: Key) -> None:
        self.size -= self.partitions.pop(key).size

    def merge(self, key: Key, into: Key) -> None:
        if source := self.partitions.pop(key, None):
            target = self.partitions.setdefault(into, _Partition())
            self._seal(source)
            target.pages += source.pages
            target.size += source.size
            target.forgotten_ms = max(target.forgotten_ms, source.forgotten_ms)

    def pages(self, keys: Iterable[Key]) -> list[Page]:
        """The newest first. They do not change, so a reader may take its time."""
        pages = list[Page]()
        for partition in filter(None, map(self.partitions.get, keys)):
            pages += partition.pages
            if partition.open:
                pages.append(Page(bytes(partition.open), partition.newest_ms, False))
        return sorted(pages, key=lambda page: -page.newest_ms)

    def forgotten_ms(self, keys: Iterable[Key]) -> int:
        """These partitions have all that is newer."""
        return max((self.partitions[key].forgotten_ms for key in keys if key in self.partitions), default=0)

    def encode(self) -> BoundedLogState:
        state = BoundedLogState(began_ms=self.began_ms)
        for key, partition in self.partitions.items():
            saved = state.partitions.add(vhost_id=key.scope.id, vhost=key.scope.name, is_apart=key.is_apart)
            saved.forgotten_ms = partition.forgotten_ms
            saved.open.data, saved.open.newest_ms = bytes(partition.open), partition.newest_ms
            for page in partition.pages:
                saved.pages.add(data=page.data, newest_ms=page.newest_ms)
        return state

    def load(self, state: BoundedLogState) -> None:
        self.partitions, self.size, self.began_ms = {}, 0, state.began_ms
        for saved in state.partitions:
            pages = deque(Page(page.data, page.newest_ms, self._compresses) for page in saved.pages)
            partition = _Partition(pages, bytearray(saved.open.data), saved.open.newest_ms, saved.forgotten_ms)
            self.partitions[Key(Scope(saved.vhost_id, saved.vhost), saved.is_apart)] = partition
            self._grow(partition, len(partition.open) + sum(len(page.data) for page in pages))


def keys_of(scope: Scope) -> tuple[Key, Key]:
    return Key(scope, False), Key(scope, True)
