from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from threading import Event

import pytest
from pika.exceptions import AMQPConnectionError, ConnectionClosedByBroker

from tests.broker.management.client import Api, path
from tests.end_to_end.orders import bodies, contents, declare, failed_start, is_usable, publish, wait_for_log
from tests.support import CLASSIC, PERSISTENT, QUORUM, STREAM, connect, wait_until

BALANCE = "/api/rebalance/queues"


def join(cluster, *known):
    """Starts one more node, which is told only of these."""
    node = cluster.add_node()
    node.peers = ",".join(f"{each.name}={each.peer}" for each in (node, *known))
    node.start()
    return node


def settled(node):
    """By name, the nodes as they are once nothing moves any more."""
    balance = wait_until(lambda: (balance := Api(node).get(BALANCE))["settled"] and balance, 90)
    return {each["name"]: each for each in balance["nodes"]}


def members(node, queue):
    """As the queue's own log has them."""
    settled(node)
    return sorted(Api(node).get(path("queues", "/", queue))["members"])


def wait_for_members(node, queue, *expected):
    wait_until(lambda: members(node, queue) == sorted(each.name for each in expected))


def retire(node, through):
    assert Api(through).delete(path("nodes", node.name))["state"] in ("leaving", "removed")
    assert node.process.wait(90) == 0
    wait_until(lambda: node.name not in settled(through))


def kill(node, noticed_by):
    node.kill()
    wait_until(lambda: not Api(noticed_by).get(path("nodes", node.name, "drain"))["running"])


@contextmanager
def traffic(publishing_node, consuming_node, queue, arguments):
    """Checks that one connection of each kind lasts, and that each message comes exactly once and in order."""
    declare(publishing_node, queue, arguments)
    stopping, received = Event(), []

    def keep_publishing():
        with connect(publishing_node) as connection:
            channel = connection.channel()
            channel.confirm_delivery()
            count = 0
            while not stopping.wait(0.02):
                channel.basic_publish("", queue, b"%d" % count, PERSISTENT, mandatory=True)
                count += 1
            channel.basic_publish("", queue, b"last", PERSISTENT)
            return count

    def keep_consuming():
        with connect(consuming_node) as connection:
            channel = connection.channel()
            channel.basic_qos(prefetch_count=50)
            start = {"x-stream-offset": "first"} if arguments == STREAM else None
            for delivery, _, body in channel.consume(queue, arguments=start, inactivity_timeout=30):
                assert delivery and not delivery.redelivered
                if body == b"last":
                    return
                received.append(int(body))
                channel.basic_ack(delivery.delivery_tag)
            pytest.fail("the consumer was cancelled")

    with ThreadPoolExecutor() as threads:
        publishing, consuming = threads.submit(keep_publishing), threads.submit(keep_consuming)
        try:
            wait_until(lambda: received or publishing.done() or consuming.done())
            yield
        finally:
            stopping.set()
        count = publishing.result()
        consuming.result()
    assert count and received == list(range(count))


@pytest.mark.timeout(600)  # It starts six nodes, one after another.
def test_a_cluster_grows_replaces_a_node_and_shrinks_under_load(start_cluster):
    cluster = start_cluster(1)
    n0, backlog, resting = cluster[0], bodies(20, size=20_000), [f"resting-{n}" for n in range(7)]
    for queue in resting:
        declare(n0, queue, None)
    publish(n0, resting[0], backlog)

    with ExitStack() as load:
        load.enter_context(traffic(n0, n0, "quorum", QUORUM))
        load.enter_context(traffic(n0, n0, "stream", STREAM))
        n1 = join(cluster, n0)
        n2 = join(cluster, n1)
        wait_for_members(n0, resting[0], n0, n1, n2)
        load.enter_context(traffic(n1, n0, "durable", {}))

        n3, n4 = join(cluster, n2), join(cluster, n1)
        assert [node["replicas"] for node in settled(n0).values()] == [6] * 5
        declare(n2, "unreplicated", CLASSIC)
        load.enter_context(traffic(n0, n1, "unreplicated", CLASSIC))

        kill(n3, noticed_by=n0)
        assert Api(n0).delete(path("nodes", n3.name)) == {"name": "n3", "state": "removed", "queues_with_losses": []}
        n5 = join(cluster, n4)
        assert settled(n0)[n5.name]["replicas"] == 6

        retire(n2, through=n0)
        retire(n4, through=n1)
        assert sorted(node["replicas"] for node in settled(n0).values()) == [10, 10, 11]
        wait_for_members(n0, "quorum", n0, n1, n5)

    n0.kill()
    assert contents(n5, resting[0]) == backlog
    assert "was removed from the cluster" in failed_start(n2)


def test_a_lone_node_keeps_its_data_as_it_grows_and_a_member_needs_no_peer_list(start_cluster):
    cluster = start_cluster(0)
    n0 = cluster.add_node()
    secret, n0.peers = n0.env.pop("LEVERET_CLUSTER_SECRET"), ""
    n0.start()
    declare(n0, "orders", None)
    publish(n0, "orders", bodies(3))
    n0.stop()
    n0.env["LEVERET_CLUSTER_SECRET"] = secret
    n1, n2 = cluster.add_node(), cluster.add_node()
    cluster.start()
    wait_for_members(n0, "orders", n0, n1, n2)

    cluster.kill()
    n0.peers, n1.peers = "", f"n1={n1.peer}"
    del n0.env["LEVERET_CLUSTER_SECRET"]
    assert "belongs to a cluster with n1, n2" in failed_start(n0)
    n0.env["LEVERET_CLUSTER_SECRET"] = secret
    n0.start(wait=False)
    wait_for_log(n0, "Waiting for a majority")
    n1.start()
    assert contents(n1, "orders") == bodies(3)


def test_a_drained_node_leads_nothing_and_takes_no_clients_until_the_drain_is_undone(start_cluster):
    n0, n1, _ = start_cluster(3).nodes
    api, drain = Api(n1), path("nodes", "n0", "drain")
    for number in range(6):
        declare(n0, f"q{number}")
    client = connect(n0)

    with traffic(n1, n1, "q0", QUORUM):
        assert api.put(drain)["state"] == "drained"
        with pytest.raises(ConnectionClosedByBroker, match=r"320.*drained"):
            client.sleep(30)
        wait_until(lambda: [api.get(drain)[figure] for figure in ("leaders", "connections", "replicas")] == [0, 0, 6])
        n0.kill()
        n0.start(wait=False)
        wait_until(lambda: n0.log.count("This node is drained") == 2)
        assert Api(n0).status("GET", "/ready") == 503
        with pytest.raises(AMQPConnectionError):
            connect(n0)

        assert api.delete(drain)["state"] == "in_service"
        n0.wait_until_ready()
        assert api.post(BALANCE)["leaders_to_move"] >= 2
        wait_until(lambda: [node["leaders"] for node in settled(n1).values()] == [2, 2, 2])


def test_an_operators_choice_of_replicas_stays(start_cluster):
    cluster = start_cluster(3)
    n0, n1, n2 = cluster.nodes
    api, replicas = Api(n1), path("queues", "quorum", "/", "orders", "replicas")
    declare(n0, "orders")
    publish(n0, "orders", bodies(3))

    api.delete(f"{replicas}/delete", {"node": "n0"})
    n3 = join(cluster, n0)
    wait_for_members(n1, "orders", n1, n2)
    assert api.status("POST", f"{replicas}/add", {"node": "n9"}) == 404
    growth = {"queue_pattern": "^ord", "strategy": "even"}
    assert api.post("/api/queues/quorum/replicas/on/n3/grow", growth) == {"changed": 1, "refused": []}
    assert api.post("/api/queues/quorum/replicas/on/n0/grow", growth)["changed"] == 0
    api.post(f"{replicas}/add", {"node": "n0"})
    wait_for_members(n1, "orders", n0, n1, n2, n3)

    for node in (n0, n1, n2):
        assert api.delete(f"/api/queues/quorum/replicas/on/{node.name}/shrink")["changed"] == 1
    assert b"only replica" in api.request("DELETE", f"{replicas}/delete", {"node": "n3"}).data
    wait_for_members(n1, "orders", n3)
    assert contents(n0, "orders") == bodies(3)


def test_a_dead_node_that_a_queue_needs_is_removed_only_by_force(start_cluster):
    n0, n1, n2 = start_cluster(3).nodes
    api = Api(n0)
    declare(n2, "only", CLASSIC)
    declare(n2, "pair")
    api.delete(path("queues", "quorum", "/", "pair", "replicas", "delete"), {"node": "n0"})
    wait_for_members(n0, "pair", n1, n2)
    for queue in ("only", "pair"):
        publish(n0, queue, bodies(3))

    kill(n2, noticed_by=n0)
    refusal = api.request("DELETE", path("nodes", "n2"))
    assert refusal.status == 400 and b"queue 'only'" in refusal.data and b"queue 'pair'" in refusal.data
    losses = api.delete(path("nodes", "n2") + "?force=true")["queues_with_losses"]
    assert [queue["name"] for queue in losses] == ["only", "pair"]
    assert contents(n0, "pair") == bodies(3)
    assert wait_until(lambda: is_usable(n0, "only")).method.message_count == 0

    retire(n0, through=n1)
    assert b"no other node" in Api(n1).request("DELETE", path("nodes", "n1")).data
    n1.restart()
    assert contents(n1, "pair") == bodies(3)


@pytest.mark.slow
def test_a_rebalance_evens_the_leaders_after_a_node_was_replaced(start_cluster):
    cluster = start_cluster()
    n0, n1, n2 = cluster.nodes
    kill(n2, noticed_by=n0)
    Api(n0).delete(path("nodes", n2.name))
    for number in range(54):
        declare(n0, f"q{number}")
    join(cluster, n1)
    Api(n0).post(BALANCE)
    assert [node["leaders"] for node in settled(n0).values()] == [18] * 3
