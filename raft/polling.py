"""Keeps a leader's loop awake while it waits for a follower that will answer in a moment."""

from asyncio import AbstractEventLoop
from collections.abc import Callable
from math import inf
from typing import Final

WAIT_SECONDS_MAX: Final = 0.0015  # Beside a longer wait, falling asleep and waking up cost little.
PAUSE_SECONDS_MAX: Final = 0.002  # Between rounds. After a longer one, the clients are not held up by each round.


class Polling:
    """Only while quick rounds follow each other closely, so light traffic and slow peers cost no processor time."""

    def __init__(self, loop: AbstractEventLoop, clock: Callable[[], float], yield_core: Callable[[], None]) -> None:
        self._call_soon = loop.call_soon
        self._clock = clock  # The loop's own counts whole milliseconds.
        self._yield_core = yield_core
        self._began_at = self._ended_at = self._poll_until = -inf
        self._is_waiting = self._was_quick = self._is_scheduled = False

    def entries_sent(self) -> None:
        if self._is_waiting:
            return
        self._is_waiting, self._began_at = True, self._clock()
        if self._was_quick and self._began_at - self._ended_at <= PAUSE_SECONDS_MAX:
            self._poll_until = self._began_at + WAIT_SECONDS_MAX
            if not self._is_scheduled:
                self._is_scheduled = True
                self._call_soon(self._call_soon, self._poll)  # A turn later, when the entries have left.

    def answered(self) -> None:
        if self._is_waiting:
            self._is_waiting, self._ended_at, self._poll_until = False, self._clock(), -inf
            self._was_quick = self._ended_at - self._began_at <= WAIT_SECONDS_MAX

    def _poll(self) -> None:
        """A loop that has a callback to run looks at its sockets without sleeping."""
        self._is_scheduled = self._clock() < self._poll_until
        if self._is_scheduled:
            self._yield_core()
            self._call_soon(self._poll)
