"""Dead letters whose way is not smooth: none is lost, and none is multiplied."""

import pytest

from leveret.broker.protocols.amqp091.codec import methods as m
from tests.broker.protocols.amqp091.wire_client import numbers
from tests.support import CLASSIC, QUORUM, wait_until

AT_LEAST_ONCE = {"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"}
ONE_AT_MOST = {"x-max-length": 1, "x-overflow": "reject-publish"}


def dead_letters_to(queue):
    return {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}


def fan_out(client, exchange, *queues):
    client.call(m.ExchangeDeclare(exchange, "fanout"))
    for queue in queues:
        client.call(m.QueueBind(queue, exchange, ""))


def test_a_letter_that_one_target_refuses_is_not_sent_to_the_others_again(here, name):
    full, roomy = here.declare(f"{name}-full", ONE_AT_MOST), here.declare(f"{name}-roomy")
    fan_out(here, name, full, roomy)
    here.declare(name, AT_LEAST_ONCE, {"x-dead-letter-exchange": name, "x-message-ttl": 0})
    here.fill(name, 3)
    assert sorted(numbers(here.await_get(full) for _ in range(3))) == [0, 1, 2]
    assert here.drain(roomy) == [b"0", b"1", b"2"]


def test_a_letter_that_waits_for_a_node_reaches_each_target_once(start_cluster, dial):
    cluster = start_cluster()
    client = dial(cluster[0]).open()
    fan_out(client, "dead", dial(cluster[2]).open().declare("away", CLASSIC), client.declare("near"))
    client.declare("source", CLASSIC, {"x-dead-letter-exchange": "dead", "x-message-ttl": 0})
    cluster[2].kill()
    client.fill("source", 1)
    wait_until(lambda: "Keeping a message" in cluster[0].log)
    cluster[2].start()
    assert dial(cluster[2]).open().await_get("away").body == b"0"
    assert client.drain("near") == [b"0"]


@pytest.mark.parametrize(
    ("flags", "ending"),
    [
        ({}, lambda client, queue: client.call(m.QueueDelete(queue))),
        ({"auto_delete": True}, lambda client, _: client.call(m.ChannelClose(200, ""))),
        ({"exclusive": True}, lambda client, _: client.call(m.ConnectionClose(200, ""), 0)),
    ],
    ids=["delete", "auto-delete", "exclusive"],
)
def test_what_was_rejected_just_before_its_queue_ends_still_arrives(here, there, name, flags, ending):
    graveyard, count = there.declare(f"{name}-dead"), 5000
    here.declare(name, dead_letters_to(graveyard), **flags)
    here.fill(name, count)
    here.consume(name)
    here.send(m.BasicNack(here.take(count)[-1].tag, multiple=True, requeue=False))
    ending(here, name)
    wait_until(lambda: there.ready(graveyard) == count)


def test_the_default_delivery_limit_loses_nothing_to_a_retry_loop(here, name):
    wait = here.declare(f"{name}-wait", dead_letters_to(name), {"x-message-ttl": 1})
    here.declare(name, QUORUM, dead_letters_to(wait))
    here.fill(name, 1)
    for _ in range(21):
        here.send(m.BasicReject(here.get(name, no_ack=False).tag, True))
    history = here.await_get(name).headers["x-death"]
    assert [death["reason"] for death in history] == ["expired", "delivery_limit"]


def test_the_delivery_count_travels_with_a_dead_letter_and_the_limit_starts_afresh(here, name, kind):
    graveyard = here.declare(f"{name}-dead", QUORUM, {"x-delivery-limit": 1})
    here.declare(name, kind, dead_letters_to(graveyard), {"x-delivery-limit": 1})
    here.publish(name, headers={"x-delivery-count": 40})  # Only a dead letter's own is counted on.
    for _ in range(2):
        here.send(m.BasicReject(here.get(name, no_ack=False).tag, True))
    letter = here.await_get(graveyard, no_ack=False)
    assert letter.headers["x-delivery-count"] == 2
    here.send(m.BasicReject(letter.tag, True))
    assert here.get(graveyard).headers["x-delivery-count"] == 3


def test_a_queue_that_ends_by_itself_with_a_letter_on_its_way_is_deleted(here, there, name):
    here.declare(name, dead_letters_to(there.declare(f"{name}-dead")), auto_delete=True)
    here.fill(name, 1)
    here.consume(name)
    here.write(m.BasicReject(here.message().tag, False), m.BasicAck(99))  # The second closes the channel.
    wait_until(lambda: there.confirmed(name, mandatory=True) and there.messages)
    assert there.await_get(f"{name}-dead").body == b"0"
