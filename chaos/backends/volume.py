"""A small ext4 file system of one node's own, in a file, which can be filled, stalled and cut off from power."""

import errno
import fcntl
import os
import shutil
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Final

from chaos.backends.backend import SetupError, require, run

VOLUME_BYTES: Final = 2 << 30  # Sparse. Well above the disk alarm's default limit.
THAW_SECONDS: Final = 0.01
# EXT4_IOC_SHUTDOWN with EXT4_GOING_FLAGS_NOLOGFLUSH stops a file system without writing its data or its journal.
SHUTDOWN: Final = 0x8004587D
WITHOUT_FLUSHING: Final = struct.pack("I", 2)


class Volume:
    def __init__(self, path: Path, size: int = VOLUME_BYTES) -> None:
        if os.geteuid():
            raise SetupError("disk faults need root, to mount a file system for each node")
        require("mkfs.ext4", "mount", "umount", "fsfreeze", purpose="disk faults")
        self.path = path
        self._image = path.with_suffix(".img")
        with self._image.open("wb") as image:
            image.truncate(size)
        run("mkfs.ext4", "-q", "-m", "0", self._image)
        path.mkdir()
        self._mount()

    def _mount(self) -> None:
        run("mount", "-o", "loop", self._image, self.path)

    @property
    def _mounted(self) -> Path:
        assert self.path.is_mount(), "this would hit the file system that the volume lies on"
        return self.path

    def close(self) -> None:
        run("umount", self._mounted)
        self._image.unlink()

    @contextmanager
    def filled(self, free_bytes: int) -> Iterator[None]:
        ballast = self._mounted / "ballast"
        try:
            with ballast.open("wb") as file:
                try:
                    os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(self.path).free - free_bytes)
                except OSError as error:
                    if error.errno != errno.ENOSPC:
                        raise
            yield
        finally:
            ballast.unlink()
            run("sync", self.path)  # Or a power cut could bring it back.

    @contextmanager
    def slowed(self, stall_seconds: float) -> Iterator[None]:
        path, over = self._mounted, threading.Event()

        def stutter() -> None:
            while not over.wait(stall_seconds):
                run("fsfreeze", "--unfreeze", path)
                over.wait(THAW_SECONDS)
                run("fsfreeze", "--freeze", path)

        run("fsfreeze", "--freeze", path)
        thread = threading.Thread(target=stutter)
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()
            run("fsfreeze", "--unfreeze", path)

    def drop_unflushed(self) -> None:
        descriptor = os.open(self._mounted, os.O_RDONLY)
        try:
            fcntl.ioctl(descriptor, SHUTDOWN, WITHOUT_FLUSHING)
        finally:
            os.close(descriptor)
        run("umount", self.path)
        self._mount()
