"""When a follower that no majority needs is sent nothing for a while.

Where consumers keep up, nearly all that it would get is freed a moment later. A snapshot then brings it just the rest.
"""

from typing import Final

HOLD_SECONDS_MAX: Final = 0.5
HOLD_BYTES_MIN = 512 << 10  # Written in that time. Less is cheaper to send than to replace.
HOLD_GAIN = 4  # What is written in that time must also be so many times what a snapshot would bring.
SAMPLE_SECONDS_MIN: Final = 0.01  # A shorter time tells no rate.
COMMIT_SECONDS_MAX: Final = 0.05  # If the others take longer, they may have stalled.
SUSPENSION_SECONDS: Final = 5.0


class Holdback:
    __slots__ = ("_awaited_index", "_awaited_since", "_began", "_suspended_until", "written_bytes")

    def __init__(self) -> None:
        self.written_bytes = 0  # Since it began.
        self._began = self._suspended_until = self._awaited_since = 0.0
        self._awaited_index = 0

    def suspend(self, now: float) -> None:
        self._suspended_until = now + SUSPENSION_SECONDS

    def goes_on(self, now: float, commit: int, last_index: int, state_bytes: int) -> bool:
        """Ask every few milliseconds. A no begins the next hold."""
        if commit >= self._awaited_index:
            self._awaited_index, self._awaited_since = last_index, now
        seconds = now - self._began
        expected_bytes = self.written_bytes * HOLD_SECONDS_MAX / max(seconds, SAMPLE_SECONDS_MIN)
        if (
            now >= self._suspended_until
            and seconds < HOLD_SECONDS_MAX
            and now - self._awaited_since < COMMIT_SECONDS_MAX
            and expected_bytes >= max(HOLD_BYTES_MIN, HOLD_GAIN * state_bytes)
        ):
            return True
        self._began, self.written_bytes = now, 0
        return False
