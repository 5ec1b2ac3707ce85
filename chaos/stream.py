"""A client of the stream protocol, with as much of AMQP 1.0 as its messages need."""

import gzip
import struct
import zlib
from collections.abc import Callable
from typing import Any, Final

from pika.spec import Basic, BasicProperties

from chaos.lone_channel import LoneChannel

DECLARE_PUBLISHER: Final = 1
PUBLISH: Final = 2
CONFIRM: Final = 3
PUBLISH_ERROR: Final = 4
SUBSCRIBE: Final = 7
DELIVER: Final = 8
CREDIT: Final = 9
AUTHENTICATE: Final = 19
TUNE: Final = 20
OPEN: Final = 21
HEARTBEAT: Final = 23
RESPONSE: Final = 0x8000
COMPRESSED_EVERY: Final = 5  # Such a message travels in a sub-entry batch.
HEADER: Final = 0x70
PROPERTIES: Final = 0x73
DATA: Final = 0x75


def _sized(content: bytes) -> bytes:
    return len(content).to_bytes(4) + content


def _string(text: str) -> bytes:
    return len(text).to_bytes(2) + text.encode()


def _frame(key: int, content: bytes) -> bytes:
    return _sized(struct.pack("!HH", key, 1) + content)


def _request(key: int, content: bytes) -> bytes:
    return _frame(key, bytes(4) + content)


class StreamChannel(LoneChannel):
    """With a `name`, its publishing ids are the messages' ids, and the stream drops those that it has had."""

    def __init__(
        self, port: int, stream: str, name: str, on_open: Callable[[Any], None], on_end: Callable[[], None]
    ) -> None:
        super().__init__(port, on_open, on_end)
        self._stream, self._name = stream, name
        self._tags_by_id: dict[int, list[int]] = {}

    def _greeting(self) -> bytes:
        return _request(AUTHENTICATE, _string("PLAIN") + _sized(b"\0guest\0guest"))

    def _read(self, data: bytes) -> int:
        end = 4 + int.from_bytes(data[:4])
        if len(data) < max(8, end):
            return 0
        key, content = int.from_bytes(data[4:6]), data[8:end]
        if key & RESPONSE and content[4:6] != b"\0\1":
            self._refused(f"command {key ^ RESPONSE} got code {int.from_bytes(content[4:6])}")
        elif key == TUNE:
            self._socket.write(_frame(TUNE, content[:4] + bytes(4)) + _request(OPEN, _string("/")))
        elif key == OPEN | RESPONSE:
            self._socket.write(_request(DECLARE_PUBLISHER, b"\0" + _string(self._name) + _string(self._stream)))
        elif key == DECLARE_PUBLISHER | RESPONSE:
            self._opened()
        elif key in (CONFIRM, PUBLISH_ERROR):
            for at in range(5, len(content), 8 if key == CONFIRM else 10):
                number = int.from_bytes(content[at : at + 8])
                self._answered(self._tags_by_id[number].pop(0), key == CONFIRM)
                if not self._tags_by_id[number]:
                    del self._tags_by_id[number]
        elif key == DELIVER:
            self._socket.write(_frame(CREDIT, struct.pack("!BH", 0, 1)))
            self._received(content[1:])
        elif not key & RESPONSE and key != HEARTBEAT:
            self._refused(f"command {key}: {content!r}")
        return end

    def basic_publish(self, exchange: str, routing_key: str, body: bytes, properties: BasicProperties) -> None:
        tag = next(self._tags)
        number, entry = int(str(properties.message_id)) if self._name else tag, _sized(_encode(properties, body))
        if tag % COMPRESSED_EVERY == 0:
            entry = struct.pack("!BHI", 0x90, 1, len(entry)) + _sized(gzip.compress(entry, 1))
        self._tags_by_id.setdefault(number, []).append(tag)
        self._socket.write(_frame(PUBLISH, struct.pack("!BIQ", 0, 1, number) + entry))

    def basic_qos(self, prefetch_count: int) -> None:
        self._credit = prefetch_count

    def basic_consume(self, queue: str, on_message: Callable[..., None], arguments: dict[str, Any]) -> None:
        self._on_message = on_message
        start = struct.pack("!HQH", 4, arguments["x-stream-offset"], self._credit)
        self._socket.write(_request(SUBSCRIBE, b"\0" + _string(queue) + start))

    def _received(self, chunk: bytes) -> None:
        count, offset, crc = struct.unpack_from("!4xI16xQI", chunk)
        data, at = chunk[48:], 0
        assert zlib.crc32(data) == crc, "a chunk does not match its checksum"
        if data[0] & 0x80:
            data = gzip.decompress(data[11:])
        for number in range(offset, offset + count):
            end = at + 4 + int.from_bytes(data[at : at + 4])
            properties, body = _decode(data[at + 4 : end])
            properties.headers, at = {"x-stream-offset": number}, end
            self._on_message(self, Basic.Deliver(delivery_tag=number, redelivered=False), properties, body)

    def basic_ack(self, tag: int) -> None:
        """A stream's reader settles nothing."""


def _section(code: int, fields: list[bytes]) -> bytes:
    return bytes([0, 0x53, code, 0xD0]) + _sized(len(fields).to_bytes(4) + b"".join(fields))


def _encode(properties: BasicProperties, body: bytes) -> bytes:
    ids = [b"\xb1" + _sized(str(each).encode()) for each in (properties.message_id, properties.correlation_id)]
    fields = [ids[0], *[b"\x40"] * 4, ids[1], b"\xb3" + _sized(str(properties.content_type).encode())]
    return _section(HEADER, [b"\x41"]) + _section(PROPERTIES, fields) + bytes([0, 0x53, DATA, 0xB0]) + _sized(body)


def _value(data: bytes, at: int) -> tuple[bytes, int]:
    """A value's content, or its code if it has none, and where it ends. A list's content is its fields."""
    kind = data[at] >> 4
    if kind < 0xA:
        end = at + 1 + (0 if kind == 4 else 1 << kind - 5)
        return data[at:end], end
    width = 4 if kind % 2 else 1
    end = at + 1 + width + int.from_bytes(data[at + 1 : at + 1 + width])
    return data[at + 1 + width * (1 if kind < 0xC else 2) : end], end


def _decode(message: bytes) -> tuple[BasicProperties, bytes]:
    sections, at = {}, 0
    while at < len(message):
        code = message[at + 2]
        sections[code], at = _value(message, at + 3)
    fields, at = [], 0
    while at < len(sections[PROPERTIES]):
        field, at = _value(sections[PROPERTIES], at)
        fields.append(field.decode(errors="replace"))
    mode = 2 if sections[HEADER].startswith(b"\x41") else 1
    return BasicProperties(fields[6], delivery_mode=mode, message_id=fields[0], correlation_id=fields[5]), sections[
        DATA
    ]
