"""Bulky parts of a machine's state that never change, kept in its log so that snapshots stay small."""

from collections.abc import Callable, Iterator
from itertools import islice

from leveret.broker.queues.stored import StoredBatch
from leveret.broker.schema.queue_pb2 import StorePage
from leveret.broker.schema.queue_state_pb2 import PageState, QueueState
from leveret.raft.entry import Entry
from leveret.raft.ranges import IndexRange

STORED_BYTES_MIN = 4 << 10  # A smaller page is not worth an entry.


class Pages:
    """A new page is in memory, and in snapshots, until the leader has written it to the log."""

    __slots__ = ("_in_log", "_in_memory", "_last_id", "_read", "stored_bytes", "to_store")

    def __init__(self, read: Callable[[int], Entry], state: QueueState) -> None:
        self.stored_bytes = 0
        self.to_store: dict[int, None] = {}
        self._read = read
        self._last_id = state.last_page
        self._in_memory: dict[int, bytes] = {}
        self._in_log: dict[int, tuple[int, int]] = {}  # The index and the size of each.
        for saved in state.pages:
            if saved.index:
                self._in_log[saved.id] = saved.index, saved.size
                self.stored_bytes += saved.size
            else:
                self._hold(saved.id, saved.data)

    def add(self, data: bytes) -> int:
        self._last_id += 1
        self._hold(self._last_id, data)
        return self._last_id

    def _hold(self, page_id: int, data: bytes) -> None:
        self._in_memory[page_id] = data
        if len(data) >= STORED_BYTES_MIN:
            self.to_store[page_id] = None

    def read(self, page_id: int) -> bytes:
        if page_id in self._in_memory:
            return self._in_memory[page_id]
        return StoredBatch(self._read(self._in_log[page_id][0])).header.commands[0].store_page.data

    def free(self, page_id: int) -> None:
        self.to_store.pop(page_id, None)
        if self._in_memory.pop(page_id, None) is None:
            self.stored_bytes -= self._in_log.pop(page_id)[1]

    def requests(self, most: int) -> list[StorePage]:
        """For the leader to propose, each in an entry of its own."""
        return [StorePage(id=page_id, data=self._in_memory[page_id]) for page_id in islice(self.to_store, most)]

    def stored(self, page_id: int, index: int) -> None:
        if page_id in self._in_memory:
            size = len(self._in_memory.pop(page_id))
            self.to_store.pop(page_id, None)
            self._in_log[page_id] = index, size
            self.stored_bytes += size

    def pinned(self) -> Iterator[IndexRange]:
        for index, _ in self._in_log.values():
            yield index, index

    def save(self, state: QueueState) -> None:
        state.last_page = self._last_id
        state.pages.extend(PageState(id=key, index=index, size=size) for key, (index, size) in self._in_log.items())
        state.pages.extend(PageState(id=key, data=data) for key, data in self._in_memory.items())
