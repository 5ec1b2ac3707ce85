"""`leveret backup`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import click
import msgspec

from leveret.broker.backup.file_format import (
    MAGIC,
    SIGNATURE,
    CutShortError,
    FormatError,
    Frame,
    Kind,
    Position,
    check_follows,
    check_signature,
    read_frame,
)
from leveret.broker.backup.manifest import Manifest
from leveret.broker.cli.client.api import path
from leveret.broker.cli.client.command import Session, command, names_vhost
from leveret.broker.cli.client.failover import Failover, fallback_option
from leveret.broker.cli.client.failures import Exit, Failure
from leveret.broker.cli.client.output import counted, progress, say, size
from leveret.broker.cli.client.private_file import replacing

RELEASE_SECONDS = 5


class Download:
    """Writes only frames that it has checked, and goes on after the last of them if its node fails."""

    def __init__(self, nodes: Failover, output: BinaryIO, report: Callable[[int, int | None], None]) -> None:
        self.manifest: Manifest | None = None
        self.messages = self.size = 0
        self.remarks: list[str] = []
        self._nodes = nodes
        self._output = output
        self._report = report
        self._position = Position()

    def run(self, target: str, query: dict[str, object]) -> Manifest:
        try:
            with self._nodes.api.stream("POST", target, None, query) as read, _as_outage():
                self._open(read)
                self._copy(read)
        except Failure as failure:
            if not self.size:
                raise
            self._nodes.retry(self._resume, failure)
        assert self.manifest is not None
        return self.manifest

    def _open(self, read: Callable[[int], bytes]) -> None:
        check_signature(read(len(SIGNATURE)))
        first = read_frame(read, 0)
        self.manifest = msgspec.json.decode(first.payload, type=Manifest)
        second = read_frame(read, self.manifest.id)
        self._output.write(SIGNATURE)
        self._write(first)
        self._write(second)

    def _resume(self) -> None:
        assert self.manifest is not None
        body = {"queues": [each.id for each in self.manifest.queues], **self._position._asdict()}
        with self._nodes.api.stream("POST", f"backups/{self.manifest.id}", body) as read, _as_outage():
            self._copy(read)

    def _copy(self, read: Callable[[int], bytes]) -> None:
        assert self.manifest is not None
        queues = self.manifest.queues
        total = sum(each.messages for each in queues)
        while True:
            frame = read_frame(read, self.manifest.id)
            head = frame.head
            if head.kind == Kind.FAILURE:
                raise Failure(frame.payload.decode(), Exit.UNAVAILABLE)
            check_follows(head, self._position, len(queues))
            self._write(frame)
            if head.kind == Kind.END:
                return
            if head.kind == Kind.QUEUE_END and frame.payload:
                self.remarks.append(f"Only part of {queues[head.position.queue]} is in it: {frame.payload.decode()}.")
            self._position, self.messages = head.following, self.messages + head.messages
            self._nodes.note_progress()
            self._report(self.messages, max(total, self.messages))

    def _write(self, frame: Frame) -> None:
        self._output.write(frame.head_bytes)
        self._output.write(frame.payload)
        self.size += len(frame.head_bytes) + len(frame.payload)

    def release(self) -> None:
        """If that fails, the cluster lets go by itself within minutes."""
        if self.manifest:
            with suppress(Failure):
                self._nodes.api.request("DELETE", f"backups/{self.manifest.id}", seconds=RELEASE_SECONDS)


@contextmanager
def _as_outage() -> Iterator[None]:
    try:
        yield
    except FormatError as error:
        code = Exit.UNAVAILABLE if isinstance(error, CutShortError) else Exit.FAILED
        raise Failure(f"what the node sent {error}", code) from None


@contextmanager
def _opened(file: Path) -> Iterator[BinaryIO]:
    if file == Path("-"):
        if sys.stdout.isatty():
            raise click.UsageError("a backup is not text: name a file, or use a pipe")
        with open(sys.stdout.fileno(), "wb", closefd=False) as output:  # Buffered, so that no write is partial.
            yield output
        return
    if file.is_file():
        with file.open("rb") as earlier:
            if not MAGIC.startswith(earlier.read(len(MAGIC))):
                raise Failure(f"{file} exists and is not a backup, so it was left alone")
    with replacing(file) as output:
        yield output


@command("backup", "leveret backup cluster.backup", "leveret backup - --vhost shop | zstd > shop.backup.zst")
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True, path_type=Path))
@click.option("--skip-unavailable", is_flag=True, help="Go on without the queues that do not answer.")
@fallback_option
def backup(session: Session, file: Path, skip_unavailable: bool, fallback_urls: tuple[str, ...]) -> None:
    """Write the definitions and the messages of a running cluster, or of the one vhost that --vhost names.

    Only its owner can read the file. An earlier backup of that name is replaced once the new one is whole.
    """
    target = path("backups", "vhost", session.vhost) if names_vhost() else "backups"
    nodes = Failover(session.api, fallback_urls)
    with _opened(file) as output, progress("Backing up") as report:
        download = Download(nodes, output, report)
        try:
            manifest = download.run(target, {"resumable": True, "skip_unavailable": skip_unavailable})
        finally:
            download.release()
    for remark in (*download.remarks, *(f"Not in it, as it did not answer: {each}." for each in manifest.skipped)):
        say(remark)
    contents = f"{counted(download.messages, 'message')} from {counted(len(manifest.queues), 'queue')}"
    summary = f"Backed up the definitions, and {contents} ({size(download.size)})."
    if file == Path("-"):
        say(summary)
    else:
        view = {"id": manifest.id, "messages": download.messages, "bytes": download.size}
        session.done(summary, view | {"queues": len(manifest.queues), "skipped": msgspec.to_builtins(manifest.skipped)})
