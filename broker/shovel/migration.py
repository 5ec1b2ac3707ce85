"""Moves the backlogs of a vhost from another broker or to one, a few queues at a time."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, Final

from leveret.broker.catalog.shovels import Migration, QueueKind, local_uri
from leveret.broker.client.delivery_counts import DELIVERY_COUNT
from leveret.broker.message.batch import MessageBatch
from leveret.broker.message.properties import encode_route, header_value, with_headers
from leveret.broker.message.tables import to_bytes
from leveret.broker.protocols.amqp091.codec import methods as m
from leveret.broker.session.session import Sessions
from leveret.broker.shovel import streams
from leveret.broker.shovel.endpoint import Endpoint, LinkError, NotFoundError
from leveret.broker.shovel.link import POLL_SECONDS, REFUSING, Link
from leveret.broker.shovel.local import LocalEndpoint
from leveret.broker.shovel.pump import Pump
from leveret.broker.shovel.shovel import rerouting

LANES: Final = 8
PREFETCH: Final = 500  # For each lane. At most so many of a queue's messages arrive twice if the node dies.
ROUNDS_MAX: Final = 3  # Unless it follows. Dead letters may enter a queue that was emptied earlier.
REFUSED_SECONDS_MAX: Final = 3.0
FAILURES_MAX: Final = 3  # In a row. Before 4.3, RabbitMQ may count each try against a message's delivery limit.
RETRY_SECONDS: Final = 10.0  # For a queue with a problem, while it follows.
TAKEOVER_SECONDS: Final = 30.0  # By then a source has taken back what a lost node's lanes held.
ACQUIRED_COUNT: Final = "x-acquired-count"


@dataclass(slots=True)
class Job:
    name: str
    kind: QueueKind
    moved: int = 0
    left: int | None = None  # At the source, when that was last looked at.
    problem: str | None = None
    failures: int = 0
    is_due: bool = False  # It waits for a lane, or has one.
    retry_at: float = 0
    offset: int | None = None  # Where a stream's source is to be read on.
    is_in_doubt: bool = True  # Whether a failure, or an earlier run, may have copied beyond that.


class MigrationLinks:
    def __init__(self, sessions: Sessions, vhost: str, migration: Migration) -> None:
        self._loop = sessions.node.loop
        self._follows = migration.follow
        self._jobs = [Job(name, kind) for name, kind in migration.queues.items()]
        self._due: asyncio.Queue[Job] = asyncio.Queue()
        uris = (migration.uri, local_uri(vhost))[:: 1 if migration.direction == "from" else -1]
        title = f"Migration of vhost {vhost}"
        self._lanes = [Lane(sessions, title, uris, self._due) for _ in self._jobs[:LANES]]
        self._is_finished = False

    @property
    def _moved(self) -> int:
        return sum(lane.forwarded for lane in self._lanes)

    def status(self) -> dict[str, Any]:
        for lane in self._lanes:
            lane.note_progress()
        reasons = [status["reason"] for lane in self._lanes if "reason" in (status := lane.status())]
        return {
            "state": "running",
            "finished": self._is_finished,
            "reason": reasons[0] if reasons else None,
            "moved": self._moved,
            "queues": [
                {field: getattr(job, field) for field in ("name", "kind", "moved", "left", "problem", "offset")}
                for job in self._jobs
            ],
        }

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            lanes = [group.create_task(lane.run()) for lane in self._lanes]
            while self._follows:
                self._begin_round()
                await asyncio.sleep(2 * POLL_SECONDS)
            for _ in range(ROUNDS_MAX):
                before = self._moved
                self._begin_round()
                await self._due.join()
                if self._moved == before and not any(job.problem for job in self._jobs):
                    break
            for lane in lanes:
                lane.cancel()
        self._is_finished = True

    def _begin_round(self) -> None:
        for job in self._jobs:
            is_resting = self._follows and job.retry_at > self._loop.time()
            if not (job.is_due or is_resting or job.failures >= FAILURES_MAX):
                job.is_due = True
                self._due.put_nowait(job)

    async def discard(self) -> None:
        """It leaves nothing at its source."""


class Lane(Link):
    """Takes one queue after another, and moves what waits there."""

    def __init__(self, sessions: Sessions, title: str, uris: tuple[str, ...], due: asyncio.Queue[Job]) -> None:
        super().__init__(sessions, title, uris[0], uris[1], retry_seconds=1)
        self._due = due
        self._job: Job | None = None
        self._noted = 0
        self._began = self.node.loop.time()

    def note_progress(self) -> None:
        moved, self._noted = self.forwarded - self._noted, self.forwarded
        if job := self._job:
            job.moved += moved
            job.failures = 0 if moved else job.failures
            if job.left and job.kind != "stream":
                job.left = max(0, job.left - moved)

    def _release(self, problem: str | None) -> None:
        assert self._job is not None
        self.note_progress()
        job, self._job = self._job, None
        job.problem, job.is_due = problem, False
        job.failures = job.failures + 1 if problem else 0
        job.retry_at = self.node.loop.time() + RETRY_SECONDS if problem else 0
        self._due.task_done()

    def blame(self, reason: str) -> bool:
        if has_job := self._job is not None:
            self._release(reason)
        return has_job

    async def work(self, source: Endpoint, destination: Endpoint, pump: Pump) -> None:
        if source.cluster_id and (source.cluster_id, source.vhost) == (destination.cluster_id, destination.vhost):
            raise LinkError("its source and its destination are the same vhost")
        self.set_running()
        watching = asyncio.ensure_future(self._watch_refusals(destination, pump))
        try:
            while True:
                self._job = job = await self._due.get()
                await (self._copy if job.kind == "stream" else self._move)(job, source, destination, pump)
                self._release(None)
        finally:
            watching.cancel()

    async def _watch_refusals(self, destination: Endpoint, pump: Pump) -> None:
        """One full queue must not hold up those behind it."""
        await pump.until(lambda: pump.refused_at and self.node.loop.time() - pump.refused_at > REFUSED_SECONDS_MAX)
        destination.end(REFUSING)

    async def _counts(self, job: Job, source: Endpoint) -> m.QueueDeclareOk:
        with suppress(NotFoundError):
            counts = await source.counts(job.name)
            # The consumer may be a lost node's. What it holds comes first.
            while (
                counts.consumer_count and self.node.view.down and self.node.loop.time() < self._began + TAKEOVER_SECONDS
            ):
                await asyncio.sleep(POLL_SECONDS)
                counts = await source.counts(job.name)
            return counts
        return m.QueueDeclareOk(job.name, 0, 0)

    async def _move(self, job: Job, source: Endpoint, destination: Endpoint, pump: Pump) -> None:
        job.left = (await self._counts(job, source)).message_count
        if not job.left:
            return
        goal = pump.taken + job.left
        helper = await _aim(job.name, destination, pump)
        if job.kind == "auto-delete":  # The end of a consumer would delete it.
            while (taken := pump.taken) < goal and await source.get(job.name):
                await pump.until(lambda: pump.taken > taken and pump.has_room and pump.pending < PREFETCH)
        else:
            await source.consume(job.name, "migration", PREFETCH, {})
            before = pump.taken
            while not await pump.until(lambda: pump.taken >= goal, 2 * POLL_SECONDS):
                if pump.taken == before and not pump.pending:
                    counts = await source.counts(job.name)
                    if not counts.message_count or counts.consumer_count > 1:
                        break  # The rest has expired, or is another consumer's.
                before = pump.taken
            await source.cancel()
        await pump.until(lambda: not pump.pending)
        if helper:
            await destination.declare(m.ExchangeDelete(helper))
        self.note_progress()
        job.left = 0

    async def _copy(self, job: Job, source: Endpoint, destination: Endpoint, pump: Pump) -> None:
        start, job.is_in_doubt = None if job.is_in_doubt else job.offset, True
        end = await streams.end_of(source, job.name)
        if start is None:
            await self._counts(job, source)
            start = await streams.first_missing(source, destination, job.name, end)

        def note(offset: int) -> None:
            job.left = max(0, end - offset)

        if start < end:
            helper = await _aim(job.name, destination, pump)
            start = await streams.copy_stream(source, destination, pump, job.name, range(start, end), note)
            if helper:
                await destination.declare(m.ExchangeDelete(helper))
        job.offset, job.left, job.is_in_doubt = start, 0, False


async def _aim(queue: str, destination: Endpoint, pump: Pump) -> str | None:
    """Returns the exchange that it needed. Another broker lets a message keep its routing key only through one."""
    await destination.counts(queue)
    pump.mandatory, pump.transform = True, _as_published
    if isinstance(destination, LocalEndpoint):
        destination.only_queue = queue
        return None
    helper = f"leveret.migration.{sha256(to_bytes(queue)).hexdigest()[:16]}"
    await destination.declare(m.ExchangeDeclare(helper, "fanout", durable=True))
    await destination.declare(m.QueueBind(queue, helper, ""))
    direct, through_helper = encode_route("", queue), rerouting(helper, None)

    def transform(messages: MessageBatch) -> MessageBatch:
        pairs = zip(messages.all_routes(), messages.all_properties(), strict=True)
        # The default exchange would make a CC header's copies again.
        routes = [route if route == direct and b"CC" not in each else through_helper(route) for route, each in pairs]
        return _as_published(messages).with_routes(routes)

    pump.transform = transform
    return helper


def _as_published(messages: MessageBatch) -> MessageBatch:
    """Without the counts that the source adds to what it delivers again. A dead letter's are part of its history."""
    properties = messages.all_properties()
    if b"-count" not in b"".join(properties):
        return messages
    return messages.with_properties(
        [
            with_headers(
                each, {}, (ACQUIRED_COUNT,) if header_value(each, "x-death") else (ACQUIRED_COUNT, DELIVERY_COUNT)
            )
            for each in properties
        ]
    )
