"""Every refusal has RabbitMQ's code, scope and text."""

from dataclasses import replace

import pytest

from leveret.broker.message.properties import Properties, encode_properties
from leveret.broker.message.tables import encode_table, with_length
from leveret.broker.message.traits import DIRECT_REPLY_TO
from leveret.broker.protocols.amqp091.codec import methods as m
from leveret.broker.protocols.amqp091.codec.errors import ReplyCode
from leveret.broker.protocols.amqp091.codec.frames import (
    CONTENT_BODY,
    CONTENT_HEAD,
    CONTENT_HEADER,
    HEARTBEAT,
    METHOD,
    frame,
)
from leveret.broker.protocols.amqp091.codec.writer import PROTOCOL_HEADER, content_frames
from tests.broker.protocols.amqp091.wire_client import CAPABILITIES, WireClient
from tests.support import CLASSIC, QUORUM, STREAM

PUBLISH = m.BasicPublish("", "e-plain")


def q(name):
    return f"queue '{name}' in vhost '/'"


def x(name):
    return f"exchange '{name}' in vhost '/'"


def declare(name, arguments, durable=True, **flags):
    return m.QueueDeclare(name, durable=durable, arguments=arguments, **flags)


def publish(exchange="", raw=None, **properties):
    raw = encode_properties(Properties(**properties)) if raw is None else raw
    return m.method_frame(1, m.BasicPublish(exchange, "nowhere")) + content_frames(1, 131072, raw, b"")


def header(body_size, class_id=60):
    return frame(CONTENT_HEADER, 1, CONTENT_HEAD.pack(class_id, body_size) + b"\0\0")


def nested(levels):
    table = b""
    for _ in range(levels):
        table = b"\1aF" + with_length(table)
    return with_length(table)


def consume(queue, tag="", **options):
    return m.BasicConsume(queue, tag, **options)


REPLIES = consume(DIRECT_REPLY_TO, no_ack=True)
DEFAULT_EXCHANGE = "operation not permitted on the default exchange"
LOCKED = f"cannot obtain exclusive access to locked {q('e-owned')}"

# The code, the start of the detail, and what is sent. The last thing sent is what fails.
REFUSALS = [
    (403, "queue name 'amq.x' contains reserved prefix 'amq.*'", m.QueueDeclare("amq.x")),
    (403, "exchange name 'amq.x' contains reserved prefix 'amq.*'", m.ExchangeDeclare("amq.x", "direct")),
    (403, DEFAULT_EXCHANGE, m.ExchangeDeclare("", "direct")),
    (403, DEFAULT_EXCHANGE, m.ExchangeDeclare("", "direct", passive=True)),
    (403, DEFAULT_EXCHANGE, m.ExchangeDelete("")),
    (403, DEFAULT_EXCHANGE, m.QueueBind("e-plain", "", "k")),
    (403, DEFAULT_EXCHANGE, m.QueueUnbind("e-plain", "", "k")),
    (403, DEFAULT_EXCHANGE, m.ExchangeBind("", "amq.direct", "k")),
    (403, f"deletion of system {x('amq.direct')} not allowed", m.ExchangeDelete("amq.direct")),
    (403, f"cannot publish to internal {x('amq.rabbitmq.trace')}", publish("amq.rabbitmq.trace")),
    (403, f"{q('e-used')} in exclusive use", consume("e-used", exclusive=True)),
    (403, f"{q('e-single')} in exclusive use", consume("e-single", exclusive=True)),
    (403, "cannot bind or unbind to a volatile", m.QueueBind(f"{DIRECT_REPLY_TO}.x", "amq.direct", "k")),
    (404, f"no {q('e-none')}", m.QueueDeclare("e-none", passive=True)),
    (404, f"no {q('e-none')}", consume("e-none")),
    (404, f"no {q('e-none')}", m.BasicGet("e-none")),
    (404, f"no {q('e-none')}", m.QueuePurge("e-none")),
    (404, f"no {q('e-none')}", m.QueueBind("e-none", "amq.direct", "k")),
    (404, f"no {x('e-none')}", m.QueueBind("e-plain", "e-none", "k")),
    (404, f"no {x('e-none')}", m.ExchangeDeclare("e-none", "", passive=True)),
    (404, f"no {x('e-none')}", publish("e-none")),
    (404, "no previously declared queue", m.BasicGet("")),
    (405, LOCKED, m.QueueDeclare("e-owned", passive=True)),
    (405, LOCKED, m.QueueDeclare("e-owned", exclusive=True)),
    (405, LOCKED, consume("e-owned")),
    (405, LOCKED, m.BasicGet("e-owned")),
    (405, LOCKED, m.QueueBind("e-owned", "amq.direct", "k")),
    (405, LOCKED, m.QueuePurge("e-owned")),
    (405, LOCKED, m.QueueDelete("e-owned")),
    (405, f"cannot obtain exclusive access to locked {q('e-plain')}", m.QueueDeclare("e-plain", exclusive=True)),
    (405, f"cannot obtain access to locked {q('e-single')}", m.BasicGet("e-single")),
    (
        406,
        f"inequivalent arg 'durable' for {q('e-plain')}: received 'false' but current is 'true'",
        m.QueueDeclare("e-plain"),
    ),
    (
        406,
        f"inequivalent arg 'x-expires' for {q('e-plain')}: received the value '5' of type",
        declare("e-plain", {"x-expires": 5}),
    ),
    (
        406,
        f"inequivalent arg 'x-queue-type' for {q('e-single')}: received none",
        declare("e-single", {"x-single-active-consumer": True}),
    ),
    (406, f"inequivalent arg 'type' for {x('e-bound')}: received 'topic'", m.ExchangeDeclare("e-bound", "topic")),
    (406, f"invalid arg 'x-expires' for {q('e-new')}: ", declare("e-new", {"x-expires": 0})),
    (
        406,
        f"invalid arg 'x-max-age' for {q('e-new')} of queue type rabbit_quorum_queue",
        declare("e-new", QUORUM | {"x-max-age": "1h"}),
    ),
    (406, f"invalid arg 'x-stream-offset' for {q('e-plain')}", consume("e-plain", arguments={"x-stream-offset": 0})),
    (
        406,
        f"invalid type 'bool' for arg 'alternate-exchange' in {x('e-new')}",
        m.ExchangeDeclare("e-new", "direct", arguments={"alternate-exchange": True}),
    ),
    (
        406,
        f"invalid type 'bool' for arg 'x-dead-letter-exchange' in {q('e-new')}",
        declare("e-new", {"x-dead-letter-exchange": True}),
    ),
    (
        406,
        f"invalid property 'auto-delete' for {q('e-new')}",
        declare("e-new", QUORUM, auto_delete=True, exclusive=True),
    ),
    (406, f"invalid property 'exclusive-owner' for {q('e-new')}", declare("e-new", QUORUM, exclusive=True)),
    (406, f"invalid property 'non-durable' for {q('e-new')}", declare("e-new", STREAM, durable=False)),
    (406, "Cannot declare a server-named queue for type", declare("", QUORUM)),
    (406, f"{q('e-used')} in use", m.QueueDelete("e-used", if_unused=True)),
    (406, f"{q('e-plain')} not empty", m.QueueDelete("e-plain", if_empty=True)),
    (406, f"{x('e-bound')} in use", m.ExchangeDelete("e-bound", if_unused=True)),
    (406, "unknown exchange type 't'", m.ExchangeDeclare("e-new", "t")),
    (406, "Invalid x-match field value", m.QueueBind("e-plain", "amq.match", "", arguments={"x-match": "most"})),
    (406, "The binding key must be an integer", m.QueueBind("e-plain", "e-hash", "heavy")),
    (406, "unknown delivery tag 1", m.BasicAck(1)),
    (406, "unknown delivery tag 0", m.BasicAck(0)),
    (406, f"unknown delivery tag {2**64 - 1}", m.BasicNack(2**64 - 1, multiple=True)),
    (406, "unknown delivery tag 7", m.BasicReject(7, True)),
    (406, f"message size {2**64 - 1} is larger than configured max size 16777216", PUBLISH, header(2**64 - 1)),
    (406, "message size 16777217 is larger than configured max size 16777216", PUBLISH, header(2**24 + 1)),
    (
        406,
        "message properties of 127013 bytes are larger than the limit of 126976",
        publish(headers={"a": "x" * 127000}),
    ),
    (406, "invalid expiration 'soon'", publish(expiration="soon")),
    (406, "invalid expiration '315360000001'", publish(expiration="315360000001")),
    (406, "user_id property set to 'a' but authenticated user was 'guest'", publish(user_id="a")),
    (406, "invalid message:", publish(headers={"CC": "one"})),
    (406, "invalid message:", publish(headers={"BCC": 1})),
    (406, "cannot switch from confirm to tx mode", m.ConfirmSelect(), m.TxSelect()),
    (406, "cannot switch from tx to confirm mode", m.TxSelect(), m.ConfirmSelect()),
    (406, "channel is not transactional", m.TxCommit()),
    (406, "channel is not transactional", m.TxRollback()),
    (406, "partial tx completion", m.TxSelect(), publish(headers={"CC": ["e-full"]}), m.TxCommit()),
    (406, "fast reply consumer does not exist", publish(reply_to=DIRECT_REPLY_TO)),
    (406, "reply consumer cannot acknowledge", consume(DIRECT_REPLY_TO)),
    (406, "reply consumer already set", REPLIES, REPLIES),
    (406, "consumer prefetch count is not set for", consume("e-stream")),
    (501, "type 3, frame too large", b"\3\0\1\xff\xff\xff\xff"),
    (501, "type 8, invalid frame end marker", frame(HEARTBEAT, 0, b"")[:-1] + b"\0"),
    (501, "type 9, ", frame(9, 0, b"")),
    (501, "content body frame exceeds remaining content size", PUBLISH, header(1), frame(CONTENT_BODY, 1, b"ab")),
    (501, "", frame(METHOD, 1, b"")),
    (501, "", frame(METHOD, 1, m.QueueDeclare.wire_id + b"\0\0\xff")),
    (502, "malformed properties", publish(raw=b"\x80\0\5ab")),
    (502, "malformed field table: unknown field type", publish(raw=b"\x20\0" + with_length(b"\1aU\0\0"))),
    (502, "malformed field table: nested more than 64", publish(raw=b"\x20\0" + nested(10_000))),
    (
        502,
        "malformed field table: nested more than 64",
        frame(METHOD, 1, m.QueueDeclare.wire_id + bytes(4) + nested(10_000)),
    ),
    (503, "unimplemented method", m.BasicGetEmpty()),
    (504, "expected 'channel.open'", m.method_frame(2, m.TxSelect())),
    (504, "second 'channel.open' seen", m.ChannelOpen()),
    (504, "unexpected method in connection state", m.method_frame(0, m.ConnectionOpen("/"))),
    (505, "expected method frame", header(0)),
    (505, "expected content header for class 60", PUBLISH, m.method_frame(1, m.TxSelect())),
    (505, "expected content header for class 60", PUBLISH, header(0, class_id=50)),
    (505, "expected content body", PUBLISH, header(1), header(1)),
    (505, "type 8, ", frame(HEARTBEAT, 1, b"")),
    (530, "attempt to reuse consumer tag 't'", consume("e-used", "t"), consume("e-used", "t")),
    (540, "prefetch_size!=0", m.BasicQos(1, 0)),
    (540, "active=false", m.ChannelFlow(False)),
    (540, "basic.get not supported by stream queues", m.BasicGet("e-stream")),
    (540, "queue.purge not supported by stream queues", m.QueuePurge("e-stream")),
    (540, "automatic acknowledgement not supported by stream", m.BasicQos(0, 1), consume("e-stream", no_ack=True)),
]


@pytest.fixture(scope="module")
def bystander(shared_cluster):
    client = WireClient(shared_cluster[0]).open()
    client.fill(client.declare("e-plain"), 1)
    client.consume(client.declare("e-used", QUORUM))
    client.declare("e-owned", exclusive=True)
    client.declare("e-single", QUORUM, {"x-single-active-consumer": True})
    client.declare("e-full", CLASSIC, {"x-max-length": 0, "x-overflow": "reject-publish"})
    client.declare("e-stream", STREAM)
    client.call(m.ExchangeDeclare("e-hash", "x-consistent-hash"))
    client.call(m.ExchangeDeclare("e-bound", "direct"))
    client.call(m.QueueBind("e-plain", "e-bound", ""))
    yield client
    client.close()


def assert_closes(closing, kind, code, detail):
    assert (type(closing), closing.reply_code) == (kind, code), closing
    assert closing.reply_text.startswith(f"{ReplyCode(code).name} - {detail}"), closing


@pytest.mark.parametrize("row", REFUSALS, ids=[f"{row[0]} {row[1][:40]}" for row in REFUSALS])
def test_a_refusal_has_its_code_scope_and_text_and_hurts_nobody_else(bystander, there, row):
    code, detail, *sent = row
    there.write(*sent)
    closing = there.closing()
    assert_closes(closing, m.ChannelClose if code < 500 else m.ConnectionClose, code, detail)
    if isinstance(sent[-1], m.Method) or code < 500:
        cause = sent[-1] if isinstance(sent[-1], m.Method) else PUBLISH
        assert (closing.failed_class_id, closing.failed_method_id) == (cause.class_id, cause.method_id)
    if code < 500:
        there.write(m.QueuePurge("e-plain"))  # Ignored, like all but the answer.
        there.reopen()
    else:
        there.send(m.ConnectionCloseOk(), 0)
        assert there.read_to_end() == b""
    assert bystander.ready("e-plain") == 1


def test_an_overdue_get_closes_its_channel(here, name):
    here.fill(here.declare(name, {"x-consumer-timeout": 1}), 1)
    here.get(name, no_ack=False)
    assert_closes(here.closing(), m.ChannelClose, 406, "delivery acknowledgement on channel 1 timed out")
    here.reopen()
    assert here.ready(name) == 1


def test_a_long_text_is_cut_between_characters(here):
    here.send(m.QueueDeclare("é" * 127, passive=True))
    assert here.closing().reply_text == "NOT_FOUND - no queue '" + "é" * 116


LOGIN = m.ConnectionStartOk({"capabilities": CAPABILITIES}, "PLAIN", b"\0guest\0guest", "en_US")
TUNING = m.ConnectionTuneOk(channel_max=1, frame_max=4096, heartbeat=0)
HANDSHAKES = [
    (403, "Login was refused using authentication mechanism PLAIN.", replace(LOGIN, response=b"\0guest\0wrong")),
    (403, "Login was refused using authentication mechanism PLAIN.", replace(LOGIN, response=b"\0\xff\0")),
    (502, "malformed response", replace(LOGIN, response=b"guest")),
    (503, "unknown authentication mechanism", replace(LOGIN, mechanism="OTHER")),
    (504, "unexpected method in connection state", m.ConnectionOpen("/")),
    (530, "negotiated frame_max = 4095 is lower than the minimum", LOGIN, replace(TUNING, frame_max=4095)),
    (530, "negotiated frame_max = 131073 is higher than the maximum", LOGIN, replace(TUNING, frame_max=131073)),
    (530, "negotiated channel_max = 0 (no limit) is higher than the maximum", LOGIN, replace(TUNING, channel_max=0)),
    (530, "vhost v not found", LOGIN, TUNING, m.ConnectionOpen("v")),
]


@pytest.mark.parametrize("row", HANDSHAKES, ids=[row[1][:40] for row in HANDSHAKES])
def test_a_handshake_is_refused(shared_cluster, dial, row):
    code, detail, *sent = row
    client = dial(shared_cluster[0])
    client.write(PROTOCOL_HEADER, *(m.method_frame(0, method) for method in sent))
    assert_closes(client.closing(), m.ConnectionClose, code, detail)


@pytest.mark.parametrize(
    ("mechanism", "response"), [("AMQPLAIN", encode_table({"LOGIN": "guest", "PASSWORD": "guest"})), ("ANONYMOUS", b"")]
)
def test_the_other_mechanisms_log_in(shared_cluster, dial, mechanism, response):
    client = dial(shared_cluster[0])
    assert mechanism in client.greet().mechanisms.split()
    assert client.call(replace(LOGIN, mechanism=mechanism, response=response), 0) == m.ConnectionTune(2047, 131072, 60)


def test_another_protocol_is_told_which_one_is_spoken(shared_cluster, dial):
    client = dial(shared_cluster[0])
    client.write(b"GET / HTTP/1.1\r\n\r\n")
    assert client.read_to_end() == PROTOCOL_HEADER


def test_channel_max_limits_the_count_and_not_the_number(shared_cluster, dial):
    client = dial(shared_cluster[0]).open(channel_max=2)
    assert client.call(m.ChannelOpen(), 65535) == m.ChannelOpenOk()
    client.send(m.ChannelOpen(), 2)
    assert_closes(client.closing(), m.ConnectionClose, 530, "number of channels opened")
