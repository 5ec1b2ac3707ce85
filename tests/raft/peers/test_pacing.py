"""Two peers, joined by a link that delivers when the test says."""

from collections import deque
from types import SimpleNamespace

import pytest

from leveret.raft.levels import Levels
from leveret.raft.message import Message
from leveret.raft.peers.outbox import LARGE_FRAME_BYTES
from leveret.raft.peers.pacing import SAMPLES, UNACKNOWLEDGED_MAX
from leveret.raft.peers.peer import Peer
from leveret.raft.schema.raft_pb2 import Greeting


class End:
    def __init__(self, clock, level):
        self.now, self.levels, self.retiring = lambda: clock.now, Levels(in_force=level), False
        self.tasks, self.on_the_way, self.received = [], deque(), []
        self.turn = SimpleNamespace(output=SimpleNamespace(add=self.tasks.append))
        self.peer = Peer("other", Greeting(), self, self)

    def wake(self):
        self.on_the_way.extend(iter(self.peer.take_frame, None))

    def message_received(self, node, message, parts):
        self.received.append(message.group)

    def send(self, number, size=10):
        self.peer.send(Message(Message.APPLICATION, number), [bytes(size)])
        self.end_turn()

    def read(self, other):
        while other.on_the_way:
            self.peer.frame_received(other.on_the_way.popleft())
            self.end_turn()

    def end_turn(self):
        while self.tasks:
            self.tasks.pop()()


def linked(round_trip=0.0, level=2):
    clock = SimpleNamespace(now=0.0)
    sender, receiver = End(clock, level), End(clock, level)
    sender.send(1)
    receiver.read(sender)
    receiver.send(1)
    clock.now += round_trip
    sender.read(receiver)
    receiver.received.clear()
    return clock, sender, receiver


def send_slowly(clock, sender, count, size=10):
    for number in range(count):
        sender.send(number, size)
        clock.now += 0.002


def test_what_a_busy_peer_cannot_take_yet_leaves_as_one_frame():
    clock, sender, receiver = linked()
    send_slowly(clock, sender, 20)
    assert len(sender.on_the_way) == UNACKNOWLEDGED_MAX
    receiver.read(sender)
    sender.read(receiver)
    assert len(sender.on_the_way) == 1
    receiver.read(sender)
    assert receiver.received == [*range(20)]


@pytest.mark.parametrize(
    ("link", "size"),
    [({"round_trip": 0.05}, 10), ({"level": 1}, 10), ({}, LARGE_FRAME_BYTES)],
    ids=["long link", "older peer", "large frames"],
)
def test_nothing_waits_where_that_would_gain_nothing(link, size):
    clock, sender, _ = linked(**link)
    send_slowly(clock, sender, 20, size)
    assert len(sender.on_the_way) == 20


def test_a_stopping_node_gives_up_its_last_frames():
    clock, sender, _ = linked()
    send_slowly(clock, sender, 20)
    sender.retiring = True
    sender.wake()
    assert len(sender.on_the_way) == UNACKNOWLEDGED_MAX + 1


def test_requests_and_replies_need_no_frames_besides_even_after_a_burst():
    _, sender, receiver = linked()
    sender.send(1)
    for _ in range(3):
        sender.send(1)
        receiver.read(sender)
        receiver.send(1)
        sender.read(receiver)
        assert not sender.on_the_way


def test_an_append_and_the_news_of_its_commit_are_acknowledged_by_the_next_reply():
    _, leader, follower = linked()
    for _ in range(3):
        for _ in range(2):
            leader.send(1)
            follower.read(leader)
        assert not follower.on_the_way
        follower.send(1)
        leader.read(follower)


def test_a_link_that_has_got_longer_is_soon_taken_for_a_long_one():
    clock, sender, receiver = linked()
    for _ in range(2 * SAMPLES):
        send_slowly(clock, sender, UNACKNOWLEDGED_MAX)
        clock.now += 0.05
        receiver.read(sender)
        sender.read(receiver)
    send_slowly(clock, sender, 20)
    assert len(sender.on_the_way) == 20
