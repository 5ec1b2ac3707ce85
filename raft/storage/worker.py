"""A thread that runs jobs in order. It has no futures, which would add to the latency of every flush."""

from asyncio import AbstractEventLoop
from collections.abc import Callable
from queue import Empty, SimpleQueue
from threading import Event, Thread
from typing import Final

IDLE_SECONDS: Final = 1.0

Job = Callable[[], None]


class Worker:
    def __init__(self, name: str, on_error: Callable[[BaseException], None]) -> None:
        self.when_idle: Job | None = None  # Set by jobs. Runs once, after a while without a job.
        self._submitted = self._finished = 0
        self._has_failed = False
        self._on_error = on_error
        self._jobs: SimpleQueue[Job | Event | None] = SimpleQueue()
        self._thread = Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    @property
    def is_idle(self) -> bool:
        """For a worker that gets all its jobs from the asking thread. One that has failed never is."""
        return self._finished == self._submitted and not self._has_failed

    def fail(self, error: BaseException) -> None:
        self._has_failed = True  # After a failed flush the kernel may report success for data that it has dropped.
        self._on_error(error)

    def submit(self, job: Job) -> None:
        self._submitted += 1
        self._jobs.put(job)

    def wait(self) -> None:
        reached = Event()
        self._jobs.put(reached)
        reached.wait()

    def stop(self) -> None:
        self._jobs.put(None)
        self._thread.join()

    def _run(self) -> None:
        while (job := self._next_job()) is not None:
            if isinstance(job, Event):
                job.set()
            elif not self._has_failed:
                try:
                    job()
                except Exception as error:
                    self.fail(error)
                self._finished += 1
            del job  # Its buffers must not wait for the next one.

    def _next_job(self) -> Job | Event | None:
        try:
            return self._jobs.get(timeout=IDLE_SECONDS if self.when_idle else None)
        except Empty:
            job, self.when_idle = self.when_idle, None
            return job


def call_on_loop(loop: AbstractEventLoop, callback: Callable[..., None], argument: object) -> None:
    try:
        loop.call_soon_threadsafe(callback, argument)
    except RuntimeError:
        if not loop.is_closed():  # A store may be closed after its loop.
            raise
