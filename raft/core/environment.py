"""What the algorithm needs from the node that runs it. Traits, since compiled code calls a protocol by name."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from random import Random
from typing import Any

from mypy_extensions import trait

from leveret.raft.core.progress import Window
from leveret.raft.message import Message
from leveret.raft.ranges import IndexRange
from leveret.raft.schema import raft_pb2 as pb


@trait
class Environment(ABC):
    name: str
    random: Random
    now: Callable[[], float]
    linked: dict[str, Any]  # The peers with an open link. Within one link no message is lost or reordered.

    @property
    @abstractmethod
    def willing_to_lead(self) -> bool:
        """False while the node is stopping or its disk is stalled."""

    @abstractmethod
    def may_vote(self, group: int, node: str) -> bool:
        """If not, it stays a learner."""

    @abstractmethod
    def window(self, node: str) -> Window: ...

    @abstractmethod
    def send(self, node: str, message: Message, parts: Sequence[bytes] = ()) -> None: ...

    @abstractmethod
    def send_when_durable(self, node: str, message: Message) -> None:
        """Sends on the present link or not at all: on a later one it would answer a question not yet asked."""

    @abstractmethod
    def when_durable(self, callback: Callable[[], None]) -> None: ...

    @property
    @abstractmethod
    def congested(self) -> bool:
        """Whether too much waits to be written. If so, `when_relieved` tells when some of it has been."""

    @abstractmethod
    def when_relieved(self, callback: Callable[[], None]) -> None: ...

    @abstractmethod
    def wall_time_ms(self) -> int: ...


@trait
class Driver(ABC):
    """The part of the node that looks after one replica."""

    @abstractmethod
    def touch(self) -> None:
        """Asks for `Replica.advance` at the end of this turn."""

    @abstractmethod
    def touch_soon(self) -> None:
        """Asks for `Replica.advance(everyone=True)` within a few milliseconds."""

    @abstractmethod
    def set_timer(self, seconds: float | None) -> None:
        """Replaces the replica's one timer, which ends in `Replica.timeout`."""

    @abstractmethod
    def leader_changed(self) -> None: ...

    @abstractmethod
    def refused(self) -> None:
        """A voter has turned down the replica's pre-vote."""

    @property
    @abstractmethod
    def state_bytes(self) -> int:
        """About the size of what `capture` would give."""

    @abstractmethod
    def pinned(self) -> list[IndexRange]:
        """The entries that the applied state refers to."""

    @abstractmethod
    def capture(self) -> tuple[pb.Snapshot, list[IndexRange]]:
        """The applied state, and the entries that it refers to."""

    @abstractmethod
    def install(self, snapshot: pb.Snapshot) -> None: ...

    @abstractmethod
    def shorten(self, snapshot: pb.Snapshot, keep: list[IndexRange]) -> None:
        """Takes the leader's snapshot of entries that are all here."""

    @abstractmethod
    def removed(self) -> None: ...
