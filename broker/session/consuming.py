"""A channel's consumers: starting, limiting and ending them."""

from dataclasses import replace
from functools import partial

from leveret.broker.catalog.consuming import ConsumeOptions, consume_options
from leveret.broker.catalog.events import event
from leveret.broker.catalog.model import Queue
from leveret.broker.catalog.refusals import invalid
from leveret.broker.client.credit_subscription import CreditSubscription
from leveret.broker.client.queue_client import QueueClient
from leveret.broker.client.subscription import QueueSubscription, StreamSubscription
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.message.tables import Table, to_bytes
from leveret.broker.schema import queue_pb2 as pb
from leveret.broker.schema.browsing_pb2 import Browse
from leveret.broker.session import operations
from leveret.broker.session.context import ChannelContext
from leveret.broker.session.credit import Credit
from leveret.broker.session.deliveries import Deliveries
from leveret.broker.session.dispatch import Dispatcher
from leveret.broker.session.handler import Consumer
from leveret.broker.session.steps import Steps


class Consumers:
    def __init__(self, channel: ChannelContext, steps: Steps) -> None:
        self.by_tag: dict[str, Consumer] = {}
        self.prefetch = 0  # For each consumer started from now on.
        self.hears_cancels = True  # If the client does not, a consumer that times out ends its channel.
        self.deliveries = Deliveries(channel)
        self.dispatcher = Dispatcher(channel, self.deliveries, self._lost)
        self._channel = channel
        self._steps = steps
        self._session = channel.session
        self._node = channel.session.node
        self._has_timeouts = False

    def set_prefetch(self, count: int, is_shared: bool = False) -> None:
        """A shared limit is for all the channel's consumers together. Zero is no limit."""
        if is_shared:
            self.dispatcher.shared_limit = count
        else:
            self.prefetch, self.dispatcher.shared_limit = count, 0
        for consumer in self.by_tag.values():
            if isinstance(consumer.subscription, QueueSubscription) and not consumer.no_ack:
                consumer.subscription.set_prefetch(self._effective(consumer.prefetch))
        self.dispatcher.resume()

    def _effective(self, prefetch: int) -> int:
        return min(filter(None, (prefetch, self.dispatcher.shared_limit)), default=0)

    # Starting

    async def readable(self, name: str) -> Queue:
        self._session.check("read", "queue", name)
        return await operations.find_queue(self._node, self._session.vhost.name, name, self._session.owner)

    async def subscribe(self, tag: str, name: str, arguments: Table, no_ack: bool, exclusive: bool = False) -> Consumer:
        """It gets nothing until `start`, so that its client can be answered first. The tag must be free."""
        queue = await self.readable(name)
        options = consume_options(queue, arguments)
        queue_client, consumer_id = self._node.queue_clients.of(queue), next(self._node.consumer_ids)
        own_limit = 0 if no_ack else self.prefetch
        prefetch = 0 if no_ack else self._effective(own_limit)
        if queue.type != "stream":
            subscription = QueueSubscription(queue_client, consumer_id, prefetch)
            consumer = self.by_tag[tag] = Consumer(
                tag, subscription, no_ack, own_limit, self.timeout_ms(queue, options.timeout_ms)
            )
            await subscription.start(options.priority, exclusive)
        elif no_ack:
            detail = f"automatic acknowledgement not supported by stream {queue.subject}"
            raise BrokerError(ErrorKind.NOT_IMPLEMENTED, detail)
        elif not prefetch:
            raise invalid(f"consumer prefetch count is not set for stream {queue.subject}")
        else:
            reader = _reader(queue_client, consumer_id, options)
            consumer = self.by_tag[tag] = Consumer(tag, reader, False, prefetch)
            await self._start_reader(reader, options)
        consumer.exclusive, consumer.arguments = exclusive, arguments
        return consumer

    async def subscribe_by_credit(
        self, tag: str, name: str, arguments: Table, no_ack: bool, credit: Credit
    ) -> Consumer:
        """Like `subscribe`, but no prefetch limit applies, and it gets nothing until `give_credit`."""
        queue = await self.readable(name)
        options = consume_options(queue, arguments)
        queue_client, consumer_id = self._node.queue_clients.of(queue), next(self._node.consumer_ids)
        if queue.type == "stream":
            reader = _reader(queue_client, consumer_id, options)
            consumer = self.by_tag[tag] = Consumer(tag, reader, no_ack, 0)
            starting = self._start_reader(reader, replace(options, start=credit.start or options.start))
        elif credit.selects or credit.start:
            raise invalid(f"only a stream can be filtered, or read from a time, and {queue.subject} is none")
        else:
            subscription = CreditSubscription(queue_client, consumer_id)
            timeout_ms = self.timeout_ms(queue, options.timeout_ms)
            consumer = self.by_tag[tag] = Consumer(tag, subscription, no_ack, 0, timeout_ms)
            starting = subscription.start(options.priority)
        consumer.credit, consumer.arguments = credit, arguments
        try:
            await starting
        except BrokerError:  # The channel outlives the refusal.
            self.by_tag.pop(tag, None)
            raise
        return consumer

    async def _start_reader(self, reader: StreamSubscription, options: ConsumeOptions) -> None:
        await reader.start(await self.seek(reader.queue_client, options))

    def give_credit(self, consumer: Consumer, count: int, drain: bool) -> None:
        """It replaces what the consumer had."""
        assert consumer.credit is not None
        consumer.credit.set(consumer.subscription, count, drain)
        if not consumer.subscription.loss:
            self.dispatcher.wake(consumer)

    def start(self, consumer: Consumer) -> None:
        consumer.subscription.on_delivery = partial(self.dispatcher.wake, consumer)
        consumer.subscription.when_writable = self._channel.session.flow.when_writable
        self.dispatcher.wake(consumer)
        self._announce("consumer.created", consumer)

    def adopt(self, tag: str, subscription: StreamSubscription, arguments: Table) -> None:
        """For a reader whose protocol takes its deliveries by itself. It is listed, and ended, like any other."""
        consumer = self.by_tag[tag] = Consumer(tag, subscription, True, 0)
        consumer.arguments = arguments
        self._announce("consumer.created", consumer)

    def _announce(self, kind: str, consumer: Consumer) -> None:
        if self._node.audit.has_listeners:
            details: Table = {"consumer_tag": consumer.tag, "channel": self._channel.number}
            details |= {"exclusive": consumer.exclusive, "ack_required": not consumer.no_ack}
            details["prefetch_count"] = consumer.prefetch
            self._session.announce(kind, consumer.subscription.queue_client.queue.name, details)

    async def seek(self, queue_client: QueueClient, options: ConsumeOptions) -> pb.Seek:
        """A time becomes an offset first, since finding it may take the disk, which applying an entry must not."""
        seek, browser = pb.Seek(name=to_bytes(options.reader_name or "")), self._node.browser
        match options.start:
            case "first", _:
                seek.first = True
            case "last", _:
                seek.last = True
            case "last batch", _:
                seek.last_batch = True
            case "offset", offset:
                seek.offset = offset
            case "time", time_ms:
                seek.offset = await browser.offset_at(queue_client, Browse(time_ms=time_ms))
            case "age", age_ms:
                seek.offset = await browser.offset_at(queue_client, Browse(age_ms=age_ms))
        return seek

    def timeout_ms(self, queue: Queue, asked: int | None) -> int | None:
        if asked is None:
            settings = queue.settings
            has_own = settings.HasField("consumer_timeout_ms")
            asked = settings.consumer_timeout_ms if has_own else self._session.consumer_timeout_ms
        self._has_timeouts |= asked is not None
        return asked

    # Settling

    def settle(self, settlement: int, tag: int, multiple: bool) -> None:
        self.deliveries.settle(settlement, tag, multiple)
        self.dispatcher.resume()

    def settle_consumer(self, settlement: int, tag: int) -> None:
        """Settles a delivery, and all that its consumer was given before it."""
        self.deliveries.settle_consumer(settlement, tag)
        self.dispatcher.resume()

    def acked(self, first_tag: int, last_tag: int) -> None:
        self.deliveries.settle_each(pb.ACK, first_tag, last_tag)
        self.dispatcher.resume()

    def recover(self, requeue: bool) -> None:
        requeue |= bool(self.deliveries.transaction)  # Rewinding would also bring back what the transaction settled.
        pieces = self.deliveries.take_all()
        again: dict[QueueSubscription, None] = {}
        for piece in pieces:
            subscription = piece[3][0].subscription
            if not requeue and isinstance(subscription, QueueSubscription) and subscription.is_live:
                again[subscription] = None
                self.deliveries.limited_count -= piece[1] - piece[0] + 1
            else:
                self.deliveries.send(pb.NACKED, [piece])
        for subscription in again:
            subscription.rewind()
        self.dispatcher.resume()

    # Ending

    async def cancel(self, tag: str) -> None:
        """What it was given can still be settled."""
        if consumer := self.remove(tag):
            await consumer.subscription.queue_client.handed_over()
            await operations.reap_if_unused(self._node, consumer.subscription.queue_client.queue)

    def remove(self, tag: str) -> Consumer | None:
        """Like `cancel`, but does not wait for the queue to hear of it."""
        if consumer := self.by_tag.pop(tag, None):
            consumer.subscription.cancel()
            self._announce("consumer.deleted", consumer)
        return consumer

    def _lost(self, consumer: Consumer) -> None:
        error = consumer.subscription.loss
        if error and error.kind is ErrorKind.UNAVAILABLE and self._channel.is_open:
            self._channel.handler.failed(error, None)
        else:  # In its turn, since the step under way may be the delete that ended it, which must be answered first.
            self._steps.submit(partial(self._dismiss, consumer))

    def _dismiss(self, consumer: Consumer) -> None:
        consumer.subscription.cancel()
        if consumer.tag is not None and self.by_tag.get(consumer.tag) is consumer:
            del self.by_tag[consumer.tag]
            self._announce("consumer.deleted", consumer)
            self._channel.handler.cancelled(consumer)

    def recheck_access(self) -> None:
        session = self._session
        for consumer in list(self.by_tag.values()):
            name = consumer.subscription.queue_client.queue.name
            if not self._node.access.permits(session.user, session.vhost.name, "read", "queue", name):
                self._dismiss(consumer)

    def tick(self) -> None:
        if self.dispatcher.shared_limit:
            self.dispatcher.tick()
        if self._has_timeouts:
            now = self._node.loop.time()
            for *_, (consumer, _, delivered_at) in list(self.deliveries.unacked.pieces):
                is_watched = consumer.timeout_ms is not None and not consumer.timed_out and self._channel.is_open
                if is_watched and (now - delivered_at) * 1000 > (consumer.timeout_ms or 0):
                    self._time_out(consumer)

    def _time_out(self, consumer: Consumer) -> None:
        self.deliveries.send(pb.RETURNED, self.deliveries.held_by(consumer))
        consumer.timed_out = True
        queue, limit = consumer.subscription.queue_client.queue, consumer.timeout_ms
        happened = event("consumer.timeout", queue.vhost, queue.name, True, consumer_tag=consumer.tag, timeout_ms=limit)
        self._node.audit.note(happened, self._session.actor)
        if consumer.tag is None or not self.hears_cancels:
            detail = f"delivery acknowledgement on channel {self._channel.number} timed out. Timeout value used: "
            self._channel.handler.failed(invalid(f"{detail}{consumer.timeout_ms} ms"), None)
        else:
            self._dismiss(consumer)
            self.dispatcher.resume()

    def release(self, settlement: int) -> list[Queue]:
        """Ends all consumers and requeues what is unacked. Returns the queues that they consumed."""
        consumers, self.by_tag = list(self.by_tag.values()), {}
        self.deliveries.roll_back()
        self.deliveries.send(settlement, self.deliveries.take_all())
        for consumer in consumers:
            consumer.subscription.cancel()
            self.deliveries.touch(consumer.subscription.queue_client)
            self._announce("consumer.deleted", consumer)
        return [consumer.subscription.queue_client.queue for consumer in consumers]


def _reader(queue_client: QueueClient, consumer_id: int, options: ConsumeOptions) -> StreamSubscription:
    return StreamSubscription(queue_client, consumer_id, [*map(to_bytes, options.filters)], options.match_unfiltered)
