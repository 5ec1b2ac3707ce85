"""From an exchange and routing keys to the queue clients of the queues that they lead to."""

from collections.abc import Sequence

from leveret.broker.catalog.model import Queue, VHost
from leveret.broker.client.batch_builder import MessageMetadata, Receipt
from leveret.broker.client.queue_client import SESSION_BITS, QueueClient
from leveret.broker.internode.answer import FORGOTTEN, Answer
from leveret.broker.internode.messenger import Messenger
from leveret.broker.message.batch import MessageBatch
from leveret.broker.routing.exchange import delay_of


class QueueClients:
    def __init__(self, messenger: Messenger) -> None:
        self.by_id: dict[int, QueueClient] = {}
        self.boot = 0  # Set once the node has registered, before anything is sent.
        self.next_sessions: dict[int, int] = {}  # For deleted queues, which remember the earlier ones if they return.
        self._messenger = messenger
        messenger.host.rollback_guard.on_peer_in_doubt = self._peer_in_doubt

    def _peer_in_doubt(self, node: str) -> None:
        """Its one-replica queues may give out numbers again, and an old ack would then settle a new message."""
        for queue_client in list(self.by_id.values()):
            if queue_client.queue.layout.involved == (node,):
                queue_client.answered(Answer(queue_client.session, FORGOTTEN, False, []))

    def of(self, queue: Queue) -> QueueClient:
        """The queue must be in the catalog now: look it up again after any wait."""
        queue_client = self.by_id.get(queue.id)
        if queue_client is None:
            assert self.boot, "used a queue before registering"
            session = self.next_sessions.pop(queue.id, self.boot << SESSION_BITS)
            queue_client = self.by_id[queue.id] = QueueClient(queue, self._messenger, session)
        return queue_client

    def route(
        self, vhost: VHost, exchange: str, keys: Sequence[str], properties: bytes, released: bool = False
    ) -> list[QueueClient]:
        queue_clients, queues, found = self.by_id, vhost.queues, []
        for name in vhost.router.route(exchange, keys, properties, released):
            if queue := queues.get(name):
                found.append(queue_clients.get(queue.id) or self.of(queue))
        return found


def publish(
    targets: Sequence[QueueClient], messages: MessageBatch, metadata: MessageMetadata, receipt: Receipt
) -> None:
    """The receipt hears from each target. Messages that a delayed exchange holds come one at a time."""
    for queue_client in targets:
        if queue_client.queue.delays_for is None:
            queue_client.publish(messages, metadata, receipt, len(targets) > 1)
        else:
            delayed = metadata._replace(ttl_ms=delay_of(messages.properties()), immediate=False)
            queue_client.publish(messages, delayed, receipt)
