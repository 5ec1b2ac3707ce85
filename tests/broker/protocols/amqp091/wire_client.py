"""A client that sends exactly what it is told to, and shows every frame that comes back."""

import socket
from collections import deque
from dataclasses import dataclass

from leveret.broker.message.properties import Properties, decode_properties, encode_properties
from leveret.broker.protocols.amqp091.codec import methods as m
from leveret.broker.protocols.amqp091.codec.frames import (
    CONTENT_BODY,
    CONTENT_HEAD,
    CONTENT_HEADER,
    HEAD,
    HEARTBEAT,
    METHOD,
    frame,
)
from leveret.broker.protocols.amqp091.codec.writer import PROTOCOL_HEADER, content_frames
from tests.support import wait_until

CAPABILITIES = {"consumer_cancel_notify": True, "authentication_failure_close": True}
WITH_CONTENT = (m.BasicDeliver, m.BasicGetOk, m.BasicReturn)
PATIENCE_SECONDS = 60


@dataclass
class Message:
    method: m.Method
    channel: int
    raw_properties: bytes
    body: bytes

    @property
    def properties(self):
        return decode_properties(self.raw_properties)

    @property
    def headers(self):
        return self.properties.headers or {}

    @property
    def tag(self):
        return self.method.delivery_tag


class Closed(Exception):
    """The broker closed the channel or the connection."""

    def __init__(self, method):
        super().__init__(method)
        self.method = method


class WireClient:
    """Methods go to `channel` unless another is named. Messages are set aside while a reply is awaited."""

    def __init__(self, node):
        self.socket = socket.create_connection(("127.0.0.1", node.amqp.number), timeout=PATIENCE_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.frame_max = 131072
        self.channel = 1
        self.messages = deque()
        self._input = self.socket.makefile("rb")

    def close(self):
        self._input.close()
        self.socket.close()

    def greet(self):
        self.write(PROTOCOL_HEADER)
        return self.expect(m.ConnectionStart)

    def log_in(self, user="guest", password="guest", properties=None):
        self.greet()
        properties = {"capabilities": CAPABILITIES} if properties is None else properties
        return self.call(m.ConnectionStartOk(properties, "PLAIN", f"\0{user}\0{password}".encode(), "en_US"), 0)

    def open(self, vhost="/", frame_max=131072, channel_max=2047, heartbeat=0, **login):
        self.log_in(**login)
        self.frame_max = frame_max
        self.send(m.ConnectionTuneOk(channel_max, frame_max, heartbeat), 0)
        self.call(m.ConnectionOpen(vhost), 0)
        self.call(m.ChannelOpen())
        return self

    # Frames

    def write(self, *pieces):
        """In one write, so that the broker reads them together."""
        frames = (each if isinstance(each, bytes) else m.method_frame(self.channel, each) for each in pieces)
        self.socket.sendall(b"".join(frames))

    def send(self, method, channel=None):
        self.write(method if channel is None else m.method_frame(channel, method))

    def read_frame(self):
        head = self._input.read(HEAD.size)
        if not head:
            raise EOFError
        kind, channel, size = HEAD.unpack(head)
        payload = self._input.read(size + 1)
        assert frame(kind, channel, payload[:-1]) == head + payload
        assert len(head + payload) <= self.frame_max
        return kind, channel, payload[:-1]

    def read_to_end(self):
        return self._input.read()

    def receive(self):
        """The next method, or the next message."""
        kind = HEARTBEAT
        while kind == HEARTBEAT:
            kind, channel, payload = self.read_frame()
        assert kind == METHOD
        method = m.decode_method(payload)
        if not isinstance(method, WITH_CONTENT):
            return method
        kind, _, header = self.read_frame()
        assert kind == CONTENT_HEADER
        body = bytearray()
        while len(body) < CONTENT_HEAD.unpack_from(header)[1]:
            kind, _, payload = self.read_frame()
            assert kind == CONTENT_BODY
            body += payload
        return Message(method, channel, header[CONTENT_HEAD.size :], bytes(body))

    def reply(self):
        while isinstance(got := self.receive(), Message) and not isinstance(got.method, m.BasicGetOk):
            self.messages.append(got)
        if isinstance(got, m.ChannelClose | m.ConnectionClose):
            raise Closed(got)
        return got

    def expect(self, kind):
        got = self.reply()
        assert isinstance(got, kind), got
        return got

    def call(self, method, channel=None):
        self.send(method, channel)
        return self.reply()

    def closing(self):
        """Reads on until the broker closes something."""
        while not isinstance(got := self.receive(), m.ChannelClose | m.ConnectionClose):
            pass
        return got

    def reopen(self):
        self.write(m.ChannelCloseOk(), m.ChannelOpen())
        self.expect(m.ChannelOpenOk)

    # Everyday things

    def declare(self, queue, *arguments, durable=True, **flags):
        merged = {name: value for each in arguments for name, value in each.items()}
        return self.call(m.QueueDeclare(queue, durable=durable, arguments=merged, **flags)).queue

    def counts(self, queue):
        reply = self.call(m.QueueDeclare(queue, passive=True))
        return reply.message_count, reply.consumer_count

    def ready(self, queue):
        return self.counts(queue)[0]

    def publish_frames(self, key, body=b"", exchange="", mandatory=False, immediate=False, raw=None, **properties):
        raw = encode_properties(Properties(**properties)) if raw is None else raw
        method = m.method_frame(self.channel, m.BasicPublish(exchange, key, mandatory, immediate))
        return method + content_frames(self.channel, self.frame_max, raw, body)

    def publish(self, *args, **kwargs):
        self.write(self.publish_frames(*args, **kwargs))

    def confirmed(self, *args, **kwargs):
        """Publishes in confirm mode, and says whether the broker acked."""
        self.write(m.ConfirmSelect(no_wait=True), self.publish_frames(*args, **kwargs))
        return isinstance(self.expect(m.BasicAck | m.BasicNack), m.BasicAck)

    def fill(self, queue, count, size=0):
        """Adds messages whose bodies are their numbers, and waits until the queue has taken them."""
        self.write(*(self.publish_frames(queue, (b"%d" % n).ljust(size)) for n in range(count)))
        self.counts(queue)

    def consume(self, queue, tag="", prefetch=None, **options):
        if prefetch is not None:
            self.call(m.BasicQos(0, prefetch))
        return self.call(m.BasicConsume(queue, tag, **options)).consumer_tag

    def message(self):
        got = self.messages.popleft() if self.messages else self.receive()
        assert isinstance(got, Message), got
        return got

    def take(self, count):
        return [self.message() for _ in range(count)]

    def get(self, queue, no_ack=True):
        got = self.call(m.BasicGet(queue, no_ack))
        return got if isinstance(got, Message) else None

    def await_get(self, queue, no_ack=True):
        return wait_until(lambda: self.get(queue, no_ack))

    def drain(self, queue):
        return [message.body for message in iter(lambda: self.get(queue), None)]


def numbers(messages):
    return [int(message.body) for message in messages]
