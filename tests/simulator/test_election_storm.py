from unittest.mock import patch

from leveret.broker.catalog import changes
from leveret.broker.schema.queue_pb2 import Command
from leveret.raft.storage.store import Limits
from leveret.raft.timers import CAMPAIGNS_MAX
from tests.simulator import health
from tests.simulator.world import Cluster

QUEUES = 2000


def lead_many_from_n0(cluster):
    cluster.limits, cluster.disk_seconds = Limits(), 0.005
    cluster.add_machines("n0", "n1", "n2")
    cluster.run_until(lambda: not health.ailment(cluster))
    declarations = [changes.declare_queue("/", f"q{number}", node="n0") for number in range(QUEUES)]
    cluster.machines["n0"].process.node.catalog_replica.submit(changes.import_all(declarations))
    cluster.clock.run_for(5)


def test_the_restart_of_a_node_that_leads_thousands_of_queues_costs_about_one_election_each():
    with Cluster(0).running({}) as cluster:
        lead_many_from_n0(cluster)

        def leaders():
            return [cluster.leader(queue_id) for queue_id in cluster.catalog.queues_by_id]

        assert len(leaders()) == QUEUES
        assert {group.leader for group in leaders()} == {"n0"}

        cluster.machines["n0"].stop()
        survivor, standing = cluster.machines["n1"].process.node, []
        queue_clients = [survivor.queue_clients.of(queue) for queue in survivor.catalog.queues_by_id.values()]
        with patch.object(survivor.messenger, "broadcast", wraps=survivor.messenger.broadcast) as broadcast:
            for queue_client in queue_clients:
                queue_client.command(Command(inspect=True))
            for _ in range(100):
                cluster.clock.run_for(0.05)
                standing.append(sum(group.replica.may_win for group in survivor.host.groups.values()))
        assert all(leaders())
        assert not any(queue_client.is_busy for queue_client in queue_clients)
        # Simulated nodes never run short of time. Real ones would, with more elections or questions than this.
        assert 0 < max(standing) <= 2 * CAMPAIGNS_MAX
        assert broadcast.call_count <= QUEUES
        terms = [group.replica.term for group in leaders()]
        assert sum(term - 1 for term in terms) <= 1.2 * QUEUES

        cluster.machines["n0"].start()
        cluster.clock.run_for(10)
        assert not health.ailment(cluster)
        assert [group.replica.term for group in leaders()] == terms


def test_elections_that_one_broken_link_makes_hopeless_hold_up_no_other():
    with Cluster(0).running({}) as cluster:
        lead_many_from_n0(cluster)
        cluster.network.block([("n0", "n1"), ("n1", "n0")])
        cluster.clock.run_for(5)
        timers, waiting = cluster.machines["n1"].process.host._timers, []
        for _ in range(20):
            cluster.clock.run_for(0.1)
            waiting.append(len(timers._candidates))
        assert min(waiting) == 0
