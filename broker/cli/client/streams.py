"""`leveret stream`."""

import re
import sys
import time
from datetime import datetime

import click

from leveret.broker.cli.client.command import POLL_SECONDS, Noun, Session, command
from leveret.broker.cli.client.contents import PAGE_MESSAGES, WHOLE_BODY_BYTES
from leveret.broker.cli.client.failures import Exit, Failure
from leveret.broker.cli.client.output import View, say
from leveret.broker.cli.client.sink import Sink, null_option


def start_of(text: str, first: int, end: int) -> View:
    """The parameter that makes a node browse from there."""
    if text in ("first", "next"):
        return {"cursor": first if text == "first" else end}
    if re.fullmatch("-?[0-9]{1,18}", text):
        return {"cursor": max(first, end + int(text)) if text.startswith("-") else int(text)}
    if re.fullmatch("[0-9]+[YMDhms]", text):
        return {"since": text}
    try:
        return {"since": max(0, int(datetime.fromisoformat(text).timestamp() * 1000))}
    except (ValueError, OverflowError):
        raise click.UsageError("--from takes first, next, an offset, -COUNT, an age such as 30m, or a time") from None


@command(
    "read",
    "leveret stream read log --from 5000 -n 10",
    "leveret stream read log --from 2026-03-01T09:00Z --json",
    "leveret stream read log --from -10 --follow",
)
@click.argument("name")
@click.option(
    "--from",
    "start",
    default="first",
    metavar="OFFSET|TIME",
    help="first (the default), next, an offset, -10 for the last ten, an age such as 30m, or an ISO 8601 time.",
)
@click.option("-n", "--count", type=click.IntRange(1), default=sys.maxsize, help="Stop after this many.")
@click.option("-f", "--follow", is_flag=True, help="Wait for more at the end.")
@null_option
def read(session: Session, name: str, start: str, count: int, follow: bool, null: bool) -> None:
    """Write each body on a line. The stream keeps its messages.

    --json writes a line of JSON for each, with its offset and properties.
    """
    view = session.api.get(session.path("queues", name))
    if view["type"] != "stream":
        raise Failure(f"{name} is not a stream; see `leveret queues browse` and `leveret consume`")
    if view["next_offset"] is None:
        raise Failure(f"{name} has no leader", Exit.UNAVAILABLE)
    place, sink = start_of(start, view["first_offset"], view["next_offset"]), Sink(session.as_json, null)
    target = session.path("queues", name, "messages")
    while count:
        page = session.api.get(target, count=min(count, PAGE_MESSAGES), truncate=WHOLE_BODY_BYTES, **place)
        for message in page["items"]:
            offset = int(message["id"])
            if offset > place.get("cursor", offset):
                say(f"Offsets {place['cursor']} to {offset - 1} are no longer retained.")
            sink.write(message | {"offset": offset})
            place, count = {"cursor": offset + 1}, count - 1
        sink.flush()
        if page["next"] is not None:
            place = {"cursor": int(page["next"])}
        elif not follow:
            break
        else:
            if isinstance(place.get("since"), str):  # An age would slide on, past messages that come between two looks.
                place = {"cursor": view["next_offset"]}
            time.sleep(POLL_SECONDS)


stream = Noun("stream", [read], help="Read streams.")
