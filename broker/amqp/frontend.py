"""A node's AMQP side: all its connections, and what they share."""

import asyncio
from contextlib import suppress

from broker.amqp.channel import Channel
from broker.amqp.connection import TICK_SECONDS, Connection
from broker.amqp.limits import Limits
from broker.amqp.replies import Replies
from broker.catalog.model import User
from broker.cluster.counters import Traffic
from broker.cluster.logins import Logins
from broker.cluster.node import Node
from broker.protocol.errors import AmqpError, ReplyCode


class Frontend:
    def __init__(self, node: Node, logins: Logins, max_message_bytes: int, consumer_timeout_ms: int | None) -> None:
        self.node = node
        self.logins = logins
        self.max_message_bytes = max_message_bytes
        self.consumer_timeout_ms = consumer_timeout_ms
        self.limits = Limits(node)
        self.replies = Replies(node)
        self.connections: dict[Connection, None] = {}
        self.alarm: str | None = None
        self.past_traffic = Traffic()  # Of channels that have closed.
        node.access_watchers.append(self._recheck_access)
        node.loop.call_later(TICK_SECONDS, self._tick)

    def accept(self) -> Connection:
        return Connection(self)

    async def admit(self, user: User, vhost: str) -> None:
        node = self.node
        try:
            node.access.check_vhost(user.name, vhost)
        except AmqpError:
            await node.replica.current()
            node.access.check_vhost(user.name, vhost)
        await self.limits.admit_connection(node.catalog.users[user.name], node.catalog.vhosts[vhost])
        if node.roster.is_drained:
            raise AmqpError(ReplyCode.CONNECTION_FORCED, self.drained_reason)

    @property
    def drained_reason(self) -> str:
        return f"node {self.node.name} is drained for maintenance"

    def retire(self, channel: Channel) -> None:
        self.node.counters.channels_closed += 1
        self.limits.release(channel)
        self.past_traffic.add(channel.line.traffic)

    def set_alarm(self, reason: str | None) -> None:
        """While there is one, a connection is blocked as soon as it publishes."""
        self.alarm = reason
        if reason is None:
            for connection in self.connections:
                connection.set_blocked(None)

    async def close_all(self, reason: str, seconds: float) -> None:
        """Gives publishes under way a moment to be confirmed first."""
        deadline = self.node.loop.time() + seconds
        for connection in self.connections:
            connection.outlet.block(True)
        await self._senders_idle(deadline)
        for connection in list(self.connections):
            connection.force_close(reason)
        await self._senders_idle(deadline + seconds)

    async def _senders_idle(self, deadline: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                await asyncio.sleep(0)
                for sender in list(self.node.directory.senders.values()):
                    if sender.leader:
                        await sender.handed_over()

    def _tick(self) -> None:
        self.node.loop.call_later(TICK_SECONDS, self._tick)
        for connection in list(self.connections):
            connection.tick()

    def _recheck_access(self) -> None:
        for connection in list(self.connections):
            connection.recheck_access()
