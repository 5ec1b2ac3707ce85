"""Publishing and getting messages, and asking where one would go."""

import asyncio
from base64 import b64decode
from contextlib import suppress
from dataclasses import fields
from functools import partial
from typing import Annotated, Any, Final, Literal

from msgspec import Meta, Struct

from leveret.broker.catalog.model import Queue
from leveret.broker.catalog.refusals import invalid
from leveret.broker.management.call import Call, Tag
from leveret.broker.management.encoding import Object, as_table, convert_field
from leveret.broker.management.listing import View
from leveret.broker.management.memory import EXPANSION, reserve
from leveret.broker.management.message_views import describe_message
from leveret.broker.management.pacing import TIMEOUT_SECONDS, mapped, time_limit, unavailable
from leveret.broker.management.routes.destinations import matching_bindings, reached, remarks_on
from leveret.broker.management.routes.exchanges import EXCHANGE
from leveret.broker.management.routes.queues import QUEUE, no_answer, readable_queue
from leveret.broker.management.table import Routes
from leveret.broker.management.views import binding as binding_view
from leveret.broker.message.batch import Burst
from leveret.broker.message.properties import PROPERTIES_BYTES_MAX, Properties, encode_properties
from leveret.broker.schema import queue_pb2 as pb
from leveret.broker.session.local import Got, LocalChannel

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


def _encode_properties(given: Object) -> bytes:
    if unknown := as_table(given).keys() - _PROPERTY_TYPES.keys():
        raise invalid(f"there is no property {min(unknown)[:64]!a}; there are {', '.join(_PROPERTY_TYPES)}")
    values = {name: convert_field(name, as_table(given).get(name), shape) for name, shape in _PROPERTY_TYPES.items()}
    properties = Properties(**values)
    properties.headers = as_table(properties.headers) or None
    encoded = encode_properties(properties)
    if len(encoded) > PROPERTIES_BYTES_MAX:
        raise invalid(f"the properties take more than {PROPERTIES_BYTES_MAX} bytes")
    return encoded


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


def _burst(call: Call, envelope: Envelope, body: bytes = b"") -> Burst:
    properties = _encode_properties(envelope.properties)
    return Burst.of_one(call.exchange_name(), envelope.routing_key, properties, body, mandatory=True)


def _channel(call: Call) -> LocalChannel:
    return LocalChannel(call.context.frontend.sessions, call.user, call.vhost)


async def _publish(call: Call, publications: list[Publication]) -> tuple[list[Outcome], View]:
    """Answers once the queues have the messages, as a confirm does. If one is invalid, none is sent.

    The view holds any `remarks`, on messages that are confirmed and yet may never reach a consumer.
    """
    most_bytes = call.context.frontend.sessions.max_message_bytes
    with _channel(call) as channel:
        channel.check_exchange(call.exchange_name())
        bursts = await mapped(lambda each: _burst(call, each, _body(each, most_bytes)), publications)
        remarks = await remarks_on(call, bursts)
        answered = time_limit("a queue has not confirmed a message, and may yet take it")
        sent = await channel.publish(call.exchange_name(), bursts, answered)
    if sent and all(each.reason for each in sent):
        raise invalid(f"{sent[0].reason}, so nothing was published")
    if error := next((each.error for each in sent if each.error), None):
        raise unavailable(error.detail)
    outcomes: list[Outcome] = ["refused" if e.refusals else "confirmed" if e.targets else "unroutable" for e in sent]
    return outcomes, {"remarks": remarks} if remarks else {}


@routes("POST", EXCHANGE + "/publish", "/api/exchanges/{vhost}//publish", tag=Tag.MANAGEMENT)
async def publish(call: Call) -> object:
    [outcome], remarks = await _publish(call, [await call.body(Publication)])
    if outcome == "refused":
        raise invalid("a full queue or vhost refused the message; other queues may have taken it")
    return {"routed": outcome == "confirmed", **remarks}


@routes("POST", EXCHANGE + "/publish-batch", tag=Tag.MANAGEMENT)
async def publish_batch(call: Call) -> object:
    outcomes, remarks = await _publish(call, (await call.body(Batch)).messages)
    return {"outcomes": outcomes, **remarks}


@routes("POST", EXCHANGE + "/route", tag=Tag.MANAGEMENT, needs_majority=False)
async def find_destinations(call: Call) -> object:
    """Publishes nothing, and tells no more than the bindings do."""
    burst = _burst(call, await call.body(Envelope))
    vhost, exchange = call.vhost, call.exchange()
    queues = [queue.name for queue in reached(vhost, exchange.name, burst, released=True)]
    delayed_by = [queue.delays_for for queue in reached(vhost, exchange.name, burst, released=False) if queue.hidden]
    bindings = await mapped(partial(binding_view, vhost), await matching_bindings(vhost, exchange, burst))
    return {"routed": bool(queues), "queues": queues, "delayed_by": delayed_by, "bindings": bindings}


@routes("POST", QUEUE + "/get", tag=Tag.MANAGEMENT)
async def get_messages(call: Call) -> object:
    request, pool = await call.body(Get), call.node.messenger.budget.requests
    most_bytes = min(GET_BYTES_MAX, pool.limit // (2 * EXPANSION))
    await reserve(pool, most_bytes)
    queue = readable_queue(call)
    with _channel(call) as channel:
        views = [_describe(got, request) for got in await _check_out(channel, queue, request.count, most_bytes)]
        if call.request.transport:  # A client that has gone away takes nothing with it.
            with suppress(TimeoutError):  # The settlements may still arrive, so the client must have the messages.
                await asyncio.wait_for(channel.settle_all(SETTLEMENTS[request.ackmode]), TIMEOUT_SECONDS)
    return views


async def _check_out(channel: LocalChannel, queue: Queue, count: int, most_bytes: int) -> list[Got]:
    held: list[Got] = []
    size = 0
    while len(held) < count and size < most_bytes and (not held or held[-1].left):
        async with time_limit(no_answer(queue)):
            got = await channel.get(queue.name)
        if got is None:
            break
        held.append(got)
        size += got.message.size
    return held


def _describe(got: Got, request: Get) -> View:
    view = describe_message(got.message.message(), request.encoding, request.truncate)
    return view | {"redelivered": got.redelivered, "message_count": got.left}
