"""One AMQP 1.0 connection: SASL, opening, its sessions and its end."""

from asyncio import TimerHandle
from collections.abc import Coroutine
from enum import Enum, auto
from typing import Any, Final

from leveret.broker.catalog.model import User
from leveret.broker.message.amqp10 import decoding as d
from leveret.broker.message.amqp10 import encoding as e
from leveret.broker.message.amqp10.fields import as_table
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.message.tables import decode_table, to_text
from leveret.broker.protocols.amqp10.codec import performatives as p
from leveret.broker.protocols.amqp10.codec.errors import ConditionError, encode_error, invalid_field
from leveret.broker.protocols.amqp10.codec.reader import FrameReader, Transfers
from leveret.broker.protocols.amqp10.codec.writer import AMQP_HEADER, EMPTY_FRAME, SASL_HEADER, frame
from leveret.broker.protocols.amqp10.session import Amqp10Session
from leveret.broker.protocols.amqp10.transmitter import Transmitter, Waiting
from leveret.broker.protocols.connection import Connection, ServerContext
from leveret.broker.protocols.identity import compatible_properties

FRAME_BYTES_MAX: Final = 128 << 10
FRAME_BYTES_MIN: Final = 512
CHANNEL_MAX: Final = 2047
IDLE_SECONDS: Final = 30  # What clients are told. They are closed after twice as much silence.
KEEP_ALIVE_SECONDS_MIN: Final = 0.05
# What may still arrive during an alarm, having been sent before the window closed. After it the client is not read.
BYTES_DURING_ALARM_MAX: Final = 8 << 20
_CAPABILITIES: Final = (b"LINK_PAIR_V1_0", b"ANONYMOUS-RELAY")
_SASL_OK, _SASL_REFUSED, _SASL_TRY_AGAIN = 0, 1, 4


class State(Enum):
    SASL_HEADER = auto()
    SASL_INIT = auto()
    SASL_RESPONSE = auto()
    AMQP_HEADER = auto()
    OPEN = auto()
    RUNNING = auto()
    FINISHING = auto()  # The client has left or asked to; what it sent is still taking effect.
    CLOSING = auto()  # The client has been told to leave.


class Amqp10Connection(Connection):
    def __init__(self, server: ServerContext) -> None:
        super().__init__(server, "AMQP 1-0")
        self.state = State.SASL_HEADER
        self._reader = FrameReader(self)
        self._user: User | None = None
        self._request = p.Open("", "", FRAME_BYTES_MIN, 0, 0, e.NOTHING)
        self._by_remote: dict[int, Amqp10Session] = {}  # By the client's channel, until the client ends it.
        self._by_local: dict[int, Amqp10Session] = {}  # By the broker's, until both have.
        self._waiting = Waiting()
        self._keep_alive: TimerHandle | None = None
        self._bytes_during_alarm = -1  # While there is none.

    def details(self) -> dict[str, object]:
        request = self._request
        return {"channel_max": self._channel_max, "frame_max": self._frame_max, "container_id": request.container_id}

    @property
    def _channel_max(self) -> int:
        return min(self._request.channel_max, CHANNEL_MAX)

    @property
    def _frame_max(self) -> int:
        return min(self._request.max_frame_size, FRAME_BYTES_MAX)

    def feed(self, data: bytes) -> None:
        self._reader.feed(data)

    def unfinished(self) -> tuple[int, int]:
        return self._reader.unfinished()

    def send_heartbeat(self) -> None:
        if self.state is State.RUNNING:
            self.socket.send(EMPTY_FRAME)

    def _keep_alive_due(self) -> None:
        """The client's timeout may be shorter than a tick."""
        seconds = max(self._request.idle_timeout_ms / 2500, KEEP_ALIVE_SECONDS_MIN)
        self._keep_alive = self._node.loop.call_later(seconds, self._keep_alive_due)
        if self.state in (State.RUNNING, State.FINISHING) and not self.socket.is_backed_up:
            self.socket.send(EMPTY_FRAME)

    # The handshake

    def header_received(self, header: bytes) -> None:
        if self.state is State.SASL_HEADER and header == SASL_HEADER:
            mechanisms = [b"EXTERNAL"] * (self.certified_name is not None) + [b"PLAIN", b"ANONYMOUS"]
            self.state = State.SASL_INIT
            self.socket.send(SASL_HEADER + frame(0, p.SASL_MECHANISMS, e.array_of(d.SYMBOL, mechanisms)))
        elif self.state is State.AMQP_HEADER and header == AMQP_HEADER:
            self.state = State.OPEN
            self.socket.send(AMQP_HEADER)
        elif self.state in (State.SASL_HEADER, State.AMQP_HEADER):
            self.socket.send(SASL_HEADER if self.state is State.SASL_HEADER else AMQP_HEADER)
            self.hang_up()
        else:
            raise ConditionError("connection:framing-error", "a protocol header in place of a frame")

    def _handshake(self, performative: p.Performative) -> None:
        match self.state, performative:
            case State.SASL_INIT, p.SaslInit(mechanism, response):
                self.mechanism = mechanism
                if mechanism == "PLAIN" and not response:
                    self.state = State.SASL_RESPONSE
                    self.socket.send(frame(0, p.SASL_CHALLENGE, e.binary(b"")))
                else:
                    self._wait_for(self._log_in(response or b""))
            case State.SASL_RESPONSE, p.SaslResponse(answer):
                self._wait_for(self._log_in(answer))
            case State.OPEN, p.Open() as request:
                self._wait_for(self._open(request))
            case State.CLOSING, _:
                pass
            case _:
                raise self._out_of_place()

    def _out_of_place(self) -> BrokerError:
        return ConditionError("illegal-state", f"unexpected frame in connection state {self.state.name.lower()}")

    def _wait_for(self, step: Coroutine[Any, Any, None]) -> None:
        """Clients send on without waiting for answers."""

        async def run() -> None:
            try:
                await step
                self.socket.pause(False)
                self._reader.resume()
            except BrokerError as error:
                self.fail(error)
            except Exception:
                self.crashed()

        self._reader.pause()
        self.socket.pause(True)
        self._node.background.start(run())

    async def _log_in(self, response: bytes) -> None:
        fields = to_text(response).split("\0")
        if self.mechanism == "PLAIN" and len(fields) == 3:
            self._user = await self.log_in(fields[1], fields[2])
        elif self.mechanism == "ANONYMOUS":
            self._user = await self.log_in("guest", "guest")
        elif self.mechanism == "EXTERNAL" and self.certified_name is not None:
            self._user = await self.log_in(self.certified_name, None)
        if self.state is State.CLOSING:
            return
        self.state = State.AMQP_HEADER
        self.socket.send(frame(0, p.SASL_OUTCOME, e.ubyte(_SASL_OK if self._user else _SASL_REFUSED)))
        if self._user is None:
            self.hang_up()

    async def _open(self, request: p.Open) -> None:
        assert self._user is not None
        if request.max_frame_size < FRAME_BYTES_MIN:
            raise invalid_field(f"max-frame-size {request.max_frame_size} is lower than {FRAME_BYTES_MIN}")
        self._request = request
        self.properties = decode_table(as_table(d.items_of(request.properties, d.MAP)))
        vhost = request.hostname.removeprefix("vhost:") if request.hostname.startswith("vhost:") else "/"
        if await self.open_session(self._user, vhost):
            self._send_open()
            self.state, self.heartbeat_seconds = State.RUNNING, float(IDLE_SECONDS)
            self._reader.frame_max = FRAME_BYTES_MAX
            self._reader.max_message_bytes = self._server.sessions.max_message_bytes
            if request.idle_timeout_ms:
                self._keep_alive_due()

    def _send_open(self) -> None:
        properties = compatible_properties(self._node)
        limits = e.uint(FRAME_BYTES_MAX), e.ushort(self._channel_max), e.uint(1000 * IDLE_SECONDS)
        extensions = e.NOTHING, e.NOTHING, e.array_of(d.SYMBOL, _CAPABILITIES), e.NOTHING
        described = e.symbol_map({name: e.string(value) for name, value in properties.items()})
        self.socket.send(frame(0, p.OPEN, e.string(self._node.public_name), e.NOTHING, *limits, *extensions, described))

    # Frames

    def performative_received(self, channel: int, performative: p.Performative) -> None:
        if isinstance(performative, p.Close) and self.state is State.CLOSING:
            self.hang_up()
        elif self.state is not State.RUNNING:
            self._handshake(performative)
        elif isinstance(performative, p.Close):
            self._finish()
        elif isinstance(performative, p.Begin):
            self._begin(channel, performative)
        elif isinstance(performative, p.Open | p.SaslInit | p.SaslResponse | p.SaslMechanisms | p.SaslOutcome):
            raise self._out_of_place()
        elif session := self._session_on(channel):
            if isinstance(performative, p.End):
                del self._by_remote[channel]
                self._reader.forget(channel)
            elif isinstance(performative, p.Detach):
                self._reader.forget(channel, performative.handle)
            session.received(performative)

    def transferred(self, transfers: Transfers) -> None:
        if session := self._session_on(transfers.channel):
            if self._server.sessions.alarm:
                self._follow_alarm()
                self._bytes_during_alarm += sum([len(message) for message in transfers.messages])
            session.transferred(transfers)
            if self._bytes_during_alarm > BYTES_DURING_ALARM_MAX and self.session:
                self.session.note_publish()

    def accepted(self, channel: int, first_id: int, last_id: int) -> None:
        if session := self._session_on(channel):
            session.accepted(first_id, last_id)

    def _session_on(self, channel: int) -> Amqp10Session | None:
        if self.state is State.CLOSING:
            return None
        if channel not in self._by_remote:
            raise ConditionError("illegal-state", f"no session has begun on channel {channel}")
        return self._by_remote[channel]

    def _begin(self, channel: int, begin: p.Begin) -> None:
        assert self.session is not None
        if channel in self._by_remote:
            raise ConditionError("illegal-state", f"a session has already begun on channel {channel}")
        free = (number for number in range(self._channel_max + 1) if number not in self._by_local)
        number = next(free, -1) if channel in self._by_local else channel
        if not (0 <= number <= self._channel_max and channel <= self._channel_max):
            raise ConditionError("connection:framing-error", f"the highest channel is {self._channel_max}")
        transmitter = Transmitter(self.socket, number, self._frame_max, begin, self._waiting)
        session = Amqp10Session(self, self.session, transmitter, self._server.sessions.max_message_bytes)
        self._by_remote[channel] = self._by_local[number] = session
        session.begin(channel)
        if self._bytes_during_alarm >= 0:
            transmitter.offer_window(False)

    def session_ended(self, number: int) -> None:
        self._by_local.pop(number, None)

    def tick(self) -> None:
        super().tick()
        self._follow_alarm()

    def _follow_alarm(self) -> None:
        """Closing the windows stops publishers, while consumers on the same connection go on settling."""
        has_alarm = self._server.sessions.alarm is not None
        if has_alarm != (self._bytes_during_alarm >= 0) and self.state is State.RUNNING:
            self._bytes_during_alarm = 0 if has_alarm else -1
            for session in self._by_local.values():
                session.transmitter.offer_window(not has_alarm)

    # Ending

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop()
        if self._keep_alive:
            self._keep_alive.cancel()
        super().connection_lost(exc)

    def hang_up(self) -> None:
        self._stop()
        super().hang_up()

    def _stop(self) -> None:
        self._reader.stop()
        self.state = State.CLOSING
        for session in self._by_local.values():
            session.stop()

    def _finish(self) -> None:
        self.state = State.FINISHING
        self._reader.stop()
        if finishing := self.finish():
            finishing.add_done_callback(self._say_farewell)

    def _say_farewell(self, _: object) -> None:
        if self.state is State.FINISHING:
            self.socket.send(frame(0, p.CLOSE))
            self.hang_up()

    def fail(self, error: BrokerError) -> None:
        state, is_forced = self.state, error.kind is ErrorKind.UNAVAILABLE
        for session in list(self._by_local.values()):
            session.abort(is_forced)
        if state is State.CLOSING or (state is State.FINISHING and not is_forced):
            return
        self.abort_session(error)
        if state in (State.SASL_INIT, State.SASL_RESPONSE):
            self.socket.send(frame(0, p.SASL_OUTCOME, e.ubyte(_SASL_TRY_AGAIN if is_forced else _SASL_REFUSED)))
        if state not in (State.OPEN, State.RUNNING, State.FINISHING):
            self.hang_up()
            return
        if state is State.OPEN:
            self._reader.stop()
            self._send_open()
        self.state, self._reader.max_message_bytes = State.CLOSING, 0
        self.socket.send(frame(0, p.CLOSE, encode_error(error)))
        if self._reader.is_stopped:  # Its answer could not be recognised.
            self._ticks_left = 1
