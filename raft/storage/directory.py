"""The folder that a node keeps its data in."""

import errno
import fcntl
import os
import re
import shutil
from asyncio import AbstractEventLoop
from collections.abc import Callable
from pathlib import Path
from typing import Final

from leveret.raft.levels import FIRST_LEVEL, LATEST_LEVEL
from leveret.raft.storage.file_disk import FileDisk
from leveret.raft.storage.files import PRIVATE_FILE, draft_of, flush, make_folder, sync_folder, write_atomically
from leveret.raft.storage.fingerprint import fingerprint

FORMAT_FILE: Final = "format"  # Names the feature level that the node has taken up.
LOCK_FILE: Final = "lock"
STORE_FOLDER: Final = "store"
QUARANTINE_FOLDER: Final = "damaged"
# What file systems and storage servers put on a fresh volume.
VOLUME_ENTRIES: Final = {
    *("lost+found", ".snapshot", ".snapshots", "~snapshot", "#snapshot", ".snap", ".zfs", ".ckpt", ".etc", ".trashcan"),
    *("#recycle", "@eaDir", "@Recycle", "@Recently-Snapshot", "$RECYCLE.BIN", "System Volume Information"),
    *(".DS_Store", ".fseventsd", ".Spotlight-V100", ".Trashes", ".TemporaryItems", ".gitkeep", ".keep"),
}
NOT_FOREIGN: Final = {*VOLUME_ENTRIES, LOCK_FILE, draft_of(Path(FORMAT_FILE)).name}  # A first start may be cut short.


class DirectoryError(Exception):
    """The directory cannot be used. The message is one line, and says what to do."""


class DataDirectory:
    def __init__(self, path: Path, lock: int) -> None:
        self.path = path
        self.level = FIRST_LEVEL
        self._lock: int | None = lock
        self._disk: FileDisk | None = None

    @classmethod
    def open(cls, path: Path) -> "DataDirectory":
        """Creates the directory if need be, and locks it until `close` or the end of the process."""
        try:
            make_folder(path)
            _refuse_foreign(path)
            directory = cls(path, os.open(path / LOCK_FILE, os.O_RDWR | os.O_CREAT, PRIVATE_FILE))
            try:
                directory.claim()
            except BaseException:
                directory.close()
                raise
        except OSError as error:
            raise DirectoryError(
                f"cannot write to the data directory {path} ({error.strerror}): "
                f"make it a folder that user {os.geteuid()} may write to, or choose another"
            ) from error
        return directory

    def disk(self, loop: AbstractEventLoop, on_failure: Callable[[BaseException], None], stores: int = 1) -> FileDisk:
        """Raises DamageError for unreadable files. After an I/O error it calls `on_failure`, and completes nothing."""
        self._close_disk()
        self._disk = FileDisk(self.path / STORE_FOLDER, loop, on_failure, stores=stores)
        return self._disk

    def fingerprint(self) -> bytes:
        """Of an open store. Its journals are never replaced, and no tool that restores it can leave them out."""
        return b" ".join(fingerprint(path) for path in sorted((self.path / STORE_FOLDER).glob("journal-?")))

    def record_level(self, level: int) -> None:
        """Written in place, within one sector, so that it needs no room on the disk."""
        with (self.path / FORMAT_FILE).open("r+b", buffering=0) as marker:
            marker.write(_format(level))
            flush(marker.fileno())
        self.level = level

    def quarantine(self) -> Path:
        """Moves the store's files aside, in place of any moved earlier, so that the next store starts empty."""
        self._close_disk()
        store, quarantine = self.path / STORE_FOLDER, self.path / QUARANTINE_FOLDER
        if store.exists():
            if quarantine.exists():
                shutil.rmtree(quarantine)
            store.rename(quarantine)
            sync_folder(self.path)
        return quarantine

    def close(self) -> None:
        self._close_disk()
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def claim(self) -> None:
        """Locks it, and reads its level. A child process shares the lock, and calls this to read the level anew."""
        assert self._lock is not None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise DirectoryError(
                f"another process is using the data directory {self.path}: stop it, or give each node its own"
            ) from None
        if not os.access(self.path, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        marker = self.path / FORMAT_FILE
        if not marker.exists():
            write_atomically(marker, _format(FIRST_LEVEL))  # It may yet join a cluster of an older release.
        version = re.fullmatch(rb"leveret ([1-9]\d{0,8})\s*", marker.read_bytes())
        if version is None:
            raise DirectoryError(f"{marker} does not name a format: restore that file, or choose an empty directory")
        self.level = int(version[1])
        if self.level > LATEST_LEVEL:
            raise DirectoryError(
                f"the data directory {self.path} has format {self.level}, and this release reads up to "
                f"{LATEST_LEVEL}: run the newer release that wrote it"
            )

    def _close_disk(self) -> None:
        if self._disk:
            self._disk.close()
            self._disk = None


def _format(level: int) -> bytes:
    return b"leveret %d\n" % level


def _refuse_foreign(path: Path) -> None:
    names = set(os.listdir(path)) - NOT_FOREIGN
    if names and FORMAT_FILE not in names:
        raise DirectoryError(
            f"{path} is not a data directory and is not empty (it holds {min(names)!r}): choose a new or empty one"
        )
