"""A channel's methods for exchanges, queues and bindings."""

from typing import Final

from leveret.broker.catalog import changes
from leveret.broker.message.traits import DIRECT_REPLY_TO
from leveret.broker.protocols.amqp091.codec import methods as m
from leveret.broker.protocols.amqp091.codec.errors import AmqpError, ReplyCode
from leveret.broker.session.context import SessionContext
from leveret.broker.session.declaring import Declarer
from leveret.broker.session.replies import REPLY_PREFIX

COUNT_MAX: Final = 2**32 - 1
# What a RabbitMQ that federates from here collects messages with. It checks hops and loops again when they arrive.
FEDERATION_TYPE: Final = "x-federation-upstream"


class Declarations:
    def __init__(self, declarer: Declarer, session: SessionContext) -> None:
        self._declarer = declarer
        self._session = session
        self._vhost = session.vhost.name
        self._last_queue: str | None = None

    def queue_name(self, given: str) -> str:
        if not given and self._last_queue is None:
            raise AmqpError(ReplyCode.NOT_FOUND, "no previously declared queue")
        return changes.one_line(given) if given else self._last_queue or ""

    async def answer(self, method: m.Method) -> m.Method:
        declarer = self._declarer
        match method:
            case m.QueueDeclare():
                return await self._declare_queue(method)
            case m.QueueBind() | m.QueueUnbind():
                return await self._bind_queue(method)
            case m.QueuePurge():
                return m.QueuePurgeOk(min(await declarer.purge_queue(self.queue_name(method.queue)), COUNT_MAX))
            case m.QueueDelete():
                count = await declarer.delete_queue(self.queue_name(method.queue), method.if_unused, method.if_empty)
                return m.QueueDeleteOk(min(count, COUNT_MAX))
            case m.ExchangeDeclare():
                return await self._declare_exchange(method)
            case m.ExchangeDelete():
                await declarer.change(changes.delete_exchange(self._vhost, method.exchange, if_unused=method.if_unused))
                return m.ExchangeDeleteOk()
            case m.ExchangeBind() | m.ExchangeUnbind():
                return await self._bind_exchange(method)
        raise AmqpError(ReplyCode.COMMAND_INVALID, "unimplemented method")

    async def _declare_exchange(self, method: m.ExchangeDeclare) -> m.Method:
        if method.passive:
            await self._declarer.find_exchange(method.exchange)
        else:
            change = changes.declare_exchange(
                self._vhost,
                method.exchange,
                "fanout" if method.type == FEDERATION_TYPE else method.type,
                durable=method.durable,
                auto_delete=method.auto_delete,
                internal=method.internal,
                arguments=method.arguments,
                down=self._session.node.view.down,
            )
            await self._declarer.change(change)
        return m.ExchangeDeclareOk()

    async def _bind_exchange(self, method: m.ExchangeBind | m.ExchangeUnbind) -> m.Method:
        binds = isinstance(method, m.ExchangeBind)
        build, key = changes.bind if binds else changes.unbind, method.routing_key
        change = build(self._vhost, method.source, method.destination, key, method.arguments, to_exchange=True)
        await self._declarer.change(change)
        return m.ExchangeBindOk() if binds else m.ExchangeUnbindOk()

    async def _bind_queue(self, method: m.QueueBind | m.QueueUnbind) -> m.Method:
        binds, name = isinstance(method, m.QueueBind), self.queue_name(method.queue)
        key = method.routing_key if method.queue or method.routing_key else name
        build = changes.bind if binds else changes.unbind
        change = build(self._vhost, method.exchange, name, key, method.arguments, connection=self._session.owner)
        await self._declarer.change(change)
        return m.QueueBindOk() if binds else m.QueueUnbindOk()

    async def _declare_queue(self, method: m.QueueDeclare) -> m.Method:
        name = changes.one_line(method.queue)
        if name == DIRECT_REPLY_TO or name.startswith(REPLY_PREFIX):
            if name != DIRECT_REPLY_TO:
                await self._declarer.find_reply_address(name)
            return m.QueueDeclareOk(name, 0, 1)
        if method.passive:
            counts = await self._declarer.find_queue(name)
        else:
            name, counts = await self._declarer.declare_queue(
                name,
                method.arguments,
                durable=method.durable,
                exclusive=method.exclusive,
                auto_delete=method.auto_delete,
            )
        self._last_queue = name
        return m.QueueDeclareOk(name, min(counts.messages, COUNT_MAX), counts.consumers)
