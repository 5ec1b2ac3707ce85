"""A connection's subscriptions and reply queues, as consumers of its channel."""

from typing import Final

from leveret.broker.catalog import changes
from leveret.broker.catalog.refusals import invalid
from leveret.broker.message.tables import to_text
from leveret.broker.protocols.stomp import destinations
from leveret.broker.protocols.stomp.codec import LENGTH_DIGITS_MAX, Frame, Headers, malformed, shown
from leveret.broker.protocols.stomp.destinations import Destination, QueueOptions, parse_destination, queue_options
from leveret.broker.protocols.stomp.messages import MessageWriter
from leveret.broker.session.channel import Channel
from leveret.broker.session.handler import Consumer
from leveret.broker.session.names import generated_name

PREFETCH_MAX: Final = 65535
# A message's id begins with one of these, so that it can be settled even after its subscription has ended.
AUTOMATIC: Final = ord("A")
CUMULATIVE: Final = ord("C")
INDIVIDUAL: Final = ord("I")
_MODES: Final = {b"auto": AUTOMATIC, b"client": CUMULATIVE, b"client-individual": INDIVIDUAL}


class Subscriptions:
    def __init__(self, channel: Channel, version: bytes, session_id: bytes) -> None:
        self.writers: dict[Consumer, MessageWriter] = {}
        self.reply_queues: dict[bytes, str] = {}  # By the destination that stands for each.
        self._channel = channel
        self._session = channel.context.session
        self._version = version
        self._id_infix = b"@@" + session_id + b"@@"
        self._durable_queues: dict[Consumer, str] = {}

    def tag_of(self, message_id: bytes) -> int:
        digits = message_id[1 + len(self._id_infix) :]
        if not (message_id.startswith(self._id_infix, 1) and digits.isdigit() and len(digits) <= LENGTH_DIGITS_MAX):
            raise invalid(f"{shown(message_id)} is not the id of a message that this connection was given")
        return int(digits)

    async def declare(self, name: str, options: QueueOptions) -> str:
        name, _ = await self._channel.declarer.declare_queue(
            name,
            options.arguments,
            durable=options.durable,
            exclusive=options.exclusive,
            auto_delete=options.auto_delete,
        )
        return name

    async def subscribe(self, frame: Frame) -> Consumer:
        """The caller starts it."""
        headers, tag = frame.headers, _tag(frame)
        destination = parse_destination(frame.required(b"destination"))
        mode = _MODES.get(headers.get(b"ack", b"auto"))
        prefetch = destinations.number(b"prefetch-count", headers.get(b"prefetch-count", b"0"))
        arguments = destinations.consumer_arguments(headers)
        if mode is None:
            raise malformed("the header 'ack' must be auto, client or client-individual")
        if not 0 <= prefetch <= PREFETCH_MAX:
            raise malformed(f"the header 'prefetch-count' must be 0 to {PREFETCH_MAX}")
        if tag in self._channel.consumers.by_tag:
            raise invalid(f"a subscription identified by '{tag}' already exists")
        queue = destination.key
        if destination.exchange:
            queue = await self._bind_queue(destination, frame)
        elif destination.declares:
            await self._declare_shared(queue, headers)
        self._channel.consumers.prefetch = prefetch
        consumer = await self._channel.consumers.subscribe(tag, queue, arguments, mode == AUTOMATIC)
        self._add_writer(consumer, headers.get(b"id"), mode)
        if destination.exchange and destinations.is_durable(headers):
            self._durable_queues[consumer] = queue
        return consumer

    async def _declare_shared(self, name: str, headers: Headers) -> None:
        """One that exists is taken as it is, unless the headers ask for something."""
        options = queue_options(headers, is_shared=True)
        if name not in self._session.vhost.queues or options != queue_options({}, is_shared=True):
            await self.declare(name, options)

    async def _bind_queue(self, destination: Destination, frame: Frame) -> str:
        session, options = self._session, queue_options(frame.headers, is_shared=False)
        if frame.headers.get(b"x-queue-name"):
            name = to_text(frame.headers[b"x-queue-name"])
        elif options.durable:
            name = destinations.durable_queue_name(destination, frame.required(b"id"))
        else:  # Nobody else could find it, so it goes with the connection even if it is never consumed.
            name, options = generated_name(destinations.SUBSCRIPTION_PREFIX), options._replace(exclusive=True)
        exchange, key = destination.exchange, destination.key
        binding = changes.bind(session.vhost.name, exchange, name, key, connection=session.owner)
        session.node.access.check_change(session.user, binding)  # A refusal leaves no queue behind.
        await self._channel.declarer.find_exchange(exchange)
        await self.declare(name, options)
        await self._channel.declarer.change(binding)
        return name

    async def open_reply_queue(self, destination: bytes) -> None:
        if destination not in self.reply_queues:
            name = await self.declare("", QueueOptions(False, True, True, {}))
            consumer = await self._channel.consumers.subscribe(name, name, {}, True)
            self.reply_queues[destination] = name
            self._add_writer(consumer, destination, AUTOMATIC)
            self._channel.consumers.start(consumer)

    def _add_writer(self, consumer: Consumer, subscription_id: bytes | None, mode: int) -> None:
        id_prefix = bytes([mode]) + self._id_infix
        self.writers[consumer] = MessageWriter(self._version, subscription_id, id_prefix, mode != AUTOMATIC)

    async def unsubscribe(self, frame: Frame) -> None:
        """With `durable:true` a durable subscription ends for good, and its messages with it."""
        tag, ends_for_good = _tag(frame), destinations.is_durable(frame.headers)
        consumer = self._channel.consumers.by_tag.get(tag)
        if consumer is None:
            raise invalid(f"there is no subscription identified by '{tag}'")
        await self._channel.consumers.cancel(tag)
        del self.writers[consumer]
        queue = self._durable_queues.pop(consumer, None)
        if queue is not None and ends_for_good:
            await self._channel.declarer.delete_queue(queue)


def _tag(frame: Frame) -> str:
    """STOMP 1.0 needs no id."""
    if b"id" in frame.headers:
        return "T_" + to_text(frame.headers[b"id"])
    return "Q_" + to_text(frame.required(b"destination"))
