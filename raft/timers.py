"""One loop timer for the timers of all groups, which also paces their elections."""

import heapq
from asyncio import AbstractEventLoop, TimerHandle
from collections import OrderedDict, deque
from collections.abc import Callable, Mapping
from math import inf
from typing import Final

from leveret.raft.group import Group

FIRINGS_MAX = 128  # In one turn: thousands of groups that lost a leader must not starve the heartbeats.
RESOLUTION_SECONDS: Final = 0.002
# With more under way, votes would queue for longer than a ballot lasts, and each retry would add to the queue.
CAMPAIGNS_MAX = 128
CAMPAIGN_SECONDS_MAX: Final = 0.3  # One that has found no leader by then stops holding up the others.


class GroupTimers:
    def __init__(self, loop: AbstractEventLoop, groups: Mapping[int, Group], fire: Callable[[Group], None]) -> None:
        self._loop = loop
        self._groups = groups
        self._fire = fire
        # These hold deadlines and group ids. Replaced ones stay until they come up.
        self._deadlines: list[tuple[float, int]] = []  # A heap.
        self._overdue: deque[tuple[float, int]] = deque()
        self._candidates: deque[tuple[float, int]] = deque()  # Overdue too, and waiting for a turn to stand.
        self._campaigns: OrderedDict[int, float] = OrderedDict()  # By group, when each began.
        self._handle: TimerHandle | None = None
        self._armed_for = inf

    def set(self, group: Group, seconds: float | None) -> None:
        """None also says that the group has a leader."""
        if seconds is None:
            group.deadline = None
            self.end_campaign(group)
        else:
            group.deadline = self._loop.time() + seconds
            heapq.heappush(self._deadlines, (group.deadline, group.id))
            self._arm(group.deadline)

    def end_campaign(self, group: Group) -> None:
        self._campaigns.pop(group.id, None)

    def _arm(self, due: float) -> None:
        if due < self._armed_for:
            if self._handle:
                self._handle.cancel()
            self._armed_for = due
            self._handle = self._loop.call_later(max(RESOLUTION_SECONDS, due - self._loop.time()), self._run)

    def _run(self) -> None:
        self._handle, self._armed_for = None, inf
        now, deadlines, campaigns = self._loop.time(), self._deadlines, self._campaigns
        overdue, candidates = self._overdue, self._candidates
        while deadlines and deadlines[0][0] <= now + RESOLUTION_SECONDS:
            timer = heapq.heappop(deadlines)
            if group := self._owner_of(timer):
                (candidates if group.replica.needs_votes and not group.is_urgent else overdue).append(timer)
        while campaigns and next(iter(campaigns.values())) < now - CAMPAIGN_SECONDS_MAX:
            campaigns.popitem(last=False)
        fired = 0
        while fired < FIRINGS_MAX and (overdue or (candidates and len(campaigns) < CAMPAIGNS_MAX)):
            if group := self._owner_of((overdue or candidates).popleft()):
                group.deadline = None
                fired += 1
                self._fire(group)
                if group.replica.may_win:
                    campaigns.setdefault(group.id, now)
        self._arm(now if overdue or candidates else deadlines[0][0] if deadlines else inf)

    def _owner_of(self, timer: tuple[float, int]) -> Group | None:
        group = self._groups.get(timer[1])
        return group if group and group.deadline == timer[0] else None
