"""Looks up peers' host names as every other program on the machine does.

gRPC's own resolver goes on through the search domains for the kind of address that a name lacks, and so hangs wherever
queries for those are dropped.
"""

import asyncio
import socket
from concurrent.futures import Future
from threading import Thread
from typing import Final

FRESH_SECONDS: Final = 0.5  # A peer that restarts may come back at another address.


class UnknownHostError(Exception):
    """The name has no address at present."""


class Resolver:
    """For one address, with one lookup under way at most."""

    def __init__(self, address: str) -> None:
        self.address = address
        self._lookup: asyncio.Future[str] | None = None
        self._began = 0.0
        self._target = ""

    async def target(self) -> str:
        """In gRPC's notation. The last answer serves while a new one is awaited, and while DNS is down."""
        now = asyncio.get_running_loop().time()
        if self._lookup is None or (self._lookup.done() and now > self._began + FRESH_SECONDS):
            found = Future[str]()
            # Not in an executor: a lookup can hang for a minute, and must delay neither the others nor an exit.
            Thread(target=lambda: found.set_result(_look_up(self.address)), name="resolver", daemon=True).start()
            self._lookup, self._began = asyncio.wrap_future(found), now
            self._lookup.add_done_callback(self._note)
        if target := self._target or await asyncio.shield(self._lookup):
            return target
        raise UnknownHostError

    def _note(self, lookup: asyncio.Future[str]) -> None:
        self._target = lookup.result() or self._target


def _look_up(address: str) -> str:
    host, _, port = address.rpartition(":")
    try:
        found = [each[4] for each in socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)]
    except (OSError, UnicodeError):
        return ""
    if all(len(each) == 2 for each in found):
        return "ipv4:" + ",".join(f"{each[0]}:{port}" for each in found)
    return "ipv6:" + ",".join(f"[{_as_ipv6(each)}]:{port}" for each in found)


def _as_ipv6(endpoint: tuple[object, ...]) -> str:
    if len(endpoint) == 2:
        return f"::ffff:{endpoint[0]}"
    return f"{endpoint[0]}%25{endpoint[3]}" if endpoint[3] else str(endpoint[0])
