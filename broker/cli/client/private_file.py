"""Writing a file that holds secrets, and whose earlier version must survive a failure."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkstemp
from typing import BinaryIO

import click

from leveret.raft.storage.files import flush, sync_folder


@contextmanager
def replacing(file: Path) -> Iterator[BinaryIO]:
    """Only its owner can read it. It takes its name once it is whole and on the disk."""
    if file.exists() and not file.is_file():
        raise click.UsageError("FILE must be a regular file; give - to write to a pipe")
    file = file.resolve()
    if not file.parent.is_dir():
        raise click.UsageError(f"there is no directory {str(file.parent)!r}")
    descriptor, draft = mkstemp(".partial", ".leveret-", file.parent)
    try:
        with open(descriptor, "wb") as output:
            yield output
            output.flush()
            flush(descriptor)
        os.replace(draft, file)
        sync_folder(file.parent)
    finally:
        Path(draft).unlink(missing_ok=True)
