import pika
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pika import frame, spec

from leveret.broker.message.batch import MessageBatch
from leveret.broker.message.properties import Properties, encode_properties, encode_route
from leveret.broker.protocols.amqp091.codec.writer import (
    HEARTBEAT_FRAME,
    PROTOCOL_HEADER,
    ack_frame,
    content_frames,
    deliver_frames,
    get_ok_frame,
    nack_frame,
    publish_frames,
)
from tests.broker.protocols.amqp091.codec.strategies import quick

CHANNEL = 300
FRAME_MAX = 64
CHUNK = FRAME_MAX - 8
BODIES = [bytes(range(size)) for size in (0, 1, CHUNK, CHUNK + 1, 2 * CHUNK, 200)]


def content_by_pika(message_id, body):
    frames = [frame.Header(CHANNEL, len(body), pika.BasicProperties(message_id=message_id))]
    frames += [frame.Body(CHANNEL, body[at : at + CHUNK]) for at in range(0, len(body), CHUNK)]
    return b"".join(each.marshal() for each in frames)


names = st.sampled_from(["", "a", "b", "longer"])


@quick
@given(st.lists(st.tuples(names, names, st.sampled_from(BODIES)), max_size=12), names, st.booleans())
def test_deliveries_are_what_pika_would_write(messages, consumer_tag, redelivered):
    first_tag = 2**32 - 2
    parts, expected = [], b""
    for tag, (key, message_id, body) in enumerate(messages, first_tag):
        parts += [encode_route("shop", key), encode_properties(Properties(message_id=message_id)), body]
        expected += frame.Method(CHANNEL, spec.Basic.Deliver(consumer_tag, tag, redelivered, "shop", key)).marshal()
        expected += content_by_pika(message_id, body)
    assert (
        deliver_frames(CHANNEL, FRAME_MAX, consumer_tag.encode(), first_tag, redelivered, MessageBatch(parts))
        == expected
    )


@pytest.mark.parametrize("body", BODIES, ids=len)
def test_content_is_what_pika_would_write(body):
    properties = encode_properties(Properties(message_id="m"))
    assert content_frames(CHANNEL, FRAME_MAX, properties, body) == content_by_pika("m", body)


@pytest.mark.parametrize("multiple", [False, True])
def test_confirms_are_what_pika_would_write(multiple):
    assert ack_frame(CHANNEL, 7, multiple) == frame.Method(CHANNEL, spec.Basic.Ack(7, multiple)).marshal()
    assert nack_frame(CHANNEL, 7, multiple) == frame.Method(CHANNEL, spec.Basic.Nack(7, multiple, False)).marshal()


def test_the_fixed_frames_are_what_pika_would_write():
    assert (frame.Heartbeat().marshal(), frame.ProtocolHeader().marshal()) == (HEARTBEAT_FRAME, PROTOCOL_HEADER)


@pytest.mark.parametrize("left, shown", [(0, 0), (70_000, 70_000), (2**40, 2**32 - 1)])
@pytest.mark.parametrize("redelivered", [False, True])
def test_a_get_ok_is_what_pika_would_write(redelivered, left, shown):
    expected = frame.Method(CHANNEL, spec.Basic.GetOk(2**40, redelivered, "shop", "key", shown)).marshal()
    assert get_ok_frame(CHANNEL, 2**40, redelivered, encode_route("shop", "key"), left) == expected


@pytest.mark.parametrize("mandatory", [False, True])
def test_publishes_are_what_pika_would_write(mandatory):
    parts, expected = [], b""
    for key, body in zip("aabbca", BODIES, strict=True):
        parts += [encode_route("shop", key), encode_properties(Properties(message_id=key)), body]
        expected += frame.Method(CHANNEL, spec.Basic.Publish(0, "shop", key, mandatory)).marshal()
        expected += content_by_pika(key, body)
    assert publish_frames(CHANNEL, FRAME_MAX, mandatory, MessageBatch(parts)) == expected
