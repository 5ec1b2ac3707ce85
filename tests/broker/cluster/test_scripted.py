"""Races that random faults seldom arrange, on a simulated cluster."""

import asyncio
from unittest.mock import Mock

import pytest

from leveret.broker.catalog import changes
from leveret.broker.client.batch_builder import MessageMetadata
from leveret.broker.client.queue_client import ROUND_WEIGHT_BYTES
from leveret.broker.client.subscription import Get, QueueSubscription, StreamSubscription
from leveret.broker.internode.answer import Answer
from leveret.broker.message.batch import MessageBatch
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.message.properties import encode_route
from leveret.broker.replica.catalog_replica import CATALOG_GROUP
from leveret.broker.replica.local_replica import QueueReplica
from leveret.broker.schema import queue_pb2 as pb
from leveret.broker.schema.cluster_pb2 import PeerMessage
from leveret.broker.session import operations
from leveret.raft.core.leadership import Leadership
from leveret.raft.entry import DamageError
from leveret.raft.host import SPARE_APPEND_SECONDS
from leveret.raft.rollback.guard import STEP_SECONDS
from tests.simulator.getting import get_message
from tests.simulator.script import CLASSIC


def test_a_crash_does_not_make_one_dead_letter_pass_for_a_repeat_of_another(script):
    script.declare("dead")
    script.declare("work", CLASSIC | {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"})
    script.leader(script.queue("n0", "dead").id).replica.hand_over("n1")
    for body in (b"first", b"second"):
        assert script.publish("n0", "work", body) is None
    script.stall_disk("n0")
    script.get("n0", "work")[0].settle(pb.REJECT, 0, 0)
    script.clock.run_for(1)
    script.restart("n0")
    script.await_whole()

    script.get("n0", "work")
    subscription, delivery = script.get("n0", "work")
    assert delivery.messages.body() == b"second"
    subscription.settle(pb.REJECT, 0, 0)
    script.clock.run_for(1)
    assert script.get("n0", "dead")[1].messages.body() == b"second"


def test_a_sender_notices_that_a_restarted_queue_has_forgotten_its_answers(script):
    script.declare("work", CLASSIC)
    script.publish("n1", "work", b"flushed")
    script.stall_disk("n0")
    script.call("n1", script.queue_client("n1", "work").ask(pb.Command(inspect=True)))
    script.restart("n0")
    script.await_whole()
    session = script.state("work").sessions["n1"]
    replayed = Answer(session.id, session.sequence, False, [])  # If the link is up in time.
    script.queue_client("n1", "work").answered(replayed)
    script.publish("n1", "work", b"in doubt")
    assert script.publish("n1", "work", b"next") is None


def test_a_batch_that_a_queue_of_one_applied_and_forgot_is_refused_and_not_sent_again(script):
    script.declare("work", CLASSIC)
    script.call("n1", operations.inspect_queue(script.node("n1"), script.queue("n1", "work")))
    replica = script.leader(script.queue("n0", "work").id).service.service
    script.clock.run_for(0.5)
    replica.answer_again()
    script.stall_disk("n0")
    replica._answer = lambda: script.clock.after(0, script.restart, "n0")

    assert script.publish("n1", "work", b"perhaps delivered").kind == ErrorKind.NOT_FOUND

    script.await_whole()
    assert script.state("work").enqueued == 0


def test_a_clean_stop_soon_after_a_crash_does_not_hide_it(script):
    script.declare("work", CLASSIC)
    script.publish("n0", "work", b"seen")
    script.stall_disk("n0")
    assert not script.get("n0", "work")[1].acquired
    script.restart("n0")
    script.restart("n0", cleanly=True)
    script.await_whole()
    assert script.get("n0", "work")[1].acquired


def test_a_clean_restart_flags_nothing_as_redelivered(script):
    script.declare("work", CLASSIC)
    script.restart("n0")
    script.await_whole()
    script.clock.run_for(1)
    script.publish("n0", "work", b"unseen")
    script.restart("n0", cleanly=True)
    script.await_whole()
    assert not script.get("n0", "work")[1].acquired


def test_a_subscription_that_commits_after_its_node_is_lost_is_evicted(script):
    script.declare("work")
    script.publish("n0", "work", b"order")
    script.clock.run_for(1)
    for machine in script.machines.values():
        machine.disk_seconds = 0.3
    group, node = script.leader(script.queue("n0", "work").id), script.node("n2")
    last_index = group.raft_log.last_index
    node.background.start(QueueSubscription(script.queue_client("n2", "work"), 1, 5).start())
    script.run_until(lambda: group.raft_log.last_index > last_index)
    script.machines["n2"].stop()
    script.run_until(lambda: script.state("work").unacked_count)
    script.run_until(lambda: script.state("work").backlog.count)


def test_a_node_without_a_majority_gives_up_with_a_reason_and_recovers(script):
    script.declare("work")
    heal = script.cut_off("n2")
    error = script.publish("n2", "work", b"lost", seconds=40)
    assert error.kind == ErrorKind.UNAVAILABLE
    assert "no reachable leader" in error.detail
    heal()
    assert script.publish("n2", "work", b"kept") is None
    assert script.get("n1", "work")[1].messages.body() == b"kept"


def test_what_a_node_had_got_returns_when_it_gives_up_on_the_queue(script):
    script.evicts_the_unreachable = False
    script.restart("n0")
    script.await_whole()
    script.declare("work", CLASSIC)
    script.publish("n0", "work", b"order")
    subscription, _ = script.get("n2", "work")
    heal = script.cut_off("n2")
    subscription.settle(pb.NACKED, 0, 0)
    script.clock.run_for(5)
    assert script.state("work").unacked_count == 1
    heal()
    script.run_until(lambda: script.state("work").backlog.count == 1)


def test_a_publish_to_a_queue_whose_only_node_is_down_is_nacked(script):
    script.declare("work", CLASSIC)
    script.machines["n0"].stop()
    error = script.publish("n1", "work", b"order")
    assert isinstance(error, BrokerError)
    assert "home node 'n0'" in error.detail


def test_a_backlog_stays_ahead_when_a_classic_queue_becomes_a_quorum_queue(script):
    script.declare("work", CLASSIC)
    script.publish("n0", "work", b"old")
    script.call(
        "n0",
        script.node("n0").catalog_replica.change(changes.amend_queue(script.queue("n0", "work").id, type="quorum")),
    )
    script.run_until(lambda: script.state("work").settings.quorum)
    script.publish("n0", "work", b"new")
    assert script.get("n0", "work")[1].messages.body() == b"old"


def test_a_queue_of_one_waits_for_the_disk_once_it_is_a_quorum_queue(script):
    script.declare("work", CLASSIC)
    queue_id = script.queue("n0", "work").id
    script.call(
        "n0", script.node("n0").catalog_replica.change(changes.amend_queue(queue_id, type="quorum", replicas=1))
    )
    script.run_until(lambda: script.state("work").settings.quorum)
    script.stall_disk("n0")
    script.queue_client("n0", "work").command(pb.Command(inspect=True))
    script.clock.run_for(0.5)
    assert script.queue_client("n0", "work").is_busy


def test_a_publish_through_a_stale_node_is_not_confirmed_into_a_queue_that_was_replaced(script, monkeypatch):
    monkeypatch.setattr(
        "leveret.raft.group.COMPACTION_BYTES_MIN", 1 << 30
    )  # So the node learns of one change at a time.
    script.declare("work")
    heal = script.cut_off("n2")
    node = script.node("n0")
    script.call("n0", operations.delete_queue(node, script.queue("n0", "work")))
    script.call("n0", operations.declare_queue(node, changes.declare_queue("/", "work", node="n0")))
    script.clock.after(0.5, heal)
    assert isinstance(script.publish("n2", "work", b"order"), BrokerError)


@pytest.mark.parametrize("kind", ["quorum", "stream"])
def test_a_consumer_that_only_waits_is_told_when_its_node_has_no_majority(script, kind):
    script.declare("work", {"x-queue-type": kind})
    queue_client = script.queue_client("n2", "work")
    if kind == "stream":
        subscription = StreamSubscription(queue_client, 1, (), False)
        script.call("n2", subscription.start(pb.Seek()))
    else:
        subscription = QueueSubscription(queue_client, 1, 5)
        script.call("n2", subscription.start())
    script.clock.run_for(40)
    script.cut_off("n2")
    script.clock.run_for(25)
    assert subscription.loss is None
    script.run_until(lambda: subscription.loss)
    assert subscription.loss.kind == ErrorKind.UNAVAILABLE


@pytest.mark.parametrize("durable", [True, False])
def test_a_slow_disk_holds_back_publishes_that_need_no_flush(script, durable):
    script.declare("work", CLASSIC, durable=durable)
    script.stall_disk("n0", seconds=2)
    size = script.limits.congested_bytes // 4
    confirmed = []

    class Receipt:
        answered = confirmed.append

    for _ in range(8):
        script.queue_client("n0", "work").publish(
            MessageBatch((encode_route("", "work"), b"\0\0", bytes(size))), MessageMetadata(), Receipt()
        )
        script.clock.run_for(0.1)
    assert 0 < len(confirmed) <= 4
    script.run_until(lambda: len(confirmed) == 8)


def test_damage_met_while_handing_over_costs_the_replica_and_not_the_node(script, monkeypatch):
    script.declare("work")
    script.publish("n0", "work", b"order")

    def read_the_rest_of_the_log(leadership, node):
        monkeypatch.undo()
        raise DamageError("a block fails its checksum")

    monkeypatch.setattr(Leadership, "ready_successor", read_the_rest_of_the_log)
    group = script.leader(script.queue("n0", "work").id)
    script.node("n0").replica_manager.relocator.hand_over(group.id, "n1")
    script.run_until(lambda: not group.is_open)
    script.await_whole()
    assert script.get("n0", "work")[1].messages.body() == b"order"


def test_many_readers_of_a_stream_take_turns_with_the_rest_of_the_node(script, monkeypatch):
    monkeypatch.setattr("leveret.broker.replica.local_replica.TURN_BYTES_MAX", 5000)
    script.declare("events", {"x-queue-type": "stream"})
    readers = [StreamSubscription(script.queue_client("n0", "events"), n, [b"rare"], False) for n in range(1, 21)]
    for reader in readers:
        script.call("n0", reader.start(pb.Seek()))
    service = script.replicas(script.queue("n0", "events").id)["n0"].service
    advanced, served = service.advanced, []

    def count_served():
        before = sum(reader.position for reader in readers)
        advanced()
        served.append(sum(reader.position for reader in readers) - before)

    service.advanced = count_served
    script.publish("n0", "events", bytes(1000))
    script.run_until(lambda: sum(served) == len(readers))
    assert max(served) <= 5


@pytest.mark.parametrize("node", ["n0", "n1"])
def test_messages_that_are_got_come_with_the_answer_or_by_a_feed_if_they_do_not_fit(script, monkeypatch, node):
    script.declare("work")
    bodies = [b"%d" % number * 100 for number in range(5)]
    for body in bodies:
        script.publish("n0", "work", body)
    replica, receive, feeds = script.leader(script.queue("n0", "work").id).service.service, QueueReplica.receive, []

    def counting_feeds(self, queue_client, message, parts):
        feeds.extend([message.consumer] * (self is replica and message.kind == PeerMessage.FEED))
        receive(self, queue_client, message, parts)

    async def get_all():
        queue = script.queue(node, "work")
        return await asyncio.gather(*(get_message(script.node(node), queue) for _ in bodies))

    monkeypatch.setattr(QueueReplica, "receive", counting_feeds)
    monkeypatch.setattr("leveret.broker.replica.feeds.DELIVERY_BATCH_BYTES", 250)

    assert [delivery.messages.body() for _, delivery, _ in script.call(node, get_all())] == bodies
    assert len(feeds) == 2


def test_batches_wait_for_the_round_before_them_unless_they_are_worth_their_own(script, monkeypatch):
    monkeypatch.setattr("leveret.broker.client.queue_client.BATCH_BYTES", 1)
    script.declare("work")
    script.publish("n0", "work", b"warms the line up")
    raft_log, queue_client = script.leader(script.queue("n0", "work").id).raft_log, script.queue_client("n0", "work")
    before, receipt = raft_log.last_index, Mock()
    for name in ("n1", "n2"):
        script.stall_disk(name, seconds=2 if name == "n1" else 1)

    def entries_after(body):
        queue_client.publish(MessageBatch((encode_route("", "work"), b"\0\0", body)), MessageMetadata(True), receipt)
        script.clock.run_for(0.01)
        return raft_log.last_index - before

    assert [entries_after(body) for body in (b"a", b"b", b"c", bytes(ROUND_WEIGHT_BYTES), b"d")] == [1, 1, 1, 4, 4]
    script.run_until(lambda: receipt.answered.call_count == 5)
    assert [script.get("n0", "work")[1].messages.body()[:1] for _ in range(6)] == [b"w", b"a", b"b", b"c", b"\0", b"d"]


def test_the_last_consumer_is_told_of_an_auto_delete_only_once_every_node_knows(script):
    script.declare("work", auto_delete=True)
    leader = script.leader(CATALOG_GROUP).leader
    lagging = next(name for name in ("n1", "n2") if name != leader)
    queue, subscription = script.queue(leader, "work"), QueueSubscription(script.queue_client(leader, "work"), 1, 1)
    script.call(leader, subscription.start())
    catalog_group = script.node(lagging).catalog_replica.group
    catalog_group._apply = lambda is_unwatched: None
    subscription.cancel()
    script.run_until(lambda: queue.id not in script.node(leader).catalog.queues_by_id)

    reaping = script.node(leader).loop.create_task(operations.reap_if_unused(script.node(leader), queue))
    script.clock.run_for(0.3)
    assert not reaping.done()
    del catalog_group._apply
    catalog_group.touch()
    script.run_until(reaping.done)
    assert queue.id not in script.node(lagging).catalog.queues_by_id


def late_registration(script, name):
    """What a process that died on starting left on its way."""
    node = script.node(name)
    return changes.proposal(name, 12345, 0, changes.register(name, node.host.formation.directory_id))


def test_a_relayed_registration_of_a_dead_process_does_not_silence_the_running_one(script):
    leader = script.leader(CATALOG_GROUP).leader
    restarted, relay = (name for name in script.machines if name != leader)
    script.node(relay).messenger.send(
        leader, CATALOG_GROUP, PeerMessage(kind=PeerMessage.PROPOSE), [late_registration(script, restarted)]
    )
    script.clock.run_for(1)
    change = changes.declare_queue("/", "work", node=restarted)
    assert script.call(restarted, script.node(restarted).catalog_replica.change(change))


def test_a_running_node_that_a_dead_process_has_displaced_ends_so_as_to_be_started_again(script):
    group = script.leader(CATALOG_GROUP)
    name = next(name for name in script.machines if name != group.leader)
    displaced = script.node(name).displaced
    group.propose(late_registration(script, name))
    script.run_until(displaced.done)
    script.run_until(lambda: script.node(name).displaced is not displaced)
    script.await_whole()
    assert script.call(name, script.node(name).catalog_replica.change(changes.declare_queue("/", "work", node=name)))


def test_a_starting_node_registers_again_if_a_dead_process_did_so_after_it(script):
    group = script.leader(CATALOG_GROUP)
    name, propose = next(name for name in script.machines if name != group.leader), group.propose

    def followed_by_the_late_one(data):
        del group.propose
        return propose(data) and propose(late_registration(script, name))

    group.propose = followed_by_the_late_one
    script.restart(name)
    started = script.node(name)
    script.await_whole()
    assert script.node(name) is started
    assert script.call(name, script.node(name).catalog_replica.change(changes.declare_queue("/", "work", node=name)))


def test_a_queue_of_one_flushes_at_once_for_a_confirm_and_in_bulk_for_gets(script):
    script.declare("work", CLASSIC)
    script.machines["n0"].disk_seconds = 0.0001
    group, store = script.leader(script.queue("n0", "work").id), script.machines["n0"].process.store
    before = store.flushes
    for _ in range(40):
        assert script.publish("n0", "work", b"tea") is None
    assert store.flushes - before >= 40

    before, began = store.flushes, script.clock.now
    for _ in range(40):
        script.get("n0", "work")[0].settle(pb.ACK, 0, 0)
    seconds = script.clock.now - began
    assert store.flushes - before <= 1 + seconds / SPARE_APPEND_SECONDS + seconds / STEP_SECONDS < 30
    script.clock.run_for(0.1)
    assert group.leadership.durable_index == group.raft_log.last_index


def test_few_queues_keep_a_batch_between_turns_and_none_once_it_is_idle(script, monkeypatch):
    monkeypatch.setattr("leveret.broker.replica.manager.BATCH_CACHES_MAX", 2)
    names = ["a", "b", "c"]
    for name in names:
        script.declare(name)
        parts = (encode_route("", name), b"\0\0", b"tea") * 3
        script.queue_client("n0", name).publish(MessageBatch(parts), MessageMetadata(True), Mock())
    script.clock.run_for(1)

    def kept():
        return sum(len(script.state(name).batch_cache._batches) for name in names)

    for name in names:
        script.node("n0").loop.create_task(get_message(script.node("n0"), script.queue("n0", name)))
    script.run_until(lambda: all(script.state(name).unacked_count for name in names))
    assert kept() == 2
    script.clock.run_for(1)
    assert kept() == 0


def test_a_get_outlasts_a_change_of_leader_just_as_its_message_arrives(script, monkeypatch):
    script.declare("work")
    script.publish("n0", "work", b"tea")
    receive, arrivals = Get.delivered, []

    def receive_and_lose_the_leader(get, *message):
        receive(get, *message)
        arrivals.append(bool(get.inbox))
        if len(arrivals) == 1:
            get.queue_client.node_changed("n0")
            script.leader(get.queue_client.queue.id).replica.hand_over("n2")

    monkeypatch.setattr("leveret.broker.replica.local_replica.enclose_got", lambda *_: None)
    monkeypatch.setattr(Get, "delivered", receive_and_lose_the_leader)

    assert script.get("n1", "work")[1].messages.body() == b"tea"
    assert arrivals == [True, True]


def test_a_leader_whose_tick_was_overruled_keeps_time_when_it_leads_again(script):
    script.declare("work", {"x-message-ttl": 300})
    group = script.leader(script.queue("n0", "work").id)
    assert script.publish("n0", "work", b"first") is None
    routes = [route for other in ("n1", "n2") for route in (("n0", other), (other, "n0"))]
    script.network.block(routes)
    for _ in range(50):
        group.service.service.propose()
    script.clock.run_for(4)
    script.network.unblock(routes)
    script.await_whole()
    script.clock.run_for(2)
    assert script.leader(group.id).hand_over_to("n0")
    script.run_until(lambda: group.is_authoritative)
    assert script.publish("n0", "work", b"second") is None
    script.run_until(lambda: script.state("work").dropped == 2)
