"""Raft's hard cases one by one, replicating a list instead of a queue."""

import pytest

from leveret.raft.core.members import Member, Members
from leveret.raft.core.replica import Replica
from leveret.raft.entry import COMMAND, DamageError
from leveret.raft.message import Message
from leveret.raft.parts import Packed, pack
from leveret.raft.storage import records
from tests.simulator.world import World

GROUP = 7
FOUNDERS = "a", "b", "c"


class Journal:
    """The application, its service and its machine: a list of words, which stay in the log until `clear`."""

    pinned_bytes = 0
    roster_group = GROUP

    def __init__(self, host):
        self.host = host
        self.machine = self
        self._indexes = []
        self._log = None

    @property
    def words(self):
        return [self._log.entry(index).data for index in self._indexes]

    def apply(self, index, entry):
        if entry.kind == COMMAND:
            self._indexes = [] if entry.data == b"clear" else [*self._indexes, index]

    def snapshot(self):
        return pack([b"%d" % index for index in self._indexes])

    def restore(self, state):
        packed = Packed(state)
        self._indexes = list(map(int, packed.parts(0, len(packed.sizes))))

    def pinned(self):
        return [(index, index) for index in self._indexes]

    def formed(self, founders):
        if founders.is_voter(self.host.name, self.host.formation.directory_id):
            voters = Members(Member(*founders.by_node[name]) for name in FOUNDERS)
            self.host.replica_set.found(GROUP, voters, self.snapshot(), volatile=False, promptly=False)

    def serve(self, group):
        self._log, self._indexes = group.log, []
        return self

    def expects(self, group_id):
        return self.host.formation.founding is not None

    def heartbeat_mark(self):
        return 0

    def ignore(self, *_):
        pass

    objection = peer_changed = heartbeat_echoed = leader_changed = advanced = closed = ignore


class Journals(World):
    def application(self, process):
        return process.watch(self.invariants, Journal(process.host))

    def launch(self, process):
        process.host.start(process.node)
        process.host.replica_set.resume(GROUP)

    def settled_leader(self, among=None):
        def find():
            leaders = [name for name, group in self.replicas(GROUP).items() if group.is_authoritative]
            return next((name for name in leaders if among is None or name in among), None)

        self.run_until(find)
        return find()

    def group(self, name):
        return self.replicas(GROUP)[name]

    def write(self, leader, *words):
        for word in words:
            assert self.group(leader).propose(word)

    def await_words(self, names, words):
        self.run_until(lambda: all(self.machines[name].process.node.words == words for name in names))

    def cut(self, name, others):
        routes = [route for other in others for route in ((name, other), (other, name))]
        self.network.block(routes)
        return lambda: self.network.unblock(routes)


@pytest.fixture(params=range(3))
def world(request):
    with Journals(request.param).running({"leveret.raft.group.COMPACTION_BYTES_MIN": 1}) as world:
        world.add_machines(*FOUNDERS)
        world.write(world.settled_leader(), b"one")
        world.await_words(FOUNDERS, [b"one"])
        yield world


def roles(world):
    leader = world.settled_leader()
    return leader, *(name for name in FOUNDERS if name != leader)


def test_an_idle_group_says_nothing_and_keeps_its_leader(world):
    world.clock.run_for(1)
    leader, since = world.settled_leader(), world.clock.now
    term = world.group(leader).replica.term
    world.clock.run_for(10)
    assert world.network.last_frame_at < since
    assert (world.settled_leader(), world.group(leader).replica.term) == (leader, term)


def test_the_survivors_elect_a_leader_and_the_dead_one_catches_up(world):
    old, *others = roles(world)
    world.machines[old].stop(silently=True)
    world.write(world.settled_leader(), b"two")
    world.await_words(others, [b"one", b"two"])
    world.machines[old].start()
    world.await_words([old], [b"one", b"two"])


def test_a_leader_without_a_majority_steps_down_and_its_entries_are_overruled(world):
    old, *others = roles(world)
    heal = world.cut(old, others)
    world.write(old, b"doomed")
    world.run_until(lambda: not world.group(old).leadership)
    world.write(world.settled_leader(others), b"two")
    heal()
    world.await_words(FOUNDERS, [b"one", b"two"])


def test_a_follower_that_cannot_reach_the_leader_does_not_unseat_it(world):
    leader, lonely, other = roles(world)
    term = world.group(leader).replica.term
    heal = world.cut(lonely, [leader])
    world.clock.run_for(8)
    assert world.group(lonely).leader is None
    heal()
    world.write(leader, b"two")
    world.await_words(FOUNDERS, [b"one", b"two"])
    assert [world.group(name).replica.term for name in (leader, lonely, other)] == [term] * 3


def test_a_replica_that_lacks_a_committed_entry_cannot_win(world):
    leader, behind, current = roles(world)
    world.machines[behind].stop()
    world.write(leader, b"two")
    world.await_words([leader], [b"one", b"two"])
    world.machines[leader].stop()
    world.machines[behind].start()
    assert world.settled_leader() == current


def test_a_hand_over_takes_one_term_and_keeps_what_was_proposed(world):
    old, successor, _ = roles(world)
    world.clock.run_for(0.5)
    term = world.group(old).replica.term
    world.write(old, b"two")
    world.run_until(lambda: world.group(old).replica.hand_over(successor))
    assert world.settled_leader() == successor
    assert world.group(successor).replica.term == term + 1
    world.await_words(FOUNDERS, [b"one", b"two"])


def test_a_learner_counts_for_nothing_until_it_has_caught_up(world):
    leader, absent, _ = roles(world)
    world.machines[absent].stop()
    assert world.group(leader).leadership.add_member("d")
    world.write(leader, b"two")
    world.await_words([leader], [b"one", b"two"])
    assert "d" not in world.group(leader).members.voters
    world.add_machines("d")
    world.run_until(lambda: "d" in world.group(leader).members.voters)
    world.await_words(["d"], [b"one", b"two"])


def test_a_follower_behind_the_log_gets_a_snapshot_with_the_entries_that_it_pins(world):
    leader, behind, _ = roles(world)
    world.machines[behind].stop()
    world.write(leader, b"gone", b"clear", b"two", b"three")
    world.run_until(lambda: world.group(leader).raft_log.base_index == world.group(leader).raft_log.last_index)
    installs = world.events["install"]
    world.machines[behind].start()
    world.await_words([behind], [b"two", b"three"])
    assert world.events["install"] == installs + 1


def test_entries_kept_for_a_transfer_go_when_it_ends(world, monkeypatch):
    leader = roles(world)[0]
    group = world.group(leader)
    word = group.raft_log.last_index

    def holds_blocks():
        return any(key.startswith(records.blocks_prefix(group.log.slot)) for key in world.machines[leader].disk.table)

    with monkeypatch.context() as during_transfer:
        during_transfer.setattr(group.leadership, "still_needed", lambda: (group.applied, [(word, word)]))
        world.write(leader, *[b"padding"] * 20, b"clear")
        world.run_until(lambda: group.raft_log.base_index == group.raft_log.last_index)
        world.run_until(holds_blocks)
    world.run_until(lambda: not holds_blocks())


def test_a_wiped_replica_replaces_its_old_self(world):
    leader, wiped, _ = roles(world)
    old_id = world.group(wiped).replica.id
    world.machines[wiped].stop()
    world.machines[wiped].wipe()
    world.machines[wiped].start()
    world.await_words([wiped], [b"one"])
    world.run_until(lambda: world.group(leader).members.is_voter(wiped, world.group(wiped).replica.id))
    assert world.group(wiped).replica.id != old_id


def test_a_replica_that_is_back_from_an_empty_directory_before_it_was_replaced_keeps_its_vote(world):
    leader, mistaken, down = roles(world)
    machine, old_id = world.machines[mistaken], world.group(mistaken).replica.id
    world.machines[down].stalled_until = world.clock.now + 100
    machine.stop()
    assert world.group(leader).leadership.add_member("d")  # No other change can be made until this one is committed.
    own = machine.disk
    machine.wipe()
    machine.start()
    world.run_until(lambda: world.group(leader).leadership.followers[mistaken].successor_replica)
    machine.stop()
    machine.disk = own
    machine.start()

    world.write(leader, b"two")
    world.await_words([leader, mistaken], [b"one", b"two"])
    assert world.group(leader).members.is_voter(mistaken, old_id)


def test_a_wiped_replica_does_not_help_a_stale_one_to_lead(world):
    leader, stale, wiped = roles(world)
    world.machines[stale].stop()
    world.write(leader, b"two")
    world.await_words([leader], [b"one", b"two"])
    for name in (leader, wiped):
        world.machines[name].stop()
    world.machines[wiped].wipe()
    for name in (stale, wiped):
        world.machines[name].start()
    world.clock.run_for(10)
    assert world.leader(GROUP) is None
    world.machines[leader].start()
    world.await_words(FOUNDERS, [b"one", b"two"])


def test_a_replica_that_was_away_at_its_removal_erases_itself(world):
    leader, removed, _ = roles(world)
    world.machines[removed].stop()
    assert world.group(leader).leadership.remove_member(removed)
    world.clock.run_for(1)
    world.machines[removed].start()
    assert GROUP in world.machines[removed].process.store.logs
    world.run_until(lambda: GROUP not in world.machines[removed].process.store.logs)


def test_an_isolated_leader_cannot_remove_its_way_to_a_majority(world):
    old, first, second = roles(world)
    heal = world.cut(old, [first, second])
    assert world.group(old).leadership.remove_member(first)
    world.clock.run_for(0.2)
    assert not world.group(old).leadership.remove_member(second)
    world.write(world.settled_leader([first, second]), b"two")
    heal()
    world.await_words(FOUNDERS, [b"one", b"two"])
    assert sorted(world.group(old).members.voters) == list(FOUNDERS)


def test_the_last_follower_is_kept_until_its_removal_is_flushed(world):
    leader, first, second = roles(world)
    leadership = world.group(leader).leadership
    leadership.allow_unflushed_commits(True)
    assert leadership.remove_member(first)
    world.clock.run_for(1)
    world.machines[leader].stalled_until = world.clock.now + 100
    assert leadership.remove_member(second)
    world.clock.run_for(1)
    assert second in world.replicas(GROUP)


def rot(world, name):
    """Spoils every stored block of a replica, once its entries have left the journal and memory."""
    world.clock.run_for(2)
    table, log = world.machines[name].disk.table, world.group(name).log
    keys = [key for key in table if key.startswith(records.blocks_prefix(log.slot))]
    assert keys
    for key in keys:
        table[key] = bytes([table[key][0] ^ 1]) + table[key][1:]
    log._shared.cache.forget(keys)


def await_repair(world, name, old_id):
    def is_repaired():
        group = world.replicas(GROUP).get(name)
        return group and group.replica.id != old_id and group.replica.is_voter

    world.run_until(is_repaired)


def test_a_leader_that_finds_rot_while_it_refills_a_wiped_peer_keeps_the_majority(world):
    leader, wiped, _ = roles(world)
    old_id = world.group(leader).replica.id
    world.machines[wiped].stop()
    world.machines[wiped].wipe()
    rot(world, leader)
    world.machines[wiped].start()

    await_repair(world, leader, old_id)
    world.write(world.settled_leader(), b"two")
    world.await_words(FOUNDERS, [b"one", b"two"])


def test_a_damaged_replica_that_is_ahead_passes_its_entries_on_and_votes_while_a_peer_is_down(world):
    leader, down, behind = roles(world)
    old_id = world.group(leader).replica.id
    rot(world, leader)
    world.machines[down].stop()
    heal = world.cut(behind, [leader])
    world.write(leader, b"two")
    world.clock.run_for(3)
    world.machines[leader].process.host.repair(GROUP, DamageError("rot"))
    heal()

    assert world.settled_leader() == behind
    world.clock.run_for(5)
    world.write(behind, b"three")
    world.await_words([behind], [b"one", b"two", b"three"])
    world.machines[down].start()
    await_repair(world, leader, old_id)
    world.await_words(FOUNDERS, [b"one", b"two", b"three"])


@pytest.mark.parametrize("restarts", [False, True])
def test_rot_that_nobody_reads_is_found_at_a_start_and_otherwise_in_time(world, restarts):
    _, follower, _ = roles(world)
    old_id, machine = world.group(follower).replica.id, world.machines[follower]
    rot(world, follower)
    if restarts:
        machine.stop()
        machine.start()
    else:
        machine.process.host.replica_set._scrub._add_all()

    await_repair(world, follower, old_id)
    world.await_words(FOUNDERS, [b"one"])


def test_two_replicas_that_find_rot_at_once_are_refilled_in_turn(world):
    _, *damaged = roles(world)
    old_ids = {name: world.group(name).replica.id for name in damaged}
    for name in damaged:
        rot(world, name)
    for action in ("stop", "start"):
        for machine in world.machines.values():
            getattr(machine, action)()

    for name, old_id in old_ids.items():
        await_repair(world, name, old_id)
    world.await_words(FOUNDERS, [b"one"])


def test_a_damaged_replica_behind_the_log_takes_a_snapshot_and_votes_while_a_wiped_peer_is_refilled(world):
    leader, damaged, wiped = roles(world)
    old_id = world.group(damaged).replica.id
    rot(world, damaged)
    world.machines[damaged].stop(cleanly=True)
    world.write(leader, b"clear", b"two")
    world.clock.run_for(3)
    assert world.group(leader).raft_log.base_index == world.group(leader).applied
    world.machines[wiped].stop()
    world.machines[wiped].wipe()
    world.clock.run_for(2)
    heal = world.cut(damaged, [leader, wiped])
    world.machines[damaged].start()
    world.run_until(lambda: world.machines[damaged].process.host.replica_set.damaged_voters)
    heal()
    world.machines[wiped].start()

    await_repair(world, damaged, old_id)
    world.await_words(FOUNDERS, [b"two"])


@pytest.mark.parametrize("kind", [Message.APPEND, Message.SNAPSHOT], ids=["probe", "snapshot"])
def test_a_replica_that_meets_damage_before_it_answers_its_leader_is_asked_again(world, monkeypatch, kind):
    leader, damaged, _ = roles(world)
    old_id, receive, met = world.group(damaged).replica.id, Replica.receive, []
    world.machines[damaged].stop(cleanly=True)
    world.write(leader, b"clear", b"two")
    world.clock.run_for(3)

    def receive_and_meet_damage(replica, node, message, parts):
        receive(replica, node, message, parts)
        owes_reply = replica._owed_reply is not None
        if (replica.id, message.group, message.kind) == (old_id, GROUP, kind) and owes_reply and not met:
            met.append(message)
            raise DamageError("rot")

    if kind == Message.APPEND:  # It catches up first, so that the next probe finds it level.
        world.machines[damaged].start()
        world.await_words([damaged], [b"two"])
        world.machines[damaged].stop(cleanly=True)
    monkeypatch.setattr(Replica, "receive", receive_and_meet_damage)
    world.machines[damaged].start()
    await_repair(world, damaged, old_id)
    assert met
    world.await_words(FOUNDERS, [b"two"])


def test_a_damaged_voter_that_waits_keeps_only_what_the_state_refers_to(world, monkeypatch):
    monkeypatch.setattr("leveret.raft.damaged_voter.FOLLOWER_LAG_BYTES_MAX", 5000)
    leader, damaged, down = roles(world)
    machine = world.machines[damaged]
    world.machines[down].stop()
    machine.process.host.repair(GROUP, DamageError("rot"))
    for _ in range(100):
        world.write(leader, b"clear", bytes(1000))
        world.clock.run_for(0.1)
    world.write(leader, b"clear", b"two")
    world.await_words([leader], [b"two"])
    world.clock.run_for(2)
    assert GROUP in machine.process.host.replica_set.damaged_voters
    assert machine.disk.stored_bytes() < 20_000

    machine.stop()
    machine.start()
    world.await_words([damaged], [b"two"])


def test_a_drained_node_goes_on_leading_if_the_only_other_voter_is_a_witness(world):
    leader, damaged, down = roles(world)
    world.machines[down].stop()
    world.machines[damaged].process.host.repair(GROUP, DamageError("rot"))
    world.clock.run_for(1)
    for process in world.processes:
        process.host.resting = frozenset([leader])
    world.clock.run_for(3)
    world.write(leader, b"two")
    world.await_words([leader], [b"one", b"two"])


@pytest.mark.parametrize(("is_backlog", "snapshots"), [(True, range(2, 4)), (False, range(10, 41))])
def test_a_large_state_is_saved_seldom_while_that_frees_nothing(world, monkeypatch, is_backlog, snapshots):
    word_bytes, padding = 50_000, [b"0"] * 6000
    monkeypatch.setattr(Journal, "snapshot", lambda self: pack([*(b"%d" % n for n in self._indexes), *padding]))
    monkeypatch.setattr(Journal, "pinned_bytes", property(lambda self: is_backlog * word_bytes * len(self._indexes)))
    leader = world.settled_leader()
    group, taken = world.group(leader), set()
    for _ in range(60):
        world.write(leader, bytes(word_bytes))
        world.run_until(lambda: group.applied == group.raft_log.last_index)
        group.compact()
        taken.add(group.snapshot_index)
    assert len(taken) in snapshots
