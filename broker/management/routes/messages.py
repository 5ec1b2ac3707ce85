"""Publishing and getting messages, and asking where one would go."""

import asyncio
from base64 import b64decode
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields
from functools import partial
from typing import Annotated, Any, Final, Literal, NamedTuple

from msgspec import Meta, Struct

from leveret.broker.catalog.model import Queue
from leveret.broker.catalog.refusals import invalid
from leveret.broker.client import queue_clients
from leveret.broker.client.batch_builder import MessageMetadata
from leveret.broker.client.delivery_counts import with_delivery_counts
from leveret.broker.client.queue_client import QueueClient
from leveret.broker.client.subscription import Delivery, QueueSubscription
from leveret.broker.internode.counters import Traffic
from leveret.broker.internode.futures import resolve
from leveret.broker.management.call import Call, Tag
from leveret.broker.management.encoding import Object, as_table, convert_field
from leveret.broker.management.listing import View
from leveret.broker.management.message_views import describe_message
from leveret.broker.management.pacing import TIMEOUT_SECONDS, mapped, patiently, unavailable
from leveret.broker.management.routes.exchanges import EXCHANGE
from leveret.broker.management.routes.queues import QUEUE, no_answer, readable_queue
from leveret.broker.management.table import Routes
from leveret.broker.message.errors import BrokerError
from leveret.broker.message.properties import PROPERTIES_BYTES_MAX, Properties, encode_properties, encode_route
from leveret.broker.message.traits import traits_of
from leveret.broker.schema import queue_pb2 as pb
from leveret.broker.session import operations
from leveret.broker.session.checks import check_exchange, check_user_id, metadata_of, with_copies
from leveret.broker.session.replies import REPLY_PREFIX

BATCH_MESSAGES_MAX: Final = 1000  # They are routed in one turn of the loop, which keeps their order.
GET_MESSAGES_MAX: Final = 10_000
GET_BYTES_MAX: Final = 32 << 20  # A get stops with the message that passes this, as its response is held in memory.
SETTLEMENTS: Final = {
    "ack_requeue_true": pb.UNSEEN,
    "reject_requeue_true": pb.UNSEEN,
    "ack_requeue_false": pb.ACK,
    "reject_requeue_false": pb.REJECT,
}
_PROPERTY_TYPES: Final[dict[str, Any]] = {field.name: field.type for field in fields(Properties)} | {"headers": Object}

Outcome = Literal["confirmed", "unroutable", "refused"]

routes = Routes()


class Envelope(Struct, kw_only=True):
    routing_key: str
    properties: Object = None


class Publication(Envelope):
    payload: str
    payload_encoding: Literal["string", "base64"] = "string"


class Batch(Struct):
    messages: Annotated[list[Publication], Meta(max_length=BATCH_MESSAGES_MAX)]


class Get(Struct):
    count: Annotated[int, Meta(ge=1, le=GET_MESSAGES_MAX)]
    ackmode: Literal["ack_requeue_true", "reject_requeue_true", "ack_requeue_false", "reject_requeue_false"]
    encoding: Literal["auto", "base64"] = "auto"
    truncate: Annotated[int, Meta(ge=0)] | None = None


class Prepared(NamedTuple):
    keys: Sequence[str]
    parts: list[bytes]
    metadata: MessageMetadata


class Answers:
    """A receipt that can be waited for."""

    def __init__(self, call: Call, queues: int) -> None:
        self._complete: asyncio.Future[None] = call.node.loop.create_future()
        self._unanswered = queues
        self._is_refused = False
        self._error: BrokerError | None = None

    def answered(self, refused: Sequence[int]) -> None:
        self._is_refused |= bool(refused)
        self._unanswered -= 1
        if not self._unanswered:
            resolve(self._complete, None)

    def failed(self, error: BrokerError) -> None:
        self._error = unavailable(error.detail)
        self.answered(())

    async def outcome(self) -> Outcome:
        await self._complete
        if self._error:
            raise self._error
        return "refused" if self._is_refused else "confirmed"


def _encode_properties(given: Object) -> bytes:
    values = {name: convert_field(name, as_table(given).get(name), shape) for name, shape in _PROPERTY_TYPES.items()}
    properties = Properties(**values)
    properties.headers = as_table(properties.headers) or None
    encoded = encode_properties(properties)
    if len(encoded) > PROPERTIES_BYTES_MAX:
        raise invalid(f"the properties take more than {PROPERTIES_BYTES_MAX} bytes")
    return encoded


def _address(envelope: Envelope) -> tuple[Sequence[str], bytes, MessageMetadata]:
    """All its routing keys, the properties that it travels with, and its marks."""
    properties = _encode_properties(envelope.properties)
    traits = traits_of(properties)
    if traits.wants_direct_reply:
        raise invalid("fast reply consumer does not exist")
    metadata = metadata_of(traits, False)
    if traits.has_copies:
        return with_copies(envelope.routing_key, properties, metadata)
    return [envelope.routing_key], properties, metadata


def _body(publication: Publication, most_bytes: int) -> bytes:
    try:
        text = publication.payload
        is_text = publication.payload_encoding == "string"
        body = text.encode() if is_text else b64decode("".join(text.split()), validate=True)
    except ValueError as error:
        raise invalid(f"the payload is not a valid {publication.payload_encoding}: {error}") from None
    if len(body) > most_bytes:
        raise invalid(f"message size {len(body)} is larger than configured max size {most_bytes}")
    return body


def _prepare(call: Call, publication: Publication) -> Prepared:
    exchange = call.exchange_name()
    keys, properties, metadata = _address(publication)
    call.node.access.check_topic(call.user.name, call.vhost.name, "write", exchange, keys)
    if (user_id := traits_of(properties).user_id) is not None:
        check_user_id(call.user, user_id)
    body = _body(publication, call.context.frontend.max_message_bytes)
    return Prepared(keys, [encode_route(exchange, publication.routing_key), properties, body], metadata)


def _send(call: Call, message: Prepared) -> Answers | Outcome:
    node, frontend, vhost, exchange = call.node, call.context.frontend, call.vhost, call.exchange_name()
    keys, parts, metadata = message
    addresses = [key for key in dict.fromkeys(keys) if not exchange and key.startswith(REPLY_PREFIX)]
    if addresses:
        frontend.replies.send(vhost.name, addresses, parts)
    targets = node.queue_clients.route(vhost, exchange, keys, parts[1])
    node.counters.count_flow(vhost.name, exchange, 1, len(targets))
    node.counters.count_bodies(parts)
    node.counters.received_confirm += 1
    frontend.past_traffic.add(Traffic(publish=1, return_unroutable=not (targets or addresses)))
    if not targets:
        return "confirmed" if addresses else "unroutable"
    answers = Answers(call, len(targets))
    queue_clients.publish(targets, parts, sum(map(len, parts)), metadata, answers)
    return answers


async def _publish(call: Call, publications: list[Publication]) -> list[Outcome]:
    """Answers once the queues have the messages, as a confirm does. If one is invalid, none is sent."""
    check = partial(check_exchange, call.node.access, call.user, call.vhost, call.exchange_name())
    check()
    messages = await mapped(partial(_prepare, call), publications)
    check()  # The exchange may have gone meanwhile.
    if reason := call.node.alarms.reason:
        raise unavailable(f"publishers are blocked, as the cluster is {reason}")
    sent = [_send(call, message) for message in messages]
    async with patiently("a queue has not confirmed a message, and may yet take it"):
        outcomes = [await each.outcome() if isinstance(each, Answers) else each for each in sent]
    call.context.frontend.past_traffic.confirm += len(outcomes) - outcomes.count("refused")
    return outcomes


@routes("POST", EXCHANGE + "/publish", tag=Tag.MANAGEMENT)
async def publish(call: Call) -> object:
    [outcome] = await _publish(call, [await call.body(Publication)])
    if outcome == "refused":
        raise invalid("a queue is full and refused the message; other queues may have taken it")
    return {"routed": outcome == "confirmed"}


@routes("POST", EXCHANGE + "/publish-batch", tag=Tag.MANAGEMENT)
async def publish_batch(call: Call) -> object:
    return {"outcomes": await _publish(call, (await call.body(Batch)).messages)}


@routes("POST", EXCHANGE + "/route", tag=Tag.MANAGEMENT, needs_majority=False)
async def find_destinations(call: Call) -> object:
    """Publishes nothing, and tells no more than the bindings do."""
    keys, properties, _ = _address(await call.body(Envelope))
    vhost, exchange = call.vhost, call.exchange().name

    def reached(released: bool) -> list[Queue]:
        names = vhost.router.route(exchange, keys, properties, released)
        return [vhost.queues[name] for name in sorted(names) if name in vhost.queues]

    queues = [queue.name for queue in reached(released=True)]
    delayed_by = [queue.delays_for for queue in reached(released=False) if queue.hidden]
    return {"routed": bool(queues), "queues": queues, "delayed_by": delayed_by}


@routes("POST", QUEUE + "/get", tag=Tag.MANAGEMENT)
async def get_messages(call: Call) -> object:
    request, queue = await call.body(Get), readable_queue(call)
    queue_client, settlement = call.node.queue_clients.of(queue), pb.UNSEEN
    held: list[tuple[QueueSubscription, Delivery, int]] = []
    try:
        await _check_out(call, queue, request.count, held)
        views = [_describe(queue, delivery, left, request) for _, delivery, left in held]
        if call.request.transport:  # A client that has gone away takes nothing with it.
            settlement = SETTLEMENTS[request.ackmode]
    finally:
        for subscription, delivery, _ in held:
            subscription.settle(settlement, delivery.first, delivery.first)
    count_taken(call, queue_client, Traffic(get=len(held), get_empty=not held, ack=len(held) * (settlement == pb.ACK)))
    with suppress(TimeoutError):  # The settlements may still arrive, so the client must have the messages.
        await asyncio.wait_for(queue_client.handed_over(), TIMEOUT_SECONDS)
    return views


def count_taken(call: Call, queue_client: QueueClient, traffic: Traffic) -> None:
    of_type = call.node.counters.by_queue_type[queue_client.queue.type]
    for total in queue_client.traffic, of_type, call.context.frontend.past_traffic:
        total.add(traffic)


async def _check_out(call: Call, queue: Queue, count: int, held: list[tuple[QueueSubscription, Delivery, int]]) -> None:
    size = 0
    while len(held) < count and size < GET_BYTES_MAX and queue.id in call.node.catalog.queues_by_id:
        async with patiently(no_answer(queue)):
            got = await operations.get_message(call.node, queue)
        if got is None:
            return
        held.append(got)
        size += sum(map(len, got[1].parts))


def _describe(queue: Queue, delivery: Delivery, left: int, request: Get) -> View:
    view = describe_message(with_delivery_counts(delivery, queue), request.encoding, request.truncate)
    return view | {"redelivered": delivery.acquired > 0, "message_count": left}
