"""Writes AMQP 1.0 values. Containers take their items already encoded."""

from collections.abc import Mapping, Sequence
from typing import Final

from leveret.broker.message.amqp10.decoding import ARRAY, BINARY, LIST, MAP, STRING, SYMBOL, WIDE
from leveret.broker.message.tables import to_bytes, with_length

NOTHING: Final[bytes] = b"\x40"
_BYTES: Final = [bytes((number,)) for number in range(256)]


def boolean(value: bool) -> bytes:
    return b"\x41" if value else b"\x42"


def ubyte(value: int) -> bytes:
    return b"\x50" + _BYTES[value]


def ushort(value: int) -> bytes:
    return b"\x60" + value.to_bytes(2, "big")


def uint(value: int) -> bytes:
    return b"\x70" + value.to_bytes(4, "big") if value > 255 else b"\x52" + _BYTES[value] if value else b"\x43"


def ulong(value: int) -> bytes:
    return b"\x80" + value.to_bytes(8, "big")


def timestamp(milliseconds: int) -> bytes:
    return b"\x83" + max(-(2**63), min(milliseconds, 2**63 - 1)).to_bytes(8, "big", signed=True)


def sized(code: int, content: bytes) -> bytes:
    if len(content) <= 255:
        return _BYTES[code] + _BYTES[len(content)] + content
    return _BYTES[code | WIDE] + with_length(content)


def binary(content: bytes) -> bytes:
    return sized(BINARY, content)


def string_or_binary(content: bytes) -> bytes:
    """Clients refuse a string that is not UTF-8."""
    if not content.isascii():
        try:
            content.decode()
        except UnicodeDecodeError:
            return sized(BINARY, content)
    return sized(STRING, content)


def string(text: str) -> bytes:
    return sized(STRING, text.encode("utf-8", "replace"))


def symbol(name: str) -> bytes:
    return sized(SYMBOL, to_bytes(name))


def container(code: int, count: int, content: bytes) -> bytes:
    if len(content) < 255 and count <= 255:
        return b"".join((_BYTES[code], _BYTES[len(content) + 1], _BYTES[count], content))
    return _BYTES[code | WIDE] + with_length(count.to_bytes(4, "big") + content)


def list_of(items: Sequence[bytes]) -> bytes:
    return container(LIST, len(items), b"".join(items)) if items else b"\x45"


def map_of(keys_and_values: Sequence[bytes]) -> bytes:
    return container(MAP, len(keys_and_values), b"".join(keys_and_values))


def symbol_map(values: Mapping[str, bytes]) -> bytes:
    return map_of([part for name, value in values.items() for part in (symbol(name), value)])


def string_map(values: Mapping[str, bytes]) -> bytes:
    return map_of([part for name, value in values.items() for part in (string(name), value)])


def array_of(code: int, contents: Sequence[bytes]) -> bytes:
    """Of strings, symbols or maps, which come without code or size. A map's content begins with a count of 4 bytes."""
    return container(ARRAY, len(contents), _BYTES[code | WIDE] + b"".join([with_length(each) for each in contents]))


def described(code: int, value: bytes) -> bytes:
    return b"\x00\x53" + _BYTES[code] + value


def composite(code: int, *fields: bytes) -> bytes:
    count = len(fields)
    while count and fields[count - 1] == NOTHING:
        count -= 1
    return described(code, list_of(fields[:count]))
