"""Messages that the broker publishes by itself, such as events and traces. Nobody waits for them."""

import logging
from collections.abc import Sequence
from typing import Final

from leveret.broker.catalog.model import VHost
from leveret.broker.client.batch_builder import MESSAGE_WEIGHT_BYTES, MessageMetadata
from leveret.broker.client.queue_clients import QueueClients, publish
from leveret.broker.internode.messenger import Messenger
from leveret.broker.message.batch import MessageBatch
from leveret.broker.message.errors import BrokerError
from leveret.broker.message.properties import encode_route
from leveret.broker.message.tables import SHORT_STRING_BYTES_MAX, to_bytes, to_text

logger = logging.getLogger(__name__)

POOL_SHARE: Final = 4  # They take at most this part of the memory for publishes, so a stuck reader blocks no client.
COMPLAINT_SECONDS: Final = 60


class Notices:
    def __init__(self, messenger: Messenger, queue_clients: QueueClients) -> None:
        self._messenger = messenger
        self._queue_clients = queue_clients
        self._pool = messenger.budget.incoming
        self._unanswered_bytes = 0
        self._dropped = 0
        self._complain_at = 0.0

    def publish(self, vhost: VHost, exchange: str, key: str, properties: bytes, body: bytes, persistent: bool) -> None:
        key = to_text(to_bytes(key)[:SHORT_STRING_BYTES_MAX])
        targets = self._queue_clients.route(vhost, exchange, (key,), properties)
        if not targets:
            return
        if POOL_SHARE * self._unanswered_bytes > self._pool.limit:
            self._drop(exchange)
            return
        messages = MessageBatch((encode_route(exchange, key), properties, body))
        size = messages.size + MESSAGE_WEIGHT_BYTES * len(targets)
        self.hold(size)
        publish(targets, messages, MessageMetadata(persistent), _Receipt(self, size, len(targets)))

    def hold(self, size: int) -> None:
        self._unanswered_bytes += size
        self._pool.add(size)

    def _drop(self, exchange: str) -> None:
        self._dropped += 1
        if self._messenger.host.now() >= self._complain_at:
            self._complain_at = self._messenger.host.now() + COMPLAINT_SECONDS
            logger.warning("Dropping messages for %s, as its queues are behind (%d so far)", exchange, self._dropped)


class _Receipt:
    def __init__(self, notices: Notices, size: int, targets: int) -> None:
        self._notices = notices
        self._size = size
        self._unanswered = targets

    def answered(self, refused: Sequence[int]) -> None:
        self._unanswered -= 1
        if not self._unanswered:
            self._notices.hold(-self._size)

    def failed(self, error: BrokerError) -> None:
        self.answered(())
