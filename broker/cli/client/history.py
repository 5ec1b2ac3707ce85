"""`leveret audit` and `leveret why`."""

from typing import Final

import click
from click.core import ParameterSource

from leveret.broker.cli.client.command import Session, command
from leveret.broker.cli.client.failures import Exit, Failure
from leveret.broker.cli.client.output import Columns, View, moment, print_json, print_table, say

PAGE_EVENTS: Final = 1000  # The most that a node gives.
NAMES_SHOWN_MAX: Final = 5

_EVENT_COLUMNS: Final[Columns] = {
    "time": lambda event: moment(event["time"]),
    "event": "kind",
    "vhost": "vhost",
    "name": "name",
    "user": "user",
    "from": lambda event: _origin(event),
    "details": lambda event: event["details"] | ({"times": event["repeats"] + 1} if event["repeats"] else {}),
}
_MESSAGE_COLUMNS: Final[Columns] = {
    "time": lambda row: moment(row["time"]),
    "what": "what",
    "queue": "queue",
    "exchange": "exchange",
    "key": "routing_key",
    "note": "note",
}
_FATES: Final = {
    "unroutable": "no queue was bound for its key",
    "maxlen": "pushed out by the queue's length limit",
    "delivery_limit": "it had failed too often",
    "duplicate": "the queue had already taken one with its key",
    "refused": "there was no room for it, and its publisher got a nack",
    "removed": "somebody removed it",
    "deleted": "with its queue",
    "dropped": "no queue took its dead letter",
}
_UNDOING: Final = {"purged": "unpurge", "deleted": "undelete"}


def _origin(event: View) -> str:
    address = (event["connection"] or "").partition(" -> ")[0]
    return " ".join(filter(None, (event["protocol"], address, event["client"] and f"({event['client']})")))


@command("audit", "leveret audit --since 2h", "leveret audit --queue orders", "leveret audit --user ada --kind queue")
@click.option("--queue", metavar="NAME", help="Only what was done to this queue.")
@click.option("--user", "subject", metavar="NAME", help="Only what this user did, or what was done to it.")
@click.option("--kind", help="Only these, such as queue or queue.deleted.")
@click.option("--since", metavar="AGE", help="Such as 30m, 12h or 7D.")
@click.option("-n", "--count", type=click.IntRange(1), default=50, show_default=True, help="The latest so many.")
def audit(session: Session, subject: str | None, count: int, **conditions: str | None) -> None:
    """Show who did what, when and from where.

    It covers every vhost that you may see, unless --vhost names one.
    """
    is_whole = click.get_current_context().get_parameter_source("vhost") is ParameterSource.DEFAULT
    target, events, before = "audit" if is_whole else session.path("audit"), list[View](), None
    while wanted := min(count - len(events), PAGE_EVENTS):
        page = session.api.get(target, count=wanted, before=before, user=subject, **conditions)
        events += page["items"]
        if not (before := page["next"]):
            break
    session.table(events[::-1], _EVENT_COLUMNS)
    if conditions["kind"] and not events:
        say("If that is unexpected, look without --kind: it takes whole words, such as queue or queue.deleted.")
    if before:
        say("There are earlier events: raise --count.")
    elif page["routine_since"] > page["complete_since"]:
        lasting, routine = moment(page["complete_since"]), moment(page["routine_since"])
        say(f"The trail reaches back to {lasting}; for temporary queues, logins and timeouts, to {routine}.")
    else:
        say(f"The trail reaches back to {moment(page['complete_since'])}.")


@command("why", "leveret why order-4711", "leveret why order-4711 --queue orders")
@click.argument("message_id")
@click.option("--queue", metavar="NAME", help="Only in this queue.")
@click.option("--seconds", type=click.FloatRange(0, 50), help="Search the queues for this long at most.  [default: 10]")
def why(session: Session, message_id: str, queue: str | None, seconds: float | None) -> None:
    """Say where a message is, or how it left other than by an ack.

    A message goes by its message id, or else by its correlation id.
    """
    view = session.api.get(session.path("why", message_id), queue=queue, seconds=seconds)
    rows = [*map(_past, view["fates"]), *map(_present, view["now"])]
    if session.as_json:
        print_json(view)
    elif rows:
        print_table(rows, _MESSAGE_COLUMNS)
    if names := view["unsearched"]:
        more = f" and {len(names) - NAMES_SHOWN_MAX:,} more" if len(names) > NAMES_SHOWN_MAX else ""
        listed = ", ".join(names[:NAMES_SHOWN_MAX]) + more
        say(f"Not searched to the end, for lack of a leader or of --seconds: {listed}.")
    if view["silent_nodes"]:
        say(f"No answer from {', '.join(view['silent_nodes'])}.")
    say(f"Fates are known back to {moment(view['complete_since'])}.")
    if not rows:
        for each in [each for each in view["unread"] if not each["undone"]][-NAMES_SHOWN_MAX:]:
            source, time = each["queue"] or each["exchange"], moment(each["time"])
            say(f"It may be among {each['messages']:,} unlisted messages that left {source} at {time}: {each['fate']}.")
        raise Failure(
            f"no trace of {message_id} in the queues of vhost {session.vhost} that you may read. "
            "An acknowledged message leaves none",
            Exit.NOT_FOUND,
        )


def _past(fate: View) -> View:
    notes = [_FATES.get(fate["fate"], ""), "undone since" if fate["undone"] else ""]
    if fate["dead_letter_exchange"] is not None:
        notes.append(f"dead-lettered to exchange {fate['dead_letter_exchange'] or 'amq.default'}")
    if fate["fate"] == "moved":
        notes.append(f"to queue {fate['moved_to']}" if fate["moved_to"] else "back to where it died")
    return fate | {"what": fate["fate"], "note": "; ".join(filter(None, notes))}


def _present(place: View) -> View:
    notes = [f"id {place['id']}"]
    if place["due_at"]:
        notes.append(f"due at {moment(place['due_at'])}")
    if place["delivery_count"]:
        notes.append(f"failed attempts: {place['delivery_count']}")
    if place["state"] in _UNDOING:
        notes = [f"`leveret queues {_UNDOING[place['state']]}` brings it back"]
    return place | {"time": place["arrived_at"], "what": f"now {place['state']}", "note": "; ".join(notes)}
