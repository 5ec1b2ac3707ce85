"""One MQTT connection: its handshake, its keep-alive and its end."""

from asyncio import TimerHandle
from functools import partial
from typing import Final

from leveret.broker.catalog.model import User
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.message.tables import to_bytes, to_text
from leveret.broker.message.topics import QOS, Envelope
from leveret.broker.protocols.connection import Connection, ServerContext
from leveret.broker.protocols.mqtt import packets, wire
from leveret.broker.protocols.mqtt.channel import MqttChannel
from leveret.broker.protocols.mqtt.messages import published_with
from leveret.broker.protocols.mqtt.publishing import TOPIC_ALIASES_MAX
from leveret.broker.protocols.mqtt.reader import HEADERS_BYTES_MAX, PacketReader, Publishes
from leveret.broker.protocols.mqtt.wire import V3, V5, Cursor, MqttError, Properties
from leveret.broker.schema import topics_pb2 as pb
from leveret.broker.session.names import generated_name
from leveret.broker.session.session import Session
from leveret.broker.session.topics import Attachment, open_topic_feed

CLIENT_ID_BYTES_MAX: Final = 1024
REASON_CHARS_MAX: Final = 255
KEEP_ALIVE_FACTOR: Final = 1.5
SECOND_LOOK_SECONDS: Final = 0.1  # After a stall of the node, timers run before sockets are read.
FOR_EVER: Final = 0xFFFFFFFF  # As a session's expiry.

_REASONS: Final = {
    ErrorKind.MALFORMED: wire.MALFORMED_PACKET,
    ErrorKind.ACCESS_REFUSED: wire.NOT_AUTHORIZED,
    ErrorKind.NOT_ALLOWED: wire.NOT_AUTHORIZED,
    ErrorKind.UNAVAILABLE: wire.SERVER_UNAVAILABLE,
    ErrorKind.INTERNAL_ERROR: wire.UNSPECIFIED_ERROR,
}
_V3_RETURN_CODES: Final = {
    wire.UNSUPPORTED_VERSION: 1,
    wire.CLIENT_ID_INVALID: 2,
    wire.SERVER_UNAVAILABLE: 3,
    wire.BAD_CREDENTIALS: 4,
    wire.NOT_AUTHORIZED: 5,
}


class MqttConnection(Connection):
    def __init__(self, server: ServerContext, anonymous_user: str | None, expiry_seconds_max: int) -> None:
        super().__init__(server, "MQTT")
        self._anonymous_user = anonymous_user
        self._expiry_seconds_max = expiry_seconds_max
        self._reader = PacketReader(self)
        self._version = 0
        self._client_id = ""
        self._packet_bytes_max = FOR_EVER
        self._asked_expiry_seconds = 0
        self._attachment: Attachment | None = None
        self._channel: MqttChannel | None = None
        self._is_deaf = self._has_ended = False
        self._heard_at = 0.0
        self._keep_alive: TimerHandle | None = None

    def details(self) -> dict[str, object]:
        return {"client_id": self._client_id}

    def feed(self, data: bytes) -> None:
        if self._is_deaf or self._is_closing:
            return
        self._heard_at = self._node.loop.time()
        try:
            self._reader.feed(data)
        except BrokerError as error:
            if self._channel is None:
                raise
            self._is_deaf = True
            self._channel.steps.submit(partial(self.fail, error))  # Once all that came before has taken effect.

    def unfinished(self) -> tuple[int, int]:
        return (0, 0) if self._is_deaf or self._is_closing else self._reader.unfinished()

    # Called by the reader

    def published(self, runs: list[Publishes]) -> None:
        if self._channel and not self._is_closing:
            self._channel.published(runs)

    def acked(self, packet_ids: list[int]) -> None:
        if self._channel and not self._is_closing:
            self._channel.delivering.acked(packet_ids)

    def packet_received(self, first_byte: int, body: bytes) -> None:
        if self._channel is None:
            cursor = Cursor(body)
            self._version = packets.read_version(cursor)
            request = packets.read_connect(cursor, self._version)
            self._reader.is_paused = True
            self.socket.pause(True)
            self._node.background.start(self._open(request))
        elif first_byte == wire.DISCONNECT:
            self._disconnect(Cursor(body), self._channel)
        elif not self._is_closing:
            self._channel.packet_received(first_byte, body)

    # The handshake

    async def _open(self, request: packets.Connect) -> None:
        try:
            await self._connect(request)
        except BrokerError as error:
            self.fail(error)

    async def _connect(self, request: packets.Connect) -> None:
        numbers, client_id = request.properties.numbers, request.client_id
        self.protocol = f"{'Web ' * self.is_websocket}MQTT {'5-0' if self._version == V5 else '3-1-1'}"
        self._packet_bytes_max = numbers.get(wire.MAXIMUM_PACKET_SIZE, FOR_EVER)
        if wire.AUTHENTICATION_METHOD in request.properties.strings:
            raise MqttError(wire.BAD_AUTHENTICATION_METHOD, "log in with a password or a certificate")
        if len(client_id) > CLIENT_ID_BYTES_MAX or not (client_id or request.is_clean or self._version == V5):
            raise MqttError(wire.CLIENT_ID_INVALID, f"a session needs a client id of 1 to {CLIENT_ID_BYTES_MAX} bytes")
        self._client_id = to_text(client_id) or generated_name("leveret-")
        self.properties = {"client_id": self._client_id}
        self._asked_expiry_seconds = numbers.get(wire.SESSION_EXPIRY, 0)
        if self._version == V3 and not request.is_clean:
            self._asked_expiry_seconds = FOR_EVER
        user, vhost = await self._authenticate(request)
        session = await self.open_session(user, vhost)
        if session is None:
            return
        feed = await open_topic_feed(session.context)
        if self._is_closing:
            return
        attachment = Attachment(session.context, feed, self._client_id)
        attach = pb.Attach(clean=request.is_clean, expiry_seconds=self._granted(self._asked_expiry_seconds))
        if request.will:
            attachment.check_will(request.will.topic)
            attach.will.CopyFrom(_will(request.will))
        self._attachment = attachment
        attachment.attach(attach, partial(self._attached, session, attachment, request))

    def _granted(self, expiry_seconds: int) -> int:
        return min(expiry_seconds, self._expiry_seconds_max)

    async def _authenticate(self, request: packets.Connect) -> tuple[User, str]:
        """As in RabbitMQ, `VHOST:USER` names a vhost."""
        name, vhost = to_text(request.user), ""
        if name not in self._node.catalog.users:
            vhost, _, name = name.rpartition(":")
        user = await self.log_in_optionally(name, to_text(request.password), self._anonymous_user)
        if user is None:
            detail = f"access refused for user '{name[:255]}'" if name else "CONNECT must name a user"
            raise MqttError(wire.BAD_CREDENTIALS, detail, ErrorKind.ACCESS_REFUSED)
        return user, vhost or "/"

    def _attached(
        self,
        session: Session,
        attachment: Attachment,
        request: packets.Connect,
        outcome: pb.Resumption | BrokerError | None,
    ) -> None:
        if isinstance(outcome, BrokerError):
            self.fail(outcome)
            return
        is_lasting = self._asked_expiry_seconds > 0 or outcome is not None
        channel = self._channel = MqttChannel(self, session, attachment, self._version, request.properties, is_lasting)
        self.socket.send(self._connack(outcome is not None, request))
        if outcome is not None:
            channel.resume(outcome)
        # A node may have tens of thousands of these, which must cost nothing while they are idle.
        self.set_ticking(False)
        session.set_ticking(False)
        session.on_blocked = self._blocked
        if request.keep_alive_seconds:
            self.heartbeat_seconds = float(request.keep_alive_seconds)
            self._check_keep_alive_in(KEEP_ALIVE_FACTOR * self.heartbeat_seconds, False)
        self._reader.version, self._reader.body_bytes_max = self._version, self._server.sessions.max_message_bytes
        attachment.listen(channel.delivering)
        self._node.loop.call_soon(self._read_on)

    def _read_on(self) -> None:
        self._reader.is_paused = False
        self.socket.pause(False)
        if self._reader.unfinished()[1]:
            self.data_received(b"")

    def _connack(self, is_present: bool, request: packets.Connect) -> bytes:
        if self._version == V3:
            return wire.packet(wire.CONNACK, bytes([is_present, wire.SUCCESS]))
        properties = Properties()
        properties.numbers[wire.TOPIC_ALIAS_MAXIMUM] = TOPIC_ALIASES_MAX
        properties.numbers[wire.MAXIMUM_PACKET_SIZE] = self._server.sessions.max_message_bytes + HEADERS_BYTES_MAX
        if self._granted(self._asked_expiry_seconds) != self._asked_expiry_seconds:
            properties.numbers[wire.SESSION_EXPIRY] = self._granted(self._asked_expiry_seconds)
        if not request.client_id:
            properties.strings[wire.ASSIGNED_CLIENT_ID] = to_bytes(self._client_id)
        return wire.packet(wire.CONNACK, bytes([is_present, wire.SUCCESS]) + wire.with_length(properties.encode()))

    # Keeping alive

    def _check_keep_alive_in(self, seconds: float, was_late: bool) -> None:
        self._keep_alive = self._node.loop.call_later(seconds, self._check_keep_alive, was_late)

    def _check_keep_alive(self, was_late: bool) -> None:
        now = self._node.loop.time()
        if not self.socket.is_reading:
            self._heard_at = now
        left = self._heard_at + KEEP_ALIVE_FACTOR * self.heartbeat_seconds - now
        if left > 0 or not was_late:
            self._check_keep_alive_in(max(left, SECOND_LOOK_SECONDS), left <= 0)
        else:
            detail = f"it was silent for longer than its keep-alive of {self.heartbeat_seconds:.0f} s"
            self.fail(MqttError(wire.KEEP_ALIVE_TIMEOUT, detail, ErrorKind.NOT_ALLOWED))

    def _blocked(self, reason: str | None) -> None:
        self.set_ticking(reason is not None or self._is_closing)

    def heartbeat_limits(self) -> tuple[float, float]:
        return 0.0, 0.0

    def send_heartbeat(self) -> None:
        """While it is not read from, and so may be waiting for just this."""
        if self._channel:
            self.socket.send(wire.packet(wire.PINGRESP))

    # Ending

    def _disconnect(self, cursor: Cursor, channel: MqttChannel) -> None:
        reason, properties = packets.read_reason(cursor, self._version, (wire.SESSION_EXPIRY,))
        request = pb.Detach(keeps_will=reason != wire.SUCCESS)
        if wire.SESSION_EXPIRY in properties.numbers:
            request.expiry_seconds = self._granted(properties.numbers[wire.SESSION_EXPIRY])
            if request.expiry_seconds and not self._asked_expiry_seconds:
                raise MqttError(
                    wire.PROTOCOL_ERROR, "a session that was to end with its connection cannot be prolonged"
                )
        self._reader.is_paused = True
        channel.delivering.stop()
        channel.steps.submit(partial(self._detach, request))
        if finishing := self.finish():
            finishing.add_done_callback(self._finished)

    def _finished(self, _: object) -> None:
        self._detach(pb.Detach(keeps_will=True))
        if not self._has_ended:
            self._has_ended = True
            self.hang_up()

    def _detach(self, request: pb.Detach) -> None:
        if self._channel:
            self._channel.delivering.stop()
            request.sent = self._channel.delivering.position
        if self._attachment:
            self._attachment.detach(request)
        if self._keep_alive:
            self._keep_alive.cancel()

    def connection_lost(self, exc: Exception | None) -> None:
        self._has_ended = True
        if self._channel and self.session:
            self._channel.delivering.stop()
            self._channel.steps.submit(partial(self._detach, pb.Detach(keeps_will=True)))
            if finishing := self.finish():
                finishing.add_done_callback(self._finished)  # In case its steps are dropped.
        elif self._channel is None:
            self._detach(pb.Detach())
        super().connection_lost(exc)

    def fail(self, error: BrokerError) -> None:
        self._reader.is_paused = True
        has_ended, self._has_ended = self._has_ended, True
        if not has_ended:
            self.abort_session(error)
        self._detach(pb.Detach(keeps_will=self._channel is not None))
        if self._channel:
            self._channel.abort()  # Even if it was finishing.
        if not has_ended:
            self.socket.send(self._refusal(error))
            self.part()

    def _refusal(self, error: BrokerError) -> bytes:
        reason = error.reason if isinstance(error, MqttError) else _REASONS.get(error.kind, wire.IMPLEMENTATION_ERROR)
        if self._version != V5:
            code = None if self._channel else _V3_RETURN_CODES.get(reason)
            return wire.packet(wire.CONNACK, bytes([0, code])) if code else b""
        if self._channel is None:
            first_byte, codes = wire.CONNACK, bytes([0, reason])
        else:
            first_byte = wire.DISCONNECT
            codes = bytes([wire.SERVER_SHUTTING_DOWN if reason == wire.SERVER_UNAVAILABLE else reason])
        properties = Properties()
        properties.strings[wire.REASON_STRING] = (
            error.detail[:REASON_CHARS_MAX].replace("\0", "").encode(errors="replace")
        )
        explained = wire.packet(first_byte, codes + wire.with_length(properties.encode()))
        return explained if len(explained) <= self._packet_bytes_max else wire.packet(first_byte, codes + b"\0")


def _will(will: packets.Will) -> pb.Will:
    delay_seconds = will.properties.numbers.pop(wire.WILL_DELAY, 0)
    published = published_with(will.properties, will.flags & QOS)
    envelope = Envelope(will.topic, will.flags, published.own)
    envelope.foreign_properties = published.foreign
    return pb.Will(envelope=envelope.encode(), body=will.body, delay_seconds=delay_seconds, ttl_ms=published.ttl_ms)
