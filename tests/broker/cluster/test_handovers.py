"""What clients see at the moment that a queue's leader, or its active consumer, changes."""

import pytest

from leveret.broker.catalog import changes
from leveret.broker.client.subscription import QueueSubscription
from leveret.broker.schema import queue_pb2 as pb
from leveret.broker.session import operations
from tests.simulator.getting import get_message


def leader_of(script, name):
    return script.leader(script.queue("n1", name).id)


def drain(script, node, name):
    bodies = []
    while got := script.call(node, get_message(script.node(node), script.queue(node, name))):
        subscription, delivery, _ = got
        bodies.append(delivery.messages.body())
        subscription.settle(pb.ACK, delivery.first, delivery.first)
    return bodies


@pytest.mark.parametrize("stopped", [["n0"], ["n0", "n1", "n2"]])
def test_the_first_answers_after_an_election_or_a_restart_include_all_that_was_confirmed(script, stopped):
    script.declare("work")
    script.publish("n0", "work", b"first")
    script.publish("n0", "work", b"last")
    for name in stopped:
        script.machines[name].stop()
    for name in stopped[1:]:
        script.machines[name].start()
    script.run_until(lambda: script.machines["n1"].process.is_serving)
    node, queue = script.node("n1"), script.queue("n1", "work")
    assert script.call("n1", operations.inspect_queue(node, queue)).messages == 2
    assert drain(script, "n1", "work") == [b"first", b"last"]


def test_a_publish_is_enqueued_once_if_its_leader_dies_between_commit_and_answer(script):
    script.declare("work")
    script.publish("n1", "work", b"first")
    committed_by = leader_of(script, "work").service.service
    committed_by._answer = lambda: script.clock.after(0, script.machines["n0"].stop)

    assert script.publish("n1", "work", b"second") is None

    assert script.machines["n0"].process is None
    assert committed_by.machine.backlog.count == 2
    assert drain(script, "n1", "work") == [b"first", b"second"]


def test_a_replaced_active_consumer_settles_nothing_with_its_late_ack(script):
    script.declare("work", {"x-single-active-consumer": True})
    old, new = (QueueSubscription(script.queue_client(node, "work"), 1, 5) for node in ("n2", "n1"))
    script.call("n2", old.start())
    script.call("n1", new.start())
    script.publish("n0", "work", b"order")
    script.run_until(lambda: old.inbox)
    held = old.take(1)
    assert not new.inbox
    heal = script.cut_off("n2")
    old.settle(pb.ACK, held.first, held.first)
    script.run_until(lambda: new.inbox)
    assert new.take(1).acquired

    heal()
    script.call("n2", old.queue_client.handed_over())
    script.run_until(lambda: old.loss)

    assert script.state("work").unacked_count == 1
    script.publish("n0", "work", b"next")
    script.run_until(lambda: new.inbox)
    assert not old.inbox


@pytest.mark.parametrize("deleting", [False, True])
@pytest.mark.parametrize("seconds", [0.001, 0.004, 0.01, 0.03, 0.1])
def test_a_queue_works_after_its_node_crashed_in_a_declare_or_a_delete(script, deleting, seconds):
    for machine in script.machines.values():
        machine.disk_seconds = 0.01
    node = script.node("n0")
    if deleting:
        script.declare("work")
        node.background.start(operations.delete_queue(node, script.queue("n0", "work")))
    else:
        node.background.start(operations.declare_queue(node, changes.declare_queue("/", "work", node="n0")))
    script.clock.run_for(seconds)
    script.machines["n0"].stop()
    script.clock.run_for(3)

    script.call("n1", operations.declare_queue(script.node("n1"), changes.declare_queue("/", "work", node="n1")))

    assert script.publish("n1", "work", b"order") is None
    assert drain(script, "n2", "work") == [b"order"]


@pytest.mark.parametrize("seconds", [0.5, 0.99, 1.01, 1.02, 1.03, 1.05])
def test_a_message_expires_into_its_target_once_whenever_the_leader_dies(script, seconds):
    for machine in script.machines.values():
        machine.disk_seconds = 0.01
    script.declare("dead")
    script.declare("work", {"x-message-ttl": 1000, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"})
    published_at = script.clock.now
    script.publish("n0", "work", b"order")
    script.clock.run_for(published_at + seconds - script.clock.now)
    script.machines["n0"].stop()
    script.clock.run_for(5)
    assert drain(script, "n1", "dead") == [b"order"]
    assert drain(script, "n1", "work") == []


def test_a_leader_times_its_commits_and_a_new_one_starts_afresh(script):
    script.declare("work")
    replica = leader_of(script, "work").service.service
    for machine in script.machines.values():
        machine.disk_seconds = 0.1
    began = script.clock.now
    script.publish("n0", "work", b"order")
    assert 0.02 <= replica.commit_seconds <= script.clock.now - began
    replica.group.replica.hand_over("n1")
    script.run_until(lambda: not replica.commit_seconds)


@pytest.mark.parametrize("away_seconds", [6, 100])
def test_a_publish_to_a_transient_queue_out_of_reach_is_confirmed_only_if_it_arrives_or_the_queue_goes(
    script, away_seconds
):
    script.declare("work", durable=False)
    script.publish("n1", "work", b"before")
    for process in script.processes:
        process.node.replica_manager._disconnect_seconds = 10
    script.clock.after(away_seconds, script.cut_off("n0"))

    outcome = script.publish("n1", "work", b"during", seconds=20)

    assert outcome is None
    if away_seconds == 100:
        assert "work" not in script.node("n1").catalog.vhost("/").queues
    else:
        assert drain(script, "n1", "work") == [b"before", b"during"]


def test_a_new_consumer_is_not_taken_for_a_get_that_had_its_id_before_a_restart(script):
    script.declare("work")
    for body in (b"got", b"first", b"second"):
        script.publish("n0", "work", body)
    group = leader_of(script, "work")
    group._apply = lambda is_unwatched: None  # So that both are applied in one turn, as in a replay.
    script.queue_client("n1", "work").command(pb.Command(subscribe=pb.Subscribe(consumer=1, once=True)))
    script.run_until(lambda: group.raft_log.commit == group.applied + 1)
    script.restart("n1")
    script.run_until(lambda: script.machines["n1"].process.is_serving)
    consumer = QueueSubscription(script.queue_client("n1", "work"), 1, 10)
    before = group.raft_log.last_index
    script.node("n1").background.start(consumer.start())
    script.run_until(lambda: group.raft_log.commit > before)
    del group._apply
    group.touch()

    script.publish("n1", "work", b"third")

    script.run_until(lambda: sum(delivery.count for delivery in consumer.inbox) >= 4)
    assert [body for each in consumer.inbox for body in each.messages.parts[2::3]] == [
        b"got",
        b"first",
        b"second",
        b"third",
    ]
