"""The commands that run nodes."""

import logging
import os
from pathlib import Path

import click

from leveret.broker.cli.client.output import printable
from leveret.broker.server import sources


def _options() -> list[click.Parameter]:
    """They only gather text, which is then parsed as that of variables and files is."""
    return [
        click.Option(
            [f"--{sources.key(name)}"],
            is_flag=about["parse"] is bool or None,
            default=None,
            metavar=about["metavar"] or None,
            help=about["help"] + (f"  [default: {about['default']}]" if about["default"] else ""),
        )
        for name, each in sources.FIELDS.items()
        if not (about := each.metadata).get("secret")
    ]


@click.command(params=_options())
@click.option("--config", type=Path, metavar="FILE", envvar=sources.CONFIG_VARIABLE, help="A TOML file of settings.")
def serve(config: Path | None, **flags: str | bool | None) -> None:
    """Run one node.

    Each option is also a variable, such as LEVERET_DATA_DIR, and a key of the --config file, such as data-dir. A flag
    beats a variable, which beats the file. LEVERET_CLUSTER_SECRET and LEVERET_DEFAULT_PASSWORD have no flags.
    """
    remarks: list[str] = []
    try:
        settings = sources.load(flags, os.environ, config, remarks.append)
    except ValueError as error:
        raise click.ClickException(str(error)) from None

    from leveret.broker.server import logs, run

    logs.configure_logging(settings)
    for remark in remarks:
        logging.getLogger(__name__).warning("%s", printable(remark))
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
    from leveret.broker.cli.local_cluster import run_local_cluster

    run_local_cluster(data_dir, port)
