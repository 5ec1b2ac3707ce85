"""What a node tells its clients while it cannot know what the others have decided."""

import pytest

from leveret.broker.protocols.amqp091.codec import methods as m
from tests.broker.management.client import Api, path
from tests.broker.protocols.amqp091.wire_client import Closed, WireClient
from tests.support import CLASSIC, QUORUM


def test_a_node_that_slept_through_a_change_routes_by_the_new_binding(start_cluster):
    cluster = start_cluster()
    client, api = WireClient(cluster[2]).open(), Api(cluster[0])
    client.declare("orders", CLASSIC)
    client.call(m.ConfirmSelect())
    cluster[2].pause()
    api.post(path("bindings", "/", "e", "amq.fanout", "q", "orders"))
    client.publish("", b"order", "amq.fanout")
    cluster[2].resume()
    client.expect(m.BasicAck)
    assert client.drain("orders") == [b"order"]


def test_nor_does_it_confirm_into_its_own_queue_that_the_others_deleted(start_cluster):
    cluster = start_cluster()
    client = WireClient(cluster[2]).open()
    client.declare("orders", CLASSIC)
    client.call(m.ConfirmSelect())
    cluster[2].pause()
    Api(cluster[0]).delete(path("queues", "/", "orders"))
    client.publish("orders", b"order", mandatory=True)
    cluster[2].resume()
    answer = client.receive()
    assert isinstance(getattr(answer, "method", answer), m.BasicReturn | m.BasicNack)


@pytest.mark.slow
def test_a_commit_fails_if_its_acks_find_no_leader(start_cluster):
    cluster = start_cluster()
    client = WireClient(cluster[2]).open()
    client.declare("orders", QUORUM)
    client.fill("orders", 1)
    client.call(m.TxSelect())
    client.send(m.BasicAck(client.get("orders", no_ack=False).tag))
    for node in cluster.nodes[:2]:
        node.kill()
    client.socket.settimeout(90)
    with pytest.raises(Closed, match="queue 'orders'"):
        client.call(m.TxCommit())
