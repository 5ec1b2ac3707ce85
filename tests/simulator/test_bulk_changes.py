"""Many changes to the catalog at once go in steps, so that no turn of any node is long."""

from collections import Counter
from unittest.mock import patch

import pytest

from leveret.broker.catalog import changes
from leveret.broker.management.definitions.batches import Batches
from leveret.broker.message.errors import BrokerError
from leveret.broker.queues.outcome import Outcome
from leveret.broker.replica.catalog_replica import PROPOSALS_MAX
from leveret.broker.schema.queue_pb2 import Command
from leveret.raft.core import progress
from leveret.raft.core.progress import Phase
from tests.simulator import health
from tests.simulator.script import Script
from tests.simulator.world import Cluster

QUEUES = 400


@pytest.fixture
def cluster():
    with Cluster(0).running({}) as cluster:
        cluster.add_machines("n0", "n1", "n2")
        cluster.run_until(lambda: not health.ailment(cluster))
        yield cluster


def start_import(node):
    batches = Batches(node)
    for number in range(QUEUES):
        batches.add("queues", changes.declare_queue("/", f"q{number}", durable=False))
    return node.loop.create_task(batches.apply(actor=None))


def test_an_import_goes_in_steps_and_one_that_is_cut_off_says_how_far_it_got(cluster):
    node = cluster.machines["n0"].process.node
    first = start_import(node)
    cluster.run_until(lambda: node.catalog.queues_by_id)
    cluster.machines["n1"].stop()
    cluster.machines["n2"].stop()
    cluster.run_until(first.done, 60)
    with pytest.raises(BrokerError, match=rf"stopped after \d+ or more of its {QUEUES} changes"):
        first.result()

    cluster.machines["n1"].start()
    cluster.machines["n2"].start()
    cluster.run_until(lambda: not health.ailment(cluster))
    second = start_import(node)
    cluster.run_until(second.done)
    second.result()
    by_entry = Counter(queue.settings_version for queue in node.catalog.queues_by_id.values())
    assert by_entry.total() == QUEUES and max(by_entry.values()) <= 125


def test_a_connection_with_many_exclusive_queues_has_them_deleted_a_few_at_a_time(cluster):
    node = cluster.machines["n1"].process.node
    owner, replica = node.exclusive_queues.new_owner(), node.catalog_replica
    for number in range(QUEUES):
        replica.submit(changes.declare_queue("/", f"q{number}", exclusive=True, connection=owner))
    cluster.run_until(lambda: len(node.catalog.queues_by_id) == QUEUES)

    with patch.object(changes, "proposal", wraps=changes.proposal) as proposal:
        deletions = node.exclusive_queues.delete_all_of(owner)
        replica.resend()
        assert proposal.call_count == 2 * PROPOSALS_MAX
    cluster.run_until(lambda: all(each.done() for each in deletions))
    assert not node.catalog.queues_by_id


def test_idle_queues_probe_a_returning_node_a_few_at_a_time_and_a_busy_one_at_once(cluster):
    node = cluster.machines["n0"].process.node
    leading = {"x-queue-leader-locator": "client-local"}
    declarations = [changes.declare_queue("/", f"q{n}", arguments=leading, node="n0") for n in range(QUEUES)]
    node.catalog_replica.submit(changes.import_all(declarations))
    cluster.clock.run_for(3)
    cluster.network.block([("n0", "n1"), ("n1", "n0")])
    cluster.run_until(lambda: "n1" not in node.host.linked)
    groups = [node.host.groups[queue_id] for queue_id in node.catalog.queues_by_id]

    def probed():
        return [group for group in groups if group.leadership.followers["n1"].phase is not Phase.UNKNOWN]

    with patch.object(progress, "IDLE_PROBES_MAX", 20):
        cluster.network.unblock([("n0", "n1"), ("n1", "n0")])
        cluster.run_until(probed)
        node.queue_clients.of(node.catalog.queues_by_id[groups[-1].id]).command(Command(purge=True))
        cluster.run_until(lambda: groups[-1] in probed())
        assert len(probed()) <= 41
        cluster.run_until(lambda: len(probed()) == QUEUES)


def test_a_reply_is_sent_once_however_many_commands_are_under_way():
    with Script(0).running({}) as script:
        script.add_machines("n0", "n1", "n2")
        script.await_whole()
        script.declare("q", {"x-queue-leader-locator": "client-local"})
        queue_client, replies = script.queue_client("n1", "q"), []
        with patch.object(Outcome, "decode", wraps=Outcome.decode) as decode:
            for _ in range(50):
                queue_client.command(Command(purge=True), replies.append)
                script.clock.run_for(0.0002)
            script.run_until(lambda: len(replies) == 50)
        assert decode.call_count == queue_client.sequence > 5


def test_a_refusal_that_was_lost_with_its_link_is_sent_again():
    with Script(0).running({}) as script:
        script.add_machines("n0", "n1", "n2")
        script.await_whole()
        script.declare(
            "q", {"x-queue-leader-locator": "client-local", "x-max-length": 1, "x-overflow": "reject-publish"}
        )
        assert script.publish("n1", "q", b"first") is None
        script.network.block([("n0", "n1")])
        script.node("n2").loop.call_later(2, script.network.unblock, [("n0", "n1")])
        assert script.publish("n1", "q", b"second") == [0]
