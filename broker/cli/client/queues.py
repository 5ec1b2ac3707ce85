"""`leveret queues`."""

import time

import click

from leveret.broker.cli.client import contents, undo
from leveret.broker.cli.client.api import path, present
from leveret.broker.cli.client.command import (
    POLL_SECONDS,
    Noun,
    Session,
    all_option,
    command,
    pairs_option,
    wait_option,
    yes_option,
)
from leveret.broker.cli.client.failures import Failure
from leveret.broker.cli.client.impact import confirm_destruction, warn_of_harm
from leveret.broker.cli.client.output import View, moment, progress, size

TYPES = click.Choice(["quorum", "classic", "stream"])


@command("list", "leveret queues", "leveret queues --sort messages --reverse", "leveret queues -A --concerns --json")
@all_option
@click.option("--name", help="Only names that contain this.")
@click.option("--type", type=TYPES, help="Only of this type.")
@click.option("--concerns", is_flag=True, help="Only those that need attention.")
@click.option("--sort", metavar="FIELD", help="A field of the JSON, such as messages.")
@click.option("--reverse", "sort_reverse", is_flag=True, help="Largest first.")
def list_queues(session: Session, all_vhosts: bool, **query: object) -> None:
    """List queues and streams."""
    columns = {
        "name": "name",
        "type": "type",
        "state": "state",
        "ready": "messages_ready",
        "unacked": "messages_unacknowledged",
        "consumers": "consumers",
        "leader": "leader",
        "concerns": "concerns",
    }
    fields = None if session.as_json else ",".join(["vhost", *columns.values()])
    session.list_in_vhost("queues", all_vhosts, columns, query | {"columns": fields})


@command("show", "leveret queues show orders")
@click.argument("queue")
def show(session: Session, queue: str) -> None:
    """Show a queue's state, replicas and settings."""
    view = session.api.get(session.path("queues", queue))
    shown = {field: view[field] for field in ("name", "vhost", "type", "durable", "state", "concerns", "leader")} | {
        "replicas": view["members"],
        "online": view["online"],
        "ready": view["messages_ready"],
        "ready size": size(view["message_bytes_ready"]),
        "unacked": view["messages_unacknowledged"],
        "waiting": view["messages_waiting"],
        "dropped": view["messages_dropped"],
        "oldest": moment(view["oldest_message_at"]),
        "consumers": view["consumers"],
        "arguments": view["arguments"],
        "policy": view["policy"],
    }
    shown |= {key: f"{each['value']} (from {each['source']})" for key, each in view["settings"].items()}
    shown |= {field.replace("_", " "): view[field] for field in ("first_offset", "next_offset") if field in view}
    shown |= {f"reader {each['name']}": each["offset"] for each in view.get("stored_offsets", ())}
    session.details(view, shown)


@command(
    "declare", "leveret queues declare orders --arg x-max-length=10000", "leveret queues declare log --type stream"
)
@click.argument("queue")
@click.option("--type", type=TYPES, help="Without one, it is replicated unless the vhost says otherwise.")
@pairs_option("--arg", "arguments", "An argument. May be repeated.")
def declare(session: Session, queue: str, type: str | None, arguments: View) -> None:
    """Create a durable queue or stream, unless it exists."""
    session.api.put(session.path("queues", queue), {"arguments": arguments | present({"x-queue-type": type})})
    session.done(f"Declared {queue}.")


@command("delete", "leveret queues delete orders", "leveret queues delete orders --if-empty")
@click.argument("queue")
@click.option("--if-empty", is_flag=True, help="Refuse if it has messages.")
@click.option("--if-unused", is_flag=True, help="Refuse if it has consumers.")
@yes_option
def delete(session: Session, queue: str, if_empty: bool, if_unused: bool, yes: bool) -> None:
    """Delete a queue with its messages."""
    target = session.path("queues", queue)
    if if_empty and (unacked := session.api.get(target, columns="messages_unacknowledged")["messages_unacknowledged"]):
        raise Failure(f"{queue} is not empty: its consumers hold {unacked:,} unacknowledged")
    confirm_destruction(session, f"Delete {queue} in vhost {session.vhost}?", target, yes or if_empty)
    session.api.delete(target, **{"if-empty": if_empty, "if-unused": if_unused})
    session.done(f"Deleted {queue}.")


@command("purge", "leveret queues purge orders --yes")
@click.argument("queue")
@yes_option
def purge(session: Session, queue: str, yes: bool) -> None:
    """Discard the messages that no consumer holds."""
    target = session.path("queues", queue, "contents")
    confirm_destruction(session, f"Purge {queue} in vhost {session.vhost}?", target, yes)
    session.api.delete(target)
    session.done(f"Purged {queue}.")


@command("change", "leveret queues change orders --type quorum", "leveret queues change orders --arg x-max-length=null")
@click.argument("queue")
@click.option("--type", type=click.Choice(["quorum"]), help="Turn a classic queue into a quorum queue.")
@click.option("--replicas", type=click.IntRange(0), help="How many. 0 leaves it to arguments and policies.")
@pairs_option("--arg", "arguments", "An argument to set, or with null to remove. May be repeated.")
@yes_option
def change(session: Session, queue: str, type: str | None, replicas: int | None, arguments: View, yes: bool) -> None:
    """Change a queue while it serves its clients."""
    if not (body := present({"type": type, "replicas": replicas, "arguments": arguments or None})):
        raise click.UsageError("give --type, --replicas or --arg")
    warn_of_harm(session, f"Change {queue}?", session.path("queues", queue), yes, body)
    session.api.request("PATCH", session.path("queues", queue), body)
    session.done(f"Changed {queue}.")


def _set_replica(session: Session, queue: str, node: str, is_wanted: bool, wait: bool) -> None:
    method, verb = ("POST", "add") if is_wanted else ("DELETE", "delete")
    session.api.request(method, path("queues", "quorum", session.vhost, queue, "replicas", verb), {"node": node})
    if not wait:
        session.done(f"The replicas of {queue} are changing.")
        return
    with progress(f"Changing the replicas of {queue}"):
        while True:
            view = session.api.get(session.path("queues", queue), columns="leader,members,joining")
            if view["leader"] and (node in view["members"]) == is_wanted and node not in view["joining"]:
                break
            time.sleep(POLL_SECONDS)
    session.done(f"{queue} has replicas on {', '.join(view['members'])}.", view)


@command("add-replica", "leveret queues add-replica orders n3")
@click.argument("queue")
@click.argument("node")
@wait_option
def add_replica(session: Session, queue: str, node: str, wait: bool) -> None:
    """Give a queue a replica on a node."""
    _set_replica(session, queue, node, True, wait)


@command("remove-replica", "leveret queues remove-replica orders n0")
@click.argument("queue")
@click.argument("node")
@wait_option
def remove_replica(session: Session, queue: str, node: str, wait: bool) -> None:
    """Take away a queue's replica on a node."""
    _set_replica(session, queue, node, False, wait)


@command("rebalance", "leveret queues rebalance")
@wait_option
def rebalance(session: Session, wait: bool) -> None:
    """Share out the leaders among the nodes in service."""
    view = session.api.post("rebalance/queues")
    if not wait:
        session.done(f"Leaders to move: {view['leaders_to_move']}.", view)
        return
    total = view["leaders_to_move"]
    with progress("Rebalancing") as report:
        while not (view := session.api.get("rebalance/queues"))["settled"]:
            left = view["leaders_to_move"] + view["queues_to_move"]
            total = max(total, left)
            report(total - left, total)
            time.sleep(POLL_SECONDS)
    session.table(view["nodes"], {field: field for field in ("name", "state", "replicas", "leaders")})


queues = Noun(
    "queues",
    [
        list_queues,
        show,
        declare,
        delete,
        purge,
        change,
        add_replica,
        remove_replica,
        rebalance,
        *contents.COMMANDS,
        *undo.COMMANDS,
    ],
    help="List, change and look into queues and streams.",
)
