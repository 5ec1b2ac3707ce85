"""What a channel has delivered and the client has yet to settle."""

from typing import Final

from leveret.broker.catalog.refusals import invalid
from leveret.broker.client.credit_subscription import CreditSubscription
from leveret.broker.client.queue_client import QueueClient
from leveret.broker.message.amqp10.annotating import check_annotations
from leveret.broker.queues.ledger import Ledger
from leveret.broker.schema.queue_pb2 import ACK, UNSEEN
from leveret.broker.session.context import ChannelContext
from leveret.broker.session.handler import Consumer

TOUCHED_QUEUES_MAX: Final = 64  # Before those with nothing on its way are forgotten.


# The first and last tag, the tag that was given first, and to that: the consumer, the delivery's number, and the time.
Piece = tuple[int, int, int, tuple[Consumer, int, float]]


class Deliveries:
    def __init__(self, channel: ChannelContext) -> None:
        self.unacked = Ledger[tuple[Consumer, int, float]](next_number=1)
        self.limited_count = 0  # Of those that a channel-wide prefetch counts.
        self.transaction: list[tuple[int, list[Piece]]] | None = None
        self._channel = channel
        self._now = channel.session.node.loop.time
        self._by_queue_type = channel.session.node.counters.by_queue_type
        self._touched: dict[QueueClient, None] = {}

    def record(self, consumer: Consumer, first_number: int, count: int) -> int:
        """Returns the first tag."""
        first_tag = self.unacked.next
        if consumer.no_ack:
            self.skip_tags(count)
            consumer.subscription.settle(ACK, first_number, first_number + count - 1)
            self.touch(consumer.subscription.queue_client)
        else:
            self.unacked.add((consumer, first_number, self._now()), count)
            self.limited_count += count * (consumer.tag is not None)
        return first_tag

    def settle_each(self, settlement: int, first_tag: int, last_tag: int) -> None:
        before = self.unacked.count
        pieces = self.unacked.take(first_tag, last_tag)
        if before - self.unacked.count <= last_tag - first_tag:
            self.unacked.put_back(pieces)
            unknown = next(tag for tag in range(first_tag, last_tag + 1) if not self.unacked.holds(tag))
            self._settle(settlement, self.unacked.take(first_tag, unknown - 1))
            raise invalid(f"unknown delivery tag {unknown}")
        self._settle(settlement, pieces)

    def settle(self, settlement: int, tag: int, multiple: bool) -> None:
        if not multiple:
            self.settle_each(settlement, tag, tag)
        elif tag and not self.unacked.holds(tag):
            raise invalid(f"unknown delivery tag {tag}")
        else:
            self._settle(settlement, self.unacked.take(0, tag or self.unacked.next))

    def settle_consumer(self, settlement: int, tag: int) -> None:
        if not self.unacked.holds(tag):
            raise invalid(f"unknown delivery tag {tag}")
        pieces = self.unacked.take(0, tag)
        consumer = pieces[-1][3][0]
        if others := [piece for piece in pieces if piece[3][0] is not consumer]:
            self.unacked.put_back(others)
        self._settle(settlement, [piece for piece in pieces if piece[3][0] is consumer])

    def settle_open(self, settlement: int, first_tag: int, last_tag: int) -> None:
        """Passes over those that are settled already, or unknown."""
        self.send(settlement, self.unacked.take(first_tag, last_tag))

    def modify(self, settlement: int, first_tag: int, last_tag: int, annotations: bytes) -> None:
        """Like `settle_open`, and adds an AMQP 1.0 map of annotations to the messages, unless they are a stream's."""
        check_annotations(annotations)
        self._channel.session.node.catalog_replica.require_level(2, "annotating a message")
        for piece in self.unacked.take(first_tag, last_tag):
            first, last, base, (consumer, number, _) = piece
            subscription = consumer.subscription
            if isinstance(subscription, CreditSubscription) and not consumer.timed_out:
                subscription.modify(settlement, number + first - base, number + last - base, annotations)
                self.limited_count -= last - first + 1
                self.touch(subscription.queue_client)
            else:
                self.send(settlement, [piece])

    def release(self, consumer: Consumer, settlement: int) -> None:
        for first, last, _, _ in self.held_by(consumer):
            self.settle_open(settlement, first, last)

    def withdraw(self, first_tag: int) -> None:
        """The latest deliveries, from this one on, could not be sent. Their tags will be used again."""
        self.settle_open(UNSEEN, first_tag, self.unacked.next)
        self.unacked.next = first_tag

    def _settle(self, settlement: int, pieces: list[Piece]) -> None:
        if self.transaction is None:
            self.send(settlement, pieces)
        elif pieces:
            self.transaction.append((settlement, pieces))

    def held_by(self, consumer: Consumer) -> list[Piece]:
        """What the queue still counts as the consumer's, which includes what an open transaction has settled."""
        uncommitted = (piece for _, pieces in self.transaction or () for piece in pieces)
        return [piece for piece in (*self.unacked.pieces, *uncommitted) if piece[3][0] is consumer]

    @property
    def uncommitted_count(self) -> int:
        return sum([piece[1] - piece[0] + 1 for _, pieces in self.transaction or () for piece in pieces])

    def take_all(self) -> list[Piece]:
        return self.unacked.take(0, self.unacked.next)

    def send(self, settlement: int, pieces: list[Piece]) -> None:
        for first, last, base, (consumer, number, _) in pieces:
            if consumer.timed_out:
                continue
            subscription, count = consumer.subscription, last - first + 1
            subscription.settle(settlement, number + first - base, number + last - base)
            self.limited_count -= count * (consumer.tag is not None)
            if settlement == ACK:
                self._channel.traffic.ack += count
                subscription.queue_client.traffic.ack += count
                self._by_queue_type[subscription.queue_client.queue.type].ack += count
            if subscription.queue_client not in self._touched:
                self.touch(subscription.queue_client)

    def commit(self) -> list[Consumer]:
        """Returns those whose deliveries it settled."""
        pending, self.transaction = self.transaction or [], []
        for settlement, pieces in pending:
            self.send(settlement, pieces)
        return [piece[3][0] for _, pieces in pending for piece in pieces]

    def skip_tags(self, count: int) -> int:
        """For deliveries that are never settled. Returns the first tag."""
        self.unacked.next += count
        return self.unacked.next - count

    def roll_back(self) -> None:
        if self.transaction:
            self.unacked.put_back([piece for _, pieces in self.transaction for piece in pieces])
            self.transaction = []

    def touch(self, queue_client: QueueClient) -> None:
        if len(self._touched) % TOUCHED_QUEUES_MAX == TOUCHED_QUEUES_MAX - 1 and queue_client not in self._touched:
            self._touched = {each: None for each in self._touched if each.is_busy}
        self._touched[queue_client] = None

    async def handed_over(self) -> None:
        touched, self._touched = self._touched, {}
        for queue_client in touched:
            await queue_client.handed_over()
