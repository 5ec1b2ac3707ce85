"""A link of Qpid Proton's, behind the part of pika's channel that the clients use."""

import asyncio
from collections.abc import Callable
from itertools import count
from types import SimpleNamespace
from typing import Any, Final, cast
from urllib.parse import quote

import proton
from pika.spec import Basic, BasicProperties
from proton import Delivery, Described, Event, symbol

_OFFSET: Final = symbol("rabbitmq:stream-offset-spec")


class Amqp10Channel(asyncio.Protocol):
    """It has a connection of its own, which ends with its link."""

    def __init__(self, parameters: Any, on_open: Callable[[Any], None], on_end: Callable[[], None]) -> None:
        self.is_open = False
        self.connection = self
        self._parameters, self._on_open, self._on_end = parameters, on_open, on_end
        self._on_close: Callable[[Any, BaseException], None] = lambda *_: None
        self._on_confirm: Callable[[Any], None] = lambda _: None
        self._on_message: Callable[..., None] = lambda *_: None
        self._reason = "the connection was lost"
        self._prefetch = 0
        self._tags = count(1)
        self._unsettled: dict[int, Any] = {}
        self._link: Any = None
        self._connecting = asyncio.ensure_future(self._connect())

    async def _connect(self) -> None:
        try:
            await asyncio.get_running_loop().create_connection(
                lambda: self, self._parameters.host, self._parameters.port
            )
        except OSError:
            self._on_end()

    # The socket, and Proton's engine

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket, self._events = cast(asyncio.Transport, transport), proton.Collector()
        self._connection, self._engine = proton.Connection(), proton.Transport()
        self._connection.collect(self._events)
        self._connection.container = "chaos"
        self._connection.user = self._parameters.credentials.username
        self._connection.password = self._parameters.credentials.password
        self._engine.sasl().allow_insecure_mechs = True
        self._engine.sasl().allowed_mechs("PLAIN")
        self._engine.idle_timeout = 2 * self._parameters.heartbeat
        self._engine.bind(self._connection)
        self._connection.open()
        self._session = self._connection.session()
        self._session.open()
        self._tick()

    def _tick(self) -> None:
        if not self._socket.is_closing():
            loop = asyncio.get_running_loop()
            loop.call_later(1, self._tick)
            self._engine.tick(loop.time())
            self._work()

    def data_received(self, data: bytes) -> None:
        while data and (room := self._engine.capacity()) > 0:
            self._engine.push(data[:room])
            data = data[room:]
            self._work()

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_open = False
        self._on_close(self, ConnectionError(self._reason))
        self._on_end()

    def _work(self) -> None:
        while (event := self._events.peek()) and not self._socket.is_closing():
            self._handle(event)
            self._events.pop()
        self._flush()

    def _flush(self) -> None:
        while (size := self._engine.pending()) > 0 and not self._socket.is_closing():
            self._socket.write(bytes(self._engine.peek(size)))
            self._engine.pop(size)

    def _handle(self, event: Any) -> None:
        if event.type == Event.SESSION_REMOTE_OPEN:
            self.is_open = True
            self._on_open(self)
        elif event.type == Event.DELIVERY and event.link.is_sender:
            self._answered(event.delivery)
        elif event.type == Event.DELIVERY and event.delivery.readable and not event.delivery.partial:
            self._received(event.delivery)
        elif event.type in (Event.LINK_REMOTE_CLOSE, Event.CONNECTION_REMOTE_CLOSE, Event.TRANSPORT_ERROR):
            self.is_open, self._reason = False, f"{event.type}: {getattr(event.context, 'remote_condition', '')}"
            self._socket.abort()

    # As pika has it

    def add_on_close_callback(self, callback: Callable[[Any, BaseException], None]) -> None:
        self._on_close = callback

    def add_on_cancel_callback(self, callback: Callable[[Any], None]) -> None:
        """A link that is detached ends the connection."""

    def confirm_delivery(self, callback: Callable[[Any], None]) -> None:
        self._on_confirm, self._link = callback, self._session.sender("publisher")
        self._link.open()

    def basic_publish(self, exchange: str, routing_key: str, body: bytes, properties: BasicProperties) -> None:
        message = proton.Message(
            body=body,
            inferred=True,
            address=(f"/exchanges/{quote(exchange)}/" if exchange else "/queues/") + quote(routing_key),
            durable=properties.delivery_mode == 2,
            id=properties.message_id,
            correlation_id=properties.correlation_id,
            content_type=properties.content_type,
            properties=properties.headers,
        )
        message.send(self._link, str(next(self._tags)))
        self._flush()

    def _answered(self, delivery: Any) -> None:
        if delivery.settled:
            answer = Basic.Ack if delivery.remote_state == Delivery.ACCEPTED else Basic.Nack
            self._on_confirm(SimpleNamespace(method=answer(int(delivery.tag))))
            delivery.settle()

    def basic_qos(self, prefetch_count: int) -> None:
        self._prefetch = prefetch_count

    def basic_consume(self, queue: str, on_message: Callable[..., None], arguments: dict[str, Any]) -> None:
        self._on_message, self._link = on_message, self._session.receiver("consumer")
        self._link.source.address = f"/queues/{quote(queue)}"
        if "x-stream-offset" in arguments:
            self._link.source.filter.put_dict({_OFFSET: Described(_OFFSET, proton.ulong(arguments["x-stream-offset"]))})
        self._link.open()
        self._link.flow(self._prefetch)

    def _received(self, delivery: Any) -> None:
        message, tag = proton.Message(), next(self._tags)
        message.decode(self._link.recv(delivery.pending))
        self._link.advance()
        self._unsettled[tag] = delivery
        properties = BasicProperties(
            content_type=str(message.content_type),
            delivery_mode=2 if message.durable else 1,
            message_id=message.id,
            correlation_id=message.correlation_id,
            headers=dict(message.annotations),
        )
        method = Basic.Deliver(delivery_tag=tag, redelivered=not message.first_acquirer)
        self._on_message(self, method, properties, bytes(message.body))

    def basic_ack(self, tag: int) -> None:
        self._settle(tag, Delivery.ACCEPTED)

    def basic_nack(self, tag: int, requeue: bool) -> None:
        self._settle(tag, Delivery.RELEASED if requeue else Delivery.REJECTED)

    def _settle(self, tag: int, outcome: Any) -> None:
        delivery = self._unsettled.pop(tag)
        delivery.update(outcome)
        delivery.settle()
        self._link.flow(1)
        self._flush()
