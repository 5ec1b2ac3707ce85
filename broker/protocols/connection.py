"""What a connection does in any protocol: its socket, its login, its session, its heartbeats and its end."""

import asyncio
import logging
from time import monotonic
from typing import Any, Final, Protocol, cast

from mypy_extensions import mypyc_attr

from leveret.broker.auth.logins import LOOPBACK_ADVICE, Logins
from leveret.broker.budget.arrivals import READ_BYTES
from leveret.broker.catalog.events import as_label
from leveret.broker.catalog.model import User
from leveret.broker.catalog.refusals import refused
from leveret.broker.cluster.node import TICK_SECONDS
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.message.tables import Table
from leveret.broker.protocols.client_socket import ClientSocket
from leveret.broker.protocols.proxy import ends_of, is_loopback
from leveret.broker.schema.history_pb2 import Actor
from leveret.broker.session.session import Session, Sessions

logger = logging.getLogger(__name__)

HANDSHAKE_SECONDS: Final = 10
CLOSE_SECONDS: Final = 5  # For the client to answer a close, or to read its last bytes.
PROBE_SECONDS: Final = 1  # Only a write shows that a client which is not being read from has died.
# The loop reads a socket up to 32 times in a row. After a read this costly, as of scattered acks, others go first.
COSTLY_READ_SECONDS: Final = 0.01
_READ_BUFFER: Final = memoryview(bytearray(READ_BYTES))  # For all connections, which read in turn.


class ServerContext(Protocol):
    """What all of a node's connections share."""

    sessions: Sessions
    logins: Logins
    heartbeat_seconds: int
    cert_login: bool
    connections: "dict[Connection, None]"
    ticking: "dict[Connection, None]"


@mypyc_attr(allow_interpreted_subclasses=True)
class Connection(asyncio.BufferedProtocol):
    """The interface that listeners, draining and management know. A protocol fills in the last section."""

    socket: ClientSocket

    def __init__(self, server: ServerContext, protocol: str) -> None:
        self.protocol = protocol  # As the HTTP API names it.
        self.session: Session | None = None  # Until it begins to close.
        self.properties: Table = {}  # What the client says of itself.
        self.mechanism = ""
        self.heartbeat_seconds = 0.0  # It is closed after twice as much silence. Zero for never.
        self.received_bytes = 0
        self.prefers_text = False  # Over a WebSocket.
        self._server = server
        self._node = server.sessions.node
        self._is_closing = False
        self._ticks_left: float | None = HANDSHAKE_SECONDS / TICK_SECONDS
        self._seen_bytes = (0, 0)
        self._ticks_unheard = self._ticks_unspoken = 0

    # The socket

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        node = self._node
        self.socket = ClientSocket(cast(asyncio.Transport, transport), node.turn, node.messenger.budget, self._evict)
        self.peer, self.local = ends_of(transport)
        self.certified_name = _certified_name(transport.get_extra_info("peercert") if self._server.cert_login else None)
        self.name = "{}:{} -> {}:{}".format(*self.peer, *self.local)
        self.is_websocket = transport.get_extra_info("websocket") is not None
        self.connected_at_ms = self._node.host.wall_time_ms()
        self._server.connections[self] = self._server.ticking[self] = None

    def get_buffer(self, sizehint: int) -> memoryview:
        size = self.socket.read_bytes
        return _READ_BUFFER if size == READ_BYTES else _READ_BUFFER[:size]

    def buffer_updated(self, nbytes: int) -> None:
        began = monotonic()
        self.data_received(_READ_BUFFER[:nbytes].tobytes())
        if monotonic() - began > COSTLY_READ_SECONDS:
            self.socket.yield_turn()

    def data_received(self, data: bytes) -> None:
        self.received_bytes += len(data)
        try:
            self.feed(data)
        except BrokerError as error:
            self.fail(error)
        except Exception:
            self.crashed()
        announced, arrived = self.unfinished()
        self.socket.arrivals.update(announced, arrived)

    def pause_writing(self) -> None:
        self.socket.stuck()

    def resume_writing(self) -> None:
        self.socket.unstuck()

    def connection_lost(self, exc: Exception | None) -> None:
        del self._server.connections[self]
        self.set_ticking(False)
        self.socket.lost()
        self.finish()

    def set_ticking(self, is_ticking: bool) -> None:
        """An open connection that keeps its own time can do without."""
        if is_ticking and self in self._server.connections:
            self._server.ticking[self] = None
        else:
            self._server.ticking.pop(self, None)

    def tick(self) -> None:
        """Time is counted in ticks, so that a stall of the node is not held against its clients."""
        self.socket.send_queue.recount()
        if self._ticks_left is not None:
            self._ticks_left -= 1
            if self._ticks_left < 0:
                self.socket.transport.abort()
        elif self.heartbeat_seconds or (self.session and self.session.is_blocked):
            self._check_heartbeats()

    def _check_heartbeats(self) -> None:
        (received, sent), self._seen_bytes = self._seen_bytes, (self.received_bytes, self.socket.sent_bytes)
        is_silent = received == self.received_bytes and self.socket.is_reading
        self._ticks_unheard = self._ticks_unheard + 1 if is_silent else 0
        self._ticks_unspoken = self._ticks_unspoken + 1 if sent == self.socket.sent_bytes else 1
        unheard_max, unspoken_max = self.heartbeat_limits()
        if not self.socket.is_reading:
            unspoken_max = float(PROBE_SECONDS)
        if 0 < unheard_max < self._ticks_unheard * TICK_SECONDS:
            logger.warning("Closing connection %s: no heartbeat for %d s", self.name, unheard_max)
            self.socket.transport.abort()
        elif 0 < unspoken_max <= self._ticks_unspoken * TICK_SECONDS:
            self.send_heartbeat()

    def heartbeat_limits(self) -> tuple[float, float]:
        """For how many seconds the client may be silent, and the node. Zero for ever."""
        return 2 * self.heartbeat_seconds, self.heartbeat_seconds / 2

    # Opening

    async def log_in(self, name: str, password: str | None) -> User | None:
        """With no password, the name is that of the client's certificate."""
        logins, source = self._server.logins, self.peer[0]
        if password is None:
            user = await logins.recognise(name, is_loopback(source))
        else:
            user = await logins.authenticate(name, password, is_loopback(source), source)
        if user is None:
            logger.warning("Refused the login of user %a from %s%s", name[:255], source, self.login_advice(name))
            await self._node.audit.refused_login(self.actor_for(""), name)
        return user

    def login_advice(self, name: str) -> str:
        """To end a refusal with."""
        return f". {LOOPBACK_ADVICE}" if self._server.logins.is_too_far(name, is_loopback(self.peer[0])) else ""

    def actor_for(self, user: str) -> Actor:
        client = self.properties.get("connection_name") or self.properties.get("client_id")
        label = as_label(client) if isinstance(client, str) else ""
        return Actor(user=user, protocol=self.protocol, connection=self.name, client=label)

    async def log_in_optionally(self, name: str, password: str, anonymous_user: str | None) -> User | None:
        """A client that gives no name is the user of its certificate, or else the anonymous one, if there is one."""
        is_plain = bool(name) or self._server.logins.is_token(password)
        self.mechanism = "PLAIN" if is_plain else "EXTERNAL" if self.certified_name else "ANONYMOUS"
        if is_plain:
            return await self.log_in(name, password)
        if implied := self.certified_name or anonymous_user:
            return await self.log_in(implied, None)
        logger.warning("Refused a client from %s that named no user, as --anonymous-user is not set", self.peer[0])
        await self._node.audit.refused_login(self.actor_for(""), "")
        return None

    async def open_session(self, user: User, vhost: str) -> Session | None:
        """None if the connection has ended meanwhile."""
        session: Session | BrokerError
        try:
            session = await self._server.sessions.open(user, vhost, self.socket)
        except BrokerError as error:
            session = error
        if isinstance(session, BrokerError):
            if session.kind is ErrorKind.NOT_ALLOWED:
                await self._node.audit.refused_vhost(self.actor_for(user.name), vhost, session.detail)
            raise session
        if self._is_closing:
            session.abort(is_forced=True)
            return None
        session.on_forced_close = self.force_close
        session.context.actor_for = self.actor_for
        self.session, self._ticks_left = session, None
        if self._node.audit.has_listeners:
            details: Table = {"auth_mechanism": self.mechanism, "peer_host": self.peer[0], "peer_port": self.peer[1]}
            session.context.announce("user.authentication.success", user.name, details)
            session.context.announce("connection.created", self.name, details | {"connected_at": self.connected_at_ms})
        return session

    @property
    def has_token(self) -> bool:
        return self.session is not None and self.session.context.user.grants is not None

    async def renew_login(self, token: str) -> None:
        """Raises BrokerError if the token is refused. A password does not expire, so there is nothing to renew."""
        if not self.has_token:
            return
        user = await self._server.logins.bearer_of(token, self.peer[0])
        if session := self.session:
            if user.name != session.context.user.name:
                raise refused(f"the token is refused: it is for user '{user.name}', not '{session.context.user.name}'")
            session.renew(user)

    # Ending

    def finish(self) -> asyncio.Task[None] | None:
        """The client has left or asked to. The task ends when all that it sent has taken effect."""
        session, self.session, self._is_closing = self.session, None, True
        self.socket.stuck()
        return session.finish() if session else None

    def abort_session(self, error: BrokerError) -> None:
        """Leaves the client a few seconds to hear why, and to answer."""
        is_forced = error.kind is ErrorKind.UNAVAILABLE
        level = logging.INFO if is_forced else logging.WARNING
        logger.log(level, "Closing connection %s: %a", self.name, str(error)[:255])
        session, self.session, self._is_closing = self.session, None, True
        if session:
            session.abort(is_forced)
        self._begin_closing()
        self.socket.pause(False)

    def _begin_closing(self) -> None:
        self._is_closing, self._ticks_left = True, CLOSE_SECONDS / TICK_SECONDS
        self.set_ticking(True)

    def hang_up(self) -> None:
        self._begin_closing()
        self.socket.close()

    def part(self) -> None:
        """Like `hang_up`, but reads on: closing with bytes unread sends a reset, which can overtake the last words."""
        transport = self.socket.transport
        if transport.is_closing() or not transport.can_write_eof():
            self.hang_up()
        else:
            self._begin_closing()
            self.socket.end_writing()

    def force_close(self, reason: str) -> None:
        self.fail(BrokerError(ErrorKind.UNAVAILABLE, reason))

    def _evict(self, reason: str) -> None:
        self.force_close(reason)
        self.socket.transport.abort()

    def crashed(self) -> None:
        logger.exception("Closing connection %s after an internal error", self.name)
        self.fail(BrokerError(ErrorKind.INTERNAL_ERROR, "see the node's log"))

    # What each protocol has its own of

    def feed(self, data: bytes) -> None:
        raise NotImplementedError

    def unfinished(self) -> tuple[int, int]:
        """The size of the messages that have begun to arrive, and how much of that is here. If it is not known, the
        most that they may be. The socket is not read until the node's budget has that much."""
        return 0, 0

    def send_heartbeat(self) -> None:
        raise NotImplementedError

    def fail(self, error: BrokerError) -> None:
        """Calls `abort_session`, and tells the client."""
        raise NotImplementedError

    def details(self) -> dict[str, object]:
        """More fields for the HTTP API."""
        return {}


def _certified_name(certificate: dict[str, Any] | None) -> str | None:
    """The common name in a client's verified certificate, if it has exactly one."""
    subject = certificate.get("subject", ()) if certificate else ()
    names: list[str] = [value for part in subject for key, value in part if key == "commonName"]
    return names[0] if len(names) == 1 else None
