"""Keeps a node's fates across a restart.

They are no part of the store: other nodes have them too, so they need no flush, and damage to them must stop nothing.
The file is a snapshot followed by what was added, each with its size and checksum.
"""

import logging
import struct
import zlib
from asyncio import AbstractEventLoop
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from os import SEEK_END
from pathlib import Path
from typing import Final

from leveret.broker.replica.fates import FATES_BYTES, FateLog
from leveret.broker.schema.history_pb2 import BoundedLogState

logger = logging.getLogger(__name__)

NAME: Final = "fates"
WRITE_SECONDS: Final = 0.25
RETRY_SECONDS: Final = 60
MEMORY_SHARE: Final = 64  # They take at most this part of the node's memory limit.

_HEADER: Final = struct.Struct(">II")


class FateFile:
    def __init__(self, directory: Path, fates: FateLog, memory_limit: int, loop: AbstractEventLoop) -> None:
        self._path = directory / NAME
        self._fates = fates
        self._loop = loop
        self._thread = ThreadPoolExecutor(1, NAME)
        self._writing: Future[None] | None = None
        self._added: list[bytes] = []
        self._room = -1  # For additions. Below zero, the next write replaces the file.
        self._is_due = False
        self._retry_at = 0.0
        fates.log.limit = min(FATES_BYTES, memory_limit // MEMORY_SHARE)
        self._load()
        fates.on_added = self._add
        self._add(b"")  # So that the file says since when this node has been keeping them.

    def _load(self) -> None:
        with suppress(OSError):
            records = _records(self._path.read_bytes())
            if snapshot := next(records, None):
                self._fates.log.load(BoundedLogState.FromString(snapshot))
                for record in records:
                    self._fates.add_encoded(record)

    def _add(self, encoded: bytes) -> None:
        self._room -= len(encoded)
        if self._room < 0:
            self._added.clear()
        else:
            self._added.append(encoded)
        if not self._is_due:
            self._is_due = True
            self._loop.call_later(WRITE_SECONDS, self._write_if_idle)

    def _write_if_idle(self) -> None:
        if self._writing and self._writing.done():
            if error := self._writing.exception():
                logger.warning("Could not store the fates of messages in %s: %s", self._path, error)
                self._room, self._retry_at = -1, self._loop.time() + RETRY_SECONDS
            self._writing = None
        if self._writing or self._loop.time() < self._retry_at:
            self._loop.call_later(WRITE_SECONDS, self._write_if_idle)
        elif self._is_due:
            self._write()

    def _write(self) -> None:
        added, self._added, self._is_due = self._added, [], False
        if self._room < 0:
            self._room = self._fates.log.limit
            self._writing = self._thread.submit(self._replace, self._fates.log.encode().SerializeToString())
        else:
            self._writing = self._thread.submit(_append, self._path, b"".join(added))

    def _replace(self, snapshot: bytes) -> None:
        temporary = self._path.with_suffix(".new")
        try:
            temporary.unlink(missing_ok=True)
            temporary.touch(0o600)
            _append(temporary, snapshot)
            temporary.replace(self._path)
        finally:
            temporary.unlink(missing_ok=True)

    def close(self) -> None:
        self._fates.on_added = None
        if self._is_due:
            self._write()
        self._thread.shutdown()


def _append(path: Path, record: bytes) -> None:
    with path.open("r+b") as file:  # If it has gone, the next write must begin with a snapshot.
        file.seek(0, SEEK_END)
        file.write(_HEADER.pack(len(record), zlib.crc32(record)))
        file.write(record)


def _records(data: bytes) -> Iterator[bytes]:
    """Up to the first that is cut short or spoilt."""
    at = 0
    while at + _HEADER.size <= len(data):
        size, checksum = _HEADER.unpack_from(data, at)
        at += _HEADER.size + size
        record = data[at - size : at]
        if at > len(data) or zlib.crc32(record) != checksum:
            return
        yield record
