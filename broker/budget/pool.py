"""Bytes of memory for one purpose, and the line of those who wait for some."""

from asyncio import AbstractEventLoop, TimerHandle
from collections import OrderedDict
from collections.abc import Callable
from typing import Final, Protocol

RECLAIM_SECONDS: Final = 0.5
# A client that holds memory and has not moved for some seconds is closed, once another has waited long for it.
STALLED_SECONDS: Final = 5.0
STARVED_SECONDS: Final = 30.0

Wake = Callable[[], None]


class Holder(Protocol):
    def reclaim(self, waited_seconds: float) -> None:
        """Called twice a second while others wait, with the longest wait. It gives back what it is not using."""


def is_hoarding(stalled_seconds: float, waited_seconds: float) -> bool:
    return stalled_seconds > STALLED_SECONDS and waited_seconds > STARVED_SECONDS


class Pool:
    """First come, first served. Small amounts pass the line, and may overdraw by half: bulk cannot shut them out."""

    def __init__(self, loop: AbstractEventLoop, small_bytes: int = 0) -> None:
        self.limit = 0
        self.used = 0
        self.holders: dict[Holder, None] = {}
        self._loop = loop
        self._small_bytes = small_bytes
        self._line: OrderedDict[Wake, tuple[int, float]] = OrderedDict()  # How much each wants, and since when.
        self._is_wake_due = self._is_waking = False
        self._timer: TimerHandle | None = None

    @property
    def is_short(self) -> bool:
        return self.used >= self.limit or bool(self._line)

    def try_take(self, size: int) -> bool:
        is_next = self._is_waking or not self._line
        if (is_next and self._fits(size)) or (size <= self._small_bytes and 2 * (self.used + size) <= 3 * self.limit):
            self.used += size
            return True
        return False

    def take(self, size: int, wake: Wake) -> bool:
        """If it cannot, `wake` is called once it is the caller's turn, and should try again at once."""
        if self.try_take(size):
            return True
        self._wait(size, wake)
        return False

    def has_room(self, wake: Wake) -> bool:
        """For who learns the size only by reading the bytes, and then calls `add`."""
        if self.used < self.limit:
            return True
        self._wait(1, wake)
        return False

    def add(self, size: int) -> None:
        """Counts bytes that are there already. A negative size releases them."""
        self.used += size
        if size < 0 and self._line:
            self._wake_soon()

    def release(self, size: int) -> None:
        self.add(-size)

    def leave_line(self, wake: Wake) -> None:
        if self._line and wake in self._line:
            del self._line[wake]
            self._wake_soon()

    def _fits(self, size: int) -> bool:
        """What is larger than half the pool counts as half, or it might never fit."""
        return self.used + min(size, (self.limit + 1) // 2) <= self.limit

    def _wait(self, size: int, wake: Wake) -> None:
        known = self._line.get(wake)
        self._line[wake] = size, known[1] if known else self._loop.time()
        self._timer = self._timer or self._loop.call_later(RECLAIM_SECONDS, self._reclaim)

    def _wake_soon(self) -> None:
        if not self._is_wake_due:
            self._is_wake_due = True
            self._loop.call_soon(self._wake)

    def _wake(self) -> None:
        self._is_wake_due, self._is_waking = False, True
        try:
            for _ in range(len(self._line)):
                if not self._line or not self._fits(next(iter(self._line.values()))[0]):
                    return
                self._line.popitem(last=False)[0]()
        finally:
            self._is_waking = False

    def _reclaim(self) -> None:
        self._timer = None
        if self._line:
            self._timer = self._loop.call_later(RECLAIM_SECONDS, self._reclaim)
            waited_seconds = self._loop.time() - next(iter(self._line.values()))[1]
            for holder in list(self.holders):
                holder.reclaim(waited_seconds)
            self._wake_soon()
