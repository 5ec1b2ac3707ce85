"""The queue through which a link reads an exchange."""

from collections.abc import Collection
from hashlib import sha256
from typing import Final

from leveret.broker.message.tables import Table, decode_table, to_bytes
from leveret.broker.protocols.amqp091.codec import methods as m
from leveret.broker.shovel.endpoint import Endpoint

QUEUE_NAME_BYTES_MAX: Final = 250

BindingKey = tuple[str, bytes]  # The routing key and the encoded arguments.


class ExchangeBuffer:
    """A durable queue at the source, which collects an exchange's messages also while the link is down.

    AMQP cannot list bindings. So they lead to one of two helper exchanges, and each start binds the other afresh before
    it deletes the one in use, and with it whatever is no longer wanted.
    """

    def __init__(self, exchange: str, queue: str) -> None:
        if len(name := to_bytes(queue)) > QUEUE_NAME_BYTES_MAX:
            queue = f"{name[:200].decode(errors='ignore')} {sha256(name).hexdigest()[:32]}"
        self.queue = queue
        self._exchange = exchange
        self._helpers = [f"{queue} A", f"{queue} B"]
        self._bound: set[BindingKey] = set()

    async def declare(self, source: Endpoint, arguments: Table, bindings: Collection[BindingKey]) -> None:
        await source.ensure_queue(self.queue, arguments)
        if await source.exists(m.ExchangeDeclare(self._helpers[0], "fanout", passive=True)):
            self._helpers.reverse()
        await source.declare(m.ExchangeDeclare(self._helpers[0], "fanout", durable=True, internal=True))
        await source.declare(m.QueueBind(self.queue, self._helpers[0], ""))
        self._bound = set()
        await self.bind(source, bindings)
        await source.declare(m.ExchangeDelete(self._helpers[1]))

    async def bind(self, source: Endpoint, bindings: Collection[BindingKey]) -> None:
        wanted = set(bindings)
        for method, keys in (m.ExchangeBind, wanted - self._bound), (m.ExchangeUnbind, self._bound - wanted):
            for key, arguments in keys:
                await source.declare(method(self._helpers[0], self._exchange, key, arguments=decode_table(arguments)))
        self._bound = wanted

    async def delete(self, source: Endpoint) -> None:
        for helper in self._helpers:
            await source.declare(m.ExchangeDelete(helper))
        await source.declare(m.QueueDelete(self.queue))
