"""A link over a Unix socket, between two workers of one node."""

import asyncio
import struct
from collections.abc import Callable
from typing import Final, cast

from leveret.raft.peers.grpc_link import reporting_bugs
from leveret.raft.peers.transport import FRAME_BYTES_MAX, LinkHandler

_HEADER: Final = struct.Struct("<I?")  # The size of what follows, and whether that is a heartbeat.


class UnixLink(asyncio.Protocol):
    """Implements `Link`. Heartbeats share the socket: they wait behind two frames at most, and no network."""

    _transport: asyncio.Transport

    def __init__(self, on_connected: Callable[["UnixLink"], None], on_hello: Callable[["UnixLink", bytes], None]):
        """`on_hello` gets what arrives before there is a handler."""
        self.handler: LinkHandler | None = None
        self.ended = asyncio.Event()
        self._on_connected = on_connected
        self._on_hello = on_hello
        self._is_paused = False
        self._unread: list[bytes] = []
        self._lacking_bytes = 0  # Before the first of the unread records is whole.

    def wake(self) -> None:
        while self.handler and not self._is_paused and (frame := self.handler.take_frame()) is not None:
            self.send(frame)

    def send(self, data: bytes, is_heartbeat: bool = False) -> None:
        if not self._transport.is_closing():
            self._transport.writelines((_HEADER.pack(len(data), is_heartbeat), data))

    def send_heartbeat(self, heartbeat: bytes) -> None:
        self.send(heartbeat, is_heartbeat=True)

    def close(self) -> None:
        self.handler = None
        self.ended.set()
        self._transport.abort()

    def break_off(self) -> None:
        """Ends the link, and tells its handler."""
        handler = self.handler
        self.close()
        if handler:
            handler.link_closed()

    def leave(self) -> None:
        """Sends what the handler still has to give, and then ends. The handler hears no more."""
        self._is_paused = False
        self.wake()
        self.handler, self._on_hello = None, lambda *_: None
        self._transport.close()

    # Called by the loop

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(FRAME_BYTES_MAX)
        self._on_connected(self)

    def data_received(self, data: bytes) -> None:
        self._unread.append(data)
        self._lacking_bytes -= len(data)
        if self._lacking_bytes <= 0:
            with reporting_bugs():  # The loop would only close the socket, and a fault here must stop the worker.
                self._read(b"".join(self._unread))

    def _read(self, data: bytes) -> None:
        start = self._lacking_bytes = 0
        while len(data) - start >= _HEADER.size and not self.ended.is_set():
            size, is_heartbeat = _HEADER.unpack_from(data, start)
            end = start + _HEADER.size + size
            if end > len(data):
                self._lacking_bytes = end - len(data)
                break
            record, start = data[end - size : end], end
            if self.handler is None:
                self._on_hello(self, record)
            elif is_heartbeat:
                self.handler.heartbeat_received(record)
            else:
                self.handler.frame_received(record)
        self._unread = [data[start:]] if start < len(data) else []

    def pause_writing(self) -> None:
        self._is_paused = True

    def resume_writing(self) -> None:
        self._is_paused = False
        with reporting_bugs():
            self.wake()

    def connection_lost(self, exc: Exception | None) -> None:
        with reporting_bugs():
            self.break_off()
