"""Any stored message as AMQP 1.0 sections."""

import re
from contextlib import suppress
from typing import Final
from urllib.parse import quote_from_bytes

from leveret.broker.message import properties as p
from leveret.broker.message import tables
from leveret.broker.message.amqp10 import decoding as d
from leveret.broker.message.amqp10 import encoding as e
from leveret.broker.message.amqp10 import sections as s
from leveret.broker.message.amqp10.envelope import ENCODED_BODY_TYPE, QUEUE_ADDRESS
from leveret.broker.message.amqp10.fields import as_value, deaths_as_annotation, ttl_of
from leveret.broker.message.errors import BrokerError
from leveret.broker.message.topics import CORRELATION_HEADER, RESPONSE_ADDRESS, RESPONSE_TOPIC_HEADER

# What the broker may write into an envelope. The other headers there are copies of what the sections have.
_ADDED_HEADERS: Final = frozenset(
    [b"x-death", b"x-stream-offset", b"x-delivery-count", b"x-acquired-count", b"x-delay"]
    + [b"x-%s-death-%s" % (which, what) for which in (b"first", b"last") for what in (b"reason", b"queue", b"exchange")]
)
_RESPONSE_TOPIC: Final = RESPONSE_TOPIC_HEADER.encode()
_CORRELATION: Final = CORRELATION_HEADER.encode()
_UUID_URN: Final = re.compile(rb"urn:uuid:[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")


class Renderer:
    """For one reader. A message that came as AMQP 1.0 keeps all from its properties on, byte for byte."""

    __slots__ = ("_before", "_is_first", "_own", "_properties", "_route", "_type")

    def __init__(self) -> None:
        # What the last message had, and what came of that: all before the part that is taken from its body.
        self._route = self._properties = self._own = self._before = self._type = b""
        self._is_first = False

    def render(self, route: bytes, properties: bytes, body: bytes, is_first: bool = True) -> bytes:
        """`is_first` says that nobody has had it before."""
        is_native = p.has_format(properties)
        bare_at, own = 0, b""
        if is_native:
            sections = s.Sections(body)
            bare_at = sections.bare_at
            if sections.annotations_at >= 0:
                own = body[sections.annotations_at : bare_at]
        if properties != self._properties or route != self._route or own != self._own or is_first != self._is_first:
            self._convert(route, properties, own, is_first)
            self._route, self._properties, self._own, self._is_first = route, properties, own, is_first
        if is_native:
            return self._before + body[bare_at:]
        if self._type == ENCODED_BODY_TYPE and _is_encoded_body(body):
            return self._before + body
        return self._before + e.described(s.DATA, e.binary(body))

    def _convert(self, route: bytes, properties: bytes, own: bytes, is_first: bool) -> None:
        values = {flag: properties[start:end] for flag, (start, end) in p.locate(properties, is_stored=True).items()}
        is_native, table, key_at = p.has_format(properties), values.get(p.HEADERS, b""), route[0] + 1
        annotations = {
            b"x-exchange": e.string_or_binary(route[1:key_at]),
            b"x-routing-key": e.string_or_binary(route[key_at + 1 :]),
        }
        application: dict[bytes, bytes] = {}
        failures = at = 0
        while at < len(table):
            tag_at = at + 1 + table[at]
            name, tag = table[at + 1 : tag_at], table[tag_at]
            at = tables.value_end(table, tag_at, len(table))
            if is_native and name not in _ADDED_HEADERS:
                continue
            if name == b"x-death":
                annotations[b"x-opt-deaths"] = deaths_as_annotation(tables.decode_value(table, tag_at, at))
            elif name.startswith(b"x-") or (name == b"CC" and tag == tables.ARRAY):
                annotations.setdefault(b"x-cc" if name == b"CC" else name, as_value(table, tag_at, at))
                if name == b"x-delivery-count" and isinstance(count := tables.decode_value(table, tag_at, at), int):
                    failures = max(0, min(count, 2**32 - 1))
            elif tag not in (tables.ARRAY, tables.TABLE):
                application.setdefault(name, as_value(table, tag_at, at))
        self._type = values.get(p.TYPE, b"")
        if not is_native and p.TYPE in values:
            annotations[b"x-basic-type"] = e.string_or_binary(self._type)
        before = _header(values, is_first, failures) + annotations_section(annotations, own)
        if not is_native:
            before += _properties(values)
        if application:
            entries = [part for name, value in application.items() for part in (_string(name), value)]
            before += e.described(s.APPLICATION_PROPERTIES, e.map_of(entries))
        self._before = before


def annotations_section(added: dict[bytes, bytes], own: bytes) -> bytes:
    """`added` has encoded values by name. They replace those of the section `own`, which may be empty."""
    entries = [part for name, value in added.items() for part in (e.sized(d.SYMBOL, name), value)]
    if own:
        items = d.items_of(own, d.MAP)
        while items.left:
            key = items.raw()
            is_replaced = d.kind_of(items.code) in (d.SYMBOL, d.STRING) and items.content() in added
            value = items.raw()
            if not is_replaced:
                entries += [key, value]
    return e.described(s.MESSAGE_ANNOTATIONS, e.map_of(entries))


def _header(values: dict[int, bytes], is_first: bool, failures: int) -> bytes:
    expiration = values.get(p.EXPIRATION, b"").removeprefix(b"+")
    return e.composite(
        s.HEADER,
        e.boolean(values.get(p.DELIVERY_MODE) == b"\2"),
        e.ubyte(values[p.PRIORITY][0]) if p.PRIORITY in values else e.NOTHING,
        e.uint(ttl_of(expiration.decode())) if expiration.isdigit() else e.NOTHING,
        e.boolean(is_first and not failures),
        e.uint(failures) if failures else e.NOTHING,
    )


def _properties(values: dict[int, bytes]) -> bytes:
    table = values.get(p.HEADERS, b"")
    return e.composite(
        s.PROPERTIES,
        _id(values.get(p.MESSAGE_ID)),
        e.binary(values[p.USER_ID]) if p.USER_ID in values else e.NOTHING,
        e.NOTHING,
        e.NOTHING,
        _reply_address(values.get(p.REPLY_TO), table),
        _correlation_id(values.get(p.CORRELATION_ID), table),
        _symbol(values.get(p.CONTENT_TYPE)),
        _symbol(values.get(p.CONTENT_ENCODING)),
        e.NOTHING,
        e.timestamp(1000 * int.from_bytes(values[p.TIMESTAMP])) if p.TIMESTAMP in values else e.NOTHING,
        _string(values[p.APP_ID]) if p.APP_ID in values else e.NOTHING,
    )


def _reply_address(queue: bytes | None, table: bytes) -> bytes:
    """Of the queue, or else of MQTT's response topic."""
    prefix, name = QUEUE_ADDRESS, queue
    if name is None:
        prefix, name = RESPONSE_ADDRESS, _header_content(table, _RESPONSE_TOPIC, tables.STRING)
    return e.NOTHING if name is None else e.sized(d.STRING, prefix + quote_from_bytes(name, "").encode())


def _correlation_id(content: bytes | None, table: bytes) -> bytes:
    data = _header_content(table, _CORRELATION, tables.BYTES) if content is None else None
    return _id(content) if data is None else e.binary(data)


def _header_content(table: bytes, wanted: bytes, tag: int) -> bytes | None:
    if table.find(wanted) >= 0:
        for name, _, tag_at, end in p.header_fields(table):
            if name == wanted and table[tag_at] == tag:
                return table[tag_at + 5 : end]
    return None


def _id(content: bytes | None) -> bytes:
    if content is None:
        return e.NOTHING
    if content.startswith(b"urn:") and _UUID_URN.fullmatch(content):
        return b"\x98" + bytes.fromhex(content[9:].replace(b"-", b"").decode())
    return e.string_or_binary(content)


def _string(content: bytes) -> bytes:
    return e.sized(d.STRING, content) if content.isascii() else e.string(tables.to_text(content))


def _symbol(content: bytes | None) -> bytes:
    return e.sized(d.SYMBOL, content) if content is not None and content.isascii() else e.NOTHING


def _is_encoded_body(body: bytes) -> bool:
    with suppress(BrokerError):
        return s.Sections(body).body_at == 0
    return False
