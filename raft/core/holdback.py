"""When a follower that no majority needs is sent nothing for a while.

Where consumers keep up, nearly all that it would get is freed a moment later. A snapshot then brings it just the rest.
"""

from typing import Final

from leveret.raft.core.environment import Driver

HOLD_SECONDS_MAX: Final = 0.5
HOLD_BYTES_MIN = 512 << 10  # Written in that time. Less is cheaper to send than to replace.
HOLD_GAIN = 4  # What is written in that time must also be so many times what a snapshot would bring.
PINNED_SECONDS_MAX: Final = 0.1  # A hold ends for an entry that is still needed, and may be this old.
SAMPLE_SECONDS_MIN: Final = 0.01  # A shorter time tells no rate.
COMMIT_SECONDS_MAX: Final = 0.05  # If the others take longer, they may have stalled.
SUSPENSION_SECONDS: Final = 5.0


class Holdback:
    __slots__ = (
        "_asked_at",
        "_awaited_index",
        "_awaited_since",
        "_began",
        "_commits",
        "_first_held",
        "_suspended_until",
        "written_bytes",
    )

    def __init__(self) -> None:
        self.written_bytes = 0  # Since it began.
        self._began = self._suspended_until = self._awaited_since = 0.0
        self._awaited_index = self._first_held = 0
        self._asked_at = 0.0
        self._commits: list[tuple[float, int]] = []  # Each index was reached after its time.

    def suspend(self, now: float) -> None:
        self._suspended_until = now + SUSPENSION_SECONDS

    def goes_on(self, now: float, commit: int, last_index: int, driver: Driver) -> bool:
        """Ask every few milliseconds. A no begins the next hold."""
        if commit >= self._awaited_index:
            self._awaited_index, self._awaited_since = last_index, now
        self._commits.append((self._asked_at, commit))
        self._asked_at, seconds = now, now - self._began
        expected_bytes = self.written_bytes * HOLD_SECONDS_MAX / max(seconds, SAMPLE_SECONDS_MIN)
        if (
            now >= self._suspended_until
            and seconds < HOLD_SECONDS_MAX
            and now - self._awaited_since < COMMIT_SECONDS_MAX
            and expected_bytes >= HOLD_BYTES_MIN
            and expected_bytes >= HOLD_GAIN * driver.state_bytes
            and not self._holds_lasting_entry(now, driver)
        ):
            return True
        self._began, self.written_bytes, self._first_held = now, 0, commit + 1
        self._commits.clear()
        return False

    def _holds_lasting_entry(self, now: float, driver: Driver) -> bool:
        last_old = 0
        while self._commits and now - self._commits[0][0] >= PINNED_SECONDS_MAX:
            last_old = self._commits.pop(0)[1]
        return last_old >= self._first_held and any(
            first <= last_old and last >= self._first_held for first, last in driver.pinned()
        )
