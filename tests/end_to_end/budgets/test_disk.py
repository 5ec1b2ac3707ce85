"""Workloads that want more than the volume holds."""

import pytest

from leveret.broker.protocols.amqp091.codec import methods as m
from tests.end_to_end.budgets.clients import MIB, alarms, assert_all_run, client_of, fanout, filled, purge
from tests.end_to_end.orders import wait_for_log, wait_until_refilled
from tests.support import wait_until

pytestmark = pytest.mark.slow


def purge_until(cluster, client, queues, each):
    """Makes room until every queue has had that many messages, and none more."""
    had = dict.fromkeys(queues, 0)

    def has_all():
        assert_all_run(cluster)
        for queue in queues:
            had[queue] += purge(client, queue)
        return min(had.values()) >= each

    wait_until(has_all, seconds=120)
    assert set(had.values()) == {each}


@pytest.mark.parametrize(("by", "nodes"), [("ttl", 3), ("delay", 1)])
def test_messages_that_fan_out_later_wait_for_room(confined, by, nodes):
    cluster = confined(volumes=[512 * MIB] * nodes)
    client = client_of(cluster[0])
    queues = fanout(client, "later", 6)
    if by == "ttl":
        client.declare("first", {"x-message-ttl": 8000, "x-dead-letter-exchange": "later"})
        route = {}
    else:
        client.call(m.ExchangeDeclare("first", "x-delayed-message", arguments={"x-delayed-type": "fanout"}))
        client.call(m.ExchangeBind("later", "first", ""))
        route = {"exchange": "first", "headers": {"x-delay": 8000}}
    for _ in range(100):
        assert client.confirmed("first", bytes(MIB), delivery_mode=2, **route)
    wait_until(lambda: alarms(cluster[0]) and any("wait too" in node.log for node in cluster.nodes))
    purge_until(cluster, client, queues, each=100)


def test_a_large_message_to_more_queues_than_the_volume_holds_waits_for_room(confined):
    cluster = confined(volumes=[512 * MIB])
    publisher, other = client_of(cluster[0]), client_of(cluster[0])
    queues = fanout(publisher, "all", 70)
    publisher.call(m.ConfirmSelect())
    publisher.publish("", bytes(8 * MIB), "all", delivery_mode=2)
    wait_until(lambda: alarms(cluster[0]) == {"disk"})
    purge_until(cluster, other, queues, each=1)
    publisher.expect(m.BasicAck)


@pytest.mark.parametrize("file_system", ["ext4", "tmpfs"])
def test_a_node_on_a_full_disk_starts_and_can_be_purged(confined, file_system):
    (node,) = confined(volumes=[384 * MIB], memory=None, file_system=file_system).nodes
    client = client_of(node)
    client.declare("kept")
    client.declare("junk")
    for _ in range(8):
        assert client.confirmed("junk", bytes(8 * MIB), delivery_mode=2)
    assert client.confirmed("kept", b"order", delivery_mode=2)
    node.kill()
    with filled(node):
        node.start()
        assert alarms(node) == {"disk"}
        client = client_of(node)
        assert purge(client, "junk") == 8
        node.restart()
        client = client_of(node)
        assert client.drain("kept") == [b"order"]
    assert client.confirmed("kept", b"again", delivery_mode=2)


def test_the_workers_of_a_node_share_one_reserve(confined):
    (node,) = confined(memory=None, options=["--workers", "4"]).nodes
    wait_until(lambda: sum(file.stat().st_size > 0 for file in node.data_dir.rglob("reserve")) == 4)
    assert sum(file.stat().st_size for file in node.data_dir.rglob("reserve")) <= 128 * MIB


def test_a_node_outlives_another_program_filling_its_disk_while_it_writes(confined):
    cluster = confined(volumes=[384 * MIB])
    publisher, other = client_of(cluster[0]), client_of(cluster[0])
    publisher.declare("orders")
    cluster[0].pause()
    with filled(cluster[0]):
        cluster[0].resume()
        other.declare("made on a full disk", {"note": "x" * 100_000})
        wait_until(lambda: alarms(cluster[0]) == {"disk"})
        cluster[0].stop()
        assert cluster[0].process.returncode == 0, cluster[0].log
        cluster[0].start()
        assert client_of(cluster[0]).ready("made on a full disk") == 0


def test_a_replica_does_not_fill_its_disk_to_catch_up(confined):
    cluster = confined(volumes=[1024 * MIB, 1024 * MIB, 256 * MIB])
    client, small = client_of(cluster[0]), cluster[2]
    client.declare("orders")
    small.wipe()
    for _ in range(32):
        assert client.confirmed("orders", bytes(8 * MIB), delivery_mode=2)
    small.start()
    wait_for_log(small, "stop catching up")
    assert purge(client, "orders") == 32
    wait_until_refilled(small, "orders")
    assert client.confirmed("orders", b"again", delivery_mode=2)
    assert_all_run(cluster)


def test_the_disk_shrinks_after_a_drain_though_much_stays_live(confined):
    (node,) = confined(volumes=[4096 * MIB]).nodes
    client, body = client_of(node), bytes(4 * MIB)
    queues = [client.declare(name) for name in ("stays", "goes")]
    for queue in queues * 140:
        assert client.confirmed(queue, body)
    for _ in range(140):
        assert client.get("goes")
    database = node.data_dir / "store" / "data.mdb"
    wait_until(lambda: database.stat().st_blocks * 512 < 700 * MIB, seconds=120)
    assert client.ready("stays") == 140
