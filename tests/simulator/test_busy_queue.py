"""A queue whose consumer keeps up, and what its followers are sent."""

import itertools
from collections import Counter

import pytest

from leveret.broker.catalog import changes
from leveret.broker.client.batch_builder import MessageMetadata
from leveret.broker.client.subscription import QueueSubscription
from leveret.broker.management.trends import levels_of
from leveret.broker.message.batch import MessageBatch
from leveret.broker.message.properties import Properties, encode_properties, encode_route
from leveret.broker.schema.queue_pb2 import ACK, REJECT, Command
from leveret.raft.core.holdback import HOLD_SECONDS_MAX, PINNED_SECONDS_MAX
from leveret.raft.group import UNWATCHED_ENTRIES_MIN
from leveret.raft.host import SPARE_APPEND_SECONDS, SPARE_APPEND_STEPS_MAX, UNWATCHED_APPLY_SECONDS
from leveret.raft.polling import Polling
from tests.simulator.script import Script

BODY_BYTES, INTERVAL_SECONDS = 8192, 0.002


class Traffic:
    """A publisher and a consumer on n0, which leads."""

    def __init__(self, script):
        self.script, self.client = script, script.queue_client("n0", "q")
        self.group = script.leader(self.client.queue.id)
        self.published, self.confirmed_at, self.received = 0, [], Counter()
        self.is_on, self.settlement = True, ACK
        self.subscription = QueueSubscription(self.client, 1, 100)
        self.subscription.on_delivery = self._consume
        script.call("n0", self.subscription.start())
        script.network._on_frame = lambda _, target, frame: self.received.update({target: len(frame)})
        self._publish()
        script.run_until(self.held_back)

    def held_back(self):
        return next((node for node, each in self.group.leadership.followers.items() if each.is_held_back), None)

    def _publish(self):
        if self.is_on:
            self.script.node("n0").loop.call_later(INTERVAL_SECONDS, self._publish)
            self.published += 1
            properties = encode_properties(Properties(message_id=f"m{self.published}"))
            message = MessageBatch((encode_route("", "q"), properties, bytes(BODY_BYTES)))
            self.client.publish(message, MessageMetadata(True), self)

    def answered(self, refused):
        assert not refused
        self.confirmed_at.append(self.script.clock.now)

    def _consume(self):
        while self.subscription.inbox and self.settlement is not None:
            delivery = self.subscription.take(100)
            self.subscription.settle(self.settlement, delivery.first, delivery.first + delivery.count - 1)


@pytest.fixture
def traffic():
    with Script(0).running({}) as script:
        script.network.latency = 0.0005
        script.add_machines("n0", "n1", "n2")
        script.await_whole()
        script.declare("q", {"x-queue-leader-locator": "client-local"})
        yield Traffic(script)


def test_the_follower_that_no_majority_needs_is_spared_most_bytes_and_ends_with_the_same_state(traffic):
    script, leadership = traffic.script, traffic.group.leadership
    script.clock.run_for(3)
    assert max(map(leadership.lag_of, leadership.followers.values())) < 50
    assert traffic.received["n1"] + traffic.received["n2"] < 1.5 * traffic.published * BODY_BYTES
    traffic.is_on = False
    script.clock.run_for(HOLD_SECONDS_MAX + 0.1)
    assert {each.match for each in leadership.followers.values()} == {traffic.group.raft_log.last_index}
    script.clock.run_for(2)
    assert len({replica.service.machine.snapshot() for replica in script.replicas(traffic.group.id).values()}) == 1


def follower_behind_by(traffic, entries):
    """It holds them, and has heard of their commit."""
    traffic.is_on = False
    traffic.script.clock.run_for(2)
    follower = traffic.script.replicas(traffic.group.id)[traffic.group.leadership._by_speed[0].node]
    store = follower._host.store
    prepare_checkpoint, store.before_checkpoint = store.before_checkpoint, lambda: None
    for _ in range(entries):
        traffic.group.service.service.propose()
    traffic.script.run_until(lambda: follower.raft_log.commit - follower.applied >= entries)
    return follower, prepare_checkpoint


def test_a_follower_applies_a_few_entries_in_a_turn_and_the_rest_before_a_checkpoint(traffic):
    follower, prepare_checkpoint = follower_behind_by(traffic, 100)
    before = follower.applied
    follower._host._unwatched_applies.take_all()
    follower.begin_applying()
    assert follower.applied == before + UNWATCHED_ENTRIES_MIN
    prepare_checkpoint()
    assert follower.applied == follower.raft_log.commit


def test_it_catches_up_without_a_checkpoint_too(traffic):
    follower, _ = follower_behind_by(traffic, 100)
    traffic.script.run_until(lambda: follower.applied == follower.raft_log.commit, UNWATCHED_APPLY_SECONDS + 0.05)


def test_a_follower_that_has_yet_to_apply_still_keeps_the_history_of_a_busy_queue(traffic):
    follower, _ = follower_behind_by(traffic, 2000)
    assert levels_of(follower.service.service) == (0, 0, 0)


def test_a_leader_polls_while_its_entries_are_unanswered_and_not_once_the_queue_is_quiet(traffic, monkeypatch):
    monkeypatch.setattr("leveret.raft.polling.WAIT_SECONDS_MAX", 0.01)
    script, node, polls = traffic.script, traffic.script.node("n0"), []

    def busy_clock():
        return script.clock.now

    node.host.polling = Polling(node.loop, busy_clock, busy_clock, lambda: polls.append(script.clock.now))
    script.run_until(lambda: polls, 0.5)
    traffic.is_on = False
    script.clock.run_for(1)
    polls.clear()
    script.clock.run_for(1)
    assert not polls


def test_a_growing_backlog_goes_to_both_followers_at_once(traffic):
    traffic.settlement = None
    traffic.script.clock.run_for(HOLD_SECONDS_MAX + 0.1)
    for _ in range(20):
        commit = traffic.group.raft_log.commit
        traffic.script.clock.run_for(0.05)
        assert all(each.match >= commit for each in traffic.group.leadership.followers.values())


@pytest.mark.parametrize("seconds_into_hold", [0, 0.01, 0.03, 0.1, 0.2])
def test_a_message_that_stays_unacked_soon_reaches_both_followers(traffic, seconds_into_hold):
    script, subscription = traffic.script, traffic.subscription
    script.run_until(lambda: not traffic.held_back())
    script.clock.run_for(seconds_into_hold)
    traffic.settlement = None
    script.run_until(lambda: subscription.inbox)
    subscription.take(1)
    traffic.settlement, commit = ACK, traffic.group.raft_log.commit
    script.clock.run_for(PINNED_SECONDS_MAX + 0.06)
    assert all(each.match >= commit for each in traffic.group.leadership.followers.values())


def test_among_many_busy_queues_it_does_so_with_their_longer_steps(traffic):
    script, subscription = traffic.script, traffic.subscription
    keep_queues_busy(script, 140)
    for _ in range(5):
        traffic.settlement = None
        script.run_until(lambda: subscription.inbox)
        subscription.take(1)
        traffic.settlement, commit = ACK, traffic.group.raft_log.commit
        script.clock.run_for(SPARE_APPEND_SECONDS * SPARE_APPEND_STEPS_MAX + 0.03)
        assert all(each.match >= commit for each in traffic.group.leadership.followers.values())


def keep_queues_busy(script, count):
    node, leading = script.node("n0"), {"x-queue-leader-locator": "client-local"}
    declarations = [changes.declare_queue("/", f"q{n}", arguments=leading, node="n0") for n in range(count)]
    node.catalog_replica.submit(changes.import_all(declarations))
    script.clock.run_for(0.3)

    def stir():
        node.loop.call_later(0.05, stir)
        for number in range(count):
            script.queue_client("n0", f"q{number}").command(Command(inspect=True))

    stir()
    script.clock.run_for(0.4)


@pytest.mark.parametrize("other_queues", [0, 140])
def test_confirms_hardly_pause_when_the_other_follower_freezes(traffic, other_queues):
    keep_queues_busy(traffic.script, other_queues)
    if not other_queues:
        traffic.script.run_until(traffic.held_back)
    other = traffic.group.leadership._by_speed[0].node
    traffic.script.node(other).loop.pause(5)
    del traffic.confirmed_at[:-1]
    traffic.script.clock.run_for(0.5)
    times = [*traffic.confirmed_at, traffic.script.clock.now]
    assert max(late - early for early, late in itertools.pairwise(times)) < 0.2


def test_a_follower_that_was_held_back_can_be_handed_the_leadership(traffic):
    successor = traffic.held_back()
    traffic.script.run_until(lambda: traffic.group.hand_over_to(successor), 0.5)
    traffic.script.run_until(lambda: traffic.client.leader == successor, 0.5)


def test_so_can_one_whose_window_is_always_full(traffic, monkeypatch):
    script, group = traffic.script, traffic.group
    script.machines["n2"].stop()
    monkeypatch.setattr("leveret.raft.core.progress.GROUP_WINDOW_BYTES", 1)

    def attempt():
        script.clock.run_for(0.05)
        for _ in range(2):  # The first fills the window, if the traffic has not.
            group.service.service.propose()
            group.advance()
        return group.hand_over_to("n1")

    assert any(attempt() for _ in range(4))
    script.run_until(lambda: traffic.client.leader == "n1", 1)


def test_the_fate_that_ends_a_hold_reaches_every_node(traffic):
    script = traffic.script
    script.run_until(
        lambda: (
            traffic.group.raft_log.base_index > min(each.match for each in traffic.group.leadership.followers.values())
        )
    )
    first, traffic.settlement = traffic.subscription.position, None
    script.run_until(lambda: traffic.subscription.inbox)
    traffic.subscription.take(1)
    traffic.subscription.settle(REJECT, first, first)
    traffic.is_on = False
    script.clock.run_for(2)
    assert all(script.node(name).fates.log.size for name in script.machines)


def test_nobody_is_held_back_while_messages_leave_other_than_by_an_ack(traffic):
    traffic.settlement = REJECT
    traffic.script.clock.run_for(0.1)
    for _ in range(50):
        traffic.script.clock.run_for(0.02)
        assert not traffic.held_back()
