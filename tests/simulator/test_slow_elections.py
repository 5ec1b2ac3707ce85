import pytest

from leveret.broker.replica.catalog_replica import CATALOG_GROUP
from tests.simulator.world import Cluster


@pytest.mark.parametrize("flush_seconds", [1, 3])
@pytest.mark.parametrize("seed", range(6))
def test_a_leader_is_elected_even_if_every_flush_takes_seconds(seed, flush_seconds):
    cluster = Cluster(seed)
    cluster.add_machines("n0", "n1", "n2")
    assert cluster.clock.run_until(lambda: len(cluster.serving) == 3, 30)
    for machine in cluster.machines.values():
        machine.disk_seconds = flush_seconds

    cluster.machines[cluster.leader(CATALOG_GROUP).leader].stop()

    assert cluster.clock.run_until(lambda: cluster.leader(CATALOG_GROUP), 10 * flush_seconds)
