"""Taking one message at a time from a queue."""

from collections.abc import Awaitable
from functools import partial

from leveret.broker.catalog.model import Queue
from leveret.broker.client.delivery_counts import with_delivery_counts
from leveret.broker.client.subscription import Get
from leveret.broker.message.errors import BrokerError
from leveret.broker.session.consuming import Consumers
from leveret.broker.session.context import ChannelContext
from leveret.broker.session.handler import Consumer
from leveret.broker.session.steps import Steps


class Getter:
    def __init__(self, channel: ChannelContext, steps: Steps, consumers: Consumers) -> None:
        self._channel = channel
        self._steps = steps
        self._consumers = consumers
        self._node = channel.session.node
        self._flow = channel.session.flow
        self._get: Get | None = None  # While its answer is awaited.
        self._no_ack = False

    def get(self, queue_name: str, no_ack: bool) -> Awaitable[None] | None:
        """A step. It usually needs neither a task nor a future, which would cost more than the rest of it."""
        session = self._channel.session
        session.check("read", "queue", queue_name)
        try:
            queue = session.vhost.queue(queue_name, session.owner)
        except BrokerError:  # Only a catalog that is known to be current may refuse.
            queue = None
        if queue is None or self._flow.is_backed_up:
            return self._get_later(queue_name, no_ack)
        self._get_from(queue, no_ack)
        return None

    async def _get_later(self, queue_name: str, no_ack: bool) -> None:
        await self._flow.drained()
        if not self._flow.is_closing:
            self._get_from(await self._consumers.readable(queue_name), no_ack)

    def _get_from(self, queue: Queue, no_ack: bool) -> None:
        get = Get(self._node.queue_clients.of(queue), next(self._node.consumer_ids))
        get.on_delivery = partial(self._flow.soon, self._look)
        get.ask()
        self._get, self._no_ack = get, no_ack
        self._steps.suspend()

    def _look(self) -> None:
        if self._get and self._get.is_ready:
            self._steps.resume(self._answer)

    def _answer(self) -> None:
        get, no_ack, channel = self._get, self._no_ack, self._channel
        assert get is not None
        self._get = None
        if self._flow.is_closing:
            get.cancel()
            return
        queue, delivery = get.queue_client.queue, get.collect()
        for traffic in (channel.traffic, get.queue_client.traffic, self._node.counters.by_queue_type[queue.type]):
            if delivery is None:
                traffic.get_empty += 1
            elif no_ack:
                traffic.get_no_ack += 1
            else:
                traffic.get += 1
        if delivery is None:
            channel.handler.got(0, None, False, 0)
            return
        consumer = Consumer(None, get, no_ack, 0, self._consumers.timeout_ms(queue, None))
        tag = self._consumers.deliveries.record(consumer, delivery.first, 1)
        message = with_delivery_counts(delivery, queue)
        if channel.session.vhost.tracing:
            channel.tracer().delivered(message, queue.name, delivery.acquired > 0)
        channel.handler.got(tag, message, delivery.acquired > 0, get.left)

    def cancel(self) -> None:
        if self._get:
            self._get.cancel()
            self._get = None
