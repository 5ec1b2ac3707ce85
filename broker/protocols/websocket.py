"""Any protocol over a WebSocket, which its connection takes for a socket like any other."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, Final

from aiohttp import WSMsgType, hdrs, web
from yarl import URL

from leveret.broker.protocols.connection import CLOSE_SECONDS, HANDSHAKE_SECONDS, Connection

logger = logging.getLogger(__name__)

PATHS: Final = ("/ws", "/mqtt")  # RabbitMQ's, and the one that most MQTT clients assume.
FRAMING_BYTES: Final = 256 << 10  # What a WebSocket message may hold besides one body of the greatest size.
ANY_ORIGIN: Final = "*"


def is_allowed(origin: str | None, host: str, allowed: Collection[str]) -> bool:
    """Unless origins are listed, a page must come from the host that it connects to, on whatever port.

    Only a browser sends an origin that can be trusted, and only a browser can be made to connect by a stranger's page.
    """
    if origin is None or ANY_ORIGIN in allowed:
        return True
    try:
        page, own = URL(origin), URL(f"//{host}")
        if any((page.scheme, page.host, page.port) == (url.scheme, url.host, url.port) for url in map(URL, allowed)):
            return True
        # Clients that are no browsers may send the address that they connect to.
        return bool(page.host) and page.host == own.host and (not allowed or page.explicit_port == own.explicit_port)
    except ValueError:
        return False


class WebSocketServer(web.Server):
    def __init__(
        self,
        accept: Callable[[], Connection],
        subprotocols: Collection[str],
        origins: Collection[str],
        max_message_bytes: int,
    ) -> None:
        super().__init__(self._serve, access_log=None, logger=_QuietLogger(__name__))
        self._accept = accept
        self._subprotocols = subprotocols
        self._origins = origins
        self._frame_bytes_max = max_message_bytes + FRAMING_BYTES
        self._handshakes: dict[web.RequestHandler, asyncio.TimerHandle] = {}

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        self._handshakes[handler] = asyncio.get_running_loop().call_later(HANDSHAKE_SECONDS, transport.abort)

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        self._end_handshake(handler)

    def _end_handshake(self, handler: web.RequestHandler) -> None:
        if timer := self._handshakes.pop(handler, None):
            timer.cancel()

    async def _serve(self, request: web.BaseRequest) -> web.StreamResponse:
        origin, tcp = request.headers.get(hdrs.ORIGIN), request.transport
        if request.path not in PATHS or tcp is None:
            raise web.HTTPNotFound(text=f"The WebSocket is at {PATHS[0]}\n")
        if not is_allowed(origin, request.headers.get(hdrs.HOST, ""), self._origins):
            logger.warning("Refused a WebSocket for a page of %.255a: --websocket-origins does not list it", origin)
            raise web.HTTPForbidden(text="This origin is not allowed\n")
        socket = web.WebSocketResponse(
            protocols=self._subprotocols,
            timeout=CLOSE_SECONDS,
            compress=False,
            max_msg_size=self._frame_bytes_max,
            decode_text=False,
        )
        with suppress(ConnectionError):
            await socket.prepare(request)
            self._end_handshake(request.protocol)
            await _Transport(socket, tcp, self._accept()).run()
        return socket


class _QuietLogger(logging.Logger):
    """Bytes that are not HTTP are their sender's fault, and worth no traceback."""

    def exception(self, msg: object, *args: object, **kwargs: Any) -> None:
        logger.warning("Closing a WebSocket connection: %.255a", kwargs.get("exc_info"))


class _Transport(asyncio.Transport):
    def __init__(self, socket: "web.WebSocketResponse[Any]", tcp: asyncio.Transport, connection: Connection) -> None:
        super().__init__()
        self._socket = socket
        self._tcp = tcp
        self._connection = connection
        self._unwritten: deque[bytes] = deque()
        self._unwritten_bytes = self._high_bytes = self._low_bytes = 0
        self._writing: asyncio.Task[None] | None = None
        self._is_full = self._is_closing = False
        self._may_read = asyncio.Event()
        self._may_read.set()

    async def run(self) -> None:
        self._connection.connection_made(self)
        try:
            async for message in self._socket:
                if message.type in (WSMsgType.BINARY, WSMsgType.TEXT) and not self._is_closing:
                    self._connection.data_received(message.data)
                await self._may_read.wait()
        finally:
            self._is_closing = True
            self._connection.connection_lost(None)
            asyncio.get_running_loop().call_later(CLOSE_SECONDS, self._tcp.abort)

    def write(self, data: bytes | bytearray | memoryview) -> None:
        self._unwritten.append(bytes(data))
        self._unwritten_bytes += len(data)
        self._start_writing()
        if self._unwritten_bytes > self._high_bytes and not self._is_full:
            self._is_full = True
            self._connection.pause_writing()

    def _start_writing(self) -> None:
        self._writing = self._writing or asyncio.create_task(self._write_all())

    async def _write_all(self) -> None:
        try:
            while self._unwritten:
                data = self._unwritten.popleft()
                is_text = self._connection.prefers_text and _is_utf8(data)
                await self._socket.send_frame(data, WSMsgType.TEXT if is_text else WSMsgType.BINARY)
                self._unwritten_bytes -= len(data)
                if self._is_full and self._unwritten_bytes <= self._low_bytes and not self._is_closing:
                    self._is_full = False
                    self._connection.resume_writing()
            if self._is_closing:
                await self._socket.close()
        except ConnectionError:
            self.abort()
        finally:
            self._writing = None

    def get_write_buffer_size(self) -> int:
        return self._unwritten_bytes

    def set_write_buffer_limits(self, high: int | None = None, low: int | None = None) -> None:
        self._high_bytes, self._low_bytes = high or 0, low or 0

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return self._socket if name == "websocket" else self._tcp.get_extra_info(name, default)

    def pause_reading(self) -> None:
        self._may_read.clear()

    def resume_reading(self) -> None:
        self._may_read.set()

    def can_write_eof(self) -> bool:
        return False

    def is_closing(self) -> bool:
        return self._is_closing

    def close(self) -> None:
        self._is_closing = True
        self._may_read.set()
        self._start_writing()

    def abort(self) -> None:
        self._is_closing = True
        self._may_read.set()
        self._tcp.abort()


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True
