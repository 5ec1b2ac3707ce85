"""Workloads that want more than a container of 512 MiB has. The kernel kills a node that takes it."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import pytest

from leveret.broker.protocols.amqp091.codec import methods as m
from tests.broker.management.client import Api
from tests.broker.protocols.amqp091.wire_client import Closed
from tests.end_to_end.budgets.clients import MIB, alarms, assert_all_run, client_of, fanout, purge, stalled_client_of
from tests.support import CLASSIC, STREAM, wait_until

pytestmark = pytest.mark.slow


def test_one_large_message_goes_to_hundreds_of_queues(confined):
    cluster = confined(volumes=[2048 * MIB] * 3)
    client = client_of(cluster[0])
    queues = fanout(client, "all", 200)
    assert client.confirmed("", bytes(2 * MIB), "all", delivery_mode=2)
    assert {client.ready(queue) for queue in queues} == {1}
    assert_all_run(cluster)


@pytest.mark.parametrize("entrances", [1, 3])
def test_many_clients_publish_large_messages_at_once(confined, entrances):
    cluster = confined(volumes=[2048 * MIB] * 3)
    clients = [client_of(cluster[n % entrances]) for n in range(60)]
    queues = [clients[0].declare(f"orders-{n}") for n in range(6)]
    body = bytes(8 * MIB)
    with ThreadPoolExecutor(len(clients)) as threads:
        assert all(threads.map(lambda client, queue: client.confirmed(queue, body), clients, queues * 10))
    assert [purge(clients[0], queue) for queue in queues] == [10] * 6
    assert_all_run(cluster)


def test_hundreds_of_consumers_that_do_not_read_starve_nobody(confined):
    cluster = confined(volumes=[1024 * MIB] * 3)
    client = client_of(cluster[0])
    client.declare("events", STREAM)
    client.declare("small")
    for _ in range(3):
        assert client.confirmed("events", bytes(4 * MIB))
    stalled = [stalled_client_of(cluster[0]) for _ in range(500)]
    for each in stalled:
        each.consume("events", prefetch=100, arguments={"x-stream-offset": "first"})
    client.consume("small")
    assert client.confirmed("small", b"order")
    assert client.message().body == b"order"
    for each in stalled[:-1]:
        each.close()
    stalled[-1].socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, MIB)
    assert [len(message.body) for message in stalled[-1].take(3)] == [4 * MIB] * 3
    assert_all_run(cluster)


def test_the_largest_messages_flow_through_every_node_at_once(confined):
    cluster = confined(volumes=[1024 * MIB] * 3)
    queues = fanout(client_of(cluster[0]), "all", 3)
    body = bytes(16 * MIB)

    def publish(n):
        assert client_of(cluster[n % 3]).confirmed("", body, "all", delivery_mode=2)

    def consume(n):
        client = client_of(cluster[n % 3])
        client.consume(queues[n // 3 % 3], prefetch=1)
        message = client.message()
        assert message.body == body
        client.call(m.BasicCancel(message.method.consumer_tag))
        client.send(m.BasicAck(message.tag))
        client.call(m.ChannelClose(200, ""))

    with ThreadPoolExecutor(72) as threads:
        for job in [*(threads.submit(consume, n) for n in range(54)), *(threads.submit(publish, n) for n in range(18))]:
            job.result()
    assert_all_run(cluster)


def test_thousands_of_clients_publish_at_once(confined, many_sockets):
    cluster = confined(volumes=[2048 * MIB])
    client = client_of(cluster[0])
    client.declare("orders")
    publishers = [client_of(cluster[0]) for _ in range(2500)]
    frames = client.publish_frames("orders", bytes(10_000)) * 24
    cluster[0].pause()
    for each in publishers:
        each.write(frames)
    cluster[0].resume()
    wait_until(lambda: client.ready("orders") == 2500 * 24, seconds=120)


def test_a_burst_of_small_messages_goes_to_thousands_of_queues(confined):
    cluster = confined(memory=256 * MIB)
    client = client_of(cluster[0])
    queues = fanout(client, "all", 2000, CLASSIC)
    client.write(client.publish_frames("", b"", "all") * 4000)
    assert client.ready(queues[-1]) == 4000


def test_open_transactions_are_refused_before_they_take_all_memory(confined):
    cluster = confined()
    client = client_of(cluster[0])
    client.declare("orders")
    hoarders, refusals = [client_of(cluster[0]) for _ in range(40)], 0
    for each in hoarders:
        each.call(m.TxSelect())
        each.publish("orders", bytes(16 * MIB))
        try:
            each.ready("orders")
        except Closed as closed:
            assert "open transactions on this node" in closed.method.reply_text
            refusals += 1
    assert 0 < refusals < len(hoarders)
    for each in (client, hoarders[0]):
        each.call(m.TxSelect())
        each.publish("orders", b"order")
        assert each.call(m.TxCommit()) == m.TxCommitOk()
    assert client.ready("orders") == 3


def test_channels_are_refused_before_they_take_all_memory_and_the_alarm_clears_after_them(confined):
    """A few stay, all over the heap, so that the interpreter can return none of it."""
    (node,) = confined(memory=256 * MIB).nodes
    client, hoarders = client_of(node), []
    client.declare("orders")
    numbers = range(2, 50)
    with pytest.raises(Closed, match="n0 is out of memory"):
        while True:
            hoarders.append(client_of(node))
            hoarders[-1].write(*(m.method_frame(number, m.ChannelOpen()) for number in numbers))
            for _ in numbers:
                hoarders[-1].expect(m.ChannelOpenOk)
    assert alarms(node) == {"memory"}
    for each in hoarders:
        with suppress(OSError):
            each.write(*(m.method_frame(number, m.ChannelClose(200, "")) for number in numbers))
    wait_until(lambda: not alarms(node))
    assert client_of(node).confirmed("orders", b"order")


def test_the_alarm_clears_once_thousands_of_consumers_have_gone(confined, many_sockets):
    (node,) = confined(memory=256 * MIB).nodes
    client, consumers = client_of(node), []
    client.declare("orders")
    with suppress(Closed):
        while len(consumers) < 12_000:
            consumers.append(client_of(node))
            consumers[-1].consume("orders")
    assert alarms(node) == {"memory"}
    for consumer in consumers:
        consumer.close()
    wait_until(lambda: not alarms(node))
    assert client.confirmed("orders", b"order")


def test_definitions_are_refused_before_they_take_all_memory(confined):
    (node,) = confined().nodes
    client = client_of(node)
    client.declare("orders")
    with pytest.raises(Closed, match="the definitions take over 38 MiB"):
        for n in count():
            client.call(m.QueueBind("orders", "amq.headers", "", arguments={"note": f"{n:100000}"}))
    node.restart()
    client_of(node).call(m.QueueDelete("orders"))

    def declares():
        with suppress(Closed):
            return client_of(node).declare("other")

    wait_until(declares)


def test_many_http_requests_carry_large_messages_at_once(confined):
    (node,) = confined().nodes
    client_of(node).declare("orders")
    message = {"properties": {}, "routing_key": "orders", "payload": "x" * 8 * MIB, "payload_encoding": "string"}

    def publish_and_get(_):
        api = Api(node)
        assert api.request("POST", "/api/exchanges/%2F/amq.default/publish", message).json == {"routed": True}
        get = {"count": 1, "ackmode": "ack_requeue_false", "encoding": "base64"}
        response = api.request("POST", "/api/queues/%2F/orders/get", get)
        assert response.status == 200, response.json
        return response.json[0]["payload_bytes"]

    with ThreadPoolExecutor(40) as threads:
        assert list(threads.map(publish_and_get, range(40))) == [8 * MIB] * 40
