"""The PROXY protocol, by which a load balancer says whose connection it passes on."""

import asyncio
import logging
import socket
from collections.abc import Awaitable, Callable
from ipaddress import ip_address
from typing import Final, cast

from proxyprotocol import ProxyProtocolChecksumError, ProxyProtocolIncompleteError
from proxyprotocol.detect import ProxyProtocolDetect

logger = logging.getLogger(__name__)

HEADER_BYTES_MAX: Final = 4096  # Load balancers send a few hundred at most.
HEADER_SECONDS: Final = 10
HANDSHAKES_SECONDS: Final = 60  # Those of TLS and of a WebSocket, which come between the header and the connection.

Address = tuple[str, int]
Ends = tuple[Address, Address]  # The client's, and the one that it dialled.

_announced: Final[dict[Ends, Ends]] = {}  # By the ends of the load balancer's own connection.
_handing_on: Final[set[asyncio.Task[None]]] = set()


def ends_of(transport: asyncio.BaseTransport) -> Ends:
    """Ask once for each connection."""
    own = _own_ends(transport)
    return _announced.pop(own, own)


def is_loopback(host: str) -> bool:
    address = ip_address(host.partition("%")[0])
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _own_ends(transport: asyncio.BaseTransport) -> Ends:
    peer, local = (transport.get_extra_info(name) or ("0.0.0.0", 0) for name in ("peername", "sockname"))
    return peer[:2], local[:2]


class ProxyHeader(asyncio.BufferedProtocol):
    """Reads the header and not a byte more, and then gives the socket to `serve`."""

    def __init__(self, serve: Callable[[socket.socket], Awaitable[object]]) -> None:
        self._serve = serve
        self._header = b""
        self._buffer = bytearray(1)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._own = _own_ends(transport)
        self._timeout = asyncio.get_running_loop().call_later(HEADER_SECONDS, self._transport.abort)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timeout.cancel()

    def get_buffer(self, sizehint: int) -> bytearray:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        self._header += self._buffer[:nbytes]
        try:
            header = ProxyProtocolDetect().unpack(self._header)
        except ProxyProtocolIncompleteError as incomplete:
            self._expect(incomplete.want_read.want_bytes or 1)
        except (ValueError, ProxyProtocolChecksumError):
            self._refuse()
        else:
            peer, local = header.peername, header.sockname
            if isinstance(peer, tuple) and isinstance(local, tuple):  # A health check names none.
                self._announce((peer[:2], local[:2]))
            task = asyncio.create_task(self._hand_on(self._transport.get_extra_info("socket").dup()))
            _handing_on.add(task)
            task.add_done_callback(_handing_on.discard)
            self._transport.abort()

    def _expect(self, size: int) -> None:
        if len(self._header) + size > HEADER_BYTES_MAX:
            self._refuse()
        else:
            self._buffer = bytearray(size)

    def _refuse(self) -> None:
        logger.warning("Refused %s, which sent no valid PROXY header: see --proxy-protocol", self._own[0][0])
        self._transport.abort()

    def _announce(self, ends: Ends) -> None:
        """Nobody becomes local by saying so."""
        if is_loopback(self._own[0][0]) or not is_loopback(ends[0][0]):
            _announced[self._own] = ends
            asyncio.get_running_loop().call_later(HANDSHAKES_SECONDS, _forget, self._own, ends)

    async def _hand_on(self, accepted: socket.socket) -> None:
        try:
            await self._serve(accepted)
        except OSError:  # Its TLS handshake failed.
            accepted.close()


def _forget(own: Ends, ends: Ends) -> None:
    if _announced.get(own) is ends:
        del _announced[own]
