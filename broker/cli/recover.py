"""The commands that let a stopped node go on when other nodes are lost for good."""

from pathlib import Path

import click

data_dir_option = click.option(
    "--data-dir",
    type=Path,
    default="leveret-data",
    envvar="LEVERET_DATA_DIR",
    show_default=True,
    help="The stopped node's data.",
)
yes_option = click.option("--yes", is_flag=True, help="Do not ask.")


@click.command()
@data_dir_option
@yes_option
def recover(data_dir: Path, yes: bool) -> None:
    """Let a stopped node go on alone, after a majority is lost for good.

    Confirmed messages may be lost. It says which queues that concerns, and asks first.
    """
    from leveret.broker.catalog.refusals import resource
    from leveret.broker.cluster.losses import printable
    from leveret.broker.server.recovery import Fate, RecoveryError, open_recovery

    try:
        with open_recovery(data_dir) as recovery:
            others = ", ".join(recovery.left_behind) or "its peers"
            click.echo(f"{recovery.node} will go on as a cluster of its own, without {others}.")
            click.echo("What had not reached it is lost, even if confirmed: messages, queues, bindings and users.")
            click.echo("Messages that were acknowledged may be delivered again.\n")
            for queue, fate in sorted(recovery.fates(), key=lambda each: list(Fate).index(each[1])):
                click.echo(f"  {printable(queue.subject)} {fate.value}")
            for vhost, component, name in recovery.links_to_pause:
                subject = printable(resource(component, name, vhost))
                click.echo(f"  {subject} is paused until you start it again")
            click.echo("\nIf a majority can still be brought back, do that instead. Run this on one node only.")
            agreed = yes or click.confirm(f"Give up {others} for good?")
            if agreed:
                recovery.carry_out()
    except RecoveryError as error:
        raise click.ClickException(str(error)) from None
    if not agreed:
        raise click.ClickException("nothing was changed")
    click.echo(f"Done. Start {recovery.node} as before. Other nodes can join it with empty data directories.")


@click.command()
@data_dir_option
@yes_option
def trust(data_dir: Path, yes: bool) -> None:
    """Let a moved or restored node go on without hearing from every other.

    Such a node waits for all its peers, since any of them may hold what it has forgotten. After this, a majority will
    do. That loses nothing if the directory was only moved.
    """
    from leveret.broker.server.recovery import RecoveryError, open_trust

    try:
        with open_trust(data_dir) as carry_out:
            click.echo("The node will go on once it has compared its data with a majority of the cluster.")
            click.echo("If this directory is an older copy, what only the absent nodes still have is given up.")
            agreed = yes or click.confirm("If they can be brought back, do that instead. Go on without them?")
            if agreed:
                carry_out()
    except RecoveryError as error:
        raise click.ClickException(str(error)) from None
    if not agreed:
        raise click.ClickException("nothing was changed")
    click.echo("Done. Start the node as before.")
