"""Judges a history, one event at a time. It knows nothing but the events."""

import math
from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median
from typing import Final, NamedTuple

from chaos import history
from chaos.accounts import Account, Destination, Offsets
from chaos.findings import Check, Findings

HARMLESS_CODES: Final = (0, 200, 320)  # A broken connection, a normal close, and "try another node".
PAUSE_SECONDS_MIN: Final = 0.1  # Shorter gaps are not worth remembering.
CLOCK_LAG_SECONDS: Final = 1.0  # A clock is put back just after its fault is recorded as lifted.
LEVEL_SECONDS_MIN: Final = 600  # In a shorter run, caches and streams are still filling.
LEVEL_GROWTH_MAX: Final = 1.1
LEVEL_SLACK_BYTES: Final = 16 << 20  # One journal file, or the block cache.


class Pause(NamedTuple):
    """A time in which a workload got no confirm from any node."""

    seconds: float
    since: float
    workload: str


class Level(NamedTuple):
    """Medians over the middle and the last third of the run."""

    node: str
    resource: str
    middle: float
    last: float
    peak: int

    @property
    def grew(self) -> bool:
        return self.last > self.middle * LEVEL_GROWTH_MAX + LEVEL_SLACK_BYTES


@dataclass
class Episode:
    injected: history.Injected
    lifted_at: float = math.inf


class Checker:
    began: history.Began

    def __init__(self) -> None:
        self.findings = Findings()
        self.accounts: dict[str, Account] = {}
        self.episodes: list[Episode] = []
        self.pauses: list[Pause] = []
        self.latencies: defaultdict[int, array[float]] = defaultdict(lambda: array("f"))  # By second of the confirm.
        self.deliveries: defaultdict[int, int] = defaultdict(int)  # By second.
        self.measures: defaultdict[str, list[history.Measured]] = defaultdict(list)
        self.exits: list[history.Exited] = []
        self.seconds = 0.0
        self._destinations: dict[tuple[str, str], Destination] = {}  # By queue and node.
        self._offsets: dict[str, Offsets] = {}
        self._confirmed_at: dict[str, float] = {}
        self._terms: defaultdict[str, list[int]] = defaultdict(list)
        self._inspected_at: dict[str, float] = {}
        self._drained: set[str] = set()
        self._healed_at = math.inf

    def observe(self, event: history.Event) -> None:
        self.seconds = max(self.seconds, event.at)
        match event:
            case history.Published():
                self.accounts[event.workload].publish(event)
            case history.Answered():
                self._answered(event)
            case history.Delivered():
                self.deliveries[int(event.at)] += 1
                self._destinations[event.queue, event.node].deliver(event)
                if offsets := self._offsets.get(event.queue):
                    offsets.deliver(event)
            case history.Settled():
                self._destinations[event.queue, event.node].settle(event)
            case history.Began():
                self.began = event
            case history.Promised():
                self._promised(event)
            case history.Disconnected():
                self._disconnected(event)
            case history.Blundered(outcome=history.DOUBT):
                for destination in self.accounts[event.workload].destinations:
                    destination.may_repeat = True
            case history.Injected():
                self.episodes.append(Episode(event))
            case history.Lifted():
                self.episodes[-1].lifted_at = event.at
            case history.Healed():
                self._healed_at = event.at
            case history.Exited():
                self._exited(event)
            case history.Logged():
                self.findings.add(Check.CRASHED, f"{event.node} logged a traceback: {event.line}")
            case history.GaveUp():
                self.findings.add(Check.UNAVAILABLE, f"at {event.at:.1f} s, gave up waiting for {event.waiting_for}")
            case history.Measured():
                self.measures[event.node].append(event)
            case history.Inspected():
                self._inspected(event)
            case history.Drained():
                self._drained.add(event.queue)
                if event.ready or event.unacked:
                    self.findings.add(Check.STUCK, f"{event.queue}: {event.ready} ready, {event.unacked} unacked")

    def _promised(self, event: history.Promised) -> None:
        account = self.accounts.setdefault(event.workload, Account(event.workload, event.replicated))
        for readers in [[node] for node in self.began.nodes] if event.is_stream else [self.began.nodes]:
            label = f"{event.queue} on {readers[0]}" if event.is_stream else event.queue
            account.destinations.append(Destination(label, event, account, self.findings))
            self._destinations.update({(event.queue, node): account.destinations[-1] for node in readers})
        if event.is_stream:
            self._offsets[event.queue] = Offsets(self.findings)

    def _answered(self, event: history.Answered) -> None:
        account = self.accounts[event.workload]
        account.answer(event)
        if not event.confirmed:
            return
        published_at = account.published_at[event.serial]
        self.latencies[int(event.at)].append(event.at - published_at)
        # Time in which nothing had been published is no pause, but time in which nobody could connect is one.
        since = self._confirmed_at.get(event.workload, event.at)
        if not self.episodes or self.episodes[-1].lifted_at < since:
            since = max(since, published_at)
        self._confirmed_at[event.workload] = event.at
        if event.at - since >= PAUSE_SECONDS_MIN:
            self.pauses.append(Pause(event.at - since, since, event.workload))
        if self.episodes and account.replicated:
            fault, node = self.episodes[-1].injected, account.node(event.serial)
            within = fault.at < published_at and event.at < self.episodes[-1].lifted_at
            if fault.isolates and within and node in fault.nodes:
                self.findings.add(Check.MINORITY, f"{event.workload}: {event.serial}, by {node} at {event.at:.2f} s")

    def _disconnected(self, event: history.Disconnected) -> None:
        if event.queue:
            self._destinations[event.queue, event.node].leave(event)
        if event.code not in HARMLESS_CODES and self.accounts[event.workload].replicated:
            self.findings.add(Check.REFUSED, f"{event.workload}, on {event.node} at {event.at:.2f} s: {event.reason}")

    def _exited(self, event: history.Exited) -> None:
        self.exits.append(event)
        if not self._has_bad_disk(event.node):
            self.findings.add(Check.CRASHED, f"{event.node} stopped at {event.at:.1f} s: {event.status}")

    def _has_bad_disk(self, node: str) -> bool:
        """Damage may lie unnoticed until the next wipe. A disk that was full has room again by the next fault."""
        for age, fault in enumerate(each.injected for each in reversed(self.episodes)):
            if node in fault.nodes and fault.fault == "wipe":
                return False
            if node in fault.nodes and fault.may_stop and not (age and fault.fault == "full-disk"):
                return True
        return False

    def _inspected(self, event: history.Inspected) -> None:
        self._terms[event.group].append(event.term)
        self._inspected_at[event.group] = event.at
        if sorted(event.digests) != sorted(self.began.nodes) or len(set(event.digests.values())) != 1:
            self.findings.add(Check.DIVERGED, f"{event.group} at {event.at:.1f} s: {event.digests}")

    # While the run goes on

    @property
    def confirmed(self) -> int:
        return sum(account.confirmed for account in self.accounts.values())

    @property
    def destinations(self) -> list[Destination]:
        return [destination for account in self.accounts.values() for destination in account.destinations]

    @property
    def owed(self) -> int:
        """What may still come although the queues look empty: from a stream, a delay or a dead-letter route."""
        return sum(len(destination.owed) for destination in self.destinations if destination.promise.replicated)

    def unserved(self, since: float) -> list[str]:
        """The publishers that have had nothing confirmed that they published after that time."""
        return [
            f"{account.name} on {node}"
            for account in self.accounts.values()
            for node in self.began.nodes
            if account.served_at.get(node, -math.inf) < since
        ]

    # At the end

    def finish(self) -> None:
        skews = [
            (each.injected.since, each.lifted_at + CLOCK_LAG_SECONDS) for each in self.episodes if each.injected.skew_s
        ]
        for destination in self.destinations:
            destination.close(skews)
        self._check_the_end_was_seen()
        if not self.began.faults:
            for group, terms in self._terms.items():
                if terms[-1] != terms[0]:
                    self.findings.add(Check.ELECTED, f"{group} went from term {terms[0]} to {terms[-1]}")
        for level in self.levels if self.applies(Check.GREW) else ():
            if level.grew:
                growth = f"from {level.middle / 2**20:.0f} to {level.last / 2**20:.0f} MiB"
                self.findings.add(Check.GREW, f"the {level.resource} of {level.node} grew {growth}")

    def _check_the_end_was_seen(self) -> None:
        """A history that stops short must not pass for lack of evidence."""
        for publisher in self.unserved(self._healed_at):
            self.findings.add(Check.UNAVAILABLE, f"{publisher} got no confirm after the last fault")
        for queue, promise in {each.promise.queue: each.promise for each in self.destinations}.items():
            if not promise.is_stream and queue not in self._drained:
                self.findings.add(Check.STUCK, f"{queue} was not counted at the end")
            if promise.replicated and self._inspected_at.get(queue, -math.inf) < self._healed_at:
                self.findings.add(Check.DIVERGED, f"the replicas of {queue} were not compared at the end")

    def applies(self, check: Check) -> bool:
        if check is Check.GREW:
            return self.seconds >= LEVEL_SECONDS_MIN
        if check is Check.MINORITY:
            return any(each.injected.isolates for each in self.episodes)
        return check is not Check.ELECTED or not self.began.faults

    @property
    def passed(self) -> bool:
        return not self.findings.counts

    @property
    def elections(self) -> int:
        return sum(terms[-1] - terms[0] for terms in self._terms.values())

    @property
    def levels(self) -> list[Level]:
        levels = []
        for node, measures in sorted(self.measures.items()):
            third = len(measures) // 3
            series = {"memory": [m.memory_bytes for m in measures], "disk": [m.disk_bytes for m in measures]}
            for resource, values in series.items() if third else ():
                levels.append(Level(node, resource, median(values[third:-third]), median(values[-third:]), max(values)))
        return levels

    def cause(self, pause: Pause) -> str:
        """The last fault that began before the middle of the pause."""
        place = bisect_right(self.episodes, pause.since + pause.seconds / 2, key=lambda each: each.injected.since)
        return self.episodes[place - 1].injected.fault if place else "no fault"


def judge(events: Iterable[history.Event]) -> Checker:
    checker = Checker()
    for event in events:
        checker.observe(event)
    checker.finish()
    return checker
