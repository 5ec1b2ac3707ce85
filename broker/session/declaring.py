"""What a session does to exchanges, queues and bindings, within its user's permissions."""

from leveret.broker.catalog import changes
from leveret.broker.catalog.refusals import missing, resource
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.message.tables import Table
from leveret.broker.schema.catalog_pb2 import Change
from leveret.broker.schema.queue_pb2 import Reply
from leveret.broker.session import operations
from leveret.broker.session.context import SessionContext
from leveret.broker.session.names import generated_name


class Declarer:
    def __init__(self, session: SessionContext) -> None:
        self._session = session
        self._node = session.node
        self._vhost = session.vhost.name

    async def change(self, change: Change) -> bool:
        """For an exchange or a binding. Says whether anything changed."""
        self._node.access.check_change(self._session.user, change)
        return await self._node.catalog_replica.change(changes.by(self._session.actor, change))

    async def find_exchange(self, name: str) -> None:
        self._node.access.check_passive(self._session.user, self._vhost, "exchange", name)
        if name not in self._session.vhost.router.exchanges:
            await self._node.catalog_replica.current()
        self._session.vhost.exchange(name)

    async def find_queue(self, name: str) -> Reply:
        """Gives its counts."""
        self._node.access.check_passive(self._session.user, self._vhost, "queue", name)
        queue = await operations.find_queue(self._node, self._vhost, name, self._session.owner)
        return await operations.inspect_queue(self._node, queue)

    async def find_reply_address(self, address: str) -> None:
        if not await self._session.replies.exists(self._vhost, address):
            raise missing(resource("queue", address, self._vhost))

    async def declare_queue(
        self, name: str, arguments: Table, *, durable: bool, exclusive: bool = False, auto_delete: bool = False
    ) -> tuple[str, Reply]:
        """Gives its name, which the broker makes up if none is given, and its counts."""
        change = changes.declare_queue(
            self._vhost,
            name or generated_name("amq.gen-"),
            durable=durable,
            exclusive=exclusive,
            auto_delete=auto_delete,
            arguments=arguments,
            server_named=not name,
            connection=self._session.owner,
            node=self._node.name,
            down=self._node.view.down,
        )
        self._node.access.check_change(self._session.user, change)
        _, counts = await operations.declare_queue(self._node, changes.by(self._session.actor, change))
        return name or change.declare_queue.name, counts

    async def purge_queue(self, name: str) -> int:
        self._session.check("read", "queue", name)
        queue = await operations.find_queue(self._node, self._vhost, name, self._session.owner)
        return await operations.purge_queue(self._node, queue, self._session.actor)

    async def delete_queue(self, name: str, if_unused: bool = False, if_empty: bool = False) -> int:
        """Returns the number of messages that were ready. A queue that does not exist had none."""
        self._session.check("configure", "queue", name)
        try:
            queue = await operations.find_queue(self._node, self._vhost, name, self._session.owner)
        except BrokerError as error:
            if error.kind is not ErrorKind.NOT_FOUND:
                raise
            return 0
        return await operations.delete_queue(self._node, queue, if_unused, if_empty, self._session.actor)
