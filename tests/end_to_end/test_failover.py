import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from pika.exceptions import AMQPConnectionError

from tests.end_to_end.orders import bodies, contents, contents_as_leader, declare, publish
from tests.support import CLASSIC, PERSISTENT, QUORUM, connect


def test_confirmed_messages_arrive_once_and_in_order_while_the_leader_is_killed(start_cluster):
    cluster = start_cluster()
    connect(cluster[0]).channel().queue_declare("orders", durable=True, arguments=QUORUM)
    bodies = [b"%d" % n for n in range(600)]
    received = []

    def consume():
        channel = connect(cluster[2]).channel()
        channel.basic_qos(prefetch_count=20)
        for delivery, _, body in channel.consume("orders", inactivity_timeout=30):
            received.append((body, delivery.redelivered))
            channel.basic_ack(delivery.delivery_tag)
            if body == bodies[-1]:
                break
        channel.connection.close()

    consumer = threading.Thread(target=consume)
    consumer.start()
    publisher = connect(cluster[1]).channel()
    publisher.confirm_delivery()
    with ThreadPoolExecutor() as meanwhile:
        for body in bodies:
            if body == b"300":
                meanwhile.submit(cluster[0].kill)
            publisher.basic_publish("", "orders", body, PERSISTENT)
    consumer.join()

    assert received == [(body, False) for body in bodies]
    assert publisher.queue_declare("orders", passive=True).method.message_count == 0


def test_a_node_that_missed_a_compacted_log_catches_up_and_each_replica_can_lead(start_cluster):
    cluster = start_cluster()
    declare(cluster[0], "orders")
    cluster[2].kill()
    publish(cluster[0], "orders", bodies(50, 10_000, "consumed"))
    contents(cluster[0], "orders", ack=True)
    waiting = bodies(50, 10_000)
    publish(cluster[0], "orders", waiting)
    for node in cluster.nodes[:2]:
        node.stop()  # Which takes a snapshot, and drops the log that n2 lacks.
    cluster.start()

    for node in reversed(cluster.nodes):
        assert contents_as_leader(cluster, node, "orders") == waiting


def test_killing_every_node_under_a_publisher_loses_nothing_that_was_confirmed(start_cluster):
    cluster = start_cluster()
    kinds = {"quorum": QUORUM, "classic": CLASSIC, "untyped": None}
    channel = connect(cluster[0]).channel()
    for queue, arguments in kinds.items():
        channel.queue_declare(queue, durable=True, arguments=arguments)
        channel.queue_bind(queue, "amq.fanout")
    channel.confirm_delivery()
    sent = []
    with ThreadPoolExecutor() as meanwhile, pytest.raises(AMQPConnectionError):
        for n in itertools.count():
            if n == 200:
                meanwhile.submit(cluster.kill)
            sent.append(b"%d" % n)
            channel.basic_publish("amq.fanout", "", sent[-1], PERSISTENT)
    cluster.start()

    for node, queue in zip(cluster.nodes, kinds, strict=True):
        assert contents(node, queue) in (sent, sent[:-1])  # The last was never confirmed.
