"""One node's part of a vhost's `max-bytes` and `max-publish-rate`, which hold for the cluster as a whole."""

from collections.abc import Sequence
from math import exp
from typing import Final, NamedTuple

MAX_BYTES: Final = "max-bytes"
MAX_PUBLISH_RATE: Final = "max-publish-rate"
RATE_SECONDS: Final = 1.0  # Rates are averaged over about this long, and this much of a rate may come at once.
PACE_SECONDS: Final = 0.02  # Publishers that wait are let on at most this often.


class Report(NamedTuple):
    """What one node knows of a vhost."""

    held_bytes: int  # By the queues that it leads.
    in_flight_bytes: int  # From its clients, on their way to queues.
    allowance: int  # What it may yet take without asking.
    rate: float
    is_slowed: bool
    refused: int


class Tenant:
    """A node takes a share of the rate, and of the bytes that are left, and spends it without asking the others.

    When its share of the bytes is spent, publishers wait for a new one. So the nodes together overshoot by little,
    and nothing is refused until the queues really hold the limit.
    """

    def __init__(self) -> None:
        self.is_limited = False
        self.is_full = False
        self.in_flight_bytes = 0  # Counted even with no limit, since one may be set at any time.
        self.spent_bytes = 0
        self.refused = 0
        self.max_bytes = self.max_rate = -1
        self.allowance = 0  # In bytes.
        self._room: int | None = None  # As of the last reports, plus `spent_bytes` then.
        self._nodes = 1
        self._rate_share = self._tokens = self._rate = 0.0
        self._time = self._slowed_until = 0.0

    def configure(self, limits: dict[str, int], nodes: int, now: float) -> None:
        max_bytes, max_rate = limits.get(MAX_BYTES, -1), limits.get(MAX_PUBLISH_RATE, -1)
        if (max_bytes, max_rate) != (self.max_bytes, self.max_rate):
            self._advance(now)
            self.max_bytes, self.max_rate, self._nodes = max_bytes, max_rate, nodes
            self.is_limited = max(max_bytes, max_rate) >= 0
            self.forget_shares()
            self._tokens = self._capacity

    def forget_shares(self) -> None:
        """For when they are no longer kept current."""
        self.is_full, self.allowance, self._room = False, 0, None
        self._rate_share = max(0, self.max_rate) / self._nodes

    # Publishing

    @property
    def needs_allowance(self) -> bool:
        return self.max_bytes >= 0 and self.allowance <= 0 and not self.is_full

    def delay(self, now: float) -> float:
        """For how many seconds the rate lets nothing be published."""
        self._advance(now)
        if self.max_rate <= 0 or self._tokens >= 1:
            return 0.0
        self._slowed_until = now + RATE_SECONDS
        return max((1 - self._tokens) / self._rate_share, PACE_SECONDS)

    def how_many(self, count: int, bytes_each: int) -> int:
        """Of those messages, how many may go now. Once there is no need to wait, one always may."""
        if self.max_rate > 0 and count > self._tokens:
            count, self._slowed_until = int(self._tokens), self._time + RATE_SECONDS
        if self.max_bytes >= 0 and not self.is_full and bytes_each:
            count = min(count, self.allowance // bytes_each)
        return max(1, count)

    def spend(self, count: int, size: int) -> bool:
        """False if they are refused. `size` is zero for messages that no queue is to hold."""
        self._rate += count / RATE_SECONDS
        self._tokens -= count  # What cannot be cut, such as a stream's chunk, is paid off afterwards.
        if self.is_full and size:
            self.refused += count
            return False
        self.allowance -= size
        self.spent_bytes += size
        return True

    @property
    def _capacity(self) -> float:
        """Over one token, or what accrues while a publisher wakes would be lost."""
        return max(self.max_rate * RATE_SECONDS / self._nodes, 1 + 5 * PACE_SECONDS * self._rate_share)

    def _advance(self, now: float) -> None:
        seconds, self._time = max(0.0, now - self._time), now
        self._tokens = min(self._tokens + seconds * self._rate_share, self._capacity)
        self._rate *= exp(-seconds / RATE_SECONDS)

    # Sharing

    def report(self, held_bytes: int, now: float) -> Report:
        self._advance(now)
        is_slowed = now < self._slowed_until
        return Report(held_bytes, self.in_flight_bytes, max(0, self.allowance), self._rate, is_slowed, self.refused)

    def take_shares(self, own: Report, others: Sequence[Report], spent_before: int, now: float) -> None:
        """`spent_before` is `spent_bytes` as of asking for the reports. What some nodes leave, the others share."""
        self._advance(now)
        self._nodes = 1 + len(others)
        if self.max_rate > 0:
            left = self.max_rate - sum([each.rate for each in others if not each.is_slowed], 0.0)
            wanting = 1 + len([each for each in others if each.is_slowed])
            self._rate_share = max(left / wanting, self.max_rate / self._nodes)
        if self.max_bytes >= 0:
            held = own.held_bytes + sum([each.held_bytes for each in others])
            coming = own.in_flight_bytes + sum([each.in_flight_bytes for each in others])
            room = self.max_bytes - held - coming - (self.spent_bytes - spent_before)
            unclaimed = room - sum([each.allowance for each in others])
            self.is_full, self.allowance = held >= self.max_bytes, max(0, min(room // self._nodes + 1, unclaimed))
            self._room = room + self.spent_bytes

    def fair_allowance(self) -> int | None:
        """What each node's allowance should be at most, going by the last reports and what was spent here since."""
        return None if self._room is None else max(0, self._room - self.spent_bytes) // self._nodes

    def trim(self, allowance: int) -> None:
        self.allowance = min(self.allowance, allowance)
