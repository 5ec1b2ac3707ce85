"""RabbitMQ's addresses of version 2: `/queues/NAME`, `/exchanges/NAME` and `/exchanges/NAME/KEY`."""

from typing import Final, NamedTuple
from urllib.parse import quote, unquote

from leveret.broker.message.properties import encode_route
from leveret.broker.message.tables import is_short
from leveret.broker.protocols.amqp10.codec.errors import invalid_field

MANAGEMENT: Final = "/management"


class Destination(NamedTuple):
    exchange: str  # Empty for a queue, whose name is then the key.
    key: str
    route: bytes


def escape(segment: str) -> str:
    return quote(segment, safe="", errors="surrogateescape")


def unescape(segment: str) -> str:
    return unquote(segment, errors="surrogateescape")


def queue_address(name: str) -> str:
    return "/queues/" + escape(name)


def destination_of(address: str) -> Destination:
    segments = [unescape(segment) for segment in address.split("/", 4)]
    match segments if all(map(is_short, segments)) else None:
        case ["", "queues", name] if name:
            return Destination("", name, encode_route("", name))
        case ["", "exchanges", name, *key] if name not in ("", "amq.default") and len(key) <= 1:
            return Destination(name, "".join(key), encode_route(name, "".join(key)))
    raise invalid_field(f"an address is /queues/NAME, /exchanges/NAME or /exchanges/NAME/KEY, and not '{address}'")


def source_queue(address: str) -> str:
    if address.startswith("/queues/"):
        return destination_of(address).key
    raise invalid_field(f"a source address is /queues/NAME, and not '{address}'")
