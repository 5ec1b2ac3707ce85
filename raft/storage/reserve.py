"""A file that holds disk space for the day when something else has taken all the rest."""

import errno
import logging
import os
import shutil
from pathlib import Path
from threading import Lock
from typing import Final

from leveret.raft.storage.files import PRIVATE_FILE, allocate, flush

logger = logging.getLogger(__name__)

# What a start may have to move from the journal to the table. A smaller volume has a shorter journal.
RESERVE_BYTES_MAX: Final = 256 << 20
RESERVE_SHARE: Final = 1 / 8  # Twice what makes a store congested, as one more message may come on top.
AMPLE_BYTES: Final = 8 << 30  # With this much free, the reserve is not made yet.
STEP_BYTES: Final = 4 << 20
LEFT_FREE_BYTES: Final = 2 * STEP_BYTES  # By growing, so that it does not take back at once what it has just given.


def is_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


class Reserve:
    """It gives a little at a time, since whatever filled the disk would take the rest. For any thread."""

    def __init__(self, path: Path, stores: int) -> None:
        """So many stores share the volume, each with a reserve of its own."""
        self._path = path
        self._share = RESERVE_SHARE / stores
        self._lock = Lock()
        self._descriptor: int | None = os.open(path, os.O_RDWR) if path.exists() else None
        self._size = path.stat().st_size if path.exists() else 0

    def give(self, size: int) -> bool:
        """False if it has nothing left."""
        with self._lock:
            if self._descriptor is None or not self._size:
                return False
            self._size = max(0, self._size - size)
            os.ftruncate(self._descriptor, self._size)
            flush(self._descriptor)  # Only then may ext4 use the blocks again.
            return True

    def growth_bytes(self) -> int:
        volume = shutil.disk_usage(self._path.parent)
        missing = min(RESERVE_BYTES_MAX, int(volume.total * self._share)) - self._size
        growth = min(missing, volume.free - LEFT_FREE_BYTES)
        return growth if volume.free < AMPLE_BYTES and growth >= min(missing, STEP_BYTES) > 0 else 0

    def refill(self) -> None:
        with self._lock:
            if growth := self.growth_bytes():
                try:
                    if self._descriptor is None:
                        self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, PRIVATE_FILE)
                    self._size += growth
                    allocate(self._descriptor, self._size)
                except OSError as error:
                    logger.debug("could not extend %s: %s", self._path, error)
                    self._size = os.fstat(self._descriptor).st_size if self._descriptor else 0

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
