"""A stream client that sends exactly what it is told, and shares no code with the broker."""

import gzip
import socket
import struct
import zlib
from collections import deque
from typing import NamedTuple

FIRST, LAST, NEXT = (struct.pack("!H", kind) for kind in (1, 2, 3))
OK = 1
CONFIRM, PUBLISH_ERROR, DELIVER, METADATA_UPDATE, CLOSE, CONSUMER_UPDATE = 3, 4, 8, 16, 22, 26


def at_offset(offset):
    return struct.pack("!HQ", 4, offset)


def at_time(time_ms):
    return struct.pack("!Hq", 5, time_ms)


def string(text):
    content = text.encode() if isinstance(text, str) else text
    return struct.pack("!H", len(content)) + content


def array(items):
    return struct.pack("!I", len(items)) + b"".join(items)


def string_map(entries):
    return array([string(key) + string(value) for key, value in entries.items()])


def sized(content):
    return struct.pack("!I", len(content)) + content


def frame(key, content=b"", version=1):
    return sized(struct.pack("!HH", key, version) + content)


def sub_batch(messages, kind=1, compress=gzip.compress, count=None, size=None):
    plain = b"".join(map(sized, messages))
    header = struct.pack("!BHI", 0x80 | kind << 4, len(messages) if count is None else count, size or len(plain))
    return header + sized(bytes(compress(plain)) if kind else plain)


def publish_frame(entries, publisher=0, filters=None):
    """`entries` has a publishing id and an encoded entry for each."""
    values = [b""] * len(entries) if filters is None else [string(each) if each else b"\xff\xff" for each in filters]
    items = [struct.pack("!Q", number) + value + entry for (number, entry), value in zip(entries, values, strict=True)]
    return frame(2, bytes([publisher]) + array(items), 1 if filters is None else 2)


class Chunk(NamedTuple):
    subscription: int
    offset: int
    time_ms: int
    messages: list
    is_sub_batch: bool


def split(data):
    messages, at = [], 0
    while at < len(data):
        size = int.from_bytes(data[at : at + 4])
        messages.append(data[at + 4 : at + 4 + size])
        at += 4 + size
    return messages


def parse_chunk(content, decompress=gzip.decompress):
    magic, entries, count, time_ms, _, offset, crc, size, _ = struct.unpack_from("!HHIqQQIIQ", content, 1)
    data = content[49:]
    assert (magic, size, crc) == (0x5000, len(data), zlib.crc32(data))
    is_sub_batch = data[0] >= 0x80
    messages = split((bytes(decompress(data[11:])) if data[0] & 0x70 else data[11:]) if is_sub_batch else data)
    assert (entries, count) == (1 if is_sub_batch else len(messages), len(messages))
    return Chunk(content[0], offset, time_ms, messages, is_sub_batch)


class StreamClient:
    def __init__(self, node, listener="stream", tls=None):
        self.socket = socket.create_connection(("127.0.0.1", node.listeners[listener].number), timeout=45)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname="127.0.0.1")
        self._file = self.socket.makefile("rb")
        self._passed = deque()
        self._correlation_id = 0

    def close(self):
        self._file.close()
        self.socket.close()

    def send(self, data):
        self.socket.sendall(data)

    def read(self):
        """A key and the content after the version, or None at the end."""
        size = self._file.read(4)
        data = self._file.read(int.from_bytes(size)) if size else b""
        return (int.from_bytes(data[:2]), data[4:]) if data else None

    def expect(self, *keys):
        """The next frame with one of these keys. Others are kept for later."""
        for each in self._passed:
            if each[0] in keys:
                self._passed.remove(each)
                return each[1]
        while (each := self.read()) and each[0] not in keys:
            self._passed.append(each)
        assert each, f"the connection ended, after {self._passed}"
        return each[1]

    def has_had(self, key):
        """Whether such a frame came before the answer to a request that goes through a stream's log."""
        return any(each[0] == key for each in self._passed)

    def ask(self, key, content=b""):
        """The code, and what follows it."""
        self._correlation_id += 1
        self.send(frame(key, struct.pack("!I", self._correlation_id) + content))
        answer = self.expect(key | 0x8000)
        assert int.from_bytes(answer[:4]) == self._correlation_id
        return int.from_bytes(answer[4:6]), answer[6:]

    def authenticate(self, user="guest", password="guest", mechanism="PLAIN"):
        return self.ask(19, string(mechanism) + sized(f"\0{user}\0{password}".encode()))[0]

    def log_in(self, vhost="/", frame_max=1 << 20, **credentials):
        assert self.ask(17, string_map({"connection_name": "test"}))[0] == OK
        assert self.ask(18)[0] == OK
        assert self.authenticate(**credentials) == OK
        self.expect(20)
        self.send(frame(20, struct.pack("!II", frame_max, 0)))
        code, self.opened = self.ask(21, string(vhost))
        return code

    def create(self, stream, **settings):
        return self.ask(13, string(stream) + string_map({key.replace("_", "-"): settings[key] for key in settings}))[0]

    def declare(self, stream, name="", publisher=0):
        return self.ask(1, bytes([publisher]) + string(name) + string(stream))[0]

    def publish(self, messages, first_id=1, publisher=0, filters=None):
        """Waits for the confirms."""
        entries = list(enumerate(map(sized, messages), first_id))
        self.send(publish_frame(entries, publisher, filters))
        assert self.confirms(len(entries)) == [number for number, _ in entries]

    def confirms(self, count):
        ids = []
        while len(ids) < count:
            ids += [number for (number,) in struct.iter_unpack("!Q", self.expect(CONFIRM)[5:])]
        return ids

    def errors(self):
        return list(struct.iter_unpack("!QH", self.expect(PUBLISH_ERROR)[5:]))

    def subscribe(self, stream, start=FIRST, credit=1000, subscription=0, properties=None):
        fields = bytes([subscription]) + string(stream) + start + struct.pack("!H", credit)
        return self.ask(7, fields + string_map(properties or {}))[0]

    def unsubscribe(self, subscription=0):
        return self.ask(12, bytes([subscription]))[0]

    def credit(self, count, subscription=0):
        self.send(frame(9, struct.pack("!BH", subscription, count)))

    def chunk(self, **options):
        return parse_chunk(self.expect(DELIVER), **options)

    def take(self, count):
        """At least that many messages, by offset."""
        found = {}
        while len(found) < count:
            chunk = self.chunk()
            assert chunk.offset > max(found, default=-1)
            found.update(enumerate(chunk.messages, chunk.offset))
        return found

    def store(self, stream, name, offset):
        self.send(frame(10, string(name) + string(stream) + struct.pack("!Q", offset)))

    def stored(self, stream, name):
        code, answer = self.ask(11, string(name) + string(stream))
        return int.from_bytes(answer) if code == OK else -code

    def sequence(self, stream, name):
        return int.from_bytes(self.ask(5, string(name) + string(stream))[1])

    def update(self):
        """A consumer update: its correlation id, and whether the subscription is active."""
        correlation_id, _, is_active = struct.unpack("!IB?", self.expect(CONSUMER_UPDATE))
        return correlation_id, is_active

    def answer_update(self, correlation_id, start=bytes(2)):
        self.send(frame(CONSUMER_UPDATE | 0x8000, struct.pack("!IH", correlation_id, OK) + start))

    def closing_code(self):
        return int.from_bytes(self.expect(CLOSE)[4:6])
