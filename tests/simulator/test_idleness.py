from leveret.broker.catalog import changes
from tests.simulator.world import Cluster


def test_a_queue_that_was_never_used_is_left_alone():
    cluster = Cluster(0)
    cluster.add_machines("n0", "n1", "n2")
    assert cluster.clock.run_until(lambda: len(cluster.serving) == 3, 30)
    nodes = [process.node for process in cluster.serving]
    nodes[0].catalog_replica.submit(changes.declare_queue("/", "quiet"))
    cluster.clock.run_until(lambda: False, 5)
    queue_id = cluster.catalog.vhost("/").queues["quiet"].id
    for node in nodes:
        del node.messenger.active_groups[queue_id]

    cluster.clock.run_until(lambda: False, 5)

    assert not any(queue_id in node.messenger.active_groups for node in nodes)
