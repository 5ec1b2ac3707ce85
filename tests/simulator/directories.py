"""What operators do with data directories: copy them, restore them, mix them up, and run them twice."""

from typing import NamedTuple

from leveret.broker.catalog import changes
from leveret.raft.formation import Formation
from leveret.raft.rollback.memory import Memory
from leveret.raft.storage.store import Store
from tests.simulator import health
from tests.simulator.disk import SimulatedDisk
from tests.simulator.loop import require
from tests.simulator.network import End
from tests.simulator.world import Machine, Process

KNOCK_SECONDS = 0.1


class Directory(NamedTuple):
    disk: SimulatedDisk
    fingerprint: bytes
    level: int


def copy_of(machine):
    """What a snapshot of its volume would hold now."""
    return Directory(machine.disk.flushed_copy(machine.after_disk_delay), machine.fingerprint, machine.directory_level)


def mount(machine, directory):
    machine.disk = directory.disk.flushed_copy(machine.after_disk_delay)
    machine.fingerprint, machine.directory_level = directory.fingerprint, directory.level


def restore(machine, copy, in_place):
    """Unless it is done in place, the node can tell that its files are new."""
    mount(machine, copy if in_place else copy._replace(fingerprint=machine.world.rng.randbytes(8)))
    machine.world.invariants.restored(machine.name)


def _recollection(machine, directory):
    """The directory's id, and how far it knows each directory to have come."""
    store = Store(directory.disk.flushed_copy(lambda callback: None), machine.world.limits)
    directory_id = Formation(machine.name, [], store, machine.world.rng).directory_id
    timelines = Memory(machine.name, directory_id, store, None)._timelines
    return directory_id, {directory: timeline.progress for directory, timeline in timelines.items()}


class DirectoryFaults:
    """The part of `Faults` that handles directories. `cluster.mishap` keeps other losses away while one lasts."""

    def take_copy(self, machine):
        self._copies[machine.name] = copy_of(machine)

    def _has_copy(self, machine):
        """Of the directory that it has now."""
        copy = self._copies.get(machine.name)
        return copy and _recollection(machine, copy)[0] == _recollection(machine, copy_of(machine))[0]

    def _restore(self, machine):
        """In place only if any peer would know: what none can notice leaves two histories, and takes an operator."""
        copy = self._copies[machine.name]
        directory_id, own = _recollection(machine, copy)
        others = [self._cluster.machines[name] for name in self._others(machine)]
        known = [_recollection(other, copy_of(other))[1].get(directory_id, (0, 0)) for other in others]
        in_place = min(known) > own[directory_id] and self._rng.random() < 0.7
        self._cluster.events["rolled back in place" if in_place else "restored from a copy"] += 1
        restore(machine, copy, in_place)

    def restore_copy(self, machine):
        if not self._may_lose(machine, None) or not self._has_copy(machine):
            return False
        self.crash(machine)
        self._restore(machine)
        return True

    def restore_beside_a_laggard(self, machine):
        """The two are a majority, and what was confirmed last is only on the nodes that come back later."""
        cluster = self._cluster
        if not self._may_lose(machine, None) or not self._has_copy(machine):
            return False

        def restore_and_start():
            if self._rng.random() < 0.5:  # Or the others would bring it up to date before the restored one may vote.
                self._block([(laggard.name, name) for name in self._others(laggard) if name != machine.name], 2.5)
            for each in cluster.machines.values():
                each.stop()
                self._clock.after(0 if each in (machine, laggard) else self._rng.uniform(0.7, 1.5), each.start)
            self._restore(machine)
            cluster.mishap = None

        laggard = cluster.machines[self._rng.choice(self._others(machine))]
        laggard.stop()
        if self._rng.random() < 0.5:  # So that the laggard cannot know it for old.
            self.take_copy(machine)
        cluster.mishap = "a node is about to be restored"
        self._clock.after(self._rng.uniform(0.2, 0.8), restore_and_start)
        return True

    def use_wrong_directory(self, machine):
        """It runs on an empty one for a while, and then on its own again."""
        cluster = self._cluster
        if health.ailment(cluster):
            return False
        may_return = [queue.id for queue in cluster.catalog.queues_by_id.values() if queue.name == "lone"]
        if not self._may_lose(machine, [group for group in health.group_ids(cluster) if group not in may_return]):
            return False

        def go_back():
            self.crash(machine)
            mount(machine, own)
            cluster.mishap = None

        machine.stop(cleanly=self._rng.random() < 0.5)
        own = copy_of(machine)
        machine.wipe()
        machine.start()
        cluster.mishap = "a node is on the wrong directory"
        self._clock.after(self._rng.choice((0.3, 1, 3)) * self._rng.uniform(0.5, 1.5), go_back)
        return True

    def start_twin(self, machine):
        cluster = self._cluster
        if not self._may_lose(machine, None):
            return False

        def end():
            twin.stop()
            cluster.mishap = None

        twin = Twin(machine, copy_of(machine) if self._rng.random() < 0.5 else None)
        cluster.mishap = "a node has a twin"
        self._clock.after(self._rng.uniform(0.3, 1.5), end)
        return True


class Twin:
    """A second process of a node's name, which dials the peers. It is stopped if it gets a link while that is free."""

    def __init__(self, original, copy):
        world = self._world = original.world
        machine = self._machine = Machine(world, original.name, original.listed)
        machine.release_level = original.release_level
        if copy:
            mount(machine, copy._replace(fingerprint=b"twin"))
            world.invariants.restored(machine.name)
        process = machine.process = Process(machine)
        process.port.start = lambda listener: self._knock(process, listener)
        process.host.twins.on_found_out = lambda objection: world.clock.after(0, self._found_out)
        process.node.background.start(process.node.start(lambda: changes.seed("guest", "")))

    @property
    def is_running(self):
        return self._machine.process is not None

    def stop(self):
        if process := self._machine.process:
            self._machine.process = None
            self._world.network.unplug(process.port, silently=False)
            process.loop.kill()

    def _found_out(self):
        self._world.events["twin found out"] += self.is_running
        self.stop()

    def _knock(self, process, listener):
        network, process.port.listener = self._world.network, listener
        process.loop.call_later(KNOCK_SECONDS, self._knock, process, listener)
        for name, port in network.ports.items():
            if name != process.name and name not in listener.linked:
                near, far = End(network, process.port, port), _EndForTwin(network, port, process.port)
                near.far, far.far, far.twin = far, near, self
                near.greet()


class _EndForTwin(End):
    def greeted(self, greeting, answers):
        host, name = self.own.listener, self.far.own.name
        was_linked = name in host.linked and self.twin.is_running
        super().greeted(greeting, answers)
        if self.handler:
            require(not was_linked, "a twin took the link of a node that is alive", name)
            self.twin.stop()
            self.far.close()
        else:  # A refusal brings the peer's greeting.
            self.frames.send(self.far.own.listener.objection, host.name, host.greeting())
