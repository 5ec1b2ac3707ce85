"""The packets that a client sends now and then, decoded and checked."""

from typing import Final, NamedTuple

from leveret.broker.message.topics import NO_LOCAL, QOS, RETAIN, SHARED_PREFIX
from leveret.broker.protocols.mqtt import wire
from leveret.broker.protocols.mqtt.wire import V3, V5, Cursor, MqttError, Properties

FILTER_BYTES_MAX: Final = 1024
FILTER_LEVELS_MAX: Final = 128

MESSAGE_PROPERTIES: Final = (
    wire.PAYLOAD_FORMAT,
    wire.MESSAGE_EXPIRY,
    wire.CONTENT_TYPE,
    wire.RESPONSE_TOPIC,
    wire.CORRELATION_DATA,
)
_CONNECT_PROPERTIES: Final = (
    wire.SESSION_EXPIRY,
    wire.RECEIVE_MAXIMUM,
    wire.MAXIMUM_PACKET_SIZE,
    wire.TOPIC_ALIAS_MAXIMUM,
    wire.REQUEST_RESPONSE_INFORMATION,
    wire.REQUEST_PROBLEM_INFORMATION,
    wire.AUTHENTICATION_METHOD,
    wire.AUTHENTICATION_DATA,
)
_VERSIONS: Final = {(b"MQIsdp", 3): V3, (b"MQTT", 4): V3, (b"MQTT", 5): V5}  # 3.1 differs in nothing that matters.

# CONNECT's flags.
_RESERVED: Final = 0x01
_CLEAN: Final = 0x02
_WILL: Final = 0x04
_WILL_QOS: Final = 0x18
_WILL_RETAIN: Final = 0x20
_PASSWORD: Final = 0x40
_USER: Final = 0x80


class Will(NamedTuple):
    topic: bytes
    flags: int
    properties: Properties
    body: bytes


class Connect(NamedTuple):
    client_id: bytes
    is_clean: bool
    keep_alive_seconds: int
    properties: Properties
    will: Will | None
    user: bytes
    password: bytes


class Subscribe(NamedTuple):
    packet_id: int
    identifier: int
    filters: list[tuple[bytes, int]]  # With their options.


def read_version(cursor: Cursor) -> int:
    """The start of a CONNECT, which says how to answer any fault in the rest."""
    version = _VERSIONS.get((cursor.binary(), cursor.number(1)))
    if version is None:
        raise MqttError(wire.UNSUPPORTED_VERSION, "the supported versions of MQTT are 3.1, 3.1.1 and 5")
    return version


def read_connect(cursor: Cursor, version: int) -> Connect:
    flags, keep_alive_seconds = cursor.number(1), cursor.number(2)
    has_stray_will_flags = not flags & _WILL and flags & (_WILL_QOS | _WILL_RETAIN)
    has_stray_password = version == V3 and flags & (_USER | _PASSWORD) == _PASSWORD
    if flags & _RESERVED or flags & _WILL_QOS == _WILL_QOS or has_stray_will_flags or has_stray_password:
        raise MqttError(wire.MALFORMED_PACKET, f"CONNECT may not have the flags {flags:#04x}")
    properties, client_id, will = cursor.properties(version, _CONNECT_PROPERTIES), cursor.string(), None
    if flags & _WILL:
        will_properties = cursor.properties(version, (*MESSAGE_PROPERTIES, wire.WILL_DELAY))
        will_flags = (flags & _WILL_QOS) >> 3 | (RETAIN if flags & _WILL_RETAIN else 0)
        will = Will(check_topic(cursor.string()), will_flags, will_properties, cursor.binary())
    user = cursor.string() if flags & _USER else b""
    password = cursor.binary() if flags & _PASSWORD else b""
    cursor.end()
    return Connect(client_id, bool(flags & _CLEAN), keep_alive_seconds, properties, will, user, password)


def read_subscribe(cursor: Cursor, version: int) -> Subscribe:
    packet_id, properties = cursor.packet_id(), cursor.properties(version, (wire.SUBSCRIPTION_ID,))
    filters: list[tuple[bytes, int]] = []
    while not (filters and cursor.is_at_end):
        topic_filter, options = cursor.string(), cursor.number(1)
        if options & QOS == QOS or options >= (0b110000 if version == V5 else QOS):
            raise MqttError(wire.MALFORMED_PACKET, f"a subscription may not have the options {options:#04x}")
        if options & NO_LOCAL and topic_filter.startswith(SHARED_PREFIX):
            raise MqttError(wire.PROTOCOL_ERROR, "a shared subscription may not have the option No Local")
        filters.append((topic_filter, options))
    return Subscribe(packet_id, properties.numbers.get(wire.SUBSCRIPTION_ID, 0), filters)


def read_unsubscribe(cursor: Cursor, version: int) -> tuple[int, list[bytes]]:
    packet_id, _ = cursor.packet_id(), cursor.properties(version, ())
    filters = [cursor.string()]
    while not cursor.is_at_end:
        filters.append(cursor.string())
    return packet_id, filters


def read_reason(cursor: Cursor, version: int, allowed: tuple[int, ...] = ()) -> tuple[int, Properties]:
    """The end of an acknowledgement or a DISCONNECT, all of which may be left out."""
    reason = wire.SUCCESS if version == V3 or cursor.is_at_end else cursor.number(1)
    properties = Properties() if cursor.is_at_end else cursor.properties(version, (wire.REASON_STRING, *allowed))
    cursor.end()
    return reason, properties


def check_topic(topic: bytes) -> bytes:
    if not wire.is_string(topic):
        raise MqttError(wire.MALFORMED_PACKET, "a topic is not UTF-8, or holds a NUL")
    if not topic or topic.find(b"+") >= 0 or topic.find(b"#") >= 0:
        raise MqttError(wire.TOPIC_NAME_INVALID, f"'{topic[:255].decode(errors='replace')}' is empty or has a wildcard")
    return topic


def is_valid_filter(topic_filter: bytes) -> bool:
    levels = topic_filter.split(b"/")
    if topic_filter.startswith(SHARED_PREFIX):
        name, levels = levels[1], levels[2:]
        if not name or _has_wildcard(name):
            return False
    if levels in ([], [b""]) or len(topic_filter) > FILTER_BYTES_MAX or len(levels) > FILTER_LEVELS_MAX:
        return False
    return b"#" not in levels[:-1] and not any(len(level) > 1 and _has_wildcard(level) for level in levels)


def _has_wildcard(level: bytes) -> bool:
    return level.find(b"+") >= 0 or level.find(b"#") >= 0
