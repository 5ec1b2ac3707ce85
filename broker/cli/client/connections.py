"""`leveret connections`."""

import click

from leveret.broker.cli.client.api import path
from leveret.broker.cli.client.command import Noun, Session, all_option, command, yes_option
from leveret.broker.cli.client.impact import warn_of_harm
from leveret.broker.cli.client.output import View, printable, say


@command("list", "leveret connections -A")
@all_option
def list_connections(session: Session, all_vhosts: bool) -> None:
    """List the connections of every protocol but HTTP."""
    views = session.api.get("connections" if all_vhosts else session.path("vhosts", "connections"))
    if silent := session.api.get("overview", columns="unreachable_nodes")["unreachable_nodes"]:
        say(f"{', '.join(silent)} did not answer. Any connections there are missing.")
    columns = {field: field for field in ("name", "user", "vhost", "node", "state", "channels")}
    session.table(views, columns | {"tls": "ssl", "client": _client_of, "protocol": "protocol"})


def _client_of(view: View) -> object:
    return view.get("user_provided_name") or view.get("client_id")


@command("show", "leveret connections show '10.0.0.7:51234 -> 10.0.0.1:5672'")
@click.argument("name")
def show(session: Session, name: str) -> None:
    """Show a connection."""
    view = session.api.get(path("connections", name))
    session.details(view, view)


@command(
    "close",
    "leveret connections close '10.0.0.7:51234 -> 10.0.0.1:5672'",
    "leveret connections close --of-user billing --reason 'New password'",
)
@click.argument("name")
@click.option("--of-user", is_flag=True, help="NAME is a user: close all of theirs.")
@click.option("--reason", default="Closed by an operator", help="What the client is told.")
@yes_option
def close(session: Session, name: str, of_user: bool, reason: str, yes: bool) -> None:
    """Close a connection. Its unacknowledged messages go back to their queues.

    Its exclusive queues are deleted with their messages, as are the auto-delete queues that only it consumes.
    """
    target = path("connections", "username", name) if of_user else path("connections", name)
    warn_of_harm(session, "Close?", target, yes)
    session.api.request("DELETE", target, headers={"X-Reason": printable(reason).encode().decode("latin-1")})
    session.done(f"Closed the connections of {name}." if of_user else f"Closed {name}.")


connections = Noun("connections", [list_connections, show, close], help="List and close clients' connections.")
