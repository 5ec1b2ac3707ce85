import time

import pytest

from leveret.broker.protocols.amqp091.codec import methods as m
from leveret.broker.protocols.amqp091.codec.frames import HEARTBEAT, frame
from leveret.broker.protocols.amqp091.codec.writer import HEARTBEAT_FRAME
from tests.broker.protocols.amqp091.wire_client import Closed, numbers
from tests.support import CLASSIC, QUORUM, wait_until

GARBAGE = frame(9, 0, b"")


def test_consumers_on_different_nodes_take_turns(here, there, queue):
    here.consume(queue)
    there.consume(queue)
    here.fill(queue, 10)
    assert numbers(here.take(5)) == [0, 2, 4, 6, 8]
    assert numbers(there.take(5)) == [1, 3, 5, 7, 9]


def test_prefetch_is_exact_and_a_multiple_ack_renews_it(here, there, queue):
    here.fill(queue, 10)
    there.consume(queue, prefetch=3)
    assert [message.tag for message in there.take(3)] == [1, 2, 3]
    assert there.ready(queue) == 7
    there.send(m.BasicAck(2, multiple=True))
    assert numbers(there.take(2)) == [3, 4]
    assert there.ready(queue) == 5
    there.send(m.BasicAck(0, multiple=True))
    assert numbers(there.take(3)) == [5, 6, 7]


def test_a_running_consumer_keeps_its_own_prefetch(here, queue):
    here.consume(queue, prefetch=1)
    here.call(m.BasicQos(0, 5))
    here.fill(queue, 5)
    assert here.ready(queue) == 4


def test_celery_gets_one_limit_that_follows_qos(shared_cluster, dial, here, queue):
    worker = dial(shared_cluster[1]).open(properties={"product": "py-amqp"})
    here.fill(queue, 5)
    worker.consume(queue, prefetch=1)
    worker.message()
    worker.call(m.BasicQos(0, 3))
    assert numbers(worker.take(2)) == [1, 2]
    assert worker.ready(queue) == 2


def test_global_prefetch_spans_queues_and_serves_them_in_turn(here, there, name):
    for queue, kind in ((f"{name}-a", CLASSIC), (f"{name}-b", QUORUM)):
        here.declare(queue, kind)
        here.fill(queue, 100)
    there.call(m.BasicQos(0, 1, global_=True))
    there.consume(f"{name}-a", "a")
    there.consume(f"{name}-b", "b")
    served = []
    for _ in range(30):
        message = there.message()
        served.append(message.method.consumer_tag)
        there.counts(f"{name}-a"), there.counts(f"{name}-b")
        assert not there.messages
        there.send(m.BasicAck(message.tag))
    assert min(served.count("a"), served.count("b")) >= 10


def test_a_channel_at_its_global_limit_leaves_messages_to_others(here, there, queue):
    busy = here.declare(f"{queue}-busy")
    there.call(m.BasicQos(0, 1, global_=True))
    there.consume(busy)
    there.consume(queue)
    here.publish(busy, b"long job")
    job = there.message()
    here.fill(queue, 2)
    wait_until(lambda: here.ready(queue) == 2)
    assert (got := here.get(queue)).body == b"0"
    assert not got.method.redelivered
    there.send(m.BasicAck(job.tag))
    assert there.message().body == b"1"


def test_a_requeued_message_returns_to_its_place(here, there, queue):
    here.fill(queue, 4)
    taken = [there.get(queue, no_ack=False) for _ in range(3)]
    assert [message.method.message_count for message in taken] == [3, 2, 1]
    there.write(m.BasicReject(3, True), m.BasicNack(1, requeue=True), m.BasicAck(2))
    there.consume(queue)
    assert [(int(each.body), each.method.redelivered) for each in there.take(3)] == [(0, True), (2, True), (3, False)]


def test_recover_with_requeue_offers_messages_to_everybody(here, there, queue):
    here.fill(queue, 2)
    tag = there.consume(queue)
    there.take(2)
    there.call(m.BasicCancel(tag))
    assert there.ready(queue) == 0
    there.call(m.BasicRecover(True))
    here.consume(queue)
    assert [(int(each.body), each.method.redelivered) for each in here.take(2)] == [(0, True), (1, True)]


def test_recover_without_requeue_delivers_to_the_same_consumer(here, there, queue):
    here.fill(queue, 3)
    there.consume(queue, prefetch=3)
    there.take(3)
    here.consume(queue)
    there.write(m.BasicAck(2), m.BasicRecoverAsync(False), m.BasicRecover(False))
    there.expect(m.BasicRecoverOk)
    again = [(int(each.body), each.tag, each.method.redelivered) for each in there.take(2)]
    assert again == [(0, 4, True), (2, 5, True)]
    there.send(m.BasicAck(5, multiple=True))
    there.call(m.ChannelClose(200, ""))
    assert here.ready(queue) == 0
    assert not here.messages


@pytest.mark.parametrize("ending", [m.ChannelClose(200, ""), GARBAGE], ids=["closed", "failed"])
def test_messages_being_recovered_return_flagged_when_the_channel_ends(here, there, queue, ending):
    here.fill(queue, 2)
    there.consume(queue)
    there.take(2)
    there.write(m.BasicRecover(False), ending)
    here.consume(queue)
    assert [(int(each.body), each.method.redelivered) for each in here.take(2)] == [(0, True), (1, True)]


@pytest.mark.parametrize("no_ack", [False, True])
def test_a_failed_connection_takes_nothing_that_it_was_about_to_ask_for(shared_cluster, dial, here, queue, no_ack):
    here.fill(queue, 1)
    for request in (m.BasicConsume(queue, "", no_ack=no_ack), m.BasicGet(queue, no_ack)):
        client = dial(shared_cluster[0]).open()
        client.write(request, GARBAGE)
        assert client.closing().reply_code == 501
        assert here.counts(queue) == (1, 0)


def test_a_tag_that_is_reused_at_once_on_another_node_loses_and_strands_nothing(here, there, queue):
    reuse = m.BasicCancel("same", no_wait=True), m.BasicConsume(queue, "same", no_wait=True)
    here.fill(queue, 30)
    there.consume(queue, "same", prefetch=3)
    acked, rejected, kept = there.take(3)

    there.write(*reuse * 5)  # All but the last are cancelled with messages checked out to them.
    held = there.take(3)
    assert numbers(held) == [3, 4, 5]
    there.write(m.BasicAck(acked.tag), m.BasicReject(rejected.tag, True))
    assert there.counts(queue) == (25, 1), "settling the old consumer's deliveries gives the new one no credit"

    there.write(*(m.BasicAck(message.tag) for message in held))
    rest = []
    for _ in range(25):  # Now deliveries are on their way as their consumer is replaced.
        rest.append(there.message())
        there.write(*reuse, m.BasicAck(rest[-1].tag))
    assert [(int(each.body), each.method.redelivered) for each in rest] == [(n, n == 1) for n in (1, *range(6, 30))]
    assert {each.method.consumer_tag for each in held + rest} == {"same"}
    assert there.counts(queue) == (0, 1)

    there.call(m.ChannelClose(200, ""))
    assert not there.messages
    assert here.drain(queue) == [kept.body]


def test_an_exclusive_consumer_has_the_queue_to_itself(here, there, queue):
    tag = here.consume(queue, exclusive=True)
    with pytest.raises(Closed, match="in exclusive use"):
        there.consume(queue)
    there.reopen()
    here.call(m.BasicCancel(tag))
    there.consume(queue)
    with pytest.raises(Closed, match="in exclusive use"):
        here.consume(queue, exclusive=True)


def test_the_next_consumer_becomes_active_when_the_first_leaves(here, there, name, kind):
    here.declare(name, kind, {"x-single-active-consumer": True})
    here.consume(name, prefetch=2)
    there.consume(name)
    here.fill(name, 4)
    assert numbers(here.take(2)) == [0, 1]
    assert there.counts(name) == (2, 2)
    here.send(m.BasicAck(1))
    here.close()
    assert numbers(there.take(3)) == [1, 2, 3]


def test_a_quorum_queue_activates_a_higher_priority_once_all_is_acked(here, there, name):
    here.declare(name, QUORUM, {"x-single-active-consumer": True})
    here.consume(name)
    here.fill(name, 1)
    held = here.message()
    there.consume(name, arguments={"x-priority": 1})
    here.publish(name, b"next")
    assert here.ready(name) == 1
    here.send(m.BasicAck(held.tag))
    assert there.message().body == b"next"


def test_a_lower_priority_gets_only_the_overflow(here, there, queue):
    here.consume(queue, arguments={"x-priority": -1})
    there.consume(queue, prefetch=3)
    here.fill(queue, 5)
    assert numbers(there.take(3)) == [0, 1, 2]
    assert numbers(here.take(2)) == [3, 4]


def test_only_clients_that_understand_it_hear_of_a_deleted_queue(shared_cluster, dial, here, there, queue):
    plain = dial(shared_cluster[2]).open(properties={})
    tag = there.consume(queue)
    here.fill(queue, 1)
    plain.consume(queue)
    held = there.message()
    here.call(m.QueueDelete(queue))
    assert there.expect(m.BasicCancel) == m.BasicCancel(tag, no_wait=True)
    there.write(m.BasicCancelOk(tag), m.BasicAck(held.tag))
    for client in (there, plain):
        assert client.call(m.BasicQos(0, 1)) == m.BasicQosOk()


def test_an_overdue_consumer_is_cancelled_and_its_late_ack_ignored(here, there, name, kind):
    here.declare(name, kind, {"x-consumer-timeout": 50})
    here.fill(name, 1)
    tag = there.consume(name)
    assert there.expect(m.BasicCancel).consumer_tag == tag
    there.send(m.BasicAck(1))
    assert there.counts(name) == (1, 0)
    again = here.get(name)
    assert again.method.redelivered
    assert "x-delivery-count" not in again.headers


def test_a_timeout_also_returns_what_an_open_transaction_acked(here, there, queue):
    here.fill(queue, 2)
    there.call(m.TxSelect())
    there.consume(queue, arguments={"x-consumer-timeout": 300})
    there.send(m.BasicAck(there.message().tag))
    there.expect(m.BasicCancel)
    there.call(m.ChannelClose(200, ""))
    assert here.drain(queue) == [b"0", b"1"]


def test_a_busy_channel_does_not_starve_another_on_a_slow_socket(here, name):
    flood, trickle = here.declare(f"{name}-flood", CLASSIC), here.declare(name, CLASSIC)
    here.fill(flood, 400, size=100_000)
    here.fill(trickle, 100, size=100_000)
    here.call(m.ChannelOpen(), 2)
    here.write(m.BasicConsume(flood, "", no_ack=True, no_wait=True))
    here.send(m.BasicConsume(trickle, "", no_ack=True, no_wait=True), 2)
    channels = [here.message().channel for _ in range(500)]
    assert channels[:400].count(2) == 100


def test_heartbeats_go_both_ways_and_silence_ends_a_connection(shared_cluster, dial, here, name):
    here.declare(name)
    here.fill(name, 1)
    silent, beating = (dial(shared_cluster[1]).open(heartbeat=2) for _ in range(2))
    silent.get(name, no_ack=False)
    began = time.monotonic()
    while not here.ready(name):
        assert beating.read_frame()[0] == HEARTBEAT
        beating.write(HEARTBEAT_FRAME)
        assert time.monotonic() - began < 60
    with pytest.raises(EOFError):
        silent.receive()
    assert beating.get(name).method.redelivered


def test_a_close_that_crosses_a_refusal_is_still_answered(here, name):
    here.write(m.QueueDeclare(name, passive=True), m.ChannelClose(200, ""))
    assert here.closing().reply_code == 404
    here.expect(m.ChannelCloseOk)
    here.reopen()


def test_close_ok_follows_the_publishes_and_the_removal_of_exclusive_queues(here, there, name):
    own = there.declare("", exclusive=True)
    close = m.method_frame(0, m.ConnectionClose(200, ""))
    there.write(m.QueueDeclare(name, durable=True, no_wait=True), there.publish_frames(name), close, m.BasicAck(9))
    there.expect(m.ConnectionCloseOk)
    assert here.ready(name) == 1
    with pytest.raises(Closed, match="NOT_FOUND"):
        here.counts(own)


def test_gets_that_are_sent_together_are_answered_in_turn_with_what_follows_them(here, there, queue):
    here.fill(queue, 3)
    get = m.method_frame(1, m.BasicGet(queue))
    there.write(get * 2, m.method_frame(1, m.BasicReject(1, requeue=True)), get * 3)
    assert numbers(there.take(4)) == [0, 1, 0, 2]
    there.expect(m.BasicGetEmpty)


def test_a_get_waits_until_the_client_has_read_the_large_message_before_it(here, there, queue):
    here.fill(queue, 3, size=16 << 20)
    here.write(m.method_frame(1, m.BasicGet(queue, no_ack=True)) * 3)
    here.read_frame()
    there.counts(queue)  # By then a second get would have reached the queue.
    assert there.ready(queue) == 2


def test_a_get_that_is_cut_short_strands_nothing(shared_cluster, dial, here, queue):
    here.fill(queue, 5)
    for node in shared_cluster.nodes:
        dial(node).open().write(m.method_frame(1, m.BasicGet(queue, no_ack=True)), GARBAGE)
    here.consume(queue)
    assert sorted(numbers(here.take(5))) == list(range(5))


def test_a_delete_is_answered_before_the_cancel_that_it_causes(here, queue):
    tag = here.consume(queue)
    assert here.call(m.QueueDelete(queue)) == m.QueueDeleteOk(0)
    assert here.expect(m.BasicCancel).consumer_tag == tag
