"""Work that is put off to the end of a turn of the event loop, so that it is done once for a whole batch."""

from asyncio import AbstractEventLoop
from collections.abc import Callable

Task = Callable[[], None]


class Stage:
    def __init__(self, turn: "Turn") -> None:
        self._turn = turn
        self._tasks: dict[Task, None] = {}

    def add(self, task: Task) -> None:
        """Runs the task once, however often it is added before then."""
        if not self._tasks:
            self._turn.schedule()
        self._tasks[task] = None

    def run(self) -> None:
        tasks = self._tasks
        if tasks:
            self._tasks = {}
            for task in tasks:
                task()

    @property
    def has_tasks(self) -> bool:
        return bool(self._tasks)


class Turn:
    """The stages follow a message through a node, so that it crosses the node within one turn."""

    def __init__(self, loop: AbstractEventLoop) -> None:
        self._loop = loop
        self._scheduled = False
        self.gather = Stage(self)  # Commands become proposals.
        self.decide = Stage(self)  # Groups replicate and apply.
        self.output = Stage(self)  # Peers and clients are written to.
        self.flush = Stage(self)  # The disk is.

    def schedule(self) -> None:
        if not self._scheduled:
            self._scheduled = True
            self._loop.call_soon(self._run)

    def _run(self) -> None:
        if not self._run_up_to_output() and self.flush.has_tasks:
            self.flush.run()
            self._run_up_to_output()  # A flush may end at once.
        self._scheduled = False
        if self.flush.has_tasks:
            # After the links that were just woken: a follower's flush has further to go than this node's.
            self._loop.call_soon(self.flush.run)
        if self.gather.has_tasks or self.decide.has_tasks or self.output.has_tasks:
            self.schedule()

    def _run_up_to_output(self) -> bool:
        """Says whether there was any."""
        self.gather.run()
        self.decide.run()
        has_output = self.output.has_tasks
        self.output.run()
        return has_output
