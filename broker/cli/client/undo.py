"""The verbs of `leveret queues` that undo deletes and purges."""

import click

from leveret.broker.cli.client.api import present
from leveret.broker.cli.client.command import Session, all_option, command, confirm, yes_option
from leveret.broker.cli.client.failures import Exit, Failure
from leveret.broker.cli.client.output import Columns, View, counted, moment, say, size


def _messages(view: View) -> str:
    count = view["messages"]
    return "an unknown number of messages" if count is None else counted(count, "message")


@command("deleted", "leveret queues deleted")
@all_option
def deleted(session: Session, all_vhosts: bool) -> None:
    """List the deleted queues that can be brought back."""
    columns: Columns = {
        "name": "name",
        "id": "id",
        "type": "type",
        "messages": "messages",
        "size": lambda view: size(view["message_bytes"]),
        "bindings": "bindings",
        "deleted": lambda view: moment(view["deleted_at"]),
        "kept until": lambda view: moment(view["kept_until"]),
    }
    session.list_in_vhost("deleted-queues", all_vhosts, columns)


@command("undelete", "leveret queues undelete orders", "leveret queues undelete orders --as orders-old --no-bindings")
@click.argument("queue")
@click.option("--as", "name", metavar="NAME", help="Under this name.")
@click.option("--id", type=click.IntRange(1), help="Which of several; by default the latest that held messages.")
@click.option("--bindings/--no-bindings", default=True, help="Whether to bind it as it was.")
def undelete(session: Session, queue: str, **request: object) -> None:
    """Bring back a deleted queue, with its messages and bindings."""
    view = session.api.post(session.path("deleted-queues", queue, "undelete"), present(request))
    for each in view["bindings_left_out"]:
        say(f"Not bound to {each['source']} by '{each['routing_key']}': that exchange has gone, or has another type.")
    if view["others"]:
        say(f"More deleted queues of that name are kept, with the ids {', '.join(map(str, view['others']))}.")
    session.done(f"{view['name']} is back as it was at {moment(view['deleted_at'])}, with {_messages(view)}.", view)


@command("purges", "leveret queues purges orders")
@click.argument("queue")
def purges(session: Session, queue: str) -> None:
    """List a queue's purges that can be undone."""
    columns: Columns = {
        "id": "id",
        "messages": "messages",
        "size": lambda view: size(view["message_bytes"]),
        "purged": lambda view: moment(view["purged_at"]),
        "kept until": lambda view: moment(view["kept_until"]),
    }
    session.table(session.api.get(session.path("queues", queue, "purges")), columns)


@command("unpurge", "leveret queues unpurge orders")
@click.argument("queue")
@click.option("--id", type=click.IntRange(1), help="An earlier purge, from `leveret queues purges`.")
def unpurge(session: Session, queue: str, id: int | None) -> None:
    """Undo a queue's latest purge. Its messages go back to their places."""
    view = session.api.post(session.path("queues", queue, "unpurge"), present({"id": id}))
    session.done(f"{queue} has back the {_messages(view)} purged at {moment(view['purged_at'])}.", view)


@command("discard", "leveret queues discard orders")
@click.argument("queue")
@yes_option
def discard(session: Session, queue: str, yes: bool) -> None:
    """Give up for good what is kept of a name's deletes and purges."""
    purges_path, kept_purges = session.path("queues", queue, "purges"), list[View]()
    kept_queues = [view for view in session.api.get(session.path("deleted-queues")) if view["name"] == queue]
    if any(view["type"] != "stream" and view["name"] == queue for view in _live(session, queue)):
        kept_purges = session.api.get(purges_path)
    if not (kept_queues or kept_purges):
        raise Failure(f"nothing is kept of {queue} in vhost {session.vhost}", Exit.NOT_FOUND)
    for view in kept_queues:
        say(f"Destroys the queue that was deleted at {moment(view['deleted_at'])}, with {_messages(view)}.")
    for view in kept_purges:
        say(f"Destroys {_messages(view)} purged at {moment(view['purged_at'])}.")
    confirm("This cannot be undone. Discard?", yes)
    for view in kept_queues:
        session.api.delete(session.path("deleted-queues", queue), id=view["id"])
    if kept_purges:
        session.api.delete(purges_path)
    session.done(f"Discarded what was kept of {queue}.")


def _live(session: Session, queue: str) -> list[View]:
    return list(session.api.get(session.path("queues"), name=queue, columns="name,type"))


COMMANDS = [deleted, undelete, purges, unpurge, discard]
