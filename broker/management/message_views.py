"""Messages as the API shows them."""

import codecs
from base64 import b64encode
from contextlib import suppress
from dataclasses import fields

from leveret.broker.management.listing import View
from leveret.broker.message.batch import Message
from leveret.broker.message.conversion import as_amqp091
from leveret.broker.message.properties import decode_properties, decode_route, headers_of
from leveret.broker.message.tables import Timestamp


def describe_message(message: Message, encoding: str = "auto", truncate: int | None = None) -> View:
    route, encoded, body = as_amqp091(*message)
    exchange, routing_key = decode_route(route)
    properties = decode_properties(encoded)
    values = {field.name: getattr(properties, field.name) for field in fields(properties)}
    payload, payload_encoding = _payload(body[:truncate], encoding, is_whole=truncate is None or truncate >= len(body))
    return {
        "exchange": exchange,
        "routing_key": routing_key,
        "properties": {name: value for name, value in values.items() if value is not None},
        "payload": payload,
        "payload_encoding": payload_encoding,
        "payload_bytes": len(body),
    }


def header_types(properties: bytes) -> dict[str, str]:
    """Of the headers that JSON cannot tell from a number or from text."""
    names = {Timestamp: "timestamp", bytes: "binary"}
    return {name: names[type(value)] for name, value in headers_of(properties).items() if type(value) in names}


def _payload(data: bytes, encoding: str, is_whole: bool) -> tuple[str, str]:
    if encoding == "auto":
        with suppress(UnicodeDecodeError):  # Text that was cut inside a character is still text.
            return codecs.getincrementaldecoder("utf-8")().decode(data, is_whole), "string"
    return b64encode(data).decode(), "base64"
