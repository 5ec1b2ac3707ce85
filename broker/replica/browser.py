"""Looking at the messages of a queue or a stream from any node, and changing nothing."""

import asyncio
from asyncio import Future
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Final

from leveret.broker.client.queue_client import QueueClient
from leveret.broker.client.subscription import refusal_error
from leveret.broker.internode.futures import resolve
from leveret.broker.internode.messenger import Messenger
from leveret.broker.internode.rpc import Rpc
from leveret.broker.message.batch import MessageBatch
from leveret.broker.message.conversion import as_amqp091
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.queues.walks import Met, QueueWalk, StreamWalk, Walk
from leveret.broker.replica.local_replica import LocalReplica, QueueReplica, StreamReplica
from leveret.broker.replica.selection import selects
from leveret.broker.schema.browsing_pb2 import Browse, Listed, Page
from leveret.broker.schema.queue_pb2 import Command, Place
from leveret.raft.entry import DamageError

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
    def __init__(self, messenger: Messenger, rpc: Rpc, replicas: Mapping[int, LocalReplica]) -> None:
        self._messenger = messenger
        self._rpc = rpc
        self._replicas = replicas
        rpc.handlers[TOPIC] = lambda parts: messenger.loop.create_task(self._answer(parts))

    async def page(self, queue_client: QueueClient, request: Browse) -> tuple[Page, MessageBatch]:
        """The page shows all that was confirmed before it was asked for."""
        request.queue = queue_client.queue.id
        for _ in range(ATTEMPTS):
            reply = await queue_client.ask(Command())  # Finds the leader, and waits for what this node has sent.
            if reply.refusal:
                raise refusal_error(reply, queue_client)
            question = [request.SerializeToString()]
            if queue_client.leader and (
                parts := await self._rpc.ask(queue_client.leader, TOPIC, question, ANSWER_SECONDS)
            ):
                return Page.FromString(parts[0]), MessageBatch(parts[1:])
            await asyncio.sleep(RETRY_SECONDS)
        raise BrokerError(ErrorKind.UNAVAILABLE, f"the leader of {queue_client.queue.subject} does not answer")

    async def offset_at(self, queue_client: QueueClient, request: Browse) -> int:
        """Of a stream's first message since a time or an age, or else of its next."""
        request.count = 1
        page, _ = await self.page(queue_client, request)
        return page.messages[0].place.offset if page.messages else page.next.offset

    async def _answer(self, parts: Sequence[bytes]) -> Sequence[bytes]:
        """Empty if this node does not lead the queue."""
        request = Browse.FromString(parts[0])
        replica = self._replicas.get(request.queue)
        if replica is None or not replica.is_leading:
            return ()
        walk, page = self._walk(replica, request), _Page(request)
        for _ in range(STEPS_MAX):
            await fetched(self._messenger, replica, walk.next_index())
            if not replica.group.is_open:
                return ()
            try:
                is_full = any(map(page.offer, walk.step()))
            except DamageError as damage:
                self._messenger.host.repair(request.queue, damage)
                return ()
            finally:
                replica.machine.batch_cache.clear()
            if is_full or walk.is_over or walk.read_bytes >= READ_BYTES_MAX:
                break
        return page.close(walk)

    def _walk(self, replica: LocalReplica, request: Browse) -> Walk:
        if isinstance(replica, QueueReplica):
            return QueueWalk(replica.queue_machine, (request.place.index, request.place.offset))
        assert isinstance(replica, StreamReplica)
        since_ms = (
            self._messenger.host.wall_time_ms() - request.age_ms if request.HasField("age_ms") else request.time_ms
        )
        return StreamWalk(replica.stream_machine, request.place.offset, since_ms)


def fetched(messenger: Messenger, replica: LocalReplica, index: int) -> Future[None]:
    """Always takes a turn, so that other work gets in between steps."""
    future: Future[None] = messenger.loop.create_future()
    replica.group.log.warm(index, partial(resolve, future, None))
    return future


class _Page:
    def __init__(self, request: Browse) -> None:
        self._request = request
        self._states = set(request.states)
        self._listed: list[Listed] = []
        self._messages = MessageBatch()
        self._examined = 0

    def offer(self, met: Met) -> bool:
        """Says whether the page is finished."""
        self._examined += 1
        if (not self._states or met.state in self._states) and selects(self._request.selection, met):
            self._add(met)
        return (
            len(self._listed) >= self._request.count
            or self._messages.size >= PAGE_BYTES_MAX
            or self._examined >= EXAMINED_MAX
        )

    def _add(self, met: Met) -> None:
        route, properties, body = as_amqp091(*met.batch.message(met.offset))  # Its sections could not be cut.
        self._messages.append(route, properties, body[: self._request.body_bytes])
        self._listed.append(listed_as(met, len(body)))

    def close(self, walk: Walk) -> list[bytes]:
        place = Place(index=walk.place[0], offset=walk.place[1])
        page = Page(messages=self._listed, next=place, is_last=walk.is_over, examined=self._examined)
        return [page.SerializeToString(), *self._messages.parts]


def listed_as(met: Met, body_bytes: int = 0) -> Listed:
    return Listed(
        place=Place(index=met.place[0], offset=met.place[1]),
        state=met.state,
        arrived_ms=met.batch.time_ms,
        due_ms=met.batch.deadlines_of((met.offset,), None)[0] if met.state == Listed.DELAYED else met.due_ms,
        acquired=met.run.acquired,
        failed=met.run.failed,
        body_bytes=body_bytes,
    )
