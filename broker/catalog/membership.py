"""Validates and plans changes to the nodes."""

from typing import Final

from leveret.broker.catalog.events import event
from leveret.broker.catalog.model import Layout, Node, Queue
from leveret.broker.catalog.refusals import check_name, invalid, missing, refused, removed
from leveret.broker.catalog.state import Plan, State
from leveret.broker.schema import catalog_pb2 as pb
from leveret.raft.levels import check_supported
from leveret.raft.names import is_first_worker, node_of, worker_index

FORMER_TOKENS_MAX: Final = 16  # More restarts than a registration can stay on its way for.


def register(state: State, proposal: pb.Proposal) -> Plan:
    request = proposal.change.register
    check_name("node", proposal.node)
    if request.directory_id in state.removed_directories:
        raise removed(proposal.node)
    if node_of(proposal.node) not in state.nodes and not is_first_worker(proposal.node):
        raise missing(f"node '{node_of(proposal.node)}'")
    known = state.nodes.get(proposal.node)
    if known is not None and proposal.token == known.token:
        return None
    if known is not None and proposal.token in known.former_tokens:
        # Taking it would silence the running process in favour of a dead one.
        raise refused(f"node '{proposal.node}' has been started again since")

    def commit() -> None:
        node = Node(proposal.node, request.address, request.directory_id, state.index, proposal.token)
        if known is not None:
            node.draining, node.leaving = known.draining, known.leaving
            node.zone, node.workers = known.zone, known.workers
            node.former_tokens = (*known.former_tokens, known.token)[-FORMER_TOKENS_MAX:]
        state.nodes[node.name] = node
        state.news.events.append(
            event("node.started" if is_first_worker(node.name) else "worker.started", "", node.name)
        )
        _align_workers(state, node_of(node.name))
        state.delete_queues(state.transient_queues_on(node.name))
        state.news.nodes = True

    return commit


def describe_node(state: State, change: pb.Change) -> Plan:
    request = change.describe_node
    node = state.node(request.node)
    if state.level < 2:
        raise invalid("zones and workers need feature level 2")

    def commit() -> None:
        node.zone, node.workers = request.zone, request.workers
        _align_workers(state, node.name)
        state.news.nodes = True

    return None if (node.zone, node.workers) == (request.zone, request.workers) else commit


def _align_workers(state: State, node: str) -> None:
    """They drain and leave with the first, and so does one that the node has too many."""
    first = state.nodes[node]
    for name in state.workers_of(node)[1:]:
        is_surplus = worker_index(name) >= first.workers
        state.nodes[name].draining = first.draining or is_surplus
        state.nodes[name].leaving = first.leaving or is_surplus


def is_vacated(state: State, name: str) -> bool:
    """A first worker goes last. A surplus one loses its directory, so it stays while data may come back there."""
    if not state.nodes[name].leaving or state.placement.held[name]:
        return False
    if is_first_worker(name):
        return state.workers_of(name) == [name]
    kept = [*state.given_up.values(), *state.deleted.values()]
    return state.nodes[node_of(name)].leaving or not any(name in queue.layout.involved for queue in kept)


def remove_node(state: State, change: pb.Change) -> Plan:
    """A first worker takes the others with it."""
    request = change.remove_node
    if request.name not in state.nodes or (request.if_vacated and not is_vacated(state, request.name)):
        return None
    if state.node_names == [request.name]:
        raise invalid(f"cannot remove '{request.name}', the only node")

    def commit() -> None:
        for name in state.workers_of(request.name) or [request.name]:
            state.delete_queues(state.transient_queues_on(name))
            state.removed_directories.append(state.nodes.pop(name).directory_id)
            for queue in state.queues_by_id.values():
                if name in (*queue.layout.involved, *queue.layout.barred):
                    state.set_layout(queue, _bereft(queue.layout, name, request.heirs.get(queue.id), state.index))
            for queue in list(state.deleted.values()):
                _leave_deleted(state, queue, name)
        state.news.nodes = True

    return commit


def _leave_deleted(state: State, queue: Queue, node: str) -> None:
    """A deleted queue holds up no removal. Nothing has entered it lately, so any replica will do as its heir."""
    others = queue.layout.without(node).involved
    if not others:
        state.discard(queue.id)
    elif node in (*queue.layout.involved, *queue.layout.barred):
        state.set_layout(queue, _bereft(queue.layout, node, others[0], state.index))


def _bereft(layout: Layout, node: str, heir: str | None, index: int) -> Layout:
    left = layout.without(node)
    if node not in layout.involved:
        return left
    return left._replace(assigned_nodes=left.assigned_nodes or left.involved, move=index, heir=heir or layout.heir)


def set_draining(state: State, change: pb.Change) -> Plan:
    request = change.set_draining
    node = state.node(request.node)
    leaving = request.draining and (request.leaving or node.leaving)
    if leaving and all(state.nodes[other].draining for other in state.node_names if other != node.name):
        raise invalid(f"cannot remove '{node.name}': there is no other node in service to take its queues")

    def commit() -> None:
        node.draining, node.leaving = request.draining, leaving
        _align_workers(state, node.name)
        state.news.nodes = True

    return None if (node.draining, node.leaving) == (request.draining, leaving) else commit


def drop_transient(state: State, change: pb.Change) -> Plan:
    request = change.drop_transient
    node = state.nodes.get(request.node)
    if node is None or node.boot != request.boot:
        return None
    queues = [each for each in state.transient_queues_on(request.node) if each.owner or request.shared_too]
    return (lambda: state.delete_queues(queues)) if queues else None


def raise_level(state: State, change: pb.Change) -> Plan:
    """Its proposer has made sure that no node which cannot run the level gets this entry."""
    level = change.raise_level

    def commit() -> None:
        check_supported(level)
        state.level = level
        state.add_event_exchange()
        for queue in state.queues_by_id.values():
            queue.level = level
            state.update_settings(queue)

    return commit if level > state.level else None
