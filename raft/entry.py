"""What a log holds."""

from typing import Final, NamedTuple

COMMAND: Final = 0  # For the state machine.
TERM_START: Final = 1  # A new leader's first entry, which commits all earlier ones.
MEMBERSHIP: Final = 2
WITH_FOLLOWERS: Final = b"\x01"  # The data of a TERM_START, unless the leader is the group's only member.


class Entry(NamedTuple):
    term: int
    time_ms: int  # The leader's wall clock, so that every replica applies the entry at the same "now".
    kind: int
    data: bytes


class DamageError(Exception):
    """Stored data failed its checksum or is missing."""


class DivergenceError(DamageError):
    """A leader contradicts a committed entry, which takes a disk that has gone back in time."""
