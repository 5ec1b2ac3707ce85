"""Looking at the messages of a queue or a stream from any node, and changing nothing."""

import asyncio
from asyncio import Future
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Final

from broker.cluster.calls import Calls
from broker.cluster.futures import resolve
from broker.cluster.post import Post
from broker.cluster.selection import selects
from broker.cluster.sender import Sender
from broker.cluster.server import QueueServer, Server, StreamServer
from broker.cluster.subscription import refusal_error
from broker.protocol.errors import AmqpError, ReplyCode
from broker.queues.walks import Met, QueueWalk, StreamWalk, Walk
from broker.schema.browsing_pb2 import Browse, Listed, Page
from broker.schema.queue_pb2 import Command, Place
from raft.entry import DamageError

TOPIC: Final = "browse"
# One request does no more than this, about half a second of work, and then tells where to go on.
EXAMINED_MAX: Final = 100_000
READ_BYTES_MAX: Final = 128 << 20
STEPS_MAX: Final = 512
PAGE_BYTES_MAX: Final = 4 << 20  # Give or take a message.
ANSWER_SECONDS: Final = 30
ATTEMPTS: Final = 5  # Each but the last is lost to a change of leader.
RETRY_SECONDS: Final = 0.1


class Browser:
    def __init__(self, post: Post, calls: Calls, servers: Mapping[int, Server]) -> None:
        self._post = post
        self._calls = calls
        self._servers = servers
        calls.handlers[TOPIC] = lambda parts: post.loop.create_task(self._answer(parts))

    async def page(self, sender: Sender, request: Browse) -> tuple[Page, Sequence[bytes]]:
        """The page shows all that was confirmed before it was asked for."""
        request.queue = sender.queue.id
        for _ in range(ATTEMPTS):
            reply = await sender.ask(Command())  # Finds the leader, and waits for what this node has sent.
            if reply.refusal:
                raise refusal_error(reply, sender)
            question = [request.SerializeToString()]
            if sender.leader and (parts := await self._calls.ask(sender.leader, TOPIC, question, ANSWER_SECONDS)):
                return Page.FromString(parts[0]), parts[1:]
            await asyncio.sleep(RETRY_SECONDS)
        raise AmqpError(ReplyCode.CONNECTION_FORCED, f"the leader of {sender.queue.subject} does not answer")

    async def offset_at(self, sender: Sender, request: Browse) -> int:
        """Of a stream's first message since a time or an age, or else of its next."""
        request.count = 1
        page, _ = await self.page(sender, request)
        return page.messages[0].place.offset if page.messages else page.next.offset

    async def _answer(self, parts: Sequence[bytes]) -> Sequence[bytes]:
        """Empty if this node does not lead the queue."""
        request = Browse.FromString(parts[0])
        server = self._servers.get(request.queue)
        if server is None or not server.in_office:
            return ()
        walk, page = self._walk(server, request), _Page(request)
        for _ in range(STEPS_MAX):
            await self._fetched(server, walk.next_index())
            if not server.group.is_open:
                return ()
            try:
                is_full = any(map(page.offer, walk.step()))
            except DamageError as damage:
                self._post.host.repair(request.queue, damage)
                return ()
            finally:
                server.machine.shelf.clear()
            if is_full or walk.is_over or walk.read_bytes >= READ_BYTES_MAX:
                break
        return page.close(walk)

    def _walk(self, server: Server, request: Browse) -> Walk:
        if isinstance(server, QueueServer):
            return QueueWalk(server.queue_machine, (request.place.index, request.place.offset))
        assert isinstance(server, StreamServer)
        since_ms = self._post.host.wall_time_ms() - request.age_ms if request.HasField("age_ms") else request.time_ms
        return StreamWalk(server.stream_machine, request.place.offset, since_ms)

    def _fetched(self, server: Server, index: int) -> Future[None]:
        """Always takes a turn, so that other work gets in between steps."""
        future: Future[None] = self._post.loop.create_future()
        server.group.log.warm(index, partial(resolve, future, None))
        return future


class _Page:
    def __init__(self, request: Browse) -> None:
        self._request = request
        self._states = set(request.states)
        self._listed: list[Listed] = []
        self._parts: list[bytes] = []
        self._size = self._examined = 0

    def offer(self, met: Met) -> bool:
        """Says whether the page is finished."""
        self._examined += 1
        if (not self._states or met.state in self._states) and selects(self._request.selection, met):
            self._add(met)
        return (
            len(self._listed) >= self._request.count or self._size >= PAGE_BYTES_MAX or self._examined >= EXAMINED_MAX
        )

    def _add(self, met: Met) -> None:
        route, properties, body = met.batch.parts_of((met.offset,))
        parts = route, properties, body[: self._request.body_bytes]
        self._parts += parts
        self._size += sum(map(len, parts))
        is_delayed = met.state == Listed.DELAYED
        listed = Listed(
            place=Place(index=met.place[0], offset=met.place[1]),
            state=met.state,
            arrived_ms=met.batch.time_ms,
            due_ms=met.batch.deadlines_of((met.offset,), None)[0] if is_delayed else met.due_ms,
            acquired=met.run.acquired,
            failed=met.run.failed,
            body_bytes=len(body),
        )
        self._listed.append(listed)

    def close(self, walk: Walk) -> list[bytes]:
        place = Place(index=walk.place[0], offset=walk.place[1])
        page = Page(messages=self._listed, next=place, is_last=walk.is_over, examined=self._examined)
        return [page.SerializeToString(), *self._parts]
