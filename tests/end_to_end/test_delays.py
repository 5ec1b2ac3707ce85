import random
import time

import pika

from tests.support import QUORUM, connect, receive


def declare(node, name, kind="direct", key="", arguments=QUORUM):
    channel = connect(node).channel()
    channel.exchange_declare(name, "x-delayed-message", durable=True, arguments={"x-delayed-type": kind})
    channel.queue_declare(name, durable=True, arguments=arguments)
    channel.queue_bind(name, name, key)
    return channel


def send(channel, exchange, delay, key="", **properties):
    """The body is the earliest time at which it may arrive."""
    body = b"%f" % (time.time() + int(delay) / 1000 - 0.002)
    channel.basic_publish(exchange, key, body, pika.BasicProperties(headers={"x-delay": delay}, **properties))
    return body


def test_messages_arrive_by_their_time_and_never_early(shared_cluster, name):
    declare(shared_cluster[0], name, "topic", "order.*")
    publisher = connect(shared_cluster[1]).channel()
    publisher.tx_select()  # So that all the delays count from one moment.
    send(publisher, name, 3_600_000, "order.late")
    send(publisher, name, 1, "other.key")
    bodies = [send(publisher, name, delay, "order.paid") for delay in (900, "500", 100)]
    publisher.tx_commit()
    seen = []
    for delivery, properties, body in receive(shared_cluster[2], name, 3):
        assert time.time() >= float(body)
        seen.append((body, delivery.exchange, delivery.routing_key, properties.headers["x-delay"]))
    assert seen == [(bodies[n], name, "order.paid", delay) for n, delay in [(2, -100), (1, -500), (0, -900)]]


def test_a_message_without_a_valid_delay_is_routed_at_once(shared_cluster, name):
    channel = declare(shared_cluster[0], name)
    channel.confirm_delivery()
    for headers in (None, {"x-delay": 0}, {"x-delay": -5}, {"x-delay": "soon"}, {"x-delay": 2**40}):
        channel.basic_publish(name, "", b"", pika.BasicProperties(headers=headers), mandatory=True)
    assert channel.queue_declare(name, passive=True).method.message_count == 5


def test_bindings_and_expiration_count_from_when_it_is_due(shared_cluster, name):
    channel = declare(shared_cluster[0], name, key="old")
    channel.confirm_delivery()
    body = send(channel, name, 4000, "new", expiration="3500")
    channel.queue_bind(name, name, "new")
    assert [message[2] for message in receive(shared_cluster[1], name, 1)] == [body]


def test_waiting_messages_arrive_once_through_a_failover_and_a_restart(start_cluster):
    cluster, delays = start_cluster(), random.Random(1)
    declare(cluster[0], "later")
    publisher = connect(cluster[1]).channel()
    publisher.confirm_delivery()
    bodies = [send(publisher, "later", delays.randrange(1, 2500)) for _ in range(300)]
    for node in cluster.nodes[:2]:
        node.restart()
    cluster.kill()
    cluster.start()
    last = send(connect(cluster[0]).channel(), "later", 2500)
    assert sorted(body for _, _, body in receive(cluster[2], "later", 301)) == sorted([*bodies, last])
    assert connect(cluster[2]).channel().queue_declare("later", passive=True).method.message_count == 0
