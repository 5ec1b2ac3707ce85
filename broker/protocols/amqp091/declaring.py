"""A channel's methods for exchanges, queues and bindings."""

from typing import Final

from leveret.broker.catalog import changes
from leveret.broker.catalog.refusals import missing, resource
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.message.traits import DIRECT_REPLY_TO
from leveret.broker.protocols.amqp091.client import Line
from leveret.broker.protocols.amqp091.codec import methods as m
from leveret.broker.protocols.amqp091.codec.errors import AmqpError, ReplyCode
from leveret.broker.schema.catalog_pb2 import Change
from leveret.broker.schema.queue_pb2 import Reply
from leveret.broker.session import operations
from leveret.broker.session.names import generated_name
from leveret.broker.session.replies import REPLY_PREFIX, Replies

COUNT_MAX: Final = 2**32 - 1


class Declarer:
    """Each method returns its reply."""

    def __init__(self, line: Line, replies: Replies) -> None:
        self._client = line.client
        self._node = line.client.node
        self._vhost = line.client.vhost.name
        self._replies = replies
        self._last_queue: str | None = None

    def queue_name(self, given: str) -> str:
        if not given and self._last_queue is None:
            raise AmqpError(ReplyCode.NOT_FOUND, "no previously declared queue")
        return changes.one_line(given) if given else self._last_queue or ""

    async def _change(self, change: Change) -> None:
        self._node.access.check_change(self._client.user.name, change)
        await self._node.catalog_replica.change(change)

    async def declare_exchange(self, method: m.ExchangeDeclare) -> m.Method:
        if method.passive:
            self._node.access.check_passive(self._client.user.name, self._vhost, "exchange", method.exchange)
            if method.exchange not in self._client.vhost.router.exchanges:
                await self._node.catalog_replica.current()
            self._client.vhost.exchange(method.exchange)
        else:
            change = changes.declare_exchange(
                self._vhost,
                method.exchange,
                method.type,
                durable=method.durable,
                auto_delete=method.auto_delete,
                internal=method.internal,
                arguments=method.arguments,
                down=self._node.down,
            )
            await self._change(change)
        return m.ExchangeDeclareOk()

    async def delete_exchange(self, method: m.ExchangeDelete) -> m.Method:
        await self._change(changes.delete_exchange(self._vhost, method.exchange, if_unused=method.if_unused))
        return m.ExchangeDeleteOk()

    async def bind_exchange(self, method: m.ExchangeBind | m.ExchangeUnbind) -> m.Method:
        binds = isinstance(method, m.ExchangeBind)
        build = changes.bind if binds else changes.unbind
        await self._change(
            build(
                self._vhost, method.source, method.destination, method.routing_key, method.arguments, to_exchange=True
            )
        )
        return m.ExchangeBindOk() if binds else m.ExchangeUnbindOk()

    async def bind_queue(self, method: m.QueueBind | m.QueueUnbind) -> m.Method:
        binds, name = isinstance(method, m.QueueBind), self.queue_name(method.queue)
        key = method.routing_key if method.queue or method.routing_key else name
        build = changes.bind if binds else changes.unbind
        await self._change(
            build(self._vhost, method.exchange, name, key, method.arguments, connection=self._client.owner)
        )
        return m.QueueBindOk() if binds else m.QueueUnbindOk()

    async def declare_queue(self, method: m.QueueDeclare) -> m.Method:
        node, client, name = self._node, self._client, changes.one_line(method.queue)
        if name == DIRECT_REPLY_TO or name.startswith(REPLY_PREFIX):
            if name != DIRECT_REPLY_TO and not await self._replies.exists(self._vhost, name):
                raise missing(resource("queue", name, self._vhost))
            return m.QueueDeclareOk(name, 0, 1)
        counts = Reply()
        if method.passive:
            node.access.check_passive(client.user.name, self._vhost, "queue", name)
            queue = await operations.find_queue(node, self._vhost, name, client.owner)
            counts = await operations.inspect_queue(node, queue)
        else:
            name = name or generated_name("amq.gen-")
            change = changes.declare_queue(
                self._vhost,
                name,
                durable=method.durable,
                exclusive=method.exclusive,
                auto_delete=method.auto_delete,
                arguments=method.arguments,
                server_named=not method.queue,
                connection=client.owner,
                node=node.name,
                down=node.down,
            )
            node.access.check_change(client.user.name, change)
            _, counts = await operations.declare_queue(node, change)
        self._last_queue = name
        return m.QueueDeclareOk(name, min(counts.messages, COUNT_MAX), counts.consumers)

    async def purge_queue(self, method: m.QueuePurge) -> m.Method:
        client, name = self._client, self.queue_name(method.queue)
        self._node.access.check_resource(client.user.name, self._vhost, "read", "queue", name)
        queue = await operations.find_queue(self._node, self._vhost, name, client.owner)
        return m.QueuePurgeOk(min(await operations.purge_queue(self._node, queue), COUNT_MAX))

    async def delete_queue(self, method: m.QueueDelete) -> m.Method:
        client, name = self._client, self.queue_name(method.queue)
        self._node.access.check_resource(client.user.name, self._vhost, "configure", "queue", name)
        try:
            queue = await operations.find_queue(self._node, self._vhost, name, client.owner)
        except BrokerError as error:
            if error.kind is not ErrorKind.NOT_FOUND:
                raise
            return m.QueueDeleteOk(0)
        count = await operations.delete_queue(self._node, queue, method.if_unused, method.if_empty)
        return m.QueueDeleteOk(min(count, COUNT_MAX))
