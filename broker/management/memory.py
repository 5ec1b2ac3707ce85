"""Takes what a request or its response will hold from the node's budget."""

import asyncio
from typing import Final

from aiohttp import web

from leveret.broker.budget.pool import Pool
from leveret.broker.management.pacing import patiently

UNCOUNTED_BYTES: Final = 64 << 10
EXPANSION: Final = 4  # A body is held as it came, parsed, and encoded again.
WAIT_SECONDS: Final = 30.0


async def reserve(pool: Pool, size: int) -> None:
    """Until the response has been sent, which ends the request's task."""
    task, turn = asyncio.current_task(), asyncio.Event()
    assert task is not None

    def take() -> None:
        if pool.take(size * EXPANSION, take):
            task.add_done_callback(lambda _: pool.release(size * EXPANSION))
            turn.set()

    if size > UNCOUNTED_BYTES:
        try:
            take()
            async with patiently("other requests are using all the memory that this node has for them", WAIT_SECONDS):
                await turn.wait()
        finally:
            pool.leave_line(take)


async def reserve_body(pool: Pool, request: web.Request) -> None:
    if request.can_read_body:
        await reserve(pool, min(request.content_length or request.client_max_size, request.client_max_size))
