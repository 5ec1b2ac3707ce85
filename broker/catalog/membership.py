"""Validates and plans changes to the nodes."""

from typing import Final

from leveret.broker.catalog.events import event
from leveret.broker.catalog.model import Layout, Node
from leveret.broker.catalog.refusals import check_name, invalid, missing, refused, removed
from leveret.broker.catalog.state import Plan, State
from leveret.broker.schema import catalog_pb2 as pb
from leveret.raft.levels import check_supported

FORMER_TOKENS_MAX: Final = 16  # More restarts than a registration can stay on its way for.


def register(state: State, proposal: pb.Proposal) -> Plan:
    request = proposal.change.register
    check_name("node", proposal.node)
    if request.directory_id in state.removed_directories:
        raise removed(proposal.node)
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
            node.former_tokens = (*known.former_tokens, known.token)[-FORMER_TOKENS_MAX:]
        state.nodes[node.name] = node
        state.news.events.append(event("node.started", "", node.name))
        state.delete_queues(state.transient_queues_on(node.name))
        state.news.nodes = True

    return commit


def remove_node(state: State, change: pb.Change) -> Plan:
    request = change.remove_node
    node = state.nodes.get(request.name)
    if node is None or (request.if_vacated and (not node.leaving or state.placement.held[node.name])):
        return None
    if len(state.nodes) == 1:
        raise invalid(f"cannot remove '{node.name}', the only node")

    def commit() -> None:
        state.delete_queues(state.transient_queues_on(node.name))
        state.removed_directories.append(node.directory_id)
        del state.nodes[node.name]
        for queue in state.queues_by_id.values():
            if node.name in (*queue.layout.involved, *queue.layout.barred):
                state.set_layout(queue, _bereft(queue.layout, node.name, request.heirs.get(queue.id), state.index))
        state.news.nodes = True

    return commit


def _bereft(layout: Layout, node: str, heir: str | None, index: int) -> Layout:
    left = layout.without(node)
    if node not in layout.involved:
        return left
    return left._replace(assigned_nodes=left.assigned_nodes or left.involved, move=index, heir=heir or layout.heir)


def set_draining(state: State, change: pb.Change) -> Plan:
    request = change.set_draining
    node = state.nodes.get(request.node)
    if node is None:
        raise missing(f"node '{request.node}'")
    leaving = request.draining and (request.leaving or node.leaving)
    if leaving and all(other.draining for other in state.nodes.values() if other is not node):
        raise invalid(f"cannot remove '{node.name}': there is no other node in service to take its queues")

    def commit() -> None:
        node.draining, node.leaving = request.draining, leaving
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
