"""Consumers that live across HTTP requests, so that a message is removed only after its client has dealt with it."""

import asyncio
import secrets
from contextlib import suppress
from typing import Final

from leveret.broker.catalog.model import Queue
from leveret.broker.catalog.refusals import invalid, missing
from leveret.broker.client.subscription import Delivery, QueueSubscription
from leveret.broker.cluster.node import Node
from leveret.broker.internode.counters import Traffic
from leveret.broker.schema import queue_pb2 as pb

LEASE_SECONDS: Final = 30  # How long a client that has died keeps messages from the others.
LEASES_PER_USER_MAX: Final = 100  # On one node. Each may hold a feed's window of messages in memory.


class Lease:
    """Messages are counted from 0 in the order that they are taken."""

    def __init__(self, node: Node, queue: Queue, user: str, prefetch: int, leases: dict[str, "Lease"]) -> None:
        if sum(lease.user == user for lease in leases.values()) >= LEASES_PER_USER_MAX:
            raise invalid(f"user '{user}' has {LEASES_PER_USER_MAX} leases on this node already")
        self.id = secrets.token_hex(16)
        self.queue = queue
        self.user: str = user
        self.subscription = QueueSubscription(node.queue_clients.of(queue), next(node.consumer_ids), prefetch)
        self._loop, self._leases, self._prefetch = node.loop, leases, prefetch
        self._taken = self._done = 0
        self._news = asyncio.Event()
        self.subscription.on_delivery = self._news.set
        self._expiry = self._loop.call_later(LEASE_SECONDS, self.end, pb.RETURNED)
        leases[self.id] = self

    def renew(self) -> None:
        self._expiry.cancel()
        self._expiry = self._loop.call_later(LEASE_SECONDS, self.end, pb.RETURNED)

    def acknowledge(self, done: int) -> Traffic:
        """Removes the first `done` messages. Saying so twice does no harm."""
        self._check_live()
        if done > self._taken:
            raise invalid(f"only {self._taken} messages have been taken under this lease")
        count = max(0, done - self._done)
        self._settle(pb.ACK, count)
        return Traffic(ack=count)

    def _settle(self, settlement: int, count: int) -> None:
        if count:
            self.subscription.settle(settlement, self._done, self._done + count - 1)
            self._done += count

    async def is_any_coming(self) -> bool:
        """Whether the queue has checked out messages to this lease that were not taken yet."""
        if self.subscription.inbox:
            return True
        await (
            self.subscription.queue_client.handed_over()
        )  # The credit from acks is used only at the end of their entry.
        adjust = pb.Adjust(consumer=self.subscription.id, prefetch=self._prefetch)
        return (
            await self.subscription.queue_client.ask(pb.Command(adjust=adjust))
        ).position > self.subscription.position

    async def arrival(self, seconds: float | None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self.subscription.is_live and not self.subscription.inbox:
                    self._news.clear()
                    await self._news.wait()

    def take(self, count: int) -> list[Delivery]:
        self._check_live()
        deliveries, end = [], self._taken + count
        while self._taken < end and self.subscription.inbox:
            deliveries.append(self.subscription.take(end - self._taken))
            self._taken += deliveries[-1].count
        return deliveries

    def _check_live(self) -> None:
        if not self.subscription.is_live:
            self.end(pb.RETURNED)
            raise self.subscription.loss or missing("such lease: it has ended")

    def end(self, settlement: int) -> None:
        """Gives back whatever was not acknowledged."""
        if self._leases.pop(self.id, None):
            self._expiry.cancel()
            self.subscription.cancel()
            if not self.subscription.loss:
                self._settle(settlement, self._taken - self._done)
            self._news.set()
