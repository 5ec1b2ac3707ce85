"""A channel for a client inside the node, such as an HTTP request, which awaits what a protocol would be told."""

from asyncio import Future
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial
from typing import NamedTuple

from leveret.broker.catalog.model import User, VHost
from leveret.broker.internode.futures import resolve
from leveret.broker.message.batch import Burst, MessageBatch
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.schema import queue_pb2 as pb
from leveret.broker.session.channel import Channel
from leveret.broker.session.context import ChannelContext, SessionContext
from leveret.broker.session.flow import Flow
from leveret.broker.session.handler import Consumer, Publication, ReturnReason
from leveret.broker.session.session import Sessions


class Got(NamedTuple):
    message: MessageBatch
    redelivered: bool
    left: int


class LocalChannel:
    """It counts as no connection. At the end of its `with`, what it has not settled goes back as it was."""

    def __init__(self, sessions: Sessions, user: User, vhost: VHost) -> None:
        node = sessions.node
        self._sessions = sessions
        self._channel = Channel(
            ChannelContext(
                SessionContext(
                    node, sessions.replies, sessions.tenants, Flow(node.turn, node.messenger.budget), user, vhost
                ),
                0,
                self,
            )
        )
        self._answer: Future[Got | BrokerError | None] = node.loop.create_future()

    def __enter__(self) -> "LocalChannel":
        return self

    def __exit__(self, *_: object) -> None:
        self._channel.abort(pb.UNSEEN)
        self._sessions.past_traffic.add(self._channel.context.traffic)

    def check_exchange(self, name: str) -> None:
        self._channel.publisher.check_exchange(name)

    async def publish(
        self, exchange: str, bursts: list[Burst], time_limit: AbstractAsyncContextManager[object] | None = None
    ) -> list[Publication]:
        """Returns when their queues have answered. If one is invalid, none is sent. Each holds one message.

        The time limit is for the answers, and not for what the vhost's rate makes them wait.
        """
        publisher = self._channel.publisher
        publisher.check_exchange(exchange)
        if self._sessions.alarm:
            raise BrokerError(
                ErrorKind.UNAVAILABLE, f"publishers are blocked, as the cluster is {self._sessions.alarm}"
            )
        self._channel.select_confirms()
        publications: list[Publication] = []
        if rest := publisher.send_all([publisher.route(burst) for burst in bursts], publications):
            await rest
        async with time_limit or nullcontext():
            await publisher.confirms.idle()
        return publications

    async def get(self, queue_name: str) -> Got | None:
        self._answer = self._sessions.node.loop.create_future()
        self._channel.steps.submit(partial(self._channel.getter.get, queue_name, False))
        answer = await self._answer
        if isinstance(answer, BrokerError):
            raise answer
        return answer

    async def settle_all(self, settlement: int) -> None:
        self._channel.consumers.settle(settlement, 0, multiple=True)
        await self._channel.consumers.deliveries.handed_over()

    # Called by the channel

    def got(self, tag: int, message: MessageBatch | None, redelivered: bool, left: int) -> None:
        resolve(self._answer, Got(message, redelivered, left) if message else None)

    def failed(self, error: BrokerError, cause: object) -> None:
        resolve(self._answer, error)

    def crashed(self) -> None:
        raise

    def confirmed(self, publications: list[Publication], oldest_open_tag: int) -> None:
        """`publish` returns them."""

    def returned(self, burst: Burst, place: int, reason: ReturnReason) -> None:
        """Its publication has no targets."""

    def deliver(self, consumer: Consumer, first_tag: int, messages: MessageBatch, redelivered: bool) -> None:
        raise AssertionError("it has no consumers")

    def cancelled(self, consumer: Consumer) -> None:
        raise AssertionError("it has no consumers")
