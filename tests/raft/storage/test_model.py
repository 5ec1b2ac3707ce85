"""The store against a model, with the power cut after every step."""

import copy
import random
from dataclasses import dataclass, field

import pytest

from leveret.raft.entry import DamageError, Entry
from leveret.raft.ranges import merged
from leveret.raft.storage.records import ROOT_KEY
from leveret.raft.storage.store import Store
from tests.simulator.disk import SMALL_LIMITS, SimulatedDisk

GROUPS = (1, 2, 3)


@dataclass
class ModelLog:
    volatile: bool
    vote: bytes = b""
    last_index: int = 0
    entries: dict = field(default_factory=dict)  # Those that must be readable, staged ones included.
    snapshot_index: int = 0
    # A crash may undo snapshots that were not journaled, so any of these may be found, each with its entries.
    snapshots: list = field(default_factory=lambda: [(b"", 0, {})])


@dataclass
class Model:
    logs: dict = field(default_factory=dict)
    set_aside: set = field(default_factory=set)
    values: dict = field(default_factory=dict)

    def copy(self, *, volatile):
        logs = {group: copy.copy(log) for group, log in self.logs.items() if volatile or not log.volatile}
        return Model(logs, set(self.set_aside), dict(self.values))


def holds(log, entries):
    try:
        return all(log.entry(index) == entry for index, entry in entries.items())
    except DamageError:
        return False


def matches(store, model):
    if set(store.logs) != set(model.logs) or store.set_aside_groups != model.set_aside:
        return False
    if any(store.get(key) != model.values.get(key) for key in "ab"):
        return False
    for group, expected in model.logs.items():
        log = store.logs[group]
        if (log.vote, log.last_index) != (expected.vote, expected.last_index) or not holds(log, expected.entries):
            return False
        if not any(data == log.load_snapshot() and holds(log, freed) for data, _, freed in expected.snapshots):
            return False
    return True


class World:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.completions = []
        self.model = Model()
        self.start(SimulatedDisk(self.rng, self.completions.append))

    def start(self, disk):
        self.disk = disk
        disk.is_quick = lambda: self.rng.random() < 0.2
        self.store = Store(disk, SMALL_LIMITS)
        self.store.before_checkpoint = self.before_checkpoint
        self.turns = [self.model.copy(volatile=False)]
        self.durable_turn = 0

    def before_checkpoint(self):
        if self.model.logs and self.rng.random() < 0.3:
            self.snapshot(self.rng.choice(list(self.model.logs)), journaled=False)

    def new_entries(self, least):
        sizes = [self.rng.choice((0, 5, 40, 40, 227, 228, 900)) for _ in range(self.rng.randint(least, 5))]
        return [Entry(self.rng.randrange(9), self.rng.randrange(1 << 41), 0, self.rng.randbytes(n)) for n in sizes]

    def append(self, group, first, entries):
        log = self.model.logs[group]
        self.store.logs[group].append(first, entries)
        log.entries = {i: entry for i, entry in log.entries.items() if i < first} | dict(enumerate(entries, first))
        log.last_index = first + len(entries) - 1

    def stage(self, group):
        log = self.model.logs[group]
        first, entries = max([log.last_index, *log.entries]) + self.rng.randint(1, 3), self.new_entries(1)
        self.store.logs[group].stage(first, entries)
        log.entries = log.entries | dict(enumerate(entries, first))

    def snapshot(self, group, *, journaled):
        between_turns = self.model.copy(volatile=False) == self.turns[-1]
        log = self.model.logs[group]
        highest = max([log.last_index, *log.entries]) + 2 if journaled else log.last_index
        index = self.rng.randint(log.snapshot_index, highest)
        share = self.rng.choice((0, 0.3, 0.9))
        freed = {i: entry for i, entry in log.entries.items() if i <= index and self.rng.random() >= share}
        log.entries = {i: entry for i, entry in log.entries.items() if i not in freed}
        data = self.rng.randbytes(self.rng.choice((8, 30, 700)))
        keep = merged((i, i) for i in log.entries if i <= index)
        self.store.logs[group].save_snapshot(data, index, keep, journaled=journaled)
        earlier = [] if journaled else [(old, at, needed | freed) for old, at, needed in log.snapshots]
        log.snapshots = [*earlier, (data, index, {})]
        log.snapshot_index, log.last_index = index, max(index, log.last_index)
        if between_turns and not journaled:  # It belongs to no turn, so a checkpoint may take it alone.
            self.turns.append(self.model.copy(volatile=False))

    def write(self):
        rng, group = self.rng, self.rng.choice(GROUPS)
        log = self.model.logs.get(group)
        if log is None:
            self.model.logs[group] = ModelLog(volatile=rng.random() < 0.25)
            self.store.create(group, volatile=self.model.logs[group].volatile)
            return
        weights = {"append": 20, "cut": 5, "stage": 4, "snapshot": 6, "vote": 2, "put": 2, "erase": 1, "aside": 1}
        match rng.choices(list(weights), list(weights.values()))[0]:
            case "append":
                self.append(group, log.last_index + 1, self.new_entries(0))
            case "cut":
                first = rng.randint(log.snapshot_index, log.last_index) + 1
                self.append(group, first, self.new_entries(0))
            case "stage":
                self.stage(group)
            case "snapshot":
                self.snapshot(group, journaled=rng.random() < 0.5)
            case "vote":
                log.vote = rng.randbytes(4)
                self.store.logs[group].save_vote(log.vote)
            case "put":
                key = rng.choice("ab")
                self.model.values[key] = rng.randbytes(rng.randrange(4))
                self.store.put(key, self.model.values[key])
            case "erase":
                self.store.erase(group)
                del self.model.logs[group]
            case "aside" if group in self.model.set_aside and rng.random() < 0.6:
                self.store.discard_set_aside(group)
                self.model.set_aside.remove(group)
            case "aside":
                self.store.set_aside(group)
                del self.model.logs[group]
                self.model.set_aside.add(group)

    def turn(self):
        for _ in range(self.rng.randint(0, 3)):
            self.write()
            self.background()
        self.turns.append(self.model.copy(volatile=False))
        number = len(self.turns) - 1

        def durable():
            assert number > self.durable_turn
            self.durable_turn = number

        self.store.when_durable(durable)
        self.store.flush()

    def background(self):
        """May come in the middle of a turn."""
        if self.rng.random() < 0.1:
            self.store.checkpoint()
        if self.completions and self.rng.random() < 0.5:
            self.completions.pop(self.rng.randrange(len(self.completions)))()

    def check_power_cut(self):
        self.recover(self.disk.twin().crash(lambda completion: None))

    def recover(self, disk):
        store = Store(disk, SMALL_LIMITS)
        assert not store.was_clean
        found = [model for model in self.turns[self.durable_turn :] if matches(store, model)]
        assert found, "recovered to a state that is not the end of a turn since the last durable one"
        return store, found[-1]

    def restart(self):
        if self.rng.random() < 0.3:
            self.store.close()
            self.model = self.model.copy(volatile=False)
            self.start(self.disk.crash(self.completions.append))
            assert self.store.was_clean
            assert all(self.store.logs[g].load_snapshot() == log.snapshots[-1][0] for g, log in self.model.logs.items())
        else:
            disk = self.disk.crash(lambda completion: None)
            self.model = self.recover(disk)[1].copy(volatile=False)
            self.start(disk.crash(self.completions.append))
        for group, log in self.model.logs.items():
            [(data, index, freed)] = [s for s in log.snapshots if s[0] == self.store.logs[group].load_snapshot()]
            log.snapshots, log.snapshot_index, log.entries = [(data, index, {})], index, log.entries | freed
        self.turns = [self.model.copy(volatile=False)]

    def settle(self):
        for _ in range(1000):
            commits = self.disk.commits
            self.store.flush()
            self.store.checkpoint()
            self.store.checkpoint()  # The first may only have noted that there was load.
            if not self.completions and self.disk.commits == commits:
                return
            while self.completions:
                self.completions.pop()()
        raise AssertionError("the store never comes to rest")


@pytest.mark.parametrize("seed", range(40))
def test_a_power_cut_at_any_step_keeps_whole_turns_and_all_that_was_durable(seed):
    world = World(seed)
    for _ in range(80):
        world.turn()
        world.check_power_cut()
        world.background()
        world.check_power_cut()
        assert matches(world.store, world.model)
        if world.rng.random() < 0.05:
            world.restart()

    world.store.before_checkpoint = lambda: None
    for group in GROUPS:
        world.store.erase(group)
        world.store.discard_set_aside(group)
    world.settle()
    assert set(world.disk.table) <= {ROOT_KEY, b"Va", b"Vb"}
