"""A client's publishes: into bursts, and their acknowledgements back in order."""

from collections import deque
from functools import partial
from typing import Final

from librt.strings import BytesWriter, write_u16_be

from leveret.broker.catalog.refusals import invalid
from leveret.broker.message.batch import Burst, MessageBatch
from leveret.broker.message.errors import BrokerError
from leveret.broker.message.topics import RETAIN, TOPIC_EXCHANGE, Envelope, route_of, routing_key_of
from leveret.broker.protocols.client_socket import ClientSocket
from leveret.broker.protocols.mqtt import wire
from leveret.broker.protocols.mqtt.messages import read_published
from leveret.broker.protocols.mqtt.packets import check_topic
from leveret.broker.protocols.mqtt.reader import Publishes
from leveret.broker.protocols.mqtt.wire import V5, MqttError
from leveret.broker.schema.topics_pb2 import Handshakes
from leveret.broker.session.channel import Channel
from leveret.broker.session.handler import Publication
from leveret.broker.session.topics import Attachment

TOPIC_ALIASES_MAX: Final = 64


def acknowledgements(first_byte: int, packet_ids: list[int]) -> bytes:
    writer = BytesWriter()
    for packet_id in packet_ids:
        writer.append(first_byte)
        writer.append(2)
        write_u16_be(writer, packet_id)
    return writer.getvalue()


class Publishing:
    def __init__(
        self, channel: Channel, socket: ClientSocket, attachment: Attachment, version: int, is_lasting: bool
    ) -> None:
        self._channel = channel
        self._socket = socket
        self._attachment = attachment
        self._version = version
        self._is_lasting = is_lasting  # The session may outlive the connection, so the log must know of QoS 2.
        self._aliases: dict[int, bytes] = {}
        self._sent_count = 0  # Which is the tag of the last message, as the channel confirms them all.
        self._confirmed_count = 0
        self._owed: deque[tuple[int, int, list[int]]] = deque()  # The last tag, the QoS and the packet ids of each run.
        self._refused: set[int] = set()  # Tags.
        self._unreleased: set[int] = set()
        self._released: list[int] = []  # And not yet recorded.
        channel.select_confirms()

    def publish(self, runs: list[Publishes]) -> None:
        """Raises BrokerError for a bad one, after those before it."""
        bursts: list[Burst] = []
        try:
            for run in runs:
                qos = run.first_byte >> 1 & 3
                burst = self._burst(run, qos)
                if qos < 2 or run.packet_ids[0] not in self._unreleased:
                    bursts.append(burst)
                    self._sent_count += len(run.bodies)
                if qos == 2:
                    self._unreleased.add(run.packet_ids[0])
                if qos:
                    self._owed.append((self._sent_count, qos, run.packet_ids))
        except BrokerError:
            self._channel.publish(bursts)
            raise
        if bursts:
            self._channel.publish(bursts)
        else:
            self._acknowledge()

    def _burst(self, run: Publishes, qos: int) -> Burst:
        published = read_published(run.properties, qos)
        topic = check_topic(run.topic) if published.alias is None else self._aliased(run.topic, published.alias)
        envelope = Envelope(topic, qos | (RETAIN if run.first_byte & 1 else 0), published.own)
        envelope.connection = self._attachment.connection
        if qos == 2 and self._is_lasting:
            envelope.packet_id = run.packet_ids[0]
        messages, route, properties = MessageBatch(), route_of(topic), published.foreign
        for body in run.bodies:
            messages.append(route, properties, body)
        burst = Burst(TOPIC_EXCHANGE, routing_key_of(topic), published.traits, messages)
        burst.envelope = envelope.encode()
        return burst

    def _aliased(self, topic: bytes, alias: int) -> bytes:
        if not 0 < alias <= TOPIC_ALIASES_MAX:
            raise MqttError(wire.TOPIC_ALIAS_INVALID, f"a topic alias must be 1 to {TOPIC_ALIASES_MAX}")
        if topic:
            self._aliases[alias] = check_topic(topic)
        elif alias not in self._aliases:
            raise MqttError(wire.PROTOCOL_ERROR, f"topic alias {alias} stands for nothing yet")
        return self._aliases[alias]

    def confirmed(self, publications: list[Publication], oldest_open_tag: int) -> None:
        for publication in publications:
            if publication.refusals:
                self._refused.update([publication.first_tag + place for place in publication.refusals])
        self._confirmed_count = oldest_open_tag - 1
        self._acknowledge()

    def _acknowledge(self) -> None:
        owed = self._owed
        while owed and owed[0][0] <= self._confirmed_count:
            last_tag, qos, packet_ids = owed.popleft()
            first_byte = wire.PUBACK if qos == 1 else wire.PUBREC
            if not self._refused:
                self._socket.send(acknowledgements(first_byte, packet_ids))
                continue
            for tag, packet_id in enumerate(packet_ids, last_tag - len(packet_ids) + 1):
                if tag not in self._refused:
                    self._socket.send(acknowledgements(first_byte, [packet_id]))
                elif self._version == V5:
                    self._refuse(first_byte, packet_id)
                else:  # 3.1.1 has no other way to say no.
                    owed.clear()
                    self._channel.context.handler.failed(invalid("a queue refused a message"), None)
                    return
        if self._refused:
            self._refused = {tag for tag in self._refused if owed and tag > owed[0][0] - len(owed[0][2])}

    def _refuse(self, first_byte: int, packet_id: int) -> None:
        refusal = wire.packet(first_byte, packet_id.to_bytes(2) + bytes([wire.QUOTA_EXCEEDED]))
        self._unreleased.discard(packet_id)
        if first_byte == wire.PUBREC and self._is_lasting:  # No PUBREL follows a refusal.
            self._attachment.record(Handshakes(released=[packet_id]), partial(self._socket.send, refusal))
        else:
            self._socket.send(refusal)

    def release(self, packet_id: int) -> None:
        self._unreleased.discard(packet_id)
        self._released.append(packet_id)
        self._socket.soon(self._complete)

    def _complete(self) -> None:
        released, self._released = self._released, []
        completions = acknowledgements(wire.PUBCOMP, released)
        if self._is_lasting:
            self._attachment.record(Handshakes(released=released), partial(self._socket.send, completions))
        else:
            self._socket.send(completions)
