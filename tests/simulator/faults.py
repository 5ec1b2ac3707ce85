"""What goes wrong, and when."""

import asyncio

from leveret.broker.budget import budget
from leveret.broker.catalog import changes
from leveret.broker.cluster.alarms import Reading
from leveret.broker.message.errors import BrokerError
from leveret.broker.replica.catalog_replica import CATALOG_GROUP
from leveret.raft.levels import FIRST_LEVEL, LATEST_LEVEL
from leveret.raft.names import node_of
from leveret.raft.storage import records
from tests.simulator import health
from tests.simulator.directories import DirectoryFaults

NODES_MAX = 5
AMBUSHED_EVENTS = ("confirm", "vote", "election", "first commit", "membership", "snapshot_entries", "death")


class Faults(DirectoryFaults):
    """Each seed uses only some kinds of fault, so that those come often enough to pile up.

    Most bugs hide in a few milliseconds after some event, so besides striking at random it lies in wait for events.
    """

    def __init__(self, cluster, plot):
        rng = self._rng = cluster.rng
        self._cluster = cluster
        self._clock = cluster.clock
        self._network = cluster.network
        self._active = False
        self._damaged = None  # Damage may lie unnoticed, so from then on only this node may lose data.
        self._changing = False  # A change of nodes or of replicas was asked for, and may yet take effect.
        self._copies = {}  # Of each node's directory, the last that was taken.
        self._outcast_routes = []
        self._usurper_fell = False
        self._prey = None  # If set, only this group's events are lain in wait for.
        self._gap_seconds = rng.choice((0.2, 0.5))
        plot(self)

    # Plots. Each sets the faults that come at random, and for some events a fault, its odds and how often it may come.

    def anything(self):
        rng = self._rng
        sudden = [self.crash, self.crash_all, self.isolate, self.break_link, self.pause, self.stall_disk]
        gradual = [self.partition, self.cut_one_way, self.slow_link, self.slow_disk, self.jump_clock, self.hand_over]
        lasting = [self.wipe, self.damage, self.add_node, self.remove_node, self.amend, self.restart_gracefully]
        lasting += [self.restore_copy, self.use_wrong_directory, self.start_twin]
        self._kinds = rng.sample(sudden, 2) + rng.sample(gradual, 2) + rng.sample(lasting, 4)
        self._ambushes = {event: (rng.choice(sudden), 0.4) for event in rng.sample(AMBUSHED_EVENTS, 2)}
        self._ambushes_left = rng.choice((0, 3, 6))

    def upheaval(self):
        """Replicas come and go, which takes a cluster that is whole most of the time."""
        self._kinds, self._gap_seconds = [self.wipe, self.damage, self.remove_node, self.amend, self.amend], 0.15
        self._kinds += self._rng.choice(([], [self.restore_copy]))
        sudden = self._rng.choice((self.crash, self.isolate, self.hand_over))
        self._ambushes = {"membership": (sudden, 0.2), "snapshot_entries": (sudden, 0.1), "install": (sudden, 0.2)}
        self._ambushes_left = 3

    def resizing(self):
        """Nodes come back with more workers or fewer."""
        sudden = self._rng.choice((self.crash, self.crash_node, self.isolate, self.pause))
        self._kinds, self._gap_seconds = [self.resize, self.resize, self.amend, sudden], 0.4
        self._ambushes = {"membership": (sudden, 0.2), "install": (sudden, 0.2)}
        self._ambushes_left = 3

    def mishaps(self):
        """Directories are restored, mixed up and run twice."""
        rng, sudden = self._rng, self._rng.choice((self.crash, self.isolate, self.break_link, self.pause))
        mishaps = [self.restore_copy, self.restore_beside_a_laggard, self.use_wrong_directory, self.start_twin]
        self._kinds, self._gap_seconds = [*rng.sample(mishaps, 2) * 2, self.take_copy, sudden], 0.2
        self._ambushes = {rng.choice(("vote", "election", "membership")): (sudden, 0.3)}
        self._ambushes_left = rng.choice((0, 2))

    def full_disks(self):
        """Messages are held while acks pass them, and replicas that fall behind cannot catch up."""
        sudden = self._rng.choice((self.crash, self.isolate, self.break_link, self.hand_over))
        self._kinds, self._gap_seconds = [self.fill_disk, self.fill_disk, self.wipe, sudden], 0.3
        self._ambushes = {"snapshot_entries": (self.fill_disk, 0.3), "death": (self.fill_disk, 0.2)}
        self._ambushes_left = 4

    def power_cuts(self):
        """They come just when something has been promised, and perhaps not yet written."""
        for machine in self._cluster.machines.values():
            machine.disk_seconds = self._rng.choice((0.01, 0.04))
        self._kinds, self._gap_seconds = [self.restart_gracefully, self.crash], 1
        self._ambushes = {"confirm": (self.blackout, 0.3), "vote": (self.crash, 0.1), "death": (self.blackout, 0.3)}
        self._ambushes_left = 5

    def coups(self):
        """Leaders that fall before they have replicated leave logs that contradict each other."""
        self._prey = self._rng.choice([CATALOG_GROUP, *health.group_ids(self._cluster)[1:2] * 5])
        self._kinds, self._gap_seconds = [self.depose], 0.03
        self._ambushes = {"election": (self.banish_usurper, 0.9), "first commit": (self.banish, 0.8)}
        self._ambushes_left = 40

    def rolling_upgrade(self):
        """The cluster has formed on the first release."""
        self._cluster.never_upgraded = set(self._cluster.machines)
        sudden = self._rng.choice((self.crash, self.isolate, self.break_link, self.pause))
        self._kinds, self._gap_seconds = [*[self.upgrade] * 4, self.roll_back, self.reinstall_older, sudden], 0.15
        self._ambushes = {"level": (self._rng.choice((sudden, self.roll_back_another)), 0.5)}
        self._ambushes_left = 2

    def begin(self):
        self._active = True
        for machine in self._cluster.machines.values():
            self.take_copy(machine)
        self._cluster.on_event = self._ambush
        self._strike_later()

    def heal(self):
        self._active = False
        self._network.slowed.clear()
        self._network.blocked.clear()
        self._network.unblock(())
        for machine in list(self._cluster.machines.values()):
            machine.disk_seconds, machine.stalled_until, machine.clock_error = self._cluster.disk_seconds, 0, 0
            self.upgrade(machine)
            machine.start()

    def _strike_later(self):
        self._clock.after(self._rng.expovariate(1 / self._gap_seconds), self._strike_at_random)

    def _strike_at_random(self):
        if self._active:
            self._strike(self._rng.choice(self._kinds), self._rng.choice(list(self._cluster.machines)))
            self._strike_later()

    def _ambush(self, event, node, group_id):
        fault, odds = self._ambushes.get(event, (None, 0))
        if fault and self._ambushes_left and self._prey in (None, group_id) and self._rng.random() < odds:
            self._ambushes_left -= 1
            delay = self._rng.choice((0, 0, 0, self._rng.uniform(0, 3 * self._network.latency)))
            self._clock.after(delay, self._strike, fault, node)

    def _strike(self, fault, node):
        if self._active and node in self._cluster.machines and fault(self._cluster.machines[node]) is not False:
            self._cluster.trace.message(f"fault: {fault.__name__} {node}")
            self._cluster.events[fault.__name__] += 1

    def _while(self):
        return self._rng.choice((0.05, 0.4, 1.6)) * self._rng.uniform(0.5, 1.5)

    def _others(self, machine):
        return [name for name in self._cluster.machines if name != machine.name]

    # Processes

    def crash(self, machine):
        machine.stop(silently=self._rng.random() < 0.3)
        self._clock.after(self._while(), machine.start)

    def crash_node(self, machine):
        for name, each in self._cluster.machines.items():
            if node_of(name) == node_of(machine.name):
                self.crash(each)

    def resize(self, machine):
        self._cluster.workers[node_of(machine.name)] = self._rng.randint(1, 3)
        self.crash_node(machine)

    def crash_all(self, _):
        for machine in self._cluster.machines.values():
            self.crash(machine)

    def blackout(self, _):
        for machine in self._cluster.machines.values():
            machine.stop(silently=True)
            self._clock.after(self._rng.uniform(0.01, 0.1), machine.start)

    def pause(self, machine):
        if machine.process:
            machine.process.loop.pause(self._while())

    def restart_gracefully(self, machine):
        async def retire(process):
            process.host.retiring, deadline = True, self._clock.now + 0.5
            while process.host.shed_leaderships() and self._clock.now < deadline:
                await asyncio.sleep(0.02)
            self._clock.after(self._rng.uniform(0, 0.05), stop, process)

        def stop(process):
            if process.alive:
                machine.stop(cleanly=True)
                self._clock.after(self._while(), machine.start)

        if machine.process:
            machine.process.node.background.start(retire(machine.process))

    def hand_over(self, machine):
        if machine.process:
            machine.process.loop.call_soon(machine.process.host.shed_leaderships)

    def jump_clock(self, machine):
        self._cluster.clocks_are_right = False
        machine.clock_error = self._rng.uniform(-3, 3)

    def fill_disk(self, machine):
        def measure(free):
            reading = Reading(mem_limit=budget.UNMEASURED_BYTES, disk_free=free, disk_free_limit=100)
            process.loop.call_soon(process.node.alarms.measured, reading)

        if process := machine.process:
            measure(self._rng.choice((0, 0, 60, 90)))
            self._clock.after(self._while() / 2, measure, 1000)

    # Releases

    def _install(self, machine, level):
        machine.stop(cleanly=self._rng.random() < 0.5)
        machine.release_level = level
        self._clock.after(self._rng.uniform(0.01, 0.2), machine.start)

    def upgrade(self, machine):
        if machine.release_level == LATEST_LEVEL:
            return False
        self._cluster.never_upgraded.discard(machine.name)
        return self._install(machine, LATEST_LEVEL)

    def roll_back(self, machine):
        """As far as its directory lets it, even if the others have gone on."""
        return machine.directory_level < machine.release_level and self._install(machine, FIRST_LEVEL)

    def roll_back_another(self, machine):
        return self.roll_back(self._cluster.machines[self._rng.choice(self._others(machine))])

    def reinstall_older(self, machine):
        """On an empty directory, which cannot keep it out."""
        return machine.directory_level > FIRST_LEVEL and self.wipe(machine) and self._install(machine, FIRST_LEVEL)

    # The network

    def _block(self, routes, seconds):
        self._network.block(routes)
        self._clock.after(seconds, self._network.unblock, routes)

    def partition(self, machine):
        side = [machine.name, *self._rng.sample(self._others(machine), self._rng.randrange(2))]
        routes = [(a, b) for a in self._cluster.machines for b in self._cluster.machines if (a in side) != (b in side)]
        self._block(routes, self._while())

    def cut_one_way(self, machine):
        others = self._rng.sample(self._others(machine), self._rng.randint(1, 2))
        step = self._rng.choice((1, -1))
        self._block([(machine.name, other)[::step] for other in others], self._while())

    def isolate(self, machine):
        others = self._others(machine)
        self._block([(machine.name, other) for other in others], self._rng.uniform(0.05, 0.35))
        for other in others:
            self._network.sever(machine.name, other, notice_seconds=0.01)

    def banish(self, machine):
        """Isolates a node and lets the previous one back, so that the next election is between the other two."""
        self._pardon(self._outcast_routes)
        routes = self._outcast_routes = [(machine.name, other) for other in self._others(machine)]
        self._usurper_fell = False
        self._network.block(routes)
        for route in routes:
            self._network.sever(*route, notice_seconds=0.01)
        self._clock.after(0.7, self._pardon, routes)
        return True

    def _pardon(self, routes):
        if routes is self._outcast_routes:
            self._network.unblock(routes)
            self._outcast_routes = []

    def banish_usurper(self, machine):
        """Every other new leader, so that the one between gets to commit what it holds from an earlier term."""
        self._usurper_fell = not self._usurper_fell and self.banish(machine)
        return self._usurper_fell

    def depose(self, _):
        """Banishes a leader just as it has appended what it can no longer send."""
        for name, group in self._cluster.replicas(self._prey).items():
            if group.leadership and group.applied < group.raft_log.last_index:
                return not self._outcast_routes and self.banish(self._cluster.machines[name])
        return False

    def break_link(self, machine):
        self._network.sever(machine.name, self._rng.choice(self._others(machine)), self._while())

    def slow_link(self, machine):
        route = machine.name, self._rng.choice(self._others(machine))
        self._network.slowed[route] = self._rng.choice((0.05, 0.3))
        self._clock.after(2 * self._while(), self._network.slowed.pop, route, None)

    # Disks

    def slow_disk(self, machine):
        machine.disk_seconds = self._rng.choice((self._cluster.disk_seconds, 0.1, 0.25))

    def stall_disk(self, machine):
        machine.stalled_until = self._clock.now + self._while()

    def _may_lose(self, machine, group_ids):
        """The promise covers the loss of one replica in three, once the previous loss has been made good."""
        cluster = self._cluster
        if self._changing or self._damaged not in (None, machine.name) or health.ailment(cluster):
            return False
        members = [cluster.leader(group_id).members.voters for group_id in group_ids or health.group_ids(cluster)]
        return all(len(voters) >= 3 for voters in members if machine.name in voters)

    def wipe(self, machine):
        if not self._may_lose(machine, None):
            return False
        self.crash(machine)
        machine.wipe()
        return True

    def damage(self, machine):
        """Flips a bit in a stored block or snapshot."""
        if machine.process is None:
            return False
        table, logs = machine.disk.table, machine.process.store.logs
        stored = [
            (group_id, key)
            for group_id, log in logs.items()
            for key in table
            if key.startswith((records.blocks_prefix(log.slot), records.snapshot_prefix(log.slot)))
        ]
        group_id, key = self._rng.choice(stored) if stored else (None, None)
        if group_id not in health.group_ids(self._cluster) or not self._may_lose(machine, [group_id]):
            return False
        self._damaged = machine.name
        table[key] = bytes([table[key][0] ^ 1]) + table[key][1:]
        if self._rng.random() < 0.6:
            self.crash(machine)
        return True

    # Membership

    def add_node(self, _):
        number = 3 + self._cluster.events["add_node"]
        if number >= NODES_MAX:
            return False
        self._cluster.add_machines(f"n{number}")
        return True

    def remove_node(self, machine):
        machines = self._cluster.machines
        if len(self._cluster.nodes) <= 3:
            self._strike(self.add_node, machine.name)
        own = [each for name, each in machines.items() if node_of(name) == machine.name]
        if len(self._cluster.nodes) <= 3 or not own or not all(self._may_lose(each, None) for each in own):
            return False
        asker = machines[self._rng.choice([name for name in machines if node_of(name) != machine.name])].process
        self._change(asker, changes.remove_node(machine.name))
        self._clock.after(0.5, self._discard_once_removed, machine.name)
        return True

    def _discard_once_removed(self, name):
        """As its operator would: a node that was away at the time never hears of its removal."""
        catalogs = [process.node.catalog for process in self._cluster.serving]
        if any(name not in catalog.nodes for catalog in catalogs):
            self._cluster.discard(name)
        else:
            self._clock.after(0.5, self._discard_once_removed, name)

    def amend(self, machine):
        if self._changing or health.ailment(self._cluster):
            return False
        queues = [queue for queue in self._cluster.catalog.queues_by_id.values() if queue.name.startswith("work")]
        if not queues:
            return False
        queue = self._rng.choice(queues)
        replicas = self._rng.choice((3, 5) if self._damaged else (1, 1, 2, 3, 5))
        kind = "quorum" if queue.type == "classic" and self._rng.random() < 0.3 else None
        self._cluster.on_amend(queue.name, replicas)
        self._change(machine.process, changes.amend_queue(queue.id, type=kind, replicas=replicas))
        return True

    def _change(self, process, change):
        def applied(future):
            self._changing = False
            assert not isinstance(future.result(), BrokerError), future.result()

        self._changing = True
        process.loop.call_soon(lambda: process.node.catalog_replica.submit(change).add_done_callback(applied))
