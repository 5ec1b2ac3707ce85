"""Takes what a request or its response will hold from the node's budget."""

import asyncio
from collections.abc import Callable
from typing import Final

from aiohttp import web

from leveret.broker.budget.pool import Pool
from leveret.broker.management.pacing import time_limit

UNCOUNTED_BYTES: Final = 64 << 10
EXPANSION: Final = 4  # A body is held as it came, parsed, and encoded again.
WAIT_SECONDS: Final = 30.0


async def reserve(pool: Pool, size: int) -> None:
    """Until the response has been sent."""
    if size > UNCOUNTED_BYTES:
        claim = _Claim(pool, size * EXPANSION)
        _when_sent(claim.end)
        claim.take()
        async with time_limit("other requests are using all the memory that this node has for them", WAIT_SECONDS):
            await claim.granted.wait()


def forget_when_sent(response: web.Response) -> None:
    """A connection that is kept alive keeps its last response."""

    def forget() -> None:
        response.body = None

    _when_sent(forget)


def _when_sent(callback: Callable[[], None]) -> None:
    task = asyncio.current_task()  # Each request has its own.
    assert task is not None
    task.add_done_callback(lambda _: callback())


class _Claim:
    def __init__(self, pool: Pool, size: int) -> None:
        self.granted = asyncio.Event()
        self._pool = pool
        self._size = size

    def take(self) -> None:
        if self._pool.take(self._size, self.take):
            self.granted.set()

    def end(self) -> None:
        self._pool.leave_line(self.take)
        if self.granted.is_set():
            self._pool.release(self._size)


async def reserve_body(pool: Pool, request: web.Request) -> None:
    if request.can_read_body:
        await reserve(pool, min(request.content_length or request.client_max_size, request.client_max_size))
