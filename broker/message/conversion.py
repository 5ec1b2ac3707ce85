"""A stored message for a reader whose protocol has AMQP 0-9-1's properties, or is derived from them."""

from leveret.broker.message.amqp10.sections import Sections
from leveret.broker.message.batch import Message, MessageBatch
from leveret.broker.message.properties import has_format, without_format
from leveret.broker.message.tables import FieldValue, to_bytes


def as_amqp091(route: bytes, properties: bytes, body: bytes) -> Message:
    if has_format(properties):
        return Message(route, without_format(properties), Sections(body).payload())
    return Message(route, properties, body)


def all_as_amqp091(messages: MessageBatch) -> MessageBatch:
    """The same batch, unless some message came by another protocol."""
    for place in range(messages.count):
        if has_format(messages.properties(place)):
            break
    else:
        return messages
    converted = MessageBatch()
    for place in range(messages.count):
        properties, body = messages.properties(place), messages.body(place)
        if has_format(properties):
            properties, body = without_format(properties), Sections(body).payload()
        converted.append(messages.route(place), properties, body)
    return converted


def as_plain_text(value: FieldValue) -> bytes | None:
    """For protocols whose headers are all text. Tables, arrays and raw bytes have no such form."""
    if value is None or isinstance(value, dict | list | bytes):
        return None
    if isinstance(value, bool):
        return b"true" if value else b"false"
    return to_bytes(str(value))
