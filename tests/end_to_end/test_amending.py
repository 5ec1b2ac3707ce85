import threading

import pytest
from pika.exceptions import ChannelClosedByBroker, NackError

from tests.broker.management.client import Api, path
from tests.support import CLASSIC, PERSISTENT, QUORUM, STREAM, connect, receive, wait_until


def amend(node, name, **body):
    return Api(node).status("PATCH", path("queues", "/", name), body)


def voters(node, name):
    rows = Api(node).get(path("queues", "quorum", "/", name, "status"))
    return [row["Node Name"] for row in rows if row["Membership"] == "voter"]


def declare(node, name, arguments):
    channel = connect(node).channel()
    channel.queue_declare(name, durable=True, arguments=arguments)
    channel.confirm_delivery()
    return channel


def test_classic_queues_become_replicated_under_their_clients_and_outlive_their_node(start_cluster):
    cluster, bodies = start_cluster(), [b"%d" % number for number in range(200)]
    for name in ("amended", "mirrored"):
        declare(cluster[0], name, CLASSIC)
    publisher, consumer = declare(cluster[1], "amended", CLASSIC), connect(cluster[2]).channel()
    consumer.basic_qos(prefetch_count=5)
    deliveries = consumer.consume("amended", inactivity_timeout=30)
    for number, body in enumerate(bodies):
        for name in ("amended", "mirrored"):
            publisher.basic_publish("", name, body, PERSISTENT)
        if number == 0:
            seen = [next(deliveries)]
        elif number == 100:
            assert amend(cluster[2], "amended", type="quorum") == 204
            policy = {"pattern": "^mirrored$", "definition": {"ha-mode": "all", "ha-sync-mode": "automatic"}}
            Api(cluster[2]).put(path("policies", "/", "ha"), policy)
    wait_until(lambda: len(voters(cluster[1], "amended")) == len(voters(cluster[1], "mirrored")) == 3)
    assert Api(cluster[1]).get(path("queues", "/", "amended"))["type"] == "quorum"

    cluster[0].kill()
    while len(seen) < len(bodies):
        consumer.basic_ack(seen[-1][0].delivery_tag)
        seen.append(next(deliveries))
    assert [(body, delivery.redelivered) for delivery, _, body in seen] == [(body, False) for body in bodies]
    assert [body for _, _, body in receive(cluster[1], "mirrored", 200)] == bodies
    for form in (CLASSIC, QUORUM):
        declare(cluster[1], "amended", form)


@pytest.mark.parametrize("kind", [None, QUORUM, STREAM], ids=["classic", "quorum", "stream"])
def test_clients_notice_nothing_as_replicas_go_and_come(shared_cluster, name, kind):
    declare(shared_cluster[0], name, kind)
    publisher, sent, seen = declare(shared_cluster[1], name, kind), [], []

    def consume():
        for delivery, _, body in receive(
            shared_cluster[2], name, 10**6, {"x-stream-offset": 0} if kind == STREAM else None
        ):
            seen.append((body, delivery.redelivered))
            if body == b"end":
                return

    def publish(body=None):
        sent.append(body or b"%d" % len(sent))
        publisher.basic_publish("", name, sent[-1], PERSISTENT)

    consumer = threading.Thread(target=consume)
    consumer.start()
    try:
        for replicas in (1, 3, 2):
            wait_until(lambda: publish() or seen)
            assert amend(shared_cluster[2], name, replicas=replicas) == 204
            wait_until(lambda replicas=replicas: publish() or len(voters(shared_cluster[0], name)) == replicas)
    finally:
        publish(b"end")
        consumer.join()
    assert seen == [(body, False) for body in sent]


def test_arguments_change_on_a_queue_with_messages_and_old_declares_go_on(shared_cluster, name):
    old = QUORUM | {"x-max-length": 2, "x-overflow": "reject-publish"}
    channel = declare(shared_cluster[0], name, old)

    def takes(body):
        try:
            channel.basic_publish("", name, body)
        except NackError:
            return False
        return True

    assert [takes(body) for body in "abc"] == [True, True, False]
    assert amend(shared_cluster[1], name, arguments={"x-max-length": 3}) == 204
    wait_until(lambda: takes("c"))
    assert not takes("d")
    assert amend(shared_cluster[1], name, arguments={"x-overflow": None}) == 204
    wait_until(lambda: takes("d"))
    for form in (old, QUORUM | {"x-max-length": 3}):
        declare(shared_cluster[2], name, form)
    assert Api(shared_cluster[2]).get(path("queues", "/", name))["arguments"] == QUORUM | {"x-max-length": 3}
    with pytest.raises(ChannelClosedByBroker, match="inequivalent arg 'x-max-length'"):
        declare(shared_cluster[2], name, QUORUM | {"x-max-length": 4})
    assert [body for _, _, body in receive(shared_cluster[2], name, 3)] == [b"b", b"c", b"d"]


@pytest.mark.parametrize(
    "body",
    [
        {"type": "stream"},
        {"type": "classic"},
        {"replicas": -1},
        {"replicas": 16},
        {"replicas": 2**40},
        {"durable": False},
        {"arguments": {"x-message-ttl": -1}},
        {"arguments": {"x-max-length": 10**30}},
    ],
)
def test_a_bad_change_is_refused(shared_cluster, name, body):
    declare(shared_cluster[0], name, QUORUM)
    assert amend(shared_cluster[0], name, **body) == 400
