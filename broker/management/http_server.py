"""An HTTP server with a limit on its connections."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from aiohttp import web


class LimitedServer(web.Server):
    """At the limit, the longest idle connection makes room.

    Refusing the newcomer instead would let a stranger's idle sockets shut out health checks and operators.
    """

    def __init__(self, unlimited: web.Server, connections_max: int, **options: Any) -> None:
        super().__init__(unlimited.request_handler, request_factory=unlimited.request_factory, **options)
        self._connections_max = connections_max
        self._idle: dict[web.RequestHandler, asyncio.Transport] = {}  # The longest idle first.
        self._busy: dict[web.RequestHandler, asyncio.Transport] = {}

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        self._idle[handler] = transport
        if len(self._idle) + len(self._busy) > self._connections_max:
            self._idle.pop(next(iter(self._idle))).abort()

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        self._idle.pop(handler, None)
        self._busy.pop(handler, None)

    @contextmanager
    def keeping(self, handler: web.RequestHandler) -> Iterator[None]:
        """Spares a connection while a user's request is served on it."""
        if transport := self._idle.pop(handler, None):
            self._busy[handler] = transport
        try:
            yield
        finally:
            if transport := self._busy.pop(handler, None):
                self._idle[handler] = transport
