"""A flow whose messages travel over AMQP 1.0. Its queue is declared over AMQP 0-9-1, on the same port."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

from leveret.broker.bench.flow import STAMP, WRITE_BYTES_MAX, Checker, Flow, FlowRun, filler
from leveret.broker.bench.session import OtherConnection, Session, Tally, Writes
from leveret.broker.message import errors
from leveret.broker.message.amqp10 import encoding as e
from leveret.broker.message.amqp10.rendering import Renderer
from leveret.broker.message.amqp10.sections import Sections
from leveret.broker.message.properties import encode_properties, encode_route
from leveret.broker.protocols.amqp091.client import open_socket
from leveret.broker.protocols.amqp091.codec.methods import BasicPublish
from leveret.broker.protocols.amqp10.addresses import queue_address
from leveret.broker.protocols.amqp10.codec import performatives as p
from leveret.broker.protocols.amqp10.codec import writer as w
from leveret.broker.protocols.amqp10.codec.reader import FrameReader, Transfers

FRAME_MAX: Final = 128 << 10
MESSAGE_BYTES_MAX: Final = 1 << 30
WINDOW: Final = 1 << 30


@dataclass(frozen=True)
class Amqp10Flow(Flow):
    async def run(self, session: Session) -> None:
        await _Run(self, session).run()


class _Link(OtherConnection):
    """A connection with one session and one link, both numbered zero."""

    def __init__(self) -> None:
        super().__init__()
        self.on_performative: Callable[[p.Performative], None] = lambda _: None
        self.on_messages: Callable[[Transfers], None] = lambda _: None
        self.frames_received = self.first_transfer_id = 0
        self._reader = FrameReader(self)
        self._reader.frame_max, self._reader.max_message_bytes = FRAME_MAX, MESSAGE_BYTES_MAX
        self._awaited: tuple[type, asyncio.Future[None]] | None = None

    async def call(self, frames: bytes, answer: type) -> None:
        self._awaited = answer, asyncio.get_running_loop().create_future()
        self.write(frames)
        await self.unless_ended(self._awaited[1])

    async def attach(self, queue: str, is_receiver: bool) -> None:
        address = e.string(queue_address(queue))
        source = e.composite(p.SOURCE, address if is_receiver else e.NOTHING)
        target = e.composite(p.TARGET, e.NOTHING if is_receiver else address)
        modes = e.boolean(is_receiver), e.ubyte(p.UNSETTLED), e.ubyte(0)
        fields = e.string("bench"), e.uint(0), *modes, source, target, e.NOTHING, e.NOTHING, e.uint(0)
        await self.call(w.frame(0, p.ATTACH, *fields), p.Attach)

    async def close(self) -> None:
        self.write(w.frame(0, p.CLOSE))
        await self.ended
        self._transport.abort()

    def data_received(self, data: bytes) -> None:
        try:
            self._reader.feed(data)
        except errors.BrokerError as error:
            self._end(error.detail)

    def header_received(self, header: bytes) -> None:
        if header not in (w.SASL_HEADER, w.AMQP_HEADER):
            self._end("the broker does not speak AMQP 1.0")

    def performative_received(self, channel: int, performative: p.Performative) -> None:
        if isinstance(performative, p.Detach | p.End | p.Close):
            self._end(f"the broker sent {type(performative).__name__.lower()}")
        elif isinstance(performative, p.SaslOutcome) and performative.code:
            self._end("the login was refused")
        elif isinstance(performative, p.Begin):
            self.first_transfer_id = performative.next_outgoing_id
        self.on_performative(performative)
        if self._awaited and isinstance(performative, self._awaited[0]):
            self._awaited[1].set_result(None)
            self._awaited = None

    def transferred(self, transfers: Transfers) -> None:
        self.frames_received += transfers.frames
        self.on_messages(transfers)

    def accepted(self, channel: int, first_id: int, last_id: int) -> None:
        self.on_performative(p.Disposition(True, first_id, last_id, True, p.ACCEPTED))


async def _connect(url: str, ca_file: str | None) -> _Link:
    link, login, vhost = await open_socket(_Link, url, ca_file)
    await link.call(w.SASL_HEADER, p.SaslMechanisms)
    await link.call(w.frame(0, p.SASL_INIT, e.symbol("PLAIN"), e.binary(login)), p.SaslOutcome)
    opening = w.frame(0, p.OPEN, e.string("leveret bench"), e.string(f"vhost:{vhost}"), e.uint(FRAME_MAX))
    await link.call(w.AMQP_HEADER + opening, p.Open)
    await link.call(w.frame(0, p.BEGIN, e.NOTHING, e.uint(0), e.uint(WINDOW), e.uint(WINDOW)), p.Begin)
    return link


class _Publisher:
    def __init__(self, flow: Flow, number: int, link: _Link, tally: Tally) -> None:
        self.sent = self.allowed = 0
        self._flow, self._number, self._link, self._tally = flow, number, link, tally
        self._settled = self._credit_limit = self._frame_limit = 0
        self._frames: deque[bytes] = deque()  # That wait for the session's window.
        self._frames_sent = 0
        self._writes = Writes(tally)
        self._tail = filler(flow.size)
        self._heads = [_head(flow, variant) for variant in range(flow.variants)]
        link.on_performative = self._received
        link.on_writable.append(self.publish)

    def publish(self) -> None:
        flow, heads = self._flow, self._heads
        while self._link.is_writable and self._frames_sent < self._frame_limit:
            if self._frames:
                self._link.write(self._frames.popleft())
                self._frames_sent += 1
                continue
            limit = min(self.allowed, self._credit_limit, self._settled + flow.window)
            count, now = min(limit - self.sent, max(1, WRITE_BYTES_MAX // flow.size)), time.perf_counter_ns()
            if count <= 0:
                return
            sequences = range(self.sent, self.sent + count)
            messages = [heads[n % len(heads)] + STAMP.pack(self._number, n, now) + self._tail for n in sequences]
            frames, frame_count = w.transfer_frames(0, FRAME_MAX, 0, self.sent, False, messages)
            self.sent += count
            self._writes.add(self.sent, count, now)
            if self._frames_sent + frame_count <= self._frame_limit:
                self._link.write(frames)
                self._frames_sent += frame_count
            else:
                self._frames.extend(w.split_frames(frames))

    def _received(self, performative: p.Performative) -> None:
        if isinstance(performative, p.Flow):
            self._frame_limit = performative.next_incoming_id + performative.incoming_window
            if performative.handle == 0:
                self._credit_limit = performative.delivery_count + performative.link_credit
        elif isinstance(performative, p.Disposition):
            count = performative.last - performative.first + 1
            self._settled += count
            if performative.outcome == p.ACCEPTED:
                self._tally.confirmed += count
            else:
                self._tally.refused += count
            self._writes.settled(self._settled)
        self.publish()


def _head(flow: Flow, variant: int) -> bytes:
    """All before the body's bytes: the flow's properties, as AMQP 1.0 has them."""
    message = Renderer().render(encode_route("", ""), encode_properties(flow.properties(variant)), bytes(flow.size))
    sections = Sections(message)
    return message[: sections.annotations_at] + message[sections.bare_at : -flow.size]


class _Consumer:
    def __init__(self, link: _Link, credit: int, checker: Checker) -> None:
        self._link, self._credit, self._checker = link, credit, checker
        self._delivery_count = self._credited_at = 0
        link.on_messages = self._received
        link.on_performative = self._attached

    def _attached(self, performative: p.Performative) -> None:
        if isinstance(performative, p.Attach):
            self._delivery_count = performative.initial_delivery_count
            self._give_credit()

    def _give_credit(self) -> None:
        link, self._credited_at = self._link, self._delivery_count
        session = link.first_transfer_id + link.frames_received, WINDOW, 0, WINDOW
        numbers = *session, 0, self._delivery_count, self._credit
        link.write(w.frame(0, p.FLOW, *(e.uint(number & p.SERIAL_MASK) for number in numbers)))

    def _received(self, transfers: Transfers) -> None:
        if count := len(transfers.messages):
            last_id = transfers.first_id + count - 1
            self._link.write(w.disposition_frame(0, True, transfers.first_id, last_id, w.ACCEPTED))
            self._delivery_count += count
            if 2 * (self._delivery_count - self._credited_at) >= self._credit:
                self._give_credit()
            self._checker.check([Sections(message).payload() for message in transfers.messages])


class _Run(FlowRun):
    async def _open_publishers(self, routes: list[BasicPublish]) -> None:
        for number in range(self._flow.publishers):
            link = await self._session.dial_with(_connect, number * self._flow.spread)
            self._publishers.append(_Publisher(self._flow, number, link, self._tally))
            await link.attach(self.queues[0], is_receiver=False)

    async def _consume(self, queues: list[str]) -> None:
        flow, seen = self._flow, [bytearray() for _ in range(self._flow.publishers)]
        for number in range(flow.consumers):
            link = await self._session.dial_with(_connect, (1 + number) * flow.spread)
            _Consumer(link, flow.prefetch or WINDOW, Checker(flow, seen, self._tally))
            await link.attach(queues[0], is_receiver=True)
