"""Publishers and consumers in full flow, with every message checked."""

import asyncio
import random
import struct
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Final, Literal, Protocol

from leveret.broker.bench.session import Session, Tally, Writes
from leveret.broker.message.properties import Properties, encode_properties
from leveret.broker.message.tables import Table
from leveret.broker.protocols.amqp091.client import FRAME_MAX, Channel, Message
from leveret.broker.protocols.amqp091.codec import methods as m
from leveret.broker.protocols.amqp091.codec.frames import (
    BASIC_CLASS,
    CONTENT_HEAD,
    CONTENT_HEADER,
    FRAMING_BYTES,
    HEAD_BYTES,
    frame,
)
from leveret.broker.protocols.amqp091.codec.writer import ack_frame, content_frames

STAMP: Final = struct.Struct(">IIq")  # Starts each body: publisher, sequence number and time.
EMPTY_HEADER_BYTES: Final = FRAMING_BYTES + CONTENT_HEAD.size
ID_PLACE: Final = b"?" * 16
WRITE_BYTES_MAX: Final = 64 << 10
TIMEOUT_SECONDS: Final = 30  # Without progress, after which what is missing counts as lost.
POLL_SECONDS: Final = 0.002


def task_properties(variant: int) -> Properties:
    """The shape of a task queue's messages."""
    name = f"{random.getrandbits(96):024x}"
    headers: Table = {"id": name, "task": "billing.invoices.send", "lang": "py", "retries": variant % 3}
    return Properties("application/json", headers=headers, delivery_mode=2, correlation_id=name, message_id=name)


@dataclass(frozen=True)
class Flow:
    type: str = "quorum"
    queues: int = 1
    arguments: Table = field(default_factory=dict)
    exchange: Literal["", "topic", "fanout", "headers", "delayed"] = ""
    idle_bindings: int = 0  # Further bindings of the exchange, which nothing matches.
    publishers: int = 1
    consumers: int = 1
    spread: bool = False  # Clients take the given URLs in turn, instead of all using the first.
    stream_ports: Sequence[int] = ()  # For the stream protocol, that of each URL, if it is not the usual one.
    shares_connection: bool = False  # All publishers are channels of one connection, and all consumers of another.
    size: int = 1000
    properties: Callable[[int], Properties] = task_properties
    variants: int = 60  # Properties and routing keys are made in advance, this many, and taken in turn.
    unique_ids: bool = False  # Gives each message a `message_id` of its own.
    window: int = 1000  # Unconfirmed messages of one publisher.
    transaction: int = 0  # Messages a transaction, in place of confirms.
    rate: int = 0  # In all.
    messages: int = 0  # Stop after this many, not by the clock.
    backlog: bool = False  # Publish everything first, and time only the consuming.
    prefetch: int = 1000
    settle: Literal["ack", "multiple", "shuffled", "never", "requeue", "reject"] = "ack"
    dead_letters: bool = False  # Messages are counted as they come out of a dead-letter queue.
    ordered: bool = True
    consume_arguments: Table = field(default_factory=dict)
    wanted: Callable[[int], bool] | None = None  # By variant, the messages that consumers should get, if not all.

    async def run(self, session: Session) -> None:
        await FlowRun(self, session).run()


class ConfirmedTags:
    """A channel's publishes that have been acked or nacked, in any order."""

    def __init__(self) -> None:
        self.floor = 0  # This tag and all below it.
        self._above: set[int] = set()

    def __len__(self) -> int:
        return self.floor + len(self._above)

    def add(self, tag: int, multiple: bool) -> None:
        above = self._above
        if multiple:
            self.floor = max(self.floor, tag)
            above.difference_update([each for each in above if each <= tag])
        elif tag > self.floor:
            above.add(tag)
        while self.floor + 1 in above:
            self.floor += 1
            above.remove(self.floor)


class Publishing(Protocol):
    sent: int
    allowed: int

    def publish(self) -> None: ...


class Publisher:
    def __init__(
        self, flow: Flow, number: int, channel: Channel, routes: Sequence[m.BasicPublish], tally: Tally
    ) -> None:
        self.sent = self.settled = 0
        self.allowed = 0  # How many it may have sent by now.
        self._flow = flow
        self._number = number
        self._channel = channel
        self._tally = tally
        self._tags = ConfirmedTags()
        self._writes = Writes(tally)
        # A message is its variant's head, a stamp and the tail. The first body frame is long enough for the stamp.
        body = bytes(STAMP.size) + filler(flow.size)
        body_frames = content_frames(channel.number, FRAME_MAX, b"", body)[EMPTY_HEADER_BYTES:]
        self._tail = body_frames[HEAD_BYTES + STAMP.size :]
        self._heads: list[bytes] = []
        for variant, route in enumerate(routes):
            properties = flow.properties(variant)
            if flow.unique_ids:
                properties.message_id = ID_PLACE.decode()
            header = CONTENT_HEAD.pack(BASIC_CLASS, flow.size) + encode_properties(properties)
            frames = m.method_frame(channel.number, route) + frame(CONTENT_HEADER, channel.number, header)
            self._heads.append(frames + body_frames[:HEAD_BYTES])
        channel.on_confirm = self._confirmed
        channel.connection.on_writable.append(self.publish)

    def publish(self) -> None:
        flow, connection = self._flow, self._channel.connection
        while connection.is_writable:
            room = (flow.transaction or flow.window) - (self.sent - self.settled)
            count = min(room, self.allowed - self.sent, max(1, WRITE_BYTES_MAX // flow.size))
            if count <= 0:
                return
            heads, tail, number, now = self._heads, self._tail, self._number, time.perf_counter_ns()
            frames: list[bytes] = []
            for sequence in range(self.sent, self.sent + count):
                frames += heads[sequence % len(heads)], STAMP.pack(number, sequence, now), tail
            if flow.unique_ids:
                ids = (b"%04x%012x" % (number, sequence) for sequence in range(self.sent, self.sent + count))
                frames[::3] = [head.replace(ID_PLACE, each) for head, each in zip(frames[::3], ids, strict=True)]
            self.sent += count
            self._writes.add(self.sent, count, now)
            connection.write(b"".join(frames))
            if flow.transaction and (count == room or self.sent >= self.allowed):
                self._commit()

    def _commit(self) -> None:
        def committed(reply: asyncio.Future[m.Method], last: int = self.sent) -> None:
            if not reply.exception():
                self._confirmed(last, True, True)

        self._channel.request(m.TxCommit()).add_done_callback(committed)

    def _confirmed(self, tag: int, multiple: bool, is_ack: bool) -> None:
        self._tags.add(tag, multiple)
        count = len(self._tags) - self.settled
        self.settled += count
        if is_ack:
            self._tally.confirmed += count
        else:
            self._tally.refused += count
        self._writes.settled(self._tags.floor)
        if self.sent - self.settled <= self._flow.window * 15 // 16:
            self.publish()


class Consumer:
    def __init__(self, flow: Flow, channel: Channel, seen: list[bytearray], tally: Tally) -> None:
        self._flow = flow
        self._channel = channel
        self._checker = Checker(flow, seen, tally)
        channel.on_messages = self._received

    def _received(self, messages: list[Message]) -> None:
        flow, number = self._flow, self._channel.number
        tags = [message[0] for message in messages]
        if flow.settle == "requeue":
            frames = [
                ack_frame(number, tag, False) if again else m.method_frame(number, m.BasicNack(tag, requeue=True))
                for tag, again, _, _ in messages
            ]
            messages = [message for message in messages if message[1]]
        elif flow.settle == "multiple":
            frames = [ack_frame(number, tags[-1], True)]
        else:
            if flow.settle == "shuffled":
                random.shuffle(tags)
            frames = [] if flow.settle == "never" else [ack_frame(number, tag, False) for tag in tags]
        self._channel.connection.write(b"".join(frames))
        self._checker.check([message[3] for message in messages])


class Checker:
    """For what one consumer gets."""

    def __init__(self, flow: Flow, seen: list[bytearray], tally: Tally) -> None:
        self._flow = flow
        self._seen = seen  # For each publisher, a byte a message.
        self._tally = tally
        self._filler = filler(flow.size)
        self._latest = [[-1] * flow.queues for _ in range(flow.publishers)]

    def check(self, bodies: list[bytes]) -> None:
        flow, tally, now, latencies = self._flow, self._tally, time.perf_counter_ns(), []
        size, tail, queues, ordered, wanted = flow.size, self._filler, flow.queues, flow.ordered, flow.wanted
        for body in bodies:
            if len(body) != size or not body.endswith(tail):
                tally.altered += 1
                continue
            publisher, sequence, sent_at = STAMP.unpack_from(body)
            seen, latest = self._seen[publisher], self._latest[publisher]
            if sequence >= len(seen):
                seen += bytes(sequence + 1)
            if seen[sequence]:
                tally.duplicated += 1
                continue
            if ordered and sequence < latest[sequence % queues]:
                tally.reordered += 1
            seen[sequence], latest[sequence % queues] = 1, sequence
            if wanted is None or wanted(sequence % flow.variants):  # RabbitMQ filters only whole chunks.
                latencies.append(now - sent_at)
        tally.done += len(latencies)
        if not flow.backlog:
            tally.latency.add(latencies)


def filler(size: int) -> bytes:
    return random.Random(size).randbytes(size - STAMP.size)


class FlowRun:
    def __init__(self, flow: Flow, session: Session) -> None:
        self._flow = flow
        self._session = session
        self._tally = session.tally
        self._publishers: list[Publishing] = []
        self._copies = flow.consumers if flow.exchange == "fanout" or flow.type == "stream" else min(1, flow.consumers)
        self._variants = flow.queues * -(-flow.variants // flow.queues)

    async def run(self) -> None:
        flow, session, tally = self._flow, self._session, self._tally
        admin = await session.channel()
        arguments = {"x-queue-type": flow.type, **flow.arguments}
        outlets = []
        if flow.dead_letters:
            outlets = [await session.declare_queue(admin, "dead", {"x-queue-type": flow.type})]
            arguments |= {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": outlets[0]}
        self.queues = [await session.declare_queue(admin, f"q{n}", arguments) for n in range(flow.queues)]
        routes = await self._bind(admin)
        await self._open_publishers(routes)
        if flow.settle == "reject":
            await self._reject_everything()
        if not flow.backlog:
            await self._consume(outlets or self.queues)
        session.start_clock()
        await self._publish()
        if flow.backlog:
            session.start_clock()
            await self._consume(outlets or self.queues)
        await self._wait_for(lambda: tally.done >= self._expected())
        session.stop_clock()
        tally.lost += max(0, self._expected() - tally.done)
        tally.done = tally.done if flow.consumers else tally.confirmed

    async def _open_publishers(self, routes: list[m.BasicPublish]) -> None:
        flow = self._flow
        for number, channel in enumerate(await self._channels(flow.publishers, first_node=0)):
            await channel.request(m.TxSelect() if flow.transaction else m.ConfirmSelect())
            self._publishers.append(Publisher(flow, number, channel, routes, self._tally))

    async def _channels(self, count: int, first_node: int) -> list[Channel]:
        channels: list[Channel] = []
        for number in range(count):
            if channels and self._flow.shares_connection:
                channels.append(await channels[0].connection.channel())
            else:
                channels.append(await self._session.channel((first_node + number) * self._flow.spread))
        return channels

    async def _bind(self, admin: Channel) -> list[m.BasicPublish]:
        """Returns where each variant is published."""
        flow, queues = self._flow, self.queues
        exchange = ""
        if flow.exchange == "delayed":
            exchange = await self._session.declare_exchange(admin, "x-delayed-message", {"x-delayed-type": "topic"})
        elif flow.exchange:
            exchange = await self._session.declare_exchange(admin, flow.exchange, {})
        for number, queue in enumerate(queues if exchange else []):
            arguments: Table = {"retries": number} if flow.exchange == "headers" else {}
            await admin.request(m.QueueBind(queue, exchange, f"{queue}.*.#", arguments=arguments))
        if flow.idle_bindings:
            binds = (m.QueueBind(queues[0], exchange, f"idle.{n % 100}.{n}.*") for n in range(flow.idle_bindings))
            await self._session.in_parallel(binds)
        suffix = ".region{}.item{}" if exchange else ""
        return [
            m.BasicPublish(exchange, queues[variant % len(queues)] + suffix.format(variant % 20, variant))
            for variant in range(self._variants)
        ]

    async def _consume(self, queues: list[str]) -> None:
        flow = self._flow
        seen: list[bytearray] = []
        for number, channel in enumerate(await self._channels(flow.consumers, first_node=1)):
            if not seen or self._copies > 1:
                seen = [bytearray() for _ in range(flow.publishers)]
            Consumer(flow, channel, seen, self._tally)
            await channel.request(m.BasicQos(0, flow.prefetch))
            for queue in queues[number % len(queues) :: flow.consumers]:
                no_ack = flow.settle == "never"
                await channel.request(m.BasicConsume(queue, "", no_ack=no_ack, arguments=flow.consume_arguments))

    async def _reject_everything(self) -> None:
        channel = await self._session.channel()
        channel.on_messages = lambda messages: channel.send(m.BasicNack(messages[-1][0], multiple=True))
        await channel.request(m.BasicQos(0, self._flow.prefetch))
        await channel.request(m.BasicConsume(self.queues[0], ""))

    async def _publish(self) -> None:
        flow, tally = self._flow, self._tally
        share = -(-flow.messages // flow.publishers) or 1 << 32

        def keep_publishing() -> bool:
            due = int(tally.seconds * flow.rate / flow.publishers) + 1 if flow.rate else share
            is_over = tally.published >= flow.messages if flow.messages else not self._session.has_time
            for publisher in self._publishers:
                if is_over and flow.transaction:  # The open transaction is filled, and so committed.
                    publisher.allowed = min(
                        publisher.allowed, -(-publisher.sent // flow.transaction) * flow.transaction
                    )
                else:
                    publisher.allowed = publisher.sent if is_over else min(due, share)
                if flow.rate or not publisher.sent or is_over:
                    publisher.publish()
            return is_over and tally.confirmed + tally.refused == tally.published

        await self._wait_for(keep_publishing, pause=0.001 if flow.rate else 0.01)
        tally.lost += tally.published - tally.confirmed - tally.refused

    def _expected(self) -> int:
        if wanted := self._flow.wanted:
            counts = (publisher.sent for publisher in self._publishers)
            variants = [variant for variant in range(self._variants) if wanted(variant)]
            return self._copies * sum(
                len(range(variant, sent, self._variants)) for sent in counts for variant in variants
            )
        return self._copies * self._tally.confirmed

    async def _wait_for(self, condition: Callable[[], bool], pause: float = POLL_SECONDS) -> None:
        progress, progress_at = -1, 0.0
        while not condition():
            self._session.check_connections()
            if progress != (progress := self._tally.confirmed + self._tally.done):
                progress_at = time.monotonic()
            elif time.monotonic() - progress_at > TIMEOUT_SECONDS:
                return
            await asyncio.sleep(pause)


async def fill(session: Session, flow: Flow) -> str:
    """Leaves the messages in a queue for another measurement, and returns its name."""
    run = FlowRun(flow, session)
    await run.run()
    session.tally.done, session.tally.ended = 0, None
    return run.queues[0]
