"""The catalog as a definitions file that RabbitMQ reads too."""

from typing import Any, Final

from msgspec import Struct

from leveret.broker.catalog.keys import CLASSIC
from leveret.broker.catalog.model import Queue, VHost
from leveret.broker.catalog.state import State
from leveret.broker.catalog.topology import TYPE_ARGUMENT
from leveret.broker.management import views
from leveret.broker.management.definitions.document import VHOST_SECTIONS, WARNINGS_KEY
from leveret.broker.management.definitions.portability import Portable
from leveret.broker.management.listing import View
from leveret.broker.management.pacing import mapped
from leveret.broker.version import VERSION

RABBITMQ_VERSION: Final = "4.3.0"  # Whose API this follows. Tools choose their requests by it.
VERSIONS: Final = {"rabbitmq_version": RABBITMQ_VERSION, "product_name": "Leveret", "product_version": VERSION}
OPERATOR_POLICY: Final = "operator_policy"
VHOST_LIMITS: Final = "vhost-limits"


class FormerDeclaration(Struct):
    type: str
    arguments: dict[str, Any]


class QueueDetails(Struct, omit_defaults=True):
    """What RabbitMQ's format cannot say of a queue. It goes under the key `leveret`, which RabbitMQ passes over."""

    type_implied: bool = False  # Its declaration had no `x-queue-type`, and the export has added that.
    replicated: bool | None = None
    replicas: int = 0
    former: list[FormerDeclaration] = []


async def export_cluster(catalog: State, for_rabbitmq: bool) -> View:
    vhosts = [vhost for _, vhost in sorted(catalog.vhosts.items())]
    sections = {
        "users": [views.user(user) for _, user in sorted(catalog.users.items())],
        "vhosts": [views.vhost(vhost) for vhost in vhosts],
        "permissions": views.permissions(vhosts),
        "topic_permissions": views.topic_permissions(vhosts),
        "global_parameters": views.global_parameters(catalog),
        **await _contents(vhosts),
    }
    return {
        **_heading("cluster"),
        "original_cluster_name": catalog.cluster_name,
        **await _with_warnings(sections, for_rabbitmq),
    }


async def export_vhost(vhost: VHost, for_rabbitmq: bool) -> View:
    contents = await _with_warnings(await _contents([vhost]), for_rabbitmq)
    for section in VHOST_SECTIONS:
        for item in contents[section]:
            del item["vhost"]
    return {**_heading("single_virtual_host"), "original_vhost_name": vhost.name, **contents}


async def _with_warnings(sections: dict[str, list[View]], for_rabbitmq: bool) -> View:
    portable = Portable(sections)
    await portable.make()
    warnings: View = {WARNINGS_KEY: portable.warnings} if portable.warnings else {}
    return warnings | (portable.sections if for_rabbitmq else sections)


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
    queues = [(vhost, queue) for vhost in vhosts for _, queue in sorted(vhost.queues.items()) if is_exported(queue)]
    exchanges = [(vhost, exchange) for vhost in vhosts for _, exchange in sorted(vhost.router.exchanges.items())]
    bindings = [
        (vhost, binding)
        for vhost, exchange in exchanges
        for binding in exchange.bindings
        if binding.to_exchange or is_exported(vhost.queues[binding.destination])
    ]
    declared = [pair for pair in exchanges if pair[1].name and not pair[1].name.startswith("amq.")]
    return {
        "parameters": parameters,
        "policies": policies,
        "queues": await mapped(lambda pair: _queue(*pair), queues),
        "exchanges": await mapped(lambda pair: views.exchange(*pair), declared),
        "bindings": await mapped(lambda pair: views.binding(*pair), bindings),
    }


def is_exported(queue: Queue) -> bool:
    """Server-named and hidden queues have reserved names."""
    return queue.owner is None and not queue.name.startswith("amq.")


def _queue(vhost: VHost, queue: Queue) -> View:
    """RabbitMQ takes the type from the arguments or the vhost, so it is spelt out where those would give another."""
    view, is_declared = views.queue(queue), TYPE_ARGUMENT in queue.arguments
    details = QueueDetails(replicas=queue.chosen_replicas, former=[FormerDeclaration(*form) for form in queue.former])
    if not is_declared and (queue.type != CLASSIC or vhost.default_queue_type not in ("", CLASSIC)):
        view["arguments"], details.type_implied = queue.arguments | {TYPE_ARGUMENT: queue.type}, True
    if queue.type == CLASSIC and queue.replicated != (queue.durable and not queue.auto_delete and not is_declared):
        details.replicated = queue.replicated
    return view if details == QueueDetails() else view | {"leveret": details}
