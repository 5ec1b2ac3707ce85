"""A thread that runs jobs in order. It has no futures, which would add to the latency of every flush."""

from collections.abc import Callable
from queue import Empty, SimpleQueue
from threading import Event, Thread

Job = Callable[[], None]


class Worker:
    def __init__(self, name: str, idle_seconds: float, on_error: Callable[[BaseException], None]) -> None:
        self.when_idle: Job | None = None  # Set by jobs. Runs once, after `idle_seconds` without a job.
        self._idle_seconds = idle_seconds
        self._on_error = on_error
        self._jobs: SimpleQueue[Job | Event | None] = SimpleQueue()
        self._thread = Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    def submit(self, job: Job) -> None:
        self._jobs.put(job)

    def wait(self) -> None:
        reached = Event()
        self._jobs.put(reached)
        reached.wait()

    def stop(self) -> None:
        self._jobs.put(None)
        self._thread.join()

    def _run(self) -> None:
        failed = False
        while (job := self._next_job()) is not None:
            if isinstance(job, Event):
                job.set()
            elif not failed:
                try:
                    job()
                except Exception as error:
                    failed = True  # After a failed flush the kernel may report success for data that it has dropped.
                    self._on_error(error)
            del job  # Its buffers must not wait for the next one.

    def _next_job(self) -> Job | Event | None:
        try:
            return self._jobs.get(timeout=self._idle_seconds if self.when_idle else None)
        except Empty:
            job, self.when_idle = self.when_idle, None
            return job
