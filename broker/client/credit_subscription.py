"""A subscription whose client says how many more messages it wants, however many it has yet to settle."""

from collections.abc import Callable
from typing import cast

from leveret.broker.client.queue_client import QueueClient
from leveret.broker.client.subscription import UNWRITTEN_MAX, Delivery, QueueSubscription
from leveret.broker.message.errors import BrokerError
from leveret.broker.schema import queue_pb2 as pb


class CreditSubscription(QueueSubscription):
    """A queue knows only a prefetch limit. So that follows the credit, and falls in the very batch that settles."""

    def __init__(self, queue_client: QueueClient, consumer_id: int) -> None:
        super().__init__(queue_client, consumer_id, 1)
        self._granted = self._credit = 0
        self._adjust: pb.Adjust | None = None  # Can still be changed, until another batch is sealed.
        self._adjusted_after = 0

    def set_credit(self, credit: int) -> None:
        if self.is_live and credit < self._granted - self.unsettled:
            self.give_back()
        self._credit = credit
        self._follow_credit()

    def give_back(self) -> None:
        """All that is in the inbox or on its way."""
        self._feed_after(self._give_back_unwritten(), from_start=False)
        self._granted, self._adjust = 0, None

    def take(self, most: int) -> Delivery:
        delivery = super().take(most)
        self._credit -= delivery.count
        if self._granted - self.unsettled < min(self._credit, UNWRITTEN_MAX // 2):
            self._follow_credit()
        return delivery

    def settle(self, settlement: int, first: int, last: int) -> None:
        super().settle(settlement, first, last)
        self._follow_credit()

    def modify(self, settlement: int, first: int, last: int, annotations: bytes) -> None:
        """Settles, and adds to the messages. Needs feature level 2."""
        self.unsettled -= last - first + 1
        modify = pb.Modify(consumer=self.id, first=first, last=last, annotations=annotations)
        modify.settlement = cast("pb.Settlement", settlement)
        self.queue_client.command(pb.Command(modify=modify))
        self._follow_credit()

    def _follow_credit(self) -> None:
        prefetch = self.unsettled + min(self._credit, UNWRITTEN_MAX) if self._credit else 0
        if prefetch != self._granted and self.is_live:
            if self._adjust is None or self._adjusted_after != self.queue_client.sequence:
                self._adjust = self.queue_client.blank_command(None).adjust
                self._adjust.consumer, self._adjusted_after = self.id, self.queue_client.sequence
            self._adjust.prefetch = self._granted = prefetch

    def find_end(self, on_found: Callable[[int, bool], None]) -> None:
        """Has the queue deal now. Tells the number after this consumer's last delivery, and whether more are ready."""
        ready = [0]

        def inspected(reply: pb.Reply | BrokerError) -> None:
            ready[0] = reply.messages if isinstance(reply, pb.Reply) else 0

        def adjusted(reply: pb.Reply | BrokerError) -> None:
            if isinstance(reply, pb.Reply):
                on_found(reply.position, ready[0] > 0)

        self._adjust = None
        self.queue_client.command(pb.Command(inspect=True), inspected)
        self.queue_client.command(pb.Command(adjust=pb.Adjust(consumer=self.id, prefetch=self._granted)), adjusted)
