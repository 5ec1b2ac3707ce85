"""Turns the bytes that a client sends into methods, bursts of publishes and runs of acks."""

from dataclasses import dataclass
from io import BytesIO
from typing import Final, Protocol, TypeAlias

from librt.strings import read_u16_be, read_u32_be, read_u64_be

from leveret.broker.message.batch import Burst, MessageBatch
from leveret.broker.message.errors import BrokerError
from leveret.broker.message.properties import PROPERTIES_BYTES_MAX, decode_route
from leveret.broker.message.traits import Shapes, Traits
from leveret.broker.protocols.amqp091.codec.errors import AmqpError, ReplyCode
from leveret.broker.protocols.amqp091.codec.frames import (
    BASIC_CLASS,
    CONTENT_BODY,
    CONTENT_HEAD,
    CONTENT_HEAD_BYTES,
    CONTENT_HEADER,
    END,
    FRAMING_BYTES,
    HEAD,
    HEAD_BYTES,
    HEARTBEAT,
    METHOD,
)
from leveret.broker.protocols.amqp091.codec.method_codec import undecodable
from leveret.broker.protocols.amqp091.codec.methods import BasicAck, BasicPublish, Method, decode_method

UNTUNED_FRAME_BYTES_MAX: Final = 8192  # RabbitMQ's figure: room for any client's connection.start-ok.
# Unfinished messages on one connection may add up to two of the largest, and this much for properties and small ones.
UNFINISHED_SPARE_BYTES: Final = 1 << 20
REMEMBERED_METHOD_BYTES_MAX: Final = 300

_FRAME_NAMES: Final = {METHOD: "method", CONTENT_HEADER: "content header", CONTENT_BODY: "content body"}
_HEADER_BYTES_MAX: Final = CONTENT_HEAD_BYTES + PROPERTIES_BYTES_MAX
_PUBLISH_ID: Final = BasicPublish.wire_id
_ACK_ID: Final = BasicAck.wire_id
_ACK_BYTES: Final = 21  # The frame's head, the method's id, the tag, `multiple` and the end byte.
_ACK_TAG_AT: Final = HEAD_BYTES + 4
# The fast path reads across the seams between frames. A seam is an end byte, and the next frame's type and channel.
_SEAM_AND_SIZE_BYTES: Final = 8

_Target: TypeAlias = tuple[bytes, int]  # What a basic.publish says: the route, and the byte that holds its two flags.


class FrameHandler(Protocol):
    def method_received(self, channel: int, method: Method) -> None:
        """Any method but the publishes and single acks below; on channel 0, those too."""

    def published(self, channel: int, bursts: list[Burst]) -> None:
        """Whole, valid messages. The handler may keep the list and all that it holds."""

    def acked(self, channel: int, first_tag: int, last_tag: int) -> None:
        """A basic.ack without `multiple` for each tag from the first to the last, inclusive."""

    def channel_failed(self, channel: int, error: AmqpError) -> None:
        """A message was refused at its content header. Its body will be skipped."""


@dataclass(slots=True)
class _Unfinished:
    """A publish whose frames are still arriving."""

    target: _Target
    missing_bytes: int | None = None  # Of the body. None until the content header has come.
    reserved_bytes: int = 0
    properties: bytes = b""
    traits: Traits | None = None
    body: BytesIO | None = None  # Stays None for a refused message.


class FrameReader:
    """Reads what follows the protocol header, and calls the handler in wire order.

    Its three limits may be changed at any time, also from inside a call to the handler.
    """

    def __init__(self, handler: FrameHandler, max_message_bytes: int, channel_max: int) -> None:
        self.frame_max: int = UNTUNED_FRAME_BYTES_MAX
        self.max_message_bytes = max_message_bytes
        self.channel_max = channel_max
        self._handler = handler
        self.is_stopped = False
        self._shapes = Shapes()
        self._partial_frame = bytearray()
        self._unfinished: dict[int, _Unfinished] = {}
        self._reserved_bytes = 0
        self._last_method: tuple[bytes, Method] | None = None
        # Messages that are whole but not yet handed over, their channel, and the target of the last.
        self._bursts: list[Burst] = []
        self._bursts_channel = 0
        self._last_target: _Target | None = None

    def stop(self) -> None:
        """Ignores everything from here on, the rest of the current `feed` included."""
        self.is_stopped = True
        self._partial_frame = bytearray()
        self._unfinished.clear()
        self._reserved_bytes = 0

    def unfinished(self) -> tuple[int, int]:
        """The size of the messages that have begun to arrive, and how much of that is here."""
        arrived = len(self._partial_frame)
        if not self._reserved_bytes:
            return arrived, arrived
        for message in self._unfinished.values():
            arrived += message.body.tell() if message.body else 0
        return max(arrived, self._reserved_bytes), arrived

    def feed(self, data: bytes) -> None:
        """Raises `BrokerError` for a fault that ends the connection, once all before it is handed over, and stops."""
        if self.is_stopped:
            return
        try:
            try:
                self._read(data, self._finish_partial_frame(data) if self._partial_frame else 0)
            except BrokerError:
                # If the messages before the fault make the handler stop, the fault is among what it ignores.
                if not self._bursts or self._hand_over_bursts():
                    raise
            self._hand_over_bursts()
        except BaseException:
            self.stop()  # The place in the stream is lost.
            raise

    def _finish_partial_frame(self, data: bytes) -> int:
        """Returns how much of `data` it took."""
        frame, view = self._partial_frame, memoryview(data)
        taken = max(0, HEAD_BYTES - len(frame))
        frame += view[:taken]
        if len(frame) < HEAD_BYTES:
            return len(data)
        kind, channel, size = HEAD.unpack_from(frame)
        self._check_head(kind, size)
        end: int = taken + size + FRAMING_BYTES - len(frame)
        frame += view[taken:end]
        if end > len(data):
            return len(data)
        self._partial_frame = bytearray()
        self._read_frame(kind, channel, memoryview(frame)[HEAD_BYTES:-1], frame[-1])
        return end

    def _read(self, data: bytes, at: int) -> None:
        while at + HEAD_BYTES <= len(data) and not self.is_stopped:
            kind = data[at]
            channel: int = read_u16_be(data, at + 1)
            size: int = read_u32_be(data, at + 3)
            self._check_head(kind, size)
            payload_at = at + HEAD_BYTES
            end = payload_at + size
            if end >= len(data):
                break
            after = at
            if kind == METHOD and channel and not self._unfinished:
                method_id = data[payload_at : payload_at + len(_PUBLISH_ID)]
                if method_id == _PUBLISH_ID:
                    after = self._read_whole_publishes(channel, data, at)
                elif method_id == _ACK_ID and size + FRAMING_BYTES == _ACK_BYTES:
                    after = self._read_ack_run(channel, data, at)
            if after == at:
                self._read_frame(kind, channel, memoryview(data)[payload_at:end], data[end])
                after = end + 1
            at = after
        if at < len(data) and not self.is_stopped:
            self._partial_frame += memoryview(data)[at:]

    # The general path takes one frame at a time, and is the judge of what is allowed.

    def _check_head(self, kind: int, size: int) -> None:
        if kind not in _FRAME_NAMES and kind != HEARTBEAT:
            raise _frame_error(kind, "unknown frame type")
        # The limit is meant to include the framing, but some clients leave that out and RabbitMQ lets them.
        if size > self.frame_max:
            raise _frame_error(kind, f"frame too large: {size} bytes, and the limit is {self.frame_max}")

    def _read_frame(self, kind: int, channel: int, payload: memoryview, end_byte: int) -> None:
        if end_byte != END:
            raise _frame_error(kind, f"invalid frame end marker {end_byte}")
        if kind == HEARTBEAT:
            if channel:
                raise _unexpected(f"type {kind}, a heartbeat on channel {channel}")
            return
        message = self._unfinished.get(channel)
        if message is None:
            if kind != METHOD:
                raise _unexpected(f"expected method frame, got {_FRAME_NAMES[kind]} frame instead")
            self._read_method(channel, bytes(payload))
        elif message.missing_bytes is None:
            if kind != CONTENT_HEADER:
                raise _expected_header(f"{_FRAME_NAMES[kind]} frame")
            self._read_content_header(channel, message, payload)
        elif kind == CONTENT_BODY:
            self._read_body(channel, message, payload)
        elif kind == METHOD and message.body is None:
            # A client that has heard of the refusal may answer it without sending the rest.
            del self._unfinished[channel]
            self._read_method(channel, bytes(payload))
        else:
            raise _unexpected(f"expected content body, got {_FRAME_NAMES[kind]} frame instead")

    def _read_method(self, channel: int, payload: bytes) -> None:
        if channel and payload.startswith(_PUBLISH_ID):
            if len(self._unfinished) >= self.channel_max:
                raise AmqpError(ReplyCode.CHANNEL_ERROR, "expected 'channel.open'")
            self._unfinished[channel] = _Unfinished(_target_of(payload))
            return
        method = self._decode(channel, payload)
        if not self._hand_over_bursts():
            return
        if channel and isinstance(method, BasicAck) and not method.multiple:
            self._handler.acked(channel, method.delivery_tag, method.delivery_tag)
        else:
            self._handler.method_received(channel, method)

    def _decode(self, channel: int, payload: bytes) -> Method:
        """A client that polls or commits says the same again and again. Channel 0 carries passwords."""
        if self._last_method and self._last_method[0] == payload:
            return self._last_method[1]
        method = decode_method(payload)
        self._last_method = (payload, method) if channel and len(payload) <= REMEMBERED_METHOD_BYTES_MAX else None
        return method

    def _read_content_header(self, channel: int, message: _Unfinished, payload: memoryview) -> None:
        if len(payload) < CONTENT_HEAD_BYTES:
            raise _frame_error(CONTENT_HEADER, f"a content header of only {len(payload)} bytes")
        class_id, body_size = CONTENT_HEAD.unpack_from(payload)
        if class_id != BASIC_CLASS:
            raise _expected_header(f"one for class {class_id}")
        message.missing_bytes = body_size
        refusal = self._refusal(body_size, len(payload))
        if refusal is None:
            message.properties = bytes(payload[CONTENT_HEAD_BYTES:])
            message.traits = self._shapes.traits_of(message.properties)
            message.body = BytesIO()
            message.reserved_bytes = body_size + len(payload)
            self._reserved_bytes += message.reserved_bytes
        if not body_size:
            self._finish_message(channel, message)
        if refusal is not None and self._hand_over_bursts():
            self._handler.channel_failed(channel, refusal)

    def _refusal(self, body_size: int, header_size: int) -> AmqpError | None:
        if body_size > self.max_message_bytes:
            detail = f"message size {body_size} is larger than configured max size {self.max_message_bytes}"
            return AmqpError(ReplyCode.PRECONDITION_FAILED, detail)
        if header_size > _HEADER_BYTES_MAX:
            detail = f"message properties of {header_size - CONTENT_HEAD_BYTES} bytes are larger than the limit of "
            return AmqpError(ReplyCode.PRECONDITION_FAILED, f"{detail}{PROPERTIES_BYTES_MAX}")
        limit = 2 * self.max_message_bytes + UNFINISHED_SPARE_BYTES
        if self._reserved_bytes and self._reserved_bytes + body_size + header_size > limit:
            detail = f"messages being sent at once on this connection's channels exceed {limit} bytes"
            return AmqpError(ReplyCode.CONTENT_TOO_LARGE, detail)
        return None

    def _read_body(self, channel: int, message: _Unfinished, payload: memoryview) -> None:
        assert message.missing_bytes is not None
        message.missing_bytes -= len(payload)
        if message.missing_bytes < 0:
            raise AmqpError(ReplyCode.FRAME_ERROR, "content body frame exceeds remaining content size")
        if message.body is not None:
            message.body.write(payload)
        if not message.missing_bytes:
            self._finish_message(channel, message)

    def _finish_message(self, channel: int, message: _Unfinished) -> None:
        del self._unfinished[channel]
        self._reserved_bytes -= message.reserved_bytes
        if message.body is None or message.traits is None or not self._collect_for(channel):
            return
        body = message.body.getvalue()  # Takes the buffer without a copy.
        self._burst_for(message.target, message.traits).messages.append(message.target[0], message.properties, body)

    # Both paths collect messages here.

    def _collect_for(self, channel: int) -> bool:
        """Readies the bursts for a message on this channel. Returns whether the handler still wants more."""
        if channel == self._bursts_channel:
            return True
        wanted = self._hand_over_bursts()
        self._bursts_channel = channel
        return wanted

    def _burst_for(self, target: _Target, traits: Traits) -> Burst:
        if target == self._last_target and traits == self._bursts[-1].traits:
            return self._bursts[-1]
        self._last_target = target
        route, flags = target
        exchange, routing_key = decode_route(route)
        burst = Burst(exchange, routing_key, traits, MessageBatch(), flags & 1 != 0, flags & 2 != 0)
        self._bursts.append(burst)
        return burst

    def _hand_over_bursts(self) -> bool:
        """Comes before every other call to the handler. Returns whether the handler still wants more."""
        if self._bursts:
            bursts, self._bursts, self._last_target = self._bursts, [], None
            self._handler.published(self._bursts_channel, bursts)
        return not self.is_stopped

    # The fast path takes runs of the two commands that make up nearly all traffic. It returns how far it got, and
    # leaves whatever is unusual, wrong or incomplete to the general path. What it reads becomes an `int` at once,
    # since compiled code would otherwise calculate in the width of the field.

    def _read_whole_publishes(self, channel: int, data: bytes, at: int) -> int:
        """Takes messages whose frames are adjacent, and whose body is empty or in one frame."""
        if not self._collect_for(channel):
            return len(data)
        header_seam = END << 24 | CONTENT_HEADER << 16 | channel
        body_seam = END << 24 | CONTENT_BODY << 16 | channel
        frame_max, shapes = self.frame_max, self._shapes.by_size
        header_max, body_max = min(frame_max, _HEADER_BYTES_MAX), min(frame_max, self.max_message_bytes)
        method = route = b""  # The latest basic.publish frame, without its end byte, and its route.
        burst: Burst | None = None  # That the latest message joined, until the method changes.
        try:
            while at < len(data):
                seam_at = at + len(method)
                if not method or data[at:seam_at] != method:
                    size: int = read_u32_be(data, at + 3)
                    seam_at = at + HEAD_BYTES + size
                    if data[at] != METHOD or int(read_u16_be(data, at + 1)) != channel or size > frame_max:
                        return at
                    method, burst = data[at:seam_at], None
                    if data[seam_at] != END or not method[HEAD_BYTES:].startswith(_PUBLISH_ID):
                        return at
                    target = _target_of(method[HEAD_BYTES:])
                    route = target[0]

                # A content header: the seam and its size, of four bytes each, class and weight of two, and body size.
                seam: int = read_u32_be(data, seam_at)
                size = read_u32_be(data, seam_at + 4)
                class_id: int = read_u16_be(data, seam_at + 8)
                body_size: int = read_u64_be(data, seam_at + 12)
                if seam != header_seam or class_id != BASIC_CLASS or size > header_max or body_size > body_max:
                    return at
                size -= CONTENT_HEAD_BYTES
                if size < 0:
                    return at
                properties_at = seam_at + _SEAM_AND_SIZE_BYTES + CONTENT_HEAD_BYTES
                body_at = seam_at = properties_at + size
                if body_size:
                    seam = read_u32_be(data, seam_at)
                    if seam != body_seam or int(read_u32_be(data, seam_at + 4)) != body_size:
                        return at
                    body_at += _SEAM_AND_SIZE_BYTES
                end = body_at + body_size
                if data[end] != END:
                    return at

                properties = data[properties_at:seam_at]
                shape = shapes.get(size)
                if shape is not None and shape.pick_signature(properties) == shape.signature:
                    traits = shape.traits
                else:
                    traits = self._shapes.traits_of(properties)
                if burst is None or traits is not burst.traits:
                    burst = self._burst_for(target, traits)
                burst.messages.append(route, properties, data[body_at:end])
                at = end + 1
        except IndexError:  # The data ends within this message.
            pass
        return at

    def _read_ack_run(self, channel: int, data: bytes, at: int) -> int:
        """Takes acks without `multiple` for as long as their tags count up."""
        head = data[at : at + _ACK_TAG_AT]
        first_tag: int = read_u64_be(data, at + _ACK_TAG_AT)
        next_tag = first_tag
        while at + _ACK_BYTES <= len(data) and data[at : at + _ACK_TAG_AT] == head:
            tag: int = read_u64_be(data, at + _ACK_TAG_AT)
            if tag != next_tag or int(read_u16_be(data, at + _ACK_BYTES - 2)) != END:
                break
            next_tag += 1
            at += _ACK_BYTES
        if next_tag > first_tag and self._hand_over_bursts():
            self._handler.acked(channel, first_tag, next_tag - 1)
        return at


def _target_of(publish: bytes) -> _Target:
    route = publish[6:-1]  # After the method id and the reserved ticket; before the flags.
    key_at = route[0] + 1 if route else 0
    if key_at >= len(route) or key_at + 1 + route[key_at] != len(route):
        raise undecodable(BasicPublish.name)
    return route, publish[-1]


def _frame_error(kind: int, problem: str) -> AmqpError:
    # Unlike RabbitMQ's, this text quotes none of the payload, which may hold a password.
    return AmqpError(ReplyCode.FRAME_ERROR, f"type {kind}, {problem}")


def _unexpected(detail: str) -> AmqpError:
    return AmqpError(ReplyCode.UNEXPECTED_FRAME, detail)


def _expected_header(found: str) -> AmqpError:
    return _unexpected(f"expected content header for class {BASIC_CLASS}, got {found} instead")
