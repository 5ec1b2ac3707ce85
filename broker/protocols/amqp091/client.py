"""An AMQP client that does as little as it can for each message."""

import asyncio
import ssl
import struct
from collections import deque
from collections.abc import Callable
from typing import Final, TypeVar, cast
from urllib.parse import parse_qsl, unquote, urlsplit

from leveret.broker.message.batch import MessageBatch
from leveret.broker.message.properties import Properties, encode_properties, encode_route
from leveret.broker.message.tables import Table
from leveret.broker.protocols.amqp091.codec import methods as m
from leveret.broker.protocols.amqp091.codec.frames import (
    CONTENT_BODY,
    CONTENT_HEADER,
    HEAD,
    HEAD_BYTES,
    HEARTBEAT,
    METHOD,
)
from leveret.broker.protocols.amqp091.codec.writer import HEARTBEAT_FRAME, PROTOCOL_HEADER, content_frames

FRAME_MAX: Final = 131072
SILENT_TICKS_MAX: Final = 4  # Of half a heartbeat each.
CAPABILITIES: Final[Table] = dict.fromkeys(
    ("authentication_failure_close", "basic.nack", "connection.blocked", "consumer_cancel_notify"), True
)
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
        # In place of `on_messages`, for who needs routes too. It is told the first tag.
        self.on_batch: Callable[[int, MessageBatch], None] | None = None
        self.on_notice: Callable[[m.BasicReturn | m.BasicCancel], None] = lambda _: None
        self.on_oversize: Callable[[int], None] = lambda _: None
        self.is_skipping = False  # All messages, since one that was too large.
        self.fails_alone = False  # Otherwise a refusal on it ends the connection.
        self.replies: deque[asyncio.Future[m.Method]] = deque()
        self.messages: list[Message] = []
        self.arriving: tuple[int, bool] = 0, False
        self.route = b""  # Empty for a message that is returned.
        self.parts: list[bytes] = []
        self.last_tag = 0  # Of those in `parts`, or handed over from there.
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

    def arrived(self, body: bytes) -> None:
        if self.on_batch is None:
            self.messages.append((*self.arriving, self.properties, body))
        elif self.route and not self.is_skipping:
            self.parts += self.route, self.properties, body
            self.last_tag = self.arriving[0]

    def skip_rest(self) -> None:
        """The connection stays, so that they can be given back without counting as failed."""
        if not self.is_skipping:
            self.is_skipping = True
            self.on_oversize(self.missing_bytes)

    def hand_over(self) -> None:
        if self.on_batch:
            batch, self.parts = MessageBatch(self.parts), []
            self.on_batch(self.last_tag - batch.count + 1, batch)
        else:
            messages, self.messages = self.messages, []
            self.on_messages(messages)

    def fail(self, reason: str) -> None:
        while self.replies:
            if not (reply := self.replies.popleft()).done():
                reply.set_exception(BrokerError(reason))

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
        self.frame_max = FRAME_MAX
        self.max_message_bytes = 1 << 40
        self.is_blocked = False
        self._rest = b""
        self._silent_ticks = 0
        self._is_paused = False

    async def channel(self) -> Channel:
        number = max(self.channels) + 1
        channel = self.channels[number] = Channel(self, number)
        await channel.call(m.ChannelOpen(), m.ChannelOpenOk)
        return channel

    async def close(self) -> None:
        if not self.ended.done():
            await self.channels[0].request(m.ConnectionClose(200, ""))
        self._transport.abort()

    def abort(self, reason: str) -> None:
        self._end(reason)
        self._transport.abort()

    def pause(self, is_paused: bool) -> None:
        """Stops reading."""
        if is_paused != self._is_paused and not self._transport.is_closing():
            self._is_paused = is_paused
            (self._transport.pause_reading if is_paused else self._transport.resume_reading)()

    def keep_alive(self, heartbeat: float) -> None:
        # A broker that blocks a connection may stop its heartbeats.
        self._silent_ticks = 0 if self._is_paused or self.is_blocked else self._silent_ticks + 1
        if self._silent_ticks > SILENT_TICKS_MAX:
            self.abort("the broker has missed its heartbeats")
        if not self.ended.done():
            self.write(HEARTBEAT_FRAME)
            self.ended.get_loop().call_later(heartbeat / 2, self.keep_alive, heartbeat)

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
            channel.fail(reason)

    def data_received(self, data: bytes) -> None:
        data, self._silent_ticks = self._rest + data, 0
        at, length, channels, read_head = 0, len(data), self.channels, HEAD.unpack_from
        while at + HEAD_BYTES < length:
            kind, number, size = read_head(data, at)
            start = at + HEAD_BYTES
            end = start + size
            if end >= length:
                if size > FRAME_MAX:
                    return self.abort("it does not speak AMQP 0-9-1 on that port")
                break
            at, channel = end + 1, channels[number]
            if kind == CONTENT_BODY:
                channel.missing_bytes -= size
                body = data[start:end]
                if channel.missing_bytes or channel.pieces:
                    channel.pieces.append(b"" if channel.is_skipping else body)
                    if channel.missing_bytes > 0:
                        continue
                    body, channel.pieces = b"".join(channel.pieces), []
                channel.arrived(body)
            elif kind == CONTENT_HEADER:
                (channel.missing_bytes,) = _BODY_SIZE.unpack_from(data, start)
                channel.properties = data[start + _BODY_SIZE.size : end]
                if not channel.missing_bytes:
                    channel.arrived(b"")
                elif channel.missing_bytes > self.max_message_bytes:
                    channel.skip_rest()
            elif kind == METHOD and data.startswith(m.BasicDeliver.wire_id, start):
                tag_at = start + 5 + data[start + 4]
                channel.arriving = _TAG.unpack_from(data, tag_at)[0], data[tag_at + 8] == 1
                channel.route = data[tag_at + 9 : end]
            elif kind == METHOD and data.startswith(m.BasicAck.wire_id, start):
                channel.on_confirm(_TAG.unpack_from(data, start + 4)[0], data[start + 12] == 1, True)
            elif kind == METHOD:
                self._method_received(channel, m.decode_method(data[start:end]))
            elif kind != HEARTBEAT:
                return self.abort("it does not speak AMQP 0-9-1 on that port")
        self._rest = data[at:]
        for channel in [channel for channel in channels.values() if channel.messages or channel.parts]:
            channel.hand_over()
        return None

    def _method_received(self, channel: Channel, method: m.Method) -> None:
        if isinstance(method, m.ChannelClose) and channel.fails_alone:
            channel.send(m.ChannelCloseOk())
            del self.channels[channel.number]
            channel.fail(method.reply_text)
        elif isinstance(method, m.ConnectionClose | m.ChannelClose):
            self.abort(method.reply_text)
        elif isinstance(method, m.BasicNack):
            channel.on_confirm(method.delivery_tag, method.multiple, False)
        elif isinstance(method, m.ConnectionBlocked | m.ConnectionUnblocked):
            self.is_blocked = isinstance(method, m.ConnectionBlocked)
        elif isinstance(method, m.BasicReturn | m.BasicCancel):
            channel.route = b""
            channel.on_notice(method)
        elif channel.replies:
            if isinstance(method, m.BasicGetOk):
                channel.arriving = method.delivery_tag, method.redelivered
                channel.route = encode_route(method.exchange, method.routing_key)
            if not (reply := channel.replies.popleft()).done():
                reply.set_result(method)


def _tls_context(options: dict[str, str], ca_file: str | None) -> ssl.SSLContext:
    """The options are named as in RabbitMQ's URIs."""
    context = ssl.create_default_context(cafile=options.get("cacertfile", ca_file))
    if "certfile" in options:
        context.load_cert_chain(options["certfile"], options.get("keyfile"), options.get("password", ""))
    is_trusting = options.get("verify") == "verify_none"
    context.check_hostname = not is_trusting and options.get("server_name_indication") != "disable"
    if is_trusting:
        context.verify_mode = ssl.CERT_NONE
    return context


async def open_socket(make: Callable[[], Made], url: str, ca_file: str | None) -> tuple[Made, bytes, str]:
    """Also gives the URL's login, as SASL PLAIN has it, and its vhost."""
    place = urlsplit(url)
    if place.scheme not in ("amqp", "amqps"):
        raise BrokerError("the URL must start with amqp:// or amqps://")
    options, is_secure = dict(parse_qsl(place.query)), place.scheme == "amqps"
    host, port = place.hostname or "127.0.0.1", place.port or (5671 if is_secure else 5672)
    try:
        tls = await asyncio.to_thread(_tls_context, options, ca_file) if is_secure else None
    except OSError as error:
        raise BrokerError(f"cannot load the files for TLS: {error}") from None
    try:
        name = options.get("server_name_indication", host) if tls and tls.check_hostname else None
        loop = asyncio.get_running_loop()
        _, connection = await loop.create_connection(make, host, port, ssl=tls, server_hostname=name)
    except (OSError, UnicodeError) as error:
        raise BrokerError(f"cannot connect to {host}:{port}: {error}") from None
    login = f"\0{unquote(place.username or 'guest')}\0{unquote(place.password or 'guest')}".encode()
    return connection, login, unquote(place.path[1:]) or "/"


async def connect(url: str, ca_file: str | None = None, name: str = "leveret bench", heartbeat: int = 0) -> Connection:
    connection, login, vhost = await open_socket(Connection, url, ca_file)
    control, options = connection.channels[0], dict(parse_qsl(urlsplit(url).query))
    heartbeat = min(int(options.get("heartbeat", heartbeat)), 0xFFFF)
    mechanism = "EXTERNAL" if options.get("auth_mechanism", "").lower() == "external" else "PLAIN"
    try:
        connection.write(PROTOCOL_HEADER)
        connection.server_properties.update((await control.call(None, m.ConnectionStart)).server_properties)
        properties: Table = {"product": "Leveret", "connection_name": name, "capabilities": CAPABILITIES}
        start_ok = m.ConnectionStartOk(properties, mechanism, login if mechanism == "PLAIN" else b"", "en_US")
        offer = await control.call(start_ok, m.ConnectionTune)
        connection.frame_max = min(offer.frame_max or FRAME_MAX, FRAME_MAX)
        control.send(m.ConnectionTuneOk(offer.channel_max, connection.frame_max, heartbeat))
        await control.call(m.ConnectionOpen(vhost), m.ConnectionOpenOk)
    except BaseException:
        connection.abort("it was given up")
        raise
    if heartbeat:
        connection.keep_alive(heartbeat)
    return connection
