"""Makes an AMQP 1.0 message ready to be stored.

Its body is its sections, as they arrived. Its properties, the *envelope*, are what an AMQP 0-9-1 reader would get, with
the format in their flags. So all that routes, expires, counts or dead-letters messages treats it like any other.
"""

from typing import Final
from urllib.parse import unquote_to_bytes
from uuid import UUID

from leveret.broker.message.amqp10 import decoding as d
from leveret.broker.message.amqp10.fields import as_field, deaths_as_header, next_name, seconds, short
from leveret.broker.message.amqp10.sections import DATA, Sections
from leveret.broker.message.batch import Format
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.message.properties import PROPERTIES_BYTES_MAX
from leveret.broker.message.tables import ARRAY, SHORT_STRING_BYTES_MAX, to_text, with_length
from leveret.broker.message.traits import Traits

ENCODED_BODY_TYPE: Final = b"amqp-1.0"  # The `type` of an AMQP 0-9-1 message whose body is AMQP 1.0 sections.
QUEUE_ADDRESS: Final = b"/queues/"
_FORMAT: Final = Format.AMQP_1_0.value
_NO_HEADERS: Final = (b"x-exchange", b"x-routing-key", b"x-death")


class Enveloper:
    """For one publisher, whose messages tend to be alike. After `read`, its attributes describe that message."""

    __slots__ = ("_is_data", "_lead", "properties", "to", "traits")

    def __init__(self) -> None:
        self.properties = _FORMAT.to_bytes(2, "big")
        self.traits = Traits(False, None, None, None, False, False)  # The same object, for as long as it is equal.
        self.to: bytes | None = None
        self._lead = b""  # All before the body.
        self._is_data = True

    def read(self, message: bytes) -> None:
        """Raises `BrokerError` if it is malformed, or has too much before its body."""
        sections = Sections(message)
        if sections.body_at > PROPERTIES_BYTES_MAX:
            raise _too_large()
        lead, is_data = message[: sections.body_at], sections.body_kind == DATA
        if lead != self._lead or is_data != self._is_data:
            self._convert(sections)
            self._lead, self._is_data = lead, is_data

    def _convert(self, sections: Sections) -> None:
        header = sections.header()
        durable, priority, ttl_ms = header.flag(), header.unsigned(), header.unsigned()
        if priority > 255 or ttl_ms >= 1 << 32:
            raise d.malformed("a message's priority or ttl is out of range")
        headers: list[bytes] = []
        type_name, has_copies = add_annotations(sections.annotations(), headers)
        _add_application_properties(sections.application_properties(), headers)

        fields = sections.properties()
        message_id = _id(fields, b"x-message-id", headers)
        user_id, to = fields.octets(), fields.octets()
        fields.skip(1)
        reply_to = fields.octets()
        correlation_id = _id(fields, b"x-correlation-id", headers)
        content_type, content_encoding = fields.octets(), fields.octets()
        fields.skip(1)
        created = fields.data[fields.at : fields.end] if fields.next() == d.TIMESTAMP else None
        group_id = fields.octets()
        fields.skip(2)
        if reply_to is not None and reply_to.startswith(QUEUE_ADDRESS):
            reply_to = unquote_to_bytes(reply_to[len(QUEUE_ADDRESS) :])
        expiration = None if ttl_ms < 0 else str(ttl_ms)

        properties = _joined(
            [
                _short(content_type),
                _short(content_encoding),
                with_length(b"".join(headers)) if headers else b"",
                b"\2" if durable else b"",
                b"" if priority < 0 else priority.to_bytes(1, "big"),
                _short(correlation_id),
                _short(reply_to),
                b"" if expiration is None else short(expiration.encode()),
                _short(message_id),
                b"" if created is None else seconds(int.from_bytes(created, signed=True)),
                _short(type_name if sections.body_kind == DATA else ENCODED_BODY_TYPE),
                _short(user_id or None),
                _short(group_id),
            ]
        )
        if len(properties) > PROPERTIES_BYTES_MAX:
            raise _too_large()
        self.properties, self.to = properties, to
        user = to_text(user_id) if user_id else None
        traits = (durable, None if priority < 0 else priority, expiration, user, False, has_copies)
        if traits != self.traits:
            self.traits = Traits(*traits)


def _too_large() -> BrokerError:
    detail = f"a message's annotations and properties take more than {PROPERTIES_BYTES_MAX} bytes"
    return BrokerError(ErrorKind.PRECONDITION_FAILED, detail)


def _short(content: bytes | None) -> bytes:
    return b"" if content is None or len(content) > SHORT_STRING_BYTES_MAX else short(content)


def _joined(values: list[bytes]) -> bytes:
    """They are in wire order, and empty if absent."""
    flags, flag = _FORMAT, 0x8000
    for value in values:
        if value:
            flags |= flag
        flag >>= 1
    return flags.to_bytes(2, "big") + b"".join(values)


def _id(fields: d.Items, header_name: bytes, headers: list[bytes]) -> bytes | None:
    """What cannot be a short string becomes a header."""
    kind = d.kind_of(fields.next())
    if kind == d.NULL:
        return None
    if kind in (d.STRING, d.SYMBOL) and len(content := fields.content()) <= SHORT_STRING_BYTES_MAX:
        return content
    value = fields.value()
    if isinstance(value, UUID | int):
        return (value.urn if isinstance(value, UUID) else str(value)).encode()
    headers.append(short(header_name) + as_field(fields))
    return None


def add_annotations(annotations: d.Items, headers: list[bytes]) -> tuple[bytes | None, bool]:
    """Returns the message's type, and whether it has more routing keys."""
    type_name, has_copies = None, False
    while annotations.left:
        name = next_name(annotations)
        if name is None or not name.startswith(b"x-") or name in _NO_HEADERS:
            continue
        if name == b"x-cc":
            has_copies = True
            headers.append(short(b"CC") + as_field(annotations))
        elif name == b"x-opt-deaths":
            headers.append(deaths_as_header(annotations.value()))
        elif name == b"x-basic-type" and d.kind_of(annotations.code) == d.STRING:
            type_name = annotations.content()
        elif not name.startswith(b"x-basic-"):
            headers.append(short(name) + as_field(annotations))
    return type_name, has_copies


def _add_application_properties(entries: d.Items, headers: list[bytes]) -> None:
    while entries.left:
        name = next_name(entries)
        if name is not None:
            field = as_field(entries)
            if field[0] != ARRAY or name not in (b"CC", b"BCC"):  # These would route it, unchecked, when it dies.
                headers.append(short(name) + field)
