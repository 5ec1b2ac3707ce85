"""What a queue asks of its ready messages, whichever way they are ordered."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence

from leveret.broker.queues.run import Run
from leveret.broker.queues.span import Span
from leveret.broker.queues.stored import StoredBatch
from leveret.broker.schema.queue_state_pb2 import QueueState
from leveret.broker.schema.settings_pb2 import Settings
from leveret.raft.ranges import IndexRange

Item = Run | Span


class ReadyMessages(ABC):
    count: int
    size: int  # Of their bodies.
    returned_runs: int  # Those that have been delivered before.

    @property
    @abstractmethod
    def can_deliver(self) -> bool: ...

    @property
    @abstractmethod
    def deadline_ms(self) -> int:
        """When a sweep is due."""

    @abstractmethod
    def add(self, index: int, batch: StoredBatch, offsets: Sequence[int], settings: Settings) -> None:
        """Takes these messages of a new entry, and none of its others."""

    @abstractmethod
    def pass_entry(self, index: int, batch: StoredBatch) -> None:
        """Called for every entry, once its messages have been added."""

    @abstractmethod
    def close_spans(self) -> None: ...

    @abstractmethod
    def put(self, run: Run) -> None:
        """Puts messages back in their places."""

    @abstractmethod
    def head(self) -> Run:
        """The run that holds the next message to deliver. There must be one."""

    @abstractmethod
    def take(self, most: int) -> Run:
        """Removes up to that many messages from the head."""

    @abstractmethod
    def first_to_drop(self) -> Run: ...

    @abstractmethod
    def drop(self, most: int) -> Run:
        """Removes up to that many messages from the first to drop."""

    @abstractmethod
    def extract(self, picks: Mapping[int, Collection[int]]) -> list[Run]:
        """Removes those of these messages that it has, given as offsets by index."""

    @abstractmethod
    def change_ttl(self, ttl_ms: int | None) -> None:
        """Reads nothing: sweeps find what has expired."""

    @abstractmethod
    def sweep(self, now_ms: int) -> list[Run]:
        """Removes expired messages, the longest overdue first, up to a bounded amount."""

    @abstractmethod
    def sweep_item(self, item: Item, now_ms: int) -> list[Run]: ...

    @abstractmethod
    def items_from(self, index: int) -> Iterator[Item]:
        """Those that reach that entry or a later one, in no order."""

    @abstractmethod
    def pinned(self) -> Iterator[IndexRange]: ...

    @abstractmethod
    def save(self, state: QueueState) -> None: ...
