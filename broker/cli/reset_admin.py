"""The command that lets the owner of a data directory back in."""

import time
from pathlib import Path
from typing import Final

import click

from leveret.broker.cli.client.users import new_password

WAIT_SECONDS: Final = 10


@click.command("reset-admin")
@click.argument("name")
@click.option(
    "--data-dir", type=Path, default="leveret-data", envvar="LEVERET_DATA_DIR", show_default=True, help="Any node's."
)
@click.option("--wait/--no-wait", default=True, help="Whether to stay until the node has done it.")
def reset_admin(name: str, data_dir: Path, wait: bool) -> None:
    """Make a user an administrator with a new password, without logging in.

    Run it on a node's machine, whether or not the node is running. The user is created if need be. The password is
    asked for, or read from standard input.
    """
    from leveret.broker.message.errors import BrokerError
    from leveret.broker.server.admin_reset import leave_request

    try:
        request = leave_request(data_dir, name, new_password())
    except FileNotFoundError:
        raise click.ClickException(f"{data_dir} holds no node's data: give its directory as --data-dir") from None
    except OSError as error:
        raise click.ClickException(f"cannot write to {data_dir} ({error.strerror})") from None
    except BrokerError as error:
        raise click.ClickException(error.detail) from None
    deadline = time.monotonic() + WAIT_SECONDS * wait
    while request.exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    if request.exists():
        click.echo(f"It takes effect once the node runs and reaches a majority. To withdraw it, delete {request}.")
    else:
        click.echo(f"{name} is an administrator, with the new password.")
