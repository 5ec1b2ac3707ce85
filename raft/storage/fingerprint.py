"""What tells a file from a copy of it, and stays the same when its content, owner or name changes."""

import ctypes
import os
import struct
from pathlib import Path
from typing import Final

_AT_FDCWD: Final = -100
_STATX_BTIME: Final = 0x800
_STATX_BYTES: Final = 256
_STATX_MASK_AND_BIRTH: Final = struct.Struct("=I76xqI")


def fingerprint(path: Path) -> bytes:
    """A file system may give a copy the inode that the original had, but not its time of birth."""
    status = path.stat()
    return f"{status.st_ino}@{getattr(status, 'st_birthtime', None) or _birth_on_linux(path)}".encode()


def _birth_on_linux(path: Path) -> str:
    """Python has no call for it. Empty if the system or the file system does not know it."""
    statx, result = getattr(ctypes.CDLL(None), "statx", None), ctypes.create_string_buffer(_STATX_BYTES)
    if statx is None or statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, result):
        return ""
    mask, seconds, nanoseconds = _STATX_MASK_AND_BIRTH.unpack_from(result)
    return f"{seconds}.{nanoseconds:09}" if mask & _STATX_BTIME else ""
