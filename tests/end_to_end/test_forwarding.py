"""Dead letters and due messages whose target is missing, full or down."""

import time

import pika
import pytest

from tests.broker.management.client import Api, path
from tests.support import CLASSIC, connect, receive, wait_until

AT_LEAST_ONCE = {"x-dead-letter-strategy": "at-least-once"}
TWO_AT_MOST = {"x-max-length": 2, "x-overflow": "reject-publish"}
DELAYED = {"exchange_type": "x-delayed-message", "durable": True, "arguments": {"x-delayed-type": "direct"}}


def dying_into(queue):
    return {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}


def delayed(delay_ms):
    return pika.BasicProperties(headers={"x-delay": delay_ms})


def numbered(count):
    return [b"%d" % number for number in range(count)]


def bodies(node, queue, count):
    return [body for _, _, body in receive(node, queue, count)]


def view_once(node, kind, name, **wanted):
    api = Api(node)
    return wait_until(lambda: wanted.items() <= (view := api.get(path(kind, "/", name))).items() and view, 120)


@pytest.fixture
def channel(shared_cluster):
    with connect(shared_cluster[0]) as connection:
        yield connection.channel()


def test_at_least_once_keeps_dead_letters_until_their_target_exists(shared_cluster, channel, name):
    target = f"{name}.dead"
    channel.queue_declare(name, durable=True, arguments=AT_LEAST_ONCE | dying_into(target))
    for body in numbered(3):
        channel.basic_publish("", name, body)
        channel.basic_reject(channel.basic_get(name)[0].delivery_tag, requeue=False)
    view = view_once(shared_cluster[1], "queues", name, dead_letters_waiting=3, messages_dropped=0)
    assert (view["concerns"], view["dead_letter_problem"]) == (
        ["dead_letters_waiting"],
        f"there is no queue {target!r}",
    )
    channel.queue_declare(target, durable=True)
    assert sorted(bodies(shared_cluster[2], target, 3)) == numbered(3)
    view_once(shared_cluster[1], "queues", name, messages_waiting=0, concerns=[])


def test_a_kept_dead_letter_that_gets_a_target_passes_one_that_has_none(shared_cluster, channel, name):
    channel.queue_declare(
        name, durable=True, arguments=AT_LEAST_ONCE | {"x-dead-letter-exchange": "", "x-max-length": 0}
    )
    for key in ("nowhere", "later"):
        channel.queue_bind(name, "amq.direct", f"{name}.{key}")
        channel.basic_publish("amq.direct", f"{name}.{key}", key.encode())
    view_once(shared_cluster[1], "queues", name, dead_letters_waiting=2)
    channel.queue_declare(f"{name}.later", durable=True)
    assert bodies(shared_cluster[2], f"{name}.later", 1) == [b"later"]
    view_once(shared_cluster[1], "queues", name, dead_letters_waiting=1)
    wait_until(lambda: channel.queue_purge(name).method.message_count == 1)


@pytest.mark.parametrize("cause", ["no exchange", "cycle", "is full"])
def test_dropped_dead_letters_are_counted_and_need_attention(shared_cluster, channel, name, cause):
    channel.queue_declare(f"{name}.full", durable=True, arguments=TWO_AT_MOST | {"x-max-length": 0})
    way = {"no exchange": {"x-dead-letter-exchange": "typo"}, "cycle": dying_into(name)}
    channel.queue_declare(
        name, durable=True, arguments={"x-message-ttl": 0} | way.get(cause, dying_into(f"{name}.full"))
    )
    for body in numbered(3):
        channel.basic_publish("", name, body)
    view = view_once(shared_cluster[1], "queues", name, messages_dropped=3, dead_letters_dropped=3)
    assert "dead_letters_dropped" in view["concerns"]
    assert cause in view["dead_letter_problem"]
    assert Api(shared_cluster[2]).get("/api/attention")["concerns"]["dead_letters_dropped"]["count"] >= 1
    channel.queue_delete(name)


@pytest.mark.parametrize("overflow", ["reject-publish", "reject-publish-dlx"])
def test_due_messages_wait_for_room(shared_cluster, channel, name, overflow):
    channel.exchange_declare(name, **DELAYED)
    channel.queue_declare(f"{name}.dead", durable=True)
    channel.queue_declare(
        name, durable=True, arguments=TWO_AT_MOST | dying_into(f"{name}.dead") | {"x-overflow": overflow}
    )
    channel.queue_bind(name, name, "")
    for body in numbered(20):
        channel.basic_publish(name, "", body, delayed(1))
    view_once(shared_cluster[1], "exchanges", name, messages_delayed=18, messages_waiting=18)
    assert sorted(bodies(shared_cluster[2], name, 20)) == sorted(numbered(20))
    view_once(shared_cluster[1], "exchanges", name, messages_delayed=0, messages_dropped=0)
    assert channel.basic_get(name)[0] is channel.basic_get(f"{name}.dead")[0] is None


def test_a_delayed_dead_letter_exchange_delays_each_time(channel, name):
    channel.exchange_declare(name, **DELAYED)
    channel.queue_declare(name, durable=True, arguments={"x-dead-letter-exchange": name})
    channel.queue_bind(name, name, name)
    channel.basic_publish("", name, b"", delayed(200))
    deliveries, earliest = channel.consume(name, inactivity_timeout=30), 0
    for _ in range(4):
        delivery, _, _ = next(deliveries)
        assert time.time() >= earliest
        earliest = time.time() + 0.198
        channel.basic_reject(delivery.delivery_tag, requeue=False)
    channel.queue_delete(name)


def test_a_ttl_policy_reaches_the_messages_that_are_there(shared_cluster, channel, name):
    channel.queue_declare(f"{name}.dead", durable=True)
    channel.queue_declare(name, durable=True, arguments=dying_into(f"{name}.dead"))
    channel.confirm_delivery()
    for body in numbered(10):
        channel.basic_publish("", name, body)
    api, policy = Api(shared_cluster[1]), path("policies", "/", name)
    api.put(policy, {"pattern": f"^{name}$", "definition": {"message-ttl": 1}})
    assert bodies(shared_cluster[2], f"{name}.dead", 10) == numbered(10)
    api.delete(policy)


@pytest.mark.slow
def test_many_due_messages_for_a_queue_that_is_down_hold_up_no_others(start_cluster):
    cluster, count = start_cluster(), 30_000
    channel = connect(cluster[0]).channel()
    channel.exchange_declare("later", **DELAYED)
    connect(cluster[2]).channel().queue_declare("away", durable=True, arguments=CLASSIC)
    channel.queue_declare("near", durable=True, arguments=CLASSIC)
    for queue in ("away", "near"):
        channel.queue_bind(queue, "later", queue)
    cluster[2].kill()
    for body in numbered(count):
        for queue in ("away", "near"):  # In turn, as neighbours would wait as one run.
            channel.basic_publish("later", queue, body, delayed(1))
    assert bodies(cluster[0], "near", count) == numbered(count)
    cluster[2].start()
    view_once(cluster[1], "exchanges", "later", messages_delayed=0)
    assert bodies(cluster[2], "away", count) == numbered(count)
    assert channel.basic_get("away")[0] is None
