"""Between a frame's headers and a message's properties."""

from typing import Final

from leveret.broker.catalog.refusals import invalid
from leveret.broker.message.batch import MessageBatch
from leveret.broker.message.conversion import as_plain_text
from leveret.broker.message.properties import (
    PROPERTIES_BYTES_MAX,
    Properties,
    decode_properties,
    encode_properties,
)
from leveret.broker.message.tables import Table, to_bytes, to_text
from leveret.broker.protocols.stomp.codec import Headers, header_line, malformed
from leveret.broker.protocols.stomp.destinations import REPLY_PREFIX, destination_of, number, switch

PERSISTENT: Final = 2
_TEXTS: Final = {
    b"content-type": "content_type",
    b"content-encoding": "content_encoding",
    b"correlation-id": "correlation_id",
    b"reply-to": "reply_to",
    b"expiration": "expiration",
    b"amqp-message-id": "message_id",
    b"type": "type",
    b"user-id": "user_id",
    b"app-id": "app_id",
}
_NUMBERS: Final = {b"priority": "priority", b"timestamp": "timestamp"}
# A publisher cannot set these for a subscriber.
_FRAMING: Final = (
    b"destination",
    b"message-id",
    b"subscription",
    b"ack",
    b"redelivered",
    b"content-length",
    b"persistent",
)
_RESERVED: Final = frozenset((*_FRAMING, *_TEXTS, *_NUMBERS))


def properties_from(headers: Headers) -> bytes:
    if b"message-id" in headers:
        raise malformed("'message-id' is not allowed on SEND: use 'amqp-message-id'")
    properties = Properties()
    table: Table = {}
    for name, value in headers.items():
        if name in _TEXTS:
            setattr(properties, _TEXTS[name], to_text(value))
        elif name in _NUMBERS:
            setattr(properties, _NUMBERS[name], number(name, value))
        elif name == b"persistent":
            properties.delivery_mode = PERSISTENT if switch(headers, name, False) else 1
        elif name != b"destination":
            table[to_text(name)] = to_text(value)
    properties.headers = table or None
    encoded = encode_properties(properties)
    if len(encoded) > PROPERTIES_BYTES_MAX:
        raise invalid(f"a message's headers may take at most {PROPERTIES_BYTES_MAX} bytes")
    return encoded


def _headers_from(encoded: bytes) -> Headers:
    properties = decode_properties(encoded)
    headers: Headers = {}
    for header, field in (_TEXTS | _NUMBERS).items():
        if (text := as_plain_text(getattr(properties, field))) is not None:
            headers[header] = text
    if properties.reply_to and not properties.reply_to.startswith("/"):
        headers[b"reply-to"] = REPLY_PREFIX + headers[b"reply-to"]
    if properties.delivery_mode == PERSISTENT:
        headers[b"persistent"] = b"true"
    for name, value in (properties.headers or {}).items():
        if name and to_bytes(name) not in _RESERVED and (text := as_plain_text(value)) is not None:
            headers[to_bytes(name)] = text
    return headers


class MessageWriter:
    """Writes the MESSAGE frames of one subscription. Neighbours nearly always share their headers."""

    def __init__(self, version: bytes, subscription_id: bytes | None, id_prefix: bytes, wants_acks: bool) -> None:
        self._version = version
        self._lead = b"MESSAGE\n"
        if subscription_id is not None:
            self._lead += header_line(b"subscription", subscription_id, version)
        self._lead += b"message-id:" + id_prefix
        self._ack = b"\nack:" + id_prefix if wants_acks and version == b"1.2" else b""
        self._route = self._properties = self._destination = self._headers = b""

    def frames(self, first_tag: int, messages: MessageBatch, redelivered: bool) -> bytes:
        middle = b"\nredelivered:true\n" if redelivered else b"\nredelivered:false\n"
        pieces: list[bytes] = []
        for place in range(messages.count):
            route, properties, body = messages.route(place), messages.properties(place), messages.body(place)
            if route != self._route:
                self._route, self._destination = (
                    route,
                    header_line(b"destination", destination_of(route), self._version),
                )
            if properties != self._properties:
                lines = [header_line(name, value, self._version) for name, value in _headers_from(properties).items()]
                self._properties, self._headers = properties, b"".join(lines)
            tag = str(first_tag + place).encode()
            pieces += (self._lead, tag)
            if self._ack:
                pieces += (self._ack, tag)
            pieces += (middle, self._destination, self._headers, b"content-length:")
            pieces += (str(len(body)).encode(), b"\n\n", body, b"\0\n")
        return b"".join(pieces)
