"""`leveret definitions`."""

import json
import os
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import BinaryIO

import click

from leveret.broker.cli.client.command import Noun, Session, command
from leveret.broker.cli.client.output import print_json, progress, say

only_option = click.option("--only-vhost", is_flag=True, help="Of the vhost alone, not of the whole cluster.")


@command("export", "leveret definitions export backup.json", "leveret definitions export --vhost shop --only-vhost")
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True, path_type=Path), default="-")
@only_option
def export(session: Session, file: Path, only_vhost: bool) -> None:
    """Write the definitions in RabbitMQ's format.

    They hold password hashes, so only its owner can read the file.
    """
    document = session.api.get(session.path("definitions") if only_vhost else "definitions")
    if file == Path("-"):
        print_json(document)
        return
    if file.exists() and not file.is_file():
        raise click.UsageError("FILE must be a regular file; leave it out to write to a pipe")
    file = file.resolve()
    if not file.parent.is_dir():
        raise click.UsageError(f"there is no directory {str(file.parent)!r}")
    with NamedTemporaryFile("w", dir=file.parent, delete=False) as draft:  # A failure must spare the last backup.
        try:
            print(json.dumps(document, indent=2), file=draft, flush=True)
            os.fsync(draft.fileno())
            os.replace(draft.name, file)
        finally:
            Path(draft.name).unlink(missing_ok=True)
    session.done(f"Wrote {file}.")


@command("import", "leveret definitions import backup.json")
@click.argument("file", type=click.File("rb"))
@only_option
def import_file(session: Session, file: BinaryIO, only_vhost: bool) -> None:
    """Merge in a file of definitions, wholly or not at all. - is standard input."""
    with progress("Importing"):
        view = session.api.post(session.path("definitions") if only_vhost else "definitions", file.read())
    view = view or {"not_applied": []}
    for remark in view["not_applied"]:
        say(f"Not applied: {remark}")
    session.done("Imported.", view)


definitions = Noun("definitions", [export, import_file], help="Export and import users, queues, policies and the rest.")
