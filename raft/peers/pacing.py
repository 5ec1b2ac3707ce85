"""Keeps small frames from queueing at a busy peer.

It would take them one at a time, at a cost for each. What waits at the sender instead leaves as one frame.
"""

from collections import deque
from math import inf
from typing import Final

# With two, a request and its answers would each need a frame that only acknowledges. A sender waits at the number at
# which its peer acknowledges, so another number takes another feature level.
UNACKNOWLEDGED_MAX: Final = 3
SLACK_SECONDS: Final = 0.001  # A frame is overdue this long after the shortest round trip.
TIMED_FRAMES_MAX: Final = 256
SAMPLES: Final = 100  # The shortest of so many round trips replaces a shorter one, as a route may change.


class Pacing:
    """Only frames that are overdue count, so a long link alone holds nothing up."""

    def __init__(self) -> None:
        self.received = 0
        self.unanswered = 0  # Of those, the ones that have yet to be acknowledged.
        self._sent = 0
        self._sent_at: deque[float] = deque(maxlen=TIMED_FRAMES_MAX)  # Of those that are not acknowledged.
        self._round_trip = inf  # The shortest. None is known of a peer that does not acknowledge.
        self._sampled = 0  # The number of a frame that had no queue ahead of it, until it is acknowledged.
        self._samples: list[float] = []

    @property
    def owes_acknowledgement(self) -> bool:
        return self.unanswered >= UNACKNOWLEDGED_MAX

    def must_wait(self, now: float) -> bool:
        if len(self._sent_at) < UNACKNOWLEDGED_MAX:
            return False
        return now - self._sent_at[UNACKNOWLEDGED_MAX - 1] >= self._round_trip + SLACK_SECONDS

    def frame_sent(self, now: float) -> None:
        self._sent += 1
        if not self._sampled and len(self._sent_at) < UNACKNOWLEDGED_MAX:
            self._sampled = self._sent
        self._sent_at.append(now)

    def frame_received(self, is_acknowledged: bool = True) -> None:
        self.received += 1
        self.unanswered += is_acknowledged

    def acknowledged(self, count: int, now: float) -> None:
        while len(self._sent_at) > self._sent - count:
            seconds = now - self._sent_at.popleft()
            self._round_trip = min(self._round_trip, seconds)
            if 0 < self._sampled <= self._sent - len(self._sent_at):
                self._sampled = 0
                self._samples.append(seconds)
        if len(self._samples) >= SAMPLES:
            self._round_trip, self._samples = min(self._samples), []
