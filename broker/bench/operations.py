"""Scenarios that repeat one request and its answer."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable

from leveret.broker.bench.flow import Flow, fill
from leveret.broker.bench.session import Session
from leveret.broker.message.properties import Properties, decode_properties, header_value
from leveret.broker.message.traits import DIRECT_REPLY_TO
from leveret.broker.protocols.amqp091.client import BrokerError, Channel, Connection, Message
from leveret.broker.protocols.amqp091.codec import methods as m
from leveret.broker.protocols.amqp091.codec.writer import ack_frame


async def _repeat(session: Session, operation: Callable[[], Awaitable[object]], most: float = float("inf")) -> None:
    session.start_clock()
    while (session.has_time or not session.tally.done) and session.tally.done < most:
        began = time.perf_counter_ns()
        await operation()
        session.tally.latency.add([time.perf_counter_ns() - began])
        session.tally.done += 1
    session.stop_clock()


def _inbox(channel: Channel) -> asyncio.Queue[list[Message]]:
    inbox: asyncio.Queue[list[Message]] = asyncio.Queue()
    channel.on_messages = inbox.put_nowait
    return inbox


async def connection_churn(session: Session) -> None:
    async def once() -> None:
        connection = await session.dial()
        await connection.channel()
        await connection.close()

    await _repeat(session, once, most=20_000)  # Each leaves a port unusable for a minute.


async def channel_churn(session: Session) -> None:
    connection = (await session.channel()).connection

    async def once() -> None:
        await (await connection.channel()).close()

    await _repeat(session, once)


async def queue_churn(session: Session) -> None:
    channel = await session.channel()

    async def once() -> None:
        name = (await channel.call(m.QueueDeclare("", exclusive=True), m.QueueDeclareOk)).queue
        await channel.request(m.QueueDelete(name))

    await _repeat(session, once)


async def binding(session: Session) -> None:
    channel = await session.channel()
    exchange = await session.declare_exchange(channel, "topic", {})
    queue = await session.declare_queue(channel, "q", {"x-queue-type": "quorum"})
    await _repeat(session, lambda: channel.request(m.QueueBind(queue, exchange, f"key.{session.tally.done}.*")))


def getting(type: str) -> Callable[[Session], Awaitable[None]]:
    async def run(session: Session) -> None:
        count = int(10_000 * session.seconds)
        queue = await fill(session, Flow(type=type, consumers=0, messages=count))
        channel = await session.channel()

        async def once() -> None:
            got = await channel.call(m.BasicGet(queue), m.BasicGetOk)
            channel.connection.write(ack_frame(channel.number, got.delivery_tag, False))

        await _repeat(session, once, most=count)

    return run


async def direct_reply(session: Session) -> None:
    server, client = await session.channel(), await session.channel()
    queue = (await server.call(m.QueueDeclare("", exclusive=True), m.QueueDeclareOk)).queue

    def answer(requests: list[Message]) -> None:
        for _, _, properties, body in requests:
            server.publish("", decode_properties(properties).reply_to or "", Properties(), body)

    server.on_messages, replies = answer, _inbox(client)
    await server.request(m.BasicConsume(queue, "", no_ack=True))
    await client.request(m.BasicConsume(DIRECT_REPLY_TO, "", no_ack=True))

    async def once() -> None:
        question = b"%d" % session.tally.done
        client.publish("", queue, Properties(reply_to=DIRECT_REPLY_TO), question)
        session.tally.altered += (await replies.get())[0][3] != question

    await _repeat(session, once)


async def read_one(connection: Connection, stream: str, offset: int) -> object:
    """Returns the offset of the first message that a new reader gets."""
    channel = await connection.channel()
    inbox = _inbox(channel)
    await channel.request(m.BasicQos(0, 1))
    await channel.request(m.BasicConsume(stream, "", arguments={"x-stream-offset": offset}))
    properties = (await inbox.get())[0][2]
    await channel.close()
    return header_value(properties, "x-stream-offset")


async def stream_seek(session: Session) -> None:
    count = int(40_000 * session.seconds)
    stream = await fill(session, Flow(type="stream", consumers=0, size=100, messages=count))
    connection = (await session.channel()).connection

    async def once() -> None:
        offset = random.randrange(count)
        session.tally.altered += await read_one(connection, stream, offset) != offset

    await _repeat(session, once)


async def purge(session: Session) -> None:
    count = int(200_000 * session.seconds)
    queue = await fill(session, Flow(consumers=0, size=100, messages=count))
    channel = await session.channel()
    session.start_clock()
    session.tally.done = (await channel.call(m.QueuePurge(queue), m.QueuePurgeOk)).message_count
    session.stop_clock()
    if session.tally.done != count:
        raise BrokerError(f"purged {session.tally.done} messages of {count}")
