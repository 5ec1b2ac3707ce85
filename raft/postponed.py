"""Work that no client waits for, put off so that more of it is done at a time."""

from asyncio import AbstractEventLoop
from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

ITEMS_PER_STEP = 8


class Postponed(Generic[T]):
    """An item costs the same however much it has gathered. So the more there are, the longer each waits."""

    def __init__(
        self,
        loop: AbstractEventLoop,
        step_seconds: float,
        steps_max: int,
        act: Callable[[T], None],
        is_urgent: Callable[[], bool] = bool,
    ) -> None:
        """`is_urgent` is asked at each step."""
        self._loop = loop
        self._step_seconds = step_seconds
        self._steps_max = steps_max
        self._act = act
        self._is_urgent = is_urgent
        self._waiting: OrderedDict[T, None] = OrderedDict()
        self._per_step = 0  # Zero while no step is due.

    def add(self, item: T) -> None:
        self._waiting[item] = None
        if not self._per_step:
            self._per_step = ITEMS_PER_STEP
            self._loop.call_later(self._step_seconds, self._step)

    def take_all(self) -> list[T]:
        """The caller does their work now."""
        return self._take(len(self._waiting))

    def _step(self) -> None:
        self._per_step = max(self._per_step, -(-len(self._waiting) // self._steps_max))
        if not self._is_urgent() and len(self._waiting) > self._per_step:
            self._loop.call_later(self._step_seconds, self._step)
            due = self._take(self._per_step)
        else:
            self._per_step = 0
            due = self.take_all()
        for item in due:
            self._act(item)

    def _take(self, count: int) -> list[T]:
        return [self._waiting.popitem(last=False)[0] for _ in range(count)]
