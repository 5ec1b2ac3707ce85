"""Links that clients receive on: from a queue or a stream, or what the broker itself has for them."""

from collections import deque
from typing import Final

from leveret.broker.message.amqp10 import decoding as d
from leveret.broker.message.amqp10 import encoding as e
from leveret.broker.message.amqp10.rendering import Renderer
from leveret.broker.message.batch import MessageBatch
from leveret.broker.message.errors import BrokerError
from leveret.broker.message.tables import Table
from leveret.broker.protocols.amqp10.addresses import queue_address, source_queue
from leveret.broker.protocols.amqp10.codec import performatives as p
from leveret.broker.protocols.amqp10.codec.errors import ConditionError, encode_error, invalid_field
from leveret.broker.protocols.amqp10.codec.writer import RELEASED
from leveret.broker.protocols.amqp10.filters.filter_set import read_filters
from leveret.broker.protocols.amqp10.link import Link
from leveret.broker.protocols.amqp10.transmitter import Transmitter
from leveret.broker.schema import queue_pb2 as pb
from leveret.broker.session.channel import Channel
from leveret.broker.session.credit import Credit
from leveret.broker.session.handler import Consumer
from leveret.broker.session.names import generated_name

VOLATILE_QUEUE: Final = "rabbitmq:volatile-queue"
BUFFERED_OVERHEAD_BYTES: Final = 64
_LINK_ARGUMENTS: Final = {"rabbitmq:priority": "x-priority", "rabbitmq:consumer-timeout": "x-consumer-timeout"}
_OUTCOMES: Final = e.array_of(
    d.SYMBOL, [b"amqp:%s:list" % name for name in (b"accepted", b"rejected", b"released", b"modified")]
)


def source(address: str, is_dynamic: bool, filters: bytes = e.NOTHING, capability: str = "") -> bytes:
    return e.composite(
        p.SOURCE,
        e.string(address),
        e.NOTHING,
        e.symbol("link-detach") if is_dynamic else e.NOTHING,
        e.NOTHING,
        e.boolean(is_dynamic),
        e.NOTHING,
        e.NOTHING,
        filters,
        RELEASED,
        _OUTCOMES,
        e.array_of(d.SYMBOL, [capability.encode()]) if capability else e.NOTHING,
    )


class OutgoingLink(Link):
    """A delivery's id is its tag on the channel, less one."""

    def __init__(self, channel: Channel, transmitter: Transmitter, request: p.Attach) -> None:
        super().__init__(channel, transmitter, request)
        self.is_draining = False
        self._is_echo_due = False

    def flow(self, flow: p.Flow) -> None:
        if flow.link_credit >= 0:
            under_way = (self.delivery_count - max(0, flow.delivery_count)) & p.SERIAL_MASK
            self.credit, self.is_draining = max(0, flow.link_credit - under_way), flow.drain
            self._credit_changed()
        if flow.echo:
            self._tell_state()

    def _credit_changed(self) -> None:
        raise NotImplementedError

    def _tell_state(self) -> None:
        if not self._is_echo_due:
            self._is_echo_due = True
            self._transmitter.after_transfers(self._echo)

    def _echo(self) -> None:
        self._is_echo_due = False
        self._send_flow(self.is_draining)

    def _drained(self) -> None:
        self.delivery_count += self.credit
        self.credit = 0
        self._tell_state()

    def _transfer(self, first_tag: int, is_settled: bool, messages: list[bytes]) -> None:
        self.delivery_count += len(messages)
        self.credit -= len(messages)
        self._transmitter.transfer(self.request.handle, first_tag - 1, is_settled, messages)

    def _send_detach(self, is_closed: bool, error: BrokerError | None) -> None:
        fields = e.uint(self.request.handle), e.boolean(is_closed), encode_error(error)
        self._transmitter.after_transfers(lambda: self._transmitter.send(p.DETACH, *fields))


class ConsumingLink(OutgoingLink):
    def __init__(
        self, channel: Channel, transmitter: Transmitter, request: p.Attach, by_tag: "dict[str, ConsumingLink]"
    ) -> None:
        super().__init__(channel, transmitter, request)
        self._by_tag = by_tag
        self._consumer: Consumer | None = None
        self._is_settled = request.settle_mode == p.SETTLED
        self._renderer = Renderer()

    async def attach(self) -> None:
        request, consumers = self.request, self._channel.consumers
        filters = read_filters(request.source.filter, self._channel.context.session.node.host.wall_time_ms)
        arguments = filters.arguments | _link_arguments(request.properties)
        name = await self._declare_own_queue() if request.source.is_dynamic else source_queue(request.source.address)
        tag = request.name if request.name and request.name not in self._by_tag else generated_name("amq.ctag-")
        # One that limits the size of messages may turn out not to take one, which must then still be there.
        no_ack = self._is_settled and not request.max_message_size
        credit = Credit(self._drained, filters.selects, filters.start)
        self._consumer = await consumers.subscribe_by_credit(tag, name, arguments, no_ack, credit)
        self._by_tag[tag] = self
        terminus = source(request.source.address or queue_address(name), request.source.is_dynamic, filters.in_force)
        self._answer(terminus, p.SETTLED if self._is_settled else p.UNSETTLED)
        consumers.start(self._consumer)
        self._credit_changed()

    def _credit_changed(self) -> None:
        if self._consumer is not None and not self.is_ended:
            self._channel.consumers.give_credit(self._consumer, self.credit, self.is_draining)

    def deliver(self, consumer: Consumer, first_tag: int, messages: MessageBatch, redelivered: bool) -> None:
        renderer, size_max, rendered = self._renderer, self.request.max_message_size, list[bytes]()
        deliveries = self._channel.consumers.deliveries
        for place in range(messages.count):
            message = renderer.render(
                messages.route(place), messages.properties(place), messages.body(place), not redelivered
            )
            if size_max and len(message) > size_max:
                deliveries.withdraw(first_tag + place)
                self._channel.consumers.give_credit(consumer, 0, False)
                detail = f"a message of {len(message)} bytes is larger than the link's max-message-size of {size_max}"
                self.fail(ConditionError("link:message-size-exceeded", detail))
                break
            rendered.append(message)
        self._transfer(first_tag, self._is_settled, rendered)
        if self._is_settled and not consumer.no_ack:
            deliveries.settle_open(pb.ACK, first_tag, first_tag + len(rendered) - 1)

    def cancelled(self, consumer: Consumer) -> None:
        subject = consumer.subscription.queue_client.queue.subject
        if consumer.timed_out:
            self.fail(ConditionError("link:detach-forced", f"a delivery was not settled in {consumer.timeout_ms} ms"))
        elif consumer.subscription.loss:
            self.fail(ConditionError("resource-deleted", consumer.subscription.loss.detail))
        else:
            self.fail(ConditionError("unauthorized-access", f"read access to {subject} was revoked"))

    async def _release(self) -> None:
        if consumer := self._consumer:
            del self._by_tag[consumer.tag or ""]
            self._channel.consumers.deliveries.release(consumer, pb.FAILED)
            await self._channel.consumers.cancel(consumer.tag or "")


def _link_arguments(properties: bytes) -> Table:
    given, arguments = d.decode(properties), Table()
    for name, argument in _LINK_ARGUMENTS.items():
        if isinstance(given, dict) and name in given:
            if not isinstance(given[name], int):
                raise invalid_field(f"the link property '{name}' must be an integer")
            arguments[argument] = given[name]
    return arguments


class BufferedLink(OutgoingLink):
    """Its messages have no queue behind them. They wait here for credit, and are sent settled."""

    def __init__(self, channel: Channel, transmitter: Transmitter, request: p.Attach) -> None:
        super().__init__(channel, transmitter, request)
        self._messages: deque[bytes] = deque()

    def put(self, message: bytes) -> None:
        self._messages.append(message)
        self._transmitter.waiting.add(len(message) + BUFFERED_OVERHEAD_BYTES)
        self.resume()

    def resume(self) -> None:
        if self._messages or (self.is_draining and self.credit):
            self._transmitter.socket.soon(self._write)

    def _credit_changed(self) -> None:
        self._transmitter.socket.soon(self._write)

    def _write(self) -> None:
        transmitter = self._transmitter
        while self._messages and self.credit and transmitter.room and not self.is_ended:
            if not transmitter.socket.has_room:
                transmitter.socket.when_room(self._write)
                return
            message = self._messages.popleft()
            self._transfer(self._channel.consumers.deliveries.skip_tags(1), True, [message])
            transmitter.waiting.add(-len(message) - BUFFERED_OVERHEAD_BYTES)
        if self.is_draining and self.credit and self.is_attached and not self._messages:
            self._drained()

    def stop(self) -> None:
        self.is_ended = True
        messages, self._messages = self._messages, deque()
        self._transmitter.waiting.add(-sum([len(message) + BUFFERED_OVERHEAD_BYTES for message in messages]))

    async def _release(self) -> None:
        self.stop()


class DirectReplyLink(BufferedLink):
    def __init__(self, channel: Channel, transmitter: Transmitter, request: p.Attach) -> None:
        super().__init__(channel, transmitter, request)
        self._renderer = Renderer()
        self._address: str | None = None

    def attach(self) -> None:
        session = self._channel.context.session
        self._address = session.replies.register(session.vhost.name, self._deliver)
        self._answer(source(queue_address(self._address), True, capability=VOLATILE_QUEUE), p.SETTLED)

    def _deliver(self, messages: MessageBatch) -> None:
        for place in range(messages.count):
            if not self._transmitter.waiting.is_full:  # Or it is dropped, as a direct reply may be.
                self.put(self._renderer.render(messages.route(place), messages.properties(place), messages.body(place)))
                self._channel.context.traffic.deliver_no_ack += 1

    def stop(self) -> None:
        super().stop()
        session, address, self._address = self._channel.context.session, self._address, None
        if address is not None:
            session.replies.unregister(session.vhost.name, address)
