"""`leveret status`."""

import sys
from typing import Final

import click

from leveret.broker.cli.client.command import Session, command
from leveret.broker.cli.client.failures import Exit
from leveret.broker.cli.client.nodes import NODE_COLUMNS, state_of
from leveret.broker.cli.client.output import View, print_json, print_table, printable

RISKS: Final = frozenset({"no_majority", "no_leader", "replica_missing", "replica_lagging"})  # The rest may be meant.
QUEUES_SHOWN_MAX: Final = 20
_QUEUE_FIELDS: Final = ("vhost", "name", "state", "online", "concerns")


def problems_of(overview: View, nodes: list[View], at_risk: list[View]) -> list[str]:
    problems = [f"{node['name']} is {state_of(node)}" for node in nodes if state_of(node) in ("down", "cut off")]
    problems += [f"{node['name']} does not reach {other}" for node in nodes for other in node["partitions"]]
    problems += [
        f"{each['node']} is short of {each['resource']}, which blocks publishers" for each in overview["alarms"]
    ]
    return problems + [f"queues at risk: {len(at_risk)}"] * bool(at_risk)


@command("status", "leveret status", "leveret status --json | jq .problems")
def status(session: Session) -> None:
    """Show nodes, alarms and queues at risk.

    It exits with 6 if a node is down or cut off, an alarm is raised, or a queue lacks a leader or a replica.
    """
    overview, nodes = session.api.get("overview"), session.api.get("nodes")
    concerning = session.api.get("queues", concerns=True, columns=",".join(_QUEUE_FIELDS))
    at_risk = [queue for queue in concerning if RISKS.intersection(queue["concerns"])]
    others = [queue for queue in concerning if RISKS.isdisjoint(queue["concerns"])]
    problems = problems_of(overview, nodes, at_risk)
    if session.as_json:
        view = {"healthy": not problems, "problems": problems, "alarms": overview["alarms"], "nodes": nodes}
        view["feature_level"] = _feature_level(overview)
        print_json(view | {"queues_at_risk": at_risk, "queues_with_other_concerns": others})
    else:
        _print(overview, nodes, problems, at_risk + others)
    if problems:
        sys.exit(Exit.UNHEALTHY)


def _feature_level(overview: View) -> View:
    """A node of the first release names none."""
    level: View = overview.get("feature_level", {"level": 1, "latest": 1, "held_back_by": {}})
    return level


def _print(overview: View, nodes: list[View], problems: list[str], queues: list[View]) -> None:
    verdict = f"{printable(overview['cluster_name'])} is {'not healthy' if problems else 'healthy'}"
    click.secho(verdict, fg="red" if problems else "green", bold=True)
    for problem in problems:
        click.echo(f"  {printable(problem)}")
    totals = overview["object_totals"] | {"messages": overview["queue_totals"]["messages"]}
    click.echo(", ".join(f"{name}: {totals[name]:,}" for name in ("queues", "messages", "connections", "consumers")))
    level = _feature_level(overview)
    holdouts = " and ".join(f"{name} {reason}" for name, reason in level["held_back_by"].items())
    click.echo(printable(f"feature level: {level['level']}" + (f", while {holdouts}" if holdouts else "")))
    click.echo()
    print_table(nodes, NODE_COLUMNS)
    if queues:
        click.echo()
        print_table(queues[:QUEUES_SHOWN_MAX], {field: field for field in _QUEUE_FIELDS})
    if len(queues) > QUEUES_SHOWN_MAX:
        click.echo(f"and {len(queues) - QUEUES_SHOWN_MAX:,} more: leveret queues -A --concerns")
