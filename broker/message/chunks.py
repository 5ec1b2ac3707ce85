"""Messages as the stream protocol carries them, which is also how a stream stores those that came by it.

A chunk's data is either messages, each after its size, or one *sub-batch*: a header, and then such messages, compressed
or not. A message is meant to be AMQP 1.0 sections, but nothing looks inside it until another protocol reads it.
"""

from typing import Any, Final

import cramjam
from librt.strings import BytesWriter, read_u16_be, read_u32_be, write_u16_be, write_u32_be, write_u64_be

from leveret.broker.message.amqp10.envelope import Enveloper
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.message.properties import with_headers
from leveret.broker.message.tables import SHORT_STRING_BYTES_MAX, to_text

FILTER_HEADER: Final = "x-stream-filter-value"
ENTRIES_MAX: Final = 0xFFFF
SIZE_BYTES: Final = 4
SUB_BATCH: Final = 0x80  # In an entry's first byte, before three bits that name the compression.
SUB_BATCH_HEADER_BYTES: Final = 11  # That byte, the count, and the sizes before and after compression.
CHUNK_HEADER_BYTES: Final = 48
_SIZE_AT: Final = 36
_MAGIC_AND_VERSION: Final = 0x50
_NO_PROPERTIES: Final = bytes(2)
_CODECS: Final[dict[int, Any]] = {1: cramjam.gzip, 2: cramjam.snappy, 3: cramjam.lz4, 4: cramjam.zstd}


class Chunk:
    """On its way to a stream."""

    __slots__ = ("count", "data", "filter_values", "id_runs", "publisher", "size", "unpacked_bytes")

    def __init__(self, data: bytes, count: int, unpacked_bytes: int) -> None:
        self.data = data
        self.size = len(data)
        self.count = count
        self.unpacked_bytes = unpacked_bytes
        self.filter_values: list[bytes] = []  # One a message, or none.
        self.publisher = b""  # If it has a name, the stream drops messages whose ids do not rise.
        self.id_runs: list[int] = []  # Count, first id and step of each.

    @property
    def is_sub_batch(self) -> bool:
        return self.data[0] >= SUB_BATCH

    @property
    def weight(self) -> int:
        """The most bytes that it takes, as it is or decompressed."""
        return max(self.size, self.unpacked_bytes) + sum([len(value) for value in self.filter_values])


def unpack(data: bytes) -> list[bytes]:
    """Raises `BrokerError` for a sub-batch that is not what its header says. It allocates the size that that claims."""
    if data[0] < SUB_BATCH:
        return _split(data, 0, len(data), ENTRIES_MAX)
    compression = data[0] >> 4 & 7
    count: int = read_u16_be(data, 1)
    size: int = read_u32_be(data, 3)
    if not compression:
        messages = _split(data, SUB_BATCH_HEADER_BYTES, len(data), count)
    elif compression in _CODECS:
        buffer = bytearray(size)
        try:
            size = _CODECS[compression].decompress_into(data[SUB_BATCH_HEADER_BYTES:], buffer)
        except cramjam.DecompressionError as error:
            raise _bad_sub_batch(f"cannot be decompressed: {error}") from None
        messages = _split(bytes(buffer), 0, size, count)
    else:
        raise _bad_sub_batch(f"has the unknown compression {compression}")
    if not messages or len(messages) != count:
        raise _bad_sub_batch(f"has {len(messages)} messages, and claims {count}")
    return messages


def _split(data: bytes, at: int, end: int, most: int) -> list[bytes]:
    messages: list[bytes] = []
    while at + SIZE_BYTES <= end and len(messages) < most:
        size: int = read_u32_be(data, at)
        at += SIZE_BYTES + size
        messages.append(data[at - size : at])
    if at != end:
        raise _bad_sub_batch("is not filled exactly by its messages")
    return messages


def _bad_sub_batch(problem: str) -> BrokerError:
    return BrokerError(ErrorKind.PRECONDITION_FAILED, f"a sub-entry batch {problem}")


def pack_messages(messages: list[bytes]) -> bytes:
    data = BytesWriter()
    for message in messages:
        write_u32_be(data, len(message))
        data.write(message)
    return data.getvalue()


def chunk_header(offset: int, time_ms: int, entries: int, count: int, size: int, crc: int) -> bytes:
    head = BytesWriter()
    write_u16_be(head, _MAGIC_AND_VERSION << 8)  # The type is zero, for users' messages.
    write_u16_be(head, entries)
    write_u32_be(head, count)
    write_u64_be(head, time_ms)
    write_u64_be(head, 1)  # The epoch, which only RabbitMQ's replicas read.
    write_u64_be(head, offset)
    write_u32_be(head, crc)
    write_u32_be(head, size)
    write_u64_be(head, 0)  # It has no trailer, and no Bloom filter.
    return head.getvalue()


def data_size(header: bytes) -> int:
    return read_u32_be(header, _SIZE_AT)


def properties_for(message: bytes, filter_value: bytes, enveloper: Enveloper) -> bytes:
    """For readers of other protocols. What is no AMQP 1.0 message becomes the body of one without properties."""
    try:
        enveloper.read(message)
        properties = enveloper.properties
    except BrokerError:
        properties = _NO_PROPERTIES
    if 0 < len(filter_value) <= SHORT_STRING_BYTES_MAX:  # They cannot ask for a longer one.
        return with_headers(properties, {FILTER_HEADER: to_text(filter_value)})
    return properties
