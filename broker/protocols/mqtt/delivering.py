"""A session's deliveries, from the node's feed to the client, and their acknowledgements back."""

from functools import partial
from typing import Final, NamedTuple, Protocol

from librt.strings import BytesWriter

from leveret.broker.client.topic_feed import Stretch
from leveret.broker.message.batch import MessageBatch
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.message.topics import QOS, RETAIN, envelope_of, matches, route_of
from leveret.broker.protocols.client_socket import ClientSocket
from leveret.broker.protocols.mqtt import wire
from leveret.broker.protocols.mqtt.messages import read_published
from leveret.broker.protocols.mqtt.publishing import acknowledgements
from leveret.broker.protocols.mqtt.wire import PACKET_IDS, MqttError
from leveret.broker.protocols.mqtt.writer import DUPLICATE, NOT_WRITTEN, PublishWriter
from leveret.broker.protocols.send_queue import WRITE_BUFFER_BYTES
from leveret.broker.schema.topics_pb2 import Handshakes, Resumption
from leveret.broker.session.context import ChannelContext
from leveret.broker.session.topics import Attachment
from leveret.broker.topics.sessions import FIRST_DELIVERY

FEED_BYTES_MIN: Final = 16 << 10  # It doubles with use, so that little is read for a client that takes little.
FEED_BYTES_MAX: Final = 512 << 10
UNREAD_BYTES_MAX: Final = 8 << 20  # A client that is this far behind misses messages with QoS 0.

# What an open delivery waits for. The first two are its QoS.
_PUBACK: Final = 1
_PUBREC: Final = 2
_PUBCOMP: Final = 3


class Parent(Protocol):
    def fail(self, error: BrokerError) -> None: ...


class _Fed(NamedTuple):
    first: int
    stretch: Stretch
    flags: int


def packet_id_of(number: int) -> int:
    return (number - 1) % PACKET_IDS + 1


class Delivering:
    """The inbox is part of the node's budget. What that has no room for is dropped, and asked for again."""

    def __init__(
        self,
        parent: Parent,
        channel: ChannelContext,
        socket: ClientSocket,
        attachment: Attachment,
        writer: PublishWriter,
        window: int,
    ) -> None:
        self.writer = writer
        self.position = FIRST_DELIVERY  # All before it have been written, or passed over.
        self._parent = parent
        self._channel = channel
        self._vhost = channel.session.vhost
        self._traffic = channel.traffic
        self._host = channel.session.node.host
        self._pool = channel.session.node.messenger.budget.deliveries
        self._socket = socket
        self._attachment = attachment
        self._window = window
        self._open: dict[int, int] = {}  # By packet id: four times the delivery's number, plus what it waits for.
        self._had: set[int] = set()  # What an earlier connection got beyond the position.
        self._resent_before = 0
        self._suspect_before = 0  # These may have come by a subscription that the user may not have.
        self._passing: list[tuple[Stretch, int]] = []
        self._inbox: list[_Fed] = []
        self._inbox_bytes = self._wanted_bytes = self._reserved_bytes = self._idle_reclaims = 0
        self._feed_bytes = FEED_BYTES_MIN
        self._must_ask = self._is_stopped = False
        self._received: list[int] = []  # And not yet recorded.
        self._first_settled = self._last_settled = 0  # And not yet sent.

    def resume(self, resumption: Resumption, is_suspect: bool) -> None:
        self.position, self._resent_before = resumption.floor, resumption.sent
        self._suspect_before = resumption.next if is_suspect else 0
        self._had = {*resumption.settled, *resumption.received}
        self._open = {packet_id_of(number): 4 * number + _PUBCOMP for number in resumption.received}
        self._socket.send(acknowledgements(wire.PUBREL, list(self._open)))
        self._must_ask = True
        self._socket.soon(self._write)

    def stop(self) -> None:
        self._is_stopped = True
        self._send_settled()
        self._passing.clear()
        self._empty_inbox()
        self._pool.leave_line(self._ask)

    # Called by the feed

    def attached_by(self, index: int) -> bool:
        return self._attachment.index <= index

    def displaced(self) -> None:
        detail = "its session has gone to another connection, or was ended"
        self._parent.fail(MqttError(wire.SESSION_TAKEN_OVER, detail, ErrorKind.UNAVAILABLE))

    def lost(self, error: BrokerError) -> None:
        self._parent.fail(error)

    def passing(self, stretch: Stretch, flags: int) -> None:
        if not self._is_stopped:
            self._passing.append((stretch, flags))
            self._socket.soon(self._write)

    def fed(self, first: int, stretch: Stretch, flags: int) -> None:
        if self._is_stopped:
            return
        self._must_ask = True
        self._socket.soon(self._write)
        expected = self._inbox[-1].first + self._inbox[-1].stretch.messages.count if self._inbox else self.position
        if first <= expected < first + stretch.messages.count and self._admit(stretch.messages.size):
            self._inbox.append(_Fed(first, stretch, flags))

    def _admit(self, size: int) -> bool:
        if self._reserved_bytes:
            self._pool.add(size - self._reserved_bytes)
        elif not self._pool.try_take(size):
            self._wanted_bytes = self._wanted_bytes or (0 if self._inbox else size)
            self._feed_bytes = FEED_BYTES_MIN
            return False
        self._inbox_bytes += size
        self._reserved_bytes = 0
        self._pool.holders[self] = None
        return True

    def reclaim(self, waited_seconds: float) -> None:
        self._idle_reclaims += 1
        if self._idle_reclaims > 1 and self._inbox:
            self._feed_bytes = FEED_BYTES_MIN
            self._empty_inbox()

    def _empty_inbox(self) -> None:
        self._pool.release(self._inbox_bytes + self._reserved_bytes)
        self._pool.holders.pop(self, None)
        self._inbox_bytes = self._reserved_bytes = 0
        self._inbox.clear()

    def _ask(self) -> None:
        if self._wanted_bytes:
            if not self._pool.take(self._wanted_bytes, self._ask):
                return
            self._reserved_bytes, self._wanted_bytes = self._reserved_bytes + self._wanted_bytes, 0
        while self.position in self._had:  # The log may have let go of these.
            self._had.remove(self.position)
            self.position += 1
        self._must_ask = False
        self._attachment.ask(self.position, self._feed_bytes)

    # Writing

    def _write(self) -> None:
        if self._is_stopped:
            return
        if self._passing:
            self._write_passing()
        if self._inbox:
            self._write_inbox()
        if self._must_ask and not self._socket.has_room:
            self._socket.when_room(self._write)
        elif self._must_ask and not self._inbox and len(self._open) < self._window:
            self._ask()

    def _write_passing(self) -> None:
        passing, self._passing = self._passing, []
        socket, kind = self._socket, self.writer.kind
        room = UNREAD_BYTES_MAX - socket.send_queue.size
        if self._pool.used >= self._pool.limit:
            room = FEED_BYTES_MIN if room == UNREAD_BYTES_MAX else 0
        for stretch, flags in passing:
            if room <= 0:
                return
            key = kind << 3 | flags & RETAIN
            packets = stretch.encodings.get(key) if kind else None
            if packets is None:
                out = BytesWriter()
                self.writer.begin(stretch, flags, self._host.wall_time_ms())
                for place in range(stretch.messages.count):
                    self.writer.write(out, stretch, place, 0)
                packets = stretch.encodings[key] = out.getvalue()
            socket.deliver(packets)
            room -= len(packets)
            self._traffic.deliver_no_ack += stretch.messages.count
            if self._vhost.tracing:
                self._trace(stretch.messages, flags, False)

    def _trace(self, messages: MessageBatch, flags: int, is_resent: bool) -> None:
        shown = MessageBatch()
        for place in range(messages.count):
            route, properties = messages.route(place), messages.properties(place)
            if not properties:
                envelope = envelope_of(route, properties)
                route, properties = route_of(envelope.topic), read_published(envelope.properties, flags & QOS).foreign
            shown.append(route, properties, messages.body(place))
        self._channel.tracer().delivered(shown, self._attachment.queue_name(flags & QOS), is_resent)

    def _write_inbox(self) -> None:
        out, now_ms, done, size = BytesWriter(), self._host.wall_time_ms(), 0, 0
        for first, stretch, flags in self._inbox:
            stop = first + stretch.messages.count
            while self.position < stop and self._socket.has_room and len(out) < WRITE_BUFFER_BYTES:
                if not self._write_some(out, first, stretch, flags, now_ms):
                    break
            if self.position < stop:
                break
            done += 1
            size += stretch.messages.size
        del self._inbox[:done]
        self._inbox_bytes -= size
        self._pool.release(size)
        self._send_settled()
        if len(out):
            self._idle_reclaims = 0
            self._socket.deliver(out.getvalue())
        if not self._inbox:
            self._pool.holders.pop(self, None)
            self._feed_bytes = min(2 * self._feed_bytes, FEED_BYTES_MAX)

    def _write_some(self, out: BytesWriter, first: int, stretch: Stretch, flags: int, now_ms: int) -> bool:
        """Those that are all new, or all sent before. False if it must wait for acknowledgements."""
        writer, stop, is_resent = self.writer, first + stretch.messages.count, self.position < self._resent_before
        writer.begin(stretch, flags | DUPLICATE if is_resent else flags, now_ms)
        # With QoS 2 the client may be keeping the packet id, and with QoS 0 it must not get a second copy.
        is_void = stretch.deadline_ms < now_ms and not (is_resent and flags & QOS == 2)
        is_void = is_void or (is_resent and not flags & QOS)
        if self.position < self._suspect_before:
            is_void = is_void or not any(matches(each, writer.topic) for each in self._attachment.filters)
        for number in range(self.position, min(stop, self._resent_before) if is_resent else stop):
            packet_id = packet_id_of(number)
            if self._had and number in self._had:
                self._had.remove(number)
            elif is_void:
                self._settle(number)
            elif packet_id in self._open or (flags & QOS and len(self._open) >= self._window):
                return False
            elif (qos := writer.write(out, stretch, number - first, packet_id)) > 0:
                self._open[packet_id] = 4 * number + qos
                self._traffic.deliver += 1
                self._traffic.redeliver += is_resent
                if self._vhost.tracing:
                    self._trace(stretch.messages.slice(number - first, number - first + 1), flags, is_resent)
            else:
                self._traffic.deliver_no_ack += qos != NOT_WRITTEN
                if self._vhost.tracing and qos != NOT_WRITTEN:
                    self._trace(stretch.messages.slice(number - first, number - first + 1), flags, is_resent)
                self._settle(number)
            self.position = number + 1
        return True

    # Acknowledgements. One for nothing that is open is ignored, as a client may repeat them on a new connection.

    def acked(self, packet_ids: list[int]) -> None:
        for packet_id in packet_ids:
            self._close(packet_id, _PUBACK)
        self._go_on()

    def received(self, packet_id: int, is_refused: bool) -> None:
        state = self._open.get(packet_id, 0)
        if is_refused:
            self._close(packet_id, _PUBREC)
            self._go_on()
        elif state % 4 == _PUBREC:
            self._open[packet_id] = state - _PUBREC + _PUBCOMP
            self._received.append(state // 4)
            self._socket.soon(self._release)

    def _release(self) -> None:
        """Once the client has had a PUBREL it would take the same message for a new one, so the log must know first."""
        received, self._received = self._received, []
        releases = acknowledgements(wire.PUBREL, [packet_id_of(number) for number in received])
        self._attachment.record(Handshakes(received=received), partial(self._socket.send, releases))

    def completed(self, packet_id: int) -> None:
        self._close(packet_id, _PUBCOMP)
        self._go_on()

    def _close(self, packet_id: int, awaited: int) -> None:
        state = self._open.get(packet_id, 0)
        if state % 4 == awaited:
            del self._open[packet_id]
            self._traffic.ack += 1
            self._settle(state // 4)

    def _go_on(self) -> None:
        self._send_settled()
        if self._must_ask:
            self._socket.soon(self._write)

    def _settle(self, number: int) -> None:
        if not self._first_settled or number != self._last_settled + 1:
            self._send_settled()
            self._first_settled = number
        self._last_settled = number

    def _send_settled(self) -> None:
        if self._first_settled:
            self._attachment.settle(self._first_settled, self._last_settled)
            self._first_settled = 0
