"""One client's messages that have been announced, and are still arriving."""

from collections.abc import Callable
from typing import Final

from leveret.broker.budget.pool import RECLAIM_SECONDS, Pool, Wake, is_hoarding

READ_BYTES: Final = 256 << 10  # From a socket at a time,
SHORT_READ_BYTES: Final = 4 << 10  # or while the pool is short: each client may have one read beyond the budget.
UNCOUNTED_BYTES: Final = 16 << 10  # A connection costs about as much.
IDLE_SECONDS: Final = 1.0


class Arrivals:
    """A message gets its whole size before the rest of it is read. Many half-read ones could otherwise never end."""

    def __init__(self, pool: Pool, on_change: Wake, evict: Callable[[str], None]) -> None:
        self.granted = 0
        self.is_waiting = False
        self.is_read = True  # Or it is not the client's fault that nothing comes.
        self._pool = pool
        self._on_change = on_change
        self._evict = evict
        self._announced = self._arrived = 0
        self._idle_seconds = 0.0

    def update(self, announced: int, arrived: int) -> None:
        """Call it after each read, and with zeros at the end."""
        if announced <= UNCOUNTED_BYTES:
            if not self._announced:
                return
            announced = 0
        goes_on = arrived > READ_BYTES or (arrived > self._arrived and announced <= self.granted)
        self._announced, self._arrived, self._idle_seconds = announced, arrived, 0.0
        if self.granted and announced and goes_on:
            self._pool.add(announced - self.granted)
            self.granted = announced
        else:
            self._give_up()
            self._ask()

    def _give_up(self) -> None:
        self._pool.release(self.granted)
        self._pool.holders.pop(self, None)
        self.granted = 0

    def _ask(self) -> None:
        was_waiting = self.is_waiting
        self.is_waiting = bool(self._announced) and not self._pool.take(self._announced, self._ask)
        if self._announced and not self.is_waiting:
            self.granted = self._announced
            self._pool.holders[self] = None
        if self.is_waiting != was_waiting:
            if was_waiting:
                self._pool.leave_line(self._ask)
            self._on_change()

    def reclaim(self, waited_seconds: float) -> None:
        self._idle_seconds += RECLAIM_SECONDS * self.is_read
        if self._idle_seconds > IDLE_SECONDS and self._arrived <= READ_BYTES:
            self._give_up()  # It asks again with its next bytes.
        elif is_hoarding(self._idle_seconds, waited_seconds):
            self._evict("it has stopped in the middle of a message, and other clients need the memory")
