"""Work on groups that no client waits for, gathered so that each turn does more of it."""

from asyncio import AbstractEventLoop

from leveret.raft.group import Group


class Postponed:
    def __init__(self, loop: AbstractEventLoop, seconds: float) -> None:
        self._loop = loop
        self._seconds = seconds
        self._groups: dict[Group, None] = {}

    def add(self, group: Group) -> None:
        if not self._groups:
            self._loop.call_later(self._seconds, self.run)
        self._groups[group] = None

    def run(self) -> None:
        groups, self._groups = self._groups, {}
        for group in groups:
            group.advance(everyone=True)
