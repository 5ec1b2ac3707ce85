"""Field tables, with RabbitMQ's type tags, and the strings they are made of."""

import struct
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Final, TypeAlias

from librt.strings import BytesWriter, read_u32_be, write_u32_be
from mypy_extensions import mypyc_attr

from leveret.broker.message.errors import BrokerError, ErrorKind

SHORT_STRING_BYTES_MAX: Final = 255  # Its length travels in one byte.
NESTING_LEVELS_MAX: Final = 64  # Real headers nest a handful deep; this keeps recursion far from Python's limit.


@mypyc_attr(native_class=False)
class Timestamp(int):
    """Seconds since 1970: an integer that travels with the tag `T`."""

    __slots__ = ()


FieldValue: TypeAlias = "bool | int | float | Decimal | str | bytes | list[FieldValue] | dict[str, FieldValue] | None"
Table: TypeAlias = dict[str, FieldValue]

LENGTH: Final = struct.Struct(">I")
_DECIMAL: Final = struct.Struct(">Bi")
_NUMBERS: Final = {
    ord(tag): struct.Struct(">" + code) for tag, code in zip("tbBsuIilLfdT", "?bBhHiIqqfdQ", strict=True)
}
# Bytes after the tag, for each type that has no length of its own.
FIXED_WIDTHS: Final = {tag: number.size for tag, number in _NUMBERS.items()} | {ord("D"): _DECIMAL.size, ord("V"): 0}
STRING, BYTES, ARRAY, TABLE, TIMESTAMP, DECIMAL, VOID = b"SxAFTDV"
_SIZED: Final = frozenset((STRING, BYTES, ARRAY, TABLE))


def to_text(data: bytes) -> str:
    """Decodes UTF-8 so that `to_bytes` gives back any bytes, valid or not."""
    return data.decode("utf-8", "surrogateescape")


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def is_short(text: str) -> bool:
    return len(to_bytes(text)) <= SHORT_STRING_BYTES_MAX


def short_string(text: str) -> bytes:
    writer = BytesWriter()
    _write_short_string(writer, text)
    return writer.getvalue()


def _write_short_string(writer: BytesWriter, text: str) -> None:
    data = to_bytes(text)
    if len(data) > SHORT_STRING_BYTES_MAX:
        raise _unencodable(f"a name of {len(data)} bytes is longer than the limit of {SHORT_STRING_BYTES_MAX}")
    writer.append(len(data))
    writer.write(data)


def with_length(data: bytes) -> bytes:
    return len(data).to_bytes(4, "big") + data


def decode_table(data: bytes) -> Table:
    """Decodes a table that comes without its length. Of two fields with one name the first counts."""
    return _decode_table(data, 0, len(data), 1)


def decode_value(data: bytes, tag_at: int, end: int) -> FieldValue:
    """Decodes the one tagged value that `value_end` found between these offsets."""
    return _decode_value(data, tag_at, end, 1)


def value_end(data: bytes, tag_at: int, limit: int) -> int:
    """Finds where the tagged value at `tag_at` ends, which must be by `limit`, without looking inside it."""
    if tag_at >= limit:
        raise malformed("a field has no value")
    tag = data[tag_at]
    if tag in _SIZED:
        end = tag_at + 5
        if end <= limit:
            size: int = read_u32_be(data, tag_at + 1)
            end += size
    elif tag in FIXED_WIDTHS:
        end = tag_at + 1 + FIXED_WIDTHS[tag]
    else:
        raise malformed(f"unknown field type {chr(tag)!a}")
    if end > limit:
        raise malformed(f"a value of type {chr(tag)!a} runs past the end")
    return end


def malformed(problem: str) -> BrokerError:
    return BrokerError(ErrorKind.MALFORMED, f"malformed field table: {problem}")


def check_nesting(level: int) -> None:
    if level > NESTING_LEVELS_MAX:
        raise malformed(f"nested more than {NESTING_LEVELS_MAX} levels deep")


def _decode_table(data: bytes, at: int, end: int, level: int) -> Table:
    check_nesting(level)
    table: Table = {}
    while at < end:
        tag_at = at + 1 + data[at]
        name = to_text(data[at + 1 : tag_at])
        at = value_end(data, tag_at, end)
        table.setdefault(name, _decode_value(data, tag_at, at, level))
    return table


def _decode_array(data: bytes, at: int, end: int, level: int) -> list[FieldValue]:
    check_nesting(level)
    array = []
    while at < end:
        tag_at, at = at, value_end(data, at, end)
        array.append(_decode_value(data, tag_at, at, level))
    return array


def _decode_value(data: bytes, tag_at: int, end: int, level: int) -> FieldValue:
    tag = data[tag_at]
    if tag == STRING:
        return to_text(data[tag_at + 5 : end])
    if tag in _NUMBERS:
        number: int | float = _NUMBERS[tag].unpack_from(data, tag_at + 1)[0]
        return Timestamp(number) if tag == TIMESTAMP else number
    if tag == TABLE:
        return _decode_table(data, tag_at + 5, end, level + 1)
    if tag == ARRAY:
        return _decode_array(data, tag_at + 5, end, level + 1)
    if tag == BYTES:
        return data[tag_at + 5 : end]
    if tag == DECIMAL:
        scale, digits = _DECIMAL.unpack_from(data, tag_at + 1)
        return Decimal(f"{digits}E-{scale}")
    assert tag == VOID, "value_end let an unknown type through"
    return None


def encode_table(table: Mapping[str, FieldValue]) -> bytes:
    """Encodes a table without its length. What `decode_table` would refuse, or the wire cannot carry, is a 406."""
    try:
        return _encode_table(table, 1)
    except (struct.error, UnicodeEncodeError):
        raise _unencodable(next(_problems(table), "a value does not fit its type")) from None


def _problems(table: Mapping[str, FieldValue]) -> Iterator[str]:
    for name, value in table.items():
        try:
            _encode_table({name: value}, 1)
        except struct.error:
            yield f"{name!a} has a number that is too large for AMQP"
        except UnicodeEncodeError:
            yield f"{name!a} has text that is not valid Unicode"


def _unencodable(problem: str) -> BrokerError:
    return BrokerError(ErrorKind.PRECONDITION_FAILED, f"cannot encode field: {problem}")


def _encode_table(table: Mapping[str, FieldValue], level: int) -> bytes:
    writer = BytesWriter()
    for name, value in table.items():
        _write_short_string(writer, name)
        _write_value(writer, value, level)
    return writer.getvalue()


def _write_value(writer: BytesWriter, value: FieldValue, level: int) -> None:
    if isinstance(value, str):
        _write_sized(writer, STRING, to_bytes(value))
    elif isinstance(value, bytes):
        _write_sized(writer, BYTES, value)
    elif not isinstance(value, (dict, list)):
        writer.write(_encode_fixed_width(value))
    elif level >= NESTING_LEVELS_MAX:
        raise _unencodable(f"nested more than {NESTING_LEVELS_MAX} levels deep")
    elif isinstance(value, dict):
        _write_sized(writer, TABLE, _encode_table(value, level + 1))
    else:
        items = BytesWriter()
        for item in value:
            _write_value(items, item, level + 1)
        _write_sized(writer, ARRAY, items.getvalue())


def _write_sized(writer: BytesWriter, tag: int, data: bytes) -> None:
    writer.append(tag)
    write_u32_be(writer, len(data))
    writer.write(data)


def _encode_fixed_width(value: object) -> bytes:
    match value:
        case bool():
            return struct.pack(">c?", b"t", value)
        case Timestamp():
            return struct.pack(">cQ", b"T", value)
        case int():
            return struct.pack(">cq", b"l", value)
        case float():
            return struct.pack(">cd", b"d", value)
        case None:
            return b"V"
        case Decimal():
            return b"D" + _encode_decimal(value)
    raise TypeError(f"a field table cannot hold a {type(value).__name__}")


def _encode_decimal(value: Decimal) -> bytes:
    exponent = value.as_tuple().exponent
    if not isinstance(exponent, int):
        raise _unencodable(f"the decimal {value} is not a number")
    scale = max(0, -exponent)
    return _DECIMAL.pack(scale, int(value.scaleb(scale)))
