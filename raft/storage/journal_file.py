"""One of the two journal files."""

import os
import sys
from pathlib import Path
from typing import Final

from raft.entry import DamageError
from raft.storage.files import write_atomically

STEP_BYTES: Final = 16 << 20  # About what is written between two checkpoints.
# A file is always some steps and one page long, so any other length shows that it was cut short.
FIRST_SIZE_BYTES: Final = STEP_BYTES + 4096


class JournalFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = path.stat().st_size if path.exists() else 0
        self._descriptor: int | None = None

    def prepare(self) -> None:
        if not self._is_whole():
            # With real zeros in place, a flush has no file system metadata to write.
            write_atomically(self.path, bytes(FIRST_SIZE_BYTES))
            self.size = FIRST_SIZE_BYTES

    def read(self) -> bytes:
        if not self._is_whole():
            raise DamageError(f"{self.path} is missing or cut short")
        content = self.path.read_bytes()
        if sys.platform == "linux":  # Reading caches it in large folios, which make small writes dearer.
            os.posix_fadvise(self._open(), 0, 0, os.POSIX_FADV_DONTNEED)
        return content

    def write(self, offset: int, data: bytes | bytearray) -> None:
        """Durable on return, and normally one system call, since each one ends in a wait for the GIL."""
        size = len(data)
        if offset + size > self.size:
            self._resize(offset + size + (FIRST_SIZE_BYTES - offset - size) % STEP_BYTES)
        written = os.pwrite(self._open(), data, offset)
        while written < size:
            written += os.pwrite(self._open(), memoryview(data)[written:], offset + written)

    def trim(self) -> None:
        self._resize(FIRST_SIZE_BYTES)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _is_whole(self) -> bool:
        return self.size >= FIRST_SIZE_BYTES and (self.size - FIRST_SIZE_BYTES) % STEP_BYTES == 0

    def _open(self) -> int:
        if self._descriptor is None:
            self._descriptor = os.open(self.path, os.O_WRONLY | os.O_DSYNC)
        return self._descriptor

    def _resize(self, size: int) -> None:
        os.ftruncate(self._open(), size)
        os.fsync(self._open())
        self.size = size
