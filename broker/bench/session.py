"""One run of a scenario: where it connects, what it has declared, and what it has counted."""

import asyncio
import secrets
import time
from array import array
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Final

from leveret.broker.message.tables import Table
from leveret.broker.protocols.amqp091.client import BrokerError, Channel, Connection, Made, connect
from leveret.broker.protocols.amqp091.codec import methods as m

SAMPLES_MAX: Final = 2_000_000
PARALLEL_CHANNELS: Final = 100
PERCENTILES: Final = {"p50": 0.5, "p99": 0.99, "p99.9": 0.999}


class Latencies:
    def __init__(self) -> None:
        self._nanoseconds = array("q")

    def add(self, samples: Sequence[int]) -> None:
        self._nanoseconds.extend(samples)
        if len(self._nanoseconds) > SAMPLES_MAX:
            self._nanoseconds = self._nanoseconds[::2]

    def percentiles_ms(self) -> dict[str, float]:
        ordered = sorted(self._nanoseconds)
        if not ordered:
            return {}
        return {name: round(ordered[int(share * (len(ordered) - 1))] / 1e6, 3) for name, share in PERCENTILES.items()}


@dataclass
class Tally:
    done: int = 0  # What the rate counts.
    published: int = 0
    confirmed: int = 0
    refused: int = 0
    lost: int = 0
    duplicated: int = 0
    reordered: int = 0
    altered: int = 0
    began: float | None = None
    ended: float | None = None
    latency: Latencies = field(default_factory=Latencies)
    confirm_latency: Latencies = field(default_factory=Latencies)

    @property
    def seconds(self) -> float:
        return 0 if self.began is None else (self.ended or time.perf_counter()) - self.began

    @property
    def faults(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in ("refused", "lost", "duplicated", "reordered", "altered")}


class Writes:
    """One publisher's, until they are settled."""

    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._open: deque[tuple[int, int, int]] = deque()

    def add(self, sent_after: int, count: int, sent_at: int) -> None:
        self._tally.published += count
        self._open.append((sent_after, count, sent_at))

    def settled(self, count: int) -> None:
        """That many of its first messages are."""
        while self._open and self._open[0][0] <= count:
            _, written, sent_at = self._open.popleft()
            self._tally.confirm_latency.add([time.perf_counter_ns() - sent_at] * written)


class OtherConnection(Connection):
    """For a protocol other than AMQP 0-9-1."""

    async def unless_ended(self, awaited: asyncio.Future[None]) -> None:
        either: list[asyncio.Future[Any]] = [awaited, self.ended]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if self.ended.done():
            raise BrokerError(self.ended.result())


class Session:
    def __init__(self, urls: Sequence[str], seconds: float, ca_file: str | None = None) -> None:
        self.seconds = seconds
        self.tally = Tally()
        self.prefix = f"bench-{secrets.token_hex(4)}"  # So that it touches nothing else on the broker.
        self.connections: list[Connection] = []
        self.server_properties: dict[str, object] = {}
        self._urls = urls
        self._ca_file = ca_file
        self._cleanup: list[m.Method] = []

    async def dial(self, node: int = 0) -> Connection:
        connection = await connect(self._urls[node % len(self._urls)], self._ca_file)
        self.server_properties = connection.server_properties
        return connection

    async def dial_with(self, other: Callable[[str, str | None], Awaitable[Made]], node: int = 0) -> Made:
        """A connection in another protocol, which lasts as long as the session."""
        connection = await other(self._urls[node % len(self._urls)], self._ca_file)
        self.connections.append(connection)
        return connection

    async def channel(self, node: int = 0) -> Channel:
        """On a new connection, which lasts as long as the session."""
        self.connections.append(await self.dial(node))
        return await self.connections[-1].channel()

    async def declare_queue(self, channel: Channel, suffix: str, arguments: Table) -> str:
        name = f"{self.prefix}.{suffix}"
        self._cleanup.append(m.QueueDelete(name))
        await channel.request(m.QueueDeclare(name, durable=True, arguments=arguments))
        return name

    async def declare_exchange(self, channel: Channel, type: str, arguments: Table) -> str:
        self._cleanup.append(m.ExchangeDelete(self.prefix))
        await channel.request(m.ExchangeDeclare(self.prefix, type, durable=True, arguments=arguments))
        return self.prefix

    async def in_parallel(self, methods: Iterator[m.Method]) -> None:
        """Over many channels, since each takes its methods one at a time."""

        async def work(channel: Channel) -> None:
            for method in methods:
                await channel.request(method)

        connection = await self.dial()
        channels = [await connection.channel() for _ in range(PARALLEL_CHANNELS)]
        await asyncio.gather(*map(work, channels))
        await connection.close()

    def start_clock(self) -> None:
        self.tally.began = time.perf_counter()

    def stop_clock(self) -> None:
        self.tally.ended = time.perf_counter()

    @property
    def has_time(self) -> bool:
        return self.tally.seconds < self.seconds

    def check_connections(self) -> None:
        for connection in self.connections:
            if connection.ended.done():
                raise BrokerError(connection.ended.result())

    async def close(self) -> None:
        with suppress(BrokerError):
            await asyncio.gather(*(connection.close() for connection in self.connections))
        if self._cleanup:
            await self.in_parallel(reversed(self._cleanup))
