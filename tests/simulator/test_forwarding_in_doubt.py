import pytest

from leveret.broker.client.queue_client import LEADER_TIMEOUT_SECONDS
from tests.simulator.workload import Workload
from tests.simulator.world import Cluster


@pytest.mark.parametrize("seed", range(2))
def test_a_dead_letter_arrives_once_although_its_target_took_too_long_to_answer(seed):
    cluster = Cluster(seed)
    clock, workload = cluster.clock, Workload(cluster, "source")
    cluster.add_machines("n0", "n1", "n2")
    assert clock.run_until(lambda: len(cluster.serving) == 3, 30)
    process = cluster.serving[0]

    async def declare_and_publish():
        dying = {"x-message-ttl": 500, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "target"}
        await workload.declare_queue(process.node, "target", {})
        await workload.declare_queue(process.node, "source", dying | {"x-queue-type": "classic"})
        workload._send(process, workload._compose(publisher=None))

    process.node.background.start(declare_and_publish())
    assert clock.run_until(lambda: any(message.confirmed for message in workload.messages.values()), 30)
    for other in cluster.serving[1:]:  # The source needs no other node's disk, but the target does.
        cluster.machines[other.name].stalled_until = clock.now + LEADER_TIMEOUT_SECONDS + 3
    clock.run_for(LEADER_TIMEOUT_SECONDS + 10)

    assert not workload.machine("source").is_sending
    assert workload.machine("target").backlog.count == 1
