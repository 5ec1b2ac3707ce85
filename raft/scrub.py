"""Reads what replicas keep, so that rot is found while the peers' copies are still sound."""

from asyncio import AbstractEventLoop
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import Final

from leveret.raft.entry import DamageError
from leveret.raft.group import Group
from leveret.raft.ranges import IndexRange
from leveret.raft.storage.disk import WARM_RECORDS_MAX

PERIOD_SECONDS: Final = 24 * 3600
STEP_SECONDS: Final = 0.05
STEP_BYTES_MAX: Final = 1 << 20  # So 20 MB/s at most, and a millisecond or two of the loop at a time.
STEP_GROUPS_MAX: Final = 64  # That keep nothing.


class Scrub:
    """Passes over a group's only voter: nothing could refill it, and it can still serve what precedes the damage."""

    def __init__(
        self, loop: AbstractEventLoop, groups: Mapping[int, Group], repair: Callable[[int, DamageError], None]
    ) -> None:
        self._loop = loop
        self._groups = groups
        self._repair = repair
        self._waiting: dict[int, None] = {}
        self._is_running = False
        loop.call_later(PERIOD_SECONDS, self._add_all)

    def add(self, group_id: int) -> None:
        self._waiting[group_id] = None
        if not self._is_running:
            self._is_running = True
            self._loop.call_later(STEP_SECONDS, self._begin_group)

    def _add_all(self) -> None:
        self._loop.call_later(PERIOD_SECONDS, self._add_all)
        for group_id in self._groups:
            self.add(group_id)

    def _begin_group(self) -> None:
        for _ in range(min(len(self._waiting), STEP_GROUPS_MAX)):
            group = self._groups.get(self._waiting.popitem()[0])
            if group and _can_be_refilled(group) and (unread := deque(group.pinned())):
                self._fetch(group, unread)
                return
        self._is_running = bool(self._waiting)
        if self._waiting:
            self._loop.call_later(STEP_SECONDS, self._begin_group)

    def _fetch(self, group: Group, unread: deque[IndexRange]) -> None:
        if _can_be_refilled(group) and unread:
            group.log.warm(unread[0][0], partial(self._read, group, unread))
        else:
            self._begin_group()

    def _read(self, group: Group, unread: deque[IndexRange]) -> None:
        size = 0
        if _can_be_refilled(group):
            try:
                size = _read_some(group, unread)
            except DamageError:  # The group may have let that entry go meanwhile.
                unread = _pinned_from(group, unread[0][0])
                try:
                    size = _read_some(group, unread)
                except DamageError as damage:
                    self._repair(group.id, damage)
        self._loop.call_later(STEP_SECONDS * max(1, size / STEP_BYTES_MAX), self._fetch, group, unread)


def _can_be_refilled(group: Group) -> bool:
    return group.is_open and len(group.members.voters) > 1


def _read_some(group: Group, unread: deque[IndexRange]) -> int:
    """Returns the bytes read."""
    entries_left, bytes_left = WARM_RECORDS_MAX, STEP_BYTES_MAX
    while unread and entries_left and bytes_left > 0:
        first, last = unread[0]
        bytes_left -= group.log.entry(first).size
        entries_left -= 1
        if first < last:
            unread[0] = first + 1, last
        else:
            unread.popleft()
    return STEP_BYTES_MAX - bytes_left


def _pinned_from(group: Group, index: int) -> deque[IndexRange]:
    return deque((max(first, index), last) for first, last in group.pinned() if last >= index)
