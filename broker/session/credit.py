"""Flow control by credit: a consumer says how many more messages it wants, and may ask for only those there are now."""

from collections.abc import Callable
from functools import partial
from typing import Final

from leveret.broker.catalog.consuming import StreamStart
from leveret.broker.client.credit_subscription import CreditSubscription
from leveret.broker.client.subscription import Subscription
from leveret.broker.message.errors import BrokerError
from leveret.broker.schema import queue_pb2 as pb

SELECTION_STEP_MAX: Final = 256  # Messages that a selector is asked about in one go.

Selector = Callable[[bytes, bytes, bytes], bool]  # Takes a route, properties and a body.


class Credit:
    """`selects` and `start` are for a stream. `on_drained` is called when credit is given up for lack of messages."""

    def __init__(
        self, on_drained: Callable[[], None], selects: Selector | None = None, start: StreamStart | None = None
    ) -> None:
        self.count = 0
        self.selects = selects
        self.start = start
        self._on_drained = on_drained
        self._is_draining = self._is_asking = self._has_more = False
        self._request = 0  # Counts the client's requests. An end that was found for an earlier one may be out of date.
        self._end = -1  # The position at which all has been taken that there was. -1 until it is known.
        self._asked_at = 0
        self._examined = 0

    def set(self, subscription: Subscription, count: int, drain: bool) -> None:
        self.count, self._is_draining, self._end = count, drain, -1
        self._request += 1
        if isinstance(subscription, CreditSubscription):
            subscription.set_credit(count)

    def review(self, subscription: Subscription) -> None:
        """Follows each attempt to deliver."""
        # Others' messages or commands in a batch can make the queue deal between a settlement and its adjustment.
        if not self.count and subscription.inbox and isinstance(subscription, CreditSubscription):
            subscription.give_back()
        if not (self._is_draining and self.count and subscription.is_live) or self._is_asking:
            return
        if self._end >= 0 and subscription.position < self._end:
            return
        if self._end < 0 or (self._has_more and self._end > self._asked_at):  # An entry deals only so much.
            self._find_end(subscription)
        else:
            self.set(subscription, 0, False)
            self._on_drained()

    def _find_end(self, subscription: Subscription) -> None:
        self._is_asking, self._asked_at = True, subscription.position
        on_found = partial(self._found, subscription, self._request)
        if isinstance(subscription, CreditSubscription):
            subscription.find_end(on_found)
        else:
            _find_end_of_stream(subscription, on_found)

    def _found(self, subscription: Subscription, request: int, end: int, has_more: bool) -> None:
        self._is_asking = False
        if request == self._request:
            self._end, self._has_more = end, has_more
        subscription.on_delivery()

    def select(self, subscription: Subscription, most: int) -> int:
        """How many at the head of the inbox are wanted. If the first is not, it passes over some, and gives zero."""
        selects, head = self.selects, subscription.inbox[0]
        if selects is None:
            return most
        messages, is_wanted, count = head.messages, False, 0
        while count < min(head.count, most if is_wanted else SELECTION_STEP_MAX, SELECTION_STEP_MAX):
            verdict = selects(messages.route(count), messages.properties(count), messages.body(count))
            if count and verdict != is_wanted:
                break
            is_wanted, count = verdict, count + 1
        self._examined += count
        if is_wanted:
            return count
        first = subscription.take(count).first
        subscription.settle(pb.ACK, first, first + count - 1)
        return 0

    def has_done_enough(self) -> bool:
        """Whether selecting should go on in another turn."""
        if self._examined < SELECTION_STEP_MAX:
            return False
        self._examined = 0
        return True


def _find_end_of_stream(subscription: Subscription, on_found: Callable[[int, bool], None]) -> None:
    oldest = [0]

    def found_oldest(reply: pb.Reply | BrokerError) -> None:
        oldest[0] = reply.position if isinstance(reply, pb.Reply) else 0

    def found_next(reply: pb.Reply | BrokerError) -> None:
        if isinstance(reply, pb.Reply):  # If retention has left nothing, no delivery will move the reader on.
            on_found(reply.position if reply.position > oldest[0] else 0, False)

    subscription.queue_client.command(pb.Command(seek=pb.Seek(first=True)), found_oldest)
    subscription.queue_client.command(pb.Command(seek=pb.Seek()), found_next)
