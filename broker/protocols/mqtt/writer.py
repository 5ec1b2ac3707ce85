"""PUBLISH packets for one client."""

from typing import Final

from librt.strings import BytesWriter, write_u16_be

from leveret.broker.client.topic_feed import Stretch
from leveret.broker.message.conversion import as_amqp091
from leveret.broker.message.topics import QOS, RETAIN, SHARED, SHARED_PREFIX, envelope_of, matches
from leveret.broker.protocols.mqtt import wire
from leveret.broker.protocols.mqtt.messages import from_amqp
from leveret.broker.protocols.mqtt.wire import V5, encode_number, encode_string, encode_varint, with_length
from leveret.broker.queues.stored import NEVER

DUPLICATE: Final = 0b10000  # Beside a delivery's other flags.
ALIASES_MAX: Final = 64
PACKET_BYTES_MAX: Final = (1 << 28) + 4
NOT_WRITTEN: Final = -1


class PublishWriter:
    """Call `begin` for a stretch, and then `write` for its messages."""

    def __init__(self, version: int, filters: dict[bytes, tuple[int, int]], properties: wire.Properties) -> None:
        self.has_identifiers = any(identifier for _, identifier in filters.values())
        self.topic = b""
        self._version = version
        self._filters = filters
        self._packet_bytes_max = properties.numbers.get(wire.MAXIMUM_PACKET_SIZE, PACKET_BYTES_MAX)
        self._aliases_max = min(ALIASES_MAX, properties.numbers.get(wire.TOPIC_ALIAS_MAXIMUM, 0))
        self._aliases: dict[bytes, int] = {}
        self._flags = 0
        self._alias = 0  # One that the client has yet to learn.
        self._topic_field = self._added = self._properties = b""

    @property
    def kind(self) -> int:
        """Writers of one kind write the same bytes. Zero if it is like no other."""
        is_plain = not (self.has_identifiers or self._aliases_max) and self._packet_bytes_max == PACKET_BYTES_MAX
        return self._version if is_plain else 0

    def begin(self, stretch: Stretch, flags: int, now_ms: int) -> None:
        envelope = envelope_of(stretch.messages.route(), stretch.messages.properties())
        topic = self.topic = envelope.topic
        self._flags, self._topic_field, self._alias = flags, encode_string(topic), 0
        if self._version != V5:
            return
        added: list[bytes] = []
        if stretch.deadline_ms != NEVER:
            added.append(encode_number(wire.MESSAGE_EXPIRY, max(0, (stretch.deadline_ms - now_ms + 999) // 1000)))
        for topic_filter, (_, identifier) in self._filters.items() if self.has_identifiers else ():
            is_its_way = topic_filter.startswith(SHARED_PREFIX) == bool(flags & SHARED)
            if identifier and is_its_way and matches(topic_filter, topic):
                added.append(encode_number(wire.SUBSCRIPTION_ID, identifier))
        if topic in self._aliases:
            self._topic_field = encode_string(b"")
        elif len(self._aliases) < self._aliases_max:
            self._alias = len(self._aliases) + 1
        if alias := self._alias or self._aliases.get(topic):
            added.append(encode_number(wire.TOPIC_ALIAS, alias))
        self._added = b"".join(added)
        self._properties = with_length(envelope.properties + self._added)

    def write(self, out: BytesWriter, stretch: Stretch, place: int, packet_id: int) -> int:
        """Returns the QoS that it went with, unless it is larger than the client takes."""
        foreign, body = stretch.messages.properties(place), stretch.messages.body(place)
        qos, properties = self._flags & QOS, self._properties
        if foreign:
            _, foreign, body = as_amqp091(b"", foreign, body)
            converted, is_persistent = from_amqp(foreign)
            qos = qos if is_persistent else 0
            properties = with_length(converted + self._added) if self._version == V5 else b""
        length = len(self._topic_field) + (2 if qos else 0) + len(properties) + len(body)
        if length + 5 > self._packet_bytes_max and 1 + len(encode_varint(length)) + length > self._packet_bytes_max:
            return NOT_WRITTEN
        is_duplicate = qos != 0 and self._flags & DUPLICATE != 0
        out.append(wire.PUBLISH | (8 if is_duplicate else 0) | qos << 1 | (1 if self._flags & RETAIN else 0))
        while length >= 0x80:
            out.append(length & 0x7F | 0x80)
            length >>= 7
        out.append(length)
        out.write(self._topic_field)
        if qos:
            write_u16_be(out, packet_id)
        out.write(properties)
        out.write(body)
        if self._alias:
            self._aliases[self.topic], self._alias, self._topic_field = self._alias, 0, encode_string(b"")
        return qos
