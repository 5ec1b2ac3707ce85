"""A client that has logged in and opened a vhost, and all such clients of one node."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from leveret.broker.catalog.model import User
from leveret.broker.client.queue_client import LEADER_TIMEOUT_SECONDS
from leveret.broker.cluster.node import Node
from leveret.broker.internode.counters import Traffic
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.schema import queue_pb2 as pb
from leveret.broker.session.channel import Channel
from leveret.broker.session.context import ChannelContext, SessionContext
from leveret.broker.session.flow import Flow
from leveret.broker.session.handler import ChannelHandler
from leveret.broker.session.limits import CHANNELS, Limits
from leveret.broker.session.operations import let_dead_letters_leave
from leveret.broker.session.replies import Replies
from leveret.broker.session.tenants import Tenants


class Session:
    def __init__(self, sessions: "Sessions", context: SessionContext) -> None:
        self.context = context
        self.channels: dict[int, Channel] = {}
        self.is_blocked = False
        self.on_blocked: Callable[[str | None], None] = lambda _: None  # Told why, and None when it may go on.
        self.on_forced_close: Callable[[str], None] = lambda _: self.abort(is_forced=True)
        self.on_access_changed: Callable[[], None] | None = None
        self._sessions = sessions
        self._node = sessions.node
        self._is_finishing = False
        self._expiry: asyncio.TimerHandle | None = None
        self._watch_expiry()

    def open_channel(self, number: int, handler: ChannelHandler) -> Channel:
        channel = self.channels[number] = Channel(ChannelContext(self.context, number, handler))
        self._node.counters.channels_opened += 1
        self._announce_channel("channel.created", number)
        return channel

    def admit_channel(self, channel: Channel) -> Awaitable[None] | None:
        """A step, for a protocol whose clients open channels: counts it against its user's limit."""
        user, limits = self.context.user, self._sessions.limits
        self._node.messenger.budget.check_memory("channels", self._node.name, ErrorKind.UNAVAILABLE)

        async def admit() -> None:
            await limits.admit_channel(user)
            limits.count_channel(channel, user)

        if CHANNELS in user.limits:
            return admit()
        limits.count_channel(channel, user)
        return None

    def close_channel(self, channel: Channel) -> None:
        """Once it has handed over, or was aborted."""
        channel.context.is_open = False
        channel.steps.drop_waiting()
        if self.channels.pop(channel.context.number, None):
            self._node.counters.channels_closed += 1
            self._announce_channel("channel.closed", channel.context.number)
            self._sessions.limits.release(channel)
            self._sessions.past_traffic.add(channel.context.traffic)

    def _announce_channel(self, kind: str, number: int) -> None:
        if self._node.audit.has_listeners:
            self.context.announce(kind, f"{self.context.actor.connection} ({number})", {"number": number})

    def note_publish(self) -> None:
        """During an alarm, a client is not read from once it has published."""
        if self._sessions.alarm and not self.is_blocked:
            self.set_blocked(self._sessions.alarm)

    def set_blocked(self, reason: str | None) -> None:
        if self.is_blocked != bool(reason) and not self._is_finishing:
            self.is_blocked = bool(reason)
            self.context.flow.pause(self.is_blocked)
            self.on_blocked(reason)

    def set_ticking(self, is_ticking: bool) -> None:
        """One that consumes no queue needs no ticks until it finishes."""
        if is_ticking and self in self._sessions.open_sessions:
            self._sessions.ticking[self] = None
        else:
            self._sessions.ticking.pop(self, None)

    def tick(self) -> None:
        for channel in list(self.channels.values()):
            channel.consumers.tick()
            if self._is_finishing and self._sessions.alarm and self.context.flow.is_closing:
                channel.abort()  # Its publishes could wait for hours, with all that it holds, and nobody hears of them.

    def recheck_access(self) -> None:
        user, vhost, catalog = self.context.user, self.context.vhost, self._node.catalog
        if self._is_finishing:
            return
        if catalog.vhosts.get(vhost.name) is not vhost:
            self.on_forced_close(f"vhost '{vhost.name}' is deleted")
        elif not user.grants and user.name not in catalog.users:
            self.on_forced_close(f"user '{user.name}' is deleted")
        elif not self._node.access.reaches(user, vhost):
            self.on_forced_close(f"access to vhost '{vhost.name}' was revoked for user '{user.name}'")
        else:
            self.context.user = self._sessions.as_of_now(user)
            for channel in self.channels.values():
                channel.consumers.recheck_access()
            if self.on_access_changed:
                self.on_access_changed()

    def renew(self, user: User) -> None:
        """The client has shown a new token, whose scopes and expiry replace those of the last."""
        self.context.user = user
        self._watch_expiry()
        self.recheck_access()

    def _watch_expiry(self) -> None:
        if self._expiry:
            self._expiry.cancel()
        if grants := self.context.user.grants:
            seconds = (grants.expires_at_ms - self._node.host.wall_time_ms()) / 1000
            self._expiry = self._node.loop.call_later(max(0.0, seconds), self._expired)

    def _expired(self) -> None:
        if not self._is_finishing:
            self.on_forced_close(f"the token of user '{self.context.user.name}' has expired")

    # Ending

    def finish(self) -> asyncio.Task[None]:
        """The client has left or asked to. Lets what it sent take effect, and then gives back the rest."""
        self._is_finishing = True
        self.set_ticking(True)
        for channel in self.channels.values():
            channel.steps.submit(channel.release)
        return self._node.background.start(self._hand_over())

    async def _hand_over(self) -> None:
        for channel in list(self.channels.values()):
            await channel.steps.idle()
            await channel.hand_over()
        if owner := self.context.owner:
            await let_dead_letters_leave(self._node, owner)
        if deletions := self._release():
            await asyncio.wait(deletions, timeout=LEADER_TIMEOUT_SECONDS)

    def abort(self, is_forced: bool) -> None:
        """If it is forced, through no fault of the client's, no attempt counts against what is given back."""
        for channel in list(self.channels.values()):
            channel.abort(pb.RETURNED if is_forced else pb.FAILED)
        if not self._is_finishing:
            self._is_finishing = True
            self._release()

    def _release(self) -> list[asyncio.Future[BrokerError | bool]]:
        del self._sessions.open_sessions[self]
        if self._expiry:
            self._expiry.cancel()
        self.set_ticking(False)
        self._node.counters.connections_closed += 1
        self._sessions.limits.release(self)
        for channel in list(self.channels.values()):
            self.close_channel(channel)
        if self._node.audit.has_listeners and self.context.actor_for:
            self.context.announce("connection.closed", self.context.actor.connection, {})
        return self._node.exclusive_queues.delete_all_of(self.context.owner) if self.context.owner else []


class Sessions:
    def __init__(self, node: Node, max_message_bytes: int, consumer_timeout_ms: int | None) -> None:
        self.node = node
        self.max_message_bytes = max_message_bytes
        self.limits = Limits(node)
        self.replies = Replies(node)
        self.tenants = Tenants(node)
        self.open_sessions: dict[Session, None] = {}
        self.ticking: dict[Session, None] = {}
        self.alarm: str | None = None
        self.past_traffic = Traffic()  # Of channels that have closed.
        self._consumer_timeout_ms = consumer_timeout_ms
        node.access_watchers.append(self._recheck_access)
        node.alarms.watchers.append(self._set_alarm)
        node.tickers.append(self._tick)

    async def open(self, user: User, vhost: str, flow: Flow) -> Session:
        """The caller must finish or abort it."""
        node, catalog = self.node, self.node.catalog
        if not self._may_open(user, vhost):
            await node.catalog_replica.current()
            node.access.check_vhost(user, vhost)
        node.messenger.budget.check_memory("connections", node.name, ErrorKind.UNAVAILABLE)
        await self.limits.admit_connection(self.as_of_now(user), catalog.vhosts[vhost])
        if node.roster.is_drained:
            raise BrokerError(ErrorKind.UNAVAILABLE, self.drained_reason)
        node.access.check_vhost(user, vhost)
        context = SessionContext(node, self.replies, self.tenants, flow, self.as_of_now(user), catalog.vhosts[vhost])
        context.owner, context.consumer_timeout_ms = node.exclusive_queues.new_owner(), self._consumer_timeout_ms
        session = Session(self, context)
        self.open_sessions[session] = self.ticking[session] = None
        self.limits.count_connection(session, context.user, context.vhost)
        node.counters.connections_opened += 1
        return session

    def _may_open(self, user: User, vhost: str) -> bool:
        try:
            self.node.access.check_vhost(user, vhost)
        except BrokerError:
            return False
        return True

    def as_of_now(self, user: User) -> User:
        return user if user.grants else self.node.catalog.users[user.name]

    @property
    def drained_reason(self) -> str:
        return f"node {self.node.public_name} is drained for maintenance"

    def traffic(self) -> Traffic:
        """Of all the clients that this node has had."""
        total = Traffic()
        total.add(self.past_traffic)
        for session in self.open_sessions:
            for channel in session.channels.values():
                total.add(channel.context.traffic)
        return total

    async def queues_idle(self, deadline: float) -> None:
        """Waits until the queues that have a leader have all that was sent to them."""
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                await asyncio.sleep(0)
                for queue_client in list(self.node.queue_clients.by_id.values()):
                    if queue_client.leader:
                        await queue_client.handed_over()

    def _set_alarm(self, reason: str | None) -> None:
        self.alarm = reason
        if reason is None:
            for session in list(self.open_sessions):
                session.set_blocked(None)

    def _tick(self) -> None:
        for session in list(self.ticking):
            session.tick()

    def _recheck_access(self) -> None:
        for session in list(self.open_sessions):
            session.recheck_access()
