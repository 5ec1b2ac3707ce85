"""The commands that run nodes."""

import logging
import os
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from broker.server.secret import load_secret
from broker.server.settings import Settings


def _variable(name: str) -> str:
    return f"LEVERET_{name.upper()}"


def _options() -> list[click.Parameter]:
    return [
        click.Option(
            [f"--{each.name.replace('_', '-')}"],
            type=each.metadata["parse"],
            is_flag=each.metadata["parse"] is bool or None,
            default=each.metadata["default"],
            metavar=each.metadata["metavar"] or None,
            help=each.metadata["help"],
            envvar=_variable(each.name),
            show_default=bool(each.metadata["default"]),
        )
        for each in fields(Settings)
        if not each.metadata.get("secret")
    ]


@click.command(params=_options())
def serve(**values: Any) -> None:
    """Run one node.

    Each option is also a variable, such as LEVERET_DATA_DIR. LEVERET_CLUSTER_SECRET and LEVERET_DEFAULT_PASSWORD are
    variables only.
    """
    from broker.server import run

    for each in fields(Settings):
        if each.metadata.get("secret"):
            values[each.name] = os.environ.get(_variable(each.name), each.metadata["default"])
    try:
        if values["cluster_secret_file"] and not values["cluster_secret"]:
            values["cluster_secret"] = load_secret(values["cluster_secret_file"])
        settings = Settings(**values)
    except ValueError as error:
        raise click.ClickException(str(error)) from None
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)-7s %(message)s", datefmt="%F %T")
    try:
        run.serve(settings)
    except run.StartError as error:
        raise click.ClickException(str(error)) from None


@click.command()
@click.option("--data-dir", type=Path, default="leveret-cluster", show_default=True, help="Holds a folder a node.")
@click.option("--port", type=click.IntRange(1, 45000), default=5672, show_default=True, help="The first AMQP port.")
def cluster(data_dir: Path, port: int) -> None:
    """Run three local nodes until Ctrl-C.

    HTTP ports are 10000 above the AMQP ports, and peer ports 20000 above.
    """
    from broker.cli.local_cluster import run_local_cluster

    run_local_cluster(data_dir, port)
