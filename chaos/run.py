"""One run: start the nodes and the clients, inject faults, heal, drain, and look at what is left."""

import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from pathlib import Path
from random import Random
from typing import Final

from chaos import history
from chaos.api import Api, Member
from chaos.backends.backend import NODES, Backend, Means
from chaos.background import Background
from chaos.blunders import Blunderer
from chaos.checker import Checker
from chaos.clients import Stage
from chaos.faults import FAULTS, UPGRADE, Scene, Step, schedule
from chaos.load import begin_sessions, declare, promise_sessions, start_clients
from chaos.workloads import HUGE_BYTES, Queue, Workload

POLL_SECONDS: Final = 0.1
FILL_SECONDS: Final = 0.7
MEASURE_SECONDS: Final = 2.0
REDRIVE_SECONDS: Final = 0.5
BLUNDER_SECONDS: Final = 0.3
_TRACEBACK: Final = re.compile(r"^Traceback \(most recent call last\):\n(?:[ \t].*\n)*(.*)", re.MULTILINE)


@dataclass(frozen=True)
class Plan:
    backend: type[Backend]
    workloads: Sequence[Workload]
    faults: Sequence[str]
    seed: int
    seconds: float
    faults_min: int  # It goes on past its time until there have been this many.
    patience_s: float  # For anything that a healthy cluster must do.


class _GaveUpError(Exception):
    pass


def execute(plan: Plan, directory: Path, show: Callable[[str, Checker], None]) -> Checker:
    """Leaves the history and the nodes' logs in the directory. `show` is told what is going on, many times a second."""
    checker = Checker()
    with ExitStack() as stack:
        show("starting the nodes", checker)
        backend = plan.backend(stack, directory, {means for name in plan.faults if (means := FAULTS[name].means)})
        recorder = stack.enter_context(closing(history.Recorder(directory / history.FILE_NAME, checker.observe)))
        _Run(plan, backend, recorder, checker, show).perform()
    checker.finish()
    return checker


class _Run:
    def __init__(
        self,
        plan: Plan,
        backend: Backend,
        recorder: history.Recorder,
        checker: Checker,
        show: Callable[[str, Checker], None],
    ) -> None:
        self._plan = plan
        self._backend = backend
        self._recorder = recorder
        self._checker = checker
        self._show = show
        self._now, self._record = recorder.now, recorder.record
        self._api = Api({node: backend.http_url(node) for node in NODES})
        self._urls: dict[str, str] = {}
        self._waiting = list(plan.workloads)
        self._queues: list[Queue] = []
        self._groups: list[str] = []
        random = Random(plan.seed)
        self._stage = Stage(recorder, random, random.randbytes(HUGE_BYTES + (1 << 16)), backend.port)
        self._upgrades_left = len(UPGRADE) if any(FAULTS[name].means is Means.RELEASES for name in plan.faults) else 0
        self._stage.is_upgraded = not self._upgrades_left
        self._clients = Background()

    def perform(self) -> None:
        plan = self._plan
        self._record(history.Began(self._now(), plan.backend.__name__.lower(), plan.seed, [*NODES], [*plan.faults]))
        redriving = _repeating(self._redriver(), REDRIVE_SECONDS)
        blundering = _repeating(self._blunderer(), BLUNDER_SECONDS)
        with closing(self._clients), redriving, blundering, suppress(_GaveUpError):
            self._begin()
            with suppress(_GaveUpError):  # Even then, what can be drained is not lost.
                with _repeating(self._measure, MEASURE_SECONDS):
                    self._torment()
                self._heal()
            self._drain()
            self._inspect()
        for node in NODES:
            for line in _TRACEBACK.findall(self._backend.log(node)):
                self._record(history.Logged(self._now(), node, line))

    def _begin(self) -> None:
        for node in NODES:
            self._await_ready(node)
        self._urls = {node: self._backend.amqp_url(node) for node in NODES}
        begun = self._declare_workloads()
        self._inspect()
        self._clients.run(start_clients(begun, self._urls, self._stage))
        self._await_service()

    def _declare_workloads(self) -> list[Workload]:
        """Those that can run by now, and have yet to begin."""
        begun = [each for each in self._waiting if self._stage.is_upgraded or not each.needs_upgrade]
        self._waiting = [each for each in self._waiting if each not in begun]
        if any(workload.needs_upgrade for workload in begun):
            self._await("the latest feature level", lambda: [node for node in NODES if self._api.is_behind(node)])
        declare([workload for workload in begun if not workload.uses_mqtt], self._urls, self._recorder)
        for workload in begun:
            self._groups += [queue.name for queue in workload.queues if queue.replicated]
            if workload.uses_mqtt:
                self._await("MQTT sessions to begin", partial(begin_sessions, workload, self._stage))
                promise_sessions(workload, self._recorder)
                self._api.sessions += [queue.name for queue in workload.queues]
            else:
                self._queues += workload.queues
        return begun

    def _torment(self) -> None:
        plan, end = self._plan, self._now() + self._plan.seconds
        for done, step in enumerate(schedule(plan.seed, plan.faults, [queue.name for queue in self._queues])):
            if self._now() >= end and done >= plan.faults_min:
                break
            self._inject(step)
            self._upgrades_left -= FAULTS[step.fault].means is Means.RELEASES
            self._stage.is_upgraded = not self._upgrades_left
            self._clients.run(start_clients(self._declare_workloads(), self._urls, self._stage))
        self._sleep("load without faults", end - self._now())

    def _inject(self, step: Step) -> None:
        fault = FAULTS[step.fault]
        self._sleep("between faults", step.rest_s)
        if fault.destroys:
            self._await("every group to have all its voters", self._unrepaired)
        # The first node declared the first queue, and so is home to an unreplicated one.
        step = step.aimed(self._api.leader(step.queue) if step.queue in self._groups else NODES[0])
        since = self._now()
        with fault.inject(Scene(self._backend, step.nodes, Random(step.seed), self._await_ready)) as harm:
            traits = fault.isolates, fault.may_stop, harm.skew_s
            self._record(history.Injected(self._now(), step.fault, [*harm.nodes], harm.detail, since, *traits))
            self._sleep(f"{step.fault} {' '.join(harm.nodes)}", step.hold_s if fault.lasts else 0)
            self._record(history.Lifted(self._now()))
        # Damage is done only once the node has seen it, and only then does its absence show among the voters.
        if fault.destroys or fault.may_stop or not step.hurried:
            self._await_service()

    def _heal(self) -> None:
        self._record(history.Healed(self._now()))
        self._await_service()
        self._stage.settling = False
        self._sleep("filling the queues, so that their replicas have something to compare", FILL_SECONDS)
        self._stage.publishing = False
        self._inspect()

    def _drain(self) -> None:
        """What does not come out is for the checker to name."""
        self._stage.publishing, self._stage.settling = False, True
        counted = [queue.name for queue in self._queues if not queue.is_stream] + self._api.sessions

        def is_drained() -> bool:
            return not self._owed() and all(self._api.depth(name) == (0, 0) for name in counted)

        owed = self._owed()
        while not self._poll("draining", is_drained) and self._owed() < owed:  # Slow is not lost.
            owed = self._owed()
        for name in counted:
            if depth := self._api.depth(name):
                self._record(history.Drained(self._now(), name, *depth))

    def _owed(self) -> int:
        with self._recorder.lock:
            return self._checker.owed

    def _inspect(self) -> None:
        for group in self._groups:
            voters = self._voters_at_rest(group)
            digests = {voter.node: voter.digest for voter in voters}
            self._record(history.Inspected(self._now(), group, max(voter.term for voter in voters), digests))

    def _voters_at_rest(self, group: str) -> list[Member]:
        voters: list[Member] = []

        def differences() -> list[str]:
            voters[:] = self._api.voters(group, digests=True)
            is_level = len(voters) == len(NODES) and len({voter.applied for voter in voters}) == 1
            return [] if is_level and all(voter.digest for voter in voters) else [str(voters)]

        self._await(f"all replicas of {group} to apply the same entries", differences)
        return voters

    def _unrepaired(self) -> list[str]:
        with ThreadPoolExecutor(len(self._groups) or 1) as pool:
            voters = dict(zip(self._groups, pool.map(self._api.voters, self._groups), strict=True))
        short = [group for group in self._groups if len(voters[group]) < len(NODES)]
        return short or [f"one that cannot spare {node}" for node in NODES if not self._api.is_dispensable(node)]

    # Waiting

    def _await_ready(self, node: str) -> None:
        self._await("a node to be ready", lambda: [] if self._api.is_ready(node) else [node])

    def _await_service(self) -> None:
        since = self._now()
        self._await("confirms on every node", lambda: self._checker.unserved(since))

    def _await(self, what: str, missing: Callable[[], Sequence[str]]) -> None:
        if not self._poll(f"waiting for {what}", lambda: not missing()) and (still := missing()):
            self._record(history.GaveUp(self._now(), f"{what}: {', '.join(still)}"))
            raise _GaveUpError

    def _sleep(self, doing: str, seconds: float) -> None:
        end = self._now() + seconds
        self._poll(doing, lambda: self._now() >= end, seconds)

    def _poll(self, doing: str, condition: Callable[[], bool], seconds: float | None = None) -> bool:
        deadline = self._now() + (self._plan.patience_s if seconds is None else seconds)
        while not (met := condition()) and self._now() < deadline:
            self._clients.raise_if_failed()
            for node, status in self._backend.revive():
                self._record(history.Exited(self._now(), node, status))
            self._show(doing, self._checker)
            time.sleep(POLL_SECONDS)
        return met

    # On threads of their own

    def _measure(self) -> None:
        for node in NODES:
            if usage := self._backend.usage(node):
                self._record(history.Measured(self._now(), node, *usage))

    def _redriver(self) -> Callable[[], None]:
        nodes = cycle(NODES)

        def redrive() -> None:
            for workload in self._plan.workloads:
                if workload.redrives and self._stage.settling is not False:
                    self._api.redrive(next(nodes), workload.name)

        return redrive

    def _blunderer(self) -> Callable[[], None]:
        def note(workload: Workload, outcome: str) -> None:
            self._record(history.Blundered(self._now(), workload.name, outcome))

        stage, workloads = self._stage, self._plan.workloads
        blunderers = [Blunderer(self._api, each, NODES, partial(note, each)) for each in workloads if each.is_blundered]

        def take_turns() -> None:
            for each in blunderers:
                each.take_turn(may_move=stage.settling is not False, may_harm=stage.is_upgraded and stage.publishing)

        return take_turns


@contextmanager
def _repeating(action: Callable[[], None], seconds: float) -> Iterator[None]:
    over = threading.Event()

    def repeat() -> None:
        while not over.is_set():
            action()
            over.wait(seconds)

    with ThreadPoolExecutor(1) as pool:
        repeating = pool.submit(repeat)
        try:
            yield
        finally:
            over.set()
        repeating.result()
