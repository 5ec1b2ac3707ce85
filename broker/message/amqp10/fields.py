"""Between AMQP 1.0 values and those of field tables, from bytes to bytes, so that numbers keep their types."""

import struct
from typing import Final
from uuid import UUID

from leveret.broker.message import tables
from leveret.broker.message.amqp10 import decoding as d
from leveret.broker.message.amqp10 import encoding as e
from leveret.broker.message.properties import header_fields
from leveret.broker.message.tables import SHORT_STRING_BYTES_MAX, Table, Timestamp, to_bytes, with_length

# Types whose payload is the same in both.
_TAGS: Final = dict(zip(b"\x50\x51\x56\x60\x61\x70\x71\x72\x81\x82", [bytes((t,)) for t in b"BbtusiIfld"], strict=True))
_CODES: Final = {tag[0]: bytes((code,)) for code, tag in _TAGS.items()} | {ord("L"): b"\x81", tables.VOID: e.NOTHING}
# Compact forms, and the tag and width of their full ones.
_COMPACT: Final = {d.UINT_0: (b"i", 4), d.UINT_8: (b"i", 4), 0x54: (b"I", 4), 0x55: (b"l", 8)}
_SIGNED: Final = (0x54, 0x55)
_UINT_MAX: Final = 2**32 - 1


def as_field(item: d.Items, level: int = 1) -> bytes:
    """The present item, with its tag. A descriptor is dropped."""
    code = item.code
    kind = d.kind_of(code)
    if kind in (d.STRING, d.SYMBOL):
        return b"S" + with_length(item.content())
    if code in _TAGS:
        return _TAGS[code] + item.data[item.at : item.end]
    if kind in (d.LIST_0, d.LIST, d.ARRAY, d.MAP):
        d.check_nesting(level)
        inner = d.Items(item.data, code, item.at, item.end)
        if kind == d.MAP:
            return b"F" + with_length(as_table(inner, level + 1))
        fields = []
        while inner.left:
            inner.next()
            fields.append(as_field(inner, level + 1))
        return b"A" + with_length(b"".join(fields))
    payload = item.data[item.at : item.end]
    if code in _COMPACT:
        tag, width = _COMPACT[code]
        return tag + payload.rjust(width, b"\xff" if code in _SIGNED and payload[0] > 127 else b"\0")
    if code in (d.ULONG_0, d.ULONG_8, d.ULONG):
        return b"l" + payload.rjust(8, b"\0")
    value = d.decode_payload(item.data, code, item.at, item.end, level)
    if isinstance(value, bytes):
        return b"x" + with_length(value)
    if isinstance(value, d.Milliseconds):
        return b"T" + seconds(value)
    if isinstance(value, UUID | str):
        return b"S" + with_length(to_bytes(value.urn if isinstance(value, UUID) else value))
    return b"V" if value is None else b"t\1" if value else b"t\0"


def seconds(milliseconds: int) -> bytes:
    return max(0, milliseconds // 1000).to_bytes(8, "big")


def next_name(entries: d.Items) -> bytes | None:
    """Steps over a map's key to its value. None for a key that no field could be named."""
    kind = d.kind_of(entries.next())
    name = entries.content() if kind in (d.STRING, d.SYMBOL) else None
    entries.next()
    return name if name is not None and len(name) <= SHORT_STRING_BYTES_MAX else None


def short(content: bytes) -> bytes:
    return len(content).to_bytes(1, "big") + content


def as_table(entries: d.Items, level: int = 1) -> bytes:
    """A map as a field table, without its length."""
    fields = []
    while entries.left:
        name = next_name(entries)
        if name is not None:
            fields.append(short(name) + as_field(entries, level))
    return b"".join(fields)


def as_value(table: bytes, tag_at: int, end: int) -> bytes:
    """A field of a valid table."""
    tag = table[tag_at]
    if tag == tables.STRING:
        return e.string_or_binary(table[tag_at + 5 : end])
    if tag in _CODES:
        payload = table[tag_at + 1 : end]
        return e.boolean(payload != b"\0") if tag == ord("t") else _CODES[tag] + payload
    if tag == tables.BYTES:
        return e.binary(table[tag_at + 5 : end])
    if tag == tables.TIMESTAMP:
        return e.timestamp(1000 * int.from_bytes(table[tag_at + 1 : end]))
    if tag == tables.TABLE:
        return as_map(table[tag_at + 5 : end], d.SYMBOL)
    if tag == tables.DECIMAL:
        scale, digits = struct.unpack_from(">Bi", table, tag_at + 1)
        return struct.pack(">Bd", 0x82, digits / 10**scale)
    items, at = [], tag_at + 5
    while at < end:
        item_end = tables.value_end(table, at, end)
        items.append(as_value(table, at, item_end))
        at = item_end
    return e.list_of(items)


def as_map(table: bytes, key_code: int) -> bytes:
    entries: dict[bytes, bytes] = {}
    for name, _, tag_at, end in header_fields(table):
        entries.setdefault(name, as_value(table, tag_at, end))
    return e.map_of([part for name, value in entries.items() for part in (e.sized(key_code, name), value)])


# A message's deaths have other names and types in each. Publishers can set them, so they may be anything.


def deaths_as_header(annotation: object) -> bytes:
    """The header `x-death`, with its name, for the annotation `x-opt-deaths`."""
    deaths: list[tables.FieldValue] = []
    for given in annotation if isinstance(annotation, list) else []:
        if isinstance(given, dict):
            death: Table = {"count": min(_number(given.get("count")), 2**62)}
            for name in ("reason", "queue", "exchange"):
                death[name] = _text(given.get(name))
            death["time"] = Timestamp(_number(given.get("first-time")) // 1000)
            death["routing-keys"] = list(_texts(given.get("routing-keys")))
            if "ttl" in given:
                death["original-expiration"] = str(_number(given["ttl"]))
            deaths.append(death)
    return tables.encode_table({"x-death": deaths}) if deaths else b""


def deaths_as_annotation(header: object) -> bytes:
    deaths = []
    for given in header if isinstance(header, list) else []:
        if isinstance(given, dict):
            time, ttl = e.timestamp(1000 * _number(given.get("time"))), _text(given.get("original-expiration"))
            death = {"ttl": e.uint(ttl_of(ttl))} if ttl.isascii() and ttl.isdigit() and len(ttl) < 20 else {}
            death["queue"] = e.string(_text(given.get("queue")))
            death["reason"] = e.symbol(_text(given.get("reason")))
            death["count"] = e.ulong(_number(given.get("count")))
            death["first-time"] = death["last-time"] = time
            death["exchange"] = e.string(_text(given.get("exchange")))
            keys = [key.encode("utf-8", "replace") for key in _texts(given.get("routing-keys"))]
            death["routing-keys"] = e.array_of(d.STRING, keys)
            entries = b"".join([e.symbol(name) + value for name, value in death.items()])
            deaths.append((2 * len(death)).to_bytes(4, "big") + entries)
    return e.array_of(d.MAP, deaths)


def ttl_of(expiration: str) -> int:
    return min(int(expiration), _UINT_MAX)


def _number(value: object) -> int:
    return max(0, int(value)) if isinstance(value, int) else 0


def _text(value: object) -> str:
    return value if isinstance(value, str) else ""


def _texts(value: object) -> list[str]:
    return [each for each in value if isinstance(each, str)] if isinstance(value, list) else []
