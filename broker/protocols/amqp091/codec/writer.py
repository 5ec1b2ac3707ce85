"""The frames that the broker sends for each message. `method_frame` makes all others."""

import struct
from typing import Final

from leveret.broker.message.batch import MessageBatch
from leveret.broker.protocols.amqp091.codec.frames import (
    BASIC_CLASS,
    CONTENT_BODY,
    CONTENT_HEAD_BYTES,
    CONTENT_HEADER,
    END,
    END_BYTE,
    FRAMING_BYTES,
    HEARTBEAT,
    METHOD,
    frame,
    frame_head,
)
from leveret.broker.protocols.amqp091.codec.methods import BasicAck, BasicDeliver, BasicGetOk, BasicNack, BasicPublish

PROTOCOL_HEADER: Final = b"AMQP\x00\x00\x09\x01"
HEARTBEAT_FRAME: Final = frame(HEARTBEAT, 0, b"")

_CONFIRM: Final = struct.Struct(">BHI4sQ?B")
_CONFIRM_PAYLOAD_BYTES: Final = _CONFIRM.size - FRAMING_BYTES
_DELIVERY_TAG_BYTES: Final = 9  # With the redelivered flag.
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
    header_start = _header_start(channel, len(properties), len(body))
    return b"".join((header_start, properties, *_body_pieces(channel, frame_max, body), END_BYTE))


def deliver_frames(
    channel: int, frame_max: int, consumer_tag: bytes, first_tag: int, redelivered: bool, messages: MessageBatch
) -> bytes:
    """A basic.deliver with its content for each message. The consumer tag comes without its length."""
    before_tag = BasicDeliver.wire_id + len(consumer_tag).to_bytes(1, "big") + consumer_tag
    flag, chunk_max = _flag(redelivered), frame_max - FRAMING_BYTES
    pieces: list[bytes | memoryview] = []
    # All but the tag, the properties and the body depends on the route and on sizes, which neighbours often share.
    route, properties_size, body_size = b"", -1, -1
    method_start = after_tag = body_start = b""
    for place in range(messages.count):
        properties, body = messages.properties(place), messages.body(place)
        if len(body) != body_size or len(properties) != properties_size or messages.route(place) != route:
            route, properties_size, body_size = messages.route(place), len(properties), len(body)
            method_start = frame_head(METHOD, channel, len(before_tag) + _DELIVERY_TAG_BYTES + len(route)) + before_tag
            after_tag = flag + route + END_BYTE + _header_start(channel, properties_size, body_size)
            body_start = _body_start(channel, body_size)
        tag = (first_tag + place).to_bytes(8, "big")
        if 0 < body_size <= chunk_max:
            pieces += [method_start, tag, after_tag, properties, body_start, body, END_BYTE]
        else:
            pieces += [method_start, tag, after_tag, properties, *_body_pieces(channel, frame_max, body), END_BYTE]
    return b"".join(pieces)


def publish_frames(channel: int, frame_max: int, mandatory: bool, messages: MessageBatch) -> bytes:
    """As a client sends them."""
    pieces: list[bytes | memoryview] = []
    route, method = b"", b""
    for place in range(messages.count):
        properties, body = messages.properties(place), messages.body(place)
        if messages.route(place) != route:
            route = messages.route(place)
            method = frame(METHOD, channel, BasicPublish.wire_id + bytes(2) + route + _flag(mandatory))
        pieces += [method, _header_start(channel, len(properties), len(body)), properties]
        if 0 < len(body) <= frame_max - FRAMING_BYTES:
            pieces += [_body_start(channel, len(body)), body, END_BYTE]
        else:
            pieces += [*_body_pieces(channel, frame_max, body), END_BYTE]
    return b"".join(pieces)


def _flag(is_set: bool) -> bytes:
    return b"\x01" if is_set else b"\x00"


def _header_start(channel: int, properties_size: int, body_size: int) -> bytes:
    return (
        frame_head(CONTENT_HEADER, channel, CONTENT_HEAD_BYTES + properties_size)
        + _CLASS_AND_WEIGHT
        + body_size.to_bytes(8, "big")
    )


def _body_start(channel: int, size: int) -> bytes:
    """Begins with the end byte of the frame before."""
    return END_BYTE + frame_head(CONTENT_BODY, channel, size)


def _body_pieces(channel: int, frame_max: int, body: bytes) -> list[bytes | memoryview]:
    chunk_max = frame_max - FRAMING_BYTES
    pieces: list[bytes | memoryview] = []
    for at in range(0, len(body), chunk_max):
        chunk = memoryview(body)[at : at + chunk_max]
        pieces += [_body_start(channel, len(chunk)), chunk]
    return pieces
