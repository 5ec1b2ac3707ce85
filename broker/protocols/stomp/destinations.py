"""What a destination means, and the queue that a frame's headers ask for."""

from base64 import urlsafe_b64encode
from hashlib import md5
from typing import Final, NamedTuple
from urllib.parse import unquote_to_bytes

from leveret.broker.message.properties import decode_route
from leveret.broker.message.tables import Table, Timestamp, to_bytes, to_text
from leveret.broker.protocols.stomp.codec import LENGTH_DIGITS_MAX, Headers, malformed, shown

TOPIC_EXCHANGE: Final = "amq.topic"
TEMPORARY_PREFIX: Final = b"/temp-queue/"
REPLY_PREFIX: Final = b"/reply-queue/"
SUBSCRIPTION_PREFIX: Final = "stomp-subscription-"

# Headers that become a queue's arguments.
_QUEUE_NUMBERS: Final = (
    b"x-message-ttl",
    b"x-expires",
    b"x-max-length",
    b"x-max-length-bytes",
    b"x-max-priority",
    b"x-delivery-limit",
    b"x-stream-max-segment-size-bytes",
    b"x-stream-filter-size-bytes",
)
_QUEUE_TEXTS: Final = (
    b"x-dead-letter-exchange",
    b"x-dead-letter-routing-key",
    b"x-overflow",
    b"x-queue-type",
    b"x-max-age",
    b"x-order-key",
)


class Destination(NamedTuple):
    exchange: str  # Empty if the key is a queue's name.
    key: str
    declares: bool = False  # The queue is made if it is missing.


class QueueOptions(NamedTuple):
    durable: bool
    exclusive: bool
    auto_delete: bool
    arguments: Table


def parse_destination(text: bytes) -> Destination:
    if text.startswith(REPLY_PREFIX):
        return Destination("", to_text(text[len(REPLY_PREFIX) :]))
    match [to_text(unquote_to_bytes(part)) for part in text.split(b"/")]:
        case ["", "queue", name] | [name] if name:
            return Destination("", name, declares=True)
        case ["", "amq", "queue", name] if name:
            return Destination("", name)
        case ["", "topic", key]:
            return Destination(TOPIC_EXCHANGE, key)
        case ["", "exchange", exchange] if exchange:
            return Destination(exchange, "")
        case ["", "exchange", exchange, key]:
            return Destination(exchange, key)
    forms = "/queue/NAME, /amq/queue/NAME, /topic/KEY, /exchange/NAME/KEY or /reply-queue/NAME"
    raise malformed(f"the destination {shown(text)} is not {forms}; within a name, write a slash as %2F")


def destination_of(route: bytes) -> bytes:
    exchange, key = (name.replace("%", "%25").replace("/", "%2F") for name in decode_route(route))
    if not exchange:
        return to_bytes(f"/queue/{key}")
    if exchange == TOPIC_EXCHANGE:
        return to_bytes(f"/topic/{key}")
    return to_bytes(f"/exchange/{exchange}/{key}" if key else f"/exchange/{exchange}")


def number(name: bytes, value: bytes) -> int:
    if not value.removeprefix(b"-").isdigit() or len(value) > LENGTH_DIGITS_MAX:
        raise malformed(f"the header {shown(name)} must be a whole number, not {shown(value)}")
    return int(value)


def switch(headers: Headers, name: bytes, default: bool) -> bool:
    value = headers.get(name)
    if value is not None and value.lower() not in (b"true", b"false"):
        raise malformed(f"the header {shown(name)} must be true or false, not {shown(value)}")
    return default if value is None else value.lower() == b"true"


def is_durable(headers: Headers) -> bool:
    """Of a subscription to an exchange."""
    return switch(headers, b"durable", switch(headers, b"persistent", False))


def queue_options(headers: Headers, is_shared: bool) -> QueueOptions:
    """A shared queue lasts unless the headers say otherwise, and that of a subscription does not."""
    arguments: Table = {to_text(name): to_text(headers[name]) for name in _QUEUE_TEXTS if name in headers}
    arguments |= {to_text(name): number(name, headers[name]) for name in _QUEUE_NUMBERS if name in headers}
    durable = switch(headers, b"durable", True) if is_shared else is_durable(headers)
    auto_delete = switch(headers, b"auto-delete", not is_shared)
    return QueueOptions(durable, switch(headers, b"exclusive", False), auto_delete, arguments)


def consumer_arguments(headers: Headers) -> Table:
    arguments: Table = {}
    for name, value in headers.items():
        if name in (b"x-priority", b"x-consumer-timeout"):
            arguments[to_text(name)] = number(name, value)
        elif name == b"x-stream-name":
            arguments["x-stream-name"] = to_text(value)
        elif name == b"x-stream-match-unfiltered":
            arguments["x-stream-match-unfiltered"] = switch(headers, name, False)
        elif name == b"x-stream-filter":
            arguments["x-stream-filter"] = [to_text(each) for each in value.split(b",")]
        elif name == b"x-stream-offset":
            arguments["x-stream-offset"] = _stream_start(value)
    return arguments


def _stream_start(text: bytes) -> int | str:
    kind, _, value = text.partition(b"=")
    if kind == b"offset":
        return number(kind, value)
    if kind == b"timestamp":
        return Timestamp(max(0, number(kind, value)))
    return to_text(value if kind == b"interval" else text)


def durable_queue_name(destination: Destination, subscription_id: bytes) -> str:
    """The name that RabbitMQ gives it, so that subscribers find the queues that an import of definitions made.

    That is a digest of the destination and the id, as Erlang encodes a pair of strings.
    """
    pair, key = b"h\x02", _erlang_string(to_bytes(destination.key))
    place = (
        key if destination.exchange == TOPIC_EXCHANGE else pair + _erlang_string(to_bytes(destination.exchange)) + key
    )
    digest = md5(b"\x83" + pair + place + _erlang_string(subscription_id), usedforsecurity=False).digest()
    return SUBSCRIPTION_PREFIX + urlsafe_b64encode(digest).decode().rstrip("=")


def _erlang_string(text: bytes) -> bytes:
    return b"k" + (len(text) & 0xFFFF).to_bytes(2) + text if text else b"j"
