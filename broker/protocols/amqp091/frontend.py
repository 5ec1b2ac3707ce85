"""A node's AMQP side: all its connections, and what they share."""

import asyncio
from contextlib import suppress

from leveret.broker.auth.logins import Logins
from leveret.broker.catalog.model import User
from leveret.broker.cluster.node import Node
from leveret.broker.internode.counters import Traffic
from leveret.broker.message.errors import BrokerError
from leveret.broker.protocols.amqp091.channel import Channel
from leveret.broker.protocols.amqp091.codec.errors import AmqpError, ReplyCode
from leveret.broker.protocols.amqp091.connection import TICK_SECONDS, Connection
from leveret.broker.session.limits import Limits
from leveret.broker.session.replies import Replies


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
        except BrokerError:
            await node.catalog_replica.current()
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
            connection.socket.block(True)
        await self._queues_idle(deadline)
        for connection in list(self.connections):
            connection.force_close(reason)
        await self._queues_idle(deadline + seconds)

    async def _queues_idle(self, deadline: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                await asyncio.sleep(0)
                for queue_client in list(self.node.queue_clients.by_id.values()):
                    if queue_client.leader:
                        await queue_client.handed_over()

    def _tick(self) -> None:
        self.node.loop.call_later(TICK_SECONDS, self._tick)
        for connection in list(self.connections):
            connection.tick()

    def _recheck_access(self) -> None:
        for connection in list(self.connections):
            connection.recheck_access()
