"""A queue in the plainest terms: one object a message, and one message at a time."""

from dataclasses import dataclass, field
from math import inf

from leveret.broker.schema import queue_pb2 as pb
from leveret.broker.schema.queue_state_pb2 import DELIVERY_LIMIT, EXPIRED, MAXLEN, REJECTED
from leveret.broker.schema.settings_pb2 import Settings


@dataclass(eq=False)
class Message:
    body: bytes
    number: int
    priority: int  # Above the default that the queue had at the time.
    deadline_ms: float
    arrived_ms: int
    own_ttl_ms: float
    headers: dict
    acquired: int = 0
    failed: int = 0
    due_ms: int = 0


@dataclass(eq=False)
class Consumer:
    prefetch: int
    priority: int = 0
    cancelled: bool = False
    next: int = 0
    unsettled: dict = field(default_factory=dict)

    def give(self, message):
        self.unsettled[self.next] = message
        self.next += 1


class QueueModel:
    def __init__(self, settings):
        self.settings = settings
        self.now_ms = 0
        self.ready, self.waiting, self.dead = [], [], []
        self.consumers = {}
        self._line = []
        self._published = 0

    def _limit(self, name):
        return getattr(self.settings, name) if self.settings.HasField(name) else inf

    def _is_over(self, messages, others=0):
        size = sum(len(message.body) for message in messages)
        return len(messages) + others > self._limit("max_length") or size > self._limit("max_length_bytes")

    def configure(self, settings):
        former_ttl_ms, self.settings = self._limit("message_ttl_ms"), settings
        if settings.level >= 2 and self._limit("message_ttl_ms") != former_ttl_ms:
            unsettled = [message for each in self.consumers.values() for message in each.unsettled.values()]
            for message in self.ready + self.waiting + unsettled:
                message.deadline_ms = message.arrived_ms + min(message.own_ttl_ms, self._limit("message_ttl_ms"))

    def publish(self, offered):
        """Takes a body, a priority, a TTL and headers for each. Returns the offsets of those that are refused."""
        settings, refused, direct = self.settings, [], inf
        if (
            settings.overflow != Settings.DROP_HEAD
            and min(self._limit("max_length"), self._limit("max_length_bytes")) < inf
        ):
            self.catch_up()
            direct = 0 if self.ready else sum(each.prefetch - len(each.unsettled) for each in self._line)
        counted = list(self.ready)
        for offset, (body, priority, ttl_ms, headers) in enumerate(offered):
            self._published += 1
            ttl_ms = inf if ttl_ms is None else ttl_ms
            deadline_ms = self.now_ms + min(ttl_ms, self._limit("message_ttl_ms"))
            priority = min(settings.default_priority if priority is None else priority, settings.max_priority)
            message = Message(
                body, self._published, priority - settings.default_priority, deadline_ms, self.now_ms, ttl_ms, headers
            )
            if offset >= direct and self._is_over([*counted, message], len(self.waiting)):
                refused.append(offset)
                if settings.overflow == Settings.REJECT_PUBLISH_DLX:
                    self.dead.append((body, MAXLEN))
            else:
                self.ready.append(message)
                counted += [message] * (offset >= direct)
        return refused

    def catch_up(self):
        self.ready += [message for message in self.waiting if message.due_ms <= self.now_ms]
        self.waiting = [message for message in self.waiting if message.due_ms > self.now_ms]
        self.ready.sort(key=lambda message: (0 if self.settings.order_key else -message.priority, message.number))
        before = None
        while before != len(self.ready):  # Each that leaves may let the next of its key follow.
            before = len(self.ready)
            self._expire(self.now_ms - 1)
            while self.deliverable and self._line:
                consumer = max(self._line, key=lambda consumer: consumer.priority)
                consumer.give(self._take())
                self._line.remove(consumer)
                self._review(consumer)
            self._expire(self.now_ms)
            while self.settings.overflow == Settings.DROP_HEAD and self._is_over(self.ready):
                self.dead.append((self.ready.pop(0).body, MAXLEN))

    @property
    def deliverable(self):
        name, deliverable = self.settings.order_key, []
        out = self.waiting + [message for each in self.consumers.values() for message in each.unsettled.values()]
        held = {message.headers.get(name) for message in out}
        for message in self.ready:
            if name not in message.headers or message.headers[name] not in held:
                deliverable.append(message)
            held.add(message.headers.get(name))
        return deliverable

    def _take(self):
        return self.ready.pop(self.ready.index(self.deliverable[0]))

    def _expire(self, until_ms):
        while expired := [message for message in self.deliverable if message.deadline_ms <= until_ms]:
            self.dead += [(message.body, EXPIRED) for message in expired]
            self.ready = [message for message in self.ready if message not in expired]

    def _review(self, consumer):
        can_take = not consumer.cancelled and len(consumer.unsettled) < consumer.prefetch
        if can_take and consumer not in self._line:
            self._line.append(consumer)
        elif not can_take and consumer in self._line:
            self._line.remove(consumer)

    def subscribe(self, consumer_id, prefetch, priority):
        self.consumers[consumer_id] = Consumer(prefetch, priority)
        self._review(self.consumers[consumer_id])

    def get(self, consumer_id):
        self.catch_up()
        self.consumers[consumer_id] = Consumer(0, cancelled=True)
        if self.deliverable:
            self.consumers[consumer_id].give(self._take())

    def adjust(self, consumer_id, prefetch, cancel):
        consumer = self.consumers[consumer_id]
        consumer.prefetch = prefetch
        consumer.cancelled |= cancel
        self._review(consumer)

    def settle(self, consumer_id, settlement, first, last):
        consumer = self.consumers[consumer_id]
        for number in [number for number in consumer.unsettled if first <= number <= last]:
            message = consumer.unsettled.pop(number)
            if settlement == pb.REJECT:
                self.dead.append((message.body, REJECTED))
            elif settlement == pb.UNSEEN:
                self.ready.append(message)
            elif settlement != pb.ACK:
                self._requeue(message, settlement)
        self._review(consumer)

    def _requeue(self, message, settlement):
        settings = self.settings
        counts = settlement == pb.FAILED or (settlement == pb.NACKED and settings.HasField("delivery_limit"))
        message.acquired += 1
        message.failed += counts
        if counts and message.failed > self._limit("delivery_limit"):
            self.dead.append((message.body, DELIVERY_LIMIT))
        elif settings.retry == Settings.ALL:
            message.due_ms = self.now_ms + min(settings.retry_min_ms * max(1, message.failed), settings.retry_max_ms)
            if settings.level >= 2:
                message.due_ms = min(message.due_ms, message.deadline_ms + 1)
            self.waiting.append(message)
        else:
            self.ready.append(message)

    def purge(self):
        self.catch_up()
        count, self.ready, self.waiting = len(self.ready) + len(self.waiting), [], []
        return count
