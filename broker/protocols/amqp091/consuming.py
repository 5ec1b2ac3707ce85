"""A channel's consumers: starting, limiting and ending them."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Final

from leveret.broker.catalog.consuming import ConsumeOptions, consume_options
from leveret.broker.catalog.keys import CLASSIC
from leveret.broker.catalog.model import Queue
from leveret.broker.catalog.refusals import invalid
from leveret.broker.client.delivery_counts import with_delivery_counts
from leveret.broker.client.queue_client import QueueClient
from leveret.broker.client.subscription import Get, QueueSubscription, StreamSubscription
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.message.tables import to_bytes
from leveret.broker.message.traits import DIRECT_REPLY_TO
from leveret.broker.protocols.amqp091.client import Line
from leveret.broker.protocols.amqp091.codec import methods as m
from leveret.broker.protocols.amqp091.codec.errors import AmqpError, ReplyCode
from leveret.broker.protocols.amqp091.codec.writer import content_frames, deliver_frames, get_ok_frame
from leveret.broker.protocols.amqp091.deliveries import Consumer, Deliveries
from leveret.broker.protocols.amqp091.dispatch import Dispatcher
from leveret.broker.protocols.amqp091.publishing import Publisher
from leveret.broker.schema import queue_pb2 as pb
from leveret.broker.schema.browsing_pb2 import Browse
from leveret.broker.session import operations
from leveret.broker.session.names import generated_name
from leveret.broker.session.replies import Replies

UNREAD_DIRECT_REPLY_BYTES_MAX: Final = 32 << 20  # Beyond this they are dropped: no queue stands behind them.


class Consumers:
    def __init__(self, line: Line, publisher: Publisher, replies: Replies, on_got: Callable[[], None]) -> None:
        """`on_got` is called when it is time for `answer_get`."""
        self.by_tag: dict[str, Consumer] = {}
        self.prefetch = 0  # For each consumer started from now on.
        self.deliveries = Deliveries(line)
        self.dispatcher = Dispatcher(line, self.deliveries, self._lost)
        self._line = line
        self._client = line.client
        self._node = line.client.node
        self._publisher = publisher
        self._replies = replies
        self._reply_tag: str | None = None
        self._has_timeouts = False
        self._on_got = on_got
        self._get: tuple[Get, bool] | None = None  # With its `no_ack`, while its answer is awaited.

    def qos(self, method: m.BasicQos) -> None:
        if method.prefetch_size:
            raise AmqpError(ReplyCode.NOT_IMPLEMENTED, f"prefetch_size!=0 ({method.prefetch_size})")
        # Celery takes any broker but RabbitMQ to follow the specification, where this limit is the channel's.
        if method.global_ or self._client.properties.get("product") == "py-amqp":
            self.dispatcher.shared_limit = method.prefetch_count
        else:
            self.prefetch, self.dispatcher.shared_limit = method.prefetch_count, 0
        for consumer in self.by_tag.values():
            if isinstance(consumer.subscription, QueueSubscription) and not consumer.no_ack:
                consumer.subscription.set_prefetch(self._effective(consumer.prefetch))
        self.dispatcher.resume()
        self._line.send(m.BasicQosOk())

    def _effective(self, prefetch: int) -> int:
        return min(filter(None, (prefetch, self.dispatcher.shared_limit)), default=0)

    # Starting

    async def consume(self, method: m.BasicConsume, queue_name: str) -> None:
        tag = method.consumer_tag or generated_name("amq.ctag-")
        if tag in self.by_tag or tag == self._reply_tag:
            raise AmqpError(ReplyCode.NOT_ALLOWED, f"attempt to reuse consumer tag '{tag}'")
        consumer = None
        if queue_name == DIRECT_REPLY_TO:
            self._consume_replies(tag, method.no_ack)
        else:
            consumer = await self._subscribe(tag, method, await self._readable(queue_name))
        if not method.no_wait:
            self._line.send(m.BasicConsumeOk(tag))
        if consumer:
            consumer.subscription.on_delivery = partial(self.dispatcher.wake, consumer)
            self.dispatcher.wake(consumer)

    def _check_readable(self, name: str) -> None:
        self._node.access.check_resource(self._client.user.name, self._client.vhost.name, "read", "queue", name)

    async def _readable(self, name: str) -> Queue:
        self._check_readable(name)
        return await operations.find_queue(self._node, self._client.vhost.name, name, self._client.owner)

    async def _subscribe(self, tag: str, method: m.BasicConsume, queue: Queue) -> Consumer:
        options = consume_options(queue, method.arguments)
        queue_client, consumer_id = self._node.queue_clients.of(queue), next(self._node.consumer_ids)
        own_limit = 0 if method.no_ack else self.prefetch
        prefetch = 0 if method.no_ack else self._effective(own_limit)
        if queue.type != "stream":
            subscription = QueueSubscription(queue_client, consumer_id, prefetch)
            consumer = self.by_tag[tag] = Consumer(
                tag, subscription, method.no_ack, own_limit, self._timeout_ms(queue, options.timeout_ms)
            )
            await subscription.start(options.priority, method.exclusive)
        elif method.no_ack:
            detail = f"automatic acknowledgement not supported by stream {queue.subject}"
            raise AmqpError(ReplyCode.NOT_IMPLEMENTED, detail)
        elif not prefetch:
            raise invalid(f"consumer prefetch count is not set for stream {queue.subject}")
        else:
            reader = StreamSubscription(
                queue_client, consumer_id, [*map(to_bytes, options.filters)], options.match_unfiltered
            )
            consumer = self.by_tag[tag] = Consumer(tag, reader, False, prefetch)
            await reader.start(await self._seek(queue_client, options))
        consumer.exclusive, consumer.arguments = method.exclusive, method.arguments
        return consumer

    async def _seek(self, queue_client: QueueClient, options: ConsumeOptions) -> pb.Seek:
        """A time becomes an offset first, since finding it may take the disk, which applying an entry must not."""
        seek, browser = pb.Seek(name=to_bytes(options.reader_name or "")), self._node.browser
        match options.start:
            case "first", _:
                seek.first = True
            case "last", _:
                seek.last = True
            case "offset", offset:
                seek.offset = offset
            case "time", time_ms:
                seek.offset = await browser.offset_at(queue_client, Browse(time_ms=time_ms))
            case "age", age_ms:
                seek.offset = await browser.offset_at(queue_client, Browse(age_ms=age_ms))
        return seek

    def _timeout_ms(self, queue: Queue, asked: int | None) -> int | None:
        if asked is None:
            settings = queue.settings
            has_own = settings.HasField("consumer_timeout_ms")
            asked = settings.consumer_timeout_ms if has_own else self._client.consumer_timeout_ms
        self._has_timeouts |= asked is not None
        return asked

    def _consume_replies(self, tag: str, no_ack: bool) -> None:
        if not no_ack:
            raise invalid("reply consumer cannot acknowledge")
        if self._reply_tag is not None:
            raise invalid("reply consumer already set")
        self._reply_tag = tag
        self._publisher.reply_address = self._replies.register(self._client.vhost.name, self._deliver_replies)

    def _deliver_replies(self, parts: Sequence[bytes]) -> None:
        socket, unacked, count = self._client.socket, self.deliveries.unacked, len(parts) // 3
        if socket.transport.get_write_buffer_size() < UNREAD_DIRECT_REPLY_BYTES_MAX:
            tag = to_bytes(self._reply_tag or "")
            socket.send(deliver_frames(self._line.number, self._client.frame_max, tag, unacked.next, False, parts))
            unacked.next += count
            self._line.traffic.deliver_no_ack += count
            self._node.counters.by_queue_type[CLASSIC].deliver_no_ack += count

    # Getting

    @property
    def is_getting(self) -> bool:
        return self._get is not None

    def get(self, queue_name: str, no_ack: bool) -> Awaitable[None] | None:
        """Usually needs neither a task nor a future, which would cost more than the rest of it."""
        client = self._client
        self._check_readable(queue_name)
        try:
            queue = client.vhost.queue(queue_name, client.owner)
        except BrokerError:  # Only a catalog that is known to be current may refuse.
            queue = None
        if queue is None or client.socket.is_backed_up:
            return self._get_patiently(queue_name, no_ack)
        self._get_from(queue, no_ack)
        return None

    async def _get_patiently(self, queue_name: str, no_ack: bool) -> None:
        await self._client.socket.drained()
        if not self._client.socket.transport.is_closing():
            self._get_from(await self._readable(queue_name), no_ack)

    def _get_from(self, queue: Queue, no_ack: bool) -> None:
        get = Get(self._node.queue_clients.of(queue), next(self._node.consumer_ids))
        get.on_delivery = partial(self._client.socket.soon, self._look_at_get)
        get.ask()
        self._get = get, no_ack

    def _look_at_get(self) -> None:
        if self._get and self._get[0].is_ready:
            self._on_got()

    def answer_get(self) -> None:
        assert self._get is not None
        get, no_ack = self._get
        self._get = None
        if self._client.socket.transport.is_closing():
            get.cancel()
            return
        line, queue, delivery = self._line, get.queue_client.queue, get.collect()
        for traffic in (line.traffic, get.queue_client.traffic, self._node.counters.by_queue_type[queue.type]):
            if delivery is None:
                traffic.get_empty += 1
            elif no_ack:
                traffic.get_no_ack += 1
            else:
                traffic.get += 1
        if delivery is None:
            line.send(m.BasicGetEmpty())
            return
        tag = self.deliveries.record(Consumer(None, get, no_ack, 0, self._timeout_ms(queue, None)), delivery.first, 1)
        route, properties, body = with_delivery_counts(delivery, queue)
        content = content_frames(line.number, self._client.frame_max, properties, body)
        self._client.socket.send(get_ok_frame(line.number, tag, delivery.acquired > 0, route, get.left) + content)

    # Settling

    def settle(self, settlement: int, tag: int, multiple: bool) -> None:
        self.deliveries.settle(settlement, tag, multiple)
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

    async def cancel(self, method: m.BasicCancel) -> None:
        if method.consumer_tag == self._reply_tag:
            self._stop_replies()
        elif consumer := self.by_tag.pop(method.consumer_tag, None):
            consumer.subscription.cancel()
            await consumer.subscription.queue_client.handed_over()
            await operations.reap_if_unused(self._node, consumer.subscription.queue_client.queue)
        if not method.no_wait:
            self._line.send(m.BasicCancelOk(method.consumer_tag))

    def _stop_replies(self) -> None:
        if address := self._publisher.reply_address:
            self._replies.unregister(self._client.vhost.name, address)
        self._reply_tag = self._publisher.reply_address = None

    def _lost(self, consumer: Consumer) -> None:
        error = consumer.subscription.loss
        if error and error.kind is ErrorKind.UNAVAILABLE:
            self._line.fail(error)
        else:
            self._dismiss(consumer)

    def _dismiss(self, consumer: Consumer) -> None:
        consumer.subscription.cancel()
        if consumer.tag is not None and self.by_tag.get(consumer.tag) is consumer:
            del self.by_tag[consumer.tag]
            if self._client.has_capability("consumer_cancel_notify"):
                self._line.send(m.BasicCancel(consumer.tag, no_wait=True))

    def recheck_access(self) -> None:
        client = self._client
        for consumer in list(self.by_tag.values()):
            name = consumer.subscription.queue_client.queue.name
            if not self._node.access.permits(client.user.name, client.vhost.name, "read", "queue", name):
                self._dismiss(consumer)

    def tick(self) -> None:
        if self.dispatcher.shared_limit:
            self.dispatcher.tick()
        if self._has_timeouts:
            now = self._node.loop.time()
            for *_, (consumer, _, delivered_at) in list(self.deliveries.unacked.pieces):
                is_watched = consumer.timeout_ms is not None and not consumer.timed_out and self._line.is_open
                if is_watched and (now - delivered_at) * 1000 > (consumer.timeout_ms or 0):
                    self._time_out(consumer)

    def _time_out(self, consumer: Consumer) -> None:
        self.deliveries.send(pb.RETURNED, self.deliveries.held_by(consumer))
        consumer.timed_out = True
        if consumer.tag is None or not self._client.has_capability("consumer_cancel_notify"):
            detail = f"delivery acknowledgement on channel {self._line.number} timed out. Timeout value used: "
            self._line.fail(invalid(f"{detail}{consumer.timeout_ms} ms"))
        else:
            self._dismiss(consumer)
            self.dispatcher.resume()

    def release(self, settlement: int) -> list[Queue]:
        """Ends all consumers and requeues what is unacked. Returns the queues that they consumed."""
        consumers, self.by_tag = list(self.by_tag.values()), {}
        self._stop_replies()
        if self._get:
            self._get[0].cancel()
            self._get = None
        self.deliveries.roll_back()
        self.deliveries.send(settlement, self.deliveries.take_all())
        for consumer in consumers:
            consumer.subscription.cancel()
            self.deliveries.touch(consumer.subscription.queue_client)
        return [consumer.subscription.queue_client.queue for consumer in consumers]
