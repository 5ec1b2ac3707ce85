"""Keeps long work from stalling messages, and waiting from lasting."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import Final, TypeVar

from leveret.broker.message.errors import BrokerError, ErrorKind

T = TypeVar("T")
R = TypeVar("R")

SLICE_SECONDS: Final = 0.005
SLICE_ITEMS: Final = 200  # A few milliseconds of the costliest work, which is describing a queue.
TIMEOUT_SECONDS: Final = 5.0  # Several elections' worth.


async def slices(items: Sequence[T]) -> AsyncIterator[Sequence[T]]:
    for start in range(0, len(items), SLICE_ITEMS):
        if start:
            await asyncio.sleep(0)
        yield items[start : start + SLICE_ITEMS]


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """For work whose cost varies too much to slice it by count."""
    pause_at = time.monotonic() + SLICE_SECONDS
    for item in items:
        yield item
        if time.monotonic() > pause_at:
            await asyncio.sleep(0)
            pause_at = time.monotonic() + SLICE_SECONDS


async def mapped(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    return [result async for some in slices(list(items)) for result in map(function, some)]


async def filtered(is_kept: Callable[[T], object], items: Iterable[T]) -> list[T]:
    return [item async for some in slices(list(items)) for item in filter(is_kept, some)]


def unavailable(detail: str) -> BrokerError:
    return BrokerError(ErrorKind.UNAVAILABLE, detail)


@asynccontextmanager
async def time_limit(complaint: str, seconds: float = TIMEOUT_SECONDS) -> AsyncIterator[asyncio.Timeout]:
    try:
        async with asyncio.timeout(seconds) as limit:
            yield limit
    except TimeoutError:
        raise unavailable(complaint) from None
