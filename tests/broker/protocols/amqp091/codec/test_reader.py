import random
import tracemalloc

import pytest

from leveret.broker.message.properties import Properties, encode_properties, encode_route
from leveret.broker.message.traits import Traits
from leveret.broker.protocols.amqp091.codec.errors import AmqpError
from leveret.broker.protocols.amqp091.codec.frames import frame
from leveret.broker.protocols.amqp091.codec.methods import (
    BasicAck,
    BasicGet,
    BasicPublish,
    ChannelCloseOk,
    TxCommit,
    method_frame,
)
from leveret.broker.protocols.amqp091.codec.writer import HEARTBEAT_FRAME, ack_frame
from tests.broker.protocols.amqp091.codec.fuzz import MAX_MESSAGE_BYTES, some_commands
from tests.broker.protocols.amqp091.codec.wire import (
    NO_PROPERTIES,
    Recorder,
    body_frame,
    header_frame,
    publish,
    publish_frame,
)

COMMIT = method_frame(1, TxCommit())
MIB = 1 << 20


def test_a_publish_arrives_as_the_bytes_that_were_sent():
    properties = encode_properties(Properties(delivery_mode=2, priority=5, expiration="soon", user_id="ann"))
    parts = [encode_route("shop", "orders"), properties, b"hello"]
    traits = Traits(True, 5, "soon", "ann", wants_direct_reply=False, has_copies=False)
    [(channel, [burst])] = Recorder().feed(publish(properties=properties, mandatory=True)).calls
    assert (channel, burst.exchange, burst.routing_key, burst.traits) == (1, "shop", "orders", traits)
    assert (burst.mandatory, burst.immediate) == (True, False)
    assert (burst.messages.parts, burst.messages.size) == (parts, len(b"".join(parts)))


def test_a_burst_ends_where_the_method_or_the_traits_change():
    named, urgent = encode_properties(Properties(message_id="m")), encode_properties(Properties(priority=9))
    data = publish(b"a") + publish(b"", named) + HEARTBEAT_FRAME + publish(b"ccc", chunk=1) + publish(b"d", urgent)
    data += publish(b"e", urgent, key="other") + publish(b"f", urgent, key="other", immediate=True)
    [(_, bursts)] = Recorder().feed(data).calls
    assert [burst.messages.parts[2::3] for burst in bursts] == [[b"a", b"", b"ccc"], [b"d"], [b"e"], [b"f"]]
    assert [burst.immediate for burst in bursts] == [False, False, False, True]


def test_commands_arrive_in_wire_order():
    data = publish() + publish(channel=2) + ack_frame(1, 1, False) + publish() + COMMIT + publish()
    assert [event[:2] for event in Recorder().feed(data).events] == [
        *(("message", 1), ("message", 2), ("ack", 1), ("message", 1), ("method", 1), ("message", 1))
    ]


def test_a_method_that_comes_again_is_handed_over_again_on_its_own_channel():
    sent = [(1, BasicGet("a")), (1, BasicGet("a")), (2, BasicGet("a")), (2, BasicGet("b")), (1, BasicGet("a"))]
    assert Recorder().feed(b"".join(method_frame(*each) for each in sent)).calls == sent


def test_single_acks_with_consecutive_tags_form_a_run():
    acks = [(1, 255, False), (1, 256, False), (1, 257, False), (1, 259, False), (2, 260, False), (2, 261, True)]
    calls = Recorder().feed(b"".join(ack_frame(*ack) for ack in acks)).calls
    assert calls == [(1, 255, 257), (1, 259, 259), (2, 260, 260), (2, BasicAck(261, multiple=True))]


def test_on_channel_zero_publishes_and_acks_are_plain_methods():
    calls = Recorder().feed(publish_frame(0) + ack_frame(0, 1, False)).calls
    assert calls == [(0, BasicPublish("shop", "orders")), (0, BasicAck(1))]


@pytest.mark.parametrize("seed", range(6))
def test_the_events_are_the_same_wherever_tcp_splits_the_bytes(seed):
    rng = random.Random(seed)
    data = b"".join(some_commands(rng) for _ in range(4))
    expected = Recorder(MAX_MESSAGE_BYTES).feed(data).events
    assert expected[-1][0] != "error"
    for cuts in [range(len(data)), *([cut] for cut in range(len(data)))]:
        assert Recorder(MAX_MESSAGE_BYTES).feed(data, cuts).events == expected


def test_the_content_of_channels_may_interleave():
    data = publish_frame(1) + publish_frame(2) + header_frame(2, 2) + header_frame(1, 2) + body_frame(1, b"a")
    data += body_frame(2, b"x") + HEARTBEAT_FRAME + publish(b"m", channel=3) + body_frame(2, b"y") + body_frame(1, b"b")
    assert Recorder().feed(data).bodies == [b"m", b"xy", b"ab"]


@pytest.mark.parametrize(
    ("fault", "code", "detail"),
    [
        (b"\x01\0\x01\0\0\x20\x01", 501, "type 1, frame too large"),
        (publish(bytes(8193), chunk=8193), 501, "type 3, frame too large"),
        (publish(properties=encode_properties(Properties(headers={"k": bytes(8192)}))), 501, "type 2, frame too large"),
        (frame(9, 1, b""), 501, "type 9, unknown frame type"),
        (COMMIT[:-1] + b"\0", 501, "type 1, invalid frame end"),
        (publish()[:-1] + b"\0", 501, "type 3, invalid frame end"),
        (ack_frame(1, 1, False)[:-1] + b"\0", 501, "type 1, invalid frame end"),
        (frame(1, 1, publish_frame()[7:-2]), 501, "cannot decode basic.publish"),
        (publish_frame() + frame(2, 1, b"\0\x3c"), 501, "type 2, a content header of only"),
        # One byte short, so that its end byte could pass for the last byte of the body's size.
        (publish_frame() + frame(2, 1, b"\0\x3c" + bytes(9)) + body_frame(1, bytes(0xCE)), 501, "type 2, a content"),
        (publish_frame() + header_frame(1, 1) + body_frame(1, b"ab"), 501, "content body frame exceeds"),
        (publish(properties=b"\x20\0\0\0\0\x03\x01aU"), 502, "malformed field table"),
        (publish(properties=NO_PROPERTIES + b"\0"), 502, "malformed properties"),
        (frame(1, 1, b"\0\x63\0\x01"), 503, "unimplemented method"),
        (frame(8, 1, b""), 505, "type 8"),
        (header_frame(1, 0), 505, "expected method frame"),
        (body_frame(0, b"a"), 505, "expected method frame"),
        (publish_frame() + publish(), 505, "expected content header for class 60"),
        (publish_frame() + header_frame(1, 0, class_id=50), 505, "expected content header for class 60"),
        (publish_frame() + header_frame(1, 1) + ack_frame(1, 1, False), 505, "expected content body"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_ends_the_connection_after_what_came_before_it(fault, code, detail):
    data = publish() + fault
    for cuts in ((), range(len(data))):
        recorder = Recorder().feed(data, cuts).feed(COMMIT)
        message, error = recorder.events
        assert (message[0], error[:2]) == ("message", ("error", code))
        assert error[2].startswith(detail)


def test_a_payload_of_exactly_frame_max_is_tolerated():
    assert Recorder().feed(publish(bytes(8192), chunk=8192)).bodies == [bytes(8192)]


def test_a_message_over_the_limit_is_refused_at_its_header_and_skipped():
    recorder = Recorder(10).feed(publish(bytes(10)) + publish_frame() + header_frame(1, 11))
    assert recorder.events[1:] == [("refused", 1, 406, "message size 11 is larger than configured max size 10")]
    assert recorder.feed(body_frame(1, bytes(11)) + publish(b"next")).bodies == [bytes(10), b"next"]


def test_a_client_may_abandon_a_refused_message():
    data = publish_frame() + header_frame(1, 11) + body_frame(1, b"a") + method_frame(1, ChannelCloseOk())
    assert Recorder(10).feed(data).calls[1:] == [(1, ChannelCloseOk())]


def test_unfinished_messages_are_limited_together():
    def begin(channel):
        return publish_frame(channel) + header_frame(channel, 2 * MIB)

    recorder = Recorder(2 * MIB).feed(begin(1) + begin(2) + publish(b"small", channel=3) + begin(4))
    recorder.feed(body_frame(1, bytes(8192)) * 256 + begin(5))
    assert [event[:2] for event in recorder.events] == [("message", 3), ("refused", 4), ("message", 1)]
    assert recorder.events[1][2] == 311


@pytest.mark.parametrize(("limit", "peak_max"), [(8 * MIB, 10 * MIB), (100, MIB)])
def test_a_large_body_is_held_once_and_a_refused_one_not_at_all(limit, peak_max):
    body = random.Random(0).randbytes(8 * MIB)
    data = publish(body, chunk=131_064)
    recorder = Recorder(limit)
    recorder.reader.frame_max = 131_072
    tracemalloc.start()
    try:
        recorder.feed(data, range(0, len(data), 100_000))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert recorder.bodies == ([body] if limit >= len(body) else [])
    assert peak < peak_max


def test_a_handler_may_raise_frame_max_for_the_very_next_frame():
    class Tuner(Recorder):
        def method_received(self, channel, method):
            self.reader.frame_max = 20_000

    assert Tuner().feed(COMMIT + publish(bytes(10_000), chunk=10_000)).bodies == [bytes(10_000)]


@pytest.mark.parametrize(
    "following",
    [
        *(COMMIT, ack_frame(1, 1, False), publish(channel=2), publish(channel=2, chunk=1), frame(9, 0, b"")),
        publish_frame() + header_frame(1, 2**40),
    ],
    ids=len,
)
def test_nothing_follows_a_stop_from_inside_the_handler(following):
    class Stopper(Recorder):
        def published(self, channel, bursts):
            super().published(channel, bursts)
            self.reader.stop()

    assert [event[0] for event in Stopper().feed(publish() + following + COMMIT).feed(COMMIT).events] == ["message"]


@pytest.mark.parametrize("failure", [IndexError(), AmqpError(504, "closed")], ids=type)
def test_an_exception_from_the_handler_reaches_the_caller(failure):
    class Failing(Recorder):
        def published(self, channel, bursts):
            raise failure

    with pytest.raises(type(failure)):
        Failing().reader.feed(publish() + publish(channel=2))
