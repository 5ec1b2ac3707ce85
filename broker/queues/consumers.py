"""A queue's consumers, and whose turn it is."""

from collections import OrderedDict

from leveret.broker.queues.ledger import Ledger
from leveret.broker.queues.run import Run, decode_ledger, encode_ledger
from leveret.broker.schema.queue_state_pb2 import QueueState
from leveret.broker.schema.settings_pb2 import Settings

ConsumerKey = tuple[str, int]  # Its node, and the id that the node gave it.


class Consumer:
    __slots__ = ("cancelled", "exclusive", "key", "prefetch", "priority", "unsettled")

    def __init__(self, key: ConsumerKey, prefetch: int, priority: int, exclusive: bool) -> None:
        self.key = key
        self.prefetch = prefetch
        self.priority = priority
        self.exclusive = exclusive
        self.cancelled = False  # It gets nothing more, and stays until what it has is settled.
        self.unsettled: Ledger[Run] = Ledger()

    @property
    def credit(self) -> int:
        return self.prefetch - self.unsettled.count


class Consumers:
    __slots__ = ("_has_single_active", "active", "by_key", "count", "lines", "settings")

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._has_single_active = settings.single_active_consumer  # Slow to read, for each settlement.
        self.by_key: dict[ConsumerKey, Consumer] = {}
        self.count = 0  # Of those not cancelled.
        self.active: Consumer | None = None  # Under single active consumer.
        self.lines: dict[int, OrderedDict[Consumer, None]] = {}  # By priority: those that can take a message now.

    @property
    def credit(self) -> int:
        return sum(consumer.credit for line in self.lines.values() for consumer in line)

    def admits(self, exclusive: bool) -> bool:
        if exclusive:
            return not self.count and not self._has_single_active
        return self.count != 1 or not any(each.exclusive and not each.cancelled for each in self.by_key.values())

    def add(self, consumer: Consumer) -> None:
        self.by_key[consumer.key] = consumer
        self.count += not consumer.cancelled
        self.review(consumer)

    def cancel(self, consumer: Consumer) -> None:
        self.count -= not consumer.cancelled
        consumer.cancelled = True
        self.review(consumer)

    def configure(self, settings: Settings) -> None:
        self.settings, self._has_single_active = settings, settings.single_active_consumer
        if not self._has_single_active:
            self.active = None
        for consumer in list(self.by_key.values()):
            self.review(consumer)

    def review(self, consumer: Consumer) -> None:
        """Follows any change to a consumer."""
        if consumer.cancelled and not consumer.unsettled.count:
            self.by_key.pop(consumer.key, None)
        if self._has_single_active:
            self._choose_active()
        else:
            self._place(consumer, not consumer.cancelled)

    def _place(self, consumer: Consumer, eligible: bool) -> None:
        line = self.lines.get(consumer.priority)
        if eligible and consumer.prefetch > consumer.unsettled.count:
            if line is None:
                line = self.lines[consumer.priority] = OrderedDict()
            line[consumer] = None
        elif line and consumer in line:
            del line[consumer]
            if not line:
                del self.lines[consumer.priority]

    def _choose_active(self) -> None:
        waiting = [consumer for consumer in self.by_key.values() if not consumer.cancelled]
        best = max(waiting, key=lambda consumer: consumer.priority, default=None)
        active = self.active
        # Only a quorum queue takes the role from a consumer that is still there.
        outranked = bool(self.settings.quorum and active and best and best.priority > active.priority)
        if active is None or active.cancelled or (outranked and not active.unsettled.count):
            self.active, outranked = best, False
        self.lines.clear()
        if self.active:
            self._place(self.active, not outranked)

    def served(self, consumer: Consumer) -> None:
        """Sends a consumer that was given messages to the back of its line, or out of it."""
        if consumer.prefetch > consumer.unsettled.count:
            self.lines[consumer.priority].move_to_end(consumer)
        else:
            self._place(consumer, False)

    def save(self, state: QueueState, may_pack: bool) -> None:
        places = {consumer: place for line in self.lines.values() for place, consumer in enumerate(line)}
        for consumer in self.by_key.values():
            unsettled, packed = encode_ledger(consumer.unsettled, may_pack)
            state.consumers.add(
                node=consumer.key[0],
                id=consumer.key[1],
                prefetch=consumer.prefetch,
                priority=consumer.priority,
                exclusive=consumer.exclusive,
                cancelled=consumer.cancelled,
                active=consumer is self.active,
                next_delivery=consumer.unsettled.next,
                unsettled=unsettled,
                packed_unsettled=packed,
                place_in_line=places.get(consumer),
            )

    def load(self, state: QueueState) -> None:
        for saved in state.consumers:
            key = saved.node, saved.id
            consumer = self.by_key[key] = Consumer(key, saved.prefetch, saved.priority, saved.exclusive)
            consumer.cancelled = saved.cancelled
            consumer.unsettled = decode_ledger(saved.unsettled, saved.packed_unsettled, saved.next_delivery)
            self.count += not saved.cancelled
            if saved.active:
                self.active = consumer
        for saved in sorted(state.consumers, key=lambda saved: saved.place_in_line):
            if saved.HasField("place_in_line"):
                self._place(self.by_key[saved.node, saved.id], True)
