"""One of the two journal files."""

import errno
import fcntl
import mmap
import os
from contextlib import suppress
from pathlib import Path
from typing import Final

from leveret.raft.entry import DamageError
from leveret.raft.storage.files import BLOCK_BYTES, allocate, flush, needs_full_flush, write_atomically

STEP_BYTES: Final = 16 << 20  # About what is written between two checkpoints.
# A file is always some steps and one page long, so any other length shows that it was cut short.
FIRST_SIZE_BYTES: Final = STEP_BYTES + 4096
READ_BYTES: Final = 1 << 20

_FLAGS: Final = os.O_WRONLY | os.O_DSYNC
# Only a start reads the journal, so the page cache would merely cost a copy. macOS has no such flag.
_DIRECT: Final[int] = getattr(os, "O_DIRECT", 0)


class JournalFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = path.stat().st_size if path.exists() else 0
        self._descriptor: int | None = None
        self._needs_full_flush = needs_full_flush()

    def prepare(self) -> None:
        if not self._is_whole():
            self.close()
            # With real zeros in place, a flush has no file system metadata to write.
            write_atomically(self.path, bytes(FIRST_SIZE_BYTES))
            self.size = FIRST_SIZE_BYTES
        self._open()

    def read(self) -> mmap.mmap:
        """Mapped, so that a start needs no heap for it and the system can drop the pages that it has done with."""
        if not self._is_whole():
            raise DamageError(f"{self.path} is missing or cut short")
        self._open()
        with self.path.open("r+b") as file:
            if os.fstat(file.fileno()).st_blocks * BLOCK_BYTES < self.size:
                allocate(file.fileno(), self.size)  # On a full tmpfs, touching a hole in the map would be fatal.
            while file.read(READ_BYTES):  # A bad sector raises an error here. In the map it would kill the process.
                pass
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def write(self, offset: int, data: memoryview) -> None:
        """Durable on return, and normally one system call, since each one ends in a wait for the GIL."""
        size = len(data)
        if offset + size > self.size:
            self._resize(offset + size + (FIRST_SIZE_BYTES - offset - size) % STEP_BYTES)
        written = 0
        while written < size:
            try:
                written += os.pwrite(self._open(), data[written:] if written else data, offset + written)
            except OSError as error:
                if error.errno != errno.EINVAL or not fcntl.fcntl(self._open(), fcntl.F_GETFL) & _DIRECT:
                    raise
                fcntl.fcntl(self._open(), fcntl.F_SETFL, _FLAGS)  # This disk takes only larger direct writes.
        if self._needs_full_flush:
            flush(self._open())

    def trim(self) -> None:
        self._resize(FIRST_SIZE_BYTES)

    def check_in_place(self) -> None:
        """Writes would go on to a file that no start will read."""
        if self._descriptor is not None and not os.path.samestat(os.fstat(self._descriptor), self.path.stat()):
            raise FileNotFoundError(errno.ENOENT, "Another file has taken its place", str(self.path))

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _is_whole(self) -> bool:
        return self.size >= FIRST_SIZE_BYTES and (self.size - FIRST_SIZE_BYTES) % STEP_BYTES == 0

    def _open(self) -> int:
        """Called at start, since clients may have used up all descriptors later."""
        if self._descriptor is None:
            self._descriptor = os.open(self.path, _FLAGS)
            with suppress(OSError):  # Some file systems take no direct writes.
                fcntl.fcntl(self._descriptor, fcntl.F_SETFL, _FLAGS | _DIRECT)
        return self._descriptor

    def _resize(self, size: int) -> None:
        os.ftruncate(self._open(), size)
        flush(self._open())
        self.size = size
