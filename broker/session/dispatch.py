"""Hands over a channel's deliveries, as far as its flow and its prefetch limits allow."""

from asyncio import TimerHandle
from collections import OrderedDict
from collections.abc import Callable
from typing import Final

from leveret.broker.client.delivery_counts import with_delivery_counts
from leveret.broker.client.queue_client import QueueClient
from leveret.broker.client.subscription import QueueSubscription
from leveret.broker.session.context import ChannelContext
from leveret.broker.session.credit import Credit
from leveret.broker.session.deliveries import Deliveries
from leveret.broker.session.handler import Consumer

UNLIMITED: Final = 1 << 30
FIRST_PICK_SECONDS: Final = 0.1  # How long room is kept for a consumer that gave its messages back.


class Dispatcher:
    """A queue enforces its own consumer's prefetch. A channel-wide limit spans queues, so it is enforced here.

    Messages that wait for it go back to their queue after a moment, in case another client is free.
    """

    def __init__(self, channel: ChannelContext, deliveries: Deliveries, on_lost: Callable[[Consumer], None]) -> None:
        self.shared_limit = 0
        self.window: int = UNLIMITED  # How many more the handler can take for all consumers with credit.
        self._channel = channel
        self._flow = channel.session.flow
        self._deliveries = deliveries
        self._on_lost = on_lost
        self._ready: OrderedDict[Consumer, None] = OrderedDict()
        self._at_own_limit: list[Consumer] = []
        self._was_ready: list[Consumer] = []  # At the last tick.
        self._paused: list[Consumer] = []
        self._first_pick: tuple[Consumer, TimerHandle] | None = None

    def wake(self, consumer: Consumer) -> None:
        if consumer.subscription.loss:
            self._flow.soon(lambda: self._on_lost(consumer))
        else:
            self._ready[consumer] = None
            self._flow.soon(self._write)

    def resume(self) -> None:
        """There may be room again."""
        if self._at_own_limit:
            self._ready.update(dict.fromkeys(self._at_own_limit))
            self._at_own_limit.clear()
        if self._paused and self._shared_room > 0:
            self._unpause()
        if self._ready:
            self._flow.soon(self._write)

    @property
    def _shared_room(self) -> int:
        return self.shared_limit - self._deliveries.limited_count if self.shared_limit else UNLIMITED

    def _write(self) -> None:
        ready, passed_over = self._ready, []
        while ready and self._flow.has_room:
            consumer = ready.popitem(last=False)[0]
            subscription = consumer.subscription
            if consumer.credit is not None:
                if subscription.inbox and consumer.credit.count and self.window <= 0:
                    passed_over.append(consumer)
                else:
                    self._serve_credit(consumer, consumer.credit)
                continue
            if not subscription.inbox:
                continue
            room = UNLIMITED if consumer.no_ack else self._shared_room
            if room <= 0 or (self._first_pick and self._first_pick[0] is not consumer and not consumer.no_ack):
                passed_over.append(consumer)
                continue
            if consumer.prefetch and (room := min(room, consumer.prefetch - subscription.unsettled)) <= 0:
                if consumer not in self._at_own_limit:
                    self._at_own_limit.append(consumer)
                continue
            self._deliver(consumer, room)
            if subscription.inbox:
                ready[consumer] = None
        for consumer in reversed(passed_over):
            ready[consumer] = None
            ready.move_to_end(consumer, last=False)
        if ready and not self._flow.has_room:
            self._flow.when_room(self._write)

    def _serve_credit(self, consumer: Consumer, credit: Credit) -> None:
        subscription = consumer.subscription
        if subscription.inbox and credit.count:
            most = credit.select(subscription, min(credit.count, self.window))
            if most:
                credit.count -= min(most, subscription.inbox[0].count)
                self._deliver(consumer, most)
            if subscription.inbox and credit.count:
                if credit.has_done_enough():
                    self._channel.session.node.loop.call_soon(self.wake, consumer)
                else:
                    self._ready[consumer] = None
        credit.review(subscription)

    def _deliver(self, consumer: Consumer, most: int) -> None:
        channel, queue_client = self._channel, consumer.subscription.queue_client
        delivery = consumer.subscription.take(most)
        count, redelivered = delivery.count, delivery.acquired > 0
        messages = with_delivery_counts(delivery, queue_client.queue)
        first_tag = self._deliveries.record(consumer, delivery.first, count)
        if channel.session.vhost.tracing:
            channel.tracer().delivered(messages, queue_client.queue.name, redelivered)
        channel.handler.deliver(consumer, first_tag, messages, redelivered)
        self.count(queue_client, count, consumer.no_ack, redelivered)
        if self._first_pick and self._first_pick[0] is consumer:
            self._end_first_pick()

    def count(self, queue_client: QueueClient, count: int, no_ack: bool, redelivered: bool) -> None:
        channel = self._channel
        for traffic in (
            channel.traffic,
            queue_client.traffic,
            channel.session.node.counters.by_queue_type[queue_client.queue.type],
        ):
            if no_ack:
                traffic.deliver_no_ack += count
            else:
                traffic.deliver += count
            traffic.redeliver += count * redelivered

    def tick(self) -> None:
        if self._shared_room <= 0:
            for consumer in self._was_ready:
                subscription = consumer.subscription
                if isinstance(subscription, QueueSubscription) and subscription.inbox and not consumer.no_ack:
                    subscription.pause()
                    self._paused.append(consumer)
        self._was_ready = list(self._ready)

    def _unpause(self) -> None:
        paused, self._paused = self._paused, []
        for consumer in paused:
            assert isinstance(consumer.subscription, QueueSubscription)
            consumer.subscription.unpause()
        if self._first_pick is None:
            self._first_pick = (
                paused[0],
                self._channel.session.node.loop.call_later(FIRST_PICK_SECONDS, self._end_first_pick),
            )

    def _end_first_pick(self) -> None:
        if self._first_pick:
            self._first_pick[1].cancel()
            self._first_pick = None
            self.resume()
