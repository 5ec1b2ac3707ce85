"""A message's route and properties, kept as the bytes that were sent.

A message is three byte strings: `route` (exchange and routing key, as they end a basic.deliver), `properties` (flags
and property list) and `body`.

The look-ups and edits here expect properties that have been validated, as all from `FrameReader` are. An edit leaves
every other property and header byte for byte as it was.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import fields
from typing import Any, Final, TypeAlias

from librt.strings import read_u16_be, read_u32_be

from leveret.broker.message.basic_properties import Properties as Properties
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.message.tables import (
    LENGTH,
    FieldValue,
    Table,
    decode_table,
    decode_value,
    encode_table,
    short_string,
    to_bytes,
    to_text,
    value_end,
    with_length,
)

Spans: TypeAlias = dict[int, tuple[int, int]]  # For each flag, where its value starts and ends, without its length.

DELIVERED_PROPERTIES_BYTES_MAX: Final = 128 << 10  # RabbitMQ's frame size, which its clients count on.
PROPERTIES_BYTES_MAX: Final = DELIVERED_PROPERTIES_BYTES_MAX - (4 << 10)  # The rest is for what the broker adds.

_FLAGS: Final = {field.name: 0x8000 >> index for index, field in enumerate(fields(Properties))}
_FLAGS_BYTES: Final = 2
HEADERS: Final = _FLAGS["headers"]
DELIVERY_MODE: Final = _FLAGS["delivery_mode"]
PRIORITY: Final = _FLAGS["priority"]
REPLY_TO: Final = _FLAGS["reply_to"]
EXPIRATION: Final = _FLAGS["expiration"]
USER_ID: Final = _FLAGS["user_id"]
MESSAGE_ID: Final = _FLAGS["message_id"]
CORRELATION_ID: Final = _FLAGS["correlation_id"]
CONTENT_TYPE: Final = _FLAGS["content_type"]
CONTENT_ENCODING: Final = _FLAGS["content_encoding"]
TIMESTAMP: Final = _FLAGS["timestamp"]
TYPE: Final = _FLAGS["type"]
APP_ID: Final = _FLAGS["app_id"]
FORMAT_FLAGS: Final = 0b11  # How the body is encoded. No client may set them.
_NUMBERS: Final = DELIVERY_MODE | PRIORITY | TIMESTAMP
_INT64_BYTES: Final = 8
_LENGTH_BYTES: Final = 4


def encode_route(exchange: str, routing_key: str) -> bytes:
    return short_string(exchange) + short_string(routing_key)


def decode_route(route: bytes) -> tuple[str, str]:
    key_at = route[0] + 1
    return to_text(route[1:key_at]), to_text(route[key_at + 1 :])


def has_format(properties: bytes) -> bool:
    """Whether the message came by another protocol than AMQP 0-9-1, and its body is in that protocol's encoding."""
    return properties[1] & FORMAT_FLAGS != 0


def without_format(properties: bytes) -> bytes:
    return (_flags_of(properties) & ~FORMAT_FLAGS).to_bytes(_FLAGS_BYTES, "big") + properties[_FLAGS_BYTES:]


def locate(properties: bytes, is_stored: bool = False) -> Spans:
    """Finds every property, and checks that together they fill the bytes. It does not look inside the headers."""
    flags = _flags_of(properties)
    if flags & FORMAT_FLAGS and not is_stored:
        raise BrokerError(ErrorKind.MALFORMED, f"malformed properties: unknown flags in {flags:#06x}")
    spans: Spans = {}
    end, flag = _FLAGS_BYTES, CONTENT_TYPE
    try:
        while flag > FORMAT_FLAGS:
            if flags & flag:
                start, end = end + _length_bytes(flag), _end_of(properties, flag, end)
                spans[flag] = start, end
            flag >>= 1
    except IndexError:
        end = -1
    if end != len(properties):
        raise BrokerError(ErrorKind.MALFORMED, "malformed properties: they do not match the content header's size")
    return spans


def _flags_of(properties: bytes) -> int:
    return read_u16_be(properties, 0) if len(properties) >= _FLAGS_BYTES else 0


def _length_bytes(flag: int) -> int:
    return _LENGTH_BYTES if flag == HEADERS else 0 if flag & _NUMBERS else 1


def _number_bytes(flag: int) -> int:
    return _INT64_BYTES if flag == TIMESTAMP else 1


def _end_of(properties: bytes, flag: int, start: int) -> int:
    if flag == HEADERS:
        table_bytes: int = read_u32_be(properties, start)
        return start + _LENGTH_BYTES + table_bytes
    if flag & _NUMBERS:
        return start + _number_bytes(flag)
    return start + 1 + properties[start]


def _start_of(properties: bytes, flags: int, flag: int) -> int:
    """Where that property is, or would be, with its length."""
    at, earlier = _FLAGS_BYTES, CONTENT_TYPE
    while earlier > flag:
        if flags & earlier:
            at = _end_of(properties, earlier, at)
        earlier >>= 1
    return at


def value_of(properties: bytes, flag: int) -> bytes | None:
    flags = _flags_of(properties)
    if not flags & flag:
        return None
    start = _start_of(properties, flags, flag)
    return properties[start + _length_bytes(flag) : _end_of(properties, flag, start)]


def _replace(properties: bytes, flag: int, encoded: bytes) -> bytes:
    """Sets one property, or removes it if `encoded` is empty."""
    flags = _flags_of(properties)
    start = _start_of(properties, flags, flag)
    end = _end_of(properties, flag, start) if flags & flag else start
    flags = flags | flag if encoded else flags & ~flag
    return b"".join([flags.to_bytes(_FLAGS_BYTES, "big"), properties[_FLAGS_BYTES:start], encoded, properties[end:]])


def decode_properties(properties: bytes) -> Properties:
    spans = locate(properties, is_stored=True)
    values: dict[str, Any] = {}
    for name, flag in _FLAGS.items():
        if flag in spans:
            decode = decode_table if flag == HEADERS else int.from_bytes if flag & _NUMBERS else to_text
            values[name] = decode(properties[slice(*spans[flag])])
    return Properties(**values)


def encode_properties(properties: Properties) -> bytes:
    """A value that the wire cannot carry is a 406."""
    flags, pieces = 0, []
    for name, flag in _FLAGS.items():
        value = getattr(properties, name)
        if value is None:
            continue
        flags |= flag
        if flag == HEADERS:
            pieces.append(with_length(encode_table(value)))
        elif not flag & _NUMBERS:
            pieces.append(short_string(value))
        elif 0 <= value < 256 ** _number_bytes(flag):
            pieces.append(value.to_bytes(_number_bytes(flag)))
        else:
            raise BrokerError(ErrorKind.PRECONDITION_FAILED, f"property {name} is out of range")
    return flags.to_bytes(_FLAGS_BYTES) + b"".join(pieces)


def message_id_of(properties: bytes) -> str | None:
    value = value_of(properties, MESSAGE_ID)
    return None if value is None else to_text(value)


def identifier_of(properties: bytes) -> bytes:
    """What people know a message by: its message id, or else its correlation id. Empty if it has neither."""
    return value_of(properties, MESSAGE_ID) or value_of(properties, CORRELATION_ID) or b""


def headers_of(properties: bytes) -> Table:
    return decode_table(value_of(properties, HEADERS) or b"")


def header_value(properties: bytes, name: str) -> FieldValue:
    """Decodes only the header asked for. None if it is absent or void."""
    wanted = to_bytes(name)
    flags = _flags_of(properties)
    if not flags & HEADERS or wanted not in properties:
        return None
    start = _start_of(properties, flags, HEADERS)
    at, table_end = start + _LENGTH_BYTES, _end_of(properties, HEADERS, start)
    while at < table_end:
        tag_at = at + 1 + properties[at]
        end = value_end(properties, tag_at, table_end)
        if properties[at] == len(wanted) and properties[at + 1 : tag_at] == wanted:
            return decode_value(properties, tag_at, end)
        at = end
    return None


def header_fields(table: bytes) -> Iterator[tuple[bytes, int, int, int]]:
    """Yields each field's name and the offsets of its start, its type tag and its end."""
    start = 0
    while start < len(table):
        tag_at = start + 1 + table[start]
        end = value_end(table, tag_at, len(table))
        yield table[start + 1 : tag_at], start, tag_at, end
        start = end


def with_headers(properties: bytes, set: Mapping[str, FieldValue], remove: Collection[str] = ()) -> bytes:
    """Drops every header that `set` or `remove` names, then appends those of `set`."""
    return _with_fields(properties, encode_table(set), {to_bytes(name) for name in (*set, *remove)})


def with_fields(properties: bytes, table: bytes) -> bytes:
    """The same, for headers that are already encoded."""
    return _with_fields(properties, table, {field[0] for field in header_fields(table)})


def _with_fields(properties: bytes, table: bytes, dropped: Collection[bytes]) -> bytes:
    old = value_of(properties, HEADERS) or b""
    new = b"".join([old[start:end] for name, start, _, end in header_fields(old) if name not in dropped])
    new += table
    return properties if new == old else _replace(properties, HEADERS, with_length(new))


def with_reply_to(properties: bytes, reply_to: str) -> bytes:
    return _replace(properties, REPLY_TO, short_string(reply_to))


def without_expiration(properties: bytes) -> bytes:
    return _replace(properties, EXPIRATION, b"")


def with_int_header(originals: list[bytes], name: str, values: Iterable[int]) -> list[bytes]:
    """Gives each message's properties the next of `values` as its header `name`, which comes first."""
    field_start = short_string(name) + b"l"
    field_bytes = len(field_start) + _INT64_BYTES
    edited = []
    if field_start[:-1] in b"".join(originals):
        originals = [with_headers(properties, {}, remove=(name,)) for properties in originals]
    # Everything up to the first header, before and after the edit. Neighbours nearly always share it.
    old_lead, new_lead, table_at = None, b"", 0
    for properties, value in zip(originals, values, strict=False):
        if properties[:table_at] != old_lead:
            flags = _flags_of(properties)
            length_at = _start_of(properties, flags, HEADERS)
            table_at = length_at + LENGTH.size if flags & HEADERS else length_at
            table_bytes = int.from_bytes(properties[length_at:table_at])
            old_lead = properties[:table_at]
            new_lead = (flags | HEADERS).to_bytes(_FLAGS_BYTES) + properties[_FLAGS_BYTES:length_at]
            new_lead += LENGTH.pack(table_bytes + field_bytes) + field_start
        edited.append(b"".join([new_lead, value.to_bytes(_INT64_BYTES, "big", signed=True), properties[table_at:]]))
    return edited
