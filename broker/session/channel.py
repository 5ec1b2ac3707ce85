"""One ordered lane of a session, with its own publishes, consumers and transaction."""

from collections.abc import Awaitable
from functools import partial

from leveret.broker.catalog.model import Queue
from leveret.broker.catalog.refusals import invalid
from leveret.broker.message.batch import Burst
from leveret.broker.schema import queue_pb2 as pb
from leveret.broker.session import operations
from leveret.broker.session.consuming import Consumers
from leveret.broker.session.context import ChannelContext
from leveret.broker.session.declaring import Declarer
from leveret.broker.session.getting import Getter
from leveret.broker.session.publishing import Publisher
from leveret.broker.session.steps import Steps


class Channel:
    """A protocol calls the methods of its parts from steps, which it gives to `steps.submit`."""

    def __init__(self, context: ChannelContext) -> None:
        self.context = context
        self.steps = Steps(context)
        self.declarer = Declarer(context.session)
        self.publisher = Publisher(context)
        self.consumers = Consumers(context, self.steps)
        self.getter = Getter(context, self.steps, self.consumers)
        self._node = context.session.node
        self._consumed: list[Queue] = []

    def publish(self, bursts: list[Burst], cause: object = None) -> None:
        """Submits its own steps."""
        if self._node.alarms.by_node:
            self.steps.submit(self._node.alarms.disk_wait, cause)
        size = sum([burst.messages.size for burst in bursts]) if self.steps.is_busy else 0
        self.steps.submit(partial(self.publisher.publish, bursts), cause, size)

    def publish_in_step(self, bursts: list[Burst]) -> Awaitable[None] | None:
        """For a step that had other work to do first. Returns the rest of its work."""
        waiting = self._node.alarms.disk_wait() if self._node.alarms.by_node else None
        return self._publish_after(waiting, bursts) if waiting else self.publisher.publish(bursts)

    async def _publish_after(self, waiting: Awaitable[None], bursts: list[Burst]) -> None:
        await waiting
        if rest := self.publisher.publish(bursts):
            await rest

    # Confirms and transactions

    def select_confirms(self) -> None:
        if self.publisher.transaction is not None:
            raise invalid("cannot switch from tx to confirm mode")
        self.publisher.confirms.is_selected = True

    def select_transactions(self) -> None:
        if self.publisher.confirms.is_selected:
            raise invalid("cannot switch from confirm to tx mode")
        if self.publisher.transaction is None:
            self.publisher.transaction, self.consumers.deliveries.transaction = [], []

    def roll_back(self) -> None:
        self._check_transactional()
        self.publisher.drop_transaction()
        self.consumers.deliveries.roll_back()

    async def commit(self) -> None:
        self._check_transactional()
        # Acks wait for the publishes: if those fail, the messages that they were made from must come again.
        await self.publisher.commit()
        await self.commit_settlements()

    async def commit_settlements(self) -> None:
        settled = self.consumers.deliveries.commit()
        self.consumers.dispatcher.resume()
        await self.consumers.deliveries.handed_over()
        for consumer in settled:
            if consumer.timed_out or consumer.subscription.was_given_up:
                subject = consumer.subscription.queue_client.queue.subject
                raise invalid(f"partial tx completion: {subject} may deliver again what the transaction settled")

    def _check_transactional(self) -> None:
        if self.publisher.transaction is None:
            raise invalid("channel is not transactional")

    # Ending

    def release(self, settlement: int = pb.FAILED) -> None:
        """Ends its consumers, and gives back all that it holds."""
        self.publisher.drop_transaction()
        self.publisher.stop_replies()
        self.getter.cancel()
        self._consumed += self.consumers.release(settlement)

    async def hand_over(self, settlement: int = pb.FAILED) -> None:
        """Releases, and waits until the queues have all that the client sent."""
        self.release(settlement)
        await self.publisher.confirms.idle()
        await self.consumers.deliveries.handed_over()
        consumed, self._consumed = self._consumed, []
        await operations.reap_if_unused(self._node, *consumed)

    def abort(self, settlement: int = pb.FAILED) -> None:
        """Drops what is waiting, and releases. The handler hears no more."""
        self.publisher.confirms.abandon()
        self.context.is_open = False
        self.steps.cancel()
        self.release(settlement)
