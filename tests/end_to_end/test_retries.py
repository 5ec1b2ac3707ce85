import time

import pytest

from leveret.broker.protocols.amqp091.codec import methods as m
from tests.broker.protocols.amqp091.wire_client import WireClient
from tests.support import CLASSIC, QUORUM, connect, receive


def declare(node, name, arguments):
    channel = connect(node).channel()
    channel.queue_declare(f"{name}.dead", durable=True)
    dead_lettering = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": f"{name}.dead"}
    channel.queue_declare(name, durable=True, arguments=dead_lettering | arguments)
    channel.confirm_delivery()
    return channel


@pytest.mark.parametrize("kind", [QUORUM, CLASSIC], ids=["quorum", "classic"])
@pytest.mark.parametrize(
    ("growth", "waits_ms"),
    [({"x-delayed-retry-max": 120}, [50, 100, 120]), ({"x-delayed-retry-multiplier": 3}, [50, 150, 450])],
    ids=["linear", "exponential"],
)
def test_a_failing_message_waits_longer_each_time_and_then_dies(shared_cluster, name, kind, growth, waits_ms):
    retry = {"x-delayed-retry-type": "all", "x-delayed-retry-min": 50, "x-delivery-limit": 3}
    declare(shared_cluster[0], name, kind | retry | growth).basic_publish("", name, b"poison")
    channel, due = connect(shared_cluster[1]).channel(), 0
    deliveries = channel.consume(name, inactivity_timeout=30)
    for attempt, wait_ms in enumerate([*waits_ms, 0]):
        delivery, properties, _ = next(deliveries)
        assert time.time() >= due
        assert (properties.headers or {}).get("x-delivery-count", 0) == attempt
        due = time.time() + (wait_ms - 2) / 1000
        channel.basic_reject(delivery.delivery_tag)
    [(_, properties, body)] = receive(shared_cluster[2], f"{name}.dead", 1)
    assert (body, properties.headers["x-death"][0]["reason"]) == (b"poison", "delivery_limit")


@pytest.mark.parametrize(("kind", "left"), [("failed", [b"nacked"]), ("returned", [b"rejected"]), ("all", [])])
def test_the_type_says_which_returns_wait_and_others_pass_them(shared_cluster, name, kind, left):
    channel = declare(shared_cluster[0], name, QUORUM | {"x-delayed-retry-type": kind, "x-delayed-retry-min": 600_000})
    for body in (b"rejected", b"nacked", b"fresh"):
        channel.basic_publish("", name, body)
    rejected, nacked = (channel.basic_get(name)[0].delivery_tag for _ in range(2))
    channel.basic_reject(rejected)
    channel.basic_nack(nacked)
    assert list(iter(lambda: channel.basic_get(name, auto_ack=True)[2], None)) == [*left, b"fresh"]


@pytest.mark.slow
def test_a_fresh_message_passes_tens_of_thousands_that_wait(start_cluster):
    client, count = WireClient(start_cluster(1)[0]).open(), 102_000
    client.declare("work", QUORUM | {"x-delayed-retry-type": "all", "x-delayed-retry-min": 600_000})
    client.consume("work", prefetch=1000)
    for _ in range(count // 1000):
        client.fill("work", 1000)
        tags = [message.tag for message in client.take(1000)]
        # Every other one, as neighbours would wait as one run.
        client.write(*map(m.BasicAck, tags[::2]), *(m.BasicReject(tag, True) for tag in tags[1::2]))
    client.publish("work", b"fresh")
    assert client.message().body == b"fresh"


def test_a_wait_and_its_count_outlive_the_leader(start_cluster):
    cluster = start_cluster()
    retry = {"x-delayed-retry-type": "all", "x-delayed-retry-min": 2000}
    declare(cluster[0], "work", QUORUM | retry).basic_publish("", "work", b"job")
    channel = connect(cluster[1]).channel()
    tag = channel.basic_get("work")[0].delivery_tag
    due = time.time() + 1.99
    channel.basic_reject(tag)
    channel.close()
    cluster[0].kill()
    [(delivery, properties, body)] = receive(cluster[2], "work", 1)
    assert time.time() >= due
    assert (body, delivery.redelivered, properties.headers["x-delivery-count"]) == (b"job", True, 1)
