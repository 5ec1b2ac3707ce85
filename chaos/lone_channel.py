"""The part of pika's channel that the clients use, for a protocol whose connection is its only channel."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import count
from types import SimpleNamespace
from typing import Any, Final, cast

from pika.spec import Basic

HOST: Final = "127.0.0.1"


class LoneChannel(asyncio.Protocol, ABC):
    def __init__(self, port: int, on_open: Callable[[Any], None], on_end: Callable[[], None]) -> None:
        self.is_open = False
        self.connection = self
        self._on_open, self._on_end = on_open, on_end
        self._on_close: Callable[[Any, BaseException], None] = lambda *_: None
        self._on_confirm: Callable[[Any], None] = lambda _: None
        self._on_message: Callable[..., None] = lambda *_: None
        self._reason = "the connection was lost"
        self._tags = count(1)
        self._unread = b""
        self._connecting = asyncio.ensure_future(self._connect(port))

    async def _connect(self, port: int) -> None:
        try:
            await asyncio.get_running_loop().create_connection(lambda: self, HOST, port)
        except OSError:
            self._on_end()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = cast(asyncio.Transport, transport)
        self._socket.write(self._greeting())

    def data_received(self, data: bytes) -> None:
        self._unread += data
        while not self._socket.is_closing() and (size := self._read(self._unread)):
            self._unread = self._unread[size:]

    def connection_lost(self, exc: Exception | None) -> None:
        was_open, self.is_open = self.is_open, False
        if was_open:
            self._on_close(self, ConnectionError(self._reason))
        self._on_end()

    @abstractmethod
    def _greeting(self) -> bytes: ...

    @abstractmethod
    def _read(self, data: bytes) -> int:
        """Acts on the first frame and returns its size, or zero if it is not whole."""

    def _opened(self) -> None:
        self.is_open = True
        self._on_open(self)

    def _answered(self, tag: int, is_confirmed: bool) -> None:
        self._on_confirm(SimpleNamespace(method=(Basic.Ack if is_confirmed else Basic.Nack)(tag)))

    def _refused(self, reason: str) -> None:
        self._reason = reason
        self._socket.abort()

    def add_on_close_callback(self, callback: Callable[[Any, BaseException], None]) -> None:
        self._on_close = callback

    def add_on_cancel_callback(self, callback: Callable[[Any], None]) -> None:
        """A cancel ends the connection."""

    def confirm_delivery(self, callback: Callable[[Any], None]) -> None:
        self._on_confirm = callback
