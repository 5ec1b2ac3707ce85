"""The ports that clients come to, and closing those of messaging protocols while the node is drained."""

import asyncio
import logging
import os
import socket
from collections.abc import Callable, Iterable, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from ssl import SSLContext
from typing import Any, Final

from leveret.broker.management.context import Listener
from leveret.broker.protocols.connection import CLOSE_SECONDS, HANDSHAKE_SECONDS
from leveret.broker.protocols.frontend import Frontend
from leveret.broker.protocols.proxy import ProxyHeader
from leveret.broker.protocols.websocket import WebSocketServer
from leveret.broker.server.protocols import PROTOCOLS
from leveret.broker.server.settings import ALL_ADDRESSES, Address, Settings, flag, listeners_with
from leveret.broker.server.workers.worker import Worker
from leveret.raft.names import is_first_worker

logger = logging.getLogger(__name__)

LISTEN_BACKLOG: Final = 4096
CLIENT_GRACE_SECONDS: Final = 1.0
RETRY_SECONDS: Final = 5.0
HTTP_LISTENERS: Final = {"http": "http", "https": "https"}
METRICS_LISTENERS: Final = {"metrics": "http/prometheus", "metrics_tls": "https/prometheus"}


class ListenError(Exception):
    """The message is one line, and says what to do."""


class Port:
    def __init__(
        self,
        accept: Callable[[], asyncio.BaseProtocol],
        address: Address,
        option: str,
        tls: SSLContext | None = None,
        is_proxied: bool = False,
    ) -> None:
        self._accept = accept
        self._address = address
        self._option = option
        self._tls: dict[str, Any] = {}
        if tls:
            self._tls = {"ssl": tls, "ssl_handshake_timeout": HANDSHAKE_SECONDS, "ssl_shutdown_timeout": CLOSE_SECONDS}
        if is_proxied:  # The header comes before TLS.
            serve = partial(asyncio.get_running_loop().connect_accepted_socket, accept, **self._tls)
            self._accept, self._tls = partial(ProxyHeader, serve), {}
        self._server: asyncio.Server | None = None
        self._is_shared = False

    def __str__(self) -> str:
        return f"{flag(self._option)[2:].upper()} on {self._address}"

    async def take(self) -> asyncio.Server:
        """Takes the port at once, to fail early, but does not listen yet."""
        try:
            self._server = self._server or await asyncio.get_running_loop().create_server(
                self._accept,
                None if self._address.host == ALL_ADDRESSES else self._address.host,
                self._address.port,
                backlog=LISTEN_BACKLOG,
                start_serving=False,
                reuse_port=self._is_shared,
                **self._tls,
            )
        except OSError as error:
            raise self._unavailable(error) from None
        return self._server

    async def share(self, is_in_use: bool) -> None:
        """With the node's other workers. That would hide another program's use of it, so it is tried alone first."""
        if not is_in_use:
            await self.take()
            self.close()
        self._is_shared = True

    async def open(self) -> None:
        try:
            server = await self.take()
            # Another program can take a port that is not listened on yet, and uvloop would keep quiet about that.
            for bound in server.sockets:
                with bound.dup() as copy:
                    copy.listen(LISTEN_BACKLOG)
            await server.start_serving()
        except OSError as error:
            self.close()
            raise self._unavailable(error) from None

    def close(self) -> None:
        if self._server:
            self._server.close()
        self._server = None

    def _unavailable(self, error: OSError) -> ListenError:
        return _unavailable(self._address, self._option, error)


def _unavailable(address: Address, option: str, error: OSError) -> ListenError:
    reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
    return ListenError(f"cannot listen on {address} ({reason}): stop what uses it, or change {flag(option)}")


def claim_ports(settings: Settings) -> list[socket.socket]:
    """Keeps the workers of two nodes from sharing a port, even while one of them is drained or waits for its peers."""
    claims = []
    for setting in (setting for protocol in PROTOCOLS for setting in protocol.listeners):
        if address := getattr(settings, setting):
            claims.append(socket.socket(socket.AF_UNIX))
            try:
                claims[-1].bind(f"\0leveret {address.port} {address.host:.80}")
            except OSError as error:
                raise _unavailable(address, setting, error) from None
    return claims


class Ports:
    """Takes the ports that the settings name, until the stack is closed."""

    def __init__(self, settings: Settings, tls: SSLContext | None, stack: AsyncExitStack, worker: Worker) -> None:
        self._worker = worker
        self.settings = settings
        self.messaging: list[Port] = []
        self._tls = tls
        self._stack = stack
        self._taken: set[str] = set()
        self._http_servers: dict[str, Callable[[], asyncio.BaseProtocol]] = {}

    def describe(self) -> list[Listener]:
        tables = (*(protocol.listeners for protocol in PROTOCOLS), HTTP_LISTENERS, METRICS_LISTENERS)
        names = [pair for table in tables for pair in table.items()]
        return [Listener(name, *address) for setting, name in names if (address := getattr(self.settings, setting))]

    async def take_messaging(self, frontend: Frontend) -> list[Port]:
        for protocol in PROTOCOLS:
            if chosen := self._chosen(protocol.listeners):
                accept = protocol.start(frontend, self.settings)
                origins, bytes_max = self.settings.websocket_origins, self.settings.max_message_size
                websockets = WebSocketServer(accept, protocol.subprotocols, origins, bytes_max)
                for setting in chosen:
                    port = await self._take(websockets if setting in listeners_with("ws") else accept, setting)
                    self.messaging.append(port)
        return self.messaging

    async def take_http(
        self, api: Callable[[], asyncio.BaseProtocol], metrics: Callable[[], asyncio.BaseProtocol]
    ) -> list[Port]:
        self._http_servers = dict.fromkeys(HTTP_LISTENERS, api) | dict.fromkeys(METRICS_LISTENERS, metrics)
        return [await self._take(self._http_servers[setting], setting) for setting in self._chosen(self._http_servers)]

    async def add(self, setting: str, address: Address, frontend: Frontend) -> None:
        """Opens one more listener on a node that is serving. Raises ListenError or ValueError."""
        before, count, changed = self.settings, len(self.messaging), dict[str, Any]({setting: address})
        self.settings = replace(before, **changed)
        try:
            if setting in self._http_servers:
                await (await self._take(self._http_servers[setting], setting)).open()
            elif (ports := await self.take_messaging(frontend)) and not frontend.node.roster.is_drained:
                await ports[-1].open()
        except ListenError:
            self.settings = before
            self._taken.discard(setting)
            del self.messaging[count:]
            raise

    def _chosen(self, listeners: Iterable[str]) -> list[str]:
        return [setting for setting in listeners if getattr(self.settings, setting) and setting not in self._taken]

    async def _take(self, accept: Callable[[], asyncio.BaseProtocol], setting: str) -> Port:
        tls = self._tls if setting in listeners_with("tls") else None
        port = Port(accept, getattr(self.settings, setting), setting, tls, setting in self.settings.proxy_protocol)
        self._stack.callback(port.close)
        if self._worker.is_supervised and setting not in self._http_servers:
            await port.share(is_in_use=bool(self._worker.board.is_open))
        await port.take()
        self._taken.add(setting)
        return port


async def follow_draining(frontend: Frontend, ports: Sequence[Port]) -> None:
    """A closed port is what every client and every load balancer understands."""
    roster, changed = frontend.node.roster, asyncio.Event()
    roster.drain_watchers.append(changed.set)
    was_drained, is_first = False, is_first_worker(frontend.node.name)
    while True:
        changed.clear()
        if roster.is_drained:
            was_drained = True
            if is_first:
                logger.warning("This node is drained, so it takes no clients")
            for port in ports:
                port.close()
            await frontend.close_all(frontend.sessions.drained_reason, CLIENT_GRACE_SECONDS)
        elif was_drained:
            try:
                for port in ports:
                    await port.open()
            except ListenError as error:
                logger.error("The drain has ended, but this node %s", error)
                await asyncio.sleep(RETRY_SECONDS)
                continue
            was_drained = False
            if is_first:
                logger.info("The drain has ended, and this node takes clients again")
        await changed.wait()
