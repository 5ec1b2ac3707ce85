"""`leveret vhosts`."""

import click

from leveret.broker.cli.client.api import path, present
from leveret.broker.cli.client.command import Noun, Session, command, parse_pairs, set_limits, yes_option
from leveret.broker.cli.client.failures import Exit, Failure
from leveret.broker.cli.client.impact import confirm_destruction
from leveret.broker.cli.client.output import View
from leveret.broker.sizes import size


@command("list", "leveret vhosts")
def list_vhosts(session: Session) -> None:
    """List vhosts."""
    columns = {"name": "name", "messages": "messages", "protected": "protected_from_deletion"}
    session.table(session.api.get("vhosts"), columns | {"description": "description"})


@command("declare", "leveret vhosts declare shop --default-queue-type quorum --protected")
@click.argument("name")
@click.option("--description", help="What it is for.")
@click.option("--default-queue-type", type=click.Choice(["quorum", "classic", "stream"]), help="For its new queues.")
@click.option("--protected/--unprotected", "protected_from_deletion", default=None, help="Against deletion.")
@click.option("--tracing/--no-tracing", default=None, help="Copy its messages to amq.rabbitmq.trace.")
def declare(session: Session, name: str, **body: object) -> None:
    """Create or change a vhost. Its creator gets every permission in it."""
    session.api.put(path("vhosts", name), present(body))
    session.done(f"Declared {name}.")


@command("delete", "leveret vhosts delete staging")
@click.argument("name")
@yes_option
def delete(session: Session, name: str, yes: bool) -> None:
    """Delete a vhost with everything in it."""
    confirm_destruction(session, f"Delete vhost {name}?", path("vhosts", name), yes)
    session.api.delete(path("vhosts", name))
    session.done(f"Deleted {name}.")


@command("limits", "leveret vhosts limits")
def limits(session: Session) -> None:
    """List the vhosts' limits."""
    session.table(session.api.get("vhost-limits"), {"vhost": "vhost", "limits": "value"})


@command("usage", "leveret vhosts usage", "leveret vhosts usage shop")
@click.argument("name", required=False)
def usage(session: Session, name: str | None) -> None:
    """Show how much of its limits each vhost uses."""
    rows = session.api.get(path("vhost-usage", name) if name else "vhost-usage")
    session.table(rows, {column: column for column in ("vhost", "limit", "value", "used", "reached")})


@command("set-limits", "leveret vhosts set-limits shop max-bytes=10GiB max-publish-rate=5000 max-connections=-1")
@click.argument("name")
@click.argument("limits", nargs=-1, required=True, metavar="LIMIT=NUMBER...", callback=parse_pairs)
def set_vhost_limits(session: Session, name: str, limits: View) -> None:
    """Set max-bytes, max-publish-rate (messages a second), max-connections or max-queues. -1 lifts a limit."""
    if isinstance(text := limits.get("max-bytes"), str):
        try:
            limits["max-bytes"] = size(text)
        except ValueError as error:
            raise Failure(str(error), Exit.USAGE) from None
    set_limits(session, "vhost-limits", name, limits)


vhosts = Noun("vhosts", [list_vhosts, declare, delete, limits, usage, set_vhost_limits], help="Manage vhosts.")
