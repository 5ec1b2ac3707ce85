"""A snapshot transfer that is cut short goes on where it ended."""

import pytest

from leveret.raft.core.replica import Replica
from tests.raft.core.test_scripted import FOUNDERS, GROUP, Journals, roles
from tests.simulator.thresholds import ENTRY_BY_ENTRY

WORDS = [b"%d" % n for n in range(60)]


@pytest.fixture(params=range(2))
def refilling(request):
    """A world with its leader, a wiped follower that has a third of the words, and the third node."""
    with Journals(request.param).running(ENTRY_BY_ENTRY | {"leveret.raft.group.COMPACTION_BYTES_MIN": 1}) as world:
        world.add_machines(*FOUNDERS)
        world.write(world.settled_leader(), *WORDS)
        world.await_words(FOUNDERS, WORDS)
        world.clock.run_for(3)
        leader, wiped, other = roles(world)
        world.machines[wiped].stop()
        world.machines[wiped].wipe()
        world.machines[wiped].start()
        world.events.clear()
        world.run_until(lambda: world.events["snapshot_entries"] >= len(WORDS) // 3)
        yield world, leader, wiped, other


def await_refill(world, wiped, words):
    world.run_until(lambda: world.group(wiped).replica.is_voter)
    world.await_words(FOUNDERS, words)
    assert not world.machines[wiped].process.store.set_aside_groups


def test_after_each_broken_link(refilling):
    world, leader, wiped, _ = refilling
    for part in (1, 2):
        world.run_until(lambda part=part: world.events["snapshot_entries"] >= part * len(WORDS) // 3)
        world.network.sever(leader, wiped, notice_seconds=0)
        world.write(leader, b"more")
    await_refill(world, wiped, [*WORDS, b"more", b"more"])
    assert world.events["snapshot_entries"] <= len(WORDS) + 4


def test_under_another_leader(refilling):
    world, leader, wiped, other = refilling
    world.run_until(lambda: world.group(leader).hand_over_to(other))
    await_refill(world, wiped, WORDS)
    assert world.events["snapshot_entries"] <= len(WORDS) + 2


def test_after_a_message_that_the_follower_turned_away(refilling, monkeypatch):
    world, _, wiped, _ = refilling
    stage = Replica._stage

    def only_acknowledge(replica, leader, message, parts):
        monkeypatch.setattr(Replica, "_stage", stage)
        world.leader(GROUP).leadership.followers[wiped].acknowledged(message.index)
        world.leader(GROUP).touch()

    monkeypatch.setattr(Replica, "_stage", only_acknowledge)
    await_refill(world, wiped, WORDS)
