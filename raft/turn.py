"""Work that is put off to the end of a turn of the event loop, so that it is done once for a whole batch."""

from asyncio import AbstractEventLoop
from collections.abc import Callable

Task = Callable[[], None]


class Stage:
    def __init__(self, schedule: Task) -> None:
        self._schedule = schedule
        self._tasks: dict[Task, None] = {}

    def add(self, task: Task) -> None:
        """Runs the task once, however often it is added before then."""
        if not self._tasks:
            self._schedule()
        self._tasks[task] = None

    def run(self) -> None:
        tasks = self._tasks
        if tasks:
            self._tasks = {}
            for task in tasks:
                task()

    def __bool__(self) -> bool:
        return bool(self._tasks)


class Turn:
    """The stages follow a message through a node, so that it crosses the node within one turn."""

    def __init__(self, loop: AbstractEventLoop) -> None:
        self._loop = loop
        self._scheduled = False
        self.gather = Stage(self._schedule)  # Commands become proposals.
        self.decide = Stage(self._schedule)  # Groups replicate and apply.
        self.output = Stage(self._schedule)  # Peers and clients are written to.
        self.flush = Stage(self._schedule)  # The disk is.

    def _schedule(self) -> None:
        if not self._scheduled:
            self._scheduled = True
            self._loop.call_soon(self._run)

    def _run(self) -> None:
        self.gather.run()
        self.decide.run()
        has_output = bool(self.output)
        self.output.run()
        self._scheduled = False
        if not has_output:
            self.flush.run()
        elif self.flush:
            # After the links that were just woken: a follower's flush has further to go than this node's.
            self._loop.call_soon(self.flush.run)
        if self.gather or self.decide or self.output:
            self._schedule()
