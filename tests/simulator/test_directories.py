"""What happens to directories in ways that the random faults leave out, since they break Raft's invariants."""

from contextlib import contextmanager
from random import Random
from unittest.mock import patch

import pytest

from leveret.broker.catalog import changes
from leveret.broker.client.subscription import QueueSubscription
from leveret.broker.schema import queue_pb2 as pb
from leveret.broker.session import operations
from leveret.raft.core.members import Member, Members
from leveret.raft.formation import Formation
from leveret.raft.group import Group
from leveret.raft.storage.store import Store
from tests.simulator import health
from tests.simulator.directories import copy_of, restore
from tests.simulator.getting import get_message
from tests.simulator.invariants import GroupRecord
from tests.simulator.script import CLASSIC, Script

ONE_QUORUM_REPLICA = {"x-queue-type": "quorum", "x-quorum-initial-group-size": 1}


class NoRecords(dict):
    def __missing__(self, group_id):
        return GroupRecord()


def compact(group):
    with patch.object(Group, "_is_snapshot_worth_it", lambda group: True):
        group.compact()


class Story(Script):
    def send(self, node, name, *bodies):
        for body in bodies:
            assert self.publish(node, name, body) is None

    def drain(self, node, name):
        bodies = []
        while got := self.call(node, get_message(self.node(node), self.queue(node, name))):
            subscription, delivery, _ = got
            bodies.append(bytes(delivery.messages.body()))
            subscription.settle(pb.ACK, delivery.first, delivery.first)
        return bodies

    def copy(self, name):
        self.clock.run_for(1)
        return copy_of(self.machines[name])

    def stop(self, *names):
        for name in names:
            self.machines[name].stop()

    def start(self, *names):
        for name in names:
            self.machines[name].start()

    def await_serving(self, *names):
        self.run_until(lambda: all(self.machines[name].process.is_serving for name in names))

    def guard(self, name):
        return self.node(name).host.rollback_guard

    def stored(self, name, queue_id):
        """All that a node's log of the queue holds."""
        log = self.machines[name].process.store.logs[queue_id]
        return b"".join(log.entry(index).data for index in range(2, log.last_index + 1))


@contextmanager
def three_nodes(seed):
    with Story(seed).running({"leveret.raft.group.COMPACTION_BYTES_MIN": 1 << 30}) as story:
        story.invariants.groups = NoRecords()
        story.add_machines("n0", "n1", "n2")
        story.await_whole()
        yield story


@pytest.fixture(params=range(2))
def story(request):
    with three_nodes(request.param) as story:
        yield story


def test_all_nodes_rolled_back_to_snapshots_taken_in_turn_agree_on_the_newest(story):
    copies = {}
    for name in story.machines:
        story.declare(name)
        story.send("n0", name, name.encode())
        copies[name] = story.copy(name)
    story.stop(*copies)
    for name, copy in copies.items():
        restore(story.machines[name], copy, in_place=True)

    story.start("n0", "n1")
    story.clock.run_for(3)
    assert not story.serving
    assert "older than n1 remembers it, so the node waits for n2" in story.guard("n0").waiting_for
    story.start("n2")
    story.await_whole()
    assert [story.drain("n0", name) for name in copies] == [[b"n0"], [b"n1"], [b"n2"]]


def test_a_restored_node_does_not_take_an_empty_directory_for_its_peer(story):
    story.declare("orders")
    copy = story.copy("n2")
    story.stop("n1")
    story.send("n0", "orders", b"paid")
    story.stop("n0", "n2")
    own = copy_of(story.machines["n0"])
    story.machines["n0"].wipe()
    restore(story.machines["n2"], copy, in_place=False)

    story.start("n0", "n1", "n2")
    story.clock.run_for(3)
    assert "waits for n0 (whose data directory is empty)" in story.guard("n2").waiting_for
    story.stop("n0")
    restore(story.machines["n0"], own, in_place=True)
    story.start("n0")
    story.await_whole()
    assert story.drain("n1", "orders") == [b"paid"]


def test_a_rollback_that_no_peer_could_notice_leaves_two_histories_apart(story):
    story.declare("orders")
    queue_id, copy = story.queue("n0", "orders").id, story.copy("n2")
    story.stop("n1")
    story.send("n0", "orders", b"first history")
    story.clock.run_for(1)
    story.stop("n0", "n2")
    restore(story.machines["n2"], copy, in_place=True)
    story.start("n1", "n2")
    story.await_serving("n1", "n2")
    story.send("n1", "orders", b"second history")

    story.start("n0")
    story.clock.run_for(3)
    assert b"first history" in story.stored("n0", queue_id)
    assert not story.node("n0").host.linked
    assert story.drain("n1", "orders") == [b"second history"]


def test_a_rollback_too_short_to_be_remembered_overrules_no_commit(story, before_meeting=lambda leader: None):
    story.declare("orders")
    queue_id = story.queue("n0", "orders").id
    story.stop("n1")
    story.clock.run_for(3)
    with patch("leveret.raft.rollback.guard.STEP_SECONDS", 10):
        story.send("n0", "orders", b"in both")
    copy = story.copy("n2")
    story.send("n0", "orders", b"first history")
    heal = story.cut_off("n0")
    story.stop("n2")
    restore(story.machines["n2"], copy, in_place=True)
    story.start("n1", "n2")
    story.await_serving("n1", "n2")
    story.send("n1", "orders", b"second history", b"and more")
    before_meeting(story.leader(queue_id))

    heal()
    story.clock.run_for(3)
    assert "overruled what it had committed to queue 'orders'" in story.guard("n0").waiting_for
    assert b"first history" in story.stored("n0", queue_id)
    assert story.drain("n1", "orders") == [b"in both", b"second history", b"and more"]


def test_nor_does_it_by_a_snapshot(story):
    test_a_rollback_too_short_to_be_remembered_overrules_no_commit(story, compact)


def test_a_publish_to_a_queue_that_went_back_with_its_node_is_answered(story):
    story.declare("lone", CLASSIC)
    story.send("n1", "lone", b"kept")
    copy = story.copy("n0")
    story.restart("n0")  # So that the term after the restore is one that the publisher knows.
    story.await_whole()
    story.run_until(lambda: story.queue_client("n1", "lone").leader)
    story.send("n1", "lone", b"forgotten", b"forgotten too")
    story.stop("n0")
    restore(story.machines["n0"], copy, in_place=False)
    story.start("n0")
    story.await_whole()

    is_taken = story.publish("n1", "lone", b"perhaps", seconds=1) is None
    story.send("n1", "lone", b"new")
    assert story.drain("n1", "lone") == [b"kept", *[b"perhaps"] * is_taken, b"new"]


def test_so_is_one_after_a_rollback_too_short_to_be_remembered(story):
    story.declare("lone", ONE_QUORUM_REPLICA)
    story.clock.run_for(1)
    with patch("leveret.raft.rollback.guard.STEP_SECONDS", 10):
        story.send("n1", "lone", b"kept")
        copy = story.copy("n0")
    story.send("n1", "lone", b"forgotten")
    story.stop("n0")
    restore(story.machines["n0"], copy, in_place=True)
    story.start("n0")
    story.await_whole()

    assert "has been restored from a copy" in story.publish("n1", "lone", b"refused", seconds=1).detail
    story.send("n1", "lone", b"new")
    assert story.drain("n1", "lone") == [b"kept", b"new"]


def test_an_ack_from_before_a_restore_settles_no_later_message(story):
    story.declare("lone", ONE_QUORUM_REPLICA)
    consumer = QueueSubscription(story.queue_client("n1", "lone"), 1, 5)
    story.call("n1", consumer.start())
    copy = story.copy("n0")
    story.send("n2", "lone", b"forgotten")
    story.run_until(lambda: consumer.inbox)
    number = consumer.take(1).first
    story.stop("n0")
    restore(story.machines["n0"], copy, in_place=False)
    story.start("n0")
    story.await_whole()

    story.send("n0", "lone", b"new")
    consumer.settle(pb.ACK, number, number)
    story.clock.run_for(1)
    assert story.drain("n0", "lone") == [b"new"]


def test_dead_letters_of_a_queue_that_went_back_pass_for_no_repeats(story):
    story.declare("dead")
    story.declare(
        "lone", CLASSIC | {"x-message-ttl": 0, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
    )
    copy = story.copy("n0")
    story.send("n0", "lone", b"before")
    story.clock.run_for(1)
    story.stop("n0")
    restore(story.machines["n0"], copy, in_place=False)
    story.start("n0")
    story.await_whole()

    story.send("n0", "lone", b"after")
    story.clock.run_for(1)
    assert story.drain("n1", "dead") == [b"before", b"after"]


def test_a_restored_replica_does_not_lead_a_queue_that_has_moved(story):
    story.declare("lone", CLASSIC)
    compact(story.node("n0").catalog_replica.group)  # So that it knows of the queue before it has a leader.
    queue_id, copy = story.queue("n0", "lone").id, story.copy("n0")
    for node, is_present in (("n1", True), ("n0", False)):
        story.call("n0", story.node("n0").catalog_replica.change(changes.set_replica(queue_id, node, is_present)))
        story.await_whole()
    story.send("n1", "lone", b"paid")
    story.stop("n0")
    restore(story.machines["n0"], copy, in_place=True)
    heal = story.cut_off("n0")
    story.start("n0")
    story.clock.run_for(1)
    story.restart("n0")
    story.clock.run_for(1)

    heal()
    story.run_until(lambda: not health.ailment(story) and queue_id not in story.machines["n0"].process.store.logs)
    assert story.drain("n2", "lone") == [b"paid"]


def test_a_restored_replica_elects_no_laggard_in_an_erased_queue(story):
    story.declare("orders")
    for name in ("n1", "n2"):
        compact(story.node(name).catalog_replica.group)  # So that they know of the queue before they have a leader.
    queue, copy = story.queue("n0", "orders"), story.copy("n1")
    story.stop("n2")
    story.call("n0", operations.delete_queue(story.node("n0"), queue, if_empty=True))
    story.clock.run_for(1)
    assert queue.id not in story.machines["n0"].process.store.logs
    story.stop("n1")
    restore(story.machines["n1"], copy, in_place=False)

    story.network.block(routes := [("n0", "n2"), ("n2", "n0")])
    story.start("n1", "n2")
    story.run_until(lambda: story.guard("n1").on_hold)
    story.run_until(lambda: not story.guard("n1").on_hold)
    story.stop("n0")
    for _ in ("while it runs", "and when it starts"):
        story.clock.run_for(3)
        assert story.replicas(queue.id).keys() == {"n1", "n2"}
        assert story.leader(queue.id) is None
        story.restart("n1")
    story.network.unblock(routes)
    story.start("n0")
    story.run_until(lambda: not health.ailment(story) and not story.replicas(queue.id))


def test_deleting_a_queue_deletes_what_its_earlier_directory_would_return(story):
    story.declare("lone", CLASSIC)
    story.send("n0", "lone", b"deleted")
    queue_id, own = story.queue("n0", "lone").id, story.copy("n0")
    story.stop("n0")
    story.machines["n0"].wipe()
    story.start("n0")
    story.run_until(lambda: story.node("n1").catalog.given_up)
    story.call("n1", story.node("n1").catalog_replica.change(changes.delete_queue(story.queue("n1", "lone").id)))
    story.declare("lone", CLASSIC)

    story.stop("n0")
    restore(story.machines["n0"], own, in_place=True)
    story.start("n0")
    story.await_serving("n0")
    assert queue_id not in story.machines["n0"].process.store.logs


def greeting_of_recovered_copy(story, name):
    store = Store(copy_of(story.machines[name]).disk, story.limits)
    formation = Formation(name, [], store, Random(0))
    formation.secede(Members([Member(name, 1)]).encode())
    return formation.greeting().SerializeToString()


def test_a_recovered_copy_stops_no_cluster_that_has_its_majority(story):
    greeting = greeting_of_recovered_copy(story, "n1")
    story.stop("n1")
    story.clock.run_for(3)
    for _ in ("while it runs", "and when it starts"):
        for name in ("n0", "n2"):
            assert "has made n1 a cluster of its own" in story.node(name).host.objection("n1", greeting)
        story.clock.run_for(1)
        story.await_serving("n0", "n2")
        story.restart("n0")
        story.restart("n2")


def test_nodes_that_were_given_up_do_not_become_a_majority_again(story):
    greeting = greeting_of_recovered_copy(story, "n1")
    story.stop("n0", "n1", "n2")
    story.start("n0")
    story.clock.run_for(1)
    story.node("n0").host.objection("n1", greeting)
    story.start("n2")
    story.clock.run_for(3)
    assert not story.serving
