"""Between MQTT 5's properties and AMQP's, by RabbitMQ's rules."""

from functools import lru_cache
from typing import Final, NamedTuple
from urllib.parse import unquote_to_bytes

from leveret.broker.catalog.keys import DURATION_MS_MAX
from leveret.broker.message import properties as amqp
from leveret.broker.message.amqp10.envelope import ENCODED_BODY_TYPE
from leveret.broker.message.conversion import as_plain_text
from leveret.broker.message.errors import ErrorKind
from leveret.broker.message.tables import SHORT_STRING_BYTES_MAX, Table, to_bytes, to_text
from leveret.broker.message.topics import (
    CORRELATION_HEADER,
    RESPONSE_ADDRESS,
    RESPONSE_TOPIC_HEADER,
    routing_key_of,
    topic_of,
)
from leveret.broker.message.traits import Traits, traits_of
from leveret.broker.protocols.mqtt import wire
from leveret.broker.protocols.mqtt.packets import MESSAGE_PROPERTIES, check_topic
from leveret.broker.protocols.mqtt.wire import MqttError, Properties

ENCODED_BODY_CONTENT_TYPE: Final = b"message/vnd.rabbitmq.amqp"
_ROUTING_HEADERS: Final = (b"CC", b"BCC")  # A device must not steer a message by them.
_PERSISTENT: Final = 2
_TRANSIENT: Final = 1


class Published(NamedTuple):
    """A publish's properties in each form that is needed."""

    own: bytes  # What MQTT subscribers get as it is.
    foreign: bytes
    traits: Traits
    ttl_ms: int | None
    alias: int | None


@lru_cache(maxsize=128)
def read_published(encoded: bytes, qos: int) -> Published:
    return published_with(wire.decode_properties(encoded, (*MESSAGE_PROPERTIES, wire.TOPIC_ALIAS)), qos)


def published_with(properties: Properties, qos: int) -> Published:
    """It takes out those that are not passed on as they are."""
    alias, seconds = properties.numbers.pop(wire.TOPIC_ALIAS, None), properties.numbers.pop(wire.MESSAGE_EXPIRY, None)
    ttl_ms = None if seconds is None else min(1000 * seconds, DURATION_MS_MAX)
    foreign = amqp.encode_properties(_to_amqp(properties, qos, ttl_ms))
    if len(foreign) > amqp.PROPERTIES_BYTES_MAX:
        detail = f"a message's properties may take at most {amqp.PROPERTIES_BYTES_MAX} bytes"
        raise MqttError(wire.PACKET_TOO_LARGE, detail, ErrorKind.PRECONDITION_FAILED)
    return Published(properties.encode(), foreign, traits_of(foreign), ttl_ms, alias)


def _to_amqp(properties: Properties, qos: int, ttl_ms: int | None) -> amqp.Properties:
    result = amqp.Properties(delivery_mode=_PERSISTENT if qos else _TRANSIENT)
    result.expiration = None if ttl_ms is None else str(ttl_ms)
    headers: Table = {}
    for name, value in properties.user:
        if len(name) <= SHORT_STRING_BYTES_MAX and name not in _ROUTING_HEADERS:
            headers.setdefault(to_text(name), to_text(value))
    content_type, correlation = properties.strings.get(wire.CONTENT_TYPE), properties.strings.get(wire.CORRELATION_DATA)
    if content_type is not None and len(content_type) <= SHORT_STRING_BYTES_MAX:
        result.content_type = to_text(content_type)
    if correlation is not None and len(correlation) <= SHORT_STRING_BYTES_MAX and wire.is_string(correlation):
        result.correlation_id = to_text(correlation)
    elif correlation is not None:
        headers[CORRELATION_HEADER] = correlation
    if wire.RESPONSE_TOPIC in properties.strings:
        headers[RESPONSE_TOPIC_HEADER] = routing_key_of(check_topic(properties.strings[wire.RESPONSE_TOPIC]))
    result.headers = headers or None
    return result


@lru_cache(maxsize=128)
def from_amqp(encoded: bytes) -> tuple[bytes, bool]:
    """Gives MQTT's properties, and whether the message is persistent. What MQTT cannot carry is left out."""
    source, result = amqp.decode_properties(encoded), Properties()
    headers = source.headers or {}
    if to_bytes(source.type or "") == ENCODED_BODY_TYPE:
        result.strings[wire.CONTENT_TYPE] = ENCODED_BODY_CONTENT_TYPE
    elif source.content_type is not None and wire.is_string(to_bytes(source.content_type)):
        result.strings[wire.CONTENT_TYPE] = to_bytes(source.content_type)
    response_topic, reply_to = _as_bytes(headers.get(RESPONSE_TOPIC_HEADER)), to_bytes(source.reply_to or "")
    if reply_to.startswith(RESPONSE_ADDRESS):
        response_topic = unquote_to_bytes(reply_to[len(RESPONSE_ADDRESS) :])
    if response_topic and wire.is_string(response_topic):
        result.strings[wire.RESPONSE_TOPIC] = topic_of(response_topic)
    correlation = _as_bytes(headers.get(CORRELATION_HEADER, source.correlation_id))
    if correlation is not None and len(correlation) <= wire.STRING_BYTES_MAX:
        result.strings[wire.CORRELATION_DATA] = correlation
    for name, value in headers.items():
        text = None if name in (RESPONSE_TOPIC_HEADER, CORRELATION_HEADER) else as_plain_text(value)
        if text is not None and wire.is_string(to_bytes(name)) and wire.is_string(text):
            result.user.append((to_bytes(name), text))
    return result.encode(), source.delivery_mode == _PERSISTENT


def _as_bytes(value: object) -> bytes | None:
    return to_bytes(value) if isinstance(value, str) else value if isinstance(value, bytes) else None
