"""Chooses the nodes that found a queue."""

from collections import Counter
from collections.abc import Collection, Mapping

from leveret.broker.catalog.model import Founder, Node, Queue


class Placement:
    """Counts what each node is given. Queues with one replica are counted apart, since they are not moved about."""

    def __init__(self) -> None:
        self.held: Counter[str] = Counter()  # The durable queues that each node has, or may have, a replica of.
        self._replicas: Counter[tuple[str, bool]] = Counter()  # By node, and whether the queue has others.
        self._leaders: Counter[str] = Counter()

    def count(self, queue: Queue, step: int) -> None:
        assigned_nodes = queue.layout.assigned_nodes
        if queue.owner is None and assigned_nodes:
            self._leaders[assigned_nodes[0]] += step
            for name in assigned_nodes:
                self._replicas[name, len(assigned_nodes) > 1] += step
        if queue.durable:
            for name in queue.layout.involved:
                self.held[name] += step

    def founders(
        self, queue: Queue, nodes: Mapping[str, Node], origin: str, down: Collection[str]
    ) -> tuple[Founder, ...]:
        """The first is to lead. `origin` is the declaring client's node, if there is one.

        Unless a locator says otherwise, that node leads, but takes no more than its share of replicated queues.
        """
        count = queue.settings.replicas
        locator = queue.values.get("queue-leader-locator") or queue.values.get("queue-master-locator")
        local = origin if locator in (None, "client-local") else ""

        def load(node: Node) -> tuple[bool, bool, int, bool, int, str]:
            name = node.name
            return (
                name in down,
                node.draining,
                self._replicas[name, count > 1],
                name != local,
                self._leaders[name],
                name,
            )

        def leadership(node: Node) -> tuple[bool, bool, bool, int]:
            return node.name in down, node.draining, node.name != local, self._leaders[node.name]

        ranked = sorted([node for node in nodes.values() if not node.leaving] or nodes.values(), key=load)
        if queue.owner is not None:
            ranked = [nodes[queue.owner.node]]
        elif ranked:
            leader = min(ranked[:count] if local and not locator and count > 1 else ranked, key=leadership)
            ranked.sort(key=lambda node: node is not leader)
        return tuple(Founder(node.name, node.directory_id) for node in ranked[:count])
