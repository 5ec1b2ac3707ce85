"""A consumer's end of a queue or a stream: deliveries in, settlements out."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Final

from leveret.broker.client.queue_client import QueueClient, Subscriber
from leveret.broker.internode.delivery_batch import DeliveryBatch
from leveret.broker.message.batch import MessageBatch
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.queues.ledger import Ledger
from leveret.broker.queues.stored import NEVER
from leveret.broker.schema import queue_pb2 as pb
from leveret.broker.schema.cluster_pb2 import PeerMessage

FEED_WINDOW_BYTES = 2 << 20  # Sent to a consumer's node and not yet written to its socket, give or take a run.
FEED_WINDOW_DOUBLINGS: Final = 5  # It starts small and doubles with use, so little is read for one that takes little.
UNUSED_RESERVATION_RECLAIMS: Final = 10  # Its messages may have gone back to the queue.
UNWRITTEN_MAX = 4000  # Messages checked out ahead of the socket, for a consumer without a prefetch limit.


class Delivery:
    """Messages with consecutive numbers: a stream's offsets, or a count of a queue consumer's own."""

    __slots__ = ("acquired", "count", "failed", "first", "messages")

    def __init__(self, first: int, acquired: int, failed: int, messages: MessageBatch) -> None:
        self.first = first
        self.count = messages.count
        self.acquired = acquired
        self.failed = failed
        self.messages = messages


class Subscription(Subscriber):
    """Call `start`, then `take` whenever `on_delivery` was called and the client can be written to.

    The inbox is part of the node's budget. What that has no room for is dropped, and fed again when it has.
    """

    def __init__(self, queue_client: QueueClient, consumer_id: int) -> None:
        queue_client.messenger.budget.check_memory("consumers", queue_client.messenger.name)
        self.queue_client = queue_client
        self.id = consumer_id
        self.inbox: deque[Delivery] = deque()
        self.on_delivery: Callable[[], None] = lambda: None
        # Runs a task once the client can be written to, so that nothing is fetched again for one that does not read.
        self.when_writable: Callable[[Callable[[], None]], None] = lambda task: task()
        self.loss: BrokerError | None = None  # Why the queue ended it. `on_delivery` is called for this too.
        self.unsettled = 0  # Taken, and not yet settled.
        self.position = 0  # Everything before it has been taken.
        self.is_live = True
        self._session = queue_client.session
        self._since_index: int | None = None  # The source must have applied this far. None while not to be fed.
        self._source: object = None
        self._source_node: str | None = None
        self._generation = 0
        self._window_bytes = _first_window_bytes()
        self._uncredited_bytes = 0
        self._pool = queue_client.messenger.budget.deliveries
        self._inbox_bytes = self._reserved_bytes = 0
        self._wanted_bytes = 0  # While its feed is suspended.
        self._idle_reclaims = 0

    @property
    def was_given_up(self) -> bool:
        """Whether the queue takes back what was unsettled, whatever has been said of it since."""
        return self._session != self.queue_client.session or self.id in self.queue_client.evicted

    async def _start(self, command: pb.Command) -> None:
        def begin_feed(reply: pb.Reply | BrokerError) -> None:
            if isinstance(reply, pb.Reply) and not reply.refusal:
                self._resume(reply)

        self.queue_client.subscribers[self.id] = self
        try:
            reply = await self.queue_client.ask(command, begin_feed)
            if reply.refusal:
                raise refusal_error(reply, self.queue_client)
        except BrokerError:
            self._leave()
            raise

    def _resume(self, reply: pb.Reply | BrokerError) -> None:
        if isinstance(reply, pb.Reply) and self.is_live:
            self.position, self._since_index = reply.position, reply.index
            self.reattach()

    def _choose_source(self) -> tuple[str | None, object]:
        """The node to be fed by, and something that changes whenever the feed must be asked for again."""
        return self.queue_client.leader, self.queue_client.attachment

    def _feed_request(self) -> PeerMessage:
        return PeerMessage(kind=PeerMessage.FEED)

    def reattach(self) -> None:
        node, source = self._choose_source()
        if self._since_index is None or self._wanted_bytes or (node, source) == (self._source_node, self._source):
            return
        self._stop_feed()
        self._source_node, self._source = node, source
        if node:
            message = self._feed_request()
            message.position, message.index, message.size = self.position, self._since_index, self._window_bytes
            self._send(node, message)

    def _stop_feed(self) -> None:
        if self._source_node:
            self._send(self._source_node, PeerMessage(kind=PeerMessage.UNFEED))
        self._generation += 1
        self._source_node = self._source = None
        self._uncredited_bytes = 0
        self.inbox.clear()
        self._pool.release(self._inbox_bytes + self._reserved_bytes)
        self._pool.holders.pop(self, None)
        self._inbox_bytes = self._reserved_bytes = 0

    def _admit(self, size: int) -> bool:
        if self._reserved_bytes:
            self._pool.add(size - self._reserved_bytes)
        elif size and not self._pool.try_take(size):
            return False
        self._inbox_bytes += size
        self._reserved_bytes = 0
        self._pool.holders[self] = None
        return True

    def _suspend(self, wanted_bytes: int) -> None:
        self._stop_feed()
        self._wanted_bytes, self._window_bytes = max(1, wanted_bytes), _first_window_bytes()
        self.when_writable(self._feed_again)

    def _feed_again(self) -> None:
        size = self._wanted_bytes
        if size and self._pool.take(size, self._feed_again):
            self._wanted_bytes = self._idle_reclaims = 0
            self.reattach()
            self._reserved_bytes += size
            self._pool.holders[self] = None

    def reclaim(self, waited_seconds: float) -> None:
        self._idle_reclaims += 1
        if self.inbox and self._source_node and self._idle_reclaims > 1:
            self._suspend(self.inbox[0].messages.size)
        elif self._idle_reclaims > UNUSED_RESERVATION_RECLAIMS:
            self._pool.release(self._reserved_bytes)
            self._reserved_bytes = 0

    def _send(self, node: str, message: PeerMessage) -> None:
        message.consumer, message.generation = self.id, self._generation
        self.queue_client.messenger.send(node, self.queue_client.queue.id, message)

    def _is_fed_by(self, node: str, generation: int) -> bool:
        return generation == self._generation and node == self._source_node

    def receive(self, node: str, message: PeerMessage) -> None:
        if self._is_fed_by(node, message.generation):
            detail = f"{self.queue_client.queue.subject} cancelled this node's consumers"
            self.lost(BrokerError(ErrorKind.NOT_FOUND, detail))

    def delivered(self, node: str, deliveries: DeliveryBatch) -> None:
        if not self._is_fed_by(node, deliveries.generation):
            return
        messages = deliveries.messages
        if not self._admit(messages.size):
            self._suspend(messages.size)
            return
        self._fill_inbox(deliveries.runs, messages)
        self.on_delivery()

    def _fill_inbox(self, runs: list[int], messages: MessageBatch) -> None:
        start = 0
        for at in range(0, len(runs), 4):
            end = start + runs[at + 1]
            self.inbox.append(Delivery(runs[at], runs[at + 2], runs[at + 3], messages.slice(start, end)))
            start = end

    def take(self, most: int) -> Delivery:
        """From the inbox, which must not be empty."""
        delivery = self.inbox[0]
        if delivery.count <= most:
            self.inbox.popleft()
        else:
            rest = delivery
            delivery = Delivery(rest.first, rest.acquired, rest.failed, rest.messages.take(most))
            rest.first, rest.count = rest.first + most, rest.count - most
        self.position = delivery.first + delivery.count
        self.unsettled += delivery.count
        size, self._idle_reclaims = delivery.messages.size, 0
        self._pool.release(size)
        self._inbox_bytes -= size
        self._uncredited_bytes += size
        if self._source_node and self._uncredited_bytes >= self._window_bytes // 4:
            growth = min(self._window_bytes, FEED_WINDOW_BYTES - self._window_bytes)
            self._window_bytes += growth
            size, self._uncredited_bytes = self._uncredited_bytes + growth, 0
            self._send(self._source_node, PeerMessage(kind=PeerMessage.CREDIT, size=size))
        return delivery

    def settle(self, settlement: int, first: int, last: int) -> None:
        self.unsettled -= last - first + 1

    def cancel(self) -> None:
        """What was taken can still be settled."""
        self._leave()

    def lost(self, error: BrokerError) -> None:
        self._leave()
        self.loss = error
        self.on_delivery()

    def _leave(self) -> None:
        self.is_live, self._since_index, self._wanted_bytes = False, None, 0
        self._pool.leave_line(self._feed_again)
        self._stop_feed()
        self.queue_client.subscribers.pop(self.id, None)


class QueueSubscription(Subscription):
    def __init__(self, queue_client: QueueClient, consumer_id: int, prefetch: int) -> None:
        super().__init__(queue_client, consumer_id)
        self._is_unlimited = not prefetch
        self._granted = prefetch or UNWRITTEN_MAX
        self._patient_settles = (0, 0)  # The batch that they are in, and how many they are.
        self.is_paused = False
        self.redelivered_before = 0

    async def start(self, priority: int = 0, exclusive: bool = False) -> None:
        subscribe = pb.Subscribe(consumer=self.id, prefetch=self._granted, priority=priority, exclusive=exclusive)
        await self._start(pb.Command(subscribe=subscribe))

    def take(self, most: int) -> Delivery:
        if (again := self.redelivered_before - self.inbox[0].first) > 0:
            delivery = super().take(min(most, again))
            delivery.acquired = delivery.acquired or 1
        else:
            delivery = super().take(most)
        if self._is_unlimited and self._granted - self.unsettled < UNWRITTEN_MAX // 2:
            self._grant(self.unsettled + UNWRITTEN_MAX)
        return delivery

    def settle(self, settlement: int, first: int, last: int) -> None:
        count = last - first + 1
        self.unsettled -= count
        batch, patient = self._patient_settles
        patient = count + patient if batch == self.queue_client.sequence else count
        self._patient_settles = self.queue_client.sequence, patient
        # An ack can wait while the consumer has credit to spare, or wants no more, as after a basic.get.
        needs_credit = self.is_live and (2 * (patient + self.unsettled) >= self._granted or bool(self.inbox))
        self.queue_client.settle(self.id, settlement, first, last, urgent=needs_credit or settlement != pb.ACK)
        if self._is_unlimited and self._granted - self.unsettled > 2 * UNWRITTEN_MAX:
            self._grant(self.unsettled + UNWRITTEN_MAX)

    def _grant(self, prefetch: int) -> None:
        self._granted = prefetch
        if self.is_live and not self.is_paused:
            self.queue_client.command(pb.Command(adjust=pb.Adjust(consumer=self.id, prefetch=prefetch)))

    def set_prefetch(self, prefetch: int) -> None:
        self._is_unlimited = not prefetch
        if prefetch != self._granted:
            self._grant(prefetch or self.unsettled + UNWRITTEN_MAX)

    def pause(self) -> None:
        """Gives back what is in the inbox or on its way, for other consumers to have."""
        self.is_paused = True
        self._feed_after(self._give_back_unwritten(), from_start=False)

    def rewind(self) -> None:
        """Has everything that is unsettled delivered again, here."""
        self.redelivered_before = max(self.redelivered_before, self.position)
        self.unsettled = self.position = 0
        self._feed_after(pb.Adjust(consumer=self.id, prefetch=0 if self.is_paused else self._granted), from_start=True)

    def _feed_after(self, adjust: pb.Adjust, from_start: bool) -> None:
        self._since_index = None
        self._stop_feed()
        generation = self._generation

        def adjusted(reply: pb.Reply | BrokerError) -> None:
            if isinstance(reply, pb.Reply) and generation == self._generation:  # Or a later one is on its way.
                self._resume(pb.Reply(index=reply.index) if from_start else reply)

        self.queue_client.command(pb.Command(adjust=adjust), adjusted)

    def _give_back_unwritten(self) -> pb.Adjust:
        if self.position < self.redelivered_before:  # The client has seen these, before a rewind.
            self.queue_client.settle(self.id, pb.NACKED, self.position, self.redelivered_before - 1, urgent=True)
        return pb.Adjust(consumer=self.id, unwritten_from=max(self.position, self.redelivered_before))

    def unpause(self) -> None:
        self.is_paused = False
        self._grant(self._granted)

    def cancel(self) -> None:
        if self.is_live:
            self._leave()
            adjust = self._give_back_unwritten()
            adjust.cancel = True
            self.queue_client.command(pb.Command(adjust=adjust))


class Get(QueueSubscription):
    """A basic.get. Call `ask`, and then either `cancel` or, once it `is_ready`, `collect`."""

    def __init__(self, queue_client: QueueClient, consumer_id: int) -> None:
        super().__init__(queue_client, consumer_id, 1)
        self.left = 0  # Ready messages, after this one.
        self._found_none = False

    @property
    def is_ready(self) -> bool:
        """`on_delivery` says when to look. A message that came by a feed leaves the inbox again with its leader."""
        return bool(self.inbox or self._found_none or self.loss)

    def ask(self) -> None:
        queue = self.queue_client.queue
        if queue.type == "stream":
            raise BrokerError(ErrorKind.NOT_IMPLEMENTED, f"basic.get not supported by stream queues {queue.subject}")
        if queue.settings.single_active_consumer and queue.settings.quorum:
            detail = f"cannot obtain access to locked {queue.subject}. basic.get operations are not supported by "
            raise BrokerError(ErrorKind.RESOURCE_LOCKED, detail + "quorum queues with single active consumer")
        self.queue_client.subscribers[self.id] = self
        subscribe = self.queue_client.blank_command(self._replied).subscribe
        subscribe.consumer, subscribe.once = self.id, True

    def got(self, acquired: int, failed: int, message: MessageBatch) -> None:
        if self._admit(message.size):  # Or it asks for a feed.
            self.inbox.append(Delivery(0, acquired, failed, message))

    def _replied(self, reply: pb.Reply | BrokerError) -> None:
        if isinstance(reply, BrokerError):
            self.lost(reply)
        elif reply.refusal:
            self.lost(refusal_error(reply, self.queue_client))
        else:
            self.left, self._found_none = reply.messages, not reply.consumers
            if self.is_ready:
                self.on_delivery()
            else:
                self._resume(reply)

    def collect(self) -> Delivery | None:
        """The message, if there was one, for the caller to settle. Raises its `loss`, if any."""
        if self.loss:
            raise self.loss
        delivery = None if self._found_none else self.take(1)
        self._leave()
        return delivery


class StreamSubscription(Subscription):
    """Reads from this node's replica if it has one. The stream knows nothing of it but a named position."""

    def __init__(
        self, queue_client: QueueClient, consumer_id: int, filters: Sequence[bytes], match_unfiltered: bool
    ) -> None:
        super().__init__(queue_client, consumer_id)
        self._filters = filters
        self._match_unfiltered = match_unfiltered
        self._name = b""
        self._open = Ledger[None]()  # By offset, for a named reader.
        self._stored = 0
        self._requeued = NEVER  # The first that was given back. The stored position stays there.
        self._passed = 0  # The filter wants nothing between the inbox and this.

    @property
    def next_offset(self) -> int | None:
        """None while it has no place in the stream."""
        return None if self._since_index is None else self.position

    async def start(self, seek: pb.Seek) -> None:
        self._name = seek.name
        await self._start(pb.Command(seek=seek))

    def _resume(self, reply: pb.Reply | BrokerError) -> None:
        if isinstance(reply, pb.Reply):
            self._stored = self._open.next = reply.position
        super()._resume(reply)

    def _choose_source(self) -> tuple[str | None, object]:
        group = self.queue_client.messenger.host.groups.get(self.queue_client.queue.id)
        return (
            (self.queue_client.messenger.name, group) if group and group.replica.is_voter else super()._choose_source()
        )

    def _feed_request(self) -> PeerMessage:
        return PeerMessage(kind=PeerMessage.FEED, filter_values=self._filters, match_unfiltered=self._match_unfiltered)

    def _stop_feed(self) -> None:
        super()._stop_feed()
        self._passed = 0

    def delivered(self, node: str, deliveries: DeliveryBatch) -> None:
        super().delivered(node, deliveries)
        if deliveries.passed and self._is_fed_by(node, deliveries.generation):
            self._passed = deliveries.passed
            self._pass_unwanted()

    def take(self, most: int) -> Delivery:
        delivery = super().take(most)
        if self._name:
            self._open.next = delivery.first
            self._open.add(None, delivery.count)
        if self._passed:
            self._pass_unwanted()
        return delivery

    def _pass_unwanted(self) -> None:
        if not self.inbox and self._passed > self.position:
            self.position = self._open.next = self._passed
            if self._name:
                self.queue_client.messenger.turn.gather.add(self.store_position)

    def settle(self, settlement: int, first: int, last: int) -> None:
        super().settle(settlement, first, last)
        if self._name:
            if settlement not in (pb.ACK, pb.REJECT):
                self._requeued = min(self._requeued, first)
            self._open.take(first, last)
            self.queue_client.messenger.turn.gather.add(self.store_position)

    def store_position(self) -> None:
        if self._name and (position := min(self._open.floor, self._requeued)) > self._stored:
            self._stored = position
            self.queue_client.command(pb.Command(store_position=pb.Position(name=self._name, offset=self._stored)))

    def cancel(self) -> None:
        self.store_position()
        self._leave()


def _first_window_bytes() -> int:
    return max(1, FEED_WINDOW_BYTES >> FEED_WINDOW_DOUBLINGS)


def refusal_error(reply: pb.Reply, queue_client: QueueClient) -> BrokerError:
    code, detail = {
        pb.Reply.GONE: (ErrorKind.NOT_FOUND, "no {}"),
        pb.Reply.EXCLUSIVE: (ErrorKind.ACCESS_REFUSED, "{} in exclusive use"),
        pb.Reply.IN_USE: (ErrorKind.PRECONDITION_FAILED, "{} in use"),
        pb.Reply.NOT_EMPTY: (ErrorKind.PRECONDITION_FAILED, "{} not empty"),
        pb.Reply.TOO_MANY_NAMES: (ErrorKind.PRECONDITION_FAILED, "{} keeps positions for too many names already"),
        pb.Reply.NO_SUCH_NAME: (ErrorKind.NOT_FOUND, "no such reader of {}"),
        pb.Reply.MOVE_UNDER_WAY: (ErrorKind.RESOURCE_LOCKED, "messages are being moved from {} already"),
        pb.Reply.NO_SUCH_PURGE: (ErrorKind.NOT_FOUND, "no such purge of {} is kept, or it has been undone already"),
        pb.Reply.NO_ROOM: (ErrorKind.PRECONDITION_FAILED, "the length limit of {} would drop them: raise it first"),
        pb.Reply.TOO_MANY_BACKUPS: (ErrorKind.PRECONDITION_FAILED, "too many backups of {} are under way"),
        pb.Reply.PAUSE_LAPSED: (ErrorKind.UNAVAILABLE, "the backup took too long to reach {}: try again"),
        pb.Reply.NO_SUCH_MESSAGE: (ErrorKind.NOT_FOUND, "no such message in {}"),
        pb.Reply.MESSAGE_IN_USE: (
            ErrorKind.RESOURCE_LOCKED,
            "{} has handed that message to a consumer or another queue",
        ),
    }[reply.refusal]
    return BrokerError(code, detail.format(queue_client.queue.subject))
