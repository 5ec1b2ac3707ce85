"""The frames that the broker sends for each message. `method_frame` makes all others."""

import struct
from typing import Final

from librt.strings import BytesWriter, write_u64_be

from leveret.broker.message.batch import MessageBatch
from leveret.broker.protocols.amqp091.codec.frames import (
    BASIC_CLASS,
    CONTENT_BODY,
    CONTENT_HEAD_BYTES,
    CONTENT_HEADER,
    END,
    FRAMING_BYTES,
    HEARTBEAT,
    METHOD,
    frame,
    write_head,
)
from leveret.broker.protocols.amqp091.codec.methods import BasicAck, BasicDeliver, BasicGetOk, BasicNack, BasicPublish

PROTOCOL_HEADER: Final = b"AMQP\x00\x00\x09\x01"
HEARTBEAT_FRAME: Final = frame(HEARTBEAT, 0, b"")

_CONFIRM: Final = struct.Struct(">BHI4sQ?B")
_CONFIRM_PAYLOAD_BYTES: Final = _CONFIRM.size - FRAMING_BYTES
_DELIVER_ID: Final = BasicDeliver.wire_id
_DELIVER_FIXED_BYTES: Final = 14  # Its id, the consumer tag's length, the delivery tag and the redelivered flag.
_PUBLISH_START: Final = BasicPublish.wire_id + bytes(2)  # With the reserved ticket.
_MESSAGE_COUNT_MAX: Final = 2**32 - 1
_CLASS_AND_WEIGHT: Final = struct.pack(">Hxx", BASIC_CLASS)


def ack_frame(channel: int, tag: int, multiple: bool) -> bytes:
    return _CONFIRM.pack(METHOD, channel, _CONFIRM_PAYLOAD_BYTES, BasicAck.wire_id, tag, multiple, END)


def nack_frame(channel: int, tag: int, multiple: bool) -> bytes:
    return _CONFIRM.pack(METHOD, channel, _CONFIRM_PAYLOAD_BYTES, BasicNack.wire_id, tag, multiple, END)


def get_ok_frame(channel: int, tag: int, redelivered: bool, route: bytes, left: int) -> bytes:
    count = min(left, _MESSAGE_COUNT_MAX).to_bytes(4, "big")
    return frame(METHOD, channel, BasicGetOk.wire_id + tag.to_bytes(8, "big") + _flag(redelivered) + route + count)


def content_frames(channel: int, frame_max: int, properties: bytes, body: bytes) -> bytes:
    """The content header and body frames that follow a basic.get-ok or a basic.return."""
    frames = _Frames(channel, frame_max)
    frames.add_content(properties, body)
    return frames.joined()


def deliver_frames(
    channel: int, frame_max: int, consumer_tag: bytes, first_tag: int, redelivered: bool, messages: MessageBatch
) -> bytes:
    """A basic.deliver with its content for each message. The consumer tag comes without its length."""
    frames = _Frames(channel, frame_max)
    for place in range(messages.count):
        route = messages.route(place)
        method = frames.begin(METHOD, _DELIVER_FIXED_BYTES + len(consumer_tag) + len(route))
        method.write(_DELIVER_ID)
        method.append(len(consumer_tag))
        method.write(consumer_tag)
        write_u64_be(method, first_tag + place)
        method.append(int(redelivered))
        method.write(route)
        frames.end()
        frames.add_content(messages.properties(place), messages.body(place))
    return frames.joined()


def publish_frames(channel: int, frame_max: int, mandatory: bool, messages: MessageBatch) -> bytes:
    """As a client sends them."""
    frames = _Frames(channel, frame_max)
    for place in range(messages.count):
        route = messages.route(place)
        method = frames.begin(METHOD, len(_PUBLISH_START) + len(route) + 1)
        method.write(_PUBLISH_START)
        method.write(route)
        method.append(int(mandatory))
        frames.end()
        frames.add_content(messages.properties(place), messages.body(place))
    return frames.joined()


def _flag(is_set: bool) -> bytes:
    return b"\x01" if is_set else b"\x00"


class _Frames:
    """Consecutive frames of one channel. Bodies are copied only as they are joined."""

    def __init__(self, channel: int, frame_max: int) -> None:
        self._channel = channel
        self._chunk_max = frame_max - FRAMING_BYTES
        self._pieces: list[bytes | memoryview] = []
        self._writer = BytesWriter()  # What follows the pieces.

    def begin(self, kind: int, size: int) -> BytesWriter:
        """Returns where to write the payload."""
        write_head(self._writer, kind, self._channel, size)
        return self._writer

    def end(self) -> None:
        self._writer.append(END)

    def add_content(self, properties: bytes, body: bytes) -> None:
        header = self.begin(CONTENT_HEADER, CONTENT_HEAD_BYTES + len(properties))
        header.write(_CLASS_AND_WEIGHT)
        write_u64_be(header, len(body))
        header.write(properties)
        self.end()
        if len(body) > self._chunk_max:
            for at in range(0, len(body), self._chunk_max):
                self._add_chunk(memoryview(body)[at : at + self._chunk_max])
        elif body:
            self._add_chunk(body)

    def _add_chunk(self, chunk: bytes | memoryview) -> None:
        self._pieces.append(self.begin(CONTENT_BODY, len(chunk)).getvalue())
        self._pieces.append(chunk)
        self._writer.truncate(0)
        self.end()

    def joined(self) -> bytes:
        self._pieces.append(self._writer.getvalue())
        return b"".join(self._pieces)
