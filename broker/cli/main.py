"""The `leveret` command."""

import click

from broker.cli.bench import bench
from broker.cli.recover import recover
from broker.cli.serve import cluster, serve


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="leveret")
def main() -> None:
    """Leveret, a clustered AMQP 0-9-1 message broker."""


main.add_command(serve)
main.add_command(cluster)
main.add_command(recover)
main.add_command(bench)
