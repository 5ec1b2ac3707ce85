"""The catalog as a definitions file that RabbitMQ reads too."""

from typing import Final

from leveret.broker.catalog.keys import CLASSIC
from leveret.broker.catalog.model import Queue, VHost
from leveret.broker.catalog.state import State
from leveret.broker.catalog.topology import TYPE_ARGUMENT
from leveret.broker.management import views
from leveret.broker.management.listing import View
from leveret.broker.management.pacing import mapped
from leveret.broker.version import VERSION

RABBITMQ_VERSION: Final = "4.3.0"  # Whose API this follows. Tools choose their requests by it.
VERSIONS: Final = {"rabbitmq_version": RABBITMQ_VERSION, "product_name": "Leveret", "product_version": VERSION}
OPERATOR_POLICY: Final = "operator_policy"
VHOST_LIMITS: Final = "vhost-limits"


async def export_cluster(catalog: State) -> View:
    vhosts = [vhost for _, vhost in sorted(catalog.vhosts.items())]
    return {
        **_heading("cluster"),
        "original_cluster_name": catalog.cluster_name,
        "users": [views.user(user) for _, user in sorted(catalog.users.items())],
        "vhosts": [views.vhost(vhost) for vhost in vhosts],
        "permissions": views.permissions(vhosts),
        "topic_permissions": views.topic_permissions(vhosts),
        "global_parameters": views.global_parameters(catalog),
        **await _contents(vhosts),
    }


async def export_vhost(vhost: VHost) -> View:
    contents = await _contents([vhost])
    for items in contents.values():
        for item in items:
            del item["vhost"]
    return {**_heading("single_virtual_host"), "original_vhost_name": vhost.name, **contents}


def _heading(kind: str) -> View:
    return {"rabbit_version": RABBITMQ_VERSION, **VERSIONS, "rabbitmq_definition_format": kind}


async def _contents(vhosts: list[VHost]) -> dict[str, list[View]]:
    """Everything is chosen before the first pause, so that the parts agree with each other."""
    parameters, policies = views.parameters(vhosts), views.policies(vhosts)
    for vhost in vhosts:
        for name, policy in sorted(vhost.operator_policies.items()):
            parameters.append(views.parameter(vhost, OPERATOR_POLICY, name, views.policy_rule(policy)))
        if vhost.limits:
            parameters.append(views.parameter(vhost, VHOST_LIMITS, "limits", vhost.limits))
    queues = [queue for vhost in vhosts for _, queue in sorted(vhost.queues.items()) if _lasts(queue)]
    exchanges = [(vhost, exchange) for vhost in vhosts for _, exchange in sorted(vhost.router.exchanges.items())]
    bindings = [
        (vhost, binding)
        for vhost, exchange in exchanges
        for binding in exchange.bindings
        if binding.to_exchange or _lasts(vhost.queues[binding.destination])
    ]
    declared = [pair for pair in exchanges if pair[1].name and not pair[1].name.startswith("amq.")]
    return {
        "parameters": parameters,
        "policies": policies,
        "queues": await mapped(_queue, queues),
        "exchanges": await mapped(lambda pair: views.exchange(*pair), declared),
        "bindings": await mapped(lambda pair: views.binding(*pair), bindings),
    }


def _lasts(queue: Queue) -> bool:
    """Server-named and hidden queues have reserved names."""
    return queue.owner is None and not queue.name.startswith("amq.")


def _queue(queue: Queue) -> View:
    """A type that came from the vhost's default is spelt out, as the importing vhost may have another."""
    view = views.queue(queue)
    return view if queue.type == CLASSIC else view | {"arguments": queue.arguments | {TYPE_ARGUMENT: queue.type}}
