"""What a commit promises, on a simulated cluster."""

from functools import partial

import pytest

from leveret.broker.schema import queue_pb2 as pb
from tests.simulator.session_workload import Client, open_session


def worker_with_a_message(script, by_get):
    """On n2, in a transaction that has acked it."""
    script.declare("work")
    script.publish("n0", "work", b"order")
    client = Client(script.call("n2", open_session(script.machines["n2"].process)), 1)
    channel = client.channel
    channel.select_transactions()
    script.call("n2", client.do(partial(channel.getter.get, "work", False)) if by_get else client.consume("work", 1))
    script.run_until(lambda: client.inbox)
    channel.consumers.settle(pb.ACK, client.inbox[0][0], False)
    return client


@pytest.mark.parametrize("by_get", [True, False])
def test_a_commit_fails_if_its_acks_find_no_leader(script, by_get):
    client = worker_with_a_message(script, by_get)
    script.cut_off("n2")
    assert not script.call("n2", client.do(client.channel.commit), seconds=40)
    assert "queue 'work'" in client.error.detail


@pytest.mark.parametrize("by_get", [True, False])
def test_a_commit_outlasts_a_change_of_leader(script, by_get):
    client = worker_with_a_message(script, by_get)
    script.machines["n0"].stop()
    assert script.call("n2", client.do(client.channel.commit))
    script.machines["n0"].start()
    script.await_whole()
    assert (script.state("work").backlog.count, script.state("work").unacked_count) == (0, 0)


@pytest.mark.parametrize("by_get", [True, False])
def test_a_commit_fails_if_the_queue_has_taken_its_message_back(script, by_get):
    client = worker_with_a_message(script, by_get)
    for process in script.processes:
        process.node.replica_manager._disconnect_seconds = 1
    heal = script.cut_off("n2")
    script.run_until(lambda: script.state("work").backlog.count)
    script.clock.after(1, heal)
    assert not script.call("n2", client.do(client.channel.commit))
    assert "may deliver again" in client.error.detail
