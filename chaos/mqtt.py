"""A client of MQTT 5, with QoS 1. Paho's classes encode its properties."""

import socket
from collections.abc import Callable
from typing import Any, Final

from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties, VariableByteIntegers
from pika.spec import Basic, BasicProperties

from chaos.lone_channel import HOST, LoneChannel

SESSION_SECONDS: Final = 86400
RECEIVE_MAXIMUM: Final = 20
PACKET_IDS: Final = 65535
_CARRIED: Final = ("content_type", "message_id", "correlation_id")  # As user properties.


def _string(text: str) -> bytes:
    return len(text).to_bytes(2) + text.encode()


def _packet(first_byte: int, body: bytes) -> bytes:
    return bytes([first_byte, *VariableByteIntegers.encode(len(body))]) + body


def _properties(kind: int, **values: object) -> bytes:
    properties = Properties(kind)
    for name, value in values.items():
        setattr(properties, name, value)
    return bytes(properties.pack())


def _connect(session: str) -> bytes:
    """With no name, the session ends with the connection."""
    lasting = {"SessionExpiryInterval": SESSION_SECONDS, "ReceiveMaximum": RECEIVE_MAXIMUM} if session else {}
    head = _string("MQTT") + b"\5\xc0\0\0" + _properties(PacketTypes.CONNECT, **lasting)
    return _packet(0x10, head + _string(session) + _string("guest") * 2)


def begin_session(port: int, session: str, topic: str) -> bool:
    """Says whether it is subscribed. It never subscribes again, so a session that is lost shows as lost messages."""
    try:
        with socket.create_connection((HOST, port), timeout=5) as connection, connection.makefile("rb") as file:
            connection.sendall(_connect(session) + _packet(0x82, b"\0\1\0" + _string(topic) + b"\1"))
            return b"\x90\4\0\1\0\1" in [(head := file.read(2)) + file.read(sum(head[1:])) for _ in range(2)]
    except OSError:
        return False


class MqttChannel(LoneChannel):
    def __init__(self, port: int, session: str, on_open: Callable[[Any], None], on_end: Callable[[], None]) -> None:
        super().__init__(port, on_open, on_end)
        self._session = session
        self._unanswered: dict[int, int] = {}  # Tags, by packet id.

    def _greeting(self) -> bytes:
        return _connect(self._session)

    def _read(self, data: bytes) -> int:
        if all(byte & 0x80 for byte in data[1:5]):
            return 0
        length, digits = VariableByteIntegers.decode(data[1:5])
        end: int = 1 + digits + length
        if end > len(data):
            return 0
        kind, body = data[0] >> 4, data[1 + digits : end]
        if kind == PacketTypes.CONNACK and not body[1]:
            self._opened()
        elif kind == PacketTypes.PUBACK:
            self._answered(self._unanswered.pop(int.from_bytes(body[:2])), body[2:3] < b"\x80")
        elif kind == PacketTypes.PUBLISH:
            self._received(body, is_duplicate=bool(data[0] & 8))
        elif kind != PacketTypes.PINGRESP:
            self._refused(repr(body))
        return end

    def basic_publish(self, exchange: str, routing_key: str, body: bytes, properties: BasicProperties) -> None:
        tag = next(self._tags)
        packet_id = tag % PACKET_IDS + 1
        self._unanswered[packet_id] = tag
        carried = _properties(
            PacketTypes.PUBLISH, UserProperty=[(name, getattr(properties, name)) for name in _CARRIED]
        )
        self._socket.write(_packet(0x32, _string(routing_key) + packet_id.to_bytes(2) + carried + body))

    def basic_qos(self, prefetch_count: int) -> None:
        """CONNECT has set it."""

    def basic_consume(self, queue: str, on_message: Callable[..., None], arguments: dict[str, Any]) -> None:
        self._on_message = on_message

    def _received(self, packet: bytes, is_duplicate: bool) -> None:
        id_at = 2 + int.from_bytes(packet[:2])
        carried, size = Properties(PacketTypes.PUBLISH).unpack(packet[id_at + 2 :])
        method = Basic.Deliver(delivery_tag=int.from_bytes(packet[id_at : id_at + 2]), redelivered=is_duplicate)
        properties = BasicProperties(delivery_mode=2, **dict(carried.UserProperty))
        self._on_message(self, method, properties, packet[id_at + 2 + size :])

    def basic_ack(self, tag: int) -> None:
        self._socket.write(_packet(0x40, tag.to_bytes(2)))
