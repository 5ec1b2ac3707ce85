"""Link credit, drain and the session's window, frame by frame."""

import pytest

from leveret.broker.message.amqp10 import encoding as e
from leveret.broker.protocols.amqp10.codec import performatives as p
from leveret.broker.protocols.amqp10.codec.writer import EMPTY_FRAME
from leveret.broker.protocols.amqp10.incoming import PUBLISHING_CREDIT
from tests.broker.protocols.amqp10.wire_client import body_of, data
from tests.support import CLASSIC, QUORUM, STREAM, connect, wait_until


def fill(wire, address, count, size=0):
    wire.attach(9, address, is_receiver=False)
    wire.publish(9, *(data(b"%d" % number + bytes(size)) for number in range(count)))
    assert wire.outcomes(count) == [p.ACCEPTED] * count


def ready(channel, name):
    return channel.queue_declare(name, passive=True).method.message_count


@pytest.mark.parametrize("mode", [p.UNSETTLED, p.SETTLED])
def test_a_link_takes_no_more_from_the_queue_than_its_credit_even_after_settling(wire, channel, declare, name, mode):
    fill(wire, declare(), 6)
    wire.attach(0, f"/queues/{name}", is_receiver=True, mode=mode)
    wire.flow(0, 0, 3)
    assert [body_of(wire.receive()) for _ in range(3)] == [b"0", b"1", b"2"]
    wire.settle(0, 2)
    wire.publish(9, data(b"6"))  # Its answer follows the settlement through the queue.
    wire.outcomes(1)
    assert ready(channel, name) == 4
    wire.flow(0, 3, 1)
    assert body_of(wire.receive()) == b"3"
    assert ready(channel, name) == 3


@pytest.mark.parametrize("kind", [CLASSIC, QUORUM, STREAM], ids=["classic", "quorum", "stream"])
def test_draining_delivers_what_there_is_and_then_gives_up_the_credit(wire, declare, kind):
    address = declare(kind)
    wire.attach(0, address, is_receiver=True)
    wire.flow(0, 0, 5, drain=True)
    assert wire.link_state(0) == (5, 0)
    fill(wire, address, 3)
    wire.flow(0, 5, 10, drain=True)
    assert wire.link_state(0) == (15, 0)
    assert wire.frames_received == 3


def test_a_drain_outlasts_what_one_entry_deals_and_credit_is_renewed(wire, declare):
    address, count = declare(), 2 * PUBLISHING_CREDIT + 5
    fill(wire, address, count)
    delivered, credit = wire.link_state(9)
    while delivered + credit <= count:
        delivered, credit = wire.link_state(9)
    wire.attach(0, address, is_receiver=True)
    wire.flow(0, 0, 100_000, drain=True)
    assert wire.link_state(0) == (100_000, 0)
    assert wire.frames_received == count


def test_a_closed_window_holds_frames_and_what_follows_them(shared_cluster, dial, wire, channel, declare, name):
    address = declare()
    fill(wire, address, 3, size=2000)
    slow = dial(shared_cluster[2]).open(frame_max=512, window=2)
    slow.attach(0, address, is_receiver=True)
    slow.flow(0, 0, 1, window=2)
    pieces = [slow.expect(p.TRANSFER)[1] for _ in range(2)]
    slow.send(p.DETACH, e.uint(0), e.boolean(True))
    wait_until(lambda: ready(channel, name) == 3)
    slow.flow(window=0, echo=True)
    slow.expect(p.FLOW)
    assert slow.frames_received == 2
    slow.flow()
    while (frame := slow.read())[0] == p.TRANSFER:
        pieces.append(frame[2])
    assert frame[0] == p.DETACH
    assert max(map(len, pieces)) < 512
    assert body_of(b"".join(pieces)) == b"0" + bytes(2000)


def test_credit_that_is_taken_back_frees_messages_for_others(shared_cluster, dial, wire, channel, declare, name):
    address = declare()
    fill(wire, address, 5)
    stalled = dial(shared_cluster[2]).open(window=0)
    stalled.attach(0, address, is_receiver=True)
    stalled.flow(0, 0, 5, window=0)
    wait_until(lambda: ready(channel, name) == 0)
    stalled.flow(0, 0, 1, window=0)
    wait_until(lambda: ready(channel, name) == 4)
    method, _, body = channel.basic_get(name)
    assert (body, method.redelivered) == (b"1", False)
    stalled.flow()
    assert body_of(stalled.receive()) == b"0"


def test_a_message_too_large_for_a_link_stays_in_its_queue(wire, channel, declare, name):
    address = declare()
    for body in (b"small", bytes(1000)):
        channel.basic_publish("", name, body)
    wire.attach(0, address, is_receiver=True, mode=p.SETTLED, max_size=500)
    wire.flow(0, 0, 5)
    assert body_of(wire.receive()) == b"small"
    assert wire.error(p.DETACH)[0] == "amqp:link:message-size-exceeded"
    wire.attach(1, address, is_receiver=True)
    wire.flow(1, 0, 5)
    fields, message = wire.expect(p.TRANSFER)
    assert (fields[1], body_of(message)) == (1, bytes(1000))


def test_an_alarm_closes_the_window_and_consumers_go_on(start_cluster, dial):
    (node,) = start_cluster(1).nodes
    wire = dial(node).open()
    with connect(node) as connection:
        connection.channel().queue_declare("orders", durable=True)
    fill(wire, "/queues/orders", 1)
    node.options += ["--disk-free-limit", "1000000GB"]
    node.restart()
    wire = dial(node).open()
    while wire.expect(p.FLOW)[0][1]:
        pass
    wire.attach(0, "/queues/orders", is_receiver=True)
    wire.flow(0, 0, 1)
    assert body_of(wire.receive()) == b"0"
    wire.settle(0, 0)
    wire.send(p.CLOSE)
    wire.expect(p.CLOSE)
    with connect(node) as connection:
        assert ready(connection.channel(), "orders") == 0


def test_an_idle_client_with_a_short_timeout_is_kept_alive(shared_cluster, dial):
    wire = dial(shared_cluster[0]).open(idle_timeout_ms=100)
    wire.expect(p.BEGIN)
    assert wire.read_bytes(16) == EMPTY_FRAME * 2
