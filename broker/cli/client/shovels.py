"""`leveret shovels`."""

import click

from leveret.broker.cli.client.api import path
from leveret.broker.cli.client.command import Noun, Session, all_option, command, parse_pairs
from leveret.broker.cli.client.output import Columns, View

upstream_option = click.option("--upstream", is_flag=True, help="A federation upstream, rather than a shovel.")


def _end(view: View, side: str) -> str:
    return " ".join(view[key] for key in (f"{side}_uri", f"{side}_queue", f"{side}_exchange") if key in view)


def _switch(session: Session, name: str, upstream: bool) -> str:
    return path(*(["federation-upstreams"] if upstream else ["shovels", "vhost"]), session.vhost, name, "started")


def _parameter(session: Session, name: str, upstream: bool) -> str:
    return path("parameters", "federation-upstream" if upstream else "shovel", session.vhost, name)


@command("list", "leveret shovels -A")
@all_option
def list_shovels(session: Session, all_vhosts: bool) -> None:
    """List shovels."""
    columns: Columns = {
        **{field: field for field in ("name", "state", "node")},
        "from": lambda view: _end(view, "src"),
        "to": lambda view: _end(view, "dest"),
        **{field: field for field in ("forwarded", "reason")},
    }
    session.list_in_vhost("shovels", all_vhosts, columns)


@command("links", "leveret shovels links -A")
@all_option
def links(session: Session, all_vhosts: bool) -> None:
    """List the links of federated exchanges and queues."""
    fields = "type", "upstream", "status", "node", "uri", "forwarded", "error"
    columns: Columns = {"name": lambda view: view[view["type"]], **{field: field for field in fields}}
    session.list_in_vhost("federation-links", all_vhosts, columns)


@command("set", "leveret shovels set out src-uri=amqp:// src-queue=out dest-uri=amqp://me:secret@far dest-queue=in")
@click.argument("name")
@click.argument("definition", nargs=-1, required=True, metavar="KEY=VALUE...", callback=parse_pairs)
@upstream_option
def set_shovel(session: Session, name: str, definition: View, upstream: bool) -> None:
    """Create or replace a shovel. One that is paused stays so."""
    session.api.put(_parameter(session, name, upstream), {"value": definition})
    session.done(f"Set {name}.")


@command("start", "leveret shovels start out")
@click.argument("name")
@upstream_option
def start(session: Session, name: str, upstream: bool) -> None:
    """Start a paused shovel."""
    session.api.put(_switch(session, name, upstream))
    session.done(f"Started {name}.")


@command("pause", "leveret shovels pause out")
@click.argument("name")
@upstream_option
def pause(session: Session, name: str, upstream: bool) -> None:
    """Pause a shovel. Its messages wait at its source."""
    session.api.delete(_switch(session, name, upstream))
    session.done(f"Paused {name}.")


@command("delete", "leveret shovels delete out")
@click.argument("name")
@upstream_option
def delete(session: Session, name: str, upstream: bool) -> None:
    """Delete a shovel."""
    session.api.delete(_parameter(session, name, upstream))
    session.done(f"Deleted {name}.")


shovels = Noun("shovels", [list_shovels, links, set_shovel, start, pause, delete], help="Shovels and federation.")
