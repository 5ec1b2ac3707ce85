"""One loop timer for the timers of all groups."""

import heapq
from asyncio import AbstractEventLoop, TimerHandle
from collections.abc import Callable
from typing import Final

from raft.group import Group

FIRINGS_MAX: Final = 128  # In one turn: thousands of groups that lost a leader must not starve the heartbeats.
RESOLUTION_SECONDS: Final = 0.002


class GroupTimers:
    def __init__(self, loop: AbstractEventLoop, groups: dict[int, Group], fire: Callable[[Group], None]) -> None:
        self._loop = loop
        self._groups = groups
        self._fire = fire
        self._deadlines: list[tuple[float, int]] = []  # A heap. Replaced ones stay until they come up.
        self._handle: TimerHandle | None = None
        self._armed_for = float("inf")

    def set(self, group: Group, seconds: float | None) -> None:
        group.deadline = None if seconds is None else self._loop.time() + seconds
        if group.deadline is not None:
            heapq.heappush(self._deadlines, (group.deadline, group.id))
            self._arm()

    def _arm(self) -> None:
        if self._deadlines and self._deadlines[0][0] < self._armed_for:
            if self._handle:
                self._handle.cancel()
            self._armed_for = self._deadlines[0][0]
            self._handle = self._loop.call_later(
                max(RESOLUTION_SECONDS, self._armed_for - self._loop.time()), self._run
            )

    def _run(self) -> None:
        self._handle, self._armed_for = None, float("inf")
        now, fired = self._loop.time() + RESOLUTION_SECONDS, 0
        while self._deadlines and self._deadlines[0][0] <= now and fired < FIRINGS_MAX:
            deadline, group_id = heapq.heappop(self._deadlines)
            group = self._groups.get(group_id)
            if group and group.deadline == deadline:
                group.deadline = None
                fired += 1
                self._fire(group)
        self._arm()
