"""The faults, and a seeded schedule of them."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from random import Random
from typing import Final, Literal, NamedTuple, TypeAlias

from chaos.backends.backend import NODES, Backend, Means

LONG_HOLD_SHARE: Final = 0.04
LONG_HOLD_SECONDS: Final = 12  # Past the ten after which a node's consumers are cancelled by default.
APART_SECONDS: Final = 1.0  # Between the steps of a fault, for messages to be confirmed.
HURRIED_SHARE: Final = 0.25
# A deadline that was set by a fast clock is late by as much, so a far jump ahead would outlast the run.
CLOCK_JUMPS_SECONDS: Final = (-3600, -20, -3, 3, 20)


@dataclass(frozen=True)
class Scene:
    backend: Backend
    nodes: Sequence[str]  # The first is the victim.
    random: Random
    await_ready: Callable[[str], None]


class Harm(NamedTuple):
    nodes: Sequence[str]
    detail: str = ""
    skew_s: float = 0


Injection: TypeAlias = Callable[[Scene], AbstractContextManager[Harm]]


@dataclass(frozen=True)
class Fault:
    inject: Injection  # It heals on leaving the block.
    victim: Literal["leader", "follower", "any"] = "any"  # Of one queue.
    means: Means | None = None
    destroys: bool = False  # So it waits until every group has all its voters.
    lasts: bool = True  # For the step's time, rather than for as long as injecting takes.
    isolates: bool = False
    may_stop: bool = False


@contextmanager
def _kill(scene: Scene, count: int = 1) -> Iterator[Harm]:
    victims = scene.nodes[:count]
    scene.backend.kill(victims)
    yield Harm(victims)
    for node in victims:
        scene.backend.start(node)


@contextmanager
def _cut_power(scene: Scene) -> Iterator[Harm]:
    with _kill(scene, scene.random.choice((1, len(NODES), len(NODES)))) as harm:
        for node in harm.nodes:
            scene.backend.drop_unflushed(node)
        yield harm


@contextmanager
def _damage(scene: Scene, how: str) -> Iterator[Harm]:
    with _kill(scene) as harm:
        yield harm._replace(detail=scene.backend.damage(scene.nodes[0], how, scene.random.getrandbits(32)))


@contextmanager
def _pause(scene: Scene) -> Iterator[Harm]:
    with scene.backend.paused(scene.nodes[0]):
        yield Harm(scene.nodes[:1])


@contextmanager
def _stop_worker(scene: Scene, kills: bool) -> Iterator[Harm]:
    with scene.backend.worker_stopped(scene.nodes[0], scene.random.getrandbits(16), kills):
        yield Harm(scene.nodes[:1])


@contextmanager
def _isolate(scene: Scene) -> Iterator[Harm]:
    victim, *others = scene.nodes
    with scene.backend.cut([(victim, other) for other in others] + [(other, victim) for other in others]):
        yield Harm([victim])


@contextmanager
def _cut_link(scene: Scene) -> Iterator[Harm]:
    one, other = scene.nodes[:2]
    with scene.backend.cut([(one, other), (other, one)]):
        yield Harm([one, other])


@contextmanager
def _cut_direction(scene: Scene) -> Iterator[Harm]:
    source, target = scene.random.sample(scene.nodes[:2], 2)
    with scene.backend.cut([(source, target)]):
        yield Harm([source, target], f"from {source} to {target}")


@contextmanager
def _unplug(scene: Scene) -> Iterator[Harm]:
    with scene.backend.unplugged(scene.nodes[0]):
        yield Harm(scene.nodes[:1])


@contextmanager
def _roll(scene: Scene) -> Iterator[Harm]:
    for node in scene.nodes:
        scene.backend.stop(node)
        scene.backend.start(node)
        scene.await_ready(node)
    yield Harm(scene.nodes)


@contextmanager
def _change_release(scene: Scene, latest: bool) -> Iterator[Harm]:
    node = scene.nodes[0]
    scene.backend.stop(node)
    scene.backend.install(node, latest=latest)
    scene.backend.start(node)
    scene.await_ready(node)
    yield Harm([node], "to the present code" if latest else "to the first release")


@contextmanager
def _fill_disk(scene: Scene) -> Iterator[Harm]:
    free_mib = scene.random.choice((0, 64))
    with scene.backend.disk_filled(scene.nodes[0], free_mib << 20):
        yield Harm(scene.nodes[:1], f"{free_mib} MiB free")


@contextmanager
def _slow_disk(scene: Scene) -> Iterator[Harm]:
    stall_seconds = scene.random.choice((0.2, 1, LONG_HOLD_SECONDS))
    with scene.backend.disk_slowed(scene.nodes[0], stall_seconds):
        yield Harm(scene.nodes[:1], f"stalls of up to {stall_seconds} s")


@contextmanager
def _move_clock(scene: Scene) -> Iterator[Harm]:
    seconds = scene.random.choice(CLOCK_JUMPS_SECONDS)
    with scene.backend.clock_moved(scene.nodes[0], seconds):
        yield Harm(scene.nodes[:1], f"by {seconds:+d} s and back", seconds)


@contextmanager
def _restore(scene: Scene) -> Iterator[Harm]:
    """What is confirmed last is then only on the node that comes back last, while the other two are a majority."""
    backend, (victim, behind, holder), in_place = scene.backend, scene.nodes, scene.random.random() < 0.5
    backend.copy_directory(victim)
    time.sleep(APART_SECONDS)
    backend.stop(behind)
    time.sleep(APART_SECONDS)
    backend.kill([victim, holder])
    backend.restore_directory(victim, in_place)
    backend.start(victim)
    backend.start(behind)
    yield Harm(scene.nodes, f"{victim} {'rolled back' if in_place else 'restored from a copy'}")
    backend.start(holder)


@contextmanager
def _use_wrong_directory(scene: Scene) -> Iterator[Harm]:
    backend, victim = scene.backend, scene.nodes[0]
    backend.kill([victim])
    with backend.on_empty_directory(victim):
        backend.start(victim)
        yield Harm([victim])
        backend.kill([victim])
    backend.start(victim)


@contextmanager
def _start_twin(scene: Scene) -> Iterator[Harm]:
    victim, from_copy = scene.nodes[0], scene.random.random() < 0.5
    if from_copy:
        scene.backend.copy_directory(victim)
    with scene.backend.twin(victim, from_copy):
        time.sleep(APART_SECONDS)
        yield Harm([victim], "on a copy" if from_copy else "on an empty directory")


FAULTS: Final = {
    "kill-leader": Fault(_kill, "leader"),
    "kill-follower": Fault(_kill, "follower"),
    "kill-all": Fault(partial(_kill, count=len(NODES))),
    "pause": Fault(_pause, "leader"),
    "kill-worker": Fault(partial(_stop_worker, kills=True), "leader", Means.WORKERS),
    "freeze-worker": Fault(partial(_stop_worker, kills=False), "leader", Means.WORKERS),
    "isolate": Fault(_isolate, "leader", Means.LINKS, isolates=True),
    "cut-link": Fault(_cut_link, "leader", Means.LINKS),
    "cut-direction": Fault(_cut_direction, "leader", Means.LINKS),
    "unplug": Fault(_unplug, "leader", Means.PLUG, isolates=True),
    "rolling-restart": Fault(_roll, lasts=False),
    "upgrade": Fault(partial(_change_release, latest=True), means=Means.RELEASES, lasts=False),
    "roll-back": Fault(partial(_change_release, latest=False), means=Means.RELEASES, lasts=False),
    "wipe": Fault(partial(_damage, how="wipe"), "leader", destroys=True),
    "flip-bits": Fault(partial(_damage, how="flip"), destroys=True, may_stop=True),
    "truncate": Fault(partial(_damage, how="truncate"), destroys=True, may_stop=True),
    "restore": Fault(_restore, means=Means.DIRECTORIES, destroys=True),
    "wrong-directory": Fault(_use_wrong_directory, "leader", Means.DIRECTORIES, destroys=True),
    "twin": Fault(_start_twin, "leader", Means.DIRECTORIES, destroys=True),
    "full-disk": Fault(_fill_disk, "leader", Means.VOLUMES, may_stop=True),
    "slow-disk": Fault(_slow_disk, "leader", Means.VOLUMES),
    "power-cut": Fault(_cut_power, "leader", Means.VOLUMES),
    "clock-jump": Fault(_move_clock, "leader", Means.CLOCKS),
}
# A run with either fault begins with these steps, each on the node at that place.
UPGRADE: Final = (("upgrade", 0), ("upgrade", 1), ("roll-back", 0), ("upgrade", 0), ("upgrade", 2))
SURVIVED_BY_FIRST_RELEASE: Final = ("kill-leader", "kill-follower", "kill-all", "pause", "isolate", "cut-link", "wipe")


@dataclass(frozen=True)
class Step:
    fault: str
    queue: str  # Whose leader or follower is hit.
    nodes: tuple[str, ...]
    rest_s: float  # Before it.
    hold_s: float
    hurried: bool  # The next fault comes while the cluster is still recovering from this one.
    seed: int

    def aimed(self, leader: str | None) -> "Step":
        """With the victim first."""
        victim = FAULTS[self.fault].victim
        if victim == "any":
            return self
        return replace(self, nodes=tuple(sorted(self.nodes, key=lambda node: (node == leader) != (victim == "leader"))))


def schedule(seed: int, faults: Sequence[str], queues: Sequence[str]) -> Iterator[Step]:
    """Any upgrade, with other faults while releases are mixed. Then endless rounds, which have every fault once."""
    random = Random(seed)

    def step(fault: str) -> Step:
        hold_s = LONG_HOLD_SECONDS if random.random() < LONG_HOLD_SHARE else random.uniform(0.3, 3.5)
        return Step(
            fault,
            random.choice(queues),
            tuple(random.sample(NODES, len(NODES))),
            random.uniform(0.2, 1.2),
            hold_s,
            random.random() < HURRIED_SHARE,
            random.getrandbits(32),
        )

    recurring = [fault for fault in faults if FAULTS[fault].means is not Means.RELEASES]
    if len(recurring) < len(faults):
        nodes = random.sample(NODES, len(NODES))
        between = [fault for fault in recurring if fault in SURVIVED_BY_FIRST_RELEASE]
        for number, (fault, place) in enumerate(UPGRADE):
            if number and between:
                yield step(random.choice(between))
            yield replace(step(fault), nodes=(nodes[place],))
    while recurring:
        yield from map(step, random.sample(recurring, len(recurring)))
