"""A node's end of a topic log: one feed for all its connections to that vhost."""

from typing import Final, Protocol

from leveret.broker.client.queue_client import QueueClient, Subscriber
from leveret.broker.internode.delivery_batch import DeliveryBatch
from leveret.broker.message.batch import MessageBatch
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.schema.cluster_pb2 import PeerMessage

SUBSCRIBER_ID: Final = 0  # No consumer has it.


class Stretch:
    """Messages with the same topic and deadline, shared by all the connections that get them."""

    __slots__ = ("deadline_ms", "encodings", "messages")

    def __init__(self, messages: MessageBatch, deadline_ms: int) -> None:
        self.messages = messages
        self.deadline_ms = deadline_ms
        self.encodings: dict[int, bytes] = {}  # For a protocol to write them once for many.


class Receiver(Protocol):
    def attached_by(self, index: int) -> bool:
        """Whether the log had given it its session by that entry."""

    def passing(self, stretch: Stretch, flags: int) -> None:
        """Messages that the log does not keep for it."""

    def fed(self, first: int, stretch: Stretch, flags: int) -> None:
        """After these it gets no more until it asks. After a change of leader it may get some that it has had."""

    def displaced(self) -> None:
        """The session is no longer its own."""

    def lost(self, error: BrokerError) -> None: ...


class TopicFeed(Subscriber):
    def __init__(self, queue_client: QueueClient) -> None:
        self.queue_client = queue_client
        self._receivers: dict[int, Receiver] = {}
        self._asks: list[int] = []
        self._attachment = 0
        self._listed: set[int] = set()  # Those that had their sessions at an entry, as the leader last said.
        self._listed_index = 0

    def add(self, connection: int, receiver: Receiver) -> None:
        self._receivers[connection] = receiver
        if self._is_unlisted(connection, receiver):  # The list overtook an answer that had to be sent again.
            self._receivers.pop(connection).displaced()

    def _is_unlisted(self, connection: int, receiver: Receiver) -> bool:
        return receiver.attached_by(self._listed_index) and connection not in self._listed

    def remove(self, connection: int) -> None:
        self._receivers.pop(connection, None)

    def ask(self, connection: int, position: int, size: int) -> None:
        """For about `size` bytes from that delivery on, as soon as there are any."""
        self._asks += (connection, position, size)
        self.queue_client.messenger.turn.gather.add(self._send_asks)

    def _send_asks(self) -> None:
        asks, self._asks = self._asks, []
        self._send(PeerMessage(kind=PeerMessage.CREDIT, runs=asks))

    def _send(self, message: PeerMessage) -> None:
        """Without a leader it can be dropped: the next one begins as if everybody had asked."""
        if leader := self.queue_client.leader:
            self.queue_client.messenger.send(leader, self.queue_client.queue.id, message)

    # Called by the queue client

    def reattach(self) -> None:
        if self.queue_client.leader and self._attachment != self.queue_client.attachment:
            self._attachment = self.queue_client.attachment
            self._send(PeerMessage(kind=PeerMessage.FEED))

    def receive(self, node: str, message: PeerMessage) -> None:
        displaced = message.runs[:]
        if message.index:  # Then it names those that do have their sessions.
            self._listed, self._listed_index = set(displaced), message.index
            displaced = [number for number, each in self._receivers.items() if self._is_unlisted(number, each)]
        for connection in displaced:
            if receiver := self._receivers.pop(connection, None):
                receiver.displaced()

    def delivered(self, node: str, deliveries: DeliveryBatch) -> None:
        runs, messages = deliveries.runs, deliveries.messages
        stretches, start, orders_at = list[Stretch](), 0, 1 + 2 * runs[0]
        for at in range(1, orders_at, 2):
            stretches.append(Stretch(messages.slice(start, start + runs[at]), runs[at + 1]))
            start += runs[at]
        for at in range(orders_at, len(runs), 4):
            receiver = self._receivers.get(runs[at])
            if receiver is not None and runs[at + 1]:
                receiver.fed(runs[at + 1], stretches[runs[at + 2]], runs[at + 3])
            elif receiver is not None:
                receiver.passing(stretches[runs[at + 2]], runs[at + 3])

    def lost(self, error: BrokerError) -> None:
        receivers, self._receivers = self._receivers, {}
        for receiver in receivers.values():
            receiver.lost(BrokerError(ErrorKind.UNAVAILABLE, error.detail))


def feed_of(queue_client: QueueClient) -> TopicFeed:
    feed = queue_client.subscribers.get(SUBSCRIBER_ID)
    if not isinstance(feed, TopicFeed):
        feed = queue_client.subscribers[SUBSCRIBER_ID] = TopicFeed(queue_client)
        feed.reattach()
    return feed
