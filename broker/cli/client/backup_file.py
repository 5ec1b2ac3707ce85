"""A backup that has been checked from end to end, and can be read in any order."""

import json
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryFile
from typing import BinaryIO, Final, NamedTuple

import msgspec

from leveret.broker.backup.definitions import Definitions
from leveret.broker.backup.file_format import (
    HEAD_BYTES,
    SIGNATURE,
    FormatError,
    Kind,
    Position,
    check_follows,
    check_signature,
    parse_head,
    read_frame,
)
from leveret.broker.backup.manifest import Listed, Manifest
from leveret.broker.cli.client.failures import Failure
from leveret.broker.cli.client.output import progress

PIECE_BYTES = 16 << 20  # Give or take a section.
PIECE_SECTIONS_MAX: Final = 8192


class Contents(NamedTuple):
    listed: Listed
    start: int  # Of its first section, in the file.
    sections: int
    messages: int
    problem: str  # Why it is not whole.


class Piece(NamedTuple):
    frames: bytes
    messages: int


class BackupFile:
    def __init__(self, file: BinaryIO) -> None:
        """The signature has been read."""
        self._file = file
        first = read_frame(file.read, 0)
        self.manifest = msgspec.json.decode(first.payload, type=Manifest)
        second = read_frame(file.read, self.manifest.id)
        if second.head.kind != Kind.DEFINITIONS:
            raise FormatError("is damaged: its definitions are missing")
        self.definitions: Definitions = json.loads(second.payload)
        self.queues = list(self._check())
        if file.read(1):
            raise FormatError("has something else after its end")

    def _check(self) -> Iterator[Contents]:
        file, listed = self._file, self.manifest.queues
        position, start, messages, size = Position(), file.tell(), 0, os.fstat(file.fileno()).st_size
        with progress("Checking (MB)") as report:
            while True:
                head, _, payload = read_frame(file.read, self.manifest.id)
                check_follows(head, position, len(listed))
                if head.kind == Kind.END:
                    return
                messages += head.messages
                if head.kind == Kind.QUEUE_END:
                    yield Contents(listed[position.queue], start, position.section, messages, payload.decode())
                    start, messages = file.tell(), 0
                position = head.following
                report(file.tell() // 10**6, size // 10**6)

    def pieces(self, contents: Contents, first_section: int) -> Iterator[Piece]:
        """Those before that section have no frames. The node checks the others again."""
        descriptor, start = self._file.fileno(), contents.start
        at, messages = start, 0
        for section in range(contents.sections):
            head = parse_head(os.pread(descriptor, HEAD_BYTES, at))
            at, messages = at + HEAD_BYTES + head.size, messages + head.messages
            is_full = at - start >= PIECE_BYTES or (section + 1) % PIECE_SECTIONS_MAX == 0
            if is_full or section + 1 in (first_section, contents.sections):
                yield Piece(os.pread(descriptor, at - start, start) if section >= first_section else b"", messages)
                start, messages = at, 0


@contextmanager
def open_backup(source: BinaryIO) -> Iterator[BackupFile]:
    """What comes through a pipe is first copied to a temporary file, which has no name."""
    with TemporaryFile() if not stat.S_ISREG(os.fstat(source.fileno()).st_mode) else source as file:
        try:
            check_signature(source.read(len(SIGNATURE)))
            if file is not source:
                _spool(source, file)
            backup = BackupFile(file)
        except (FormatError, msgspec.DecodeError) as error:
            cause = error if isinstance(error, FormatError) else "is damaged"
            raise Failure(f"the file {cause}. Nothing was changed") from None
        try:
            yield backup
        except FormatError:
            raise Failure("the file has changed since it was checked") from None


def _spool(source: BinaryIO, file: BinaryIO) -> None:
    try:
        shutil.copyfileobj(source, file)
        file.seek(0)
    except OSError as error:
        raise Failure(f"cannot keep the backup for checking ({error}): set TMPDIR. Nothing was changed") from None
