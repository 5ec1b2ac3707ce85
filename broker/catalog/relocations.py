"""Validates and plans changes to where a queue's replicas belong."""

from leveret.broker.catalog.model import Layout, Queue
from leveret.broker.catalog.refusals import invalid, missing
from leveret.broker.catalog.settings import REPLICAS_MAX
from leveret.broker.catalog.state import Plan, State
from leveret.broker.schema import catalog_pb2 as pb
from leveret.raft.names import node_of


def move_queue(state: State, change: pb.Change) -> Plan:
    """A move that events have overtaken is dropped: whoever planned it plans again."""
    request = change.move_queue
    queue, assigned_nodes = state.placed_queue(request.id), tuple(request.assigned_nodes)
    if (
        queue is None
        or not queue.durable
        or not assigned_nodes
        or queue.layout.assigned_nodes != tuple(request.formerly_assigned)
    ):
        return None
    newcomers = [state.nodes.get(name) for name in assigned_nodes if name not in queue.layout.assigned_nodes]
    if any(node is None or node.draining for node in newcomers):
        return None
    return lambda: state.set_layout(queue, queue.layout.moved(assigned_nodes, state.index))


def finish_move(state: State, change: pb.Change) -> Plan:
    queue = state.placed_queue(change.finish_move.id)
    if queue is None or not queue.layout.move or queue.layout.move != change.finish_move.move:
        return None
    layout = queue.layout
    return lambda: state.set_layout(
        queue, Layout(layout.assigned_nodes, layout.assigned_nodes, kept=layout.kept, barred=layout.barred)
    )


def set_replica(state: State, change: pb.Change) -> Plan:
    """An operator's choice, which changes the number of replicas too, and which balancing respects."""
    request = change.set_replica
    queue, name = state.queues_by_id.get(request.id), request.node
    if queue is None:
        raise missing(f"queue with id {request.id}")
    if name not in state.nodes:
        raise missing(f"node '{name}'")
    node = node_of(name)  # The worker counts only for a new replica.
    layout = queue.layout.without(node)
    elsewhere = tuple(each for each in queue.layout.assigned_nodes if node_of(each) != node)
    has_one = elsewhere != queue.layout.assigned_nodes
    if request.present:
        if node in queue.layout.kept:
            return None
        assigned_nodes = queue.layout.assigned_nodes if has_one else _assigned_with(queue, name, state)
        count = max(len(assigned_nodes), queue.settings.replicas)
        layout = layout._replace(kept=(*layout.kept, node))
    else:
        if not has_one:
            raise invalid(f"{queue.subject} has no replica on '{node}'")
        if not elsewhere:
            raise invalid(f"'{node}' has the only replica of {queue.subject}")
        assigned_nodes, count = elsewhere, len(elsewhere)
        layout = layout._replace(barred=(*layout.barred, node))

    def commit() -> None:
        chosen = queue.layout._replace(kept=layout.kept, barred=layout.barred)
        state.set_layout(queue, chosen.moved(assigned_nodes, state.index))
        _choose_count(state, queue, count)

    return commit


def _assigned_with(queue: Queue, name: str, state: State) -> tuple[str, ...]:
    if not queue.durable:
        raise invalid(f"cannot replicate {queue.subject}, which is not durable")
    if state.nodes[name].draining:
        raise invalid(f"node '{node_of(name)}' is drained, and takes no new replicas")
    if len(queue.layout.assigned_nodes) >= REPLICAS_MAX:
        raise invalid(f"a queue may have at most {REPLICAS_MAX} replicas")
    return (*queue.layout.assigned_nodes, name)


def _choose_count(state: State, queue: Queue, count: int) -> None:
    """Where arguments and policies come to the same number, they stay in charge of it."""
    for chosen in (0, count):
        if queue.settings.replicas != count:
            queue.chosen_replicas = chosen
            state.update_settings(queue)
