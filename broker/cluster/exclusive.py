"""The exclusive queues of this node's connections, which end with them."""

from asyncio import Future
from itertools import count

from leveret.broker.catalog import changes
from leveret.broker.catalog.model import Owner, Queue
from leveret.broker.client.queue_clients import QueueClients
from leveret.broker.message.errors import BrokerError
from leveret.broker.replica.catalog_replica import CatalogReplica


class ExclusiveQueues:
    def __init__(self, node: str, queue_clients: QueueClients, catalog: CatalogReplica) -> None:
        self.by_connection: dict[int, dict[int, Queue]] = {}  # Has the number of each open connection.
        self._node = node
        self._queue_clients = queue_clients
        self._catalog = catalog
        self._numbers = count(1)

    def new_owner(self) -> Owner:
        owner = Owner(self._node, self._queue_clients.boot, next(self._numbers))
        self.by_connection[owner.connection] = {}
        return owner

    def delete_all_of(self, owner: Owner) -> list[Future[BrokerError | bool]]:
        return [
            self._catalog.submit(changes.delete_queue(each)) for each in self.by_connection.pop(owner.connection, {})
        ]

    def created(self, queue: Queue) -> None:
        if queue.owner and queue.owner[:2] == (self._node, self._queue_clients.boot):
            if (owned := self.by_connection.get(queue.owner.connection)) is not None:
                owned[queue.id] = queue
            else:
                self._catalog.submit(changes.delete_queue(queue.id))

    def deleted(self, queue: Queue) -> None:
        if queue.owner and queue.owner[:2] == (self._node, self._queue_clients.boot):
            self.by_connection.get(queue.owner.connection, {}).pop(queue.id, None)
