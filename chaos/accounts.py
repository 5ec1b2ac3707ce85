"""Follows every message from its publish to its acknowledgement. Arrays by serial keep millions of them small."""

import math
from array import array
from collections.abc import Sequence
from typing import Final

from chaos.findings import Check, Findings
from chaos.history import Answered, Delivered, Disconnected, Promised, Published, Settled

NOBODY: Final = -1
LEAVING_SECONDS: Final = 2.0  # How much later than the broker a client may learn that its connection has ended.
EARLY_SECONDS: Final = 0.005  # Brokers count in whole milliseconds.


class Account:
    """One workload's publishes."""

    def __init__(self, name: str, replicated: bool) -> None:
        self.name = name
        self.replicated = replicated
        self.destinations: list[Destination] = []
        self.published_at = array("d")
        self.original = array("i")
        self.publisher = array("i")
        self.checksum = array("I")
        self.node_of: dict[int, str] = {}  # By publisher.
        self.served_at: dict[str, float] = {}  # By node: when its newest confirmed message was published.
        self.confirmed = self.nacked = self.resent = self.confirmed_bytes = 0
        self._size = array("I")

    def publish(self, event: Published) -> None:
        assert event.serial == len(self.original), "the history skips or repeats a publish"
        self.published_at.append(event.at)
        self.original.append(event.original)
        self.publisher.append(event.publisher)
        self.checksum.append(event.checksum)
        self._size.append(event.size)
        self.node_of[event.publisher] = event.node
        self.resent += event.original != event.serial
        for destination in self.destinations:
            destination.extend()

    def answer(self, event: Answered) -> None:
        if not event.confirmed:
            self.nacked += 1
            return
        self.confirmed += 1
        self.confirmed_bytes += self._size[event.serial]
        self.served_at[self.node(event.serial)] = self.published_at[event.serial]
        self.owe(event.serial)

    def node(self, serial: int) -> str:
        return self.node_of[self.publisher[serial]]

    def owe(self, serial: int) -> None:
        for destination in self.destinations:
            destination.owe(self.original[serial])


class Destination:
    """A queue, or one node's reader of a stream: something that must get all of a workload's messages."""

    def __init__(self, label: str, promise: Promised, account: Account, findings: Findings) -> None:
        self.label = label
        self.promise = promise
        self.owed: set[int] = set()
        self.delivered = self.redelivered = 0
        self.may_repeat = False
        self.slowest_s = 0.0  # From a publish to the end of its message here.
        self._account = account
        self._findings = findings
        self._kept = array("i")  # By original: which of its publishes was enqueued.
        self._holder = array("i")  # The consumer that had it last, unless that one requeued it.
        self._came_fresh = bytearray()
        self._finished = bytearray()
        self._newest: dict[tuple[int, int], int] = {}  # By consumer and publisher.
        self._leaving: dict[str, float] = {}  # By node: when its consumer left, if no successor has had a message.
        self._departures: list[tuple[float, float]] = []  # From leaving until the queue had surely heard of it.
        self._overtaken: list[Delivered] = []
        self._early: list[Delivered] = []
        self._last_of_key: dict[int, int] = {}
        self._newest_of_key: dict[tuple[int, int], int] = {}  # By key and publisher.

    def extend(self) -> None:
        self._kept.append(NOBODY)
        self._holder.append(NOBODY)
        self._came_fresh.append(False)
        self._finished.append(False)

    def owe(self, original: int) -> None:
        if not self._finished[original]:
            self.owed.add(original)

    def leave(self, event: Disconnected) -> None:
        self._leaving.setdefault(event.node, event.at)

    def deliver(self, event: Delivered) -> None:
        account, serial = self._account, event.serial
        self.delivered += 1
        self.redelivered += event.redelivered
        if event.node in self._leaving:
            self._departures.append((self._leaving.pop(event.node), event.at))
        if not 0 <= serial < len(self._kept):
            self._report(Check.INVENTED, event, "was never published")
            return
        if event.checksum != account.checksum[serial]:
            self._report(Check.ALTERED, event, "differs from what was published")
        if account.replicated:  # Only what is committed may be delivered, so it is as good as confirmed.
            account.owe(serial)
        original = account.original[serial]
        if self._kept[original] not in (NOBODY, serial):
            self._report(Check.DUPLICATED, event, f"is the same message as {self._kept[original]}")
        if self.promise.keys and self._kept[original] == NOBODY:
            self._check_key(event)
        self._kept[original] = serial
        if not self.may_repeat:
            self._check_repeat(event)
        self._check_order(event)
        least_s = self.promise.delay_s + (self.promise.retry_s if event.redelivered else 0)
        if event.at - account.published_at[serial] < least_s - EARLY_SECONDS:
            self._early.append(event)

    def _check_repeat(self, event: Delivered) -> None:
        # A frozen node may hand over the first delivery after another node has made the second, so only count them.
        if not event.redelivered and self._came_fresh[event.serial]:
            self._report(Check.REPEATED, event, "came twice without the flag")
        elif self._holder[event.serial] == event.consumer:
            self._report(Check.REPEATED, event, "came again to the consumer that had it")
        self._came_fresh[event.serial] |= not event.redelivered
        self._holder[event.serial] = event.consumer

    def _check_key(self, event: Delivered) -> None:
        """Judges first deliveries, since a frozen node may hand over another at any later time."""
        key, publisher = event.serial % self.promise.keys, self._account.publisher[event.serial]
        last = self._last_of_key.get(key)
        if last is not None and not self._finished[last]:
            self._report(Check.KEYED, event, f"came while {last}, of the same key, was neither acked nor rejected")
        if event.serial < self._newest_of_key.get((key, publisher), NOBODY):
            self._report(Check.KEYED, event, "came after a later one of its key from the same channel")
        self._last_of_key[key] = self._newest_of_key[key, publisher] = event.serial

    def _check_order(self, event: Delivered) -> None:
        if event.redelivered or self.promise.order == "none":
            return
        # A stream's reader goes on where it stopped, whatever its connection.
        pair = NOBODY if self.promise.is_stream else event.consumer, self._account.publisher[event.serial]
        if event.serial < self._newest.get(pair, NOBODY):
            self._overtaken.append(event)
        else:
            self._newest[pair] = event.serial

    def settle(self, event: Settled) -> None:
        if not 0 <= event.serial < len(self._kept):
            return
        original = self._account.original[event.serial]
        if event.how == "requeue":
            self._holder[event.serial] = NOBODY
        elif not self._finished[original]:
            self._finished[original] = True
            self.owed.discard(original)
            self.slowest_s = max(self.slowest_s, event.at - self._account.published_at[original])

    def close(self, skews: Sequence[tuple[float, float]]) -> None:
        """`skews` are the periods in which some node's clock cannot be trusted."""
        published_at = self._account.published_at
        for serial in sorted(self.owed):
            fate = "never came" if self._kept[serial] == NOBODY else "came, was not acknowledged and never came back"
            self._findings.add(Check.LOST, f"{self.label}: {serial}, published at {published_at[serial]:.2f} s, {fate}")
        departures = self._departures + [(at, math.inf) for at in self._leaving.values()]
        for event in self._overtaken:
            since, until = published_at[event.serial], event.at + LEAVING_SECONDS
            if self.promise.order == "strict" or not _overlaps(since, until, departures):
                self._report(Check.REORDERED, event, "came after a later one from the same channel")
        for event in self._early:
            since = published_at[event.serial]
            if not _overlaps(since, event.at, skews):
                self._report(Check.EARLY, event, f"came only {event.at - since:.3f} s after its publish")

    def _report(self, check: Check, event: Delivered, what: str) -> None:
        self._findings.add(check, f"{self.label}: {event.serial}, on {event.node} at {event.at:.2f} s, {what}")


def _overlaps(since: float, until: float, periods: Sequence[tuple[float, float]]) -> bool:
    return any(start <= until and since <= end for start, end in periods)


class Offsets:
    """One stream, as all its readers saw it."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._serials: array[int] = array("i")
        self._next: dict[str, int] = {}

    def deliver(self, event: Delivered) -> None:
        expected = self._next.get(event.node, 0)
        self._next[event.node] = event.offset + 1
        where = f"{event.queue}, on {event.node} at {event.at:.2f} s"
        if event.offset != expected:
            self._findings.add(Check.OFFSETS, f"{where}: offset {event.offset} came in place of {expected}")
        elif event.offset == len(self._serials):
            self._serials.append(event.serial)
        elif event.offset < len(self._serials) and (other := self._serials[event.offset]) != event.serial:
            self._findings.add(Check.OFFSETS, f"{where}: offset {event.offset} holds {event.serial}, elsewhere {other}")
