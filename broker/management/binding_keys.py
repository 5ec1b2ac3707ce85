"""The `properties_key` of a binding. Terraform keeps RabbitMQ's in its state, so this one is the same."""

import struct
from base64 import urlsafe_b64encode
from typing import Final
from urllib.parse import quote_plus

from leveret.broker.message.tables import FieldValue, Table, to_bytes
from leveret.broker.routing.exchange import Binding

_GOLDEN: Final = 0x9E3779B9
_WORD: Final = 0xFFFFFFFF
_SMALL_INTEGERS: Final = range(-(1 << 27), 1 << 27)
_EMPTY_LIST_TAG: Final = 2

# An Erlang term: a str is an atom, and bytes are a binary.
Term = str | bytes | int | float | tuple["Term", ...] | list["Term"]


def properties_key(binding: Binding) -> str:
    """Tells apart the bindings between the same two ends."""
    key = quote_plus(to_bytes(binding.key)).replace("~", "%7E")
    if binding.encoded_arguments:
        digest = _phash2(_table(binding.arguments), 0).to_bytes(4)
        return f"{key}~{urlsafe_b64encode(digest).decode().rstrip('=')}"
    return key or "~"


def _table(table: Table) -> Term:
    return [(to_bytes(name), *_typed(table[name])) for name in sorted(table, key=to_bytes)]


def _typed(value: FieldValue) -> tuple[Term, Term]:
    """As RabbitMQ keeps a value that came as JSON."""
    if isinstance(value, bool):
        return "bool", str(value).lower()
    if isinstance(value, int | float):
        return "long" if isinstance(value, int) else "double", value
    if isinstance(value, dict):
        return "table", _table(value)
    if isinstance(value, list):
        return "array", [_typed(each) for each in value]
    if value is None:
        return "void", "undefined"
    return "longstr", value if isinstance(value, bytes) else to_bytes(str(value))


def _phash2(term: Term, state: int) -> int:
    """Erlang's portable hash. Each kind of term mixes in its own multiple of the golden ratio."""
    if isinstance(term, bytes):
        seed = (13 * _GOLDEN + state) & _WORD
        return _hash_bytes(term, seed) if term else seed
    if isinstance(term, str):
        return _add(state, 3, _hash_atom(term))
    if isinstance(term, float):
        return _add(state, 12, *struct.unpack(">II", struct.pack(">d", term)))
    if isinstance(term, int):
        if term not in _SMALL_INTEGERS:
            return _add(state, 10 if term < 0 else 11, abs(term) & _WORD, abs(term) >> 32)
        return _add(_add(state, 1, -term) if term < 0 else state, 1, term)
    if isinstance(term, tuple):
        state = _add(state, 9, len(term))
    for each in term:
        state = _phash2(each, state)
    return state if isinstance(term, tuple) else _add(state, 2, _EMPTY_LIST_TAG)


def _add(state: int, kind: int, first: int, second: int = 0) -> int:
    return _mix(kind * _GOLDEN + first, kind * _GOLDEN + second, state)[2]


def _hash_atom(name: str) -> int:
    state = 0
    for byte in name.encode():
        state = (state << 4) + byte
        top = state & 0xF0000000
        state ^= top >> 24 ^ top
    return state


def _hash_bytes(data: bytes, state: int) -> int:
    """Bob Jenkins's lookup2."""
    a, b, whole = _GOLDEN, _GOLDEN, len(data) - len(data) % 12
    for x, y, z in struct.iter_unpack("<III", data[:whole]):
        a, b, state = _mix(a + x, b + y, state + z)
    x, y, z = struct.unpack("<III", data[whole:].ljust(12, b"\0"))
    return _mix(a + x, b + y, state + len(data) + (z << 8))[2]


def _mix(a: int, b: int, c: int) -> tuple[int, int, int]:
    a, b, c = a & _WORD, b & _WORD, c & _WORD
    for first, second, third in (13, 8, 13), (12, 16, 5), (3, 10, 15):
        a = ((a - b - c) ^ (c >> first)) & _WORD
        b = ((b - c - a) ^ (a << second)) & _WORD
        c = ((c - a - b) ^ (b >> third)) & _WORD
    return a, b, c
