"""One end of a link: a vhost here or on another broker, used as a source or as a destination."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Final

from leveret.broker.catalog.shovels import vhost_in, without_login
from leveret.broker.internode.futures import resolve
from leveret.broker.message.batch import MessageBatch
from leveret.broker.message.tables import Table
from leveret.broker.protocols.amqp091.codec import methods as m

GONE: Final = "a message reached no queue: its queue is gone"
CANCELLED: Final = "the consumer was cancelled, as it is when its queue is deleted"


class LinkError(Exception):
    """Why a link cannot go on for now. The text holds no password."""


class NotFoundError(LinkError):
    pass


class Endpoint(ABC):
    """Deliveries have tags, and publishes have numbers. Both count up from 1."""

    def __init__(self, uri: str, cluster_name: str, cluster_id: str | None) -> None:
        self.uri = without_login(uri)
        self.vhost = vhost_in(uri)
        self.cluster_name = cluster_name
        self.cluster_id = cluster_id  # Only Leveret has one.
        self.ended: asyncio.Future[str] = asyncio.get_running_loop().create_future()  # With the reason.
        self.on_messages: Callable[[int, MessageBatch], None] = lambda *_: None  # Told the first tag.
        self.on_answer: Callable[[int, int, bool], None] = lambda *_: None  # First and last number, and if taken.

    def end(self, reason: str) -> None:
        resolve(self.ended, f"{self.uri}: {reason}")

    @property
    @abstractmethod
    def is_blocked(self) -> bool:
        """Whether an alarm holds up what is published."""

    @abstractmethod
    async def declare(self, method: m.Method) -> m.Method:
        """Any method for an exchange, a queue or a binding. A refusal raises LinkError, and ends nothing."""

    @abstractmethod
    async def consume(self, queue: str, tag: str, prefetch: int, arguments: Table) -> None: ...

    @abstractmethod
    async def cancel(self) -> None:
        """What was delivered can still be acked."""

    @abstractmethod
    async def get(self, queue: str) -> bool:
        """Whether there was a message, which comes as a delivery."""

    @abstractmethod
    def pause(self, is_paused: bool) -> None:
        """Holds back deliveries."""

    @abstractmethod
    def ack(self, first_tag: int, last_tag: int) -> None: ...

    @abstractmethod
    def publish(self, messages: MessageBatch, mandatory: bool) -> None:
        """Each by its own route. A mandatory one that reaches no queue ends the endpoint."""

    @abstractmethod
    async def close(self) -> None:
        """Gives back what is not acked. If it is cancelled, it still lets go of everything."""

    async def exists(self, passive: m.Method) -> bool:
        try:
            await self.declare(passive)
        except NotFoundError:
            return False
        return True

    async def ensure_queue(self, name: str, arguments: Table) -> None:
        """One that exists is taken as it is."""
        if not await self.exists(m.QueueDeclare(name, passive=True)):
            await self.declare(m.QueueDeclare(name, durable=True, arguments=arguments))

    async def counts(self, queue: str) -> m.QueueDeclareOk:
        reply = await self.declare(m.QueueDeclare(queue, passive=True))
        assert isinstance(reply, m.QueueDeclareOk)
        return reply

    async def ready_count(self, queue: str) -> int:
        return (await self.counts(queue)).message_count
