"""What the store needs from the machine: two journal files and an ordered table."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from mmap import mmap
from typing import Final, NamedTuple, Protocol

WARM_RECORDS_MAX: Final = 256  # Fetched ahead at a time. Each costs the reading thread a wait for the GIL.

Done = Callable[[], None]
FileContent = bytes | mmap


class Record(NamedTuple):
    key: bytes
    size: int  # Of the value, less its checksum.
    value: Callable[[], bytearray]  # For any thread. Built at the last moment, or a commit would hold its data twice.


class JournalWrite:
    __slots__ = ("file", "offset", "parts")

    def __init__(self, file: int, offset: int, parts: list[bytes]) -> None:
        self.file = file  # 0 or 1.
        self.offset = offset
        self.parts = parts  # Together they fill whole pages.


Seal = Callable[[], JournalWrite]  # Seldom written, and so made only then.


class Reader(Protocol):
    """One committed state of the table. Both methods may raise DamageError."""

    def get(self, key: bytes) -> bytes | None: ...

    def next_key(self, start: bytes) -> bytes | None:
        """The lowest key at or after `start`."""


class Disk(Protocol):
    """Completions arrive later, on the loop's thread. After an I/O error none arrives again."""

    def random_bytes(self, count: int) -> bytes: ...

    def has_journal(self) -> bool:
        """Whether either journal file exists."""

    def prepare_journal(self) -> None:
        """Replaces each journal file that is missing or cut short with an empty one. Blocks."""

    def read_journal(self, file: int) -> FileContent:
        """The whole file, valid until the next write. Raises DamageError if it is missing or cut short. Blocks."""

    def write_journal(self, write: JournalWrite, seal: Seal | None, done: Done) -> bool:
        """Writes and flushes, in the order of the calls. `seal` follows unless another write comes soon.

        True if it is durable already, in which case `done` is not called.
        """

    def trim_journal(self, file: int) -> None:
        """Cuts a file that has grown back to its first size, in order with the writes."""

    def reader(self) -> AbstractContextManager[Reader]:
        """A commit that is under way may or may not be visible."""

    def commit(self, deletes: list[bytes], puts: list[Record], done: Done) -> None:
        """Deletes, then puts, atomically and durably."""

    def warm(self, start: bytes, end: bytes, done: Done) -> None:
        """Makes the first few megabytes of the records between two keys quick to read."""

    def wait(self) -> None:
        """Blocks until all writes and commits are durable; their callbacks still come later. May raise OSError."""
