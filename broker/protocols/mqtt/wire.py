"""MQTT's packet types, reason codes and data types."""

from typing import Final, TypeAlias

from leveret.broker.message.errors import BrokerError, ErrorKind

V3: Final = 4  # As CONNECT numbers 3.1.1.
V5: Final = 5

# The first byte of each packet.
CONNECT: Final = 0x10
CONNACK: Final = 0x20
PUBLISH: Final = 0x30
PUBACK: Final = 0x40
PUBREC: Final = 0x50
PUBREL: Final = 0x62
PUBCOMP: Final = 0x70
SUBSCRIBE: Final = 0x82
SUBACK: Final = 0x90
UNSUBSCRIBE: Final = 0xA2
UNSUBACK: Final = 0xB0
PINGREQ: Final = 0xC0
PINGRESP: Final = 0xD0
DISCONNECT: Final = 0xE0

# Reason codes.
SUCCESS: Final = 0x00
NO_SUBSCRIPTION_EXISTED: Final = 0x11
UNSPECIFIED_ERROR: Final = 0x80
MALFORMED_PACKET: Final = 0x81
PROTOCOL_ERROR: Final = 0x82
IMPLEMENTATION_ERROR: Final = 0x83
UNSUPPORTED_VERSION: Final = 0x84
CLIENT_ID_INVALID: Final = 0x85
BAD_CREDENTIALS: Final = 0x86
NOT_AUTHORIZED: Final = 0x87
SERVER_UNAVAILABLE: Final = 0x88
SERVER_SHUTTING_DOWN: Final = 0x8B
BAD_AUTHENTICATION_METHOD: Final = 0x8C
KEEP_ALIVE_TIMEOUT: Final = 0x8D
SESSION_TAKEN_OVER: Final = 0x8E
TOPIC_FILTER_INVALID: Final = 0x8F
TOPIC_NAME_INVALID: Final = 0x90
TOPIC_ALIAS_INVALID: Final = 0x94
PACKET_TOO_LARGE: Final = 0x95
QUOTA_EXCEEDED: Final = 0x97

# Properties.
PAYLOAD_FORMAT: Final = 0x01
MESSAGE_EXPIRY: Final = 0x02
CONTENT_TYPE: Final = 0x03
RESPONSE_TOPIC: Final = 0x08
CORRELATION_DATA: Final = 0x09
SUBSCRIPTION_ID: Final = 0x0B
SESSION_EXPIRY: Final = 0x11
ASSIGNED_CLIENT_ID: Final = 0x12
AUTHENTICATION_METHOD: Final = 0x15
AUTHENTICATION_DATA: Final = 0x16
REQUEST_PROBLEM_INFORMATION: Final = 0x17
WILL_DELAY: Final = 0x18
REQUEST_RESPONSE_INFORMATION: Final = 0x19
REASON_STRING: Final = 0x1F
RECEIVE_MAXIMUM: Final = 0x21
TOPIC_ALIAS_MAXIMUM: Final = 0x22
TOPIC_ALIAS: Final = 0x23
USER_PROPERTY: Final = 0x26
MAXIMUM_PACKET_SIZE: Final = 0x27

_WIDTHS: Final = {
    PAYLOAD_FORMAT: 1,
    REQUEST_PROBLEM_INFORMATION: 1,
    REQUEST_RESPONSE_INFORMATION: 1,
    RECEIVE_MAXIMUM: 2,
    TOPIC_ALIAS_MAXIMUM: 2,
    TOPIC_ALIAS: 2,
    MESSAGE_EXPIRY: 4,
    SESSION_EXPIRY: 4,
    WILL_DELAY: 4,
    MAXIMUM_PACKET_SIZE: 4,
}
_NEVER_ZERO: Final = (RECEIVE_MAXIMUM, MAXIMUM_PACKET_SIZE, SUBSCRIPTION_ID)
PACKET_IDS: Final = 65535
STRING_BYTES_MAX: Final = 65535

Pairs: TypeAlias = list[tuple[bytes, bytes]]


class MqttError(BrokerError):
    def __init__(self, reason: int, detail: str, kind: ErrorKind = ErrorKind.MALFORMED) -> None:
        super().__init__(kind, detail)
        self.reason = reason


class Properties:
    __slots__ = ("numbers", "strings", "user")

    def __init__(self) -> None:
        self.numbers: dict[int, int] = {}
        self.strings: dict[int, bytes] = {}
        self.user: Pairs = []

    def encode(self) -> bytes:
        """Without their length."""
        pieces = [encode_number(id, value) for id, value in self.numbers.items()]
        pieces += [bytes([id]) + encode_string(value) for id, value in self.strings.items()]
        pieces += [bytes([USER_PROPERTY]) + encode_string(name) + encode_string(value) for name, value in self.user]
        return b"".join(pieces)


class Cursor:
    """Reads the fields of one packet."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._at = 0

    @property
    def is_at_end(self) -> bool:
        return self._at == len(self._data)

    def end(self) -> None:
        if not self.is_at_end:
            raise MqttError(MALFORMED_PACKET, "a packet is longer than its fields")

    def take(self, size: int) -> bytes:
        self._at += size
        if self._at > len(self._data):
            raise MqttError(MALFORMED_PACKET, "a packet is shorter than its fields")
        return self._data[self._at - size : self._at]

    def number(self, width: int) -> int:
        return int.from_bytes(self.take(width))

    def packet_id(self) -> int:
        if packet_id := self.number(2):
            return packet_id
        raise MqttError(PROTOCOL_ERROR, "a packet id may not be zero")

    def varint(self) -> int:
        value, self._at = read_varint(self._data, self._at, len(self._data))
        if value < 0:
            raise MqttError(MALFORMED_PACKET, "a packet is shorter than its fields")
        return value

    def binary(self) -> bytes:
        return self.take(self.number(2))

    def string(self) -> bytes:
        text = self.binary()
        if not is_string(text):
            raise MqttError(MALFORMED_PACKET, "a string is not UTF-8, or holds a NUL")
        return text

    def properties(self, version: int, allowed: tuple[int, ...]) -> Properties:
        return decode_properties(self.take(self.varint()) if version == V5 else b"", allowed)


def decode_properties(data: bytes, allowed: tuple[int, ...]) -> Properties:
    """User properties are allowed everywhere."""
    properties, cursor = Properties(), Cursor(data)
    while not cursor.is_at_end:
        id = cursor.number(1)
        if id == USER_PROPERTY:
            properties.user.append((cursor.string(), cursor.string()))
        elif id not in allowed:
            raise MqttError(MALFORMED_PACKET, f"property {id:#04x} does not belong in this packet")
        elif id in properties.numbers or id in properties.strings:
            raise MqttError(PROTOCOL_ERROR, f"property {id:#04x} is there twice")
        elif id in _WIDTHS or id == SUBSCRIPTION_ID:
            value = properties.numbers[id] = cursor.number(_WIDTHS[id]) if id in _WIDTHS else cursor.varint()
            if (not value and id in _NEVER_ZERO) or (value > 1 and _WIDTHS.get(id) == 1):
                raise MqttError(PROTOCOL_ERROR, f"property {id:#04x} may not be {value}")
        else:
            properties.strings[id] = (
                cursor.binary() if id in (CORRELATION_DATA, AUTHENTICATION_DATA) else cursor.string()
            )
    return properties


def read_varint(data: bytes, at: int, end: int) -> tuple[int, int]:
    """Gives the value and where it ends. The value is negative if it does not end before `end`."""
    value = 0
    for shift in range(0, 28, 7):
        if at >= end:
            return -1, at
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
    raise MqttError(MALFORMED_PACKET, "a length has more than four bytes")


def is_string(text: bytes) -> bool:
    try:
        return len(text) <= STRING_BYTES_MAX and "\0" not in text.decode()
    except UnicodeDecodeError:
        return False


def encode_varint(value: int) -> bytes:
    digits: list[int] = []
    while value >= 0x80:
        digits.append(value & 0x7F | 0x80)
        value >>= 7
    digits.append(value)
    return bytes(digits)


def encode_string(text: bytes) -> bytes:
    return len(text).to_bytes(2) + text


def encode_number(id: int, value: int) -> bytes:
    """As a property."""
    return bytes([id]) + (value.to_bytes(_WIDTHS[id]) if id in _WIDTHS else encode_varint(value))


def with_length(data: bytes) -> bytes:
    return encode_varint(len(data)) + data


def packet(first_byte: int, body: bytes = b"") -> bytes:
    return bytes([first_byte]) + with_length(body)
