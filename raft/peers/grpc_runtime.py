"""The gRPC library, set up for peer links. Import it from here: its core reads the environment only once."""

import logging
import os
from typing import Final

from leveret.raft.peers.transport import FRAME_BYTES_MAX

# The core would print every failed handshake. The transport reports what matters, once.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
# The thread that waits for completions then also reads the dialled sockets, which spares each message a hand-over.
os.environ.setdefault("GRPC_EXPERIMENTS", "-event_engine_client")
# Workers are forked before gRPC starts, so no fork need pause its threads.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

import grpc

# This one prints a traceback when a call ends as its peer goes away. Our own faults reach the loop by `reporting_bugs`.
logging.getLogger("grpc._cython.cygrpc").setLevel(logging.CRITICAL)

__all__ = ["MESSAGE_BYTES_MAX", "channel_options", "grpc", "server_options"]

MESSAGE_BYTES_MAX: Final = 4 << 20  # A frame may overshoot its limit by its headers.
# Beats cannot tell that only the connection for frames is dead. Pings can.
KEEPALIVE_INTERVAL_MS: Final = 2_000
KEEPALIVE_GRACE_MS: Final = 4_000  # Beyond the link timeout: a ping may queue behind megabytes of frames.

assert FRAME_BYTES_MAX < MESSAGE_BYTES_MAX

Options = tuple[tuple[str, int], ...]


def _options(link_timeout: float) -> Options:
    ping_timeout_ms = int(link_timeout * 1000) + KEEPALIVE_GRACE_MS
    return (
        ("grpc.max_receive_message_length", MESSAGE_BYTES_MAX),
        ("grpc.keepalive_time_ms", KEEPALIVE_INTERVAL_MS),
        ("grpc.keepalive_timeout_ms", ping_timeout_ms),
        ("grpc.http2.ping_timeout_ms", ping_timeout_ms),
        ("grpc.http2.max_pings_without_data", 0),  # No limit.
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.enable_channelz", 0),
    )


def server_options(link_timeout: float, is_shared: bool = False) -> Options:
    return (
        *_options(link_timeout),
        ("grpc.so_reuseport", int(is_shared)),  # It would also let a second node bind the port with no error.
        ("grpc.http2.max_ping_strikes", 0),  # Pings never count as abuse.
    )


def channel_options(link_timeout: float) -> Options:
    return (
        *_options(link_timeout),
        ("grpc.use_local_subchannel_pool", 1),  # Each channel gets its own connection, and inherits no backoff.
        ("grpc.enable_http_proxy", 0),
        ("grpc.enable_retries", 0),
    )
