"""The named scenarios. Unless one says otherwise: a quorum queue, 1 kB persistent messages, confirmed and acked."""

import random
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, Final, NamedTuple
from zlib import crc32

from leveret.broker.bench import operations
from leveret.broker.bench.amqp10 import Amqp10Flow
from leveret.broker.bench.flow import Flow, task_properties
from leveret.broker.bench.session import Session
from leveret.broker.bench.stream import StreamFlow
from leveret.broker.message.properties import Properties


class Scenario(NamedTuple):
    description: str
    work: Flow | Callable[[Session], Awaitable[None]]
    unit: str = "msg"
    rabbitmq_since: tuple[int, int] | None = (3, 9)  # The first release that can run it, with no plugin of others.


def _with(**fields: Callable[[int], Any]) -> Callable[[int], Properties]:
    return lambda variant: replace(task_properties(variant), **{name: value(variant) for name, value in fields.items()})


def _scatter(number: int) -> int:
    return crc32(b"%d" % number)


_SPREAD: Final = Flow(spread=True, publishers=6, consumers=6, window=200)
_STREAM: Final = Flow(type="stream", settle="multiple", consume_arguments={"x-stream-offset": "first"})
_UNORDERED: Final = Flow(ordered=False)

SCENARIOS: Final = {
    "quorum": Scenario("One publisher and one consumer, 1,000 in flight", Flow()),
    "remote": Scenario("The consumer on another node", Flow(spread=True)),
    "one-by-one": Scenario("One message in flight", Flow(window=1)),
    "latency": Scenario("A steady 5,000 a second", Flow(rate=5000)),
    "publishers": Scenario("200 publishers, one in flight each", Flow(publishers=200, window=1)),
    "channels": Scenario(
        "100 publishing channels on a connection", Flow(publishers=100, window=10, shares_connection=True)
    ),
    "workers": Scenario("20 consumers at prefetch 1", Flow(consumers=20, prefetch=1, window=200, messages=20_000)),
    "shuffled-acks": Scenario("Acks out of order", Flow(settle="shuffled")),
    "16b": Scenario("16-byte bodies", Flow(size=16)),
    "64kb": Scenario("64 kB bodies", Flow(size=64_000, window=100, prefetch=100)),
    "1mb": Scenario("1 MB bodies", Flow(size=1_000_000, window=10, prefetch=10)),
    "16mb": Scenario("16 MiB bodies", Flow(size=16 << 20, window=2, prefetch=2)),
    "500-queues": Scenario("500 queues, clients on all nodes", replace(_SPREAD, queues=500, prefetch=50)),
    "topic": Scenario(
        "A topic exchange to 12 queues", replace(_SPREAD, exchange="topic", variants=10_000, queues=12, prefetch=200)
    ),
    "fanout": Scenario("A fanout exchange to 10 queues", Flow(exchange="fanout", queues=10, consumers=10, window=200)),
    "headers": Scenario("A headers exchange to 3 queues", Flow(exchange="headers", queues=3, consumers=3)),
    "bindings": Scenario(
        "A topic exchange with 100,000 bindings", Flow(exchange="topic", variants=10_000, idle_bindings=100_000)
    ),
    "classic": Scenario("A classic queue", Flow(type="classic")),
    "transient": Scenario(
        "A classic queue, transient messages, no acks",
        Flow(type="classic", settle="never", properties=_with(delivery_mode=lambda _: 1)),
    ),
    "priorities": Scenario(
        "A classic queue with ten priorities",
        replace(
            _UNORDERED, type="classic", arguments={"x-max-priority": 9}, properties=_with(priority=lambda n: n % 10)
        ),
    ),
    "ttl": Scenario("Each message has its own TTL", Flow(properties=_with(expiration=lambda n: f"{600_000 + n}"))),
    "expiry": Scenario(
        "All expire into a dead-letter queue", Flow(arguments={"x-message-ttl": 100}, dead_letters=True)
    ),
    "dead-letter": Scenario("All are rejected into a dead-letter queue", Flow(settle="reject", dead_letters=True)),
    "requeue": Scenario("Each is requeued once", replace(_UNORDERED, settle="requeue")),
    "transactions": Scenario("Transactions of ten", Flow(transaction=10)),
    "drain": Scenario("Consuming a backlog of 100,000", Flow(backlog=True, messages=100_000)),
    "stream": Scenario("A stream, read at its tail", _STREAM),
    "stream-readers": Scenario("100 readers at the tail", replace(_STREAM, consumers=100, size=100, window=100)),
    "stream-replay": Scenario(
        "Three readers replay 100,000", replace(_STREAM, backlog=True, messages=100_000, consumers=3, spread=True)
    ),
    "stream-filter": Scenario(
        "A reader wants one message in ten",
        replace(
            _STREAM,
            properties=_with(headers=lambda n: {"x-stream-filter-value": f"shop-{n % 10}"}),
            consume_arguments={"x-stream-offset": "first", "x-stream-filter": "shop-0"},
            wanted=lambda n: n % 10 == 0,
        ),
        rabbitmq_since=(3, 13),
    ),
    "delays": Scenario(
        "Each is delayed by up to a second",
        replace(
            _UNORDERED, exchange="delayed", properties=_with(headers=lambda _: {"x-delay": random.randint(1, 1000)})
        ),
        rabbitmq_since=None,
    ),
    "deduplication": Scenario(
        "A deduplicating queue",
        Flow(arguments={"x-message-deduplication": True}, unique_ids=True),
        rabbitmq_since=None,
    ),
    "amqp10": Scenario("The same as quorum, over AMQP 1.0", Amqp10Flow(), rabbitmq_since=(4, 0)),
    "stream-protocol": Scenario("The stream protocol, 10,000 in flight", StreamFlow()),
    "stream-protocol-100b": Scenario("The same with 100-byte bodies", StreamFlow(size=100)),
    "stream-protocol-replay": Scenario(
        "One of its readers replays 500,000", StreamFlow(backlog=True, messages=500_000)
    ),
    "stream-seek": Scenario("Open a stream at a random offset", operations.stream_seek, "seek"),
    "order-key": Scenario(
        "Ordered by 10,000 keys that come at random, 20 consumers",
        replace(
            _UNORDERED,
            arguments={"x-order-key": "customer"},
            consumers=20,
            prefetch=100,
            variants=30_000,
            properties=_with(
                headers=lambda n: {"task": "billing.invoices.send", "customer": f"c{_scatter(n) % 10_000}"}
            ),
        ),
        rabbitmq_since=None,
    ),
    "get": Scenario("basic.get and ack", operations.getting("quorum")),
    "get-classic": Scenario("basic.get and ack, on a classic queue", operations.getting("classic")),
    "direct-reply": Scenario("Request and reply, one at a time", operations.direct_reply, "call"),
    "purge": Scenario("Purge 200,000 messages for each second asked", operations.purge),
    "connections": Scenario("Open and close a connection", operations.connection_churn, "connection"),
    "channel-churn": Scenario("Open and close a channel", operations.channel_churn, "channel"),
    "queue-churn": Scenario("Declare and delete an exclusive queue", operations.queue_churn, "queue"),
    "bind": Scenario("Add bindings one at a time", operations.binding, "binding"),
}
