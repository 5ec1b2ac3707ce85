"""Finds a given worker behind its node's peer port.

All workers listen on that port, and the system gives each connection to one of them. So a caller connects until the
right one answers. Links then go straight from worker to worker, and no process passes on another's traffic.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Final

from leveret.raft.names import node_of
from leveret.raft.peers.grpc_link import StreamError
from leveret.raft.peers.grpc_runtime import grpc

TRIES_PER_WORKER: Final = 6  # In vain, before the search slows down: the worker is then most likely not running.

Call = Callable[[str, AsyncExitStack], Awaitable[tuple[str, grpc.aio.Channel]]]


@dataclass
class _Wish:
    count: int
    connections: AsyncExitStack
    done: asyncio.Future[None]
    channels: list[grpc.aio.Channel] = field(default_factory=list)


class SharedPort:
    """One search serves all who wait for a worker of this node."""

    def __init__(self, node: str, call: Call, interval: float) -> None:
        """`call` connects to a target, and says who answered. It may raise StreamError or TimeoutError."""
        self.workers = {node}  # As far as they are known.
        self._node = node
        self._call = call
        self._interval = interval
        self._wishes: dict[str, _Wish] = {}
        self._target = ""
        self._misses = 0
        self._search: asyncio.Task[None] | None = None
        self._tries: set[asyncio.Task[None]] = set()

    def is_sought(self, worker: str) -> bool:
        return worker in self._wishes

    def hurry(self) -> None:
        """There is news that a worker can be found."""
        self._misses = 0

    async def channels(
        self, worker: str, count: int, target: str, connections: AsyncExitStack
    ) -> list[grpc.aio.Channel]:
        """They last as long as `connections`."""
        wish = self._wishes[worker] = _Wish(count, connections, asyncio.get_running_loop().create_future())
        self._target = target
        if self._search is None or self._search.done():
            self._search = asyncio.create_task(self._go_on())
        try:
            await wish.done
        finally:
            if self._wishes.get(worker) is wish:
                del self._wishes[worker]
        return wish.channels

    async def close(self) -> None:
        tasks = [*self._tries, *filter(None, [self._search])]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _go_on(self) -> None:
        """A frozen worker never answers, so a round is not waited for to its end."""
        while any(not wish.done.done() for wish in self._wishes.values()):
            is_hopeful = self._misses < TRIES_PER_WORKER * len(self.workers)
            tries = [asyncio.create_task(self._try()) for _ in range(len(self.workers) if is_hopeful else 1)]
            self._misses += len(tries)
            self._tries.update(tries)
            for each in tries:
                each.add_done_callback(self._tries.discard)
            await (asyncio.wait(tries, timeout=self._interval) if is_hopeful else asyncio.sleep(self._interval))
            await self._let_tries_end()

    async def _let_tries_end(self) -> None:
        """Handshakes that are slow for want of processor time must not bring on more, or no link would last."""
        waited = 0
        while waited < len(self._tries) - (len(self.workers) - 1):
            waited += 1
            await asyncio.sleep(self._interval)

    async def _try(self) -> None:
        async with AsyncExitStack() as connection:
            try:
                name, channel = await self._call(self._target, connection)
            except TimeoutError:
                return
            except StreamError as error:  # The port is closed, or does not trust this node.
                for wish in self._wishes.values():
                    if not wish.done.done():
                        wish.done.set_exception(error)
                return
            if node_of(name) == self._node:
                self.workers.add(name)
            else:  # Whoever gets the channel finds another node there, and says so.
                name = next(iter(self._wishes), "")
            if (found := self._wishes.get(name)) and not found.done.done():
                self.hurry()
                found.connections.push_async_exit(connection.pop_all())
                found.channels.append(channel)
                if len(found.channels) == found.count:
                    found.done.set_result(None)
