"""Cuts a client's bytes into packets, and gathers the publishes and acks of a read."""

from typing import Final, Protocol

from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.protocols.mqtt import wire
from leveret.broker.protocols.mqtt.wire import V5, MqttError, read_varint

CONNECT_BYTES_MAX: Final = 256 << 10  # Room for a will of the greatest size, and for a long token as a password.
HEADERS_BYTES_MAX: Final = 256 << 10  # What a packet may have besides a body of the greatest size.
_DUPLICATE: Final = 0b1000
_QOS_BITS: Final = 0b110


class Publishes:
    """Consecutive PUBLISH packets that differ only in their ids and bodies. Nothing in them has been checked."""

    __slots__ = ("bodies", "first_byte", "packet_ids", "properties", "topic")

    def __init__(self, first_byte: int, topic: bytes, properties: bytes) -> None:
        self.first_byte = first_byte
        self.topic = topic
        self.properties = properties
        self.packet_ids: list[int] = []
        self.bodies: list[bytes] = []


class PacketHandler(Protocol):
    def published(self, runs: list[Publishes]) -> None: ...

    def acked(self, packet_ids: list[int]) -> None:
        """The PUBACKs that have nothing more to say."""

    def packet_received(self, first_byte: int, body: bytes) -> None: ...


class PacketReader:
    def __init__(self, handler: PacketHandler) -> None:
        self.version = 0  # Until it is set, only a CONNECT is read.
        self.body_bytes_max = 0
        self.is_paused = False  # It keeps what it is fed.
        self._handler = handler
        self._pieces: list[bytes] = []
        self._pieces_bytes = 0
        self._awaited_bytes = 0  # Of the packet that has begun.
        self._runs: list[Publishes] = []
        self._acks: list[int] = []

    def unfinished(self) -> tuple[int, int]:
        return max(self._awaited_bytes, self._pieces_bytes), self._pieces_bytes

    def feed(self, data: bytes) -> None:
        """Raises BrokerError for a fault, once all before it has been handed over."""
        if self._pieces:
            self._pieces.append(data)
            self._pieces_bytes += len(data)
            if self._pieces_bytes < self._awaited_bytes or self.is_paused:
                return
            data, self._pieces, self._pieces_bytes = b"".join(self._pieces), [], 0
        try:
            at = self._read(data)
        except BrokerError:
            self._hand_over()
            raise
        if at < len(data):
            self._pieces, self._pieces_bytes = [data[at:]], len(data) - at
        self._hand_over()

    def _read(self, data: bytes) -> int:
        at, size, self._awaited_bytes = 0, len(data), 0
        while at < size and not self.is_paused:
            first_byte = data[at]
            if not self.version and first_byte != wire.CONNECT:
                raise MqttError(wire.PROTOCOL_ERROR, "the first packet must be CONNECT")
            length, start = read_varint(data, at + 1, size)
            if length < 0:
                break
            if length > (self.body_bytes_max + HEADERS_BYTES_MAX if self.version else CONNECT_BYTES_MAX):
                raise self._too_large(length)
            end = start + length
            if end > size:
                self._awaited_bytes = end - at
                break
            if first_byte & 0xF0 == wire.PUBLISH:
                self._read_publish(first_byte, data, start, end)
            elif first_byte == wire.PUBACK and length == 2:
                self._acks.append(data[start] << 8 | data[start + 1])
            else:
                self._hand_over()
                self._handler.packet_received(first_byte, data[start:end])
            at = end
        return at

    def _read_publish(self, first_byte: int, data: bytes, at: int, end: int) -> None:
        qos = (first_byte & _QOS_BITS) >> 1
        if qos == 3 or (not qos and first_byte & _DUPLICATE):
            raise MqttError(wire.MALFORMED_PACKET, f"PUBLISH may not have the flags {first_byte & 0x0F:#x}")
        topic_end = at + 2 + (data[at] << 8 | data[at + 1] if at + 2 <= end else 0)
        properties_at = body_at = topic_end + (2 if qos else 0)
        if self.version == V5:
            length, properties_at = read_varint(data, properties_at, end)
            body_at = properties_at + length if length >= 0 else end + 1
        if body_at > end:
            raise MqttError(wire.MALFORMED_PACKET, "a packet is shorter than its fields")
        if end - body_at > self.body_bytes_max:
            raise self._too_large(end - body_at)
        packet_id = data[topic_end] << 8 | data[topic_end + 1] if qos else 0
        if qos and not packet_id:
            raise MqttError(wire.PROTOCOL_ERROR, "a packet id may not be zero")
        first_byte, topic, properties = first_byte & ~_DUPLICATE, data[at + 2 : topic_end], data[properties_at:body_at]
        run = self._runs[-1] if self._runs else None
        if (
            run is None
            or qos == 2
            or run.first_byte != first_byte
            or run.topic != topic
            or run.properties != properties
        ):
            run = Publishes(first_byte, topic, properties)
            self._runs.append(run)
        run.packet_ids.append(packet_id)
        run.bodies.append(data[body_at:end])

    def _too_large(self, size: int) -> MqttError:
        most = self.body_bytes_max if self.version else CONNECT_BYTES_MAX
        detail = f"message size {size} is larger than configured max size {most}"
        return MqttError(wire.PACKET_TOO_LARGE, detail, ErrorKind.PRECONDITION_FAILED)

    def _hand_over(self) -> None:
        if self._acks:
            acks, self._acks = self._acks, []
            self._handler.acked(acks)
        if self._runs:
            runs, self._runs = self._runs, []
            self._handler.published(runs)
