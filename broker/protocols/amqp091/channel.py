"""One channel: its methods take effect one after another, though some have to wait for the cluster."""

from asyncio import Future, ensure_future
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Final, Protocol

from leveret.broker.catalog.model import Queue
from leveret.broker.catalog.refusals import invalid
from leveret.broker.internode.futures import resolve
from leveret.broker.message.errors import BrokerError
from leveret.broker.protocols.amqp091.client import Client, Line
from leveret.broker.protocols.amqp091.codec import methods as m
from leveret.broker.protocols.amqp091.codec.errors import AmqpError, ReplyCode
from leveret.broker.protocols.amqp091.codec.reader import Burst
from leveret.broker.protocols.amqp091.consuming import Consumers
from leveret.broker.protocols.amqp091.declaring import Declarer
from leveret.broker.protocols.amqp091.publishing import Publisher
from leveret.broker.schema import queue_pb2 as pb
from leveret.broker.session import operations
from leveret.broker.session.replies import Replies

WAITING_METHOD_BYTES: Final = 4096  # What a method is taken to cost while it waits its turn.

Cause = type[m.Method] | None
Step = Callable[[], Awaitable[None] | None]  # Returns the rest of its work, if that has to wait.


class Parent(Protocol):
    def fail(self, error: BrokerError, cause: Cause = None) -> None: ...

    def channel_failed_for(self, number: int, error: AmqpError) -> None: ...

    def channel_closed(self, channel: "Channel") -> None: ...

    def crashed(self) -> None: ...


class Channel:
    def __init__(self, client: Client, number: int, replies: Replies, parent: Parent) -> None:
        self.line = Line(client, number, self.fail)
        self.publisher = Publisher(self.line, replies)
        self.consumers = Consumers(self.line, self.publisher, replies, self._got)
        self._declarer = Declarer(self.line, replies)
        self._node = client.node
        self._socket = client.socket
        self._parent = parent
        self._rest: Future[None] | None = None  # Of the step under way.
        self._idle: Future[None] | None = None  # For `finish`.
        self._waiting: deque[tuple[Cause, Step, int]] = deque()
        self._consumed: list[Queue] = []
        self._owes_close_ok = False

    # Taking turns

    @property
    def _is_busy(self) -> bool:
        return self._rest is not None or self.consumers.is_getting

    def open_after(self, admission: Step) -> None:
        """What the client sends meanwhile waits its turn."""
        self._submit(m.ChannelOpen, admission)

    def published(self, bursts: list[Burst]) -> None:
        if self._node.alarms.by_node:
            self._submit(m.BasicPublish, self._node.alarms.disk_wait)
        size = sum(burst.size for burst in bursts) if self._is_busy else 0
        self._submit(m.BasicPublish, partial(self.publisher.publish, bursts), size)

    def acked(self, first_tag: int, last_tag: int) -> None:
        self._submit(m.BasicAck, partial(self.consumers.acked, first_tag, last_tag))

    def method_received(self, method: m.Method) -> None:
        if self.line.is_open:
            self._owes_close_ok |= isinstance(method, m.ChannelClose)
            self._submit(type(method), partial(self._handle, method))
        elif isinstance(method, m.ChannelClose):
            self._socket.send(m.method_frame(self.line.number, m.ChannelCloseOk()))
        elif isinstance(method, m.ChannelCloseOk):
            self._parent.channel_closed(self)

    def refuse(self, error: BrokerError) -> None:
        """Fails the channel once all that came before has taken effect."""
        self._submit(m.BasicPublish, partial(self.fail, error, m.BasicPublish))

    def _submit(self, cause: Cause, step: Step, size: int = 0) -> None:
        if not self.line.is_open:
            return
        if self._is_busy:
            self._waiting.append((cause, step, size + WAITING_METHOD_BYTES))
            self._socket.hold(size + WAITING_METHOD_BYTES)
        else:
            self._take(cause, step)

    def _take(self, cause: Cause, step: Step) -> None:
        try:
            if rest := step():
                self._rest = rest if isinstance(rest, Future) else ensure_future(rest, loop=self._node.loop)
                self._rest.add_done_callback(partial(self._step_ended, cause))
        except BrokerError as error:
            self.fail(error, cause)

    def _step_ended(self, cause: Cause, rest: Future[None]) -> None:
        self._rest = None
        if rest.cancelled():
            self._tell_if_idle()
        else:
            self._go_on(cause, rest.result)

    def _got(self) -> None:
        self._go_on(m.BasicGet, self.consumers.answer_get)

    def _go_on(self, cause: Cause, conclude: Callable[[], None]) -> None:
        try:
            try:
                conclude()
            except BrokerError as error:
                self.fail(error, cause)
            self._take_waiting()
        except Exception:
            self._parent.crashed()

    def _take_waiting(self) -> None:
        while self._waiting and not self._is_busy:
            cause, step, size = self._waiting.popleft()
            self._socket.hold(-size)
            self._take(cause, step)
        self._tell_if_idle()

    def _tell_if_idle(self) -> None:
        if self._idle and not self._is_busy:
            resolve(self._idle, None)

    # Methods

    def _handle(self, method: m.Method) -> Awaitable[None] | None:
        consumers, declarer = self.consumers, self._declarer
        match method:
            case m.BasicAck():
                consumers.settle(pb.ACK, method.delivery_tag, method.multiple)
            case m.BasicNack():
                consumers.settle(pb.NACKED if method.requeue else pb.REJECT, method.delivery_tag, method.multiple)
            case m.BasicReject():
                consumers.settle(pb.FAILED if method.requeue else pb.REJECT, method.delivery_tag, False)
            case m.BasicGet():
                return consumers.get(declarer.queue_name(method.queue), method.no_ack)
            case m.BasicQos():
                consumers.qos(method)
            case m.BasicConsume():
                return consumers.consume(method, declarer.queue_name(method.queue))
            case m.BasicCancel():
                return consumers.cancel(method)
            case m.BasicCancelOk() | m.ChannelFlowOk() | m.ChannelCloseOk():
                pass
            case m.BasicRecover():
                consumers.recover(method.requeue)
                self.line.send(m.BasicRecoverOk())
            case m.BasicRecoverAsync():
                consumers.recover(method.requeue)
            case m.TxSelect() | m.TxCommit() | m.TxRollback() | m.ConfirmSelect():
                return self._handle_mode(method)
            case m.ChannelClose():
                return self._close()
            case m.ChannelFlow(active=True):
                self.line.send(m.ChannelFlowOk(True))
            case m.ChannelFlow():
                raise AmqpError(ReplyCode.NOT_IMPLEMENTED, "active=false")
            case m.ChannelOpen():
                raise AmqpError(ReplyCode.CHANNEL_ERROR, "second 'channel.open' seen")
            case m.AccessRequest():
                self.line.send(m.AccessRequestOk())
            case _:
                return self._reply(method)
        return None

    async def _reply(self, method: m.Method) -> None:
        reply = await self._declare(method)
        if not getattr(method, "no_wait", False):
            self.line.send(reply)

    def _declare(self, method: m.Method) -> Awaitable[m.Method]:
        match method:
            case m.QueueDeclare():
                return self._declarer.declare_queue(method)
            case m.QueueBind() | m.QueueUnbind():
                return self._declarer.bind_queue(method)
            case m.QueuePurge():
                return self._declarer.purge_queue(method)
            case m.QueueDelete():
                return self._declarer.delete_queue(method)
            case m.ExchangeDeclare():
                return self._declarer.declare_exchange(method)
            case m.ExchangeDelete():
                return self._declarer.delete_exchange(method)
            case m.ExchangeBind() | m.ExchangeUnbind():
                return self._declarer.bind_exchange(method)
        raise AmqpError(ReplyCode.COMMAND_INVALID, "unimplemented method")

    def _handle_mode(self, method: m.Method) -> Awaitable[None] | None:
        publisher, deliveries = self.publisher, self.consumers.deliveries
        if isinstance(method, m.ConfirmSelect):
            if publisher.transaction is not None:
                raise invalid("cannot switch from tx to confirm mode")
            publisher.confirms.is_selected = True
            if not method.no_wait:
                self.line.send(m.ConfirmSelectOk())
        elif isinstance(method, m.TxSelect):
            if publisher.confirms.is_selected:
                raise invalid("cannot switch from confirm to tx mode")
            if publisher.transaction is None:
                publisher.transaction, deliveries.transaction = [], []
            self.line.send(m.TxSelectOk())
        elif publisher.transaction is None:
            raise invalid("channel is not transactional")
        elif isinstance(method, m.TxRollback):
            publisher.drop_transaction()
            deliveries.roll_back()
            self.line.send(m.TxRollbackOk())
        else:
            return self._commit()
        return None

    async def _commit(self) -> None:
        # Acks wait for the publishes: if those fail, the messages that they were made from must come again.
        await self.publisher.commit()
        self.consumers.deliveries.commit()
        self.consumers.dispatcher.resume()
        await self.consumers.deliveries.handed_over()
        self.line.send(m.TxCommitOk())

    # Closing

    def fail(self, error: BrokerError, cause: Cause = None) -> None:
        error = AmqpError.of(error)
        if error.closes_connection:
            self._parent.fail(error, cause)
        elif self.line.is_open:
            self._parent.channel_failed_for(self.line.number, error)
            self.publisher.confirms.tell()
            ids = (cause.class_id, cause.method_id) if cause else (0, 0)
            self.line.send(m.ChannelClose(error.code, error.reply_text, *ids))
            if self._owes_close_ok:  # The closes crossed, and each side answers the other's.
                self.line.send(m.ChannelCloseOk())
            self.abort(pb.FAILED)

    def abort(self, settlement: int) -> None:
        """Drops what is waiting, and gives back all that the channel holds."""
        self.line.is_open = False
        if self._rest:
            self._rest.cancel()  # One more step of it could take what nobody would give back.
            self._rest = None
        self._drop_waiting()
        self._release(settlement)
        self._tell_if_idle()

    def _drop_waiting(self) -> None:
        while self._waiting:
            self._socket.hold(-self._waiting.pop()[2])

    async def _close(self) -> None:
        await self._hand_over()
        self.line.send(m.ChannelCloseOk())
        self.line.is_open = False
        self._parent.channel_closed(self)
        self._drop_waiting()

    def _release(self, settlement: int = pb.FAILED) -> None:
        self.publisher.drop_transaction()
        self._consumed += self.consumers.release(settlement)

    async def _hand_over(self) -> None:
        self._release()
        await self.publisher.confirms.idle()
        await self.consumers.deliveries.handed_over()
        consumed, self._consumed = self._consumed, []
        await operations.reap_if_unused(self._node, *consumed)

    def wind_down(self) -> None:
        """Its connection is ending: lets what the client sent take effect, then gives back the rest."""
        self._submit(None, self._release)

    async def finish(self) -> None:
        if self._is_busy:
            self._idle = self._node.loop.create_future()
            await self._idle
        await self._hand_over()
        self.line.is_open = False
