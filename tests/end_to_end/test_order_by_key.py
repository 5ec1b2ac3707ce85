import pika
import pytest
from pika.exceptions import ChannelClosedByBroker

from tests.broker.management.client import Api, path
from tests.support import CLASSIC, QUORUM, STREAM, connect, wait_until

ORDERED = {"x-order-key": "customer"}


def fill(node, name, arguments, bodies):
    """A body's first letter is its key."""
    channel = connect(node).channel()
    channel.queue_declare(name, durable=True, arguments=arguments)
    channel.confirm_delivery()
    for place, body in enumerate(bodies.split()):
        properties = pika.BasicProperties(headers={"customer": body[0]}, priority=place, delivery_mode=2)
        channel.basic_publish("", name, body, properties)
    return channel


def get_all(channel, name):
    """The delivery tags of all that can be had, by body."""
    got = iter(lambda: channel.basic_get(name), (None, None, None))
    return {body.decode(): delivery.delivery_tag for delivery, _, body in got}


@pytest.mark.parametrize("kind", [QUORUM, CLASSIC], ids=["quorum", "classic"])
def test_a_retry_holds_back_its_own_key_and_no_other(shared_cluster, name, kind):
    retry = {"x-delayed-retry-type": "all", "x-delayed-retry-min": 600_000}
    channel = fill(shared_cluster[0], name, kind | ORDERED | retry, "a1 a2 b1 b2 c1 c2")
    tags = get_all(channel, name)
    assert list(tags) == ["a1", "b1", "c1"]
    channel.basic_reject(tags["a1"])
    channel.basic_ack(tags["b1"])
    channel.basic_reject(tags["c1"], requeue=False)
    assert list(get_all(channel, name)) == ["b2", "c2"]

    api = Api(shared_cluster[1])
    held = api.get(path("queues", "/", name, "keys"))
    assert [(item["key"], item["messages_blocked"]) for item in held["items"]] == [("a", 1), ("b", 0), ("c", 0)]
    api.delete(path("queues", "/", name, "messages", held["items"][0]["id"]))
    assert list(get_all(channel, name)) == ["a2"]


def test_a_key_that_is_not_text_can_be_listed(shared_cluster, name):
    channel = fill(shared_cluster[0], name, ORDERED, "")
    channel.basic_publish("", name, b"", pika.BasicProperties(headers={"customer": b"\xff" * 1000}))
    assert len(Api(shared_cluster[1]).get(path("queues", "/", name, "keys"))["items"]) == 1


def test_a_policy_orders_a_queue_that_has_messages_by_routing_key(shared_cluster, name):
    channel, api = fill(shared_cluster[0], name, QUORUM, ""), Api(shared_cluster[1])
    channel.queue_bind(name, "amq.topic", f"{name}.*")
    for priority, body in enumerate(["a1", "b1", "a2", "b2"]):
        channel.basic_publish("amq.topic", f"{name}.{body[0]}", body, pika.BasicProperties(priority=priority))
    api.put(path("policies", "/", name), {"pattern": f"^{name}$", "definition": {"order-key": "routing-key"}})
    wait_until(lambda: api.get(path("queues", "/", name, "keys"))["keys_held"] == 2)
    assert list(get_all(channel, name)) == ["a1", "b1"]
    api.delete(path("policies", "/", name))
    assert sorted(wait_until(lambda: get_all(channel, name))) == ["a2", "b2"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (ORDERED | STREAM, "not for a stream"),
        (ORDERED | {"x-max-priority": 3}, "has no priorities"),
        ({"x-order-key": ""}, "must name a header"),
        ({"x-order-key": 1}, "x-order-key"),
    ],
)
def test_what_makes_no_sense_is_refused(shared_cluster, name, arguments, cause):
    with pytest.raises(ChannelClosedByBroker, match=cause):
        fill(shared_cluster[0], name, arguments, "")
