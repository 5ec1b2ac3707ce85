"""One AMQP 0-9-1 channel: its methods as steps of a session's channel, and what that has to say as frames."""

import logging
from collections.abc import Awaitable
from functools import partial
from typing import Final, Protocol, cast

from leveret.broker.catalog.keys import CLASSIC
from leveret.broker.catalog.refusals import invalid
from leveret.broker.message.batch import Burst, MessageBatch
from leveret.broker.message.conversion import all_as_amqp091, as_amqp091
from leveret.broker.message.errors import BrokerError
from leveret.broker.message.properties import has_format
from leveret.broker.message.tables import Table, to_bytes
from leveret.broker.message.traits import DIRECT_REPLY_TO
from leveret.broker.protocols.amqp091.codec import methods as m
from leveret.broker.protocols.amqp091.codec.errors import AmqpError, ReplyCode
from leveret.broker.protocols.amqp091.codec.writer import (
    ack_frame,
    content_frames,
    deliver_frames,
    get_ok_frame,
    nack_frame,
)
from leveret.broker.protocols.amqp091.declaring import Declarations
from leveret.broker.protocols.amqp091.handshake import has_capability
from leveret.broker.protocols.client_socket import ClientSocket
from leveret.broker.schema import queue_pb2 as pb
from leveret.broker.session.handler import Consumer, Publication, ReturnReason
from leveret.broker.session.names import generated_name
from leveret.broker.session.session import Session

logger = logging.getLogger(__name__)

UNREAD_DIRECT_REPLY_BYTES_MAX: Final = 32 << 20  # Beyond this they are dropped: no queue stands behind them.

Cause = type[m.Method] | None


def ids_of(cause: Cause) -> tuple[int, int]:
    return (cause.class_id, cause.method_id) if cause else (0, 0)


class Parent(Protocol):
    name: str
    socket: ClientSocket
    properties: Table

    def fail_for(self, error: BrokerError, cause: Cause) -> None: ...

    def channel_closed(self, number: int) -> None: ...

    def crashed(self) -> None: ...


class AmqpChannel:
    def __init__(self, parent: Parent, session: Session, number: int, frame_max: int) -> None:
        self._parent = parent
        self._socket = parent.socket
        self._session = session
        self._number = number
        self._frame_max = frame_max
        self._reply_tag: str | None = None
        self._highest_nacked = 0
        self._owes_close_ok = False
        self._channel = session.open_channel(number, self)
        self._channel.consumers.hears_cancels = has_capability(parent.properties, "consumer_cancel_notify")
        self._steps = self._channel.steps
        self._declarations = Declarations(self._channel.declarer, session.context)

    def _send(self, method: m.Method, content: bytes = b"") -> None:
        if self._channel.context.is_open:
            self._socket.send(m.method_frame(self._number, method) + content)

    # From the client

    def open(self) -> None:
        """What the client sends meanwhile waits its turn."""
        self._steps.submit(partial(self._session.admit_channel, self._channel), m.ChannelOpen)
        self._steps.submit(partial(self._send, m.ChannelOpenOk()))

    def published(self, bursts: list[Burst]) -> None:
        self._channel.publish(bursts, m.BasicPublish)
        self._session.note_publish()

    def acked(self, first_tag: int, last_tag: int) -> None:
        self._steps.submit(partial(self._channel.consumers.acked, first_tag, last_tag), m.BasicAck)

    def refuse(self, error: BrokerError) -> None:
        """Fails the channel once all that came before has taken effect."""
        self._steps.submit(partial(self.failed, error, m.BasicPublish))

    def method_received(self, method: m.Method) -> None:
        if self._channel.context.is_open:
            self._owes_close_ok |= isinstance(method, m.ChannelClose)
            self._steps.submit(partial(self._handle, method), type(method))
        elif isinstance(method, m.ChannelClose):
            self._socket.send(m.method_frame(self._number, m.ChannelCloseOk()))
        elif isinstance(method, m.ChannelCloseOk):
            self._closed()

    def _handle(self, method: m.Method) -> Awaitable[None] | None:
        channel, consumers = self._channel, self._channel.consumers
        match method:
            case m.BasicAck():
                consumers.settle(pb.ACK, method.delivery_tag, method.multiple)
            case m.BasicNack():
                consumers.settle(pb.NACKED if method.requeue else pb.REJECT, method.delivery_tag, method.multiple)
            case m.BasicReject():
                consumers.settle(pb.FAILED if method.requeue else pb.REJECT, method.delivery_tag, False)
            case m.BasicGet():
                return channel.getter.get(self._declarations.queue_name(method.queue), method.no_ack)
            case m.BasicQos():
                self._qos(method)
            case m.BasicConsume():
                return self._consume(method, self._declarations.queue_name(method.queue))
            case m.BasicCancel():
                return self._cancel(method)
            case m.BasicCancelOk() | m.ChannelFlowOk() | m.ChannelCloseOk():
                pass
            case m.BasicRecover():
                consumers.recover(method.requeue)
                self._send(m.BasicRecoverOk())
            case m.BasicRecoverAsync():
                consumers.recover(method.requeue)
            case m.ConfirmSelect():
                channel.select_confirms()
                if not method.no_wait:
                    self._send(m.ConfirmSelectOk())
            case m.TxSelect():
                channel.select_transactions()
                self._send(m.TxSelectOk())
            case m.TxRollback():
                channel.roll_back()
                self._send(m.TxRollbackOk())
            case m.TxCommit():
                return self._commit()
            case m.ChannelClose():
                return self._close()
            case m.ChannelFlow(active=True):
                self._send(m.ChannelFlowOk(True))
            case m.ChannelFlow():
                raise AmqpError(ReplyCode.NOT_IMPLEMENTED, "active=false")
            case m.ChannelOpen():
                raise AmqpError(ReplyCode.CHANNEL_ERROR, "second 'channel.open' seen")
            case m.AccessRequest():
                self._send(m.AccessRequestOk())
            case _:
                return self._declare(method)
        return None

    async def _declare(self, method: m.Method) -> None:
        reply = await self._declarations.answer(method)
        if not getattr(method, "no_wait", False):
            self._send(reply)

    def _qos(self, method: m.BasicQos) -> None:
        if method.prefetch_size:
            raise AmqpError(ReplyCode.NOT_IMPLEMENTED, f"prefetch_size!=0 ({method.prefetch_size})")
        # Celery takes any broker but RabbitMQ to follow the specification, where this limit is the channel's.
        is_shared = method.global_ or self._parent.properties.get("product") == "py-amqp"
        self._channel.consumers.set_prefetch(method.prefetch_count, is_shared)
        self._send(m.BasicQosOk())

    async def _consume(self, method: m.BasicConsume, queue_name: str) -> None:
        consumers, consumer = self._channel.consumers, None
        tag = method.consumer_tag or generated_name("amq.ctag-")
        if tag in consumers.by_tag or tag == self._reply_tag:
            raise AmqpError(ReplyCode.NOT_ALLOWED, f"attempt to reuse consumer tag '{tag}'")
        if queue_name != DIRECT_REPLY_TO:
            consumer = await consumers.subscribe(tag, queue_name, method.arguments, method.no_ack, method.exclusive)
        elif not method.no_ack:
            raise invalid("reply consumer cannot acknowledge")
        elif self._reply_tag is not None:
            raise invalid("reply consumer already set")
        else:
            self._reply_tag = tag
            self._channel.publisher.expect_replies(self._deliver_replies)
        if not method.no_wait:
            self._send(m.BasicConsumeOk(tag))
        if consumer:
            consumers.start(consumer)

    async def _cancel(self, method: m.BasicCancel) -> None:
        if method.consumer_tag == self._reply_tag:
            self._reply_tag = None
            self._channel.publisher.stop_replies()
        else:
            await self._channel.consumers.cancel(method.consumer_tag)
        if not method.no_wait:
            self._send(m.BasicCancelOk(method.consumer_tag))

    async def _commit(self) -> None:
        await self._channel.commit()
        self._send(m.TxCommitOk())

    async def _close(self) -> None:
        await self._channel.hand_over()
        self._send(m.ChannelCloseOk())
        self._closed()

    def _closed(self) -> None:
        self._session.close_channel(self._channel)
        self._parent.channel_closed(self._number)

    def abort(self, is_forced: bool) -> None:
        self._channel.abort(pb.RETURNED if is_forced else pb.FAILED)

    # To the client

    def confirmed(self, publications: list[Publication], oldest_open_tag: int) -> None:
        """One ack covers all below the oldest open tag. Those above go singly: a slow queue holds up no other.

        So do those below a nack. Some clients keep it until all before it is told, and let a multiple ack overwrite it.
        """
        for publication in publications:
            if publication.refusals:
                self._highest_nacked = max(self._highest_nacked, publication.first_tag)
        frames: list[bytes] = []
        number, covered, highest = self._number, 0, 0
        for publication in publications:
            first, count, refusals = publication.first_tag, publication.count, publication.refusals
            if refusals:
                frames += [(nack_frame if n in refusals else ack_frame)(number, first + n, False) for n in range(count)]
            elif self._highest_nacked < first < oldest_open_tag:
                covered += count
                highest = max(highest, first + count - 1)
            else:
                frames += [ack_frame(number, tag, False) for tag in range(first, first + count)]
        if covered:
            frames.append(ack_frame(number, highest, covered > 1))
        self._socket.send(b"".join(frames))

    def returned(self, burst: Burst, place: int, reason: ReturnReason) -> None:
        method = m.BasicReturn(ReplyCode[reason.name], reason.name, burst.exchange, burst.routing_key)
        self._send(method, self._content(burst.messages, place))

    def _content(self, messages: MessageBatch, place: int) -> bytes:
        properties, body = messages.properties(place), messages.body(place)
        if has_format(properties):
            _, properties, body = as_amqp091(b"", properties, body)
        return content_frames(self._number, self._frame_max, properties, body)

    def deliver(self, consumer: Consumer, first_tag: int, messages: MessageBatch, redelivered: bool) -> None:
        tag, messages = to_bytes(consumer.tag or ""), all_as_amqp091(messages)
        self._socket.deliver(deliver_frames(self._number, self._frame_max, tag, first_tag, redelivered, messages))

    def _deliver_replies(self, messages: MessageBatch) -> None:
        socket = self._socket
        if socket.send_queue.size < UNREAD_DIRECT_REPLY_BYTES_MAX and not socket.is_overdrawn:
            tag, first_tag = (
                to_bytes(self._reply_tag or ""),
                self._channel.consumers.deliveries.skip_tags(messages.count),
            )
            self._socket.send(
                deliver_frames(self._number, self._frame_max, tag, first_tag, False, all_as_amqp091(messages))
            )
            for traffic in self._channel.context.traffic, self._session.context.node.counters.by_queue_type[CLASSIC]:
                traffic.deliver_no_ack += messages.count

    def got(self, tag: int, message: MessageBatch | None, redelivered: bool, left: int) -> None:
        if message is None:
            self._send(m.BasicGetEmpty())
        else:
            self._socket.send(
                get_ok_frame(self._number, tag, redelivered, message.route(), left) + self._content(message, 0)
            )

    def cancelled(self, consumer: Consumer) -> None:
        if self._channel.consumers.hears_cancels:
            self._send(m.BasicCancel(consumer.tag or "", no_wait=True))

    def failed(self, error: BrokerError, cause: object) -> None:
        refusal, method = AmqpError.of(error), cast(Cause, cause)
        if refusal.closes_connection:
            self._parent.fail_for(refusal, method)
        elif self._channel.context.is_open:
            level = logging.DEBUG if refusal.code == ReplyCode.NOT_FOUND else logging.INFO  # Programs probe for queues.
            logger.log(level, "Closing channel %d of %s: %a", self._number, self._parent.name, refusal.reply_text)
            self._channel.publisher.confirms.tell()
            self._send(m.ChannelClose(refusal.code, refusal.reply_text, *ids_of(method)))
            if self._owes_close_ok:  # The closes crossed, and each side answers the other's.
                self._send(m.ChannelCloseOk())
            self._channel.abort()

    def crashed(self) -> None:
        self._parent.crashed()
