"""Turns the bytes that a peer sends into performatives, runs of messages and ranges of acceptances."""

from typing import Final, Protocol

from librt.strings import read_u16_be, read_u32_be

from leveret.broker.message.amqp10 import decoding as d
from leveret.broker.message.errors import BrokerError
from leveret.broker.protocols.amqp10.codec import performatives as p
from leveret.broker.protocols.amqp10.codec.errors import ConditionError
from leveret.broker.protocols.amqp10.codec.writer import HEAD_BYTES

UNOPENED_FRAME_BYTES_MAX: Final = 8192  # Room for any client's login and open.
# Unfinished messages on one connection may add up to two of the largest, and this much for small ones.
UNFINISHED_SPARE_BYTES: Final = 1 << 20
UNFINISHED_OVERHEAD_BYTES: Final = 256
SMALL_MESSAGE_BYTES: Final = 16 << 10

_PROTOCOL: Final = 0x414D5150  # "AMQP", where a frame has its size.
_ACCEPTED: Final = b"\x00\x53\x24"


class Transfers:
    """Consecutive frames on one link, and the whole messages that they brought, which have consecutive ids."""

    __slots__ = ("channel", "dropped", "first_id", "frames", "handle", "is_settled", "messages", "problem")

    def __init__(self, channel: int, handle: int, first_id: int, is_settled: bool) -> None:
        self.channel, self.handle, self.first_id, self.is_settled = channel, handle, first_id, is_settled
        self.frames = 0
        self.messages: list[bytes] = []
        self.dropped = 0  # Deliveries that their sender aborted.
        self.problem: BrokerError | None = None  # Why a message is being skipped.


class FrameHandler(Protocol):
    def header_received(self, header: bytes) -> None:
        """The eight bytes that begin a layer of the protocol."""

    def performative_received(self, channel: int, performative: p.Performative) -> None: ...

    def transferred(self, transfers: Transfers) -> None: ...

    def accepted(self, channel: int, first_id: int, last_id: int) -> None:
        """The peer has accepted and settled these deliveries."""


class _Unfinished:
    __slots__ = ("content", "delivery_id", "is_refused", "is_settled")

    def __init__(self, delivery_id: int) -> None:
        self.delivery_id = delivery_id
        self.is_settled = self.is_refused = False
        self.content = bytearray()


class FrameReader:
    """Calls the handler in wire order. Its limits may be changed at any time, also by the handler."""

    def __init__(self, handler: FrameHandler) -> None:
        self.frame_max: int = UNOPENED_FRAME_BYTES_MAX
        self.max_message_bytes = 0
        self.is_stopped = False
        self._unfinished_bytes = 0
        self._is_paused = False
        self._handler = handler
        self._unread = bytearray()  # The beginning of a frame, or all that came during a pause.
        self._wanted_bytes = HEAD_BYTES
        self._unfinished: dict[tuple[int, int], _Unfinished] = {}
        # What has been gathered for the handler: one or the other.
        self._transfers: Transfers | None = None
        self._accepted_channel = -1
        self._accepted_first = self._accepted_last = 0

    def stop(self) -> None:
        """Ignores everything from here on, the rest of the current `feed` included."""
        self.is_stopped, self._unread, self._unfinished_bytes = True, bytearray(), 0
        self._unfinished.clear()

    def unfinished(self) -> tuple[int, int]:
        """The most that the messages which have begun to arrive may be, and how much of that is here."""
        arrived = self._unfinished_bytes + len(self._unread)
        if self._unfinished_bytes <= SMALL_MESSAGE_BYTES:
            return arrived, arrived
        return max(arrived, self.max_message_bytes), arrived  # No frame says how many are to follow.

    def pause(self) -> None:
        """Keeps what follows, until `resume`."""
        self._is_paused = True

    def resume(self) -> None:
        data, self._unread, self._is_paused = bytes(self._unread), bytearray(), False
        self.feed(data)

    def forget(self, channel: int, handle: int | None = None) -> None:
        """Drops what is unfinished on a link, or on a whole session."""
        for key in [key for key in self._unfinished if key[0] == channel] if handle is None else [(channel, handle)]:
            if unfinished := self._unfinished.pop(key, None):
                self._unfinished_bytes -= len(unfinished.content) + UNFINISHED_OVERHEAD_BYTES

    def feed(self, data: bytes) -> None:
        """Raises `BrokerError` for a fault that ends the connection, once all before it is handed over, and stops."""
        try:
            try:
                at = self._finish_unread(data) if self._unread else 0
                if at < len(data):
                    self._read(data, at)
            finally:
                self._hand_over()
        except BaseException:
            self.stop()  # The place in the stream is lost.
            raise

    def _finish_unread(self, data: bytes) -> int:
        """Returns how much of `data` it took."""
        at = 0
        while self._unread and at < len(data):
            end = len(data) if self._is_paused else min(len(data), at + self._wanted_bytes - len(self._unread))
            self._unread += memoryview(data)[at:end]
            at = end
            if len(self._unread) == self._wanted_bytes and not self._is_paused:
                frame, self._unread = bytes(self._unread), bytearray()
                self._read(frame, 0)
        return at

    def _read(self, data: bytes, at: int) -> None:
        self._wanted_bytes = HEAD_BYTES
        while at + HEAD_BYTES <= len(data) and not (self.is_stopped or self._is_paused):
            size: int = read_u32_be(data, at)
            if size == _PROTOCOL:
                at += HEAD_BYTES
                if self._hand_over():
                    self._handler.header_received(data[at - HEAD_BYTES : at])
                continue
            body_at = 4 * data[at + 4]
            if size > self.frame_max or not HEAD_BYTES <= body_at <= size or data[at + 5] > 1:
                problem = f"is larger than {self.frame_max}" if size > self.frame_max else "has a bad header"
                raise ConditionError("connection:framing-error", f"a frame of {size} bytes {problem}")
            if at + size > len(data):
                self._wanted_bytes = size
                break
            if body_at < size:  # Or it is a heartbeat.
                self._read_frame(read_u16_be(data, at + 6), data, at + body_at, at + size)
            at += size
        if at < len(data) and not self.is_stopped:
            self._unread += memoryview(data)[at:]

    def _read_frame(self, channel: int, data: bytes, at: int, end: int) -> None:
        code = d.descriptor_code(data, at, end)
        fields = d.items_at(data, at, end)
        if code == p.TRANSFER:
            self._read_transfer(channel, fields, end)
        elif code != p.DISPOSITION or not self._read_acceptance(channel, fields):
            performative = p.decode_performative(code, d.items_at(data, at, end))
            if self._hand_over():
                self._handler.performative_received(channel, performative)

    def _read_acceptance(self, channel: int, fields: d.Items) -> bool:
        is_receiver, first = fields.flag(), p.serial(fields)
        last, is_settled = p.serial(fields, first), fields.flag()
        fields.next()
        descriptor = fields.data[fields.start : fields.at - 1]
        if not (is_receiver and is_settled and first <= last and descriptor == _ACCEPTED):
            return False
        if channel != self._accepted_channel or first != self._accepted_last + 1:
            self._hand_over()
            self._accepted_channel, self._accepted_first = channel, first
        self._accepted_last = last
        return True

    def _read_transfer(self, channel: int, fields: d.Items, end: int) -> None:
        handle, delivery_id = p.serial(fields), p.serial(fields, -1)
        fields.next()
        message_format, is_settled, has_more, is_aborted = fields.unsigned(0), fields.flag(), fields.flag(), False
        if fields.left > 3:
            fields.skip(3)
            is_aborted = fields.flag()
        content = fields.data[fields.limit : end]
        is_whole = not (has_more or is_aborted or (self._unfinished and (channel, handle) in self._unfinished))
        if is_whole and delivery_id >= 0 and not message_format and len(content) <= self.max_message_bytes:
            self._run(channel, handle, delivery_id, is_settled).messages.append(content)
            return
        unfinished = self._unfinished_for(channel, handle, delivery_id)
        unfinished.is_settled |= is_settled
        run = self._run(channel, handle, unfinished.delivery_id, unfinished.is_settled)
        if not (unfinished.is_refused or is_aborted):
            self._add(unfinished, content, message_format, run)
        if is_aborted or not has_more:
            self.forget(channel, handle)
            if is_aborted:
                run.dropped += 1
            elif not unfinished.is_refused:
                run.messages.append(bytes(unfinished.content))

    def _unfinished_for(self, channel: int, handle: int, delivery_id: int) -> _Unfinished:
        unfinished = self._unfinished.get((channel, handle))
        if unfinished is None and delivery_id >= 0:
            unfinished = self._unfinished[channel, handle] = _Unfinished(delivery_id)
            self._count_unfinished(UNFINISHED_OVERHEAD_BYTES)
        if unfinished is None or delivery_id not in (-1, unfinished.delivery_id):
            raise ConditionError("invalid-field", "a transfer has no delivery-id, or the wrong one")
        return unfinished

    def _add(self, unfinished: _Unfinished, content: bytes, message_format: int, run: Transfers) -> None:
        if message_format:
            run.problem = ConditionError("not-implemented", f"message format {message_format} is not supported")
        elif len(unfinished.content) + len(content) > self.max_message_bytes:
            detail = f"message size is larger than configured max size {self.max_message_bytes}"
            run.problem = ConditionError("link:message-size-exceeded", detail)
        else:
            unfinished.content += content
            self._count_unfinished(len(content))
            return
        self._unfinished_bytes -= len(unfinished.content)
        unfinished.content, unfinished.is_refused = bytearray(), True

    def _count_unfinished(self, size: int) -> None:
        self._unfinished_bytes += size
        if self._unfinished_bytes > (most := 2 * self.max_message_bytes + UNFINISHED_SPARE_BYTES):
            raise ConditionError("resource-limit-exceeded", f"unfinished messages add up to more than {most} bytes")

    def _run(self, channel: int, handle: int, delivery_id: int, is_settled: bool) -> Transfers:
        """Counts a frame towards the run that a message with this id would continue."""
        run = self._transfers
        if (
            run is None
            or run.first_id + len(run.messages) != delivery_id
            or run.handle != handle
            or run.channel != channel
            or run.is_settled != is_settled
            or run.problem is not None
        ):
            self._hand_over()
            run = self._transfers = Transfers(channel, handle, delivery_id, is_settled)
        run.frames += 1
        return run

    def _hand_over(self) -> bool:
        """Says whether to go on."""
        transfers, channel = self._transfers, self._accepted_channel
        self._transfers, self._accepted_channel = None, -1
        if self.is_stopped:
            return False
        if transfers is not None:
            self._handler.transferred(transfers)
        elif channel >= 0:
            self._handler.accepted(channel, self._accepted_first, self._accepted_last)
        return not self.is_stopped
