"""The founders of a queue whose entry names none, as no entry of feature level 1 does.

Applying runs this, so its results must never change.
"""

from collections.abc import Collection, Mapping

from leveret.broker.catalog.model import Node, Queue
from leveret.broker.catalog.placement import Placement
from leveret.raft.names import is_first_worker


def first_founders(
    queue: Queue, nodes: Mapping[str, Node], placement: Placement, origin: str, down: Collection[str]
) -> list[str]:
    count = queue.settings.replicas
    locator = queue.values.get("queue-leader-locator") or queue.values.get("queue-master-locator")
    local = origin if locator in (None, "client-local") else ""
    replicas, leaders = placement.replicas[count > 1].of_node, placement.leaders.of_node

    def load(name: str) -> tuple[bool, bool, int, bool, int, str]:
        return name in down, nodes[name].draining, replicas[name], name != local, leaders[name], name

    def leadership(name: str) -> tuple[bool, bool, bool, int]:
        return name in down, nodes[name].draining, name != local, leaders[name]

    names = list(filter(is_first_worker, nodes))
    ranked = sorted([name for name in names if not nodes[name].leaving] or names, key=load)
    if ranked:
        leader = min(ranked[:count] if local and not locator and count > 1 else ranked, key=leadership)
        ranked.sort(key=lambda name: name != leader)
    return ranked
