"""`leveret status`."""

import sys
from typing import Final

import click

from leveret.broker.cli.client.command import Session, command
from leveret.broker.cli.client.failures import Exit
from leveret.broker.cli.client.nodes import node_columns, state_of
from leveret.broker.cli.client.output import View, print_json, print_table, printable

RISKS: Final = frozenset({"no_majority", "no_leader", "replica_missing", "replica_lagging"})  # The rest may be meant.
QUEUES_SHOWN_MAX: Final = 20
ZONE_QUEUES_SHOWN_MAX: Final = 5
_QUEUE_FIELDS: Final = ("vhost", "name", "state", "online", "concerns")
_ZONE_FIELD: Final = "critical_zones"


def problems_of(overview: View, nodes: list[View], at_risk: list[View]) -> list[str]:
    problems = [f"{node['name']} is {state_of(node)}" for node in nodes if state_of(node) in ("down", "cut off")]
    problems += [
        f"worker {worker['index']} of {node['name']} is down"
        for node in nodes
        for worker in node.get("workers", ())
        if node["running"] and not worker["running"]
    ]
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
    concerning = session.api.get("queues", concerns=True, columns=",".join((*_QUEUE_FIELDS, _ZONE_FIELD)))
    at_risk = [queue for queue in concerning if RISKS.intersection(queue["concerns"])]
    others = [queue for queue in concerning if RISKS.isdisjoint(queue["concerns"])]
    problems = problems_of(overview, nodes, at_risk)
    if session.as_json:
        view = {"healthy": not problems, "problems": problems, "alarms": overview["alarms"], "nodes": nodes}
        view["feature_level"], view["zone_losses"] = _feature_level(overview), _zone_losses(overview, concerning)
        print_json(view | {"queues_at_risk": at_risk, "queues_with_other_concerns": others})
    else:
        _print(overview, nodes, problems, at_risk + others)
    if problems:
        sys.exit(Exit.UNHEALTHY)


def _zone_losses(overview: View, queues: list[View]) -> list[View]:
    """For each zone whose loss would stop something, what that is."""
    stopped: dict[str, list[View]] = {zone: [] for zone in overview.get(_ZONE_FIELD, ())}
    for queue in queues:
        for zone in queue.get(_ZONE_FIELD, ()):
            stopped.setdefault(zone, []).append({"vhost": queue["vhost"], "name": queue["name"]})
    return [
        {"zone": zone, "stops_cluster": zone in overview.get(_ZONE_FIELD, ()), "queues": its}
        for zone, its in sorted(stopped.items())
    ]


def _print_zone_loss(loss: View) -> None:
    if loss["stops_cluster"]:
        click.echo(f"losing zone {loss['zone']} would stop the cluster, as it has half of the nodes or more")
    if queues := loss["queues"]:
        names = ", ".join(queue["name"] for queue in queues[:ZONE_QUEUES_SHOWN_MAX])
        more = len(queues) - ZONE_QUEUES_SHOWN_MAX
        rest = f" and {more:,} more: leveret status --json" if more > 0 else ""
        click.echo(printable(f"would not survive the loss of zone {loss['zone']}: {names}{rest}"))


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
    for loss in _zone_losses(overview, queues):
        _print_zone_loss(loss)
    click.echo()
    print_table(nodes, node_columns(nodes))
    if queues:
        click.echo()
        print_table(queues[:QUEUES_SHOWN_MAX], {field: field for field in _QUEUE_FIELDS})
    if len(queues) > QUEUES_SHOWN_MAX:
        click.echo(f"and {len(queues) - QUEUES_SHOWN_MAX:,} more: leveret queues -A --concerns")
