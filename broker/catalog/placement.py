"""Chooses the nodes that found a queue."""

from collections import Counter
from collections.abc import Collection, Mapping

from broker.catalog.model import Founder, Node, Queue


class Placement:
    """Counts what each node was given at founding. Later moves are in the queues' own logs, not here."""

    def __init__(self) -> None:
        self._replicas: Counter[str] = Counter()
        self._leaders: Counter[str] = Counter()

    def count(self, queue: Queue, step: int) -> None:
        if queue.owner is None and queue.founders:
            self._leaders[queue.founders[0].node] += step
            for founder in queue.founders:
                self._replicas[founder.node] += step

    def founders(
        self, queue: Queue, nodes: Mapping[str, Node], origin: str, down: Collection[str]
    ) -> tuple[Founder, ...]:
        """The first is to lead. `origin` is the declaring client's node, if there is one."""

        def load(node: Node) -> tuple[bool, bool, int, int, str]:
            return node.name in down, node.draining, self._replicas[node.name], self._leaders[node.name], node.name

        def leadership(node: Node) -> tuple[bool, bool, int]:
            return node.name in down, node.draining, self._leaders[node.name]

        locator = queue.values.get("queue-leader-locator") or queue.values.get("queue-master-locator", "client-local")
        ranked = sorted(nodes.values(), key=load)
        if queue.owner is not None:
            ranked = [nodes[queue.owner.node]]
        elif locator == "client-local" and origin in nodes and not nodes[origin].draining and origin not in down:
            ranked.sort(key=lambda node: node.name != origin)
        elif ranked:
            leader = min(ranked, key=leadership)
            ranked.sort(key=lambda node: node is not leader)
        return tuple(Founder(node.name, node.directory_id) for node in ranked[: queue.settings.replicas])
