"""Turns the annotations of a method's class into its wire format."""

import struct
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Annotated, Any, ClassVar, Final, NamedTuple, TypeAlias, dataclass_transform, get_args

from leveret.broker.message.tables import (
    LENGTH,
    Table,
    decode_table,
    encode_table,
    short_string,
    to_bytes,
    to_text,
    with_length,
)
from leveret.broker.protocols.amqp091.codec import frames
from leveret.broker.protocols.amqp091.codec.errors import AmqpError, ReplyCode

_IDS: Final = struct.Struct(">HH")


class _Wire(NamedTuple):
    """How one type of field travels."""

    head: struct.Struct  # The number itself, or the length of what follows.
    encode: Callable[[Any], bytes]
    decode: Callable[[bytes], Any] | None = None  # None for a number.


def _number(code: str) -> _Wire:
    number = struct.Struct(">" + code)
    return _Wire(number, number.pack)


Octet: TypeAlias = Annotated[int, _number("B")]
Short: TypeAlias = Annotated[int, _number("H")]
Long: TypeAlias = Annotated[int, _number("I")]
LongLong: TypeAlias = Annotated[int, _number("Q")]
LongText: TypeAlias = Annotated[str, _Wire(LENGTH, lambda text: with_length(to_bytes(text)), to_text)]

_BITS: Final = _number("B")
_PLAIN_TYPES: Final[dict[object, _Wire]] = {
    bool: _BITS,
    str: _Wire(struct.Struct("B"), short_string, to_text),
    bytes: _Wire(LENGTH, with_length, bytes),
    Table: _Wire(LENGTH, lambda table: with_length(encode_table(table)), decode_table),
}

# A field with no names is reserved. Only neighbouring bits, which share a byte, have several.
_Layout: TypeAlias = list[tuple[_Wire, list[str]]]
_METHODS: Final[dict[bytes, type["Method"]]] = {}


@dataclass_transform(field_specifiers=(field,))
class Method:
    """Subclasses list their fields in wire order: `str` is a short string, `bytes` a long one, `bool` a bit.

    `before` and `after` give the types of reserved fields, which are skipped when read and zero when written.
    """

    class_id: ClassVar[int]
    method_id: ClassVar[int]
    wire_id: ClassVar[bytes]  # The two ids, as they start the payload.
    name: ClassVar[str]  # As in the specification: "queue.declare-ok".
    layout: ClassVar[_Layout]

    def __init_subclass__(
        cls, ids: tuple[int, int], before: tuple[object, ...] = (), after: tuple[object, ...] = ()
    ) -> None:
        cls.class_id, cls.method_id = ids
        cls.wire_id = _IDS.pack(*ids)
        hyphenated = "".join(f"-{letter.lower()}" if letter.isupper() else letter for letter in cls.__name__)
        cls.name = hyphenated[1:].replace("-", ".", 1)
        # Generating a docstring, `__eq__` and `__repr__` for each class would take most of the import time.
        cls.__doc__ = cls.__doc__ or cls.name
        declared = fields(dataclass(eq=False, repr=False)(cls))  # type: ignore[arg-type]
        cls.layout = [(_wire_of(kind), []) for kind in before]
        for each in declared:
            wire = _wire_of(each.type)
            if wire is _BITS and cls.layout and cls.layout[-1][0] is _BITS:
                cls.layout[-1][1].append(each.name)
            else:
                cls.layout.append((wire, [each.name]))
        cls.layout += [(_wire_of(kind), []) for kind in after]
        _METHODS[cls.wire_id] = cls

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        # Long strings of bytes carry passwords and tokens.
        shown = (f"{name}={'...' if isinstance(value, bytes) else repr(value)}" for name, value in vars(self).items())
        return f"{type(self).__name__}({', '.join(shown)})"


def _wire_of(annotation: object) -> _Wire:
    return _PLAIN_TYPES.get(annotation) or get_args(annotation)[1]


def undecodable(method_name: str) -> AmqpError:
    return AmqpError(ReplyCode.FRAME_ERROR, f"cannot decode {method_name}: its fields do not match the frame's size")


def decode_method(payload: bytes) -> Method:
    at = _IDS.size
    kind = _METHODS.get(payload[:at])
    if kind is None:
        if len(payload) < at:
            raise undecodable("a method")
        class_id, method_id = _IDS.unpack_from(payload)
        raise AmqpError(ReplyCode.COMMAND_INVALID, f"unimplemented method {method_id} of class {class_id}")
    values: list[object] = []
    for wire, names in kind.layout:
        head, _, decode = wire
        start = at + head.size
        if start > len(payload):
            raise undecodable(kind.name)
        number = head.unpack_from(payload, at)[0]
        at = start + number if decode else start
        if at > len(payload):
            raise undecodable(kind.name)
        if wire is _BITS:
            for bit in range(len(names)):
                values.append(number >> bit & 1 == 1)
        elif names:
            values.append(decode(payload[start:at]) if decode else number)
    if at != len(payload):
        raise undecodable(kind.name)
    return kind(*values)


def method_frame(channel: int, method: Method) -> bytes:
    pieces = [method.wire_id]
    for wire, names in method.layout:
        if not names:
            pieces.append(bytes(wire.head.size))
        elif wire is _BITS:
            pieces.append(wire.encode(sum(1 << bit for bit, name in enumerate(names) if getattr(method, name))))
        else:
            pieces.append(wire.encode(getattr(method, names[0])))
    return frames.frame(frames.METHOD, channel, b"".join(pieces))
