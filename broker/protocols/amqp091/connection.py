"""One AMQP 0-9-1 connection: its handshake, its channels and its end."""

from collections.abc import Callable, Coroutine
from enum import Enum, auto
from typing import Any

from leveret.broker.catalog.model import User
from leveret.broker.message.batch import Burst
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.message.tables import to_text
from leveret.broker.protocols.amqp091 import handshake
from leveret.broker.protocols.amqp091.channel import AmqpChannel, Cause, ids_of
from leveret.broker.protocols.amqp091.codec import methods as m
from leveret.broker.protocols.amqp091.codec.errors import AmqpError, ReplyCode
from leveret.broker.protocols.amqp091.codec.reader import FrameReader
from leveret.broker.protocols.amqp091.codec.writer import HEARTBEAT_FRAME, PROTOCOL_HEADER
from leveret.broker.protocols.amqp091.handshake import has_capability
from leveret.broker.protocols.connection import Connection, ServerContext


class State(Enum):
    HEADER = auto()
    START = auto()
    WAITING = auto()  # For the node, in the middle of the handshake.
    TUNE = auto()
    OPEN = auto()
    RUNNING = auto()
    FINISHING = auto()  # The client has left or asked to; what it sent is still taking effect.
    CLOSING = auto()  # The client has been told to leave.


class AmqpConnection(Connection):
    def __init__(self, server: ServerContext, successor: Callable[[ServerContext], Connection] | None = None) -> None:
        """`successor` makes a connection for a client that turns out to speak AMQP 1.0."""
        super().__init__(server, "AMQP 0-9-1")
        self.state = State.HEADER
        self.tuning = m.ConnectionTuneOk(0, 0, 0)
        self._channels: dict[int, AmqpChannel] = {}
        # Nothing is kept for a client until it has logged in.
        self._reader = FrameReader(self, max_message_bytes=0, channel_max=1)
        self._header = b""
        self._successor = successor
        self._user: User | None = None
        self._early: list[m.Method] = []
        self._is_renewing = False

    def details(self) -> dict[str, object]:
        return {"channel_max": self.tuning.channel_max, "frame_max": self.tuning.frame_max}

    def feed(self, data: bytes) -> None:
        self._reader.feed(self._after_header(data) if self.state is State.HEADER else data)

    def unfinished(self) -> tuple[int, int]:
        return self._reader.unfinished()

    def send_heartbeat(self) -> None:
        self.socket.send(HEARTBEAT_FRAME)

    def _send(self, method: m.Method) -> None:
        self.socket.send(m.method_frame(0, method))

    # The handshake

    def _after_header(self, data: bytes) -> bytes:
        missing = len(PROTOCOL_HEADER) - len(self._header)
        self._header += data[:missing]
        if self._header in handshake.ACCEPTED_HEADERS:
            self.state = State.START
            self._send(
                handshake.greeting(
                    self._node.catalog.cluster_name, self._node.view.cluster_id, self.certified_name is not None
                )
            )
        elif self._successor and self._header in handshake.AMQP_1_0_HEADERS:
            self._hand_over(self._successor(self._server), self._header + data[missing:])
            return b""
        elif len(self._header) == len(PROTOCOL_HEADER):
            self.socket.send(PROTOCOL_HEADER)
            self.hang_up()
        return data[missing:]

    def _hand_over(self, successor: Connection, received: bytes) -> None:
        del self._server.connections[self]
        self.set_ticking(False)  # Or its time for a handshake would run out, on the socket that it has handed over.
        self.socket.transport.set_protocol(successor)
        successor.connection_made(self.socket.transport)
        successor.data_received(received)

    def _handshake(self, method: m.Method) -> None:
        match self.state, method:
            case State.START, m.ConnectionStartOk() as start_ok:
                self.properties, self.mechanism = start_ok.client_properties, start_ok.mechanism
                self._wait_for(self._log_in(*handshake.credentials(start_ok, self.certified_name)), m.ConnectionStartOk)
            case State.WAITING, _ if len(self._early) < 2:  # Some clients do not wait for the offer.
                self._early.append(method)
            case State.TUNE, m.ConnectionTuneOk() as tune_ok:
                handshake.check_tuning(tune_ok)
                self.state, self.tuning, self._reader.frame_max = State.OPEN, tune_ok, tune_ok.frame_max
                self.heartbeat_seconds = float(tune_ok.heartbeat)
            case State.OPEN, m.ConnectionOpen() as request:
                self._wait_for(self._open(request.virtual_host), m.ConnectionOpen)
            case _:
                raise self._out_of_place()

    def _out_of_place(self) -> AmqpError:
        return AmqpError(ReplyCode.CHANNEL_ERROR, f"unexpected method in connection state {self.state.name.lower()}")

    def _wait_for(self, step: Coroutine[Any, Any, None], cause: Cause) -> None:
        async def run() -> None:
            try:
                await step
            except BrokerError as error:
                self.fail_for(error, cause)
            early, self._early = self._early, []
            for method in early:
                self.method_received(0, method)

        self.state = State.WAITING
        self._node.background.start(run())

    async def _log_in(self, name: str, password: str | None) -> None:
        self._user = await self.log_in(name, password)
        if self.state is not State.WAITING:
            return
        if self._user:
            self.state = State.TUNE
            self._send(handshake.offer(self._server.heartbeat_seconds))
            return
        if has_capability(self.properties, "authentication_failure_close"):
            detail = f"Login was refused using authentication mechanism {self.mechanism}{self.login_advice(name)}."
            self._send(m.ConnectionClose(403, AmqpError(ReplyCode.ACCESS_REFUSED, detail).reply_text))
        self.hang_up()

    async def _open(self, vhost: str) -> None:
        assert self._user is not None
        if session := await self.open_session(self._user, vhost):
            if has_capability(self.properties, "connection.blocked"):
                session.on_blocked = self._tell_blocked
            self.state, self._reader.channel_max = State.RUNNING, self.tuning.channel_max
            self._reader.max_message_bytes = self._server.sessions.max_message_bytes
            self._send(m.ConnectionOpenOk())

    def _tell_blocked(self, reason: str | None) -> None:
        self._send(m.ConnectionBlocked(reason) if reason else m.ConnectionUnblocked())

    # Frames

    def method_received(self, channel: int, method: m.Method) -> None:
        try:
            if channel == 0:
                self._connection_method(method)
            elif isinstance(method, m.ChannelOpen) and channel not in self._channels and self.state is State.RUNNING:
                self._open_channel(channel)
            elif isinstance(method, m.ChannelCloseOk) and channel not in self._channels:
                return  # The closes crossed.
            elif target := self._channel(channel, type(method)):
                target.method_received(method)
        except BrokerError as error:
            self.fail_for(error, type(method))

    def published(self, channel: int, bursts: list[Burst]) -> None:
        if target := self._channel(channel, m.BasicPublish):
            target.published(bursts)

    def acked(self, channel: int, first_tag: int, last_tag: int) -> None:
        if target := self._channel(channel, m.BasicAck):
            target.acked(first_tag, last_tag)

    def channel_failed(self, channel: int, error: AmqpError) -> None:
        if target := self._channel(channel, m.BasicPublish):
            target.refuse(error)

    def _channel(self, number: int, cause: Cause) -> AmqpChannel | None:
        if self.state is not State.RUNNING:
            self.fail_for(self._out_of_place(), cause)
        elif number not in self._channels:
            self.fail_for(AmqpError(ReplyCode.CHANNEL_ERROR, "expected 'channel.open'"), cause)
        else:
            return self._channels[number]
        return None

    def _connection_method(self, method: m.Method) -> None:
        if isinstance(method, m.ConnectionClose) and self.state is State.RUNNING:
            self._finish()
        elif isinstance(method, m.ConnectionClose):
            self._send(m.ConnectionCloseOk())
            self.hang_up()
        elif isinstance(method, m.ConnectionCloseOk) and self.state is State.CLOSING:
            self.hang_up()
        elif isinstance(method, m.ConnectionUpdateSecret) and self.state is State.RUNNING:
            self._update_secret(to_text(method.new_secret))
        else:
            self._handshake(method)

    def _update_secret(self, secret: str) -> None:
        if self._is_renewing:
            raise AmqpError(ReplyCode.COMMAND_INVALID, "the last connection.update-secret is not answered yet")
        if self.has_token:
            self._is_renewing = True
            self._node.background.start(self._renew(secret))
        else:
            self._send(m.ConnectionUpdateSecretOk())

    async def _renew(self, token: str) -> None:
        try:
            await self.renew_login(token)
        except BrokerError as error:
            refusal = error if error.kind is ErrorKind.UNAVAILABLE else BrokerError(ErrorKind.NOT_ALLOWED, error.detail)
            if self.state is State.RUNNING:
                self.fail_for(refusal, m.ConnectionUpdateSecret)
        self._is_renewing = False
        if self.state is State.RUNNING:
            self._send(m.ConnectionUpdateSecretOk())

    def _open_channel(self, number: int) -> None:
        assert self.session is not None
        if len(self._channels) >= self.tuning.channel_max:
            detail = f"number of channels opened ({len(self._channels)}) has reached the negotiated channel_max"
            raise AmqpError(ReplyCode.NOT_ALLOWED, f"{detail} ({self.tuning.channel_max})")
        self._channels[number] = AmqpChannel(self, self.session, number, self.tuning.frame_max)
        self._channels[number].open()

    def channel_closed(self, number: int) -> None:
        self._channels.pop(number, None)

    # Ending

    def connection_lost(self, exc: Exception | None) -> None:
        self._reader.stop()
        self.state = State.CLOSING
        super().connection_lost(exc)

    def hang_up(self) -> None:
        self._reader.stop()
        self.state = State.CLOSING
        super().hang_up()

    def _finish(self) -> None:
        self.state = State.FINISHING
        self._reader.stop()  # A stray frame must not undo what was sent before.
        if finishing := self.finish():
            finishing.add_done_callback(self._say_farewell)

    def _say_farewell(self, _: object) -> None:
        if self.state is State.FINISHING:
            self._send(m.ConnectionCloseOk())
            self.hang_up()

    def fail(self, error: BrokerError) -> None:
        self.fail_for(error, None)

    def fail_for(self, error: BrokerError, cause: Cause) -> None:
        refusal, state = AmqpError.of(error), self.state
        is_forced = error.kind is ErrorKind.UNAVAILABLE
        if state in (State.FINISHING, State.CLOSING):
            for channel in self._channels.values():
                channel.abort(is_forced)
            if state is State.CLOSING or not is_forced:
                return
        self.abort_session(refusal)
        if state is State.HEADER:
            self.hang_up()
            return
        self.state, self._reader.max_message_bytes = State.CLOSING, 0
        self._send(m.ConnectionClose(refusal.code, refusal.reply_text, *ids_of(cause)))
        if self._reader.is_stopped:  # Its close-ok could not be recognised.
            self._ticks_left = 1
