"""One connection of the stream protocol: its handshake, its heartbeats and its end."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from leveret.broker.catalog.model import User
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.message.tables import to_text
from leveret.broker.protocols.connection import Connection, ServerContext
from leveret.broker.protocols.identity import compatible_properties
from leveret.broker.protocols.stream import wire as w
from leveret.broker.protocols.stream.addresses import Addresses, Advertised, Endpoint
from leveret.broker.protocols.stream.channel import StreamChannel
from leveret.broker.protocols.stream.reader import Frame, FrameReader
from leveret.broker.protocols.stream.wire import FRAME_BYTES_MAX, RESPONSE, Code, Key, StreamError


def serve_streams(server: ServerContext, own: Advertised) -> Callable[[], Connection]:
    """What it returns makes a connection."""

    def drop_deleted() -> None:
        for connection in list(server.connections):
            if isinstance(connection, StreamConnection) and connection.channel:
                connection.channel.drop_deleted()

    server.sessions.node.on_stream_deleted = drop_deleted
    return partial(StreamConnection, server, Addresses(server.sessions.node, own))


class StreamConnection(Connection):
    def __init__(self, server: ServerContext, addresses: Addresses) -> None:
        super().__init__(server, "stream")
        self.channel: StreamChannel | None = None
        self._addresses = addresses
        self._reader = FrameReader()
        self._user: User | None = None
        self._frame_max = FRAME_BYTES_MAX
        self._is_waiting = False  # For a step of the handshake.
        self._is_deaf = False  # After bytes that could not be read.
        self._has_ended = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.is_tls = transport.get_extra_info("sslcontext") is not None
        self.endpoint = self._addresses.own.of(self.is_tls) or Endpoint(*self.local)

    def details(self) -> dict[str, object]:
        return {"frame_max": self._frame_max}

    def feed(self, data: bytes) -> None:
        if self._is_closing or self._is_deaf:
            return
        reader = self._reader
        reader.feed(data)
        try:
            while reader.frames and not (self._is_waiting or self._is_closing):
                self._receive(reader.frames.popleft())
            if reader.problem and not (self._is_waiting or self._is_closing):
                raise reader.problem
        except BrokerError as error:
            if self.channel is None:
                raise
            self._is_deaf = True
            self.channel.refuse(error)
        if self.channel:
            self.channel.publishers.flush()

    def _receive(self, frame: Frame) -> None:
        if frame.key == Key.CLOSE:
            self._close(frame.u32())
        elif frame.key == Key.HEARTBEAT:
            pass
        elif self.channel:
            self.channel.receive(frame)
        else:
            self._handshake(frame)

    def unfinished(self) -> tuple[int, int]:
        return (0, 0) if self._is_closing or self._is_deaf else self._reader.unfinished()

    def send_heartbeat(self) -> None:
        self.socket.send(w.frame(Key.HEARTBEAT))

    def tick(self) -> None:
        super().tick()
        if self.channel and self.session:
            try:
                self.channel.activator.tick()
            except BrokerError as error:
                self.fail(error)

    # The handshake

    def _handshake(self, frame: Frame) -> None:
        key, user = frame.key if frame.version == 1 else 0, self._user
        if key == Key.PEER_PROPERTIES:
            correlation_id, self.properties = frame.u32(), dict(frame.string_map())
            self.socket.send(w.response(key, correlation_id, Code.OK, w.string_map(compatible_properties(self._node))))
        elif key == Key.SASL_HANDSHAKE:
            self.socket.send(w.response(key, frame.u32(), Code.OK, w.strings(self._mechanisms)))
        elif key == Key.SASL_AUTHENTICATE and user is None:
            self._wait_for(key, frame.u32(), self._log_in(frame.string(), frame.octets()))
        elif key in (Key.TUNE, Key.TUNE | RESPONSE) and user:
            self._frame_max = min(frame.u32() or FRAME_BYTES_MAX, FRAME_BYTES_MAX)
            self.heartbeat_seconds = float(frame.u32())
        elif key == Key.OPEN and user:
            self._wait_for(key, frame.u32(), self._open(user, frame.string()))
        else:
            raise w.malformed(f"the command {frame.key:#06x} of version {frame.version} has no place in the handshake")

    @property
    def _mechanisms(self) -> list[str]:
        return ["PLAIN", "ANONYMOUS"] + ["EXTERNAL"] * (self.certified_name is not None)

    def _wait_for(self, key: int, correlation_id: int, step: Coroutine[Any, Any, bytes]) -> None:
        """Clients may send on without waiting for answers."""

        async def run() -> None:
            try:
                fields = await step
            except BrokerError as error:
                code = error.code if isinstance(error, StreamError) else Code.VHOST_REFUSED
                self._end(error, w.response(key, correlation_id, code))
            except Exception:
                self.crashed()
            else:
                if not self._is_closing:
                    self.socket.send(w.response(key, correlation_id, Code.OK, fields))
                    if key == Key.SASL_AUTHENTICATE:
                        self.socket.send(
                            w.frame(Key.TUNE, w.u32(FRAME_BYTES_MAX), w.u32(self._server.heartbeat_seconds))
                        )
                    self._is_waiting = False
                    self.socket.pause(False)
                    self.data_received(b"")

        self._is_waiting = True
        self.socket.pause(True)
        self._node.background.start(run())

    def _credentials(self, mechanism: str, response: bytes) -> tuple[str, str | None]:
        fields = to_text(response).split("\0")
        if mechanism not in self._mechanisms:
            raise StreamError(Code.UNKNOWN_MECHANISM, f"the mechanisms are {', '.join(self._mechanisms)}")
        if mechanism == "ANONYMOUS":
            return "guest", "guest"
        if mechanism == "EXTERNAL":
            return self.certified_name or "", None
        if len(fields) != 3:
            raise StreamError(Code.SASL_ERROR, "malformed response for mechanism PLAIN")
        return fields[1], fields[2]

    async def _verified(self, name: str, password: str | None) -> User:
        user = await self.log_in(name, password)
        if user is None:
            raise StreamError(Code.LOGIN_REFUSED, "the login is refused")
        return user

    async def _log_in(self, mechanism: str, response: bytes) -> bytes:
        self._user, self.mechanism = await self._verified(*self._credentials(mechanism, response)), mechanism
        return b""

    async def log_in_again(self, request: Frame) -> bytes:
        """With a new token or password."""
        mechanism, response = request.string(), request.octets()
        if mechanism != self.mechanism:
            raise StreamError(Code.OTHER_MECHANISM, f"the connection has logged in by {self.mechanism}")
        name, secret = self._credentials(mechanism, response)
        if self.has_token:
            try:
                await self.renew_login(secret or "")
            except BrokerError as error:
                raise StreamError(Code.LOGIN_REFUSED, error.detail) from None
        elif self._user and (await self._verified(name, secret)).name != self._user.name:
            raise StreamError(Code.OTHER_USER, f"the connection belongs to user '{self._user.name}'")
        return b""

    async def _open(self, user: User, vhost: str) -> bytes:
        self._node.catalog_replica.require_level(2, "the stream protocol")
        if session := await self.open_session(user, vhost):
            self.channel = StreamChannel(self, session, self._addresses, self._server.sessions.max_message_bytes)
            self._reader.frame_max = self._frame_max
        return w.string_map({"advertised_host": self.endpoint.host, "advertised_port": str(self.endpoint.port)})

    # Ending

    def _close(self, correlation_id: int) -> None:
        def say_farewell(_: object = None) -> None:
            if not self._has_ended:
                self._has_ended = True
                self.socket.send(w.response(Key.CLOSE, correlation_id, Code.OK))
                self.part()

        if self.channel:
            self.channel.publishers.flush()
        if finishing := self.finish():
            finishing.add_done_callback(say_farewell)
        else:
            say_farewell()

    def fail(self, error: BrokerError) -> None:
        """RabbitMQ sends a close only for a bad frame, and its client for Node.js crashes on one."""
        code = w.code_of(error)
        is_told = code in (Code.UNKNOWN_FRAME, Code.FRAME_TOO_LARGE)
        self._end(error, w.frame(Key.CLOSE, w.u32(1), w.u16(code), w.string(error.detail)) if is_told else b"")

    def _end(self, error: BrokerError, last_frame: bytes) -> None:
        if not self._has_ended:
            self._has_ended = True
            self.abort_session(error)
            if self.channel:
                self.channel.abort(error.kind is ErrorKind.UNAVAILABLE)  # Even if it was finishing.
            self.socket.send(last_frame)
            self.part()
