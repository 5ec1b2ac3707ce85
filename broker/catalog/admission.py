"""Refuses what the catalog could hold, but would do nothing with, or has no room for.

The proposer checks this, and applying does not. So these rules may tighten between releases, while what was stored
under older ones still opens, and can still be declared again.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Final

from leveret.broker.catalog import shovels, topology
from leveret.broker.catalog.documents import decode_document
from leveret.broker.catalog.keys import ARGUMENTS, KEYS
from leveret.broker.catalog.model import Queue, VHost
from leveret.broker.catalog.policies import Policy
from leveret.broker.catalog.refusals import inequivalent, invalid, resource
from leveret.broker.catalog.settings import policies_for, resolve
from leveret.broker.catalog.spelling import intended
from leveret.broker.catalog.state import State
from leveret.broker.message.errors import BrokerError
from leveret.broker.message.tables import Table, decode_table
from leveret.broker.routing.exchange import DELAYED
from leveret.broker.schema import catalog_pb2 as pb

USER_TAGS: Final = ("administrator", "monitoring", "policymaker", "management", "impersonator")

_QUEUE_ARGUMENTS: Final = (topology.TYPE_ARGUMENT, *ARGUMENTS)
_NEEDS: Final = {
    "delayed-retry-type": "delayed-retry-min",
    "delayed-retry-min": "delayed-retry-type",
    "delayed-retry-max": "delayed-retry-type",
    "delayed-retry-multiplier": "delayed-retry-type",
    "cache-ttl": "message-deduplication",
    "cache-size": "message-deduplication",
}
_EXCHANGE_TYPE_OF: Final = {
    "x-delayed-type": DELAYED,
    "hash-header": "x-consistent-hash",
    "hash-property": "x-consistent-hash",
}
_EXCHANGE_ARGUMENTS: Final = ("alternate-exchange", *_EXCHANGE_TYPE_OF)


def admit(state: State, change: pb.Change, queues_max: int) -> None:
    for objection in objections(state, change):
        raise invalid(objection)
    if len(state.queues_by_id) >= queues_max and _adds_queue(state, change):
        raise too_many_queues(queues_max)


def too_many_queues(queues_max: int) -> BrokerError:
    return invalid(f"the cluster's queue limit ({queues_max}) is reached: delete queues, or raise --max-queues")


def _adds_queue(state: State, change: pb.Change) -> bool:
    if change.HasField("declare_queue"):
        vhost = state.vhosts.get(change.declare_queue.vhost)
        return vhost is not None and change.declare_queue.name not in vhost.queues
    vhost = state.vhosts.get(change.declare_exchange.vhost)
    is_new = vhost is not None and change.declare_exchange.name not in vhost.router.exchanges
    return is_new and change.declare_exchange.type == DELAYED


def objections(state: State, change: pb.Change) -> Iterator[str]:
    """The parts of a change that would have no effect, each with its cause. What is invalid is left to its planner."""
    with suppress(BrokerError):
        match change.WhichOneof("kind"):
            case "declare_queue" if change.declare_queue.arguments and _adds_queue(state, change):
                queue = topology.draft_queue(state, change)
                yield from _to_queue(queue, state.vhost(queue.vhost))
            case "amend_queue" if change.amend_queue.HasField("arguments"):
                if old := state.queues_by_id.get(change.amend_queue.id):
                    vhost, arguments = state.vhost(old.vhost), decode_table(change.amend_queue.arguments)
                    stored = set(_to_queue(replace(old), vhost))
                    yield from (
                        each for each in _to_queue(replace(old, arguments=arguments), vhost) if each not in stored
                    )
            case "declare_exchange" if change.declare_exchange.arguments:
                yield from _to_exchange(change.declare_exchange, state.vhost(change.declare_exchange.vhost))
            case "put_policy":
                yield from _to_policy(Policy(change.put_policy))
            case "put_parameter":
                yield from _to_parameter(change.put_parameter, state)
            case "put_vhost" if change.put_vhost.tracing and state.level < 2:
                yield f"tracing in vhost '{change.put_vhost.name}' needs feature level 2"
            case "put_user":
                user = state.users.get(change.put_user.name)
                for tag in change.put_user.tags.tags:
                    if (meant := intended(tag, USER_TAGS)) and not (user and tag in user.tags):
                        yield f"the tag '{tag}' of user '{change.put_user.name}' grants nothing: did you mean {meant}?"


def _misspelt(arguments: Table, known: tuple[str, ...], subject: str) -> Iterator[str]:
    for argument in arguments:
        if (meant := intended(argument, known)) and meant not in arguments:
            yield f"invalid arg '{argument}' for {subject}: it is unknown; did you mean '{meant}'?"


def _to_queue(queue: Queue, vhost: VHost) -> Iterator[str]:
    yield from _misspelt(queue.arguments, _QUEUE_ARGUMENTS, queue.subject)
    resolve(queue, *policies_for(queue, vhost))
    for argument in queue.arguments:
        if argument in ARGUMENTS and (cause := _why_idle(queue, argument)):
            yield f"invalid arg '{argument}' for {queue.subject}: {cause}"


def _why_idle(queue: Queue, argument: str) -> str | None:
    name, values = ARGUMENTS[argument], queue.values
    try:
        value = KEYS[name].parse(queue.arguments[argument])
    except ValueError as error:
        return str(error)
    if KEYS[name].level > queue.level:
        return f"it needs feature level {KEYS[name].level}, and not every node has been upgraded"
    if queue.type not in KEYS[name].types:
        return f"it is not for a {queue.type}"
    if name == "max-priority" and value and "order-key" in values:
        return "a queue that is ordered by key has no priorities"
    needed = _NEEDS.get(name)
    if needed and value != "disabled" and needed not in values and f"x-{needed}" not in queue.arguments:
        return f"it needs x-{needed}, as an argument or from a policy"
    if name == "delayed-retry-max" and value < values.get("delayed-retry-min", 0):
        return "it must not be less than x-delayed-retry-min"
    if name in ("quorum-initial-group-size", "target-group-size") and value > 1 and not queue.durable:
        return "a queue that is not durable has one replica"
    if name == "target-group-size" and value > queue.settings.replicas and not queue.replicated:
        return "this queue is not replicated; give x-quorum-initial-group-size instead"
    return None


def _to_exchange(request: pb.Exchange, vhost: VHost) -> Iterator[str]:
    subject, arguments = resource("exchange", request.name, vhost.name), decode_table(request.arguments)
    existing = vhost.router.exchanges.get(request.name)
    if existing is None:
        yield from _misspelt(arguments, _EXCHANGE_ARGUMENTS, subject)
    for argument, kind in _EXCHANGE_TYPE_OF.items():
        if argument not in arguments:
            continue
        if kind != request.type and not (request.type == DELAYED and arguments.get("x-delayed-type") == kind):
            if existing is None:
                yield f"invalid arg '{argument}' for {subject}: it applies only to the type {kind}"
        elif existing and existing.type == request.type and arguments[argument] != existing.arguments.get(argument):
            yield inequivalent(
                argument, subject, repr(arguments[argument]), repr(existing.arguments.get(argument))
            ).detail


def _to_policy(policy: Policy) -> Iterator[str]:
    subject = resource("policy", policy.name, policy.record.vhost)
    for key, kinds in policy.idle_keys().items():
        others = ", ".join(other for other in policy.values if other != key)
        scope = f"{others} and apply-to" if others else "apply-to"
        cause = f"it is for {kinds}, and with {scope} '{policy.apply_to}' the policy matches none"
        yield f"the key '{key}' of {subject} would do nothing: {cause}"
    if "ha-params" in policy.values and "ha-mode" not in policy.values:
        yield f"the key 'ha-params' of {subject} needs ha-mode"


def _to_parameter(record: pb.Parameter, state: State) -> Iterator[str]:
    subject = resource(record.component, record.name, record.vhost)
    if record.component not in shovels.COMPONENTS:
        if (
            meant := "federation-upstream"
            if record.component == "federation"
            else intended(record.component, shovels.COMPONENTS)
        ):
            yield f"{subject} would do nothing: did you mean {meant}?"
    elif state.level < shovels.LEVEL:
        yield f"{subject} would not run: it needs feature level {shovels.LEVEL}, and not every node has been upgraded"
    else:
        try:
            shovels.parse(record.component, decode_document(record.value_json))
        except BrokerError as error:
            yield f"{subject} cannot run: {error.detail}"
