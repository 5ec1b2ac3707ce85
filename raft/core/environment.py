"""What the algorithm needs from the node that runs it."""

from collections.abc import Callable, Collection, Sequence
from random import Random
from typing import Protocol

from leveret.raft.core.progress import Window
from leveret.raft.ranges import IndexRange
from leveret.raft.schema import raft_pb2 as pb


class Environment(Protocol):
    name: str
    random: Random

    @property
    def willing_to_lead(self) -> bool:
        """False while the node is stopping or its disk is stalled."""

    @property
    def linked(self) -> Collection[str]:
        """The peers with an open link. Within one link no message is lost or reordered."""

    def window(self, node: str) -> Window: ...

    def send(self, node: str, message: pb.Message, parts: Sequence[bytes] = ()) -> None: ...

    def send_when_durable(self, node: str, message: pb.Message) -> None:
        """Sends on the present link or not at all: on a later one it would answer a question not yet asked."""

    def when_durable(self, callback: Callable[[], None]) -> None: ...

    @property
    def congested(self) -> bool:
        """Whether too much waits to be written. If so, `when_relieved` tells when some of it has been."""

    def when_relieved(self, callback: Callable[[], None]) -> None: ...

    def wall_time_ms(self) -> int: ...


class Driver(Protocol):
    """The part of the node that looks after one replica."""

    def touch(self) -> None:
        """Asks for `Replica.advance` at the end of this turn."""

    def touch_soon(self) -> None:
        """Asks for `Replica.advance(everyone=True)` within a few milliseconds."""

    def set_timer(self, seconds: float | None) -> None:
        """Replaces the replica's one timer, which ends in `Replica.timeout`."""

    def leader_changed(self) -> None: ...

    def refused(self) -> None:
        """A voter has turned down the replica's pre-vote."""

    def capture(self) -> tuple[pb.Snapshot, list[IndexRange]]:
        """The applied state, and the entries that it refers to."""

    def install(self, snapshot: pb.Snapshot) -> None: ...

    def shorten(self, snapshot: pb.Snapshot, keep: list[IndexRange]) -> None:
        """Takes the leader's snapshot of entries that are all here."""

    def removed(self) -> None: ...
