"""`leveret nodes`."""

import time
from typing import Final

import click

from leveret.broker.cli.client.api import path
from leveret.broker.cli.client.command import POLL_SECONDS, Noun, Session, command, wait_option, yes_option
from leveret.broker.cli.client.failures import Exit, Failure
from leveret.broker.cli.client.impact import confirm_destruction, warn_of_harm
from leveret.broker.cli.client.output import Columns, View, progress, say, size


def state_of(node: View) -> str:
    if not node["running"]:
        return "down"
    return "cut off" if not node["has_majority"] else "drained" if node["being_drained"] else "running"


NODE_COLUMNS: Final[Columns] = {
    "node": "name",
    "state": state_of,
    "address": "address",
    "leaders": "queue_leaders",
    "replicas": "queue_replicas",
    "connections": "connections",
    "memory": lambda node: size(node.get("mem_used")),
    "disk free": lambda node: size(node.get("disk_free")),
}


def node_columns(nodes: list[View]) -> Columns:
    """Zones and workers show only in a cluster that has some."""
    columns = dict(NODE_COLUMNS)
    if any(node.get("zone") for node in nodes):
        columns["zone"] = "zone"
    if any(len(node.get("workers", ())) > 1 for node in nodes):
        columns["workers"] = lambda node: len(node["workers"])
    return columns


@command("list", "leveret nodes")
def list_nodes(session: Session) -> None:
    """List the cluster's nodes."""
    nodes = session.api.get("nodes")
    session.table(nodes, node_columns(nodes))


@command("drain", "leveret nodes drain n1")
@click.argument("node")
@wait_option
@yes_option
def drain(session: Session, node: str, wait: bool, yes: bool) -> None:
    """Move leaders and clients off a node, for maintenance.

    Its clients' exclusive queues are deleted with their messages, as are the auto-delete queues that only they consume.
    """
    target, total = path("nodes", node, "drain"), 0
    warn_of_harm(session, f"Drain {node}?", target, yes)
    view = session.api.put(target)
    with progress(f"Draining {node}") as report:
        while wait and view["running"] and (left := view["leaders"] + view["connections"]):
            report((total := max(total, left)) - left, total)
            time.sleep(POLL_SECONDS)
            view = session.api.get(target)
            if view["state"] == "in_service":
                raise Failure(f"{node} was put back in service")
    if not view["running"]:
        raise Failure(f"{node} is marked as drained, but does not answer", Exit.UNAVAILABLE)
    session.done(f"{node} is {'drained' if wait else 'draining'}.", view)


@command("resume", "leveret nodes resume n1 && leveret queues rebalance")
@click.argument("node")
def resume(session: Session, node: str) -> None:
    """Put a drained node back in service, or call off its removal."""
    session.done(f"{node} is in service.", session.api.delete(path("nodes", node, "drain")))


@command("remove", "leveret nodes remove n1")
@click.argument("node")
@click.option("--force", is_flag=True, help="Remove a dead node even if queues lose messages by it.")
@wait_option
@yes_option
def remove(session: Session, node: str, force: bool, wait: bool, yes: bool) -> None:
    """Remove a node for good. If it runs, its replicas move off first."""
    if wait and session.api.get("overview", columns="node")["node"] == node:
        raise Failure(f"{node} cannot report its own end: give another node's --url, or --no-wait", Exit.USAGE)
    question = f"Remove {node} for good{', even if confirmed messages are lost' * force}?"
    confirm_destruction(session, question, path("nodes", node), yes)
    view = session.api.delete(path("nodes", node), force=force)
    for queue in view.get("queues_with_losses", ()):
        say(f"Queue {queue['name']} in vhost {queue['vhost']} may have lost messages.")
    if wait and view["state"] != "removed":
        _await_removal(session, node, view["replicas"])
        view = {"name": node, "state": "removed", "queues_with_losses": []}
    session.done(f"{node} is {view['state']}.", view)


def _await_removal(session: Session, node: str, replicas: int) -> None:
    with progress(f"Moving replicas off {node}") as report:
        while view := {each["name"]: each for each in session.api.get("rebalance/queues")["nodes"]}.get(node):
            if view["state"] != "leaving":
                raise Failure(f"the removal of {node} was called off")
            report(replicas - view["replicas"], replicas)
            time.sleep(POLL_SECONDS)


nodes = Noun("nodes", [list_nodes, drain, resume, remove], help="List, drain and remove nodes.")
