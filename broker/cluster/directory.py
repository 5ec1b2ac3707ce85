"""From an exchange and routing keys to the senders of the queues that they lead to."""

from collections.abc import Sequence

from broker.catalog.model import Queue, VHost
from broker.cluster.draft import Marks, Receipt
from broker.cluster.post import Post
from broker.cluster.sender import SESSION_BITS, Sender
from broker.routing.exchange import delay_of


class Directory:
    def __init__(self, post: Post) -> None:
        self.senders: dict[int, Sender] = {}
        self.boot = 0  # Set once the node has registered, before anything is sent.
        self._post = post

    def sender(self, queue: Queue) -> Sender:
        """The queue must be in the catalog now: look it up again after any wait."""
        sender = self.senders.get(queue.id)
        if sender is None:
            assert self.boot, "used a queue before registering"
            sender = self.senders[queue.id] = Sender(queue, self._post, self.boot << SESSION_BITS)
        return sender

    def route(
        self, vhost: VHost, exchange: str, keys: Sequence[str], properties: bytes, released: bool = False
    ) -> list[Sender]:
        senders, queues, found = self.senders, vhost.queues, []
        for name in vhost.router.route(exchange, keys, properties, released):
            if queue := queues.get(name):
                found.append(senders.get(queue.id) or self.sender(queue))
        return found


def publish(targets: Sequence[Sender], parts: Sequence[bytes], size: int, marks: Marks, receipt: Receipt) -> None:
    """The receipt hears from each target. Messages that a delayed exchange holds come one at a time."""
    for sender in targets:
        if sender.queue.delays_for is None:
            sender.publish(parts, size, marks, receipt)
        else:
            sender.publish(parts, size, marks._replace(ttl_ms=delay_of(parts[1]), immediate=False), receipt)
