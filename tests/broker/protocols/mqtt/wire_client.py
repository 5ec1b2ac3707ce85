"""An MQTT client that hides nothing and acknowledges nothing unasked. Paho's classes encode its properties."""

import socket
from functools import partial
from io import BytesIO
from typing import NamedTuple

from paho.mqtt.packettypes import PacketTypes as Type
from paho.mqtt.properties import Properties, VariableByteIntegers

DAY = 86400


class Message(NamedTuple):
    topic: str
    body: bytes
    qos: int
    retain: bool
    duplicate: bool
    id: int
    properties: dict


def string(text):
    data = text.encode() if isinstance(text, str) else text
    return len(data).to_bytes(2) + data


def packet(first_byte, body=b""):
    return bytes([first_byte]) + VariableByteIntegers.encode(len(body)) + body


def packed(kind, values):
    properties = Properties(kind)
    for name, value in values.items():
        setattr(properties, name, value)
    return bytes(properties.pack())


def unpacked(kind, data):
    properties, size = Properties(kind).unpack(data)
    return {name: getattr(properties, name) for name in properties.json()}, data[size:]


def read_packet(file):
    if not (head := file.read(2)):
        return None
    while head[-1] & 0x80:
        head += file.read(1)
    return head[0], file.read(VariableByteIntegers.decode(head[1:])[0])


def split_packets(data):
    return iter(partial(read_packet, BytesIO(data)), None)


def parse_message(first, body, version):
    qos, end = first >> 1 & 3, 2 + int.from_bytes(body[:2])
    id, rest = (int.from_bytes(body[end : end + 2]), body[end + 2 :]) if qos else (0, body[end:])
    properties, rest = unpacked(Type.PUBLISH, rest) if version == 5 else ({}, rest)
    return Message(body[2:end].decode(), rest, qos, bool(first & 1), bool(first & 8), id, properties)


class Packets:
    def __init__(self, version=5):
        self.version = version

    def properties(self, kind, values):
        return packed(kind, values) if self.version == 5 else b""

    def connect(self, client_id="", clean=True, user="guest", password="guest", keep_alive=0, will=None, **properties):
        """A will is a topic, a body, a QoS, whether to retain, and properties."""
        flags, rest = 2 * clean, self.properties(Type.CONNECT, properties) + string(client_id)
        if will:
            flags |= 4 | will[2] << 3 | will[3] << 5
            rest += self.properties(Type.WILLMESSAGE, will[4]) + string(will[0]) + string(will[1])
        if user:
            flags, rest = flags | 0xC0, rest + string(user) + string(password)
        return packet(0x10, string("MQTT") + bytes([self.version, flags]) + keep_alive.to_bytes(2) + rest)

    def publish(self, topic, body=b"", qos=0, retain=False, id=1, duplicate=False, **properties):
        head = string(topic) + id.to_bytes(2) * bool(qos) + self.properties(Type.PUBLISH, properties)
        return packet(0x30 | duplicate << 3 | qos << 1 | retain, head + body)

    def subscribe(self, filters, **properties):
        listed = b"".join(string(each) + bytes([options]) for each, options in filters.items())
        return packet(0x82, b"\0\1" + self.properties(Type.SUBSCRIBE, properties) + listed)

    def unsubscribe(self, topic_filter):
        return packet(0xA2, b"\0\1" + self.properties(Type.UNSUBSCRIBE, {}) + string(topic_filter))


class MqttClient:
    def __init__(self, port, version=5):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=40)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.file = self.socket.makefile("rb")
        self.packets = Packets(version)
        self.messages = []
        self.send = self.socket.sendall

    def close(self):
        self.file.close()
        self.socket.close()

    def read(self):
        """The first byte and the body of a packet, or None at the end. It keeps messages."""
        if (got := read_packet(self.file)) and got[0] >> 4 == 3:
            self.messages.append(parse_message(*got, self.packets.version))
        return got

    def expect(self, first_byte):
        """The body of the next packet that is no message."""
        while (got := self.read()) and got[0] >> 4 == 3:
            pass
        assert got and got[0] == first_byte, got
        return got[1]

    def connect(self, *args, **kwargs):
        self.send(self.packets.connect(*args, **kwargs))
        body = self.expect(0x20)
        self.is_resumed, self.code = bool(body[0]), body[1]
        self.granted = unpacked(Type.CONNACK, body[2:])[0] if body[2:] else {}
        return self

    def publish(self, topic, body=b"", qos=1, id=1, **kwargs):
        """Goes through the whole handshake."""
        self.send(self.packets.publish(topic, body, qos, id=id, **kwargs))
        if qos:
            answer = self.expect(0x40 if qos == 1 else 0x50)
            assert answer[:2] == id.to_bytes(2) and answer[2:3] < b"\x80", answer
        if qos == 2:
            self.acknowledge(0x62, id)
            self.expect(0x70)

    def acknowledge(self, first_byte, id):
        self.send(packet(first_byte, id.to_bytes(2)))

    def subscribe(self, filters, **properties):
        self.send(self.packets.subscribe(filters, **properties))
        return list(self.expect(0x90)[-len(filters) :])

    def unsubscribe(self, topic_filter):
        self.send(self.packets.unsubscribe(topic_filter))
        return self.expect(0xB0)[3:]

    def take(self, count):
        while len(self.messages) < count:
            assert (got := self.read()) and got[0] >> 4 == 3, got
        taken, self.messages = self.messages[:count], self.messages[count:]
        return taken

    def bodies(self, count):
        """Takes messages with QoS 0 or 1, and acknowledges them."""
        messages = self.take(count)
        self.send(b"".join(packet(0x40, each.id.to_bytes(2)) for each in messages if each.qos))
        return [each.body for each in messages]

    def disconnect(self, reason=b""):
        """Returns once the broker has closed."""
        self.send(packet(0xE0, reason))
        while self.read():
            pass
        self.close()

    def refusal(self):
        """The reason of the broker's DISCONNECT, after which it must close."""
        reason = self.expect(0xE0)[0]
        assert self.read() is None
        return reason
