"""Validates and plans changes to the nodes."""

from typing import Final

from broker.catalog.model import Node
from broker.catalog.refusals import check_name, invalid, missing, refused
from broker.catalog.state import Plan, State
from broker.schema import catalog_pb2 as pb

FORMER_TOKENS_MAX: Final = 16  # More restarts than a registration can stay on its way for.


def register(state: State, proposal: pb.Proposal) -> Plan:
    request = proposal.change.register
    check_name("node", proposal.node)
    if request.directory_id in state.removed_directories:
        raise refused(f"node '{proposal.node}' was removed from the cluster; it can join again with an empty directory")
    known = state.nodes.get(proposal.node)
    if known is not None and proposal.token == known.token:
        return None
    if known is not None and proposal.token in known.former_tokens:
        # Taking it would silence the running process in favour of a dead one.
        raise refused(f"node '{proposal.node}' has been started again since")

    def commit() -> None:
        node = Node(proposal.node, request.address, request.directory_id, state.index, proposal.token)
        if known is not None:
            node.draining = known.draining
            node.former_tokens = (*known.former_tokens, known.token)[-FORMER_TOKENS_MAX:]
        state.nodes[node.name] = node
        state.delete_queues(state.transient_queues_on(node.name))
        state.news.nodes = True

    return commit


def remove_node(state: State, change: pb.Change) -> Plan:
    node = state.nodes.get(change.remove_node.name)
    if node is None:
        return None
    if len(state.nodes) == 1:
        raise invalid(f"cannot remove '{node.name}', the only node")

    def commit() -> None:
        state.delete_queues(state.transient_queues_on(node.name))
        state.removed_directories.append(node.directory_id)
        del state.nodes[node.name]
        state.news.nodes = True

    return commit


def set_draining(state: State, change: pb.Change) -> Plan:
    request = change.set_draining
    node = state.nodes.get(request.node)
    if node is None:
        raise missing(f"node '{request.node}'")

    def commit() -> None:
        node.draining = request.draining
        state.news.nodes = True

    return None if node.draining == request.draining else commit


def drop_exclusive(state: State, change: pb.Change) -> Plan:
    request = change.drop_exclusive
    queues = [
        each for each in state.transient_queues_on(request.node) if each.owner and each.owner.boot == request.boot
    ]
    return (lambda: state.delete_queues(queues)) if queues else None
