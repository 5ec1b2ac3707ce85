"""A node's side towards its clients: all their connections, whatever they speak."""

from leveret.broker.auth.logins import Logins
from leveret.broker.protocols.connection import Connection
from leveret.broker.session.session import Sessions


class Frontend:
    def __init__(
        self, sessions: Sessions, logins: Logins, heartbeat_seconds: int = 60, cert_login: bool = True
    ) -> None:
        self.node = sessions.node
        self.sessions = sessions
        self.logins = logins
        self.heartbeat_seconds = heartbeat_seconds
        self.cert_login = cert_login
        self.connections: dict[Connection, None] = {}
        self.ticking: dict[Connection, None] = {}
        self.node.tickers.append(self._tick)

    async def close_all(self, reason: str, seconds: float) -> None:
        """Gives publishes under way a moment to be confirmed first."""
        deadline = self.node.loop.time() + seconds
        for connection in self.connections:
            connection.socket.pause(True)
        await self.sessions.queues_idle(deadline)
        for connection in list(self.connections):
            connection.force_close(reason)
        await self.sessions.queues_idle(deadline + seconds)

    def _tick(self) -> None:
        for connection in list(self.ticking):
            connection.tick()
