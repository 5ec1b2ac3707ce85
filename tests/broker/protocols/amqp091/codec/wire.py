"""Builds what a client would send, and records what the reader makes of it."""

import struct
from itertools import pairwise

from leveret.broker.message.errors import BrokerError
from leveret.broker.message.tables import with_length
from leveret.broker.protocols.amqp091.codec.errors import AmqpError
from leveret.broker.protocols.amqp091.codec.frames import frame
from leveret.broker.protocols.amqp091.codec.methods import BasicPublish, method_frame
from leveret.broker.protocols.amqp091.codec.reader import FrameReader

NO_PROPERTIES = b"\x00\x00"
# One field of every type, most of which the broker would not write in this way itself.
EVERY_TYPE = (
    b"\x01tt\x01\x01bb\xff\x01BB\xff\x01ss\xff\xfe\x01uu\xff\xfe\x01II\xff\xff\xff\xfd\x01ii\xff\xff\xff\xfd"
    b"\x01ll\xff\xff\xff\xff\xff\xff\xff\xfc\x01LL\xff\xff\xff\xff\xff\xff\xff\xfc\x01ff\x3f\xc0\x00\x00"
    b"\x01dd\x3f\xf8\x00\x00\x00\x00\x00\x00\x01DD\x02\x00\x00\x00\x96\x01TT\x00\x00\x00\x00\x00\x00\x00\x07\x01VV"
    b"\x01SS\x00\x00\x00\x02h\xff\x01xx\x00\x00\x00\x01\x00\x01AA\x00\x00\x00\x03b\x01V\x01FF\x00\x00\x00\x04\x01ab\x02"
)


def only_headers(table):
    return b"\x20\x00" + with_length(table)


def publish_frame(channel=1, key="orders", **flags):
    return method_frame(channel, BasicPublish("shop", key, **flags))


def header_frame(channel, body_size, properties=NO_PROPERTIES, class_id=60):
    return frame(2, channel, struct.pack(">HHQ", class_id, 0, body_size) + properties)


def body_frame(channel, body):
    return frame(3, channel, body)


def publish(body=b"hello", properties=NO_PROPERTIES, channel=1, key="orders", chunk=4088, **flags):
    bodies = [body_frame(channel, body[at : at + chunk]) for at in range(0, len(body), chunk)]
    return b"".join([publish_frame(channel, key, **flags), header_frame(channel, len(body), properties), *bodies])


class Recorder:
    """`calls` are as the reader made them. `events` has one item per command, so it does not depend on batching."""

    def __init__(self, max_message_bytes=100_000):
        self.reader = FrameReader(self, max_message_bytes, channel_max=2047)
        self.calls = []
        self.events = []

    def method_received(self, channel, method):
        self.calls.append((channel, method))
        self.events.append(("method", channel, method_frame(channel, method)))  # As bytes, NaN equals itself.

    def published(self, channel, bursts):
        self.calls.append((channel, bursts))
        for burst in bursts:
            assert burst.messages.parts
            assert burst.messages.size == sum(map(len, burst.messages.parts))
            assert {type(part) for part in burst.messages.parts} == {bytes}
            target = (burst.exchange, burst.routing_key, burst.mandatory, burst.immediate)
            for at in range(0, len(burst.messages.parts), 3):
                self.events.append(("message", channel, target, burst.traits, *burst.messages.parts[at : at + 3]))

    def acked(self, channel, first_tag, last_tag):
        self.calls.append((channel, first_tag, last_tag))
        self.events += [("ack", channel, tag) for tag in range(first_tag, last_tag + 1)]

    def channel_failed(self, channel, error):
        self.calls.append((channel, error))
        self.events.append(("refused", channel, error.code, error.detail))

    def feed(self, data, cuts=()):
        try:
            for start, end in pairwise([0, *sorted(cuts), len(data)]):
                self.reader.feed(data[start:end])
        except BrokerError as error:
            self.events.append(("error", AmqpError.of(error).code, error.detail))
        return self

    @property
    def bodies(self):
        return [event[-1] for event in self.events if event[0] == "message"]
