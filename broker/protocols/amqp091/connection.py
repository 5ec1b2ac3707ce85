"""One client connection: its handshake, its channels and its end."""

import asyncio
import logging
from collections.abc import Coroutine
from enum import Enum, auto
from functools import partial
from ipaddress import ip_address
from typing import Any, Final, Protocol, cast

from leveret.broker.auth.logins import Logins
from leveret.broker.catalog.model import User
from leveret.broker.client.queue_client import LEADER_TIMEOUT_SECONDS
from leveret.broker.cluster.node import Node
from leveret.broker.message.errors import BrokerError
from leveret.broker.message.tables import Table
from leveret.broker.protocols.amqp091 import handshake
from leveret.broker.protocols.amqp091.channel import Cause, Channel
from leveret.broker.protocols.amqp091.client import Client, has_capability
from leveret.broker.protocols.amqp091.codec import methods as m
from leveret.broker.protocols.amqp091.codec.errors import AmqpError, ReplyCode
from leveret.broker.protocols.amqp091.codec.reader import Burst, FrameReader
from leveret.broker.protocols.amqp091.codec.writer import HEARTBEAT_FRAME, PROTOCOL_HEADER
from leveret.broker.protocols.client_socket import ClientSocket
from leveret.broker.schema import queue_pb2 as pb
from leveret.broker.session.limits import CHANNELS, Limits
from leveret.broker.session.operations import let_dead_letters_leave
from leveret.broker.session.replies import Replies

logger = logging.getLogger(__name__)

TICK_SECONDS: Final = 0.5
HANDSHAKE_SECONDS: Final = 10
CLOSE_SECONDS: Final = 5  # For a close-ok, or for the client to read its last bytes.


class State(Enum):
    HEADER = auto()
    START = auto()
    WAITING = auto()  # For the node, in the middle of the handshake.
    TUNE = auto()
    OPEN = auto()
    RUNNING = auto()
    FINISHING = auto()  # The client has left or asked to; what it sent is still taking effect.
    CLOSING = auto()  # The client has been told to leave.


class Reception(Protocol):
    """What all of a node's connections share."""

    node: Node
    logins: Logins
    limits: Limits
    replies: Replies
    connections: "dict[Connection, None]"
    max_message_bytes: int
    consumer_timeout_ms: int | None
    alarm: str | None

    async def admit(self, user: User, vhost: str) -> None: ...

    def retire(self, channel: Channel) -> None: ...


class Connection(asyncio.Protocol):
    socket: ClientSocket

    def __init__(self, reception: Reception) -> None:
        self.state = State.HEADER
        self.client: Client | None = None
        self.channels: dict[int, Channel] = {}
        self.properties: Table = {}
        self.tuning = m.ConnectionTuneOk(0, 0, 0)
        self.mechanism = ""
        self.is_blocked = False
        self.received_bytes = 0
        self._reception = reception
        self._node = reception.node
        # Nothing is kept for a client until it has logged in.
        self._reader = FrameReader(self, max_message_bytes=0, channel_max=1)
        self._header = b""
        self._user: User | None = None
        self._early: list[m.Method] = []
        self._ticks_left: float | None = HANDSHAKE_SECONDS / TICK_SECONDS
        self._seen_bytes = (0, 0)
        self._ticks_unheard = self._ticks_unspoken = 0

    # The socket

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.socket = ClientSocket(cast(asyncio.Transport, transport), self._node.turn)
        self.peer: tuple[str, int] = (transport.get_extra_info("peername") or ("0.0.0.0", 0))[:2]
        self.local: tuple[str, int] = (transport.get_extra_info("sockname") or ("0.0.0.0", 0))[:2]
        self._certified_name = handshake.certified_name(transport.get_extra_info("peercert"))
        self.name = "{}:{} -> {}:{}".format(*self.peer, *self.local)
        self.connected_at_ms = self._node.host.wall_time_ms()
        self._reception.connections[self] = None

    def data_received(self, data: bytes) -> None:
        self.received_bytes += len(data)
        try:
            self._reader.feed(self._after_header(data) if self.state is State.HEADER else data)
        except BrokerError as error:
            self.fail(error)
        except Exception:
            self.crashed()

    def pause_writing(self) -> None:
        self.socket.stuck()

    def resume_writing(self) -> None:
        self.socket.unstuck()

    def connection_lost(self, exc: Exception | None) -> None:
        del self._reception.connections[self]
        self._reader.stop()
        self.socket.lost()
        if self.state is State.RUNNING:
            self._finish(None)
        elif self.state is not State.FINISHING:
            self.state = State.CLOSING

    def _send(self, method: m.Method) -> None:
        self.socket.send(m.method_frame(0, method))

    def _hang_up(self) -> None:
        self._reader.stop()
        self.state, self._ticks_left = State.CLOSING, CLOSE_SECONDS / TICK_SECONDS
        self.socket.flush()
        self.socket.transport.close()

    def tick(self) -> None:
        """Time is counted in ticks, so that a stall of the node is not held against its clients."""
        if self._ticks_left is not None:
            self._ticks_left -= 1
            if self._ticks_left < 0:
                self.socket.transport.abort()
        elif self.tuning.heartbeat:
            self._check_heartbeats(self.tuning.heartbeat / TICK_SECONDS)
        for channel in list(self.channels.values()):
            channel.consumers.tick()

    def _check_heartbeats(self, interval_ticks: float) -> None:
        (received, sent), self._seen_bytes = self._seen_bytes, (self.received_bytes, self.socket.sent_bytes)
        is_silent = received == self.received_bytes and self.socket.is_reading
        self._ticks_unheard = self._ticks_unheard + 1 if is_silent else 0
        self._ticks_unspoken = self._ticks_unspoken + 1 if sent == self.socket.sent_bytes else 1
        if self._ticks_unheard > 2 * interval_ticks:
            logger.warning("Closing connection %s: no heartbeat for %d s", self.name, 2 * self.tuning.heartbeat)
            self.socket.transport.abort()
        elif self._ticks_unspoken >= interval_ticks / 2:
            self.socket.send(HEARTBEAT_FRAME)

    # The handshake

    def _after_header(self, data: bytes) -> bytes:
        missing = len(PROTOCOL_HEADER) - len(self._header)
        self._header += data[:missing]
        if self._header in handshake.ACCEPTED_HEADERS:
            self.state = State.START
            self._send(handshake.greeting(self._node.catalog.cluster_name, self._certified_name is not None))
        elif len(self._header) == len(PROTOCOL_HEADER):
            self.socket.send(PROTOCOL_HEADER)
            self._hang_up()
        return data[missing:]

    def _handshake(self, method: m.Method) -> None:
        match self.state, method:
            case State.START, m.ConnectionStartOk() as start_ok:
                self.properties, self.mechanism = start_ok.client_properties, start_ok.mechanism
                self._wait_for(
                    self._log_in(*handshake.credentials(start_ok, self._certified_name)), m.ConnectionStartOk
                )
            case State.WAITING, _ if len(self._early) < 2:  # Some clients do not wait for the offer.
                self._early.append(method)
            case State.TUNE, m.ConnectionTuneOk() as tune_ok:
                handshake.check_tuning(tune_ok)
                self.state, self.tuning, self._reader.frame_max = State.OPEN, tune_ok, tune_ok.frame_max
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
                self.fail(error, cause)
            early, self._early = self._early, []
            for method in early:
                self.method_received(0, method)

        self.state = State.WAITING
        self._node.background.start(run())

    async def _log_in(self, name: str, password: str | None) -> None:
        logins, source = self._reception.logins, self.peer[0]
        if password is None:
            self._user = await logins.recognise(name, is_loopback(source))
        else:
            self._user = await logins.authenticate(name, password, is_loopback(source), source)
        if self.state is not State.WAITING:
            return
        if self._user:
            self.state = State.TUNE
            self._send(handshake.OFFER)
            return
        logger.warning("Refused the login of user %a from %s", name[:255], self.peer[0])
        if has_capability(self.properties, "authentication_failure_close"):
            detail = f"Login was refused using authentication mechanism {self.mechanism}."
            self._send(m.ConnectionClose(403, AmqpError(ReplyCode.ACCESS_REFUSED, detail).reply_text))
        self._hang_up()

    async def _open(self, vhost: str) -> None:
        node, reception = self._node, self._reception
        assert self._user is not None
        await reception.admit(self._user, vhost)
        if self.state is not State.WAITING:
            return
        node.access.check_vhost(self._user.name, vhost)
        self.client = Client(
            node,
            self.socket,
            node.open_connection(),
            node.catalog.users[self._user.name],
            node.catalog.vhosts[vhost],
            self.tuning.frame_max,
            self.properties,
            reception.consumer_timeout_ms,
        )
        reception.limits.count_connection(self, self.client.user, self.client.vhost)
        self.state, self._ticks_left = State.RUNNING, None
        self._reader.max_message_bytes, self._reader.channel_max = reception.max_message_bytes, self.tuning.channel_max
        node.counters.connections_opened += 1
        self._send(m.ConnectionOpenOk())

    # Frames

    def method_received(self, channel: int, method: m.Method) -> None:
        try:
            if channel == 0:
                self._connection_method(method)
            elif isinstance(method, m.ChannelOpen) and channel not in self.channels and self.state is State.RUNNING:
                self._open_channel(channel)
            elif isinstance(method, m.ChannelCloseOk) and channel not in self.channels:
                return  # The closes crossed.
            elif target := self._channel(channel, type(method)):
                target.method_received(method)
        except BrokerError as error:
            self.fail(error, type(method))

    def published(self, channel: int, bursts: list[Burst]) -> None:
        if target := self._channel(channel, m.BasicPublish):
            target.published(bursts)
            if self._reception.alarm and not self.is_blocked:
                self.set_blocked(self._reception.alarm)

    def acked(self, channel: int, first_tag: int, last_tag: int) -> None:
        if target := self._channel(channel, m.BasicAck):
            target.acked(first_tag, last_tag)

    def channel_failed(self, channel: int, error: BrokerError) -> None:
        if target := self._channel(channel, m.BasicPublish):
            target.refuse(error)

    def _channel(self, number: int, cause: Cause) -> Channel | None:
        if self.state is not State.RUNNING:
            self.fail(self._out_of_place(), cause)
        elif number not in self.channels:
            self.fail(AmqpError(ReplyCode.CHANNEL_ERROR, "expected 'channel.open'"), cause)
        else:
            return self.channels[number]
        return None

    def _connection_method(self, method: m.Method) -> None:
        if isinstance(method, m.ConnectionClose) and self.state is State.RUNNING:
            self._finish(m.ConnectionCloseOk())
        elif isinstance(method, m.ConnectionClose):
            self._send(m.ConnectionCloseOk())
            self._hang_up()
        elif isinstance(method, m.ConnectionCloseOk) and self.state is State.CLOSING:
            self._hang_up()
        elif isinstance(method, m.ConnectionUpdateSecret) and self.state is State.RUNNING:
            self._send(m.ConnectionUpdateSecretOk())  # Passwords do not expire, so there is nothing to renew.
        else:
            self._handshake(method)

    def _open_channel(self, number: int) -> None:
        assert self.client is not None
        if len(self.channels) >= self.tuning.channel_max:
            detail = f"number of channels opened ({len(self.channels)}) has reached the negotiated channel_max"
            raise AmqpError(ReplyCode.NOT_ALLOWED, f"{detail} ({self.tuning.channel_max})")
        channel = self.channels[number] = Channel(self.client, number, self._reception.replies, self)
        self._node.counters.channels_opened += 1
        if CHANNELS in self.client.user.limits:
            channel.open_after(partial(self._admit_channel, channel, self.client.user))
        else:
            self._channel_admitted(channel, self.client.user)

    async def _admit_channel(self, channel: Channel, user: User) -> None:
        await self._reception.limits.admit_channel(user)
        self._channel_admitted(channel, user)

    def _channel_admitted(self, channel: Channel, user: User) -> None:
        self._reception.limits.count_channel(channel, user)
        channel.line.send(m.ChannelOpenOk())

    def channel_closed(self, channel: Channel) -> None:
        if self.channels.pop(channel.line.number, None):
            self._reception.retire(channel)

    def channel_failed_for(self, number: int, error: AmqpError) -> None:
        level = logging.DEBUG if error.code == ReplyCode.NOT_FOUND else logging.INFO  # Programs probe for queues.
        logger.log(level, "Closing channel %d of %s: %a", number, self.name, error.reply_text)

    # News from the node

    def set_blocked(self, reason: str | None) -> None:
        if self.state is State.RUNNING and self.is_blocked != bool(reason):
            self.is_blocked = bool(reason)
            self.socket.block(self.is_blocked)
            if has_capability(self.properties, "connection.blocked"):
                self._send(m.ConnectionBlocked(reason) if reason else m.ConnectionUnblocked())

    def recheck_access(self) -> None:
        client, catalog = self.client, self._node.catalog
        if client is None or self.state is not State.RUNNING:
            return
        if catalog.vhosts.get(client.vhost.name) is not client.vhost:
            self.force_close(f"vhost '{client.vhost.name}' is deleted")
        elif client.user.name not in catalog.users:
            self.force_close(f"user '{client.user.name}' is deleted")
        elif client.user.name not in client.vhost.permissions:
            self.force_close(f"access to vhost '{client.vhost.name}' was revoked for user '{client.user.name}'")
        else:
            client.user = catalog.users[client.user.name]
            for channel in self.channels.values():
                channel.consumers.recheck_access()

    # Ending

    def force_close(self, reason: str) -> None:
        self.fail(AmqpError(ReplyCode.CONNECTION_FORCED, reason))

    def crashed(self) -> None:
        logger.exception("Closing connection %s after an internal error", self.name)
        self.fail(AmqpError(ReplyCode.INTERNAL_ERROR, "see the node's log"))

    def fail(self, error: BrokerError, cause: Cause = None) -> None:
        if self.state is State.CLOSING:
            return
        error = AmqpError.of(error)
        is_forced = error.code == ReplyCode.CONNECTION_FORCED
        for channel in self.channels.values():
            channel.publisher.confirms.tell()
            channel.abort(pb.RETURNED if is_forced else pb.FAILED)
        if self.state is State.FINISHING and not is_forced:
            return
        logger.log(
            logging.INFO if is_forced else logging.WARNING, "Closing connection %s: %a", self.name, error.reply_text
        )
        if self.state is State.HEADER:
            self._hang_up()
            return
        if self.state is State.RUNNING:
            self._release()
        self.state, self._ticks_left = State.CLOSING, CLOSE_SECONDS / TICK_SECONDS
        self._reader.max_message_bytes = 0
        self.socket.block(False)
        ids = (cause.class_id, cause.method_id) if cause else (0, 0)
        self._send(m.ConnectionClose(error.code, error.reply_text, *ids))
        if self._reader.is_stopped:  # Its close-ok could not be recognised.
            self._ticks_left = 1

    def _finish(self, farewell: m.Method | None) -> None:
        async def finish() -> None:
            for channel in list(self.channels.values()):
                await channel.finish()
            assert self.client is not None
            await let_dead_letters_leave(self._node, self.client.owner)
            if deletions := self._release():
                await asyncio.wait(deletions, timeout=LEADER_TIMEOUT_SECONDS)
            if farewell and self.state is State.FINISHING:
                self._send(farewell)
                self._hang_up()

        self.state = State.FINISHING
        self._reader.stop()  # A stray frame must not undo what was sent before.
        self.socket.stuck()
        for channel in self.channels.values():
            channel.wind_down()
        self._node.background.start(finish())

    def _release(self) -> list[asyncio.Future[BrokerError | bool]]:
        assert self.client is not None
        self._node.counters.connections_closed += 1
        self._reception.limits.release(self)
        for channel in list(self.channels.values()):
            self.channel_closed(channel)
        return self._node.close_connection(self.client.owner)


def is_loopback(host: str) -> bool:
    address = ip_address(host.partition("%")[0])
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
