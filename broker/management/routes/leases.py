"""Taking messages under a lease."""

from typing import Annotated, Final, Literal

from msgspec import Meta, Struct

from leveret.broker.catalog import keys
from leveret.broker.catalog.refusals import invalid, missing
from leveret.broker.client.delivery_counts import with_delivery_counts
from leveret.broker.internode.counters import Traffic
from leveret.broker.management.call import Call, Tag
from leveret.broker.management.leases import LEASE_SECONDS, Lease
from leveret.broker.management.message_views import describe_message
from leveret.broker.management.pacing import mapped, time_limit
from leveret.broker.management.routes.queues import QUEUE, no_answer, readable_queue
from leveret.broker.management.table import Routes
from leveret.broker.schema import queue_pb2 as pb
from leveret.broker.session.tracing import Tracer

LEASE: Final = QUEUE + "/leases/{id}"
MESSAGES_MAX: Final = 1000
WAIT_SECONDS_MAX: Final = LEASE_SECONDS // 3

routes = Routes()


class Terms(Struct, forbid_unknown_fields=True):
    prefetch: Annotated[int, Meta(ge=1, le=MESSAGES_MAX)] = 100


class Take(Struct, forbid_unknown_fields=True):
    done: Annotated[int, Meta(ge=0)] = 0
    count: Annotated[int, Meta(ge=0, le=MESSAGES_MAX)] = MESSAGES_MAX
    wait: Annotated[float, Meta(ge=0, le=WAIT_SECONDS_MAX)] = 0
    encoding: Literal["auto", "base64"] = "auto"


@routes("POST", QUEUE + "/leases", tag=Tag.MANAGEMENT)
async def begin_lease(call: Call) -> object:
    terms, queue = await call.body(Terms), readable_queue(call)
    if queue.type == keys.STREAM:
        raise invalid(f"{queue.subject} is a stream, which is read and not consumed")
    if queue.auto_delete:
        raise invalid(f"{queue.subject} is auto-delete, so the end of a lease could delete it with its messages")
    lease = Lease(call.node, queue, call.user.name, terms.prefetch, call.context.leases)
    try:
        async with time_limit(no_answer(queue)):
            await lease.subscription.start()
    except BaseException:
        lease.end(pb.UNSEEN)
        raise
    return {"id": lease.id, "seconds": LEASE_SECONDS}


def _lease(call: Call) -> Lease:
    queue, lease = readable_queue(call), call.context.leases.get(call.path["id"])
    if lease is None or (lease.queue.id, lease.user) != (queue.id, call.user.name):
        raise missing("such lease on this node; if it has expired, its messages are back in the queue")
    return lease


def _count(call: Call, lease: Lease, traffic: Traffic) -> None:
    of_type = call.node.counters.by_queue_type[lease.queue.type]
    for total in lease.subscription.queue_client.traffic, of_type, call.context.frontend.sessions.past_traffic:
        total.add(traffic)


@routes("POST", LEASE, tag=Tag.MANAGEMENT)
async def take_messages(call: Call) -> object:
    request, lease = await call.body(Take), _lease(call)
    lease.renew()
    _count(call, lease, lease.acknowledge(request.done))
    if request.count and request.wait:
        await lease.arrival(request.wait)
    elif request.count:
        async with time_limit(no_answer(lease.queue)):
            if await lease.is_any_coming():
                await lease.arrival(None)
    messages = []
    for delivery in lease.take(request.count):
        if call.vhost.tracing:
            Tracer(call.node, call.vhost, call.actor).delivered(
                delivery.messages, lease.queue.name, delivery.acquired > 0
            )
        messages += [(each, delivery.acquired > 0) for each in with_delivery_counts(delivery, lease.queue).messages()]
    _count(call, lease, Traffic(get=len(messages)))
    return await mapped(lambda each: describe_message(each[0], request.encoding) | {"redelivered": each[1]}, messages)


@routes("DELETE", LEASE, tag=Tag.MANAGEMENT)
async def end_lease(call: Call) -> None:
    lease = _lease(call)
    _count(call, lease, lease.acknowledge(call.option("done", int, 0)))
    lease.end(pb.UNSEEN)
    async with time_limit(no_answer(lease.queue)):
        await lease.subscription.queue_client.handed_over()
