"""A backup under load, with its node killed halfway, and its restore into a new cluster."""

import asyncio
import json
import os
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Final, NamedTuple

import click
import psutil
import uvloop
from xxhash import xxh3_128

from benchmarks.footprint import heap_mib, seconds_until
from leveret.broker.bench.flow import Flow, fill
from leveret.broker.bench.session import Session
from leveret.broker.protocols.amqp091.client import Message
from leveret.broker.protocols.amqp091.codec import methods as m
from leveret.broker.protocols.amqp091.codec.writer import ack_frame
from leveret.testing.cluster import PROGRAM, Cluster, Node

SAMPLE_SECONDS: Final = 0.02
LOAD_RATE: Final = 2000


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float  # Of the command and all nodes.
    command_heap_mib: int
    node_heap_mib: int

    def per(self, megabytes: float) -> dict[str, float]:
        return {
            "mb_per_s": round(megabytes / self.seconds, 1),
            "cpu_ms_per_mb": round(1000 * self.cpu_seconds / megabytes, 2),
            "peak_heap_mib_of_command": self.command_heap_mib,
            "peak_heap_mib_of_node": self.node_heap_mib,
        }


async def measure(cluster: Cluster, node: Node, *arguments: str, meanwhile: Callable[[], None] = lambda: None) -> Cost:
    """Of one command, from its start to its end."""
    nodes = [psutil.Process(each.process.pid) for each in cluster.nodes if each.process and each.is_running]
    before, cpu, heaps = {each.pid: sum(each.cpu_times()[:2]) for each in nodes}, dict[int, float](), dict[int, int]()
    began = time.perf_counter()
    command = psutil.Popen([*PROGRAM, *arguments, "--url", node.http_url], stdout=2)
    while command.poll() is None:
        for each in (command, *nodes):
            with suppress(psutil.Error, OSError, IndexError):  # It has just ended.
                cpu[each.pid] = sum(each.cpu_times()[:2]) - before.get(each.pid, 0)
                heaps[each.pid] = max(heaps.get(each.pid, 0), heap_mib(each.pid))
        meanwhile()
        await asyncio.sleep(SAMPLE_SECONDS)
    assert command.returncode == 0, f"leveret {arguments[0]} failed"
    return Cost(time.perf_counter() - began, sum(cpu.values()), heaps.pop(command.pid), max(heaps.values()))


async def digest(node: Node, queue: str, count: int) -> str:
    """Consumes the queue, which must hold just so many messages."""
    session, hashed, left = Session([node.url], 5), xxh3_128(), count
    channel = await session.channel()

    def received(messages: list[Message]) -> None:
        nonlocal left
        left -= len(messages)
        for message in messages:
            hashed.update(b"".join(part for part in message if isinstance(part, bytes)))
        channel.connection.write(ack_frame(channel.number, messages[-1][0], True))

    assert (await channel.call(m.QueueDeclare(queue, passive=True), m.QueueDeclareOk)).message_count == count
    channel.on_messages = received
    await channel.request(m.BasicQos(0, 1000))
    await channel.request(m.BasicConsume(queue, ""))
    await seconds_until(lambda: left <= 0)
    return hashed.hexdigest()


async def run(root: Path, count: int, size: int) -> dict[str, object]:
    file = root / "backups" / "cluster.backup"
    for folder in (file.parent, root / "old", root / "new"):
        folder.mkdir()
    with Cluster(root / "old") as cluster:
        doomed, spare = cluster[0], cluster[1]
        queue = await fill(Session([doomed.url], 5), Flow(size=size, consumers=0, messages=count))
        quiet = await measure(cluster, doomed, "backup", str(file))
        file.unlink()

        def kill_halfway() -> None:
            if doomed.is_running and sum(map(os.path.getsize, file.parent.iterdir())) > count * size / 2:
                doomed.kill()

        traffic = Session([node.url for node in cluster.nodes[1:]], 3 * quiet.seconds + 3)
        load = asyncio.ensure_future(Flow(rate=LOAD_RATE).run(traffic))
        await seconds_until(lambda: traffic.tally.done > 0)
        arguments = "backup", str(file), "--fallback-url", spare.http_url
        loaded = await measure(cluster, doomed, *arguments, meanwhile=kill_halfway)
        assert not (doomed.is_running or load.done()), "the kill or the load missed the backup"
        await load
        assert not any(traffic.tally.faults.values()), traffic.tally.faults
        expected = await digest(spare, queue, count)
    with Cluster(root / "new") as cluster:
        restored = await measure(cluster, cluster[0], "restore", str(file))
        assert await digest(cluster[1], queue, count) == expected, "the restored messages differ"
    megabytes = file.stat().st_size / 1e6
    costs = {"backup": quiet, "backup_under_load_with_a_kill": loaded, "restore": restored}
    return {"messages": count, "file_mb": round(megabytes)} | {
        name: cost.per(megabytes) for name, cost in costs.items()
    }


@click.command()
@click.option("--messages", default=1_000_000, show_default=True)
@click.option("--size", default=1000, show_default=True, help="Of a body, in bytes.")
def main(messages: int, size: int) -> None:
    """Fails unless the new cluster delivers the same bytes in the same order as the old one."""
    with tempfile.TemporaryDirectory() as root:
        click.echo(json.dumps(uvloop.run(run(Path(root), messages, size)), indent=2))


if __name__ == "__main__":
    main()
