"""`leveret exchanges` and `leveret bindings`."""

from collections.abc import Callable
from typing import Final

import click

from leveret.broker.cli.client.command import Noun, Session, all_option, command, pairs_option, yes_option
from leveret.broker.cli.client.failures import Exit, Failure
from leveret.broker.cli.client.impact import confirm_destruction, warn_of_harm
from leveret.broker.cli.client.output import Columns, View

DEFAULT_EXCHANGE: Final = "amq.default"

_EXCHANGE_COLUMNS: Final[Columns] = {
    "name": lambda view: view["name"] or DEFAULT_EXCHANGE,
    **{field: field for field in ("type", "durable", "internal", "arguments", "policy")},
}


@command("list", "leveret exchanges")
@all_option
def list_exchanges(session: Session, all_vhosts: bool) -> None:
    """List exchanges."""
    session.list_in_vhost("exchanges", all_vhosts, _EXCHANGE_COLUMNS)


@command("declare", "leveret exchanges declare events --type topic")
@click.argument("exchange")
@click.option("--type", default="direct", show_default=True, help="Such as direct, fanout, topic or headers.")
@click.option("--internal", is_flag=True, help="Only other exchanges may publish to it.")
@pairs_option("--arg", "arguments", "An argument. May be repeated.")
def declare(session: Session, exchange: str, **body: object) -> None:
    """Create a durable exchange, unless it exists."""
    session.api.put(session.path("exchanges", exchange), body)
    session.done(f"Declared {exchange}.")


@command("delete", "leveret exchanges delete events")
@click.argument("exchange")
@click.option("--if-unused", is_flag=True, help="Refuse if it has bindings.")
@yes_option
def delete(session: Session, exchange: str, if_unused: bool, yes: bool) -> None:
    """Delete an exchange with its bindings."""
    target = session.path("exchanges", exchange)
    confirm_destruction(session, f"Delete {exchange} in vhost {session.vhost}?", target, yes)
    session.api.delete(target, **{"if-unused": if_unused})
    session.done(f"Deleted {exchange}.")


@command("route", "leveret exchanges route events order.paid")
@click.argument("exchange")
@click.argument("key")
@pairs_option("--header", "headers", "A header. May be repeated.")
def route(session: Session, exchange: str, key: str, headers: View) -> None:
    """Say which queues would get a message, and publish nothing."""
    body = {"routing_key": key, "properties": {"headers": headers}}
    view = session.api.post(session.path("exchanges", exchange, "route"), body)
    session.details(view, {"queues": view["queues"], "delayed by": view["delayed_by"]})


@command("list", "leveret bindings")
@all_option
def list_bindings(session: Session, all_vhosts: bool) -> None:
    """List bindings."""
    columns: Columns = {
        "source": lambda view: view["source"] or DEFAULT_EXCHANGE,
        "destination": "destination",
        "kind": "destination_type",
        "key": "routing_key",
        "arguments": "arguments",
    }
    session.list_in_vhost("bindings", all_vhosts, columns)


def _binding(function: Callable[..., None]) -> Callable[..., None]:
    function = pairs_option("--arg", "arguments", "An argument. May be repeated.")(function)
    function = click.option("--to-exchange", is_flag=True, help="The destination is an exchange.")(function)
    return click.argument("source")(click.argument("destination")(click.argument("key", default="")(function)))


def _between(source: str, destination: str, to_exchange: bool) -> tuple[str, ...]:
    return "bindings", "e", source, "e" if to_exchange else "q", destination


@command("add", "leveret bindings add events orders 'order.*'")
@_binding
def add(session: Session, source: str, destination: str, key: str, to_exchange: bool, arguments: View) -> None:
    """Bind a queue or an exchange to an exchange."""
    target = session.path(*_between(source, destination, to_exchange))
    session.api.post(target, {"routing_key": key, "arguments": arguments})
    session.done(f"Bound {destination} to {source}.")


@command("delete", "leveret bindings delete events orders 'order.*'")
@_binding
@yes_option
def unbind(
    session: Session, source: str, destination: str, key: str, to_exchange: bool, arguments: View, yes: bool
) -> None:
    """Delete the binding that has this key and these arguments. An auto-delete exchange goes with its last one."""
    between = _between(source, destination, to_exchange)
    for view in session.api.get(session.path(*between)):
        if (view["routing_key"], view["arguments"]) == (key, arguments):
            target = session.path(*between, view["properties_key"])
            warn_of_harm(session, "Unbind?", target, yes)
            session.api.delete(target)
            session.done(f"Unbound {destination} from {source}.")
            return
    raise Failure(f"no binding from {source} to {destination} has that key and those arguments", Exit.NOT_FOUND)


exchanges = Noun("exchanges", [list_exchanges, declare, delete, route], help="List, declare and delete exchanges.")
bindings = Noun("bindings", [list_bindings, add, unbind], help="List, add and delete bindings.")
