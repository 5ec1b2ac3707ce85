"""Works out where replicas and leaders should move, so that zones differ, and every node and worker has its share."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Final, NamedTuple

from leveret.broker.catalog.model import Layout, Node, Queue
from leveret.broker.catalog.placement import Load, crowding, pick
from leveret.raft.names import is_first_worker, node_of

SHIFTS_MAX: Final = 4096  # In one plan, so that making it never stalls the node. The next goes on from there.


class Move(NamedTuple):
    queue_id: int
    formerly_assigned: tuple[str, ...]
    assigned_nodes: tuple[str, ...]


def plan_moves(queues: Iterable[Queue], nodes: Mapping[str, Node], down: Collection[str]) -> list[Move]:
    """Moves that a queue needs come before those that only improve matters.

    A node that is down keeps its replicas until it is removed. A queue with one replica moves off its node only if that
    leaves, since its clients chose where it lives.
    """
    durable = [queue for queue in queues if queue.durable and queue.layout.assigned_nodes]
    has_peers = sum(map(is_first_worker, nodes)) > 1
    needed, improved = list[Move](), list[Move]()
    for is_replicated in (False, True):
        kind = [queue for queue in durable if (has_peers and queue.settings.replicas > 1) == is_replicated]
        plan = _Plan(kind, nodes, down)
        changed = set(filter(plan.fill_gaps, kind))
        healthy = [queue for queue in kind if not any(name in down for name in plan.assigned[queue])]
        if is_replicated:
            plan.repeat(plan.shift_to_another_node, healthy)
        if not all(map(is_first_worker, nodes)):
            plan.repeat(plan.shift_within_node, healthy)
        for queue, assigned in plan.assigned.items():
            if set(assigned) != set(before := queue.layout.assigned_nodes):
                (needed if queue in changed else improved).append(Move(queue.id, before, assigned))
    return needed + improved


class _Plan:
    """For queues whose load is weighed together."""

    def __init__(self, queues: list[Queue], nodes: Mapping[str, Node], down: Collection[str]) -> None:
        self.assigned = {queue: queue.layout.assigned_nodes for queue in queues}
        self._nodes = nodes
        self._down = down
        self._open = [name for name, node in nodes.items() if name not in down and not node.draining]
        self._node_count = len({node_of(name) for name, node in nodes.items() if not node.leaving})
        self._load = Load(name for assigned in self.assigned.values() for name in assigned)
        self._shifts_left = SHIFTS_MAX

    def fill_gaps(self, queue: Queue) -> bool:
        """Replaces the replicas that leave, and grows or shrinks to the number wanted. Says if anything changed."""
        layout, nodes, load = queue.layout, self._nodes, self._load
        wanted = min(queue.settings.replicas, self._node_count)
        staying = [
            name
            for name in layout.assigned_nodes
            if not nodes[name].leaving
            and (name not in self._down or name in layout.holders or node_of(name) in layout.kept)
        ]
        if len(staying) == len(layout.assigned_nodes) == wanted:
            return False
        holding = set(map(node_of, layout.holders))

        def is_barred(name: str) -> bool:
            return node_of(name) in layout.barred

        def cost(name: str) -> tuple[object, ...]:
            return name not in layout.holders, node_of(name) not in holding, load.of(name)

        def dispensability(name: str) -> tuple[bool, bool]:
            return node_of(name) not in layout.kept, name not in self._open

        load.add(layout.assigned_nodes, -1)
        if len(staying) > wanted:
            chosen = pick(nodes, (), staying, wanted, dispensability, load.of)
        else:
            spare = [name for name in self._open if not (staying and is_barred(name))]
            chosen = pick(nodes, staying, spare, wanted, is_barred, cost)
        self.assigned[queue] = tuple(chosen) or layout.assigned_nodes
        load.add(self.assigned[queue])
        return self.assigned[queue] != layout.assigned_nodes

    def repeat(self, find: Callable[[tuple[str, ...], Layout], tuple[str, str] | None], queues: list[Queue]) -> None:
        """Each shift spreads a queue over more zones, or lowers the sum of the squared loads. So shifting ends."""
        settled: set[object] = set()  # Until the loads change, what is alike needs no second look.
        left_before = 0
        while left_before != self._shifts_left:
            left_before = self._shifts_left
            for queue in queues:
                assigned, layout = self.assigned[queue], queue.layout
                if not self._shifts_left or (likeness := (assigned, layout.kept, layout.barred)) in settled:
                    continue
                if shift := find(assigned, layout):
                    self.assigned[queue] = tuple(shift[1] if name == shift[0] else name for name in assigned)
                    self._load.shift(*shift)
                    self._shifts_left -= 1
                    settled.clear()
                else:
                    settled.add(likeness)

    def shift_to_another_node(self, assigned: tuple[str, ...], layout: Layout) -> tuple[str, str] | None:
        nodes, load = self._nodes, self._load
        unwanted = {*map(node_of, assigned), *layout.barred}
        takers = [name for name in self._open if node_of(name) not in unwanted]
        givers = [name for name in assigned if name in self._open and node_of(name) not in layout.kept]
        for giver in sorted(givers, key=load.of, reverse=True) if takers else ():
            others = [name for name in assigned if name != giver]
            taker = pick(nodes, others, takers, len(assigned), lambda _: 0, load.of)[-1]
            gain = crowding(giver, others, nodes) - crowding(taker, others, nodes)
            if gain > 0 or (gain == 0 and load.of(giver)[0] - load.of(taker)[0] > 1):
                return giver, taker
        return None

    def shift_within_node(self, assigned: tuple[str, ...], _: Layout) -> tuple[str, str] | None:
        load = self._load.of_worker
        for giver in assigned:
            if giver in self._open:
                taker = min((name for name in self._open if node_of(name) == node_of(giver)), key=load.__getitem__)
                if load[giver] - load[taker] > 1:
                    return giver, taker
        return None


def plan_leaders(leaders: Mapping[int, str], candidates: Mapping[int, Sequence[str]]) -> dict[int, str]:
    """By queue, the worker that should take over. `candidates` has those that could lead each queue."""
    planned, load = dict(leaders), Load(leaders.values())

    def improve(queue_id: int) -> bool:
        """It evens out the nodes, or leaves them as even as they were and evens out two workers."""
        giver = planned[queue_id]
        taker = min(candidates[queue_id], key=load.of, default=giver)
        if load.of(giver) <= (load.of(taker)[0] + 1, load.of(taker)[1] + 1):
            return False
        load.shift(giver, taker)
        planned[queue_id] = taker
        return True

    while sum(map(improve, leaders)):
        pass
    return {queue_id: node for queue_id, node in planned.items() if node != leaders[queue_id]}
