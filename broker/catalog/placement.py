"""Where replicas go. `pick` is the one rule, for new queues and for moves alike. Only proposers use it."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from leveret.broker.catalog.model import Node, Queue
from leveret.raft.names import node_of

Rank = Callable[[str], Any]


class Load:
    """A count for each worker, and the sum for each node."""

    def __init__(self, workers: Iterable[str] = ()) -> None:
        self.of_worker: Counter[str] = Counter()
        self.of_node: Counter[str] = Counter()
        self.add(workers)

    def add(self, workers: Iterable[str], step: int = 1) -> None:
        for name in workers:
            self.of_worker[name] += step
            self.of_node[node_of(name)] += step

    def of(self, worker: str) -> tuple[int, int]:
        return self.of_node[node_of(worker)], self.of_worker[worker]

    def shift(self, giver: str, taker: str) -> None:
        self.add((giver,), -1)
        self.add((taker,))


class Placement:
    """Counts what each worker is given. Queues with one replica are counted apart, since they stay on their node."""

    def __init__(self) -> None:
        self.held: Counter[str] = Counter()  # The durable queues that each has, or may have, a replica of.
        self.replicas = {False: Load(), True: Load()}  # By whether the queue has others.
        self.leaders = Load()

    def count(self, queue: Queue, step: int) -> None:
        if queue.owner is None:
            self.count_assigned(queue.layout.assigned_nodes, step)
        if queue.durable:
            for name in queue.layout.involved:
                self.held[name] += step

    def count_assigned(self, assigned: Sequence[str], step: int) -> None:
        self.leaders.add(assigned[:1], step)
        self.replicas[len(assigned) > 1].add(assigned, step)


def zone_of(worker: str, nodes: Mapping[str, Node]) -> str:
    """Empty if its node names none, or is gone."""
    node = nodes.get(node_of(worker))
    return node.zone if node else ""


def crowding(worker: str, others: Iterable[str], nodes: Mapping[str, Node]) -> int:
    """How many of the others share its zone. A node that names none shares it with nobody."""
    zone = zone_of(worker, nodes)
    return sum(zone_of(other, nodes) == zone for other in others) if zone else 0


def pick(
    nodes: Mapping[str, Node], chosen: Iterable[str], candidates: Iterable[str], count: int, need: Rank, wish: Rank
) -> list[str]:
    """Adds to the chosen workers until there are `count`, or no node is left: none gets two replicas.

    The lowest `need` wins, then the zone with the fewest replicas, then the lowest `wish`.
    """
    picked, left = list(chosen), list(candidates)
    while len(picked) < count:
        taken = set(map(node_of, picked))
        left = [name for name in left if node_of(name) not in taken]
        if not left:
            break
        picked.append(min(left, key=lambda name: (need(name), crowding(name, picked, nodes), wish(name))))
    return picked


def critical_zones(voters: Sequence[str], nodes: Mapping[str, Node]) -> list[str]:
    """The zones whose loss would leave these voters without a majority."""
    zones = Counter(zone_of(voter, nodes) for voter in voters)
    return sorted(zone for zone, count in zones.items() if zone and 2 * count >= len(voters))
