"""Times what `leveret bench` does not reach, beside RabbitMQ: TLS, client libraries, HTTP and the command line."""

import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Final, NamedTuple

import aio_pika
import click
import pika
import trustme
import urllib3
import uvloop

from benchmarks.rabbitmq import NotInstalled, RabbitCluster, find_program
from leveret.broker.bench.runner import measure
from leveret.testing.cluster import HOST, Cluster, Port

BODY: Final = bytes(1000)
QUORUM: Final[dict[str, Any]] = {"x-queue-type": "quorum"}
LIBRARY_MESSAGES: Final = 3000
TLS_SECONDS: Final = 3
REPEATS: Final = 5  # Each figure but the import and the TLS run is the median of this many.


class Broker(NamedTuple):
    """The first node of three."""

    url: str
    http_url: str
    status_command: Sequence[str]
    list_command: Sequence[str]
    env: Mapping[str, str]


@contextmanager
def leveret(root: Path, amqps: Port, pem: Path) -> Iterator[Broker]:
    cluster, command = Cluster(root), [sys.executable, "-m", "leveret.broker"]
    cluster[0].options += [f"--amqps={amqps}", f"--tls-cert={pem}"]
    with cluster:
        env = {**os.environ, "LEVERET_URL": cluster[0].http_url}
        yield Broker(cluster[0].url, cluster[0].http_url, [*command, "status"], [*command, "queues", "list"], env)


@contextmanager
def rabbitmq(root: Path, amqps: Port, pem: Path) -> Iterator[Broker]:
    cluster = RabbitCluster(root, plugins=["rabbitmq_management"])
    ports = [Port() for _ in cluster.nodes]
    for node, port in zip(cluster.nodes, ports, strict=True):
        node.settings |= {"management.tcp.ip": HOST, "management.tcp.port": port.number}
    cluster[0].settings |= {"listeners.ssl.1": amqps, "ssl_options.certfile": pem, "ssl_options.keyfile": pem}
    command = [find_program("rabbitmqctl"), "-n", cluster[0].name]
    with cluster:
        commands = [*command, "cluster_status"], [*command, "list_queues"]
        yield Broker(cluster[0].url, f"http://{ports[0]}", *commands, cluster.env)


def seconds_for(action: Callable[[], object], repeats: int = 1) -> float:
    samples = []
    for _ in range(repeats):
        began = time.perf_counter()
        action()
        samples.append(time.perf_counter() - began)
    return statistics.median(samples)


def through_pika(url: str) -> None:
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        channel = connection.channel()
        channel.queue_declare("pika", durable=True, arguments=QUORUM)
        channel.confirm_delivery()
        for _ in range(LIBRARY_MESSAGES):
            channel.basic_publish("", "pika", BODY, pika.BasicProperties(delivery_mode=2))
        channel.basic_qos(prefetch_count=100)
        for _, (delivery, _, _) in zip(range(LIBRARY_MESSAGES), channel.consume("pika"), strict=False):
            assert delivery and delivery.delivery_tag
            channel.basic_ack(delivery.delivery_tag)


async def through_aio_pika(url: str) -> None:
    async def publish(count: int) -> None:
        for _ in range(count):
            message = aio_pika.Message(BODY, delivery_mode=aio_pika.DeliveryMode.PERSISTENT)
            await channel.default_exchange.publish(message, queue.name)

    async def consume() -> None:
        async with queue.iterator() as messages:
            for _ in range(LIBRARY_MESSAGES):
                await (await anext(messages)).ack()

    async with await aio_pika.connect(url) as connection:
        channel = await connection.channel()
        await channel.set_qos(prefetch_count=100)
        queue = await channel.declare_queue("aio-pika", durable=True, arguments=QUORUM)
        await asyncio.gather(consume(), *(publish(LIBRARY_MESSAGES // 100) for _ in range(100)))


def timings(broker: Broker, tls_url: str, ca_file: Path, queues: int) -> Iterator[tuple[str, float]]:
    """In seconds."""

    def request(method: str, path: str, body: object = None) -> None:
        headers = urllib3.make_headers(basic_auth="guest:guest")
        response = urllib3.request(method, f"{broker.http_url}/api/{path}", json=body, headers=headers, timeout=900)
        assert response.status < 300, response.data

    result = uvloop.run(measure("quorum", [tls_url], TLS_SECONDS, ca_file=str(ca_file)))
    assert not any(result["faults"].values()), result
    yield "`quorum` over TLS, for 100,000 messages", 100_000 / result["per_second"]
    awaited = seconds_for(partial(through_pika, broker.url), REPEATS)
    yield f"pika: {LIBRARY_MESSAGES:,} messages, each awaited", awaited
    in_tasks = seconds_for(lambda: uvloop.run(through_aio_pika(broker.url)), REPEATS)
    yield f"aio-pika: {LIBRARY_MESSAGES:,} messages from 100 tasks", in_tasks
    queue = {"vhost": "/", "durable": True, "auto_delete": False, "arguments": {}}
    definitions = {"queues": [queue | {"name": f"q{n}"} for n in range(queues)]}
    yield f"Import {queues:,} durable queues", seconds_for(partial(request, "POST", "definitions", definitions))
    for path in ("queues", "queues?page=1&page_size=100", "overview", "definitions"):
        yield f"Then `GET /api/{path}`", seconds_for(partial(request, "GET", path), REPEATS)
    run = partial(subprocess.run, env=broker.env, check=True, capture_output=True)
    yield "The cluster's status, on the command line", seconds_for(partial(run, broker.status_command), REPEATS)
    yield "Its queues, on the command line", seconds_for(partial(run, broker.list_command), REPEATS)


@click.command()
@click.option("--queues", default=5000, show_default=True, help="To import and list.")
def main(queues: int) -> None:
    authority, amqps, figures = trustme.CA(), Port(), dict[str, list[float]]()
    for start in (rabbitmq, leveret):
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder)
            authority.cert_pem.write_to_path(root / "ca.pem")
            authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(root / "node.pem")
            try:
                with start(root, amqps, root / "node.pem") as broker:
                    for what, seconds in timings(broker, f"amqps://{amqps}", root / "ca.pem", queues):
                        click.echo(f"{start.__name__}: {what}: {seconds:.3f} s", err=True)
                        figures.setdefault(what, []).append(seconds)
            except NotInstalled as error:
                raise click.ClickException(str(error)) from None
    click.echo("| What | RabbitMQ, s | Leveret, s | Ratio |\n|---|--:|--:|--:|")
    for what, (theirs, ours) in figures.items():
        click.echo(f"| {what} | {theirs:.3g} | {ours:.3g} | {theirs / ours:.1f}x |")


if __name__ == "__main__":
    main()
