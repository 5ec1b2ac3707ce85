"""A flow whose messages travel over the stream protocol. Its stream is declared over AMQP 0-9-1."""

import asyncio
import struct
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Final
from urllib.parse import urlsplit

from leveret.broker.bench.flow import STAMP, Checker, Flow, FlowRun, filler
from leveret.broker.bench.session import OtherConnection, Session, Tally, Writes
from leveret.broker.message.amqp10 import encoding as e
from leveret.broker.message.amqp10.sections import DATA
from leveret.broker.message.chunks import CHUNK_HEADER_BYTES, unpack
from leveret.broker.protocols.amqp091.client import open_socket
from leveret.broker.protocols.amqp091.codec.methods import BasicPublish
from leveret.broker.protocols.stream import wire as w
from leveret.broker.protocols.stream.reader import Frame, FrameReader
from leveret.broker.protocols.stream.wire import RESPONSE, Code, Key, OffsetKind

PORTS: Final = {"amqp": 5552, "amqps": 5551}
FRAME_MESSAGES_MAX: Final = 100  # As RabbitMQ's clients batch.
CREDIT: Final = 10
_ID: Final = struct.Struct("!Q")


@dataclass(frozen=True)
class StreamFlow(Flow):
    type: str = "stream"
    window: int = 10_000

    async def run(self, session: Session) -> None:
        if self.size > w.FRAME_BYTES_MAX - 100:
            raise ValueError("a message must fit in a frame of the stream protocol, which is 1 MiB")
        await _Run(self, session).run()


class _Client(OtherConnection):
    """A connection with one publisher or one subscription, numbered zero."""

    def __init__(self) -> None:
        super().__init__()
        self.on_frame: Callable[[Frame], None] = lambda _: None
        self.tuned: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._reader = FrameReader()
        self._reader.frame_max = 1 << 30
        self._answer: asyncio.Future[None] | None = None

    async def call(self, key: Key, *fields: bytes) -> None:
        self._answer = asyncio.get_running_loop().create_future()
        self.write(w.frame(key, w.u32(1), *fields))
        await self.unless_ended(self._answer)

    async def close(self) -> None:
        self.write(w.frame(Key.CLOSE, w.u32(1), w.u16(Code.OK), w.string("")))
        await self.ended
        self._transport.abort()

    def data_received(self, data: bytes) -> None:
        self._reader.feed(data)
        while self._reader.frames:
            self._receive(self._reader.frames.popleft())
        if self._reader.problem:
            self._end("the broker does not speak the stream protocol on that port")

    def _receive(self, frame: Frame) -> None:
        if frame.key == Key.TUNE:
            self.write(w.frame(Key.TUNE | RESPONSE, w.u32(frame.u32()), w.u32(0)))
            self.tuned.set_result(None)
        elif frame.key in (Key.CLOSE, Key.CLOSE | RESPONSE, Key.METADATA_UPDATE):
            self._end("the broker ended the connection, or its use of the stream")
        elif frame.key & RESPONSE and self._answer:
            _, code = frame.u32(), frame.u16()
            if code != Code.OK:
                self._end(f"the broker refused {Key(frame.key ^ RESPONSE).name} with code {code}")
            self._answer.set_result(None)
            self._answer = None
        else:
            self.on_frame(frame)


async def _connect(port: int | None, url: str, ca_file: str | None) -> _Client:
    place = urlsplit(url)
    netloc = place.netloc.rpartition(":")[0] if place.port else place.netloc
    url = place._replace(netloc=f"{netloc}:{port or PORTS[place.scheme]}").geturl()
    client, login, vhost = await open_socket(_Client, url, ca_file)
    await client.call(Key.PEER_PROPERTIES, w.string_map({"connection_name": "leveret bench"}))
    await client.call(Key.SASL_HANDSHAKE)
    await client.call(Key.SASL_AUTHENTICATE, w.string("PLAIN"), w.u32(len(login)), login)
    await client.unless_ended(client.tuned)
    await client.call(Key.OPEN, w.string(vhost))
    return client


class _Publisher:
    def __init__(self, flow: Flow, number: int, client: _Client, tally: Tally) -> None:
        self.sent = self.allowed = self._settled = 0
        self._flow, self._number, self._client, self._tally = flow, number, client, tally
        self._writes = Writes(tally)
        message = e.described(DATA, e.binary(bytes(flow.size)))
        self._head, self._tail = w.u32(len(message)) + message[: -flow.size], filler(flow.size)
        self._per_frame = max(1, min(FRAME_MESSAGES_MAX, w.FRAME_BYTES_MAX // 2 // len(message)))
        client.on_frame = self._received
        client.on_writable.append(self.publish)

    def publish(self) -> None:
        while self._client.is_writable:
            count = min(self._per_frame, min(self.allowed, self._settled + self._flow.window) - self.sent)
            if count <= 0:
                return
            now, pieces = time.perf_counter_ns(), list[bytes]()
            for sequence in range(self.sent, self.sent + count):
                pieces += _ID.pack(sequence), self._head, STAMP.pack(self._number, sequence, now), self._tail
            self._client.write(w.frame(Key.PUBLISH, w.u8(0), w.u32(count), *pieces))
            self.sent += count
            self._writes.add(self.sent, count, now)

    def _received(self, frame: Frame) -> None:
        if frame.key in (Key.PUBLISH_CONFIRM, Key.PUBLISH_ERROR):
            _, count = frame.u8(), frame.u32()
            self._settled += count
            if frame.key == Key.PUBLISH_CONFIRM:
                self._tally.confirmed += count
            else:
                self._tally.refused += count
            self._writes.settled(self._settled)
            self.publish()


def _read(client: _Client, checker: Checker, size: int, frame: Frame) -> None:
    if frame.key == Key.DELIVER:
        client.write(w.frame(Key.CREDIT, w.u8(0), w.u16(1)))
        frame.skip(1 + CHUNK_HEADER_BYTES)
        checker.check([message[-size:] for message in unpack(frame.data[frame.at : frame.end])])


class _Run(FlowRun):
    async def _dial(self, node: int) -> _Client:
        ports = self._flow.stream_ports
        return await self._session.dial_with(partial(_connect, ports[node % len(ports)] if ports else None), node)

    async def _open_publishers(self, routes: list[BasicPublish]) -> None:
        for number in range(self._flow.publishers):
            client = await self._dial(number * self._flow.spread)
            self._publishers.append(_Publisher(self._flow, number, client, self._tally))
            await client.call(Key.DECLARE_PUBLISHER, w.u8(0), w.string(""), w.string(self.queues[0]))

    async def _consume(self, queues: list[str]) -> None:
        flow = self._flow
        for number in range(flow.consumers):
            client = await self._dial((1 + number) * flow.spread)
            checker = Checker(flow, [bytearray() for _ in range(flow.publishers)], self._tally)
            client.on_frame = partial(_read, client, checker, flow.size)
            await client.call(Key.SUBSCRIBE, w.u8(0), w.string(queues[0]), w.u16(OffsetKind.FIRST), w.u16(CREDIT))
