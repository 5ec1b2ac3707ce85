"""The store's promises, one by one, on a simulated disk."""

import random
from dataclasses import replace

import pytest

from leveret.raft.entry import DamageError, Entry
from leveret.raft.storage.limits import Limits
from leveret.raft.storage.records import DATA_PREFIX, HEADER_PREFIX
from leveret.raft.storage.store import Store
from tests.simulator.disk import SMALL_LIMITS, SimulatedDisk


def entry(index, size=50):
    return Entry(1, index, 0, (b"<entry %d>" % index).ljust(size, b"."))


class Node:
    def __init__(self):
        self.completions = []
        self.disk = SimulatedDisk(random.Random(1), self.completions.append)
        self.store = Store(self.disk, SMALL_LIMITS)
        self.sync()

    def sync(self):
        self.store.flush()
        while self.completions:
            self.completions.pop(0)()

    def checkpoint(self):
        self.store.checkpoint()
        self.sync()

    def restart(self, limits=SMALL_LIMITS):
        self.disk = self.disk.crash(self.completions.append)
        self.store = Store(self.disk, limits)
        self.sync()
        return self.store

    def keys(self, prefix):
        return sorted(key for key in self.disk.table if key.startswith(prefix))


@pytest.fixture
def node():
    return Node()


def flipped(content, offset):
    return content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :]


def test_with_nothing_outstanding_the_next_flush_calls_back_without_writing(node):
    calls = []
    node.store.when_durable(lambda: calls.append(1))
    assert calls == []
    node.store.flush()
    assert (calls, node.disk.journal_writes) == ([1], 0)


def test_turns_that_end_during_a_write_share_the_next_which_starts_by_itself(node):
    calls = []
    for turn in range(3):
        node.store.put("key", b"%d" % turn)
        node.store.when_durable(lambda turn=turn: calls.append(turn))
        node.store.flush()
    node.completions.pop()()
    assert (calls, node.store.flushes, node.store.writing) == ([0], 1, True)
    node.completions.pop()()
    assert (calls, node.store.flushes, node.store.writing) == ([0, 1, 2], 2, False)


def test_a_short_lived_volatile_log_and_an_idle_checkpoint_cost_no_io(node):
    commits = node.disk.commits
    node.store.create(1, volatile=True).append(1, [entry(1)])
    node.sync()
    node.store.erase(1)
    node.checkpoint()
    assert (node.disk.commits, node.disk.journal_writes) == (commits, 0)


def test_a_snapshot_saved_just_before_a_checkpoint_spares_its_entries_the_table(node):
    log = node.store.create(1)
    node.store.before_checkpoint = lambda: log.save_snapshot(b"state", 100, [(7, 7)], journaled=False)
    log.append(1, [entry(index) for index in range(1, 101)])
    node.checkpoint()
    assert b"".join(node.disk.table.values()).count(b"<entry") == 1
    assert log.entry(7) == entry(7)


def test_entries_that_pass_through_put_off_the_commit_but_the_journal_stays_bounded(node):
    log, commits, size, count = node.store.create(1), node.disk.commits, SMALL_LIMITS.checkpoint_bytes // 8, 400

    def free_all_but_the_newest_two():
        log.save_snapshot(b"state", log.last_index, [(log.last_index - 1, log.last_index)], journaled=False)

    node.store.before_checkpoint = free_all_but_the_newest_two
    for index in range(1, count + 1):
        log.append(index, [entry(index, size)])
        node.sync()
        assert all(log.entry(n) == entry(n, size) for n in (index - 1, index) if n)
    assert 0 < node.disk.commits - commits < 2 * count * size / SMALL_LIMITS.shed_bytes
    assert max(map(len, node.disk.journals)) < SMALL_LIMITS.shed_bytes + 2 * SMALL_LIMITS.checkpoint_bytes


def flow_through(node, log, count, size, in_flight):
    """Returns the bytes that reached the table, and the most that was pending at a commit."""
    written, commit = [], node.disk.commit

    def counted_commit(deletes, puts, done):
        written.append(sum(put.size for put in puts))
        commit(deletes, puts, done)

    def free_the_old():
        first = max(1, log.last_index - in_flight + 1)
        log.save_snapshot(b"state", log.last_index, [(first, log.last_index)], journaled=False)

    node.disk.commit, node.store.before_checkpoint = counted_commit, free_the_old
    for index in range(log.last_index + 1, log.last_index + 1 + count):
        log.append(index, [entry(index, size)])
        node.sync()
        if index % 5 == 0:
            node.store.checkpoint()
            node.sync()
    node.disk.commit = commit
    return sum(written), max(written)


def test_entries_in_flight_that_outweigh_a_checkpoint_mostly_stay_out_of_the_table(node):
    log, size, count = node.store.create(1), SMALL_LIMITS.checkpoint_bytes, 200
    written, largest = flow_through(node, log, count, size, in_flight=2)
    assert written < count * size / 3
    assert largest < SMALL_LIMITS.held_bytes
    assert max(map(len, node.disk.journals)) < 4 * SMALL_LIMITS.held_bytes + size


@pytest.mark.parametrize("in_flight", [40, 1000], ids=["a steady backlog", "a growing backlog"])
def test_entries_that_live_long_are_committed_as_soon_as_a_checkpoint_is_full(node, in_flight):
    _, largest = flow_through(node, node.store.create(1), 200, SMALL_LIMITS.checkpoint_bytes // 4, in_flight)
    assert largest < 1.5 * SMALL_LIMITS.checkpoint_bytes


@pytest.mark.parametrize("count", range(20, 28))
def test_what_is_held_reaches_the_table_once_the_load_has_gone(node, count):
    log = node.store.create(1)
    flow_through(node, log, count, SMALL_LIMITS.checkpoint_bytes, in_flight=2)
    node.checkpoint()
    node.checkpoint()
    assert not log.is_recent(count)
    assert log.entry(count) == entry(count, SMALL_LIMITS.checkpoint_bytes)


def test_the_journal_waits_while_the_table_is_far_behind(node):
    log = node.store.create(1)
    log.append(1, [entry(1, SMALL_LIMITS.checkpoint_bytes)])
    node.store.flush()
    journal_write, commit = node.completions
    node.completions.clear()
    journal_write()
    log.append(2, [entry(2, SMALL_LIMITS.congested_bytes)])
    node.store.flush()
    assert (node.store.congested, node.store.writing, node.disk.journal_writes) == (True, True, 1)
    assert node.store.pending_bytes > SMALL_LIMITS.congested_bytes + SMALL_LIMITS.checkpoint_bytes
    commit()
    node.sync()
    assert (node.store.congested, node.store.writing, node.disk.journal_writes) == (False, False, 2)


def test_the_journal_stays_bounded_under_steady_load(node):
    log = node.store.create(1)
    for index in range(1, 2000):
        log.append(index, [entry(index, 200)])
        node.sync()
    assert max(map(len, node.disk.journals)) < 2 * SMALL_LIMITS.checkpoint_bytes


def test_garbage_goes_in_portions_and_across_restarts_although_snapshots_keep_coming(node):
    log = node.store.create(1)
    log.append(1, [entry(index, 200) for index in range(1, 101)])
    node.sync()
    keep = [(index, index) for index in range(1, 60, 2)]
    log.save_snapshot(b"state", 100, keep, journaled=False)
    node.checkpoint()
    assert 90 < b"".join(node.disk.table.values()).count(b"<entry") < 100
    log = node.restart().logs[1]
    for _ in range(40):
        log.save_snapshot(b"state", 100, keep, journaled=False)
        node.checkpoint()
    assert b"".join(node.disk.table.values()).count(b"<entry") == len(keep)
    assert all(log.entry(index) == entry(index, 200) for index, _ in keep)


def test_entries_stop_at_the_byte_limit_but_give_at_least_one(node):
    log = node.store.create(1)
    log.append(1, [entry(index) for index in range(1, 6)])
    assert [len(log.entries(1, 4, limit)) for limit in (0, 99, 100, 1000)] == [1, 1, 2, 4]


def test_an_append_drops_staged_entries_even_from_the_table(node):
    log = node.store.create(1)
    log.stage(5, [entry(5)])
    node.checkpoint()
    node.restart().logs[1].append(1, [])
    for step in (node.sync, node.checkpoint, node.restart):
        step()
        with pytest.raises(DamageError):
            node.store.logs[1].entry(5)


def test_an_entry_is_recent_until_its_checkpoint_and_warming_calls_back_later(node):
    log, calls = node.store.create(1), []
    log.append(1, [entry(1)])
    assert log.is_recent(1)
    node.checkpoint()
    log.entry(1)  # Its block is cached now, which says nothing of the next.
    assert not log.is_recent(1)
    log.warm(1, lambda: calls.append("disk"))
    assert calls == []
    node.sync()
    assert calls == ["disk"]


def test_a_copy_of_the_journal_inside_a_message_is_only_a_message(node):
    future = Node()  # The same seed gives it the same salt.
    for _ in range(8):
        future.store.put("key", b"forged")
        future.sync()
    forgery = Entry(1, 1, 0, bytes(future.disk.journals[0]))
    node.store.create(1).append(1, [forgery])
    node.sync()
    assert node.restart().get("key") is None
    assert node.store.logs[1].entry(1) == forgery


def test_a_batch_torn_before_one_restart_does_not_hide_newer_ones_from_the_next(node):
    node.store.put("key", b"first")
    node.sync()
    node.checkpoint()  # The next batch goes to the file that a restart does not begin with.
    node.store.put("key", b"torn")
    node.store.flush()
    node.disk.wait()
    node.disk.seal = None
    node.disk.journals[1] = node.disk.journals[1].replace(b"torn", b"\0\0\0\0")
    assert node.restart().get("key") == b"first"
    node.store.put("key", b"second")
    node.store.put("key", b"third")
    node.sync()
    assert node.restart().get("key") == b"third"


def test_no_flipped_byte_of_a_sealed_journal_goes_unnoticed(node):
    log = node.store.create(1)
    for index in (1, 2):
        log.append(index, [entry(index)])
        log.save_vote(b"%d" % index)
        node.sync()
    node.disk.write_seal()
    outcomes = set()
    for offset in range(len(node.disk.journals[0])):
        disk = node.disk.crash(lambda completion: None)
        disk.journals[0] = flipped(disk.journals[0], offset)
        try:
            store = Store(disk, SMALL_LIMITS)
        except DamageError:
            outcomes.add("refused")
            continue
        if store.set_aside_groups == {1}:
            outcomes.add("set aside")
        else:
            assert (store.logs[1].vote, store.logs[1].entries(1, 2, 1000)) == (b"2", [entry(1), entry(2)])
    assert outcomes == {"refused", "set aside"}


def test_a_journal_file_wiped_clean_is_exposed_by_the_seal_in_the_other(node):
    node.store.put("key", b"value")
    node.sync()
    node.disk.write_seal()
    node.disk.journals[0] = bytearray(len(node.disk.journals[0]))
    with pytest.raises(DamageError):
        node.restart()


@pytest.mark.parametrize("harm", ["flip", "lose", "revert"])
def test_no_harm_to_a_record_goes_unnoticed(node, harm):
    log = node.store.create(1)
    tables = []
    for index in (1, 2):
        log.append(index, [entry(index, 600)])
        log.save_vote(b"%d" % index)
        log.save_snapshot(b"%d" % index * 400, index, [(1, index)], journaled=False)
        node.store.put("key", b"%d" % index)
        node.checkpoint()
        tables.append(node.disk.table.copy())
    old, new = tables
    for key, value in new.items():
        disk = node.disk.crash(lambda completion: None)
        if harm == "lose":
            disk.lose(key)
        else:
            disk.table[key] = flipped(value, 0) if harm == "flip" else old.get(key, value)
        if disk.table != new:
            with pytest.raises(DamageError):
                store = Store(disk, SMALL_LIMITS)
                if store.set_aside_groups == {1}:
                    raise DamageError
                store.logs[1].entries(1, 2, 2000)
                store.logs[1].load_snapshot()


def test_a_log_with_a_rotten_header_stays_set_aside_until_it_is_discarded(node):
    for group in (1, 2):
        node.store.create(group).append(1, [entry(group)])
    node.checkpoint()
    key = node.keys(HEADER_PREFIX)[0]
    node.disk.table[key] = flipped(node.disk.table[key], 3)
    for _ in range(2):
        store = node.restart(replace(SMALL_LIMITS, garbage_keys=100))
        assert (set(store.logs), store.set_aside_groups, len(node.keys(DATA_PREFIX))) == ({2}, {1}, 2)
    store.discard_set_aside(1)
    node.checkpoint()
    assert (node.restart().set_aside_groups, len(node.keys(DATA_PREFIX))) == (set(), 1)
    assert node.store.logs[2].entry(1) == entry(2)


def test_timed_checkpoints_are_rarer_while_many_logs_are_written_and_not_once_that_ends(node):
    store = node.restart(replace(SMALL_LIMITS, logs_per_call=2))
    logs, commits = [store.create(group) for group in range(8)], node.disk.commits

    def write_and_checkpoint():
        logs[0].save_vote(b"vote")
        node.sync()
        node.checkpoint()
        return node.disk.commits - commits

    assert [write_and_checkpoint() for _ in range(4)] == [0, 0, 0, 1]
    for log in logs:
        log.save_vote(b"vote")
    assert write_and_checkpoint() == 1
    node.checkpoint()
    assert node.disk.commits - commits == 2


def test_a_tail_that_logs_share_is_journaled_once_a_turn_and_each_keeps_it_whole(node):
    store, tails = node.restart(Limits(block_bytes=256, page_bytes=64)), [b"<tail %d>" % n * 90 for n in range(2)]
    entries = {
        group: [Entry(1, 0, 0, b"<head %d>" % group, tails[0]), entry(2), Entry(1, 0, 0, b"<head>", tails[1])]
        for group in (1, 2, 3)
    }
    for group in (1, 2, 3):
        store.create(group).append(1, entries[group])
        if group > 1:
            node.sync()
    assert [b"".join(node.disk.journals).count(tail) for tail in tails] == [2, 2]
    assert {group: log.entries(1, 3, 1 << 20) for group, log in node.restart().logs.items()} == entries
    node.store.logs[1].append(4, entries[2])
    node.sync()
    node.checkpoint()
    assert node.restart().logs[1].entries(4, 6, 1 << 20) == entries[2]
