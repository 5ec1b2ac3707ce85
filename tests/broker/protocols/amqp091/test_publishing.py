import struct

import pytest

from leveret.broker.message.tables import with_length
from leveret.broker.message.traits import DIRECT_REPLY_TO
from leveret.broker.protocols.amqp091.codec import methods as m
from tests.broker.protocols.amqp091.wire_client import Closed, Message, numbers
from tests.support import wait_until

ONE_AT_MOST = {"x-max-length": 1, "x-overflow": "reject-publish"}


def outcomes(client, count):
    """Whether each of the first publishes was acked. No tag may be named twice.

    Some clients pass outcomes on in order, and let a multiple ack overwrite a nack that waits for its turn.
    """
    acked, told = {}, 0
    while len(acked) < count:
        got = client.expect(m.BasicAck | m.BasicNack)
        assert got.delivery_tag not in acked
        for tag in range(told + 1 if got.multiple else got.delivery_tag, got.delivery_tag + 1):
            acked[tag] = isinstance(got, m.BasicAck)
        while told + 1 in acked:
            told += 1
    return [acked[tag] for tag in range(1, count + 1)]


def test_properties_arrive_byte_for_byte(shared_cluster, dial, here, queue):
    fields = [
        b"\x01zb\xff",
        b"\x01au\0\1",
        b"\x01zf\x7f\xc0\0\1",
        b"\x01\xffS\0\0\0\1\xfe",
        b"\0V",
        b"\x01dD\2\0\0\0\1",
    ]
    raw = b"\xff\xfc\1a\1\xff" + with_length(b"".join(fields)) + b"\2\xff\1c\1r\x0560000\1m"
    raw += struct.pack(">Q", 2**64 - 1) + b"\1t\5guest\1a\1c"
    body = bytes(range(256)) * 1000
    here.write(*[here.publish_frames(queue, body, raw=raw)] * 2)
    small_frames = dial(shared_cluster[1]).open(frame_max=4096)
    got = small_frames.await_get(queue)
    small_frames.consume(queue)
    for message in (got, small_frames.message()):
        assert (message.raw_properties, message.body) == (raw, body)


def test_confirms_count_from_the_select_and_nack_exactly_what_was_refused(here, there, queue, kind):
    full = here.declare(f"{queue}-full", kind, ONE_AT_MOST)
    there.publish(queue)
    there.call(m.ConfirmSelect())
    keys = [queue, full, full, "nowhere", queue, full, queue]
    there.write(*(there.publish_frames(key, delivery_mode=2) for key in keys), m.ConfirmSelect(no_wait=True))
    assert outcomes(there, 7) == [True, True, False, True, True, False, True]
    assert (here.ready(queue), here.ready(full)) == (4, 1)


def test_one_refusal_makes_a_nack_though_other_queues_keep_the_message(here, there, queue, kind):
    full = here.declare(f"{queue}-full", kind, ONE_AT_MOST)
    assert [there.confirmed(queue, headers={"CC": [full]}) for _ in range(2)] == [True, False]
    assert here.ready(queue) == 2


def test_a_mandatory_message_is_returned_before_it_is_confirmed(here, name):
    here.call(m.ConfirmSelect())
    here.publish(name, b"body", "amq.direct", mandatory=True, message_id="7")
    returned = here.receive()
    assert returned.method == m.BasicReturn(312, "NO_ROUTE", "amq.direct", name)
    assert (returned.body, returned.properties.message_id) == (b"body", "7")
    assert here.receive() == m.BasicAck(1)


def test_an_immediate_message_is_returned_unless_a_consumer_is_ready(here, there, queue):
    here.consume(queue, prefetch=1)
    assert there.confirmed(queue, b"0", immediate=True)
    assert not there.messages
    assert there.confirmed(queue, b"1", immediate=True)
    returned = there.message()
    assert (returned.method.reply_code, returned.body) == (313, b"1")
    assert here.message().body == b"0"
    assert here.ready(queue) == 0


def test_a_transaction_holds_publishes_and_returns_until_the_commit(here, there, queue):
    there.call(m.TxSelect())
    there.publish(queue, b"dropped")
    there.call(m.TxRollback())
    there.publish(queue, b"kept")
    there.publish("nowhere", mandatory=True)
    assert there.ready(queue) == 0
    assert not there.messages
    there.send(m.TxCommit())
    assert isinstance(there.receive(), Message)
    assert there.receive() == m.TxCommitOk()
    assert here.drain(queue) == [b"kept"]


def test_a_rollback_makes_deliveries_unacked_again_without_requeueing(here, there, queue):
    here.fill(queue, 3)
    there.call(m.TxSelect())
    there.consume(queue)
    there.take(3)
    there.write(m.BasicAck(1), m.BasicReject(2, True))
    there.call(m.TxRollback())
    there.write(m.BasicAck(2), m.TxCommit(), m.BasicAck(1), m.ChannelClose(200, ""))
    assert [there.receive(), there.receive()] == [m.TxCommitOk(), m.ChannelCloseOk()]
    assert here.drain(queue) == [b"0", b"2"]


def test_a_refused_commit_keeps_the_messages_that_it_acked(here, there, queue, kind):
    full = here.declare(f"{queue}-full", kind, ONE_AT_MOST)
    here.fill(full, 1)
    here.fill(queue, 1)
    there.call(m.TxSelect())
    there.send(m.BasicAck(there.get(queue, no_ack=False).tag))
    there.publish(full)
    with pytest.raises(Closed, match="partial tx completion"):
        there.call(m.TxCommit())
    assert here.await_get(queue).body == b"0"


def test_direct_replies_cross_nodes_for_as_long_as_the_asker_listens(here, there, queue):
    tag = here.consume(DIRECT_REPLY_TO, no_ack=True)
    here.publish(queue, reply_to=DIRECT_REPLY_TO)
    address = there.await_get(queue).properties.reply_to
    assert address.startswith(f"{DIRECT_REPLY_TO}.")
    assert there.counts(address) == (0, 1)
    there.write(*(there.publish_frames(address, b"%d" % n, mandatory=True) for n in range(3)))
    assert numbers(here.take(3)) == [0, 1, 2]
    here.call(m.BasicCancel(tag))
    for gone in (address, f"{DIRECT_REPLY_TO}.no-such-node.x", f"{DIRECT_REPLY_TO}."):
        assert there.confirmed(gone, mandatory=True)
        assert not there.messages
        with pytest.raises(Closed, match="NOT_FOUND"):
            there.counts(gone)
        there.reopen()


def test_what_was_sent_before_the_socket_closed_takes_effect(here, there, name):
    there.write(m.QueueDeclare(name, durable=True, no_wait=True), *[there.publish_frames(name)] * 3)
    there.close()
    wait_until(lambda: here.call(m.QueueDeclare(name, durable=True)).message_count == 3)


def test_a_multiple_ack_never_covers_a_nack(here, queue):
    full = here.declare(f"{queue}-full", ONE_AT_MOST)
    here.fill(full, 1)
    here.write(m.ConfirmSelect(no_wait=True), *map(here.publish_frames, [queue, full, queue] * 20))
    assert outcomes(here, 60) == [True, False, True] * 20
