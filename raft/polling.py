"""Keeps a leader's loop awake while it waits for a follower that will answer in a moment."""

from asyncio import AbstractEventLoop
from collections.abc import Callable
from math import inf
from typing import Final

WAIT_SECONDS_MAX: Final = 0.0015  # Beside a longer wait, falling asleep and waking up cost little.
IDLE_SECONDS_MAX: Final = 0.0005  # Between rounds. After longer, the clients are not held up by each round.


class Polling:
    """Only while quick rounds follow each other closely, so light traffic and slow peers cost no processor time."""

    def __init__(
        self,
        loop: AbstractEventLoop,
        clock: Callable[[], float],
        processor_time: Callable[[], float],
        yield_core: Callable[[], None],
    ) -> None:
        self._call_soon = loop.call_soon
        self._clock = clock  # The loop's own counts whole milliseconds.
        self._processor_time = processor_time
        self._yield_core = yield_core
        self._began_at = self._poll_until = -inf
        self._idle_at_answer = 0.0
        self._is_waiting = self._was_quick = self._is_scheduled = False

    def entries_sent(self) -> None:
        if self._is_waiting:
            return
        self._is_waiting, self._began_at = True, self._clock()
        if self._was_quick and self._idle_seconds() - self._idle_at_answer <= IDLE_SECONDS_MAX:
            self._poll_until = self._began_at + WAIT_SECONDS_MAX
            if not self._is_scheduled:
                self._is_scheduled = True
                self._call_soon(self._call_soon, self._poll)  # A turn later, when the entries have left.

    def answered(self) -> None:
        if self._is_waiting:
            self._is_waiting, self._poll_until, self._idle_at_answer = False, -inf, self._idle_seconds()
            self._was_quick = self._clock() - self._began_at <= WAIT_SECONDS_MAX

    def _idle_seconds(self) -> float:
        return self._clock() - self._processor_time()

    def _poll(self) -> None:
        """A loop that has a callback to run looks at its sockets without sleeping."""
        self._is_scheduled = self._clock() < self._poll_until
        if self._is_scheduled:
            self._yield_core()
            self._call_soon(self._poll)
