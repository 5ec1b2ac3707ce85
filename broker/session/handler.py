"""What a protocol is told by the session layer, to pass on to its client."""

from collections import Counter
from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Protocol

from leveret.broker.client.subscription import Subscription
from leveret.broker.message.batch import Burst, MessageBatch
from leveret.broker.message.errors import BrokerError
from leveret.broker.message.tables import Table
from leveret.broker.session.credit import Credit


class Consumer:
    __slots__ = (
        "arguments",
        "credit",
        "exclusive",
        "no_ack",
        "prefetch",
        "subscription",
        "tag",
        "timed_out",
        "timeout_ms",
    )

    def __init__(
        self, tag: str | None, subscription: Subscription, no_ack: bool, prefetch: int, timeout_ms: int | None = None
    ) -> None:
        self.tag = tag  # None for a get, which no prefetch limit counts.
        self.subscription = subscription
        self.no_ack = no_ack
        self.prefetch = prefetch
        self.timeout_ms = timeout_ms
        self.credit: Credit | None = None  # In place of a prefetch limit.
        self.exclusive = False
        self.arguments: Table | None = None
        self.timed_out = False  # Its deliveries have gone back to the queue, so settling them does nothing.


class Publication:
    """Messages with consecutive tags that went to the same queues."""

    __slots__ = (
        "_on_answered",
        "count",
        "error",
        "first_tag",
        "immediate",
        "reason",
        "refusals",
        "size",
        "targets",
        "unanswered",
    )

    def __init__(
        self, first_tag: int, count: int, size: int, targets: int, on_answered: Callable[["Publication"], None]
    ) -> None:
        self.first_tag = first_tag  # Zero if they are not to be confirmed.
        self.count = count
        self.size = size
        self.targets = self.unanswered = targets
        self.refusals: Counter[int] | None = None  # By place, how many queues did not take it.
        self.reason: str | None = None  # Why all were refused, if that was not up to the queues.
        self.error: BrokerError | None = None  # Why it is not known whether a queue has them.
        self.immediate: Burst | None = None  # Set if a refusal is no failure, and what all queues refuse is returned.
        self._on_answered = on_answered

    def answered(self, refused: Sequence[int]) -> None:
        if refused:
            self.refusals = self.refusals or Counter()
            self.refusals.update(refused)
        self.unanswered -= 1
        if self.unanswered <= 0:
            self._on_answered(self)

    def failed(self, error: BrokerError) -> None:
        self.error, self.immediate = error, None
        self.answered(range(self.count))


class ReturnReason(Enum):
    NO_ROUTE = auto()
    NO_CONSUMERS = auto()


class ChannelHandler(Protocol):
    """Publishes that are to be confirmed, and deliveries, each have tags that count up from 1 on their channel."""

    def confirmed(self, publications: list[Publication], oldest_open_tag: int) -> None:
        """Their queues have answered, though not always in the order of their tags."""

    def returned(self, burst: Burst, place: int, reason: ReturnReason) -> None:
        """Comes before the message's confirm."""

    def deliver(self, consumer: Consumer, first_tag: int, messages: MessageBatch, redelivered: bool) -> None:
        """Called only just before a write, and while the flow has room."""

    def got(self, tag: int, message: MessageBatch | None, redelivered: bool, left: int) -> None:
        """The answer to a get."""

    def cancelled(self, consumer: Consumer) -> None:
        """The broker has ended this consumer."""

    def failed(self, error: BrokerError, cause: object) -> None:
        """Must abort the channel, or its session. `cause` is what the failed step was submitted with."""

    def crashed(self) -> None:
        """Called while an unexpected exception is being handled."""
