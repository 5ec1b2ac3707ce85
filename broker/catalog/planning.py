"""Turns any change into a plan, so that checking it and applying it share every rule."""

from collections.abc import Callable
from typing import Final

from leveret.broker.catalog import administration, membership, relocations, topology
from leveret.broker.catalog.refusals import invalid
from leveret.broker.catalog.state import Plan, State
from leveret.broker.message.errors import BrokerError
from leveret.broker.schema import catalog_pb2 as pb

Planner = Callable[[State, pb.Change], Plan]

# In the order in which an import takes them, so that each finds what it refers to. The queue limit comes after the
# queues, since it may have been set below their number.
_IMPORTABLE: Final[dict[str, Planner]] = {
    "put_user": administration.put_user,
    "set_user_limits": administration.set_user_limits,
    "put_vhost": administration.put_vhost,
    "put_permission": administration.put_permission,
    "put_topic_permission": administration.put_topic_permission,
    "put_global_parameter": administration.put_global_parameter,
    "put_policy": administration.put_policy,
    "put_parameter": administration.put_parameter,
    "declare_exchange": topology.declare_exchange,
    "declare_queue": topology.declare_queue,
    "bind": topology.bind,
    "set_vhost_limits": administration.set_vhost_limits,
}
_IMPORT_RANKS: Final = {kind: rank for rank, kind in enumerate(_IMPORTABLE)}


def plan(state: State, change: pb.Change) -> Plan:
    """Changes nothing. Raises BrokerError if the change is invalid."""
    planner = _PLANNERS.get(_kind(change))
    if planner is None:
        raise invalid("this node does not know the change that was asked for")
    return planner(state, change)


def _kind(change: pb.Change) -> str:
    return change.WhichOneof("kind") or ""


def _import_all(state: State, change: pb.Change) -> Plan:
    steps = []
    for listed in change.import_all.changes:
        if _kind(listed) not in _IMPORTABLE:
            raise invalid(f"an import cannot hold a change of the kind '{_kind(listed)}'")
        step = pb.Change(down=change.down)
        step.MergeFrom(listed)
        steps.append(step)
    steps.sort(key=lambda step: _IMPORT_RANKS[_kind(step)])

    rehearsal = state.rehearsal()
    effective = [step for step in steps if _import_one(rehearsal, step)]
    # The rehearsal has no bindings, so it takes each for new.
    if all(_kind(step) == "bind" for step in effective) and not any(topology.bind(state, step) for step in effective):
        return None
    return lambda: [_import_one(state, step) for step in effective]


def _import_one(state: State, step: pb.Change) -> bool:
    if _is_skipped(state, step):
        return False
    try:
        commit = plan(state, step)
    except BrokerError as error:
        raise BrokerError(error.kind, f"cannot import {_describe(step)}: {error.detail}") from None
    if commit is not None:
        commit()
    return commit is not None


def _is_skipped(state: State, step: pb.Change) -> bool:
    """Queues and exchanges that exist stay as they are, even if different. Reserved names are passed over."""
    match _kind(step):
        case "declare_queue":
            name, vhost = step.declare_queue.name, state.vhosts.get(step.declare_queue.vhost)
            return name.startswith("amq.") or (vhost is not None and name in vhost.queues)
        case "declare_exchange":
            name, vhost = step.declare_exchange.name, state.vhosts.get(step.declare_exchange.vhost)
            return name.startswith("amq.") or (vhost is not None and name in vhost.router.exchanges)
        case "bind":
            return not step.bind.to_exchange and step.bind.destination.startswith("amq.")
    return False


def _describe(step: pb.Change) -> str:
    kind = _kind(step)
    record = getattr(step, kind)
    if kind == "bind":
        return f"the binding from '{record.source}' to '{record.destination}'"
    name = record.user if kind.endswith("permission") else record.name
    return f"{kind.partition('_')[2].replace('_', ' ')} '{name}'"


_PLANNERS: Final[dict[str, Planner]] = _IMPORTABLE | {
    "remove_node": membership.remove_node,
    "set_draining": membership.set_draining,
    "raise_level": membership.raise_level,
    "move_queue": relocations.move_queue,
    "finish_move": relocations.finish_move,
    "set_replica": relocations.set_replica,
    "drop_transient": membership.drop_transient,
    "seed": administration.seed,
    "import_all": _import_all,
    "amend_queue": topology.amend_queue,
    "delete_queue": topology.delete_queue,
    "renew_queue": topology.renew_queue,
    "delete_exchange": topology.delete_exchange,
    "unbind": topology.unbind,
    "delete_vhost": administration.delete_vhost,
    "delete_user": administration.delete_user,
    "delete_permission": administration.delete_permission,
    "delete_topic_permission": administration.delete_topic_permission,
    "delete_policy": administration.delete_policy,
    "delete_parameter": administration.delete_parameter,
    "delete_global_parameter": administration.delete_global_parameter,
}
