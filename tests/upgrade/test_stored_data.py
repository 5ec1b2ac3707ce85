"""What the first release stored opens whole."""

import time

import pika
import pytest

from leveret.raft.levels import LATEST_LEVEL
from leveret.testing.cluster import PROGRAM
from tests.broker.management.client import Api, path
from tests.end_to_end.orders import bodies, contents, declare, publish
from tests.support import CLASSIC, PERSISTENT, QUORUM, STREAM, connect, receive, wait_until

ORDERS = bodies(30, size=20_000)
UNACKED = 5
WAIT_MS = 8000  # Of delays and retries: longer than it takes to stop the nodes.
QUEUES = {"untyped": {}, "quorum": QUORUM, "classic": CLASSIC, "priority": CLASSIC | {"x-max-priority": 5}}
RETRYING = QUORUM | {"x-delayed-retry-type": "all", "x-delayed-retry-min": WAIT_MS}
DEDUPLICATING = QUORUM | {"x-message-deduplication": True}
KEYED = pika.BasicProperties(delivery_mode=2, headers={"x-deduplication-header": "once"})


def define(api):
    api.put(path("vhosts", "shop"), {"description": "Läden", "default_queue_type": "quorum"})
    api.put(path("users", "clerk"), {"password": "s3cret", "tags": "monitoring"})
    api.put(path("permissions", "shop", "clerk"), {"configure": "^$", "write": "^orders", "read": ".*"})
    api.put(path("policies", "/", "short"), {"pattern": "^limited$", "definition": {"max-length": 3}})


def definitions(api):
    fields = {
        "vhosts": ("name", "description", "default_queue_type"),
        "users": ("name", "tags"),
        "permissions": ("vhost", "user", "configure", "write", "read"),
        "policies": ("vhost", "name", "pattern", "definition"),
        "exchanges": ("vhost", "name", "type", "arguments"),
        "bindings": ("vhost", "source", "destination", "routing_key"),
        "queues": ("vhost", "name", "type", "durable", "policy", "members"),
    }
    return {kind: [[each[key] for key in keys] for each in api.get(path(kind))] for kind, keys in fields.items()}


def fill(node):
    """Returns a connection that holds the first messages of each queue unacknowledged."""
    others = {"stream": STREAM, "limited": QUORUM, "retrying": RETRYING, "once": DEDUPLICATING, "due": QUORUM}
    for name, arguments in (QUEUES | others).items():
        declare(node, name, arguments)
    connection = connect(node, heartbeat=0)
    channel = connection.channel()
    channel.confirm_delivery()
    for name in (*QUEUES, "stream", "limited"):
        channel.queue_bind(name, "amq.fanout")
    publish(node, "", ORDERS, "amq.fanout")
    channel.basic_publish("", "priority", b"urgent", pika.BasicProperties(delivery_mode=2, priority=5))
    channel.basic_publish("", "once", b"first", KEYED)
    for name in QUEUES:
        channel.basic_ack(channel.basic_get(name)[0].delivery_tag)
        for _ in range(UNACKED):
            assert channel.basic_get(name)[0]
        channel.basic_publish("", name, b"last", PERSISTENT)  # Its confirm has the ack flushed too.
    return connection, channel


def set_waiting(channel):
    channel.exchange_declare("later", "x-delayed-message", durable=True, arguments={"x-delayed-type": "fanout"})
    channel.queue_bind("due", "later")
    channel.basic_publish("later", "", b"delayed", pika.BasicProperties(headers={"x-delay": WAIT_MS}))
    channel.basic_publish("", "retrying", b"retried", PERSISTENT)
    channel.basic_reject(channel.basic_get("retrying")[0].delivery_tag)
    assert channel.queue_declare("retrying", passive=True).method.message_count == 0


@pytest.mark.parametrize(("size", "end"), [(3, "stop"), (3, "kill"), (1, "stop"), (1, "kill")])
def test_it_opens_whole(start_older, size, end):
    cluster = start_older(size)
    node = cluster[0]
    define(Api(node))
    _connection, channel = fill(node)
    waiting_since = time.time()
    set_waiting(channel)
    before = definitions(Api(node))
    if end == "kill":
        cluster.kill()
    for each in cluster.nodes:
        each.stop()
        each.program = PROGRAM
    cluster.start()

    wait_until(lambda: Api(node).get(path("overview"))["feature_level"]["level"] == LATEST_LEVEL)
    for name, body in ("retrying", b"retried"), ("due", b"delayed"):
        assert [message[2] for message in receive(node, name, 1)] == [body]
        assert time.time() >= waiting_since + WAIT_MS / 1000
    after = definitions(Api(node))
    after["exchanges"].remove(["/", "amq.rabbitmq.event", "topic", {}])
    assert after == before
    assert Api(node, "clerk", "s3cret").get(path("whoami"))["tags"] == ["monitoring"]
    for name in QUEUES:
        expected = [*ORDERS[name != "priority" :], b"last"]
        wait_until(lambda name=name: Api(node).get(path("queues", "/", name))["messages_unacknowledged"] == 0)
        messages = list(receive(node, name, len(expected)))
        assert [body for _, _, body in messages] == expected, name
        assert all(delivery.redelivered for delivery, _, _ in messages[:UNACKED]), name
        assert not contents(node, name)
    assert contents(node, "limited") == ORDERS[-3:]
    assert [message[2] for message in receive(node, "stream", len(ORDERS), {"x-stream-offset": "first"})] == ORDERS
    with connect(node) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.basic_publish("", "once", b"repeat", KEYED)
    assert contents(node, "once") == [b"first"]
