"""The frames that the broker sends for each message. `method_frame` makes all others."""

import struct
from collections.abc import Sequence
from typing import Final

from broker.protocol.frames import (
    BASIC_CLASS,
    CONTENT_BODY,
    CONTENT_HEAD,
    CONTENT_HEADER,
    END,
    END_BYTE,
    FRAMING_BYTES,
    HEAD,
    HEARTBEAT,
    METHOD,
    frame,
)
from broker.protocol.methods import BasicAck, BasicDeliver, BasicNack

PROTOCOL_HEADER: Final = b"AMQP\x00\x00\x09\x01"
HEARTBEAT_FRAME: Final = frame(HEARTBEAT, 0, b"")

_CONFIRM: Final = struct.Struct(">BHI4sQ?B")
_CONFIRM_PAYLOAD_BYTES: Final = _CONFIRM.size - FRAMING_BYTES
_DELIVERY_TAG: Final = struct.Struct(">Q?")  # With the redelivered flag.
_CONTENT_HEAD_BYTES: Final = CONTENT_HEAD.size
# These two begin with the end byte of the frame before.
_HEADER_START: Final = struct.Struct(">BBHIHxxQ")
_BODY_START: Final = struct.Struct(">BBHI")


def ack_frame(channel: int, tag: int, multiple: bool) -> bytes:
    return _CONFIRM.pack(METHOD, channel, _CONFIRM_PAYLOAD_BYTES, BasicAck.wire_id, tag, multiple, END)


def nack_frame(channel: int, tag: int, multiple: bool) -> bytes:
    return _CONFIRM.pack(METHOD, channel, _CONFIRM_PAYLOAD_BYTES, BasicNack.wire_id, tag, multiple, END)


def content_frames(channel: int, frame_max: int, properties: bytes, body: bytes) -> bytes:
    """The content header and body frames that follow a basic.get-ok or a basic.return."""
    header_start = _header_start(channel, len(properties), len(body))[len(END_BYTE) :]
    return b"".join((header_start, properties, *_body_pieces(channel, frame_max, body), END_BYTE))


def deliver_frames(
    channel: int, frame_max: int, consumer_tag: bytes, first_tag: int, redelivered: bool, parts: Sequence[bytes]
) -> bytes:
    """A basic.deliver with its content for each message in `parts`. The consumer tag comes without its length."""
    before_tag = BasicDeliver.wire_id + len(consumer_tag).to_bytes() + consumer_tag
    method_bytes = len(before_tag) + _DELIVERY_TAG.size
    chunk_max = frame_max - FRAMING_BYTES
    pack_tag = _DELIVERY_TAG.pack
    pieces: list[bytes | memoryview] = []
    # The framing depends only on sizes, which neighbours often share.
    route_size = properties_size = body_size = -1
    part = iter(parts)
    for tag, route in enumerate(part, first_tag):
        properties, body = next(part), next(part)
        if len(route) != route_size:
            route_size = len(route)
            method_start = HEAD.pack(METHOD, channel, method_bytes + route_size) + before_tag
        if len(body) != body_size or len(properties) != properties_size:
            properties_size, body_size = len(properties), len(body)
            header_start = _header_start(channel, properties_size, body_size)
            body_start = _BODY_START.pack(END, CONTENT_BODY, channel, body_size)
        pieces += (
            method_start,
            pack_tag(tag, redelivered),
            route,
            header_start,
            properties,
            body_start,
            body,
            END_BYTE,
        )
        if not 0 < body_size <= chunk_max:
            pieces[-3:-1] = _body_pieces(channel, frame_max, body)
    return b"".join(pieces)


def _header_start(channel: int, properties_size: int, body_size: int) -> bytes:
    size = _CONTENT_HEAD_BYTES + properties_size
    return _HEADER_START.pack(END, CONTENT_HEADER, channel, size, BASIC_CLASS, body_size)


def _body_pieces(channel: int, frame_max: int, body: bytes) -> list[bytes | memoryview]:
    view, chunk_max = memoryview(body), frame_max - FRAMING_BYTES
    pieces: list[bytes | memoryview] = []
    for at in range(0, len(body), chunk_max):
        chunk = view[at : at + chunk_max]
        pieces += (_BODY_START.pack(END, CONTENT_BODY, channel, len(chunk)), chunk)
    return pieces
