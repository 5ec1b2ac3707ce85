"""Sends the sections of a backup to a queue, which takes each once and in order."""

import asyncio
from collections.abc import Sequence
from typing import Final

from leveret.broker.catalog.keys import STREAM, TOPIC_LOG
from leveret.broker.catalog.model import Queue
from leveret.broker.client.subscription import refusal_error
from leveret.broker.cluster.node import Node
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.message.traits import Shapes
from leveret.broker.queues.restoring import open_section
from leveret.broker.schema.queue_pb2 import Command, Reply

WINDOW_BYTES: Final = 8 << 20
WINDOW_SECTIONS: Final = 512
_KINDS: Final = {STREAM: "stream", TOPIC_LOG: "topics"}


class Restorer:
    """Call `make_room` before reading each section, and `close` whatever happens."""

    def __init__(self, node: Node, queue: Queue, backup: int) -> None:
        self._queue = queue
        self._queue_client = node.queue_clients.of(queue)
        self._backup = backup
        self._pool = node.messenger.budget.incoming
        self._shapes = Shapes()
        self._changed = asyncio.Event()
        self._wanted = self._reserved = self._bytes = self._sections = self._sent = 0
        self._error: BrokerError | None = None

    async def make_room(self, size: int) -> None:
        while self._bytes >= WINDOW_BYTES or self._sections >= WINDOW_SECTIONS:
            await self._change()
        self._wanted = size
        self._take()
        while self._wanted:
            await self._change()

    def _take(self) -> None:
        if self._pool.take(self._wanted, self._take):
            self._reserved, self._wanted = self._wanted, 0
            self._changed.set()

    async def _change(self) -> None:
        self._changed.clear()
        await self._changed.wait()
        if self._error:
            raise self._error

    def send(self, section: int, data: bytes) -> None:
        batch = open_section(data, _KINDS.get(self._queue.type, "queue"), self._shapes)
        batch.header.restored.backup, batch.header.restored.section = self._backup, section
        size, self._reserved, self._sent = self._reserved, 0, section + 1
        self._bytes += size
        self._sections += 1
        self._queue_client.restore(batch, _Receipt(self, size))

    def settled(self, size: int, error: BrokerError | None) -> None:
        self._bytes -= size
        self._sections -= 1
        self._pool.release(size)
        self._error = self._error or error
        self._changed.set()

    async def progress(self, forget: bool = False) -> Reply:
        """Once all that was sent is on a majority's disks. Its `position` counts the sections that the queue has."""
        while self._sections:
            await self._change()
        command = Command(forget_restore=self._backup) if forget else Command(report_restore=self._backup)
        reply = await self._queue_client.ask(command)
        if reply.refusal:
            raise refusal_error(reply, self._queue_client)
        if reply.position < self._sent:
            cause = (
                "it has other messages at their offsets" if self._queue.type == STREAM else "earlier ones are missing"
            )
            detail = f"{self._queue.subject} took no section after {reply.position}: {cause}"
            raise BrokerError(ErrorKind.PRECONDITION_FAILED, detail)
        return reply

    def close(self) -> None:
        self._pool.leave_line(self._take)
        self._pool.release(self._reserved)
        self._reserved = 0


class _Receipt:
    def __init__(self, restorer: Restorer, size: int) -> None:
        self._restorer = restorer
        self._size = size

    def answered(self, refused: Sequence[int]) -> None:
        self._restorer.settled(self._size, None)

    def failed(self, error: BrokerError) -> None:
        self._restorer.settled(self._size, BrokerError(ErrorKind.UNAVAILABLE, error.detail))
