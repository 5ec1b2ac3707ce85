from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leveret.broker.message.batch import MessageBatch
from leveret.broker.message.errors import BrokerError
from leveret.broker.message.properties import encode_route
from leveret.broker.protocols.stomp import destinations
from leveret.broker.protocols.stomp.codec import HEAD_BYTES_MAX, Frame, FrameReader, encode_frame
from leveret.broker.protocols.stomp.messages import MessageWriter, properties_from
from tests.fuzzing import cut, mutated

TEXT = st.text("ab:\\\r\n /%é", max_size=8).map(str.encode)
HEADERS = st.dictionaries(TEXT.filter(bool), TEXT, max_size=4)
TRAFFIC = (
    b"\nSEND\r\ndestination:/exchange/a/b%2F\r\npriority:3\r\ncontent-length:3\r\n\r\na\0b\0\r\n"
    b"SUBSCRIBE\nid:\\c\ndestination:/topic/a\nx-stream-offset:timestamp=5\nx-max-length:7\ndurable:true\n\n\0"
    b"SEND\ndestination:q\npersistent:true\ntimestamp:12\nreply-to:r\nown:1\nown:2\n\nbody\0"
)


def read(pieces, body_bytes_max=1000):
    reader, frames = FrameReader(), []
    reader.body_bytes_max, reader.unescapes = body_bytes_max, True
    for piece in pieces:
        reader.feed(piece)
        frames += [(frame.command, frame.headers, frame.body) for frame in iter(reader.next_frame, None)]
    return frames


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.tuples(HEADERS, st.binary(max_size=20)), max_size=4), st.integers())
def test_frames_come_back_as_they_were_written_wherever_they_are_cut(frames, seed):
    wire = b"".join(encode_frame(Frame(b"SEND", *frame), b"1.2") for frame in frames)
    assert read(cut(wire, Random(seed))) == [(b"SEND", *frame) for frame in frames]


def test_line_ends_nuls_and_repeated_headers_are_read_a_byte_at_a_time():
    first, second, third = read(bytes([byte]) for byte in TRAFFIC)
    assert first == (b"SEND", {b"destination": b"/exchange/a/b%2F", b"priority": b"3"}, b"a\0b")
    assert (second[1][b"id"], third[1][b"own"], third[2]) == (b":", b"1", b"body")


def outcome(pieces):
    try:
        frames = read(pieces)
        for _, headers, body in frames:
            destination = destinations.parse_destination(headers.get(b"destination", b""))
            destinations.queue_options(headers, True), destinations.consumer_arguments(headers)
            messages = MessageBatch([encode_route(*destination[:2]), properties_from(headers), body])
            [(_, _, delivered)] = read([MessageWriter(b"1.2", b"s", b"I", True).frames(1, messages, False)])
            assert delivered == body
    except BrokerError:
        return None
    return frames


def test_mutated_traffic_is_refused_or_read_alike_wherever_it_is_cut():
    random, refused = Random(1), 0
    for _ in range(2000):
        wire = mutated(TRAFFIC, random)
        refused += (whole := outcome([wire])) is None
        assert outcome(cut(wire, random)) == whole, wire
    assert 200 < refused < 1800


@pytest.mark.parametrize(
    "pieces",
    [[b"SEND\ncontent-length:1001\n\n"], [b"SEND\n\n", b"x" * 600, b"x" * 600], [b"SEND\n", b"x" * HEAD_BYTES_MAX]],
)
def test_what_is_too_large_is_refused_before_its_end(pieces):
    with pytest.raises(BrokerError, match=r"larger than|within"):
        read(pieces)


def test_a_durable_subscription_has_the_queue_that_rabbitmq_gives_it():
    topic = destinations.parse_destination(b"/topic/mq.d")
    assert destinations.durable_queue_name(topic, b"a") == "stomp-subscription-wSMj-3BTVDnHurozNDZO0g"
