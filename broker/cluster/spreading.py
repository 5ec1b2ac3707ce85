"""Works out where replicas and leaders should go, so that every node has its share."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from leveret.broker.catalog.model import Node, Queue


class Move(NamedTuple):
    queue_id: int
    formerly_assigned: tuple[str, ...]
    assigned_nodes: tuple[str, ...]


def plan_moves(queues: Iterable[Queue], nodes: Mapping[str, Node], down: Collection[str]) -> list[Move]:
    """Moves that a queue needs come before those that only even out the load.

    A node that is down keeps its replicas until it is removed. A queue with one replica moves only off a node that
    leaves, since its clients chose where it lives.
    """
    durable = [queue for queue in queues if queue.durable and queue.layout.assigned_nodes]
    open_nodes = [name for name, node in nodes.items() if name not in down and not node.draining]
    assigned_nodes = {queue.id: list(queue.layout.assigned_nodes) for queue in durable}
    replicated = [queue for queue in durable if queue.settings.replicas > 1]
    single = [queue for queue in durable if queue.settings.replicas == 1]
    load: Counter[str] = Counter()
    for kind in (single, replicated):
        load = Counter(name for queue in kind for name in assigned_nodes[queue.id])
        for queue in kind:
            load.subtract(assigned_nodes[queue.id])
            assigned_nodes[queue.id] = _needed_nodes(queue, nodes, down, open_nodes, load)
            load.update(assigned_nodes[queue.id])
    needed = [queue for queue in durable if tuple(assigned_nodes[queue.id]) != queue.layout.assigned_nodes]
    healthy = [queue for queue in replicated if not any(name in down for name in assigned_nodes[queue.id])]
    while sum(_even_out(queue, assigned_nodes[queue.id], open_nodes, load) for queue in healthy):
        pass
    return [
        Move(queue.id, queue.layout.assigned_nodes, tuple(assigned_nodes[queue.id]))
        for queue in dict.fromkeys(needed + healthy)
        if set(assigned_nodes[queue.id]) != set(queue.layout.assigned_nodes)
    ]


def _needed_nodes(
    queue: Queue, nodes: Mapping[str, Node], down: Collection[str], open_nodes: Sequence[str], load: Counter[str]
) -> list[str]:
    layout, wanted = queue.layout, queue.settings.replicas
    assigned_nodes = [
        name
        for name in layout.assigned_nodes
        if not nodes[name].leaving and (name not in down or name in layout.holders or name in layout.kept)
    ]
    if len(assigned_nodes) < wanted:
        spare = [
            name
            for name in open_nodes
            if name not in assigned_nodes and (name not in layout.barred or not assigned_nodes)
        ]
        spare.sort(key=lambda name: (name in layout.barred, name not in layout.holders, load[name]))
        assigned_nodes += spare[: wanted - len(assigned_nodes)]
    elif len(assigned_nodes) > wanted:
        assigned_nodes.sort(key=lambda name: (name not in layout.kept, name not in open_nodes, load[name]))
        del assigned_nodes[wanted:]
    return assigned_nodes or list(layout.assigned_nodes)


def _even_out(queue: Queue, assigned_nodes: list[str], open_nodes: Sequence[str], load: Counter[str]) -> bool:
    givers = [name for name in assigned_nodes if name in open_nodes and name not in queue.layout.kept]
    takers = [name for name in open_nodes if name not in assigned_nodes and name not in queue.layout.barred]
    if not givers or not takers:
        return False
    giver, taker = max(givers, key=load.__getitem__), min(takers, key=load.__getitem__)
    if not _shift(load, giver, taker):
        return False
    assigned_nodes[assigned_nodes.index(giver)] = taker
    return True


def plan_leaders(leaders: Mapping[int, str], candidates: Mapping[int, Sequence[str]]) -> dict[int, str]:
    """By queue, the node that should take over. `candidates` has the nodes that could lead each queue."""
    planned, load = dict(leaders), Counter(leaders.values())

    def improve(queue_id: int) -> bool:
        taker = min(candidates[queue_id], key=load.__getitem__, default=planned[queue_id])
        if shifted := _shift(load, planned[queue_id], taker):
            planned[queue_id] = taker
        return shifted

    while sum(map(improve, leaders)):
        pass
    return {queue_id: node for queue_id, node in planned.items() if node != leaders[queue_id]}


def _shift(load: Counter[str], giver: str, taker: str) -> bool:
    """Each shift lowers the sum of the squared loads, so shifting comes to an end."""
    if load[giver] - load[taker] < 2:
        return False
    load[giver] -= 1
    load[taker] += 1
    return True
