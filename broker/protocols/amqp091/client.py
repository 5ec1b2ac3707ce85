"""An AMQP client that does as little as it can for each message."""

import asyncio
import ssl
import struct
from collections import deque
from collections.abc import Callable
from typing import Final, TypeVar, cast
from urllib.parse import unquote, urlsplit

from leveret.broker.message.properties import Properties, encode_properties
from leveret.broker.protocols.amqp091.codec import methods as m
from leveret.broker.protocols.amqp091.codec.frames import CONTENT_BODY, CONTENT_HEADER, HEAD, HEAD_BYTES, METHOD
from leveret.broker.protocols.amqp091.codec.writer import PROTOCOL_HEADER, content_frames

FRAME_MAX: Final = 131072
_TAG: Final = struct.Struct(">Q")
_BODY_SIZE: Final = struct.Struct(">4xQ")

Reply = TypeVar("Reply", bound=m.Method)
Message = tuple[int, bool, bytes, bytes]  # Delivery tag, redelivered, properties and body.

Made = TypeVar("Made", bound="Connection")


class BrokerError(Exception):
    """The broker refused something, or went away."""


class Channel:
    def __init__(self, connection: "Connection", number: int) -> None:
        self.connection = connection
        self.number = number
        self.on_messages: Callable[[list[Message]], None] = lambda _: None
        self.on_confirm: Callable[[int, bool, bool], None] = lambda *_: None  # Tag, multiple, and whether it is an ack.
        self.replies: deque[asyncio.Future[m.Method]] = deque()
        self.messages: list[Message] = []
        self.arriving: tuple[int, bool] = 0, False
        self.properties = b""
        self.missing_bytes = 0
        self.pieces: list[bytes] = []

    def send(self, method: m.Method) -> None:
        self.connection.write(m.method_frame(self.number, method))

    def publish(self, exchange: str, routing_key: str, properties: Properties, body: bytes) -> None:
        content = content_frames(self.number, FRAME_MAX, encode_properties(properties), body)
        self.connection.write(m.method_frame(self.number, m.BasicPublish(exchange, routing_key)) + content)

    def request(self, method: m.Method | None) -> asyncio.Future[m.Method]:
        """Requests may be pipelined."""
        reply: asyncio.Future[m.Method] = asyncio.get_running_loop().create_future()
        if self.connection.ended.done():
            reply.set_exception(BrokerError(self.connection.ended.result()))
        else:
            self.replies.append(reply)
            if method:
                self.send(method)
        return reply

    async def call(self, method: m.Method | None, expected: type[Reply]) -> Reply:
        reply = await self.request(method)
        if not isinstance(reply, expected):
            raise BrokerError(f"expected {expected.name}, and got {reply.name}")
        return reply

    async def close(self) -> None:
        await self.request(m.ChannelClose(200, ""))
        del self.connection.channels[self.number]


class Connection(asyncio.Protocol):
    def __init__(self) -> None:
        self.channels = {0: Channel(self, 0)}
        self.ended: asyncio.Future[str] = asyncio.get_running_loop().create_future()  # With the reason.
        self.server_properties: dict[str, object] = {}
        self.is_writable = True
        self.on_writable: list[Callable[[], None]] = []
        self._rest = b""

    async def channel(self) -> Channel:
        number = max(self.channels) + 1
        channel = self.channels[number] = Channel(self, number)
        await channel.call(m.ChannelOpen(), m.ChannelOpenOk)
        return channel

    async def close(self) -> None:
        if not self.ended.done():
            await self.channels[0].request(m.ConnectionClose(200, ""))
        self._transport.abort()

    def write(self, frames: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(frames)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._end("the broker closed the connection")

    def pause_writing(self) -> None:
        self.is_writable = False

    def resume_writing(self) -> None:
        self.is_writable = True
        for resume in self.on_writable:
            resume()

    def _end(self, reason: str) -> None:
        if not self.ended.done():
            self.ended.set_result(reason)
        for channel in self.channels.values():
            while channel.replies:
                if not (reply := channel.replies.popleft()).done():
                    reply.set_exception(BrokerError(reason))

    def data_received(self, data: bytes) -> None:
        data = self._rest + data
        at, length, channels, read_head = 0, len(data), self.channels, HEAD.unpack_from
        while at + HEAD_BYTES < length:
            kind, number, size = read_head(data, at)
            start = at + HEAD_BYTES
            end = start + size
            if end >= length:
                break
            at, channel = end + 1, channels[number]
            if kind == CONTENT_BODY:
                channel.missing_bytes -= size
                body = data[start:end]
                if channel.missing_bytes or channel.pieces:
                    channel.pieces.append(body)
                    if channel.missing_bytes:
                        continue
                    body, channel.pieces = b"".join(channel.pieces), []
                channel.messages.append((*channel.arriving, channel.properties, body))
            elif kind == CONTENT_HEADER:
                (channel.missing_bytes,) = _BODY_SIZE.unpack_from(data, start)
                channel.properties = data[start + _BODY_SIZE.size : end]
            elif kind == METHOD and data.startswith(m.BasicDeliver.wire_id, start):
                tag_at = start + 5 + data[start + 4]
                channel.arriving = _TAG.unpack_from(data, tag_at)[0], data[tag_at + 8] == 1
            elif kind == METHOD and data.startswith(m.BasicAck.wire_id, start):
                channel.on_confirm(_TAG.unpack_from(data, start + 4)[0], data[start + 12] == 1, True)
            elif kind == METHOD:
                self._method_received(channel, m.decode_method(data[start:end]))
        self._rest = data[at:]
        for channel in [channel for channel in channels.values() if channel.messages]:
            messages, channel.messages = channel.messages, []
            channel.on_messages(messages)

    def _method_received(self, channel: Channel, method: m.Method) -> None:
        if isinstance(method, m.ConnectionClose | m.ChannelClose):
            self._end(method.reply_text)
            self._transport.abort()
        elif isinstance(method, m.BasicNack):
            channel.on_confirm(method.delivery_tag, method.multiple, False)
        elif channel.replies and not isinstance(method, m.ConnectionBlocked | m.ConnectionUnblocked | m.BasicCancel):
            if isinstance(method, m.BasicGetOk):
                channel.arriving = method.delivery_tag, method.redelivered
            if not (reply := channel.replies.popleft()).done():
                reply.set_result(method)


async def open_socket(make: Callable[[], Made], url: str, ca_file: str | None) -> tuple[Made, bytes, str]:
    """Also gives the URL's login, as SASL PLAIN has it, and its vhost."""
    place = urlsplit(url)
    if place.scheme not in ("amqp", "amqps"):
        raise BrokerError("the URL must start with amqp:// or amqps://")
    tls = ssl.create_default_context(cafile=ca_file) if place.scheme == "amqps" else None
    host, port = place.hostname or "127.0.0.1", place.port or (5671 if tls else 5672)
    try:
        _, connection = await asyncio.get_running_loop().create_connection(make, host, port, ssl=tls)
    except OSError as error:
        raise BrokerError(f"cannot connect to {host}:{port}: {error}") from None
    login = f"\0{unquote(place.username or 'guest')}\0{unquote(place.password or 'guest')}".encode()
    return connection, login, unquote(place.path[1:]) or "/"


async def connect(url: str, ca_file: str | None = None) -> Connection:
    connection, login, vhost = await open_socket(Connection, url, ca_file)
    control = connection.channels[0]
    connection.write(PROTOCOL_HEADER)
    connection.server_properties.update((await control.call(None, m.ConnectionStart)).server_properties)
    start_ok = m.ConnectionStartOk(
        {"product": "leveret bench", "capabilities": {"authentication_failure_close": True}}, "PLAIN", login, "en_US"
    )
    offer = await control.call(start_ok, m.ConnectionTune)
    control.send(m.ConnectionTuneOk(offer.channel_max, FRAME_MAX, 0))
    await control.call(m.ConnectionOpen(vhost), m.ConnectionOpenOk)
    return connection
