"""Bugs put in on purpose, which the ordinary seeds and checks must find."""

from unittest.mock import patch

import pytest

from leveret.broker.budget.budget import Budget
from leveret.broker.catalog import changes
from leveret.broker.client.queue_clients import QueueClients
from leveret.broker.cluster.upgrader import Upgrader
from leveret.broker.queues.forwarding_numbers import ForwardingNumbers
from leveret.broker.queues.machine import BatchMachine
from leveret.broker.replica.catalog_replica import CatalogReplica
from leveret.broker.replica.change_spread import ChangeSpread
from leveret.broker.replica.local_replica import LocalReplica
from leveret.raft.catch_up_gate import CatchUpGate
from leveret.raft.core import raft_log
from leveret.raft.core.leadership import Leadership
from leveret.raft.core.replica import Replica
from leveret.raft.host import Host
from leveret.raft.levels import Levels
from leveret.raft.message import Message
from leveret.raft.rollback import memory
from leveret.raft.rollback.census import Census
from leveret.raft.rollback.guard import RollbackGuard
from leveret.raft.rollback.memory import Memory
from leveret.raft.twins import Twins
from tests.broker.cluster import test_leases as lease_stories
from tests.simulator import test_directories as stories
from tests.simulator.faults import Faults
from tests.simulator.scenario import SEEDS, Failure, choose_plot, simulate
from tests.simulator.world import Cluster


def nothing(*_):
    pass


def always(*_):
    return True


def replicas_confirm_before_the_flush():
    """Leaders count themselves, and followers answer, as soon as an entry is in memory."""
    advance, send_when_durable = Leadership.advance, Host.send_when_durable

    def hasty_advance(leadership, everyone):
        leadership.durable_index = leadership._raft_log.last_index
        advance(leadership, everyone)

    def hasty_send(host, node, message):
        (Host.send if message.kind == Message.APPENDED else send_when_durable)(host, node, message)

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


def a_copy_is_taken_for_the_original():
    return [patch.object(RollbackGuard, "start", RollbackGuard._review)]


def what_peers_remember_raises_no_doubt():
    learn = Memory.learn
    return [patch.object(Memory, "learn", lambda *arguments: learn(*arguments) and False)]


def a_majority_ends_a_doubt():
    begin = Census.__init__
    return [
        patch.object(Census, "__init__", lambda census, host, can_answer, _: begin(census, host, can_answer, False))
    ]


def a_census_binds_no_vote():
    return [patch.object(Replica, "keep_to", lambda replica, floor: None)]


def a_twin_may_link():
    return [patch.object(Twins, "objection", lambda *_: None)]


def a_queue_is_given_up_for_good():
    return [patch.object(changes, "give_up_queue", changes.renew_queue)]


def publishes_go_to_a_full_disk():
    take = Budget.disks_take
    return [patch.object(Budget, "disks_take", lambda budget, is_forwarded: not is_forwarded or take(budget, True))]


def dead_letters_go_to_a_full_disk():
    take = Budget.disks_take
    return [patch.object(Budget, "disks_take", lambda budget, is_forwarded: is_forwarded or take(budget, False))]


def a_replica_catches_up_on_a_full_disk():
    return [patch.object(CatchUpGate, "admits", always)]


def _without_limit(purpose):
    begin = Budget.__init__

    def begin_without_limit(budget, loop):
        begin(budget, loop)
        pool = getattr(budget, purpose)
        pool._fits = pool.has_room = always

    return [patch.object(Budget, "__init__", begin_without_limit)]


def batches_are_sent_without_a_budget():
    return _without_limit("in_flight")


def deliveries_are_kept_without_a_budget():
    return _without_limit("deliveries")


def forwards_are_read_without_a_budget():
    return _without_limit("forwarding")


def a_change_is_answered_before_it_has_spread():
    return [patch.object(ChangeSpread, "seconds_left", lambda *_: 0)]


LOST_COMMIT = "a leader lacks a committed entry", "a committed entry changed", "a committed entry was overruled"
APART = "logs that share an entry differ", "a replica voted twice", "two leaders", "stuck"
BUGS = {
    replicas_confirm_before_the_flush: LOST_COMMIT,
    an_unreplicated_queue_confirms_before_the_flush: (
        "a confirmed message was lost",
        "a move lost a message",
        "a target missed a message",
        "two messages of a key were out",
    ),
    an_earlier_term_is_committed_by_counting: LOST_COMMIT,
    an_older_release_may_link: ("an older release met a newer level",),
    the_level_rises_without_the_nodes_that_are_away: ("a level rose before all nodes could run it",),
    a_copy_is_taken_for_the_original: LOST_COMMIT + APART,
    what_peers_remember_raises_no_doubt: LOST_COMMIT + APART,
    a_majority_ends_a_doubt: LOST_COMMIT + APART,
    a_census_binds_no_vote: LOST_COMMIT + APART,
    a_twin_may_link: ("a twin took the link",),
    a_queue_is_given_up_for_good: ("a confirmed message was lost",),
    a_restart_forgets_the_vote: ("a replica forgot its vote", "a replica voted twice", "two leaders"),
    publishes_go_to_a_full_disk: ("messages were sent to a full disk",),
    dead_letters_go_to_a_full_disk: ("messages were sent to a full disk",),
    a_replica_catches_up_on_a_full_disk: ("a replica caught up on a full disk",),
    batches_are_sent_without_a_budget: ("too much is in flight",),
    deliveries_are_kept_without_a_budget: ("too much waits for consumers",),
    forwards_are_read_without_a_budget: ("too much is being forwarded",),
    a_change_is_answered_before_it_has_spread: ("a node trusts a catalog that lacks an answered change",),
}
# Only seeds with this plot can find these, so the others are spared, and more are searched.
NEEDED_PLOTS = dict.fromkeys(
    [an_older_release_may_link, the_level_rises_without_the_nodes_that_are_away], Faults.rolling_upgrade
)
NEEDED_PLOTS |= dict.fromkeys(
    [
        *(
            a_copy_is_taken_for_the_original,
            what_peers_remember_raises_no_doubt,
            a_majority_ends_a_doubt,
            a_census_binds_no_vote,
        ),
        *(a_twin_may_link, a_queue_is_given_up_for_good),
    ],
    Faults.mishaps,
)
NEEDED_PLOTS |= dict.fromkeys(
    [publishes_go_to_a_full_disk, dead_letters_go_to_a_full_disk, a_replica_catches_up_on_a_full_disk],
    Faults.full_disks,
)


@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug.__name__)
def test_the_simulator_catches(bug, request):
    for patcher in bug():
        patcher.start()
        request.addfinalizer(patcher.stop)
    with pytest.raises(Failure) as caught:
        for seed in range(SEEDS * 10 if bug in NEEDED_PLOTS else SEEDS):
            if NEEDED_PLOTS.get(bug) in (None, choose_plot(Cluster(seed).rng)):
                simulate(seed)
    assert any(complaint in caught.value.cause for complaint in BUGS[bug]), caught.value
    assert f"--seed {seed}" in str(caught.value)


# For what the random faults leave out: a defence, what takes its place, and the story that must then fail.
DEFENCES = [
    (memory, "have_forked", nothing, stories.test_a_rollback_that_no_peer_could_notice_leaves_two_histories_apart),
    (raft_log, "_check_term", nothing, stories.test_a_rollback_too_short_to_be_remembered_overrules_no_commit),
    (raft_log.RaftLog, "check_leads_to", nothing, stories.test_nor_does_it_by_a_snapshot),
    (Census, "_has_data", always, stories.test_a_restored_node_does_not_take_an_empty_directory_for_its_peer),
    (RollbackGuard, "await_first_word", nothing, stories.test_a_restored_replica_does_not_lead_a_queue_that_has_moved),
    (RollbackGuard, "_met_survivor", nothing, stories.test_nodes_that_were_given_up_do_not_become_a_majority_again),
    (RollbackGuard, "_has_outlived", nothing, stories.test_a_recovered_copy_stops_no_cluster_that_has_its_majority),
    (RollbackGuard, "abstains", False, stories.test_a_restored_replica_elects_no_laggard_in_an_erased_queue),
    (BatchMachine, "_note_gap", nothing, stories.test_so_is_one_after_a_rollback_too_short_to_be_remembered),
    (QueueClients, "_peer_in_doubt", nothing, stories.test_an_ack_from_before_a_restore_settles_no_later_message),
    (ForwardingNumbers, "begin_term", nothing, stories.test_dead_letters_of_a_queue_that_went_back_pass_for_no_repeats),
]


@pytest.mark.parametrize("defence", DEFENCES, ids=lambda defence: defence[1])
def test_a_story_fails_without(defence):
    *patched, story = defence
    with patch.object(*patched), stories.three_nodes(seed=0) as cluster, pytest.raises(AssertionError):
        story(cluster)


def test_a_story_fails_if_a_lease_never_ends(script):
    endless = property(lambda replica: replica._lease_until > 0)
    with patch.object(CatalogReplica, "is_current", endless), pytest.raises(AssertionError):
        lease_stories.test_a_new_leader_waits_out_the_leases_of_the_one_before(script)
