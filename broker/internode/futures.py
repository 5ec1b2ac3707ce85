"""Waiting and running in the background, on the node's own loop."""

from asyncio import AbstractEventLoop, Future, Task
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


def resolve(future: Future[T], result: T) -> None:
    """Whoever waited may have given up by now."""
    if not future.done():
        future.set_result(result)


class Background:
    """Keeps tasks alive, and reports their failures at once rather than when they are collected."""

    def __init__(self, loop: AbstractEventLoop) -> None:
        self._loop = loop
        self._tasks: set[Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, T]) -> Task[T]:
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def _finished(self, task: Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._loop.call_exception_handler({"message": "a background task failed", "exception": error})
