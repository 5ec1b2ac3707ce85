from tests.broker.management.client import Api
from tests.end_to_end.copies import copy_while_running, twin_of
from tests.end_to_end.orders import (
    bodies,
    contents,
    contents_as_leader,
    declare,
    is_usable,
    leveret,
    publish,
    wait_for_log,
    wait_until_refilled,
)
from tests.support import CLASSIC, QUORUM, wait_until

ORDERS = bodies(30)


def recover(node, answer):
    return leveret("recover", "--data-dir", node.data_dir, input=f"{answer}\n")


def test_a_survivor_goes_on_alone_and_fills_empty_nodes(start_cluster):
    cluster = start_cluster()
    survivor = cluster[1]
    for node, queue, kind in (
        (cluster[0], "orders", QUORUM),
        (survivor, "here", CLASSIC),
        (cluster[0], "away", CLASSIC),
    ):
        declare(node, queue, kind)
        publish(node, queue, ORDERS)
    cluster[2].wipe()
    publish(cluster[0], "orders", [b"reached the survivor"])
    assert "another process is using" in recover(survivor, "y").stdout
    cluster.kill()
    cluster[0].wipe()

    refused = recover(survivor, "n")
    assert refused.returncode == 1
    assert "without n0, n2" in refused.stdout
    assert "queue 'away' in vhost '/' loses ALL its messages" in refused.stdout
    assert "queue 'orders' in vhost '/' loses whatever had not reached this node" in refused.stdout
    assert "queue 'here' in vhost '/' loses nothing" in refused.stdout
    assert recover(survivor, "y").returncode == 0
    assert "a cluster of its own already" in recover(survivor, "y").stdout

    survivor.start()
    publish(survivor, "orders", [b"alone"])
    assert contents(survivor, "here") == ORDERS
    wait_until(lambda: is_usable(survivor, "away"))
    assert contents(survivor, "away") == []

    cluster.start()
    for node in (cluster[0], cluster[2]):
        wait_until_refilled(node, "orders")
    assert contents_as_leader(cluster, cluster[2], "orders") == [*ORDERS, b"reached the survivor", b"alone"]


def test_nodes_that_come_back_with_old_data_never_become_a_majority(start_cluster):
    cluster = start_cluster()
    survivor, old = cluster[1], (cluster[0], cluster[2])  # One dials the survivor, and the other is dialled by it.
    declare(survivor, "orders")
    cluster[0].kill()
    publish(survivor, "orders", ORDERS)
    survivor.kill()
    cluster[0].start()
    publish(cluster[0], "orders", [b"given up"])
    cluster.kill()
    assert recover(survivor, "y").returncode == 0
    survivor.start()

    for node in old:
        node.start(wait=False)
        wait_for_log(node, "`leveret recover` has let n1 go on alone (to join it, empty this data directory)")
    assert contents(survivor, "orders") == ORDERS
    cluster.kill()
    for node in old:
        node.log_path.unlink()
        node.start(wait=False)
    for node in old:
        wait_for_log(node, "so the node waits for n1.")
        assert "is ready" not in node.log

    cluster[0].wipe()
    survivor.start()
    cluster[0].start()
    assert contents(cluster[0], "orders") == ORDERS


def test_a_recovered_copy_of_a_running_node_leaves_the_live_cluster_alone(start_cluster):
    cluster = start_cluster()
    declare(cluster[0], "orders")
    publish(cluster[0], "orders", ORDERS)
    with twin_of(cluster[1]) as staging:
        copy_while_running(cluster[1], staging.data_dir)
        assert recover(staging, "y").returncode == 0
        staging.start()
        for node in (cluster[0], cluster[2]):
            wait_for_log(node, "`leveret recover` has made n1 a cluster of its own")
        publish(cluster[0], "orders", [b"live"])

        cluster.kill()
        for node in (cluster[0], cluster[2]):
            node.start(wait=False)
        cluster[2].wait_until_ready()
        assert contents(cluster[2], "orders") == [*ORDERS, b"live"]
        assert b"live" not in contents(staging, "orders")


def test_a_recovered_copy_pauses_a_shovel_that_would_drain_the_live_cluster(start_cluster):
    cluster = start_cluster()
    shovel = {"src-uri": cluster[0].url, "src-queue": "far", "dest-uri": "amqp://", "dest-queue": "near"}
    Api(cluster[1]).put("/api/parameters/shovel/%2F/in", {"value": shovel})
    with twin_of(cluster[1]) as staging:
        declare(cluster[1], "orders")
        copy_while_running(cluster[1], staging.data_dir)
        assert "shovel 'in' in vhost '/' is paused" in recover(staging, "y").stdout
        staging.start()
        assert [each["state"] for each in Api(staging).get("/api/shovels")] == ["paused"]


def test_a_directory_without_a_node_is_refused_and_left_alone(tmp_path):
    result = leveret("recover", "--data-dir", tmp_path / "mistyped", "--yes")
    assert result.returncode == 1
    (line,) = result.stdout.splitlines()
    assert "holds no node's data" in line
    assert not any(tmp_path.iterdir())
