"""What an application plugs into a group."""

from collections.abc import Iterable
from typing import Protocol

from leveret.raft.entry import Entry
from leveret.raft.ranges import IndexRange


class Machine(Protocol):
    """Replicated state. It may read only the entries that it is given and those that it has pinned."""

    @property
    def pinned_bytes(self) -> int:
        """Roughly how much of the log the state refers to. A fall makes a snapshot worth taking."""

    def apply(self, index: int, entry: Entry) -> None:
        """Takes every committed entry once, in order, whatever its kind. It may raise only UnsupportedError."""

    def snapshot(self) -> bytes:
        """The state, the same byte for byte on every replica."""

    def pinned(self) -> Iterable[IndexRange]:
        """The applied entries that the state still refers to. An entry that is let go is never pinned again."""

    def restore(self, state: bytes) -> None:
        """Replaces the state with a snapshot."""
