"""How long the acks that no consumer is waiting on wait for a batch to join."""

from asyncio import AbstractEventLoop
from collections.abc import Callable
from typing import Final

STEP_SECONDS: Final = 0.01
STEPS_MAX: Final = 10
QUEUES_PER_STEP = 8


class AckTimer:
    """Acks that find no batch cost their queue an entry. So the more queues have some, the longer all of them wait."""

    def __init__(self, loop: AbstractEventLoop) -> None:
        self._loop = loop
        self._waiting: dict[int, Callable[[], None]] = {}  # By queue.

    def add(self, queue_id: int, send: Callable[[], None]) -> None:
        if not self._waiting:
            self._loop.call_later(STEP_SECONDS, self._step, 1)
        self._waiting[queue_id] = send

    def _step(self, steps: int) -> None:
        if steps < STEPS_MAX and len(self._waiting) > steps * QUEUES_PER_STEP:
            self._loop.call_later(STEP_SECONDS, self._step, steps + 1)
            return
        waiting, self._waiting = self._waiting, {}
        for send in waiting.values():
            send()
