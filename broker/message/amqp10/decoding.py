"""Reads AMQP 1.0 values where they lie. Whatever the bytes are, the only error is a `BrokerError`.

A value is a format code and a payload. The code's upper half gives the payload's width, so any value can be skipped.
"""

import struct
from typing import Any, Final, NamedTuple
from uuid import UUID

from librt.strings import read_u32_be
from mypy_extensions import mypyc_attr

from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.message.tables import to_text

NESTING_LEVELS_MAX: Final = 32  # Well within what a field table may have, which such values become.

DESCRIBED: Final = 0x00
NULL: Final = 0x40
TRUE: Final = 0x41
FALSE: Final = 0x42
UINT_0: Final = 0x43
ULONG_0: Final = 0x44
LIST_0: Final = 0x45
UBYTE: Final = 0x50
UINT_8: Final = 0x52
ULONG_8: Final = 0x53
BOOLEAN: Final = 0x56
USHORT: Final = 0x60
UINT: Final = 0x70
CHAR: Final = 0x73
ULONG: Final = 0x80
TIMESTAMP: Final = 0x83
UUID_CODE: Final = 0x98
# Each of these has a size and a count of one byte. With WIDE added, they have four.
BINARY: Final = 0xA0
STRING: Final = 0xA1
SYMBOL: Final = 0xA3
LIST: Final = 0xC0
MAP: Final = 0xC1
ARRAY: Final = 0xE0
WIDE: Final = 0x10

_CONSTANTS: Final[dict[int, object]] = {NULL: None, TRUE: True, FALSE: False, UINT_0: 0, ULONG_0: 0}
_NUMBERS: Final = {
    code: struct.Struct(">" + letter)
    for code, letter in zip(
        b"\x50\x51\x52\x53\x54\x55\x56\x60\x61\x70\x71\x72\x80\x81\x82", "BbBBbb?HhIifQqd", strict=True
    )
}
_DECIMALS: Final = (0x74, 0x84, 0x94)
_CODES_BY_NAME: Final = {
    f"amqp:{name}": first + place
    for first, names in (
        (0x10, "open:list begin:list attach:list flow:list transfer:list disposition:list detach:list end:list"),
        (0x18, "close:list"),
        (0x1D, "error:list"),
        (0x23, "received:list accepted:list rejected:list released:list modified:list source:list target:list"),
        (0x30, "coordinator:list"),
        (0x40, "sasl-mechanisms:list sasl-init:list sasl-challenge:list sasl-response:list sasl-outcome:list"),
        (0x70, "header:list delivery-annotations:map message-annotations:map properties:list"),
        (0x74, "application-properties:map data:binary amqp-sequence:list amqp-value:* footer:map"),
    )
    for place, name in enumerate(names.split())
}


@mypyc_attr(native_class=False)
class Milliseconds(int):
    """A timestamp."""

    __slots__ = ()


class Described(NamedTuple):
    descriptor: Any
    value: Any


def malformed(problem: str) -> BrokerError:
    return BrokerError(ErrorKind.MALFORMED, f"malformed AMQP 1.0 data: {problem}")


def check_nesting(level: int) -> None:
    if level > NESTING_LEVELS_MAX:
        raise malformed(f"nested more than {NESTING_LEVELS_MAX} levels deep")


def kind_of(code: int) -> int:
    """The same for the short and the wide form of a string or a container."""
    return code & ~WIDE if code >= BINARY else code


def content_at(code: int, at: int) -> int:
    """Where the bytes of a string or a binary begin, if its payload is at `at`."""
    return at + 4 if code & WIDE else at + 1


def payload_end(data: bytes, code: int, at: int, limit: int) -> int:
    if code >= BINARY:
        end = content_at(code, at)
        if end <= limit:
            size: int = read_u32_be(data, at) if code & WIDE else data[at]
            end += size
    elif code >= UBYTE:
        end = at + (1 << ((code >> 4) - 5))
    elif code >= NULL:
        end = at
    else:
        raise malformed(f"unknown format code {code:#04x}")
    if end > limit:
        raise malformed("a value runs past the end")
    return end


def undescribed(data: bytes, at: int, limit: int) -> int:
    """Where the format code is, after any descriptors."""
    level = 0
    while at + 1 < limit and data[at] == DESCRIBED:
        at = payload_end(data, data[at + 1], at + 2, limit)
        level += 1
        check_nesting(level)
    if at >= limit:
        raise malformed("a value is missing")
    return at


def value_end(data: bytes, at: int, limit: int) -> int:
    """It does not look inside the value."""
    if at >= limit or data[at] == DESCRIBED:
        at = undescribed(data, at, limit)
    return payload_end(data, data[at], at + 1, limit)


def descriptor_code(data: bytes, at: int, limit: int) -> int:
    """Of the described value at `at`, whether it is given as a number or by its standard name; otherwise -1."""
    if at + 2 >= limit or data[at] != DESCRIBED:
        raise malformed("expected a described value")
    if data[at + 1] == ULONG_8:
        return data[at + 2]
    descriptor = decode(data[at + 1 : payload_end(data, data[at + 1], at + 2, limit)])
    if isinstance(descriptor, str):
        return _CODES_BY_NAME.get(descriptor, -1)
    return descriptor if isinstance(descriptor, int) else -1


class Items:
    """Steps through a list, a map or an array. After `next`, the item's payload lies from `at` to `end`.

    Past the last item it gives nulls, which is what a composite's omitted fields are.
    """

    __slots__ = ("_shared_code", "at", "code", "data", "end", "left", "limit", "start")

    def __init__(self, data: bytes, code: int, at: int, limit: int) -> None:
        self.data = data
        self.limit = payload_end(data, code, at, limit)
        self.left = 0
        self.code = NULL
        self._shared_code = 0
        if code >= LIST:
            count_at = content_at(code, at)
            at = content_at(code, count_at)
            if at > self.limit:
                raise malformed("a container has no count")
            count: int = read_u32_be(data, count_at) if code & WIDE else data[count_at]
            if count > self.limit - count_at or (kind_of(code) == MAP and count & 1):
                raise malformed(f"a container cannot have {count} items")
            if code >= ARRAY and count:
                at = undescribed(data, at, self.limit) + 1
                self._shared_code = data[at - 1]
            self.left = count
        self.start = self.at = self.end = at

    def next(self) -> int:
        """Gives the item's format code."""
        self.start = at = self.end
        if self.left <= 0:
            self.at, self.code = at, NULL
            return NULL
        self.left -= 1
        code = self._shared_code
        if not code:
            if at >= self.limit or self.data[at] == DESCRIBED:
                at = undescribed(self.data, at, self.limit)
            code = self.data[at]
            at += 1
        self.at, self.code, self.end = at, code, payload_end(self.data, code, at, self.limit)
        return code

    # The present item

    def content(self) -> bytes:
        """Of a string, a symbol or a binary."""
        return self.data[content_at(self.code, self.at) : self.end]

    def value(self, level: int = 1) -> object:
        if self.at > self.start + 1:
            return _decode(self.data, self.start, self.end, level)
        return decode_payload(self.data, self.code, self.at, self.end, level)

    # The next item

    def skip(self, count: int) -> None:
        for _ in range(count):
            self.next()

    def raw(self) -> bytes:
        """As it is encoded. Not for an array's."""
        return b"\x40" if self.next() == NULL else self.data[self.start : self.end]

    def decoded(self) -> object:
        self.next()
        return self.value()

    def unsigned(self, default: int = -1) -> int:
        code = self.next()
        if code == UINT:
            number: int = read_u32_be(self.data, self.at)
            return number
        if code in (UINT_8, UBYTE, ULONG_8):
            return self.data[self.at]
        if code in (UINT_0, ULONG_0):
            return 0
        if code in (USHORT, ULONG):
            return int.from_bytes(self.data[self.at : self.end])
        if code == NULL:
            return default
        raise self._unexpected("an unsigned number")

    def flag(self) -> bool:
        code = self.next()
        if code == BOOLEAN:
            return self.data[self.at] != 0
        if code not in (NULL, FALSE, TRUE):
            raise self._unexpected("a boolean")
        return code == TRUE

    def octets(self) -> bytes | None:
        """A string, a symbol or a binary."""
        code = self.next()
        if code == NULL:
            return None
        if not BINARY <= code < LIST:
            raise self._unexpected("a string")
        return self.content()

    def text(self) -> str | None:
        octets = self.octets()
        return None if octets is None else to_text(octets)

    def _unexpected(self, wanted: str) -> BrokerError:
        return malformed(f"expected {wanted}, and found format code {self.code:#04x}")


def items_at(data: bytes, at: int, limit: int, kind: int = LIST) -> Items:
    """Of the list or map at `at`, after any descriptor. A null has no items."""
    at = undescribed(data, at, limit)
    code = data[at]
    if kind_of(code) != kind and code != NULL and not (code == LIST_0 and kind == LIST):
        raise malformed(f"expected a {'list' if kind == LIST else 'map'}, and found format code {code:#04x}")
    return Items(data, code, at + 1, limit)


def items_of(value: bytes, kind: int = LIST) -> Items:
    return items_at(value, 0, len(value), kind)


def decode(value: bytes) -> object:
    """Symbols and chars become strings, arrays lists, and decimals their bytes. Numbers forget their width."""
    return _decode(value, 0, value_end(value, 0, len(value)), 1)


def _decode(data: bytes, at: int, end: int, level: int) -> object:
    if data[at] != DESCRIBED:
        return decode_payload(data, data[at], at + 1, end, level)
    check_nesting(level)
    value_at = payload_end(data, data[at + 1], at + 2, end)
    return Described(_decode(data, at + 1, value_at, level + 1), _decode(data, value_at, end, level + 1))


def decode_payload(data: bytes, code: int, at: int, end: int, level: int) -> object:
    kind = kind_of(code)
    if kind in (STRING, SYMBOL):
        return to_text(data[content_at(code, at) : end])
    if code in _CONSTANTS:
        return _CONSTANTS[code]
    if code in _NUMBERS:
        return _NUMBERS[code].unpack_from(data, at)[0]
    if kind == BINARY:
        return data[content_at(code, at) : end]
    if kind in (LIST_0, LIST, ARRAY, MAP):
        return _decode_container(Items(data, code, at, end), kind == MAP, level)
    if code == TIMESTAMP:
        return Milliseconds(int.from_bytes(data[at:end], signed=True))
    if code == UUID_CODE:
        return UUID(bytes=data[at:end])
    if code == CHAR:
        return data[at:end].decode("utf-32-be", "replace")
    if code in _DECIMALS:
        return data[at:end]
    raise malformed(f"unknown format code {code:#04x}")


def _decode_container(items: Items, is_map: bool, level: int) -> object:
    check_nesting(level)
    values = []
    while items.left:
        items.next()
        values.append(items.value(level + 1))
    if not is_map:
        return values
    try:
        return dict(zip(values[::2], values[1::2], strict=True))
    except TypeError:
        raise malformed("a map's key is a container") from None
