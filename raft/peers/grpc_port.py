"""Opens the peer port, or says why it cannot be opened."""

import asyncio
import errno
import socket
from typing import Final

from leveret.raft.peers.grpc_runtime import grpc, server_options
from leveret.raft.peers.tls import Identity

PORT_MAX: Final = 65535
_ADVICE: Final[dict[int | None, str]] = {
    errno.EADDRINUSE: "the port is in use. Stop the program that holds it, or choose another port",
    errno.EADDRNOTAVAIL: "the address does not belong to this machine. Listen on one that does, or on 0.0.0.0",
    errno.EACCES: "this user may not open the port. Choose one above 1023",
}


class TransportError(Exception):
    """The node cannot serve its peers. The message is one line for the operator."""


async def open_port(
    address: str,
    identity: Identity,
    service: grpc.GenericRpcHandler,
    link_timeout: float,
    is_shared: bool,
    is_open: bool,
) -> grpc.aio.Server:
    if not is_open and (obstacle := await asyncio.to_thread(_find_obstacle, address)):
        raise TransportError(f"Cannot listen for peers on {address}: {obstacle}")
    server = grpc.aio.server(handlers=[service], options=server_options(link_timeout, is_shared))
    credentials = grpc.ssl_server_credentials(
        [(identity.private_key, identity.certificate)], identity.authority, require_client_auth=True
    )
    try:
        server.add_secure_port(address, credentials)
    except RuntimeError as error:
        raise TransportError(f"Cannot listen for peers on {address}. Choose another address or port") from error
    await server.start()
    return server


def _find_obstacle(address: str) -> str | None:
    """Tries the address first: gRPC gives no reason for a failure, and settles for some of a name's addresses."""
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or int(port) > PORT_MAX:
        return "write the address as HOST:PORT"
    try:
        candidates = socket.getaddrinfo(host.strip("[]"), int(port), type=socket.SOCK_STREAM)
    except (socket.gaierror, UnicodeError):
        return "the host name is unknown. Correct it, or listen on 0.0.0.0"
    obstacles = []
    for family, _, _, _, endpoint in candidates:
        try:
            socket.create_server(endpoint, family=family).close()
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                return _ADVICE[error.errno]
            obstacles.append(_ADVICE.get(error.errno, str(error)))
    # One is enough: "localhost" may also stand for an IPv6 address that this machine lacks.
    return obstacles[0] if len(obstacles) == len(candidates) else None
