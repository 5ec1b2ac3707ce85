"""A worker's links: to the other workers of its node over Unix sockets, and to all others through the peer port.

Of two workers, the later dials. The other greets it, the dialler greets back with its objection if it has one, and the
answer to that opens the link or refuses it. The sockets outlive the workers, so a call to one that is restarting waits.
"""

import asyncio
import os
import socket
import struct
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Final

from leveret.raft.names import node_of, worker_index
from leveret.raft.peers.grpc_complaints import Complaints
from leveret.raft.peers.grpc_transport import LEAVE_TIMEOUT_S, GrpcTransport
from leveret.raft.peers.transport import LinkListener
from leveret.raft.peers.unix_link import UnixLink
from leveret.raft.schema.link_pb2 import Hello

REDIAL_SECONDS: Final = 0.1
_CREDENTIALS: Final = struct.Struct("iII")  # A process, its user and its group.


class WorkerTransport:
    """Implements `Transport`."""

    _listener: LinkListener

    def __init__(self, name: str, sockets: Sequence[socket.socket], remote: GrpcTransport | None) -> None:
        """`sockets` are those that the node's workers listen on, by index."""
        self._name = name
        self._own = sockets[worker_index(name)]
        self._earlier = [each.getsockname() for each in sockets[: worker_index(name)]]
        self._remote = remote
        self._loop = asyncio.get_running_loop()
        self._links: dict[str, UnixLink] = {}
        self._tasks: list[asyncio.Task[None]] = []
        self._complaints = Complaints()
        self._has_stopped = False

    def start(self, listener: LinkListener) -> None:
        if not self._has_stopped:
            self._listener = listener
            self._tasks = list(map(self._loop.create_task, [self._accept(), *map(self._keep_linked, self._earlier)]))
            if self._remote:
                self._remote.start(listener)

    def add_peer(self, name: str, address: str) -> None:
        if self._remote and node_of(name) != node_of(self._name):
            self._remote.add_peer(name, address)

    def remove_peer(self, name: str) -> None:
        if link := self._links.pop(name, None):
            self._loop.call_soon(link.break_off)
        elif self._remote:
            self._remote.remove_peer(name)

    async def stop(self) -> None:
        self._has_stopped = True
        for task in self._tasks:
            task.cancel()
        for link in self._links.values():
            link.leave()
        if self._remote:
            await self._remote.stop()
        with suppress(TimeoutError):
            async with asyncio.timeout(LEAVE_TIMEOUT_S):
                while self._links:
                    await self._links.popitem()[1].ended.wait()

    async def _accept(self) -> None:
        self._own.setblocking(False)
        while True:
            try:
                accepted, _ = await self._loop.sock_accept(self._own)
                if _user_of(accepted) == os.geteuid():  # Such a socket has no file whose mode could keep others out.
                    await self._loop.connect_accepted_socket(partial(UnixLink, self._greet, self._answer), accepted)
                else:
                    accepted.close()
            except OSError:  # Clients may have used up all descriptors.
                await asyncio.sleep(REDIAL_SECONDS)

    async def _keep_linked(self, address: bytes) -> None:
        while True:
            with suppress(OSError), socket.socket(socket.AF_UNIX) as dialled:
                dialled.setblocking(False)
                dialled.connect(address)
                make = partial(UnixLink, lambda _: None, partial(self._follow_up, []))
                _, link = await self._loop.create_unix_connection(make, sock=dialled.dup())
                dialled.close()
                await link.ended.wait()
            await asyncio.sleep(REDIAL_SECONDS)

    def _greet(self, link: UnixLink, objection: str | None = None) -> None:
        link.send(Hello(name=self._name, greeting=self._listener.greeting(), objection=objection).SerializeToString())

    def _answer(self, link: UnixLink, record: bytes) -> None:
        hello = Hello.FromString(record)
        if older := self._links.pop(hello.name, None):
            older.break_off()
        objection = self._judge(hello)
        self._greet(link, objection)
        self._conclude(link, hello, objection)

    def _follow_up(self, verdicts: list[str | None], link: UnixLink, record: bytes) -> None:
        hello = Hello.FromString(record)
        if verdicts:
            self._conclude(link, hello, verdicts[0])
        else:
            verdicts.append(self._judge(hello))
            self._greet(link, verdicts[0])

    def _judge(self, hello: Hello) -> str | None:
        if objection := self._listener.objection(hello.name, hello.greeting):
            self._complaints.refusing(hello.name, objection, self._loop.time())
        return objection

    def _conclude(self, link: UnixLink, hello: Hello, objection: str | None) -> None:
        if objection or hello.objection or self._has_stopped:
            link.leave()
        else:
            self._links[hello.name] = link
            self._complaints.forget(hello.name)
            handler = self._listener.link_opened(hello.name, hello.greeting, link)
            link.handler = None if link.ended.is_set() else handler


def _user_of(connected: socket.socket) -> int:
    return int(_CREDENTIALS.unpack(connected.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))[1])
