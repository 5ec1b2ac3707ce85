"""Carries the traffic between nodes on one machine, so that it can be cut without root."""

import asyncio
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from typing import Final

from leveret.testing.cluster import HOST

CHUNK_BYTES: Final = 256 << 10


class Proxy:
    """A cut holds bytes and closes back until it ends, which is how lost packets look to both ends of a TCP link."""

    def __init__(self) -> None:
        self._cut: Collection[tuple[str, str]] = ()
        self._healed: defaultdict[tuple[str, str], asyncio.Event] = defaultdict(asyncio.Event)
        self._servers: list[asyncio.Server] = []
        self._carriers: set[asyncio.Task[None]] = set()

    async def listen(self, caller: str, callee: str, port: int) -> str:
        """Returns an address, for the caller alone, that leads to the callee's port."""

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            carrier = asyncio.create_task(self._carry(caller, callee, port, reader, writer))
            self._carriers.add(carrier)
            carrier.add_done_callback(self._carriers.discard)

        self._servers.append(await asyncio.start_server(accept, HOST, 0, limit=CHUNK_BYTES))
        return f"{HOST}:{self._servers[-1].sockets[0].getsockname()[1]}"

    async def cut(self, directions: Collection[tuple[str, str]]) -> None:
        """Replaces the cuts that were in force."""
        self._cut = directions
        while self._healed:
            self._healed.popitem()[1].set()

    async def close(self) -> None:
        for server in self._servers:
            server.close()
        for carrier in self._carriers:
            carrier.cancel()
        await asyncio.gather(*self._carriers, return_exceptions=True)

    async def _passable(self, direction: tuple[str, str]) -> None:
        while direction in self._cut:
            await self._healed[direction].wait()

    async def _carry(
        self, caller: str, callee: str, port: int, from_caller: asyncio.StreamReader, to_caller: asyncio.StreamWriter
    ) -> None:
        try:
            await self._passable((caller, callee))
            await self._passable((callee, caller))
            with suppress(OSError):
                from_callee, to_callee = await asyncio.open_connection(HOST, port, limit=CHUNK_BYTES)
                await asyncio.gather(
                    self._pump((caller, callee), from_caller, to_callee),
                    self._pump((callee, caller), from_callee, to_caller),
                )
        finally:
            to_caller.close()

    async def _pump(self, direction: tuple[str, str], source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        try:
            with suppress(OSError):
                while chunk := await source.read(CHUNK_BYTES):
                    await self._passable(direction)
                    sink.write(chunk)
                    await sink.drain()
            await self._passable(direction)
        finally:
            sink.close()
