"""The links that a vhost's parameters and policies ask for."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple, cast

from leveret.broker.catalog import shovels
from leveret.broker.catalog.documents import decode_document, encode_document
from leveret.broker.catalog.model import VHost
from leveret.broker.catalog.shovels import MIGRATION, SHOVEL, UPSTREAM, UPSTREAM_SET, Migration, Shovel, Upstream
from leveret.broker.message.errors import BrokerError

Definition = Shovel | Upstream | Migration


class LinkId(NamedTuple):
    vhost: str
    kind: str  # A parameter's component, or for federation `exchange` or `queue`.
    name: str
    upstream: str = ""
    upstream_resource: str = ""


class Plan(NamedTuple):
    definition: Definition | str  # Or why it is invalid, which an import or an earlier release lets it be.
    is_started: bool
    vhost_id: int
    queue_id: int = 0


def plans_of(vhost: VHost) -> dict[LinkId, Plan]:
    plans, upstreams = {}, {}
    for (component, name), text in vhost.parameters.items():
        if component == UPSTREAM:
            upstreams[name] = text
        elif component in (SHOVEL, MIGRATION):
            is_started = (component, name) in vhost.started
            plans[LinkId(vhost.name, component, name)] = Plan(_parsed(component, text), is_started, vhost.id)
    if upstreams:
        for kind, name, values, queue_id in _under_policies(vhost):
            for member, overrides in _members(vhost, values, upstreams):
                upstream = _parsed(UPSTREAM, upstreams[member], encode_document(overrides) if overrides else "")
                link = LinkId(vhost.name, kind, name, member, getattr(upstream, kind, "") or name)
                plans[link] = Plan(upstream, (UPSTREAM, member) in vhost.started, vhost.id, queue_id)
    return plans


def _under_policies(vhost: VHost) -> Iterator[tuple[str, str, dict[str, Any], int]]:
    for exchange in vhost.router.exchanges.values():
        if not exchange.internal and (policy := vhost.policy_of(exchange)):
            yield "exchange", exchange.name, policy.values, 0
    for queue in vhost.queues.values():
        is_a_buffer = queue.arguments.get("x-internal-purpose") == "federation"
        if queue.policy and queue.type != "stream" and not queue.owner and not is_a_buffer:
            yield "queue", queue.name, queue.policy.values, queue.id


def _members(vhost: VHost, policy: dict[str, Any], upstreams: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    members: list[tuple[str, dict[str, Any]]] = [(policy[UPSTREAM], {})] if UPSTREAM in policy else []
    if policy.get(UPSTREAM_SET) == "all":
        members += [(name, {}) for name in upstreams]
    elif text := vhost.parameters.get((UPSTREAM_SET, policy.get(UPSTREAM_SET, ""))):
        with suppress(BrokerError):
            members += cast(list[Any], shovels.parse(UPSTREAM_SET, decode_document(text)))
    return [member for member in members if member[0] in upstreams]


@lru_cache(maxsize=1024)
def _parsed(component: str, text: str, overrides: str = "") -> Definition | str:
    value = decode_document(text)
    if overrides and isinstance(value, dict):
        value |= decode_document(overrides)
    try:
        return cast(Definition, shovels.parse(component, value))
    except BrokerError as error:
        return error.detail
