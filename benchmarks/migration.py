"""A RabbitMQ with backlogs, a stream and a live publisher is migrated and back, while nodes are killed.

It also times a shovel on each broker. It needs RabbitMQ 4, and exits with 1 if anything is lost, altered or reordered.
"""

import asyncio
import json
import struct
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Final, NamedTuple

import click
import psutil
import requests
import uvloop

from benchmarks.rabbitmq import RabbitCluster
from leveret.broker.message.batch import MessageBatch
from leveret.broker.message.properties import (
    Properties,
    decode_properties,
    decode_route,
    encode_properties,
    encode_route,
)
from leveret.broker.message.tables import Table
from leveret.broker.protocols.amqp091.client import FRAME_MAX, BrokerError, Channel, connect
from leveret.broker.protocols.amqp091.codec import methods as m
from leveret.broker.protocols.amqp091.codec.writer import publish_frames
from leveret.testing.cluster import HOST, PROGRAM, Cluster, Port

EXCHANGE: Final = "amq.topic"
STREAM: Final = "events"
BATCH: Final = 1000
PATIENCE_SECONDS: Final = 60
DOWN_SECONDS: Final = 5
NUMBER: Final = struct.Struct(">Q")


class Broken(click.ClickException):
    pass


@contextmanager
def rabbitmq(root: Path, size: int) -> Iterator[tuple[RabbitCluster, str]]:
    """Also gives the URL of its HTTP API."""
    root.mkdir()
    cluster = RabbitCluster(root, size, ["rabbitmq_management", "rabbitmq_shovel_management"])
    ports = [Port() for _ in cluster.nodes]
    for node, port in zip(cluster.nodes, ports, strict=True):
        node.settings |= {"management.tcp.ip": HOST, "management.tcp.port": port.number}
    with cluster:
        yield cluster, f"http://{ports[0]}"


def call(method: str, url: str, target: str, body: Any = None) -> Any:
    response = requests.request(method, f"{url}/api/{target}", json=body, auth=("guest", "guest"), timeout=600)
    response.raise_for_status()
    return response.json() if response.content else None


class Publisher:
    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self._open: set[int] = set()
        self._sent = 0
        self._answered = asyncio.Event()
        channel.on_confirm = self._confirmed
        channel.connection.ended.add_done_callback(lambda _: self._answered.set())

    @classmethod
    async def open(cls, url: str) -> "Publisher":
        channel = await (await connect(url)).channel()
        await channel.request(m.ConfirmSelect())
        return cls(channel)

    def _confirmed(self, tag: int, multiple: bool, is_ack: bool) -> None:
        if not is_ack:
            self.channel.connection.abort("a message was refused")
        elif multiple:
            self._open = {each for each in self._open if each > tag}
        else:
            self._open.discard(tag)
        if not self._open:
            self._answered.set()

    async def publish(self, messages: MessageBatch) -> None:
        self._open = set(range(self._sent + 1, self._sent + 1 + messages.count))
        self._sent += messages.count
        self._answered.clear()
        if not self.channel.connection.ended.done():
            self.channel.connection.write(publish_frames(self.channel.number, FRAME_MAX, False, messages))
            await self._answered.wait()
        if self._open:
            raise BrokerError(self.channel.connection.ended.result())


class Shop:
    """Each queue's messages are numbered from zero, and all that a message holds follows from its queue and number."""

    def __init__(self, queues: int, size: int) -> None:
        self.queues = [f"orders-{number}" for number in range(queues)]
        self.confirmed: Counter[str] = Counter()
        self._padding = bytes(size - NUMBER.size)

    def definitions(self) -> dict[str, object]:
        types = {name: ("quorum", "classic")[place % 2] for place, name in enumerate(self.queues)} | {STREAM: "stream"}
        common = {"vhost": "/", "durable": True, "auto_delete": False}
        binding = {"vhost": "/", "source": EXCHANGE, "destination_type": "queue", "arguments": {}}
        return {
            "queues": [common | {"name": name, "arguments": {"x-queue-type": kind}} for name, kind in types.items()],
            "bindings": [binding | {"destination": name, "routing_key": f"{name}.*"} for name in types],
        }

    def message(self, queue: str, number: int) -> tuple[str, Properties, bytes]:
        properties = Properties(headers={"n": str(number)}, delivery_mode=2, message_id=queue, user_id="guest")
        return f"{queue}.{number // 100}", properties, NUMBER.pack(number) + self._padding

    async def publish(self, publisher: Publisher, counts: dict[str, int]) -> None:
        batch = MessageBatch()
        for queue, count in counts.items():
            for number in range(self.confirmed[queue], self.confirmed[queue] + count):
                key, properties, body = self.message(queue, number)
                batch.append(encode_route(EXCHANGE, key), encode_properties(properties), body)
        await publisher.publish(batch)
        self.confirmed.update(counts)

    async def fill(self, url: str, counts: dict[str, int]) -> None:
        async def fill_some() -> None:
            publisher = await Publisher.open(url)
            while counts:
                queue, count = counts.popitem()
                for done in range(0, count, BATCH):
                    await self.publish(publisher, {queue: min(BATCH, count - done)})
            await publisher.channel.connection.close()

        await asyncio.gather(*(fill_some() for _ in range(4)))

    async def trade(self, urls: list[str], rate: int, is_over: asyncio.Event) -> None:
        """Publishes to one queue after another and to the stream, through any node. What was in doubt goes again."""
        turn = 0
        while True:
            with suppress(BrokerError):
                publisher = await Publisher.open(urls[turn % len(urls)])
                while True:
                    await self.publish(publisher, {self.queues[turn % len(self.queues)]: rate // 10, STREAM: 1})
                    turn += 1
                    if is_over.is_set():
                        return await publisher.channel.connection.close()
                    await asyncio.sleep(0.1)
            urls = urls[1:] + urls[:1]
            await asyncio.sleep(0.1)

    async def read(self, url: str, queue: str, keeps_exchange: bool) -> tuple[list[int], list[int]]:
        """Checks and takes all of a queue. Gives the numbers that came, and a stream's offsets."""
        numbers: list[int] = []
        offsets: list[int] = []
        inbox: asyncio.Queue[tuple[int, MessageBatch]] = asyncio.Queue()
        channel = await (await connect(url)).channel()
        channel.on_batch = lambda *delivery: inbox.put_nowait(delivery)
        await channel.request(m.BasicQos(0, BATCH))
        arguments: Table = {"x-stream-offset": "first"} if queue == STREAM else {}
        await channel.request(m.BasicConsume(queue, "", arguments=arguments))
        following = 0
        while following < self.confirmed[queue]:
            try:
                first_tag, messages = await asyncio.wait_for(inbox.get(), PATIENCE_SECONDS)
            except TimeoutError:
                raise Broken(f"{queue} ends after {following} of {self.confirmed[queue]} messages") from None
            for route, encoded, body in messages.messages():
                (number,), (exchange, key), found = (
                    NUMBER.unpack_from(body),
                    decode_route(route),
                    decode_properties(encoded),
                )
                if isinstance(offset := (found.headers or {}).pop("x-stream-offset", None), int):
                    offsets.append(offset)
                if (key, found, body) != self.message(queue, number) or (keeps_exchange and exchange != EXCHANGE):
                    raise Broken(f"message {number} of {queue} was altered: {exchange} {key} {found}")
                if number > following:
                    raise Broken(f"message {following} of {queue} is lost or late: {number} came in its place")
                numbers.append(number)
                following += number == following
            channel.send(m.BasicAck(first_tag + messages.count - 1, multiple=True))
        await channel.connection.close()
        return numbers, offsets


async def migrate(cluster: Cluster, shop: Shop, arguments: list[str], sources: list[str], rate: int) -> None:
    """Kills the node that runs the migration once a third has moved. The publisher leaves when all has caught up."""

    async def status_when(condition: Callable[[dict[str, Any]], object]) -> dict[str, Any]:
        while process.returncode is None:
            asked = next(node for node in cluster.nodes if node.is_running)
            with suppress(requests.RequestException):
                for status in await asyncio.to_thread(call, "GET", asked.http_url, "migrations"):
                    if condition(status):
                        return dict(status)
            await asyncio.sleep(0.1)
        raise Broken("the command ended early")

    is_over, began = asyncio.Event(), time.monotonic()
    trading = asyncio.create_task(shop.trade(sources, rate, is_over))
    click.echo(f"$ leveret migrate {' '.join(arguments)} --follow --yes")
    command = [*PROGRAM, "migrate", *arguments, "--follow", "--yes", "--json", "--url", cluster[0].http_url]
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    output = asyncio.create_task(process.communicate())
    try:
        status = await status_when(lambda status: 3 * status["moved"] > status["expected"])
        victim = next(node for node in cluster.nodes if node.name == status["node"])
        victim.kill()
        click.echo(f"Killed {victim.name} after {status['moved']:,} of {status['expected']:,} messages")
        await asyncio.sleep(DOWN_SECONDS)
        await asyncio.to_thread(victim.start)
        await status_when(lambda status: status["queues_done"] >= status["queues_total"] - 1)
        seconds = time.monotonic() - began
        is_over.set()
        await trading
        result = json.loads((await output)[0] or "{}")
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    if process.returncode:
        raise Broken(f"the command failed: {[row for row in result.get('queues', []) if row['verdict'] != 'verified']}")
    verdicts = dict(Counter(row["verdict"] for row in result["queues"]))
    click.echo(f"Caught up {seconds:.0f} s after the command began. {result['arrived']:,} arrived: {verdicts}")


async def round_trip(
    cluster: Cluster, rabbit: RabbitCluster, url: str, shop: Shop, counts: dict[str, int], rate: int
) -> None:
    call("POST", url, "definitions", shop.definitions())
    await shop.fill(rabbit[0].url, counts)
    await migrate(cluster, shop, ["--from", url], [rabbit[0].url], rate)
    original = await shop.read(rabbit[0].url, STREAM, keeps_exchange=True)
    if await shop.read(cluster[0].url, STREAM, keeps_exchange=True) != original:
        raise Broken("the stream's offsets differ")
    for queue in shop.queues[:: max(1, len(shop.queues) // 20)]:
        (first,) = call("GET", cluster[0].http_url, f"queues/%2F/{queue}/messages?count=1")["items"]
        if (first["exchange"], first["routing_key"]) != (EXCHANGE, f"{queue}.0"):
            raise Broken(f"the first message of {queue} was altered: {first}")
    await migrate(cluster, shop, ["--to", url], [node.url for node in cluster.nodes], rate)
    read = [len((await shop.read(rabbit[0].url, queue, keeps_exchange=False))[0]) for queue in (*shop.queues, STREAM)]
    total = shop.confirmed.total()
    click.echo(f"All {total:,} confirmed messages are back, in order and unaltered. {sum(read) - total:,} came twice.")


class Broker(NamedTuple):
    amqp_url: str
    http_url: str
    pids: list[int]

    def cpu_seconds(self) -> float:
        processes = [psutil.Process(pid) for pid in self.pids]
        processes += [child for process in processes for child in process.children(recursive=True)]
        return sum(sum(process.cpu_times()[:2]) for process in processes)


async def time_shovel(broker: Broker, kind: str, protocol: str, count: int) -> tuple[float, float]:
    """Between two of its queues: the rate from the first arrival to the last, and the CPU seconds for a message."""
    amqp_url, url, _ = broker
    publisher = await Publisher.open(amqp_url)
    channel = publisher.channel
    for queue in "from", "to":
        await channel.request(m.QueueDeclare(queue, durable=True, arguments={"x-queue-type": kind}))
    message = encode_route("", "from"), encode_properties(Properties(delivery_mode=2)), bytes(1000)
    for done in range(0, count, BATCH):
        await publisher.publish(MessageBatch(message * min(BATCH, count - done)))
    ends = {"src-uri": "amqp://", "src-queue": "from", "dest-uri": "amqp://", "dest-queue": "to"}
    call(
        "PUT",
        url,
        "parameters/shovel/%2F/timed",
        {"value": ends | {"src-protocol": protocol, "dest-protocol": protocol}},
    )
    samples: list[tuple[float, int]] = []
    cpu_before = broker.cpu_seconds()
    while not samples or samples[-1][1] < count:
        if arrived := (await channel.call(m.QueueDeclare("to", passive=True), m.QueueDeclareOk)).message_count:
            samples.append((time.monotonic(), arrived))
        await asyncio.sleep(0.02)
    cpu_seconds = broker.cpu_seconds() - cpu_before
    call("DELETE", url, "parameters/shovel/%2F/timed")
    for queue in "from", "to":
        await channel.request(m.QueueDelete(queue))
    await channel.connection.close()
    if len(samples) < 2:
        raise Broken("that was too quick to time: raise --shovelled")
    return (samples[-1][1] - samples[0][1]) / (samples[-1][0] - samples[0][0]), cpu_seconds / count


async def compare_shovels(cluster: Cluster, rabbit: RabbitCluster, url: str, count: int) -> None:
    own = Broker(cluster[0].url, cluster[0].http_url, [node.process.pid for node in cluster.nodes if node.process])
    theirs = Broker(rabbit[0].url, url, [node.pid for node in rabbit.nodes])
    for kind in "quorum", "classic":
        rates = []
        for name, broker, protocol in (
            ("Leveret", own, "amqp091"),
            ("RabbitMQ", theirs, "amqp091"),
            ("RabbitMQ", theirs, "local"),
        ):
            rate, cpu_seconds = await time_shovel(broker, kind, protocol, count)
            rates.append(rate)
            click.echo(f"{name}, {kind} queues, {protocol}: {rate:,.0f} msg/s, {cpu_seconds * 1e6:.1f} µs of CPU each")
        click.echo(f"Leveret's shovel is {rates[0] / max(rates[1:]):.1f}x the better of RabbitMQ's")


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--queues", default=1000, help="Half are quorum queues, and half classic. 0 leaves out the migration.")
@click.option("--messages", default=1_000_000, help="Waiting in those.")
@click.option("--stream-messages", default=100_000)
@click.option("--size", default=200, type=click.IntRange(NUMBER.size), help="Of a migrated body.")
@click.option("--rate", default=500, type=click.IntRange(10), help="Messages a second of the live publisher, at most.")
@click.option("--shovelled", default=300_000, help="Messages of 1,000 bytes for each shovel. 0 leaves that out.")
@click.option("--rabbitmq-nodes", default=3, help="Leveret has three.")
def main(
    queues: int, messages: int, stream_messages: int, size: int, rate: int, shovelled: int, rabbitmq_nodes: int
) -> None:
    with (
        TemporaryDirectory() as root,
        rabbitmq(Path(root, "rabbitmq"), rabbitmq_nodes) as (rabbit, url),
        Cluster(Path(root)) as cluster,
    ):
        if shovelled:
            uvloop.run(compare_shovels(cluster, rabbit, url, shovelled))
        if queues:
            shop = Shop(queues, size)
            counts = dict.fromkeys(shop.queues, messages // queues) | {STREAM: stream_messages}
            uvloop.run(round_trip(cluster, rabbit, url, shop, counts, rate))


if __name__ == "__main__":
    main()
