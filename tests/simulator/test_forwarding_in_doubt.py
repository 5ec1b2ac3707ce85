import pytest

from leveret.broker.catalog import changes
from leveret.broker.client.queue_client import LEADER_TIMEOUT_SECONDS
from tests.simulator.workload import VHOST, Workload
from tests.simulator.world import Cluster

DYING = {"x-message-ttl": 0, "x-dead-letter-exchange": "dead"}
INTO_TARGET = {"x-message-ttl": 0, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "target"}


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


def test_dead_letters_for_a_queue_without_a_majority_hold_up_no_others_and_arrive_once():
    limits = {
        "leveret.broker.replica.forwarder.WINDOW_MESSAGES": 4,
        "leveret.broker.queues.queue.OUTGOING_RUNS_MAX": 2,
        "leveret.broker.queues.run_heap.PAGE_RUNS": 3,
    }
    with Cluster(0).running(limits) as cluster:
        clock, workload = cluster.clock, Workload(cluster, "source")
        cluster.add_machines("n0", "n1", "n2")
        assert clock.run_until(lambda: len(cluster.serving) == 3, 30)
        process, single = cluster.serving[0], {"x-queue-type": "classic"}

        async def declare():
            await process.node.catalog_replica.change(changes.declare_exchange(VHOST, "dead", "fanout"))
            await workload.declare_queue(process.node, "source", single | DYING)
            for name, arguments in (("stalled", {}), ("near", single)):
                await workload.declare_queue(process.node, name, arguments)
                await process.node.catalog_replica.change(changes.bind(VHOST, "dead", name, ""))

        assert clock.run_until(process.node.background.start(declare()).done, 30)
        clock.run_for(1)
        for other in cluster.serving[1:]:
            cluster.machines[other.name].stalled_until = clock.now + 10
        for _ in range(40):
            process.node.loop.call_soon(workload._send, process, workload._compose(publisher=None))
        assert clock.run_until(lambda: workload.machine("near").backlog.count == 40, 5)

        assert clock.run_until(lambda: not workload.machine("source").is_sending, 30)
        assert [workload.machine(name).enqueued for name in ("stalled", "near")] == [40, 40]


def test_a_target_forgets_the_numbers_of_a_source_only_once_that_is_deleted():
    with Cluster(0).running({"leveret.broker.replica.housekeeping.SOURCES_UNCHECKED_MAX": 0}) as cluster:
        cluster.add_machines("n0")
        clock, sources = cluster.clock, [Workload(cluster, name) for name in ("deleted", "silent", "busy")]
        assert clock.run_until(lambda: cluster.serving, 30)
        process, queues = cluster.serving[0], cluster.catalog.vhost(VHOST).queues

        async def forward_from(source):
            await source.declare_queue(process.node, "target", {})
            await source.declare_queue(process.node, source.name, INTO_TARGET)
            source._send(process, source._compose(publisher=None))

        for source in sources[:2]:
            process.node.background.start(forward_from(source))
        clock.run_for(1)
        process.node.background.start(process.node.catalog_replica.change(changes.delete_queue(queues["deleted"].id)))
        cluster.machines["n0"].clock_error = 48 * 3600
        clock.run_for(1)
        process.node.background.start(forward_from(sources[2]))
        clock.run_for(1)
        assert list(sources[0].machine("target").repeats.origins) == [queues["silent"].id, queues["busy"].id]
