"""What a STOMP client sends once it is connected, as steps of a session's channel, and what it is sent."""

from collections import deque
from collections.abc import Awaitable
from functools import partial
from itertools import count
from typing import Final, Protocol

from leveret.broker.catalog.refusals import invalid
from leveret.broker.message.batch import Burst, MessageBatch
from leveret.broker.message.conversion import all_as_amqp091
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.message.properties import encode_route
from leveret.broker.message.tables import to_bytes
from leveret.broker.message.traits import traits_of
from leveret.broker.protocols.client_socket import ClientSocket
from leveret.broker.protocols.stomp.codec import Frame, Headers, header_line, malformed, shown
from leveret.broker.protocols.stomp.destinations import TEMPORARY_PREFIX, parse_destination, queue_options, switch
from leveret.broker.protocols.stomp.messages import properties_from
from leveret.broker.protocols.stomp.subscriptions import AUTOMATIC, CUMULATIVE, INDIVIDUAL, Subscriptions
from leveret.broker.schema import queue_pb2 as pb
from leveret.broker.session.channel import Channel
from leveret.broker.session.handler import Consumer, Publication, ReturnReason
from leveret.broker.session.session import Session

TRANSACTIONS_MAX: Final = 1000  # Open at once on a connection.


class Parent(Protocol):
    socket: ClientSocket

    def fail_for(self, error: BrokerError, receipt: bytes | None) -> None: ...

    def crashed(self) -> None: ...


class Sends:
    """Consecutive SEND frames that differ only in their bodies and receipts."""

    __slots__ = ("bodies", "headers", "receipts")

    def __init__(self, headers: Headers) -> None:
        self.headers = headers
        self.bodies: list[bytes] = []
        self.receipts: list[bytes | None] = []


class Transaction:
    """It keeps its publishes on a channel of its own, since a connection may have several open."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.settlements: dict[bytes, int] = {}  # By message id.
        channel.select_transactions()


class StompChannel:
    def __init__(self, parent: Parent, session: Session, version: bytes, session_id: bytes) -> None:
        self._parent = parent
        self._socket = parent.socket
        self._session = session
        self._version = version
        self._numbers = count(1)
        self._channel = session.open_channel(next(self._numbers), self)
        self._channel.select_confirms()
        self._steps = self._channel.steps
        self._subscriptions = Subscriptions(self._channel, version, session_id)
        self._transactions: dict[bytes, Transaction] = {}
        self._sends: Sends | None = None
        self._first_ack = self._last_ack = 0  # Consecutive individual acks that have not been submitted.
        self._sent_count = 0  # Which is the tag of the last message, as the channel confirms them all.
        self._confirmed_count = 0
        self._receipts: deque[tuple[int, bytes, bool]] = deque()  # After which tag, and whether it is that message's.
        self._refused: set[int] = set()

    # From the client

    def receive(self, frame: Frame) -> None:
        """Call `flush` after the last frame of a read."""
        headers = frame.headers
        if frame.command == b"SEND":
            receipt, sends = headers.pop(b"receipt", None), self._sends
            if sends is None or sends.headers != headers:
                self.flush()
                sends = self._sends = Sends(headers)
            sends.bodies.append(frame.body)
            sends.receipts.append(receipt)
        elif not (frame.command == b"ACK" and self._gather_ack(headers)):
            self.flush()
            receipt = headers.get(b"receipt")
            size = sum([len(name) + len(value) for name, value in headers.items()]) + len(frame.body)
            self._steps.submit(partial(self._handle, frame), receipt, size)
            if receipt is not None:
                self._steps.submit(partial(self._owe_receipt, receipt), receipt)

    def _gather_ack(self, headers: Headers) -> bool:
        message_id = headers.get(b"id") or headers.get(b"message-id")
        if not message_id or message_id[0] != INDIVIDUAL or b"receipt" in headers or b"transaction" in headers:
            return False
        tag = self._subscriptions.tag_of(message_id)
        if not self._first_ack or tag != self._last_ack + 1:
            self.flush()
            self._first_ack = tag
        self._last_ack = tag
        return tag > 0

    def flush(self) -> None:
        sends, self._sends = self._sends, None
        if sends is not None:
            size = sum([len(each) for each in (*sends.bodies, *sends.headers.values())]) if self._steps.is_busy else 0
            self._steps.submit(partial(self._send, sends), sends.receipts[0], size)
            self._session.note_publish()
        if self._first_ack:
            first, self._first_ack = self._first_ack, 0
            self._steps.submit(partial(self._channel.consumers.acked, first, self._last_ack))

    def refuse(self, error: BrokerError) -> None:
        """Fails once all that came before has taken effect."""
        self.flush()
        self._steps.submit(partial(self.failed, error, None))

    def _handle(self, frame: Frame) -> Awaitable[None] | None:
        command = frame.command
        if command == b"SUBSCRIBE":
            return self._subscribe(frame)
        if command == b"UNSUBSCRIBE":
            return self._subscriptions.unsubscribe(frame)
        if command in (b"ACK", b"NACK"):
            return self._acknowledge(frame)
        if command == b"COMMIT":
            return self._commit(frame.required(b"transaction"))
        if command == b"BEGIN":
            self._begin(frame.required(b"transaction"))
        elif command == b"ABORT":
            self._end(frame.required(b"transaction"))
        else:
            raise malformed(f"could not interpret the command {shown(command[:20])}")
        return None

    # Sending

    def _send(self, sends: Sends) -> Awaitable[None] | None:
        headers = sends.headers
        destination = parse_destination(Frame(b"SEND", headers).required(b"destination"))
        reply_to = headers.get(b"reply-to", b"")
        is_missing = destination.declares and destination.key not in self._session.context.vhost.queues
        if is_missing or (reply_to.startswith(TEMPORARY_PREFIX) and reply_to not in self._subscriptions.reply_queues):
            return self._prepare_and_publish(sends, is_missing)
        return self._publish(sends)

    async def _prepare_and_publish(self, sends: Sends, declares: bool) -> None:
        headers = sends.headers
        if declares:
            name = parse_destination(headers[b"destination"]).key
            await self._subscriptions.declare(name, queue_options(headers, is_shared=True))
        if headers.get(b"reply-to", b"").startswith(TEMPORARY_PREFIX):
            await self._subscriptions.open_reply_queue(headers[b"reply-to"])
        if rest := self._publish(sends):
            await rest

    def _publish(self, sends: Sends) -> Awaitable[None] | None:
        headers = sends.headers
        destination, transaction = parse_destination(headers[b"destination"]), headers.pop(b"transaction", None)
        if reply_queue := self._subscriptions.reply_queues.get(headers.get(b"reply-to", b"")):
            headers[b"reply-to"] = to_bytes(reply_queue)
        route, properties = encode_route(destination.exchange, destination.key), properties_from(headers)
        messages = MessageBatch()
        for body in sends.bodies:
            messages.append(route, properties, body)
        bursts = [Burst(destination.exchange, destination.key, traits_of(properties), messages)]
        if transaction is not None:
            return self._keep(self._transaction(transaction), bursts, sends.receipts)
        for receipt in sends.receipts:
            self._sent_count += 1
            if receipt is not None:
                self._receipts.append((self._sent_count, receipt, True))
        return self._channel.publish_in_step(bursts)

    def _owe_receipt(self, receipt: bytes) -> None:
        """A receipt speaks for all that came before it."""
        self._receipts.append((self._sent_count, receipt, False))
        self._send_receipts()

    def _send_receipts(self) -> None:
        receipts, frames = self._receipts, list[bytes]()
        while receipts and receipts[0][0] <= self._confirmed_count:
            tag, receipt, is_own = receipts.popleft()
            if is_own and tag in self._refused:
                self._socket.send(b"".join(frames))
                self._parent.fail_for(invalid("a queue refused the message"), receipt)
                return
            frames.append(receipt_frame(receipt, self._version))
        if frames:
            self._socket.send(b"".join(frames))

    # Receiving

    async def _subscribe(self, frame: Frame) -> None:
        self._channel.consumers.start(await self._subscriptions.subscribe(frame))

    def _acknowledge(self, frame: Frame) -> Awaitable[None] | None:
        headers = frame.headers
        message_id = headers.get(b"id") or frame.required(b"message-id")
        self._subscriptions.tag_of(message_id)
        settlement = pb.ACK
        if frame.command == b"NACK":
            settlement = pb.NACKED if switch(headers, b"requeue", True) else pb.REJECT
        if b"transaction" in headers:
            settlements = self._transaction(headers[b"transaction"]).settlements
            settlements[message_id] = settlement
            if len(settlements) > self._channel.consumers.deliveries.unacked.next:
                raise invalid("a transaction settles more messages than were delivered")
            return None
        self._settle(message_id, settlement)
        return self._channel.consumers.deliveries.handed_over() if b"receipt" in headers else None

    def _settle(self, message_id: bytes, settlement: int) -> None:
        tag, consumers = self._subscriptions.tag_of(message_id), self._channel.consumers
        if message_id[0] == CUMULATIVE:
            consumers.settle_consumer(settlement, tag)
        elif message_id[0] != AUTOMATIC:
            consumers.settle(settlement, tag, False)

    # Transactions

    def _begin(self, name: bytes) -> None:
        if name in self._transactions:
            raise invalid(f"the transaction {shown(name)} has begun already")
        if len(self._transactions) >= TRANSACTIONS_MAX:
            raise invalid(f"a connection may have at most {TRANSACTIONS_MAX} transactions open")
        self._transactions[name] = Transaction(self._session.open_channel(next(self._numbers), self))

    def _transaction(self, name: bytes) -> Transaction:
        if name not in self._transactions:
            raise invalid(f"there is no transaction {shown(name)}")
        return self._transactions[name]

    async def _keep(self, transaction: Transaction, bursts: list[Burst], receipts: list[bytes | None]) -> None:
        if rest := transaction.channel.publish_in_step(bursts):
            await rest
        for receipt in receipts:
            if receipt is not None:
                self._owe_receipt(receipt)

    async def _commit(self, name: bytes) -> None:
        transaction, channel = self._transaction(name), self._channel
        await transaction.channel.commit()
        self._end(name)
        if transaction.settlements:
            channel.consumers.deliveries.transaction = []
            for message_id, settlement in transaction.settlements.items():
                self._settle(message_id, settlement)
            await channel.commit_settlements()
            channel.consumers.deliveries.transaction = None

    def _end(self, name: bytes) -> None:
        channel = self._transaction(name).channel
        del self._transactions[name]
        channel.abort()
        self._session.close_channel(channel)

    def abort(self, is_forced: bool) -> None:
        self._session.abort(is_forced)

    # Called by the channel

    def confirmed(self, publications: list[Publication], oldest_open_tag: int) -> None:
        for publication in publications:
            if publication.refusals:
                self._refused.update([publication.first_tag + place for place in publication.refusals])
        self._confirmed_count = oldest_open_tag - 1
        self._send_receipts()
        if self._refused:
            self._refused = {tag for tag in self._refused if tag >= oldest_open_tag}

    def deliver(self, consumer: Consumer, first_tag: int, messages: MessageBatch, redelivered: bool) -> None:
        writer = self._subscriptions.writers[consumer]
        self._socket.deliver(writer.frames(first_tag, all_as_amqp091(messages), redelivered))

    def cancelled(self, consumer: Consumer) -> None:
        detail = f"the server cancelled the subscription to {consumer.subscription.queue_client.queue.subject}"
        self._parent.fail_for(BrokerError(ErrorKind.NOT_FOUND, detail), None)

    def failed(self, error: BrokerError, cause: object) -> None:
        self._parent.fail_for(error, cause if isinstance(cause, bytes) else None)

    def crashed(self) -> None:
        self._parent.crashed()

    def returned(self, burst: Burst, place: int, reason: ReturnReason) -> None:
        raise AssertionError("STOMP asks for no returns")

    def got(self, tag: int, message: MessageBatch | None, redelivered: bool, left: int) -> None:
        raise AssertionError("STOMP has no get")


def receipt_frame(receipt: bytes, version: bytes) -> bytes:
    if receipt.isalnum():
        return b"RECEIPT\nreceipt-id:" + receipt + b"\n\n\0\n"
    return b"RECEIPT\n" + header_line(b"receipt-id", receipt, version) + b"\n\0\n"
