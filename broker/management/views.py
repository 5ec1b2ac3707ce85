"""The catalog's definitions as JSON shows them, in the API and in an export."""

from collections.abc import Iterable

from leveret.broker.catalog import shovels
from leveret.broker.catalog.documents import decode_document
from leveret.broker.catalog.model import Queue, User, VHost
from leveret.broker.catalog.policies import Policy
from leveret.broker.catalog.state import State
from leveret.broker.management.listing import View
from leveret.broker.routing.exchange import Binding, Exchange


def user(user: User) -> View:
    return {
        "name": user.name,
        "password_hash": user.password_hash,
        "hashing_algorithm": user.algorithm or None,
        "tags": user.tags,
        "limits": user.limits,
    }


def vhost(vhost: VHost) -> View:
    metadata: View = {"description": vhost.description, "tags": vhost.tags}
    if vhost.default_queue_type:
        metadata["default_queue_type"] = vhost.default_queue_type
    if vhost.protected:
        metadata["protected_from_deletion"] = True
    return {"name": vhost.name, "metadata": metadata}


def permissions(vhosts: Iterable[VHost]) -> list[View]:
    return [
        {"user": name, "vhost": vhost.name, **permission.expressions}
        for vhost in vhosts
        for name, permission in sorted(vhost.permissions.items())
    ]


def topic_permissions(vhosts: Iterable[VHost]) -> list[View]:
    return [
        {"user": name, "vhost": vhost.name, "exchange": exchange, **permission.expressions}
        for vhost in vhosts
        for (name, exchange), permission in sorted(vhost.topic_permissions.items())
    ]


def policy_rule(policy: Policy) -> View:
    return {
        "pattern": policy.record.pattern,
        "apply-to": policy.apply_to,
        "definition": policy.definition,
        "priority": policy.priority,
    }


def policies(vhosts: Iterable[VHost], operator: bool = False) -> list[View]:
    return [
        {"vhost": vhost.name, "name": name, **policy_rule(policy)}
        for vhost in vhosts
        for name, policy in sorted(vhost.policies_of_kind(operator).items())
    ]


def parameter(vhost: VHost, component: str, name: str, value: object) -> View:
    is_paused = component in shovels.PAUSABLE and (component, name) not in vhost.started
    view = {"vhost": vhost.name, "component": component, "name": name, "value": value}
    return view | {"paused": True} if is_paused else view


def parameters(vhosts: Iterable[VHost]) -> list[View]:
    return [
        parameter(vhost, *key, decode_document(text))
        for vhost in vhosts
        for key, text in sorted(vhost.parameters.items())
        if key[0] != shovels.MIGRATION
    ]


def global_parameters(catalog: State) -> list[View]:
    return [{"name": name, "value": decode_document(text)} for name, text in sorted(catalog.global_parameters.items())]


def exchange(vhost: VHost, exchange: Exchange) -> View:
    return {
        "name": exchange.name,
        "vhost": vhost.name,
        "type": exchange.type,
        "durable": exchange.durable,
        "auto_delete": exchange.auto_delete,
        "internal": exchange.internal,
        "arguments": exchange.arguments,
    }


def queue(queue: Queue) -> View:
    return {
        "name": queue.name,
        "vhost": queue.vhost,
        "type": queue.type,
        "durable": queue.durable,
        "auto_delete": queue.auto_delete,
        "arguments": queue.arguments,
    }


def binding(vhost: VHost, binding: Binding) -> View:
    return {
        "source": binding.source,
        "vhost": vhost.name,
        "destination": binding.destination,
        "destination_type": "exchange" if binding.to_exchange else "queue",
        "routing_key": binding.key,
        "arguments": binding.arguments,
    }
