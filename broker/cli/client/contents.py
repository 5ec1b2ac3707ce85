"""The commands of `leveret queues` that work on the messages in a queue."""

import time
from collections.abc import Callable
from typing import Final

import click

from leveret.broker.cli.client.api import present
from leveret.broker.cli.client.command import POLL_SECONDS, Session, command, confirm, wait_option, yes_option
from leveret.broker.cli.client.failures import Failure
from leveret.broker.cli.client.output import Columns, View, moment, progress, say

PAGE_MESSAGES: Final = 1000  # The most that a node gives.
WHOLE_BODY_BYTES: Final = 1 << 40
PREVIEW_BYTES: Final = 60

_MESSAGE_COLUMNS: Final[Columns] = {
    "id": "id",
    "state": "state",
    "arrived": lambda message: moment(message["arrived_at"]),
    "key": "routing_key",
    "bytes": "payload_bytes",
    "body": lambda message: message["payload"] if message["payload_encoding"] == "string" else "(binary)",
}
_KEY_COLUMNS: Final[Columns] = {
    "key": "key",
    "held since": lambda key: moment(key["held_since"]),
    "by": "id",
    "blocked": "messages_blocked",
}


def _conditions(function: Callable[..., None]) -> Callable[..., None]:
    reasons = click.Choice(["rejected", "expired", "maxlen", "delivery_limit"])
    function = click.option("--reason", type=reasons, help="Only those that last died of this.")(function)
    function = click.option("--died-in", metavar="QUEUE", help="Only those that last died there.")(function)
    return click.option("--contains", help="Only those with this text in the body, properties or route.")(function)


def _move_options(function: Callable[..., None]) -> Callable[..., None]:
    function = click.option("--limit", type=click.IntRange(1), help="At most this many.")(wait_option(function))
    function = click.option("--state", type=click.Choice(["ready", "retrying"]), help="Only those.")(function)
    return _conditions(click.option("--id", "ids", multiple=True, help="Only this one. May be repeated.")(function))


@command("browse", "leveret queues browse orders", "leveret queues browse dead --contains 4711 --json")
@click.argument("queue")
@click.option("-n", "--count", type=click.IntRange(1), default=50, show_default=True, help="At most this many.")
@click.option("--from", "cursor", metavar="ID", help="Start at this message.")
@click.option("--state", help="Some of ready, unacked, retrying, delayed, dead_lettering and moving, with commas.")
@_conditions
def browse(session: Session, queue: str, count: int, cursor: str | None, **conditions: str | None) -> None:
    """List messages, and leave them as they are.

    The table has the start of each body; --json has all of it, and the properties.
    """
    target, messages, examined = session.path("queues", queue, "messages"), list[View](), 0
    truncate = WHOLE_BODY_BYTES if session.as_json else PREVIEW_BYTES
    with progress("Searching") as report:
        while wanted := min(count - len(messages), PAGE_MESSAGES):
            page = session.api.get(target, count=wanted, cursor=cursor, truncate=truncate, **conditions)
            messages += page["items"]
            report(examined := examined + page["examined"], None)
            if not (cursor := page["next"]):
                break
    session.table(messages, _MESSAGE_COLUMNS)
    if cursor:
        say(f"There may be more: --from {cursor}")


@command("keys", "leveret queues keys orders")
@click.argument("queue")
@click.option("-n", "--count", type=click.IntRange(1, 1000), default=20, show_default=True, help="At most this many.")
def keys(session: Session, queue: str, count: int) -> None:
    """List the keys of an ordered queue that have been held longest.

    Each has the id of the message that holds it, for browse --from and remove-message.
    """
    session.table(session.api.get(session.path("queues", queue, "keys"), count=count)["items"], _KEY_COLUMNS)


@command("remove-message", "leveret queues remove-message orders 18-0-5f3a9c")
@click.argument("queue")
@click.argument("id")
@yes_option
def remove_message(session: Session, queue: str, id: str, yes: bool) -> None:
    """Discard one message, by the id that browse shows."""
    confirm(f"Discard message {id} of {queue} in vhost {session.vhost}?", yes)
    session.api.delete(session.path("queues", queue, "messages", id))
    session.done(f"Removed {id}.")


def _move(session: Session, queue: str, verb: str, wait: bool, choice: View) -> None:
    if "" in choice.values():  # Most likely an unset variable, and the node would take it to mean every message.
        raise click.UsageError("a condition may not be empty")
    target = session.path("queues", queue, verb)
    view = begun = session.api.post(target, present(choice | {"ids": choice["ids"] or None}))
    if not wait:
        session.done(f"The {verb} has begun.", view)
        return
    try:
        with progress(f"Moving from {queue}") as report:
            while view["state"] == "running":
                report(view["examined"] - view["under_way"], view["total"])
                time.sleep(POLL_SECONDS)
                view = session.api.get(target)
                if view.get("id") != begun["id"]:
                    raise Failure(f"the {verb} has ended, and another has replaced its report")
    except KeyboardInterrupt:
        say(f"The {verb} goes on. `leveret queues cancel-move` stops it.")
        raise
    session.done(f"Moved {view['moved']:,}; {view['stayed']:,} stayed.", view)
    if view["state"] != "done":
        raise Failure(view["problem"] or f"the {verb} was {view['state']}")


@command("redrive", "leveret queues redrive dead", "leveret queues redrive dead --died-in orders --reason rejected")
@click.argument("queue")
@_move_options
def redrive(session: Session, queue: str, wait: bool, **choice: object) -> None:
    """Send dead letters back to the queues where they died."""
    _move(session, queue, "redrive", wait, choice)


@command("move", "leveret queues move orders parked --contains tenant-7")
@click.argument("queue")
@click.argument("to")
@_move_options
def move(session: Session, queue: str, wait: bool, **choice: object) -> None:
    """Move messages to another queue."""
    _move(session, queue, "move", wait, choice)


@command("show-move", "leveret queues show-move dead")
@click.argument("queue")
def show_move(session: Session, queue: str) -> None:
    """Report on a queue's latest move or redrive."""
    view = session.api.get(session.path("queues", queue, "move"))
    session.details(view, {key: moment(value) if key.endswith("_at") else value for key, value in view.items()})


@command("cancel-move", "leveret queues cancel-move dead")
@click.argument("queue")
def cancel_move(session: Session, queue: str) -> None:
    """Stop a move or a redrive."""
    session.api.delete(session.path("queues", queue, "move"))
    session.done("Cancelled. Messages that are under way will still arrive.")


COMMANDS: Final = [browse, keys, remove_message, redrive, move, show_move, cancel_move]
