"""Workloads that want more than a container of 512 MiB has. The kernel kills a node that takes it."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.end_to_end.budgets.clients import MIB, assert_all_run, client_of, fanout, purge, stalled_client_of
from tests.support import STREAM

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("nodes", [1, 3])
def test_one_large_message_goes_to_hundreds_of_queues(confined, nodes):
    cluster = confined(volumes=[2048 * MIB] * nodes)
    client = client_of(cluster[0])
    queues = fanout(client, "all", 200)
    assert client.confirmed("", bytes(2 * MIB), "all", delivery_mode=2)
    assert {client.ready(queue) for queue in queues} == {1}
    assert_all_run(cluster)


@pytest.mark.parametrize("nodes", [1, 3])
def test_many_clients_publish_large_messages_at_once(confined, nodes):
    cluster = confined(volumes=[2048 * MIB] * nodes)
    clients = [client_of(cluster[n % nodes]) for n in range(60)]
    queues = [clients[0].declare(f"orders-{n}") for n in range(6)]
    body = bytes(8 * MIB)
    with ThreadPoolExecutor(len(clients)) as threads:
        assert all(threads.map(lambda client, queue: client.confirmed(queue, body), clients, queues * 10))
    assert [purge(clients[0], queue) for queue in queues] == [10] * 6
    assert_all_run(cluster)


@pytest.mark.parametrize("nodes", [1, 3])
def test_hundreds_of_consumers_that_do_not_read_starve_nobody(confined, nodes):
    cluster = confined(volumes=[1024 * MIB] * nodes)
    client = client_of(cluster[0])
    client.declare("events", STREAM)
    client.declare("small")
    for _ in range(12):
        assert client.confirmed("events", bytes(MIB))
    stalled = [stalled_client_of(cluster[0]) for _ in range(500)]
    for each in stalled:
        each.consume("events", prefetch=100, arguments={"x-stream-offset": "first"})
    client.consume("small")
    assert client.confirmed("small", b"order")
    assert client.message().body == b"order"
    for each in stalled[:-1]:
        each.close()
    stalled[-1].socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, MIB)
    assert [len(message.body) for message in stalled[-1].take(12)] == [MIB] * 12
    assert_all_run(cluster)
