"""Simulated machines, each running the production store, Raft host and broker node."""

import asyncio
import logging
from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import replace
from random import Random

from xxhash import xxh3_64

from leveret.broker.catalog import changes
from leveret.broker.cluster.node import Node, RemovedError
from leveret.raft.host import Host
from leveret.raft.levels import FIRST_LEVEL, LATEST_LEVEL, Levels
from leveret.raft.names import is_first_worker, node_of, worker_index, worker_name
from leveret.raft.storage.store import Limits, Store
from tests.simulator import thresholds
from tests.simulator.disk import SMALL_LIMITS, SimulatedDisk
from tests.simulator.invariants import Invariants, WatchedReplica
from tests.simulator.loop import Clock, Loop, require
from tests.simulator.network import Network, Port

WALL_EPOCH = 1_800_000_000


class Trace:
    """A digest of all that happened, and a readable account of the main events."""

    def __init__(self, clock, echo):
        self.digest = xxh3_64()
        self.absorb = self.digest.update
        self._clock = clock
        self._echo = echo

    def message(self, text):
        line = f"{self._clock.now:9.4f} {text}"
        self.absorb(line.encode())
        if self._echo:
            print(line)


class Process:
    """One life of a node."""

    def __init__(self, machine):
        world, rng = machine.world, machine.world.rng
        self.name = machine.name
        self.loop = Loop(world.clock, rng.uniform(1, 1000), world.lag_seconds)
        self.port = Port(world.network, self.name, self.loop, machine.listed)
        self.store = Store(machine.disk, world.limits)
        random = Random(rng.getrandbits(64))
        levels = Levels(machine.release_level, machine.directory_level, machine.record_level)
        self.host = Host(
            self.name,
            machine.listed,
            self.store,
            self.port,
            self.loop,
            machine.wall_time,
            random,
            levels,
            machine.fingerprint,
        )
        self.node = world.application(self)
        self.is_serving = False

    @property
    def alive(self):
        return self.loop.alive

    def watch(self, invariants, application):
        serve = application.serve
        application.serve = lambda group: WatchedReplica(invariants, self.name, group, serve(group))
        return application


class Machine:
    def __init__(self, world, name, listed):
        self.world = world
        self.name = name
        self.listed = listed
        self.process = self.directory_id = None
        self.release_level = world.release_level  # The highest feature level of the release that is installed.
        self.clock_error = 0.0
        self.disk_seconds = world.disk_seconds
        self.stalled_until = 0.0
        self.wipe()

    def wall_time(self):
        return WALL_EPOCH + self.world.clock.now + self.clock_error

    def record_level(self, level):
        require(not self.world.never_upgraded, "a level rose before all nodes could run it", self.world.never_upgraded)
        self.world.trace.message(f"{self.name} takes up level {level}")
        self.directory_level = level
        self.world.happened("level", self.name)

    def wipe(self):
        self.directory_level, self.fingerprint = FIRST_LEVEL, b"its first files"
        self.disk = SimulatedDisk(self.world.rng, self.after_disk_delay)

    def after_disk_delay(self, callback):
        if self.process:
            stall = max(0, self.stalled_until - self.world.clock.now)
            self.process.loop.call_later(stall + self.disk_seconds * (0.2 + self.world.rng.random()), callback)

    def disk_is_quick(self):
        return (
            self.disk_seconds < 0.001 and self.stalled_until <= self.world.clock.now and self.world.rng.random() < 0.7
        )

    def start(self):
        if self.process is None and self.world.machines.get(self.name) is self:  # Its name may have a new owner.
            self.world.trace.message(f"{self.name} starts")
            self.disk.is_quick = self.disk_is_quick
            self.process = Process(self)
            self.directory_id = self.process.host.formation.directory_id
            self.world.launch(self.process)

    def stop(self, *, cleanly=False, silently=False):
        """Unless it stops cleanly, the writes that were not flushed are dropped or torn."""
        process = self.process
        if process is None:
            return
        self.world.trace.message(f"{self.name} {'stops' if cleanly else 'crashes'}")
        if cleanly:
            process.host.stop()
            process.store.close()
        for group in process.host.groups.values():
            self.world.invariants.power_lost(group)
        self.process, process.is_serving = None, False
        self.disk = self.disk.crash(self.after_disk_delay)
        self.world.network.unplug(process.port, silently)
        process.loop.kill()


class World:
    """Machines, a network and a clock. What runs on the Raft hosts is up to a subclass."""

    def __init__(self, seed, echo=False):
        rng = self.rng = Random(seed)
        self.clock = Clock()
        self.trace = Trace(self.clock, echo)
        self.network = Network(self.clock, rng, self.trace, lambda *sent: self.invariants.sent(*sent))
        self.invariants = Invariants(self.trace, self.happened, compare_every=rng.choice((5, 16)))
        self.limits = rng.choice((replace(SMALL_LIMITS, garbage_keys=32), Limits(page_bytes=64, block_bytes=512)))
        self.lag_seconds = rng.choice((0.00005, 0.001))
        self.disk_seconds = rng.choice((0.0005, 0.005, 0.03))
        self.machines = {}
        self.release_level = LATEST_LEVEL  # For machines that are added.
        self.never_upgraded = set()
        self.events = Counter()
        self.on_event = lambda event, node, group_id: None

    def application(self, process):
        raise NotImplementedError

    def launch(self, process):
        raise NotImplementedError

    @contextmanager
    def running(self, limits):
        logging.disable()
        try:
            with thresholds.applied(limits), self.invariants.watching():
                yield self
        finally:
            logging.disable(logging.NOTSET)
            for process in self.processes:
                process.loop.kill()

    def run_until(self, condition, seconds=10):
        require(self.clock.run_until(condition, seconds, step=0.001), "waited in vain")

    def add_machines(self, *names):
        listed = [*self.nodes, *names]
        for name in names:
            self.machines[name] = Machine(self, name, listed)
            self.machines[name].start()

    def happened(self, event, node, group_id=None):
        self.events[event] += 1
        self.on_event(event, node, group_id)

    @property
    def nodes(self):
        return list(filter(is_first_worker, self.machines))

    @property
    def processes(self):
        return [machine.process for machine in self.machines.values() if machine.process]

    def replicas(self, group_id):
        return {each.name: each.host.groups[group_id] for each in self.processes if group_id in each.host.groups}

    def leader(self, group_id):
        """The replica that leads the latest term, if any does."""
        leaders = [group for group in self.replicas(group_id).values() if group.leadership]
        return max(leaders, key=lambda group: group.replica.term, default=None)


class WatchedNode(Node):
    def __init__(self, invariants, *arguments):
        super().__init__(*arguments)
        self._invariants = invariants

    def serve(self, group):
        return WatchedReplica(self._invariants, self.name, group, super().serve(group))


class Cluster(World):
    def __init__(self, seed, echo=False, workers=1):
        super().__init__(seed, echo)
        self.workers = defaultdict(lambda: workers)  # By node, how many it is to have from its next start.
        if workers > 1:
            self._tend_workers()
        # Only where consumers are never given up on can a needless redelivery be told from a fair one.
        self.evicts_the_unreachable = self.rng.random() < 0.4
        self.clocks_are_right = True
        self.mishap = None  # What is going on with a data directory, if anything.
        self.on_serving = lambda process: None
        self.on_amend = lambda queue_name, replicas: None

    def application(self, process):
        patience, node = 0.7 if self.evicts_the_unreachable else 1000, node_of(process.name)
        return WatchedNode(self.invariants, process.host, process.name, patience, "", self.workers[node])

    def _tend_workers(self):
        """As a first worker and its supervisor do. Each further worker is a machine, and so meets faults of its own."""
        self.clock.after(0.05, self._tend_workers)
        for first in self.processes:
            if is_first_worker(first.name) and first.node.is_described and not first.node.removed.done():
                catalog = first.node.catalog
                for name, machine in list(self.machines.items()):
                    if node_of(name) == first.name != name and machine.directory_id in catalog.removed_directories:
                        self.discard(name)
                        self.events["worker retired"] += 1
                wanted = range(catalog.nodes[first.name].workers)
                for index in sorted({*wanted, *map(worker_index, catalog.workers_of(first.name))}):
                    if (name := worker_name(first.name, index)) not in self.machines:
                        self.machines[name] = Machine(self, name, self.machines[first.name].listed)
                        self.machines[name].start()

    def launch(self, process):
        process.node.background.start(self._serve(process))

    async def _serve(self, process):
        try:
            await process.node.start(lambda: changes.seed("guest", ""))
            node, catalog = node_of(process.name), process.node.catalog
            process.takes_clients = worker_index(process.name) < self.workers[node]
            while process.takes_clients and node != process.name and catalog.nodes[node].workers != self.workers[node]:
                await asyncio.sleep(0.02)
            process.is_serving = True
            self.on_serving(process)
            process.node.displaced.add_done_callback(lambda _: self.clock.after(0, self._supervise, process))
            await process.node.removed
        except RemovedError:
            pass
        if is_first_worker(process.name):
            self.clock.after(0, self.discard, process.name)

    def _supervise(self, process):
        if process.alive:
            self.machines[process.name].stop()
            self.machines[process.name].start()

    def discard(self, name):
        for each in [each for each in self.machines if name in (each, node_of(each))]:
            self.machines.pop(each).stop()

    @property
    def serving(self):
        return [process for process in self.processes if process.is_serving]

    @property
    def catalog(self):
        """The most advanced copy."""
        return max((process.node.catalog for process in self.processes), key=lambda catalog: catalog.index)
