"""Validates a message's properties, and picks out the few that the broker acts on.

Walking the properties costs several times more than the rest of reading a message. But the walk steers only by flags,
lengths, names and type tags, and a publisher repeats those while the values change. So a `Shape` remembers them, and
properties of the same size with the same bytes in those places are valid without a walk.
"""

import struct
from collections.abc import Callable
from typing import Final, NamedTuple, TypeAlias

from leveret.broker.message.properties import (
    DELIVERY_MODE,
    EXPIRATION,
    HEADERS,
    PRIORITY,
    REPLY_TO,
    USER_ID,
    Spans,
    header_fields,
    locate,
)
from leveret.broker.message.tables import ARRAY, FIXED_WIDTHS, TABLE, check_nesting, to_text, value_end

DIRECT_REPLY_TO: Final = "amq.rabbitmq.reply-to"
SHAPED_BYTES_MAX: Final = 64 << 10  # Of properties, for one connection: about a hundred shapes of a task queue's size.
MISSES_PER_SHAPE: Final = 16  # Making a shape costs more than a walk, so traffic that never repeats must rarely pay.

_DIRECT_REPLY_BYTES: Final = DIRECT_REPLY_TO.encode()
_PERSISTENT: Final = 2
_COPY_HEADERS: Final = (b"CC", b"BCC")

_Span: TypeAlias = tuple[int, int]


class Traits(NamedTuple):
    persistent: bool
    priority: int | None
    expiration: str | None  # As sent: not necessarily a number.
    user_id: str | None
    wants_direct_reply: bool
    has_copies: bool  # It has a CC or BCC header, of whatever type.


def traits_of(properties: bytes) -> Traits:
    """Raises `BrokerError` unless the properties are well formed throughout."""
    spans, _, has_copies = _survey(properties)
    return _read_traits(properties, spans, has_copies)


def _survey(properties: bytes) -> tuple[Spans, list[_Span], bool]:
    """Validates. Returns the places of the properties and of the headers' plain values, and whether copies go out."""
    spans = locate(properties)
    values: list[_Span] = []
    has_copies = False
    if HEADERS in spans:
        start, end = spans[HEADERS]
        _find_values(properties, start, end, TABLE, 1, values)
        if properties.find(b"CC", start, end) >= 0:
            has_copies = any(field[0] in _COPY_HEADERS for field in header_fields(properties[start:end]))
    return spans, values, has_copies


def _find_values(data: bytes, at: int, end: int, container: int, level: int, values: list[_Span]) -> None:
    check_nesting(level)
    while at < end:
        tag_at = at + 1 + data[at] if container == TABLE else at
        at = value_end(data, tag_at, end)
        tag = data[tag_at]
        if tag in FIXED_WIDTHS:
            values.append((tag_at + 1, at))
        elif tag in (TABLE, ARRAY):
            _find_values(data, tag_at + 5, at, tag, level + 1, values)
        else:
            values.append((tag_at + 5, at))


def _read_traits(properties: bytes, spans: Spans, has_copies: bool) -> Traits:
    return Traits(
        DELIVERY_MODE in spans and properties[spans[DELIVERY_MODE][0]] == _PERSISTENT,
        properties[spans[PRIORITY][0]] if PRIORITY in spans else None,
        to_text(properties[slice(*spans[EXPIRATION])]) if EXPIRATION in spans else None,
        to_text(properties[slice(*spans[USER_ID])]) if USER_ID in spans else None,
        REPLY_TO in spans and properties[slice(*spans[REPLY_TO])] == _DIRECT_REPLY_BYTES,
        has_copies,
    )


def _decides_a_trait(flag: int, span: _Span) -> bool:
    if flag == REPLY_TO:
        return span[1] - span[0] == len(_DIRECT_REPLY_BYTES)
    return flag in (DELIVERY_MODE, PRIORITY, EXPIRATION, USER_ID)


def _picker(size: int, skipped: list[_Span]) -> Callable[[bytes], tuple[bytes, ...]]:
    """Makes a function that cuts `size` bytes into the pieces that lie between the skipped spans."""
    codes, at = [], 0
    for start, end in sorted(skipped):
        if start < end:
            codes.append(f"{start - at}s{end - start}x" if start > at else f"{end - start}x")
            at = end
    if at < size:
        codes.append(f"{size - at}s")
    return struct.Struct("".join(codes)).unpack


class Shape:
    """What one valid set of properties has in common with others of its size.

    Those with its `structure` are valid. Those with its `signature`, which adds the values behind the traits, also have
    its `traits`.
    """

    __slots__ = ("pick_signature", "pick_structure", "signature", "spans", "structure", "traits")

    def __init__(self, properties: bytes) -> None:
        self.spans, header_values, has_copies = _survey(properties)
        self.traits = _read_traits(properties, self.spans, has_copies)
        plain = {flag: span for flag, span in self.spans.items() if flag != HEADERS}
        self.pick_structure = _picker(len(properties), [*header_values, *plain.values()])
        self.structure = self.pick_structure(properties)
        irrelevant = [span for flag, span in plain.items() if not _decides_a_trait(flag, span)]
        self.pick_signature = _picker(len(properties), header_values + irrelevant)
        self.signature = self.pick_signature(properties)


class Shapes:
    """The shapes that one connection has sent lately."""

    def __init__(self) -> None:
        self.by_size: Final[dict[int, Shape]] = {}
        self._misses_until_next_shape = 0

    def traits_of(self, properties: bytes) -> Traits:
        """Gives the same answers and errors as the plain `traits_of`."""
        size = len(properties)
        shape = self.by_size.get(size)
        if shape is not None and shape.pick_structure(properties) == shape.structure:
            return _read_traits(properties, shape.spans, shape.traits.has_copies)
        self._misses_until_next_shape -= 1
        if self._misses_until_next_shape > 0 or size > SHAPED_BYTES_MAX:
            return traits_of(properties)
        self._misses_until_next_shape = MISSES_PER_SHAPE
        if shape is None and sum(self.by_size) + size > SHAPED_BYTES_MAX:
            self.by_size.clear()
        shape = self.by_size[size] = Shape(properties)
        return shape.traits
