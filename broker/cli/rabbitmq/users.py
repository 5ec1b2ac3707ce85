"""Users, vhosts, permissions and limits."""

import sys
from typing import Final

import click

from leveret.broker.cli.client.api import path, present
from leveret.broker.cli.client.failures import Exit, Failure
from leveret.broker.cli.client.output import View
from leveret.broker.cli.rabbitmq.shell import Code, Shell, VerbError, compact, if_missing, parse_json, verb

ACTIONS: Final = ("configure", "write", "read")
TOPIC_FIELDS: Final = ("exchange", "write", "read")


def _user(shell: Shell, name: str) -> View:
    with if_missing(f'User "{name}" does not exist', Code.NO_USER):
        user: View = shell.api.get(path("users", name))
    return user


def _password(given: str | None) -> str:
    if given is not None:
        return given
    text: str = click.prompt("Password", hide_input=True, err=True) if sys.stdin.isatty() else sys.stdin.readline()
    if not text.strip():
        raise VerbError("Password is not provided via argument or stdin", Code.DATA)
    return text.strip()


@verb()
def add_user(shell: Shell, name: str, password: str | None = None, *, pre_hashed_password: bool = False) -> None:
    shell.announce(f'Adding user "{name}" ...')
    existing = None
    with if_missing():
        existing = shell.api.get(path("users", name))
    if existing:
        raise VerbError(f'User "{name}" already exists', Code.SOFTWARE)
    field = "password_hash" if pre_hashed_password else "password"
    shell.api.put(path("users", name), {field: _password(password), "tags": []})
    shell.announce(
        "Done. Don't forget to grant the user permissions to some virtual hosts! "
        "See 'rabbitmqctl help set_permissions' to learn more."
    )


@verb()
def delete_user(shell: Shell, name: str) -> None:
    shell.announce(f'Deleting user "{name}" ...')
    with if_missing():
        shell.api.delete(path("users", name))


@verb()
def change_password(shell: Shell, name: str, password: str | None = None) -> None:
    shell.announce(f'Changing password for user "{name}" ...')
    shell.api.put(path("users", name), {"tags": _user(shell, name)["tags"], "password": _password(password)})


@verb()
def clear_password(shell: Shell, name: str) -> None:
    shell.announce(f'Clearing password for user "{name}" ...')
    shell.api.put(path("users", name), {"tags": _user(shell, name)["tags"], "password_hash": ""})


@verb()
def authenticate_user(shell: Shell, name: str, password: str | None = None) -> None:
    shell.announce(f'Authenticating user "{name}" ...')
    try:
        shell.api.post("control/authenticate", {"username": name, "password": _password(password)})
    except Failure as failure:
        if failure.code is Exit.DENIED:
            raise VerbError(f'failed to authenticate user "{name}": {failure.message}', Code.DATA) from None
        raise
    shell.succeed("Success")


@verb()
def set_user_tags(shell: Shell, name: str, *tags: str) -> None:
    shell.announce(f'Setting tags for user "{name}" to [{", ".join(tags)}] ...')
    _user(shell, name)
    shell.api.put(path("users", name), {"tags": tags})


@verb()
def list_users(shell: Shell) -> None:
    shell.announce("Listing users ...")
    shell.table(({"user": each["name"], **each} for each in shell.api.get("users")), ("user", "tags"))


# Vhosts


@verb("update_vhost_metadata")
def add_vhost(
    shell: Shell,
    name: str,
    *,
    description: str | None = None,
    tags: str | None = None,
    default_queue_type: str | None = None,
) -> None:
    if shell.verb == "add_vhost":
        shell.announce(f'Adding vhost "{name}" ...')
    else:
        shell.announce(f'Updating metadata of vhost "{name}" ...')
        shell.api.get(path("vhosts", name))
    metadata = {"description": description, "tags": tags, "default_queue_type": default_queue_type}
    shell.api.put(path("vhosts", name), present(metadata))


@verb("trace_off")
def trace_on(shell: Shell) -> None:
    is_on = shell.verb == "trace_on"
    shell.announce(f'{"Starting" if is_on else "Stopping"} tracing for vhost "{shell.vhost}" ...')
    shell.api.get(path("vhosts", shell.vhost))
    shell.api.put(path("vhosts", shell.vhost), {"tracing": is_on})


@verb()
def delete_vhost(shell: Shell, name: str) -> None:
    with if_missing(f"Virtual host '{name}' does not exist", Code.DATA):
        shell.announce(f'Deleting vhost "{name}" ...')
        shell.api.delete(path("vhosts", name))


# Permissions


@verb()
def set_permissions(shell: Shell, name: str, configure: str, write: str, read: str) -> None:
    shell.announce(f'Setting permissions for user "{name}" in vhost "{shell.vhost}" ...')
    _user(shell, name)
    shell.api.put(shell.path("permissions", name), {"configure": configure, "write": write, "read": read})


@verb()
def set_permissions_globally(shell: Shell, name: str, configure: str, write: str, read: str) -> None:
    shell.announce(f'Setting permissions for user "{name}" in all virtual hosts ...')
    _user(shell, name)
    for vhost in shell.api.get("vhosts", columns="name"):
        shell.api.put(path("permissions", vhost["name"], name), {"configure": configure, "write": write, "read": read})


@verb()
def set_topic_permissions(shell: Shell, name: str, exchange: str, write: str, read: str) -> None:
    shell.announce(f'Setting topic permissions on "{exchange}" for user "{name}" in vhost "{shell.vhost}" ...')
    _user(shell, name)
    shell.api.put(shell.path("topic-permissions", name), {"exchange": exchange, "write": write, "read": read})


def _clear(shell: Shell, kind: str, name: str, *more: str) -> None:
    shell.announce(f'Clearing {kind.replace("-", " ")} for user "{name}" in vhost "{shell.vhost}" ...')
    _user(shell, name)
    shell.api.get(path("vhosts", shell.vhost))
    with if_missing():
        shell.api.delete(shell.path(kind, name, *more))


@verb()
def clear_permissions(shell: Shell, name: str) -> None:
    _clear(shell, "permissions", name)


@verb()
def clear_topic_permissions(shell: Shell, name: str, exchange: str | None = None) -> None:
    _clear(shell, "topic-permissions", name, *([] if exchange is None else [exchange]))


@verb("list_topic_permissions")
def list_permissions(shell: Shell) -> None:
    kind, fields = ("topic-permissions", TOPIC_FIELDS) if "topic" in shell.verb else ("permissions", ACTIONS)
    shell.announce(f'Listing {kind.replace("-", " ")} for vhost "{shell.vhost}" ...')
    shell.table(shell.api.get(shell.path("vhosts", kind)), ("user", *fields))


@verb("list_user_topic_permissions")
def list_user_permissions(shell: Shell, name: str) -> None:
    kind, fields = ("topic-permissions", TOPIC_FIELDS) if "topic" in shell.verb else ("permissions", ACTIONS)
    shell.announce(f'Listing {kind.replace("-", " ")} for user "{name}" ...')
    _user(shell, name)
    shell.has_headers &= kind == "permissions"  # As in RabbitMQ.
    shell.table(shell.api.get(path("users", name, kind)), ("vhost", *fields))


# Limits


def _limits(shell: Shell, kind: str, name: str) -> View:
    return next((dict(each["value"]) for each in shell.api.get(path(kind, name))), {})


def _set_limits(shell: Shell, kind: str, name: str, definition: str) -> None:
    """They take the place of all that were set."""
    limits = parse_json(definition)
    if not isinstance(limits, dict):
        raise VerbError('the limits must be an object, such as {"max-connections": 10}')
    for limit, value in limits.items():
        shell.api.put(path(kind, name, limit), {"value": value})
    for limit in _limits(shell, kind, name).keys() - limits.keys():
        shell.api.delete(path(kind, name, limit))


@verb()
def set_vhost_limits(shell: Shell, definition: str) -> None:
    shell.announce(f'Setting vhost limits to "{definition}" for vhost "{shell.vhost}" ...')
    _set_limits(shell, "vhost-limits", shell.vhost, definition)


@verb()
def clear_vhost_limits(shell: Shell) -> None:
    shell.announce(f'Clearing vhost "{shell.vhost}" limits ...')
    _set_limits(shell, "vhost-limits", shell.vhost, "{}")


@verb()
def list_vhost_limits(shell: Shell) -> None:
    shell.announce(f'Listing limits for vhost "{shell.vhost}" ...')
    shell.print(compact(_limits(shell, "vhost-limits", shell.vhost)))


@verb()
def set_user_limits(shell: Shell, name: str, definition: str) -> None:
    shell.announce(f'Setting user limits to "{definition}" for user "{name}" ...')
    _set_limits(shell, "user-limits", _user(shell, name)["name"], definition)


@verb()
def clear_user_limits(shell: Shell, name: str, limit: str) -> None:
    what = "all limits" if limit == "all" else f'"{limit}" limit'
    shell.announce(f'Clearing {what} for user "{name}" ...')
    for each in _user(shell, name)["limits"] if limit == "all" else [limit]:
        shell.api.delete(path("user-limits", name, each))


@verb()
def list_user_limits(shell: Shell, *, user: str = "guest") -> None:
    shell.announce(f'Listing limits for user "{user}" ...')
    shell.print(compact(_user(shell, user)["limits"]))
