"""Bugs put in on purpose, which the ordinary seeds and checks must find."""

from unittest.mock import patch

import pytest

from leveret.broker.cluster.upgrader import Upgrader
from leveret.broker.replica.local_replica import LocalReplica
from leveret.raft.core.leadership import Leadership
from leveret.raft.core.replica import Replica
from leveret.raft.host import Host
from leveret.raft.levels import Levels
from leveret.raft.schema import raft_pb2 as pb
from tests.simulator.faults import Faults
from tests.simulator.scenario import SEEDS, Failure, choose_plot, simulate
from tests.simulator.world import Cluster


def replicas_confirm_before_the_flush():
    """Leaders count themselves, and followers answer, as soon as an entry is in memory."""
    advance, send_when_durable = Leadership.advance, Host.send_when_durable

    def hasty_advance(leadership, everyone):
        leadership.durable_index = leadership._raft_log.last_index
        advance(leadership, everyone)

    def hasty_send(host, node, message):
        (Host.send if message.kind == pb.Message.APPENDED else send_when_durable)(host, node, message)

    return patch.object(Leadership, "advance", hasty_advance), patch.object(Host, "send_when_durable", hasty_send)


def an_unreplicated_queue_confirms_before_the_flush():
    answer = LocalReplica._answer

    def hasty_answer(replica):
        with patch.object(Host, "when_durable", lambda host, callback: callback()):
            answer(replica)

    return [patch.object(LocalReplica, "_answer", hasty_answer)]


def an_earlier_term_is_committed_by_counting():
    return [patch.object(Leadership, "_may_commit_by_counting", lambda leadership, index: True)]


def a_restart_forgets_the_vote():
    save_vote = Replica._save_vote

    def save_term_only(replica, term, voted_for):
        save_vote(replica, term, "")
        replica.voted_for = voted_for

    return [patch.object(Replica, "_save_vote", save_term_only)]


def an_older_release_may_link():
    return [patch.object(Levels, "objection", lambda *_: None)]


def the_level_rises_without_the_nodes_that_are_away():
    take_up = Upgrader.take_up_common_level
    return [patch.object(Upgrader, "take_up_common_level", lambda upgrader, nodes: take_up(upgrader, ()))]


LOST_COMMIT = "a leader lacks a committed entry", "a committed entry changed", "a committed entry was overruled"
BUGS = {
    replicas_confirm_before_the_flush: LOST_COMMIT,
    an_unreplicated_queue_confirms_before_the_flush: ("a confirmed message was lost", "a move lost a message"),
    an_earlier_term_is_committed_by_counting: LOST_COMMIT,
    an_older_release_may_link: ("an older release met a newer level",),
    the_level_rises_without_the_nodes_that_are_away: ("a level rose before all nodes could run it",),
    a_restart_forgets_the_vote: ("a replica forgot its vote", "a replica voted twice", "two leaders"),
}
# Only seeds with this plot can find these, so the others are spared.
NEEDED_PLOTS = dict.fromkeys(
    [an_older_release_may_link, the_level_rises_without_the_nodes_that_are_away], Faults.rolling_upgrade
)


@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug.__name__)
def test_the_simulator_catches(bug, request):
    for patcher in bug():
        patcher.start()
        request.addfinalizer(patcher.stop)
    with pytest.raises(Failure) as caught:
        for seed in range(SEEDS):
            if NEEDED_PLOTS.get(bug) in (None, choose_plot(Cluster(seed).rng)):
                simulate(seed)
    assert any(complaint in caught.value.cause for complaint in BUGS[bug]), caught.value
    assert f"--seed {seed}" in str(caught.value)
