"""`leveret policies`."""

import click

from leveret.broker.cli.client.command import Noun, Session, all_option, command, parse_pairs, yes_option
from leveret.broker.cli.client.impact import warn_of_harm

operator_option = click.option(
    "--operator",
    "kind",
    is_flag=True,
    callback=lambda _, __, is_set: "operator-policies" if is_set else "policies",
    help="Operator policies, which cap the others.",
)


@command("list", "leveret policies -A")
@all_option
@operator_option
def list_policies(session: Session, all_vhosts: bool, kind: str) -> None:
    """List policies."""
    fields = "name", "pattern", "apply-to", "priority", "definition"
    session.list_in_vhost(kind, all_vhosts, {field: field for field in fields})


@command("set", "leveret policies set capped '^orders' max-length=10000 overflow=reject-publish --apply-to queues")
@click.argument("name")
@click.argument("pattern")
@click.argument("definition", nargs=-1, required=True, metavar="KEY=VALUE...", callback=parse_pairs)
@click.option("--apply-to", help="all, exchanges, queues, classic_queues, quorum_queues or streams.")
@click.option("--priority", type=int, default=0, help="Of the policies that match, the highest applies.")
@operator_option
@yes_option
def set_policy(session: Session, name: str, apply_to: str | None, kind: str, yes: bool, **rule: object) -> None:
    """Create or replace a policy. Its limits apply at once, also to messages that are waiting."""
    rule["apply-to"] = apply_to or ("all" if kind == "policies" else "queues")
    warn_of_harm(session, f"Set {name}?", session.path(kind, name), yes, rule)
    session.api.put(session.path(kind, name), rule)
    session.done(f"Set {name}.")


@command("delete", "leveret policies delete capped")
@click.argument("name")
@operator_option
@yes_option
def delete(session: Session, name: str, kind: str, yes: bool) -> None:
    """Delete a policy."""
    warn_of_harm(session, f"Delete {name}?", session.path(kind, name), yes)
    session.api.delete(session.path(kind, name))
    session.done(f"Deleted {name}.")


policies = Noun("policies", [list_policies, set_policy, delete], help="List, set and delete policies.")
