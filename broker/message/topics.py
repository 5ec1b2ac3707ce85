"""MQTT's topics, and what is kept beside a message that was published to one."""

import struct
from typing import Final

from leveret.broker.message.tables import SHORT_STRING_BYTES_MAX, to_text

TOPIC_EXCHANGE: Final = "amq.topic"
SHARED_PREFIX: Final = b"$share/"

# Where a request says that its response is to go, in the other protocols.
RESPONSE_TOPIC_HEADER: Final = "x-reply-to-topic"
RESPONSE_ADDRESS: Final = b"/exchanges/amq.topic/"  # In AMQP 1.0, before the routing key.
CORRELATION_HEADER: Final = "x-correlation-id"  # For what a correlation id cannot hold.

# How a message was published, and how it is to be delivered.
QOS: Final = 0b11
RETAIN: Final = 0b100
SHARED: Final = 0b1000  # Only for a delivery.

# A subscription's options, besides its QoS.
NO_LOCAL: Final = 0b100
RETAIN_AS_PUBLISHED: Final = 0b1000
RETAINED_ONLY_IF_NEW: Final = 0b010000
RETAINED_NEVER: Final = 0b100000

_HEAD: Final = struct.Struct("<BHQHI")
_TO_KEY: Final = bytes.maketrans(b"/", b".")
_TO_PATTERN: Final = bytes.maketrans(b"/+", b".*")
_TO_TOPIC: Final = bytes.maketrans(b"./+#\0", b"/.___")  # A client would refuse a topic with any of the last three.


class Envelope:
    """In the topic log it takes the place of a message's route, and empty properties tell it from one."""

    __slots__ = ("connection", "flags", "foreign_properties", "packet_id", "properties", "topic")

    def __init__(self, topic: bytes, flags: int, properties: bytes = b"", connection: int = 0) -> None:
        self.topic = topic
        self.flags = flags
        self.properties = properties  # MQTT 5's, as they were sent.
        self.connection = connection  # The publisher's.
        self.packet_id = 0  # Set if the session must remember it until it is released.
        self.foreign_properties = b""  # A will's, for the queues that it is routed to.

    def encode(self) -> bytes:
        head = _HEAD.pack(self.flags, self.packet_id, self.connection, len(self.topic), len(self.properties))
        return b"".join([head, self.topic, self.properties, self.foreign_properties])


def envelope_of(route: bytes, properties: bytes) -> Envelope:
    """Of a message in the topic log. One of another protocol is kept as if it had QoS 1."""
    if properties:
        return Envelope(topic_of(route[route[0] + 2 :]), 1)
    flags, packet_id, connection, topic_bytes, properties_bytes = _HEAD.unpack_from(route)
    topic_end: int = _HEAD.size + topic_bytes
    end: int = topic_end + properties_bytes
    envelope = Envelope(route[_HEAD.size : topic_end], flags, route[topic_end:end], connection)
    envelope.packet_id, envelope.foreign_properties = packet_id, route[end:]
    return envelope


def topic_of(routing_key: bytes) -> bytes:
    return routing_key.translate(_TO_TOPIC).decode(errors="replace").encode() or b"_"


def routing_key_of(topic: bytes) -> str:
    return to_text(topic.translate(_TO_KEY))


def route_of(topic: bytes) -> bytes:
    """A long topic is routed whole, and shown to AMQP's consumers as far as their routing keys reach."""
    key = topic.translate(_TO_KEY)
    if len(key) > SHORT_STRING_BYTES_MAX:
        key = key[:SHORT_STRING_BYTES_MAX].decode(errors="ignore").encode()
    return b"%c%b%c%b" % (len(TOPIC_EXCHANGE), TOPIC_EXCHANGE.encode(), len(key), key)


def unshared(topic_filter: bytes) -> bytes:
    """Without any `$share/NAME/`."""
    return topic_filter.split(b"/", 2)[2] if topic_filter.startswith(SHARED_PREFIX) else topic_filter


def binding_key_of(topic_filter: bytes) -> str:
    return to_text(unshared(topic_filter).translate(_TO_PATTERN))


def matches(topic_filter: bytes, topic: bytes) -> bool:
    wanted, levels = unshared(topic_filter).split(b"/"), topic.split(b"/")
    if topic.startswith(b"$") and wanted[0] in (b"+", b"#"):
        return False
    for depth, level in enumerate(wanted):
        if level == b"#":
            return True
        if depth == len(levels) or level not in (b"+", levels[depth]):
            return False
    return len(wanted) == len(levels)
