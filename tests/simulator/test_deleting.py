import pytest

from leveret.broker.catalog import changes
from leveret.broker.replica.catalog_replica import CATALOG_GROUP
from leveret.broker.session import operations
from tests.simulator.script import Script


@pytest.mark.parametrize("seconds", [0.3, 0.7])
@pytest.mark.parametrize("arguments", [{}, {"x-dead-letter-exchange": "dead"}])
def test_a_delete_gets_its_count_however_slow_the_link_from_its_leader_and_outlives_its_asker(seconds, arguments):
    with Script(0).running({}) as script:
        script.add_machines("n0", "n1", "n2")
        script.await_whole()
        catalog_leader = script.leader(CATALOG_GROUP).leader
        home, asker = (name for name in script.machines if name != catalog_leader)
        for name in ("counted", "orphaned"):
            declaration = changes.declare_queue(
                "/", name, arguments={"x-queue-leader-locator": "client-local", **arguments}, node=home
            )
            script.call(home, operations.declare_queue(script.node(home), declaration))
            assert script.publish(asker, name, b"one") is None
        script.network.slowed[home, asker] = seconds
        assert script.call(asker, operations.delete_queue(script.node(asker), script.queue(asker, "counted"))) == 1

        script.node(asker).loop.create_task(
            operations.delete_queue(script.node(asker), script.queue(asker, "orphaned"))
        )
        script.clock.run_for(0.05)
        script.machines[asker].stop()
        script.run_until(lambda: "orphaned" not in script.node(home).catalog.vhost("/").queues)
