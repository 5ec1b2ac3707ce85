"""What a log holds."""

from typing import Final

from mypy_extensions import mypyc_attr

COMMAND: Final = 0  # For the state machine.
TERM_START: Final = 1  # A new leader's first entry, which commits all earlier ones.
MEMBERSHIP: Final = 2
HAS_TAIL: Final = 0x80  # Added to the kind of an entry that is sent or journaled in two pieces.
WITH_FOLLOWERS: Final = b"\x01"  # The data of a TERM_START, unless the leader is the group's only member.


@mypyc_attr(acyclic=True)
class Entry:
    """Never changed. Not a named tuple, whose constructor is not compiled.

    Its data may be in two pieces. Entries with the very same `tail` object are sent and journaled with one copy of it.
    """

    __slots__ = ("head", "kind", "tail", "term", "time_ms")

    def __init__(self, term: int, time_ms: int, kind: int, head: bytes, tail: bytes = b"") -> None:
        self.term = term
        self.time_ms = time_ms  # The leader's wall clock, so that every replica applies the entry at the same "now".
        self.kind = kind
        self.head = head
        self.tail = tail  # From feature level 2.

    @property
    def data(self) -> bytes:
        return self.head + self.tail if self.tail else self.head

    @property
    def size(self) -> int:
        return len(self.head) + len(self.tail)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Entry) and self._fields() == other._fields()

    def __repr__(self) -> str:
        return f"Entry{self._fields()}"

    def _fields(self) -> tuple[int, int, int, bytes]:
        return self.term, self.time_ms, self.kind, self.data


class DamageError(Exception):
    """Stored data failed its checksum or is missing."""


class DivergenceError(DamageError):
    """A leader contradicts a committed entry, which takes a disk that has gone back in time."""
