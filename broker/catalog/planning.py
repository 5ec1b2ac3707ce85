"""Turns any change into a plan, so that checking it and applying it share every rule."""

from collections.abc import Callable
from dataclasses import replace
from typing import Final

from leveret.broker.catalog import administration, membership, relocations, topology, undo
from leveret.broker.catalog.events import describe
from leveret.broker.catalog.model import VHost
from leveret.broker.catalog.refusals import invalid
from leveret.broker.catalog.state import Plan, State
from leveret.broker.message.errors import BrokerError
from leveret.broker.routing.router import Router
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

    effective = list(filter(Rehearsal(state).take, steps))

    def commit() -> None:
        for step in effective:
            if commit_step := _plan_import(state, step):
                state.news.events += describe(state, step)
                commit_step()

    return commit if effective else None


def _record_events(state: State, change: pb.Change) -> Plan:
    """It alters no definition, so the catalog notes the events without a plan."""
    if state.level < 2:
        raise invalid("the audit trail needs feature level 2")
    return None


class Rehearsal:
    """A copy of the catalog to try an import on. It shares the queues and exchanges, since an import alters none."""

    def __init__(self, original: State) -> None:
        self._original = original
        self.state = State()
        self.state.nodes, self.state.level = dict(original.nodes), original.level
        self.state.next_queue_id = original.next_queue_id
        self.state.users, self.state.global_parameters = dict(original.users), dict(original.global_parameters)

    def vhost(self, name: str) -> VHost | None:
        """Each is copied when it is first needed."""
        if name not in self.state.vhosts and (vhost := self._original.vhosts.get(name)):
            copy = self.state.vhosts[name] = replace(
                vhost,
                router=Router(),
                queues=dict(vhost.queues),
                permissions=dict(vhost.permissions),
                topic_permissions=dict(vhost.topic_permissions),
                policies=dict(vhost.policies),
                operator_policies=dict(vhost.operator_policies),
                parameters=dict(vhost.parameters),
                started=set(vhost.started),
            )
            copy.router.exchanges.update(vhost.router.exchanges)
        return self.state.vhosts.get(name)

    def take(self, step: pb.Change) -> bool:
        """Whether the step changes anything. Raises BrokerError if it is invalid."""
        self.vhost(vhost_of(step))
        commit = _plan_import(self.state, step)
        if commit and _kind(step) != "bind":  # That would alter a shared exchange, and no later step depends on it.
            commit()
        return commit is not None


def vhost_of(step: pb.Change) -> str:
    kind = _kind(step)
    return str(getattr(getattr(step, kind), "name" if kind in ("put_vhost", "set_vhost_limits") else "vhost", ""))


def _plan_import(state: State, step: pb.Change) -> Plan:
    try:
        return None if _is_skipped(state, step) else plan(state, step)
    except BrokerError as error:
        raise BrokerError(error.kind, f"cannot import {_describe(step)}: {error.detail}") from None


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
    "describe_node": membership.describe_node,
    "raise_level": membership.raise_level,
    "move_queue": relocations.move_queue,
    "finish_move": relocations.finish_move,
    "set_replica": relocations.set_replica,
    "drop_transient": membership.drop_transient,
    "seed": administration.seed,
    "import_all": _import_all,
    "record_events": _record_events,
    "amend_queue": topology.amend_queue,
    "delete_queue": undo.delete_queue,
    "undelete_queue": undo.undelete_queue,
    "discard_queue": undo.discard_queue,
    "open_topic_log": topology.open_topic_log,
    "renew_queue": topology.renew_queue,
    "give_up_queue": topology.give_up_queue,
    "delete_exchange": topology.delete_exchange,
    "unbind": topology.unbind,
    "delete_vhost": administration.delete_vhost,
    "end_session": administration.end_session,
    "delete_user": administration.delete_user,
    "delete_permission": administration.delete_permission,
    "delete_topic_permission": administration.delete_topic_permission,
    "delete_policy": administration.delete_policy,
    "delete_parameter": administration.delete_parameter,
    "delete_global_parameter": administration.delete_global_parameter,
}
