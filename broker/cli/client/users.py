"""`leveret users`."""

import sys

import click

from leveret.broker.cli.client.api import path, present
from leveret.broker.cli.client.command import Noun, Session, command, confirm, parse_pairs, set_limits, yes_option
from leveret.broker.cli.client.failures import Exit, Failure
from leveret.broker.cli.client.impact import confirm_destruction, warn_of_harm
from leveret.broker.cli.client.output import View, say

TAGS = click.Choice(["management", "policymaker", "monitoring", "administrator", "impersonator"])


def new_password() -> str:
    if sys.stdin.isatty():
        return str(click.prompt("New password", hide_input=True, confirmation_prompt=True, err=True))
    if password := sys.stdin.buffer.readline().rstrip(b"\r\n"):
        return password.decode(errors="surrogateescape")
    raise Failure("give the new password on standard input", Exit.USAGE)


def _users(session: Session) -> list[View]:
    """Without their password hashes."""
    return list(session.api.get("users", columns="name,tags,limits"))


def _user(session: Session, name: str) -> View:
    """From the list, since `users/without-permissions` is not the user of that name."""
    for user in _users(session):
        if user["name"] == name:
            return user
    raise Failure(f"no user '{name}'", Exit.NOT_FOUND)


@command("list", "leveret users")
def list_users(session: Session) -> None:
    """List users."""
    session.table(_users(session), {field: field for field in ("name", "tags", "limits")})


@command("add", "leveret users add billing", "leveret users add admin --tag administrator < password.txt")
@click.argument("name")
@click.option("--tag", "tags", type=TAGS, multiple=True, help="May be repeated.")
@click.option("--no-password", is_flag=True, help="For a user who logs in with a certificate.")
def add(session: Session, name: str, tags: tuple[str, ...], no_password: bool) -> None:
    """Create a user. The password is asked for, or read from standard input."""
    if any(user["name"] == name for user in _users(session)):
        raise Failure(f"user {name} exists already; see set-password and set-tags")
    session.api.put(path("users", name), {"tags": tags, "password": "" if no_password else new_password()})
    session.done(f"Added {name}, with no permissions yet: see `leveret users grant`.")


@command("set-password", "leveret users set-password billing")
@click.argument("name")
def set_password(session: Session, name: str) -> None:
    """Change a password. It is asked for, or read from standard input."""
    tags = _user(session, name)["tags"]
    session.api.put(path("users", name), {"tags": tags, "password": new_password()})
    session.done(f"Changed the password of {name}.")


@command("set-tags", "leveret users set-tags grafana monitoring")
@click.argument("name")
@click.argument("tags", type=TAGS, nargs=-1, metavar="[TAG]...")
def set_tags(session: Session, name: str, tags: tuple[str, ...]) -> None:
    """Replace a user's tags."""
    _user(session, name)  # Or the node would complain of a new user's missing password.
    session.api.put(path("users", name), {"tags": tags})
    session.done(f"Set the tags of {name}.")


@command("set-limits", "leveret users set-limits billing max-connections=20 max-channels=-1")
@click.argument("name")
@click.argument("limits", nargs=-1, required=True, metavar="LIMIT=NUMBER...", callback=parse_pairs)
def set_user_limits(session: Session, name: str, limits: View) -> None:
    """Set max-connections or max-channels. -1 lifts a limit."""
    set_limits(session, "user-limits", name, limits)


@command("delete", "leveret users delete guest")
@click.argument("name")
@yes_option
def delete(session: Session, name: str, yes: bool) -> None:
    """Delete a user."""
    confirm_destruction(session, f"Delete user {name}?", path("users", name), yes)
    session.api.delete(path("users", name))
    session.done(f"Deleted {name}.")


@command("permissions", "leveret users permissions", "leveret users permissions billing")
@click.argument("name", required=False)
def permissions(session: Session, name: str | None) -> None:
    """List permissions in every vhost, those on topics included."""
    owner = () if name is None else ("users", name)
    views = [view for kind in ("permissions", "topic-permissions") for view in session.api.get(path(*owner, kind))]
    session.table(views, {field: field for field in ("user", "vhost", "configure", "write", "read", "exchange")})


@command(
    "grant",
    "leveret users grant billing --vhost shop --all '.*'",
    "leveret users grant audit --read '^audit\\.'",
    "leveret users grant billing --topic amq.topic --write '^invoice\\.'",
)
@click.argument("name")
@click.option("--configure", metavar="PATTERN", help="What the user may declare and delete.")
@click.option("--write", metavar="PATTERN", help="What the user may publish to.")
@click.option("--read", metavar="PATTERN", help="What the user may consume from.")
@click.option("--all", "rest", metavar="PATTERN", help="For each of the three that is not given.")
@click.option("--topic", metavar="EXCHANGE", help="The patterns are for routing keys on this topic exchange.")
@yes_option
def grant(session: Session, name: str, rest: str | None, topic: str | None, yes: bool, **patterns: str | None) -> None:
    """Replace a user's permissions in the vhost. What is not given is not allowed."""
    given = present(patterns)
    if not given and rest is None:
        raise click.UsageError("give --all, --configure, --write or --read")
    if topic is not None and "configure" in given:
        raise click.UsageError("a permission on a topic has only --write and --read")
    target = session.path("permissions", name) if topic is None else session.path("topic-permissions", name, topic)
    wanted = dict.fromkeys(patterns, rest or "") | given
    for old in [] if yes else session.api.get(path("users", name, "topic-permissions" if topic else "permissions")):
        rights = {right: old[right] for right in wanted if right in old}
        if (old["vhost"], old.get("exchange")) == (session.vhost, topic) and not rights.items() <= wanted.items():
            say(f"This replaces {' '.join(f'{right}={pattern!r}' for right, pattern in rights.items())}.")
            confirm("Replace it?", yes=not sys.stdin.isatty())
    session.api.put(target, wanted)
    session.done(f"Set the permissions of {name} in {session.vhost}.")


@command("revoke", "leveret users revoke billing --vhost shop")
@click.argument("name")
@click.option("--topic", metavar="EXCHANGE", help="Only lift the restriction of routing keys on this exchange.")
@yes_option
def revoke(session: Session, name: str, topic: str | None, yes: bool) -> None:
    """Take away a user's permissions in the vhost, which closes their connections to it."""
    target = session.path("permissions", name) if topic is None else session.path("topic-permissions", name, topic)
    if topic is None:
        warn_of_harm(session, "Revoke?", target, yes)
    session.api.delete(target)
    session.done(f"Removed those permissions of {name} in {session.vhost}.")


users = Noun(
    "users",
    [list_users, add, set_password, set_tags, set_user_limits, delete, permissions, grant, revoke],
    help="Manage users, their permissions and their limits.",
)
