"""Making changes to files and folders survive a power cut, and taking and returning their space."""

import ctypes
import errno
import fcntl
import os
import sys
from pathlib import Path
from typing import Final

PRIVATE_FOLDER: Final = 0o700  # Messages and password hashes are nobody else's to read.
PRIVATE_FILE: Final = 0o600
BLOCK_BYTES: Final = 512  # The unit of `st_blocks`.
PUNCH_HOLE_AND_KEEP_SIZE: Final = 3  # Flags of fallocate(2).


def needs_full_flush() -> bool:
    """On macOS, `fsync` and `O_DSYNC` stop at the drive's cache."""
    return hasattr(fcntl, "F_FULLFSYNC")


def flush(descriptor: int) -> None:
    if needs_full_flush():
        try:
            fcntl.fcntl(descriptor, getattr(fcntl, "F_FULLFSYNC"))  # noqa: B009  # Linux has no such name.
            return
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):  # Network file systems lack it.
                raise
    os.fsync(descriptor)


def sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        flush(descriptor)
    finally:
        os.close(descriptor)


def make_folder(path: Path) -> None:
    if not path.is_dir():
        path.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
        sync_folder(path.parent)


def draft_of(path: Path) -> Path:
    return path.with_name(path.name + ".new")


def write_atomically(path: Path, content: bytes) -> None:
    with draft_of(path).open("wb") as file:
        os.fchmod(file.fileno(), PRIVATE_FILE)
        file.write(content)
        file.flush()
        flush(file.fileno())
    draft_of(path).replace(path)
    sync_folder(path.parent)


def allocate(descriptor: int, size: int) -> None:
    """Fills the holes in a file's first bytes, where the system can."""
    if sys.platform == "linux":
        try:
            os.posix_fallocate(descriptor, 0, size)
        except OSError as error:
            if error.errno not in (errno.EOPNOTSUPP, errno.EINVAL):
                raise


def punch_hole(descriptor: int, start: int, size: int) -> None:
    """Raises OSError if the file system has no holes."""
    fallocate = getattr(ctypes.CDLL(None, use_errno=True), "fallocate", None)
    if fallocate is None:
        raise OSError(errno.EOPNOTSUPP, os.strerror(errno.EOPNOTSUPP))
    if fallocate(descriptor, PUNCH_HOLE_AND_KEEP_SIZE, ctypes.c_int64(start), ctypes.c_int64(size)):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
