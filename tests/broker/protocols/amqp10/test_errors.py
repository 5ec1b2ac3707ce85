"""Bad input gets the error that AMQP 1.0 has for it, and costs its sender no more than it must."""

import random

import pytest

from leveret.broker.message.amqp10 import encoding as e
from leveret.broker.protocols.amqp10.codec import performatives as p
from leveret.broker.protocols.amqp10.codec import writer as w
from tests.broker.management.client import Api, path
from tests.broker.protocols.amqp10.wire_client import body_of, data
from tests.support import QUORUM, connect


def addressed(to, body=b"", user=None):
    return e.composite(0x73, e.NOTHING, e.binary(user) if user else e.NOTHING, e.string(to)) + data(body)


def bodies(channel, name):
    return list(iter(lambda: channel.basic_get(name, auto_ack=True)[2], None))


@pytest.mark.parametrize(
    ("address", "is_receiver", "condition"),
    [
        ("/queues/none", True, "not-found"),
        ("/queues/none", False, "not-found"),
        ("/exchanges/none/key", False, "not-found"),
        ("/exchanges/amq.direct/key", True, "invalid-field"),
        ("/exchanges//key", False, "invalid-field"),
        ("/queues/" + "q" * 256, False, "invalid-field"),
        ("orders", False, "invalid-field"),
    ],
)
def test_a_refused_link_leaves_the_session_usable(wire, address, is_receiver, condition):
    assert wire.attach(0, address, is_receiver)[5 if is_receiver else 6] is None
    assert wire.error(p.DETACH)[0] == f"amqp:{condition}"
    wire.send(p.DETACH, e.uint(0), e.boolean(True))
    wire.attach(0, "/exchanges/amq.direct/nowhere", is_receiver=False)
    wire.publish(0, data(b""))
    assert wire.outcomes(1) == [p.RELEASED]


@pytest.mark.parametrize(
    ("bad", "condition"),
    [
        (b"\x00Sp\x45", "decode-error"),
        (addressed("", user=b"somebody"), "precondition-failed"),
        (data(bytes(17 << 20)), "link:message-size-exceeded"),
    ],
    ids=["no body", "false user", "too large"],
)
def test_a_bad_message_ends_its_link_after_those_before_it(wire, channel, declare, name, bad, condition):
    wire.attach(0, declare(), is_receiver=False)
    wire.publish(0, data(b"before"), bad, data(b"after"))
    assert wire.error(p.DETACH)[0] == f"amqp:{condition}"
    assert wire.outcomes(1) == [p.ACCEPTED]
    assert bodies(channel, name) == [b"before"]


def test_each_message_on_an_anonymous_link_has_its_own_outcome(wire, channel, declare, name):
    address, full = declare(), declare(QUORUM | {"x-max-length": 0, "x-overflow": "reject-publish"}, ".full")
    wire.attach(0, None, is_receiver=False)
    targets = [address, "/exchanges/none", "/queues/none", "nonsense", full, address]
    wire.publish(0, data(b""), *(addressed(to, b"%d" % number) for number, to in enumerate(targets)))
    assert wire.outcomes(7) == [p.REJECTED, p.ACCEPTED, p.REJECTED, p.RELEASED, p.REJECTED, p.REJECTED, p.ACCEPTED]
    assert bodies(channel, name) == [b"0", b"5"]


def test_an_aborted_delivery_is_dropped_and_links_may_interleave(wire, channel, declare, name):
    for handle in (0, 1):
        wire.attach(handle, declare(), is_receiver=False)
    yes, no, message = e.boolean(True), e.boolean(False), data(b"whole")
    wire.send(p.TRANSFER, e.uint(0), e.uint(0), e.binary(b"a"), e.uint(0), no, yes, payload=message[:4])
    wire.send(p.TRANSFER, e.uint(1), e.uint(1), e.binary(b"b"), e.uint(0), no, yes, payload=message[:4])
    wire.send(p.TRANSFER, e.uint(0), *[e.NOTHING] * 8, yes)
    wire.send(p.TRANSFER, e.uint(1), payload=message[4:])
    assert wire.expect(p.DISPOSITION)[0][1:3] == [1, 1]
    assert bodies(channel, name) == [b"whole"]


def test_deleting_a_queue_detaches_its_links(wire, channel, declare, name):
    wire.attach(0, declare(), is_receiver=True)
    wire.attach(1, declare(), is_receiver=False)
    channel.queue_delete(name)
    assert wire.error(p.DETACH)[0] == "amqp:resource-deleted"
    wire.publish(1, data(b""))
    assert wire.outcomes(1) == [p.RELEASED]
    assert wire.error(p.DETACH)[0] == "amqp:resource-deleted"


@pytest.mark.parametrize(
    ("frame", "ended", "condition"),
    [
        (w.frame(0, p.DETACH, e.uint(7)), p.END, "session:unattached-handle"),
        (w.frame(0, p.ATTACH, e.string("again"), e.uint(0), e.boolean(True)), p.END, "session:handle-in-use"),
        (w.frame(5, p.DETACH, e.uint(0)), p.CLOSE, "illegal-state"),
        (w.frame(0, p.FLOW, e.string("text")), p.CLOSE, "decode-error"),
        (b"\x7f\0\0\0\2\0\0\0", p.CLOSE, "connection:framing-error"),
    ],
)
def test_a_bad_frame_loses_no_delivery(wire, channel, declare, name, frame, ended, condition):
    wire.attach(0, declare(), is_receiver=True)
    channel.basic_publish("", name, b"held")
    wire.flow(0, 0, 1)
    assert body_of(wire.receive()) == b"held"
    wire.socket.sendall(frame)
    assert wire.error(ended)[0] == f"amqp:{condition}"
    assert next(channel.consume(name, inactivity_timeout=30))[2] == b"held"


def test_logins_vhosts_and_permissions(shared_cluster, dial, declare, name):
    node, api = shared_cluster[0], Api(shared_cluster[0])
    assert dial(node).open(b"\0guest\0wrong").expect(p.SASL_OUTCOME)[0][0] == 1
    assert dial(node).open(vhost="none").error(p.CLOSE)[0] == "amqp:not-allowed"
    without_sasl = dial(node)
    without_sasl.socket.sendall(w.AMQP_HEADER)
    assert without_sasl.socket.recv(100) == w.SASL_HEADER

    address = declare()
    api.put(path("users", name), {"password": "secret", "tags": ""})
    api.put(path("permissions", "/", name), {"configure": "", "write": "", "read": ".*"})
    wire = dial(node).open(f"\0{name}\0secret".encode())
    wire.attach(0, address, is_receiver=False)
    assert wire.error(p.DETACH)[0] == "amqp:unauthorized-access"
    assert wire.attach(1, address, is_receiver=True)[5]
    api.put(path("permissions", "/", name), {"configure": "", "write": "", "read": ""})
    assert wire.error(p.DETACH)[0] == "amqp:unauthorized-access"
    api.delete(path("users", name))
    assert wire.error(p.CLOSE)[0] == "amqp:connection:forced"


def test_publishing_waits_for_feature_level_2_and_consuming_does_not(start_cluster, dial):
    (node,) = start_cluster(1, options=["--max-feature-level", "1"]).nodes
    with connect(node) as connection:
        channel = connection.channel()
        channel.queue_declare("orders", durable=True)
        channel.basic_publish("", "orders", b"paid")
    wire = dial(node).open()
    wire.attach(0, "/queues/orders", is_receiver=False)
    assert "needs feature level 2" in wire.error(p.DETACH)[1]
    wire.attach(1, "/queues/orders", is_receiver=True)
    wire.flow(1, 0, 1)
    assert body_of(wire.receive()) == b"paid"


def test_damaged_conversations_cause_no_internal_error(shared_cluster, dial, declare):
    address, node = e.string(declare()), shared_cluster[1]
    yes, no, zero, one, many = e.boolean(True), e.boolean(False), e.uint(0), e.uint(1), e.uint(99)
    termini = e.composite(p.SOURCE, address), e.composite(p.TARGET, address)
    node_termini = e.composite(p.SOURCE, e.string("/management")), e.composite(p.TARGET, e.string("/management"))
    request = e.composite(0x73, one, e.NOTHING, address, e.string("GET")) + e.described(0x77, e.NOTHING)
    modified = e.composite(p.MODIFIED, yes, no, e.symbol_map({"x-a": one}))
    frames = [
        w.frame(0, p.ATTACH, e.string("in"), zero, no, e.NOTHING, e.NOTHING, *termini),
        w.frame(0, p.ATTACH, e.string("out"), one, yes, e.NOTHING, e.NOTHING, *termini),
        w.frame(0, p.ATTACH, e.string("pair"), e.uint(2), no, e.NOTHING, e.NOTHING, *node_termini),
        w.frame(0, p.ATTACH, e.string("pair"), e.uint(3), yes, e.NOTHING, e.NOTHING, *node_termini),
        w.frame(0, p.FLOW, zero, many, zero, many, one, zero, many, e.NOTHING, yes),
        w.transfer_frames(0, 45, 0, 0, False, [addressed("/queues/q", b"body")] * 2)[0],
        w.transfer_frames(0, 512, 2, 2, False, [request])[0],
        w.disposition_frame(0, True, 0, 1, modified),
        w.frame(0, p.DETACH, one, yes),
        w.frame(0, p.END),
    ]
    for seed in range(150):
        chance, wire = random.Random(seed), dial(node).open()
        said = [chance.choice(frames) if chance.random() < 0.1 else frame for frame in frames]
        conversation = bytearray(b"".join(said))
        for _ in range(chance.randrange(3)):
            conversation[chance.randrange(len(conversation))] = chance.choice((0, 0x40, 0x41, chance.randrange(256)))
        wire.expect(p.BEGIN)
        wire.socket.sendall(conversation + w.frame(0, p.CLOSE))
        wire.socket.shutdown(1)
        while wire.read():
            pass
    assert "Traceback" not in node.log, node.log[-3000:]


def test_annotations_outlive_a_restart_and_a_bad_one_loses_nothing(start_cluster, dial):
    (node,) = start_cluster(1).nodes
    with connect(node) as connection:
        channel = connection.channel()
        channel.queue_declare("orders", durable=True, arguments=QUORUM)
        channel.basic_publish("", "orders", b"paid")
    wire = dial(node).open()
    wire.attach(0, "/queues/orders", is_receiver=True)
    wire.flow(0, 0, 2)
    for number, key in enumerate(("x-problem", "problem")):
        wire.receive()
        wire.settle(
            number, number, e.composite(p.MODIFIED, e.NOTHING, e.NOTHING, e.symbol_map({key: e.string("busy")}))
        )
    assert "must start with 'x-'" in wire.error(p.END)[1]
    node.restart()
    with connect(node) as connection:
        _, properties, body = connection.channel().basic_get("orders")
    assert (body, properties.headers["x-problem"], "problem" in properties.headers) == (b"paid", "busy", False)


@pytest.mark.slow
def test_only_a_silent_client_runs_out_of_time_for_its_handshake(wire, dial, shared_cluster):
    assert dial(shared_cluster[1]).socket.recv(1) == b""
    wire.attach(0, "/exchanges/amq.direct/nowhere", is_receiver=False)
    wire.publish(0, data(b""))
    assert len(wire.outcomes(1)) == 1
