"""`leveret definitions`."""

import json
import sys
from pathlib import Path
from typing import BinaryIO, Final

import click

from leveret.broker.cli.client.command import Noun, Session, command, confirm, names_vhost, yes_option
from leveret.broker.cli.client.impact import effects_of, tell
from leveret.broker.cli.client.output import View, print_json, progress, say
from leveret.broker.cli.client.private_file import replacing

_USER_CHANGES: Final = {
    "users_added": ("Would add the users", "Added the users"),
    "passwords_replaced": ("Would replace the passwords of", "Replaced the passwords of"),
    "tags_changed": ("Would change the tags of", "Changed the tags of"),
}

only_option = click.option("--only-vhost", is_flag=True, help="Of the vhost alone, not of the whole cluster.")


def _target(session: Session, only_vhost: bool) -> str:
    if only_vhost:
        return session.path("definitions")
    if names_vhost():
        raise click.UsageError("this is for the whole cluster: add --only-vhost, or leave out --vhost")
    return "definitions"


@command("export", "leveret definitions export backup.json", "leveret definitions export --vhost shop --only-vhost")
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True, path_type=Path), default="-")
@only_option
@click.option("--for-rabbitmq", is_flag=True, help="Leave out what RabbitMQ would refuse.")
def export(session: Session, file: Path, only_vhost: bool, for_rabbitmq: bool) -> None:
    """Write the definitions in RabbitMQ's format.

    They hold password hashes, so only its owner can read the file.
    """
    target = _target(session, only_vhost)
    document = session.api.get(target, for_rabbitmq=for_rabbitmq or None)
    warnings = document.get("not_for_rabbitmq", [])
    if for_rabbitmq:
        for warning in warnings:
            say(f"Left out: {warning}")
    elif warnings:
        say(f"RabbitMQ cannot take {len(warnings)} of these. To move there, export with --for-rabbitmq.")
    if file == Path("-"):
        print_json(document)
    else:
        session.done(f"Wrote {write_definitions(document, file)}.")


def write_definitions(document: View, file: Path) -> Path:
    with replacing(file) as output:
        output.write(json.dumps(document, indent=2).encode() + b"\n")
    return file.resolve()


@command("import", "leveret definitions import backup.json --dry-run", "leveret definitions import backup.json")
@click.argument("file", type=click.File("rb"))
@only_option
@click.option("--dry-run", is_flag=True, help="Only check the file, and say what it would change.")
@click.option("--unreplicated", is_flag=True, help="Give its classic queues one replica, as RabbitMQ does.")
@yes_option
def import_file(
    session: Session, file: BinaryIO, only_vhost: bool, dry_run: bool, unreplicated: bool, yes: bool
) -> None:
    """Merge in a file of definitions. An invalid one changes nothing. - is standard input.

    On a terminal it asks before it adds users, replaces their passwords or tags, or destroys messages by a policy.
    """
    target, data = _target(session, only_vhost), file.read()

    def post(activity: str, body: bytes, is_dry: bool) -> View:
        query = {"dry_run": is_dry or None, "unreplicated": unreplicated or None}
        with progress(activity):
            return session.api.request("POST", target, body, query, seconds=None) or {"not_applied": []}

    asks = sys.stdin.isatty() and not yes
    if dry_run or asks or unreplicated:
        post("Checking", b"{}", True)  # A node that is too old to know the options refuses this, and imports nothing.
    losses = [each for each in effects_of(session, target, data) if each["kind"] == "loss"] if dry_run or asks else []
    tell(losses)
    if dry_run:
        report = post("Checking", data, True)
        explain(report, is_done=False)
        counts = ", ".join(f"{section}: {count}" for section, count in report["changes"].items())
        session.done(f"Nothing was imported. It would add or change {counts or 'nothing'}.", report)
        return
    if asks and (any(map((report := post("Checking", data, True)).get, _USER_CHANGES)) or losses):
        explain(report, is_done=False)
        confirm("Import?", yes)
    report = post("Importing", data, False)
    explain(report, is_done=True)
    session.done("Imported.", report)


def explain(report: View, is_done: bool) -> None:
    for field, (would, did) in _USER_CHANGES.items():
        if names := report.get(field):
            say(f"{did if is_done else would} {', '.join(names)}")
    for remark in report["not_applied"]:
        say(f"Not applied: {remark}")


definitions = Noun("definitions", [export, import_file], help="Export and import users, queues, policies and the rest.")
