"""The `leveret` command."""

from importlib import import_module
from typing import Final

import click

COMMANDS: Final = {  # With the module of each.
    "audit": "client.history",
    "backup": "client.backup",
    "bench": "bench",
    "bindings": "client.routing",
    "cluster": "serve",
    "connections": "client.connections",
    "consume": "client.consuming",
    "definitions": "client.definitions",
    "exchanges": "client.routing",
    "migrate": "client.migration.command",
    "nodes": "client.nodes",
    "policies": "client.policies",
    "publish": "client.publishing",
    "queues": "client.queues",
    "recover": "recover",
    "reset-admin": "reset_admin",
    "restore": "client.restore",
    "serve": "serve",
    "shovels": "client.shovels",
    "status": "client.status",
    "stream": "client.streams",
    "trust": "recover",
    "users": "client.users",
    "vhosts": "client.vhosts",
    "why": "client.history",
}


class Commands(click.Group):
    """Imports only the command that is run, so that a client starts without the server."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"leveret.broker.cli.{COMMANDS[name]}"), name.replace("-", "_"))
        return command


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="leveret")
def main() -> None:
    """Leveret, a clustered message broker.

    Options follow the command. Set LEVERET_URL, LEVERET_USER and LEVERET_PASSWORD to reach a node elsewhere.

    \b
    Examples:
      leveret serve
      leveret queues declare orders
      seq 3 | leveret publish orders
      leveret consume orders
    """
