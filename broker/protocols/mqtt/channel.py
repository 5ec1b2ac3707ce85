"""What an MQTT client sends once it has logged in, as steps of a session's channel."""

from collections.abc import Awaitable
from functools import partial
from typing import Final, Protocol

from leveret.broker.catalog.refusals import refused
from leveret.broker.message.batch import Burst, MessageBatch
from leveret.broker.message.errors import BrokerError
from leveret.broker.message.topics import QOS
from leveret.broker.protocols.client_socket import ClientSocket
from leveret.broker.protocols.mqtt import packets, wire
from leveret.broker.protocols.mqtt.delivering import Delivering
from leveret.broker.protocols.mqtt.publishing import Publishing
from leveret.broker.protocols.mqtt.reader import Publishes
from leveret.broker.protocols.mqtt.wire import V5, Cursor, MqttError
from leveret.broker.protocols.mqtt.writer import PublishWriter
from leveret.broker.schema.topics_pb2 import Resumption, TopicFilter
from leveret.broker.session.handler import Consumer, Publication, ReturnReason
from leveret.broker.session.session import Session
from leveret.broker.session.topics import Attachment

SUBSCRIPTIONS_MAX: Final = 10_000  # For one session.
V3_WINDOW: Final = 1000  # Deliveries that may be unacknowledged, for a client that cannot say.


class Parent(Protocol):
    socket: ClientSocket

    def fail(self, error: BrokerError) -> None: ...

    def crashed(self) -> None: ...


class MqttChannel:
    def __init__(
        self,
        parent: Parent,
        session: Session,
        attachment: Attachment,
        version: int,
        properties: wire.Properties,
        is_lasting: bool,
    ) -> None:
        self._parent = parent
        self._socket = parent.socket
        self._session = session
        self._attachment = attachment
        self._version = version
        self._is_lasting = is_lasting
        self._channel = session.open_channel(1, self)
        self._publishing: Publishing | None = None  # Many devices only listen.
        self.steps = self._channel.steps
        window = properties.numbers.get(wire.RECEIVE_MAXIMUM, wire.PACKET_IDS if version == V5 else V3_WINDOW)
        writer = PublishWriter(version, attachment.filters, properties)
        self.delivering = Delivering(parent, self._channel.context, self._socket, attachment, writer, window)
        session.on_access_changed = self._recheck_access
        # So that a client which has seen the socket close may go to another node, and find its acks there.
        self._channel.consumers.deliveries.touch(attachment.queue_client)

    def resume(self, resumption: Resumption) -> None:
        self.delivering.resume(resumption, is_suspect=self._attachment.drop_forbidden())

    def _recheck_access(self) -> None:
        self._attachment.recheck_access(self._forbidden)

    def _forbidden(self) -> None:
        """MQTT cannot cancel a subscription, so the client hears of it by a disconnect."""
        self._parent.fail(refused("its user may no longer have one of its subscriptions"))

    def abort(self) -> None:
        self._session.abort(is_forced=True)

    # From the client

    def _publisher(self) -> Publishing:
        if self._publishing is None:
            self._publishing = Publishing(
                self._channel, self._socket, self._attachment, self._version, self._is_lasting
            )
        return self._publishing

    def published(self, runs: list[Publishes]) -> None:
        self._publisher().publish(runs)
        self._session.note_publish()

    def packet_received(self, first_byte: int, body: bytes) -> None:
        cursor = Cursor(body)
        if first_byte == wire.PINGREQ:
            cursor.end()
            self._socket.send(wire.packet(wire.PINGRESP))
        elif first_byte == wire.SUBSCRIBE:
            self.steps.submit(partial(self._subscribe, packets.read_subscribe(cursor, self._version)), None, len(body))
        elif first_byte == wire.UNSUBSCRIBE:
            packet_id, filters = packets.read_unsubscribe(cursor, self._version)
            self.steps.submit(partial(self._unsubscribe, packet_id, filters), None, len(body))
        elif first_byte in (wire.PUBACK, wire.PUBREC, wire.PUBREL, wire.PUBCOMP):
            packet_id = cursor.packet_id()
            self._acknowledged(first_byte, packet_id, packets.read_reason(cursor, self._version)[0])
        else:
            raise MqttError(wire.PROTOCOL_ERROR, f"a packet that begins with {first_byte:#04x} is out of place")

    def _acknowledged(self, first_byte: int, packet_id: int, reason: int) -> None:
        if first_byte == wire.PUBACK:
            self.delivering.acked([packet_id])
        elif first_byte == wire.PUBREC:
            self.delivering.received(packet_id, is_refused=reason >= wire.UNSPECIFIED_ERROR)
        elif first_byte == wire.PUBCOMP:
            self.delivering.completed(packet_id)
        else:
            self._publisher().release(packet_id)

    def _subscribe(self, request: packets.Subscribe) -> Awaitable[None]:
        granted, codes = list[TopicFilter](), list[int]()
        for topic_filter, options in request.filters:
            refusal = self._refusal(topic_filter, options, len(granted))
            if not refusal:
                granted.append(TopicFilter(filter=topic_filter, options=options, identifier=request.identifier))
            codes.append((refusal if self._version == V5 else wire.UNSPECIFIED_ERROR) if refusal else options & QOS)
        self.delivering.writer.has_identifiers |= request.identifier > 0
        return self._attachment.subscribe(granted, partial(self._answer, wire.SUBACK, request.packet_id, codes))

    def _refusal(self, topic_filter: bytes, options: int, granted: int) -> int:
        filters = self._attachment.filters
        if not packets.is_valid_filter(topic_filter):
            return wire.TOPIC_FILTER_INVALID
        if len(filters) + granted >= SUBSCRIPTIONS_MAX and topic_filter not in filters:
            return wire.QUOTA_EXCEEDED
        return wire.SUCCESS if self._attachment.may_subscribe(topic_filter, options) else wire.NOT_AUTHORIZED

    def _unsubscribe(self, packet_id: int, filters: list[bytes]) -> Awaitable[None]:
        known = self._attachment.filters
        codes = [wire.SUCCESS if each in known else wire.NO_SUBSCRIPTION_EXISTED for each in filters]
        answer = partial(self._answer, wire.UNSUBACK, packet_id, codes if self._version == V5 else [])
        return self._attachment.unsubscribe([each for each in filters if each in known], answer)

    def _answer(self, first_byte: int, packet_id: int, codes: list[int]) -> None:
        no_properties = b"\0" if self._version == V5 else b""
        self._socket.send(wire.packet(first_byte, packet_id.to_bytes(2) + no_properties + bytes(codes)))

    # Called by the channel

    def confirmed(self, publications: list[Publication], oldest_open_tag: int) -> None:
        self._publisher().confirmed(publications, oldest_open_tag)

    def failed(self, error: BrokerError, cause: object) -> None:
        self._parent.fail(error)

    def crashed(self) -> None:
        self._parent.crashed()

    def returned(self, burst: Burst, place: int, reason: ReturnReason) -> None:
        raise AssertionError("MQTT asks for no returns")

    def deliver(self, consumer: Consumer, first_tag: int, messages: MessageBatch, redelivered: bool) -> None:
        raise AssertionError("MQTT consumes no queue")

    def got(self, tag: int, message: MessageBatch | None, redelivered: bool, left: int) -> None:
        raise AssertionError("MQTT consumes no queue")

    def cancelled(self, consumer: Consumer) -> None:
        raise AssertionError("MQTT consumes no queue")
