"""The stream protocol's commands and codes, and how the broker's frames are written."""

from collections.abc import Collection, Mapping
from enum import IntEnum
from typing import Final

from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.message.tables import to_bytes

RESPONSE: Final = 0x8000  # Added to the key of the request.
FRAME_BYTES_MAX: Final = 1 << 20
HANDSHAKE_FRAME_BYTES_MAX: Final = 64 << 10  # Room for a token.
NAME_BYTES_MAX: Final = 255  # Of a publisher or a reader.
STRING_BYTES_MAX: Final = 0x7FFF


class Key(IntEnum):
    DECLARE_PUBLISHER = 1
    PUBLISH = 2
    PUBLISH_CONFIRM = 3
    PUBLISH_ERROR = 4
    QUERY_SEQUENCE = 5
    DELETE_PUBLISHER = 6
    SUBSCRIBE = 7
    DELIVER = 8
    CREDIT = 9
    STORE_OFFSET = 10
    QUERY_OFFSET = 11
    UNSUBSCRIBE = 12
    CREATE = 13
    DELETE = 14
    METADATA = 15
    METADATA_UPDATE = 16
    PEER_PROPERTIES = 17
    SASL_HANDSHAKE = 18
    SASL_AUTHENTICATE = 19
    TUNE = 20
    OPEN = 21
    CLOSE = 22
    HEARTBEAT = 23
    ROUTE = 24
    PARTITIONS = 25
    CONSUMER_UPDATE = 26
    EXCHANGE_VERSIONS = 27
    STATS = 28
    CREATE_SUPER_STREAM = 29
    DELETE_SUPER_STREAM = 30
    RESOLVE_OFFSET = 31


class Code(IntEnum):
    OK = 1
    NO_STREAM = 2
    SUBSCRIPTION_EXISTS = 3
    NO_SUBSCRIPTION = 4
    STREAM_EXISTS = 5
    STREAM_UNAVAILABLE = 6
    UNKNOWN_MECHANISM = 7
    LOGIN_REFUSED = 8
    SASL_ERROR = 9
    VHOST_REFUSED = 12
    UNKNOWN_FRAME = 13
    FRAME_TOO_LARGE = 14
    INTERNAL_ERROR = 15
    ACCESS_REFUSED = 16
    PRECONDITION_FAILED = 17
    NO_PUBLISHER = 18
    NO_OFFSET = 19
    OTHER_MECHANISM = 20
    OTHER_USER = 21


class OffsetKind(IntEnum):
    NONE = 0
    FIRST = 1
    LAST = 2
    NEXT = 3
    OFFSET = 4
    TIME = 5


class StreamError(BrokerError):
    """For a refusal that has a code of its own."""

    def __init__(self, code: Code, detail: str) -> None:
        super().__init__(ErrorKind.PRECONDITION_FAILED, detail)
        self.code = code

    def __str__(self) -> str:
        return f"{self.code.name} - {self.detail}"


_CODES: Final = {
    ErrorKind.MALFORMED: Code.UNKNOWN_FRAME,
    ErrorKind.NOT_FOUND: Code.NO_STREAM,
    ErrorKind.ACCESS_REFUSED: Code.ACCESS_REFUSED,
    ErrorKind.UNAVAILABLE: Code.STREAM_UNAVAILABLE,
    ErrorKind.INTERNAL_ERROR: Code.INTERNAL_ERROR,
}


def code_of(error: BrokerError) -> Code:
    return error.code if isinstance(error, StreamError) else _CODES.get(error.kind, Code.PRECONDITION_FAILED)


def malformed(detail: str) -> BrokerError:
    return BrokerError(ErrorKind.MALFORMED, detail)


def u8(number: int) -> bytes:
    return number.to_bytes(1)


def u16(number: int) -> bytes:
    return number.to_bytes(2)


def u32(number: int) -> bytes:
    return number.to_bytes(4)


def u64(number: int) -> bytes:
    """A negative number comes out as a signed one."""
    return (number % 2**64).to_bytes(8)


def string(text: str) -> bytes:
    content = to_bytes(text)[:STRING_BYTES_MAX]
    return u16(len(content)) + content


def array(items: Collection[bytes]) -> bytes:
    return u32(len(items)) + b"".join(items)


def strings(texts: Collection[str]) -> bytes:
    return array([string(text) for text in texts])


def string_map(entries: Mapping[str, str]) -> bytes:
    return array([string(key) + string(value) for key, value in entries.items()])


def frame(key: int, *fields: bytes, version: int = 1) -> bytes:
    content = b"".join((u16(key), u16(version), *fields))
    return u32(len(content)) + content


def response(key: int, correlation_id: int, code: Code, *fields: bytes) -> bytes:
    return frame(key | RESPONSE, u32(correlation_id), u16(code), *fields)
