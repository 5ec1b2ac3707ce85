"""Virtual time, and an event loop for each simulated process."""

import asyncio
from heapq import heappop, heappush
from itertools import count


class Violation(AssertionError):
    """The cluster broke a promise."""


def require(condition, complaint, *details):
    if not condition:
        raise Violation(complaint + "".join(f"; {detail}" for detail in details))


class Clock:
    """Every event of a run, in one heap."""

    def __init__(self):
        self.now = 0.0
        self._events = []
        self._numbers = count()

    def at(self, when, action, *args):
        heappush(self._events, (when, next(self._numbers), action, args))

    def after(self, seconds, action, *args):
        self.at(self.now + seconds, action, *args)

    def run_for(self, seconds):
        events, end = self._events, self.now + seconds
        try:
            while events and events[0][0] <= end:
                self.now, _, action, args = heappop(events)
                action(*args)
        finally:
            asyncio._set_running_loop(None)
        self.now = end

    def run_until(self, condition, seconds, step=0.1):
        """Says whether the condition came to hold in that time."""
        deadline = self.now + seconds
        while not condition():
            if self.now >= deadline:
                return False
            self.run_for(step)
        return True


class Handle:
    __slots__ = ("args", "callback")

    def __init__(self, callback, args):
        self.callback, self.args = callback, args

    def cancel(self):
        self.callback = None


class Loop(asyncio.AbstractEventLoop):
    """An iteration takes a moment to come round, so that events gather into batches as they do under load."""

    def __init__(self, clock, epoch, lag_seconds):
        self.alive = True
        self._clock = clock
        self._epoch = epoch  # Monotonic clocks of different processes have nothing in common.
        self._lag_seconds = lag_seconds
        self._paused_until = 0.0
        self._ready = []
        self._tasks = {}
        self._error = None

    def pause(self, seconds):
        self._paused_until = self._clock.now + seconds

    def kill(self):
        """Unwinds the tasks now: left to the collector, they would do so at a moment that no seed decides."""
        self.alive = False
        for task in list(self._tasks):
            task.get_coro().close()

    def time(self):
        return self._epoch + self._clock.now

    def call_soon(self, callback, *args, context=None):
        handle = Handle(callback, args)
        self._make_ready(handle)
        return handle

    def call_later(self, delay, callback, *args, context=None):
        handle = Handle(callback, args)
        self._clock.at(self._clock.now + max(0, delay), self._make_ready, handle)
        return handle

    def call_at(self, when, callback, *args, context=None):
        return self.call_later(when - self.time(), callback, *args)

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coro, **options):
        task = asyncio.Task(coro, loop=self, **options)
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)
        return task

    def get_debug(self):
        return False

    def is_closed(self):
        return False

    def call_exception_handler(self, context):
        self._error = self._error or context.get("exception")

    def _make_ready(self, handle):
        if self.alive and handle.callback:
            if not self._ready:
                self._clock.at(self._clock.now + self._lag_seconds, self._iterate)
            self._ready.append(handle)

    def _iterate(self):
        if self._clock.now < self._paused_until:
            self._clock.after(min(0.05, self._paused_until - self._clock.now) + 1e-9, self._iterate)
            return
        ready, self._ready = self._ready, []
        asyncio._set_running_loop(self)
        for handle in ready:
            if handle.callback and self.alive:
                handle.callback(*handle.args)
        if self._error and self.alive:
            raise self._error
