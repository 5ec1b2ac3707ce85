"""How memory, disk and speed hold up at size, on three local nodes."""

import asyncio
import json
import os
import random
import resource
import signal
import tempfile
import time
from base64 import b64encode
from collections.abc import Callable, Coroutine
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any, Final

import aiohttp
import click
import uvloop

from benchmarks.footprint import disk_mib, footprint, seconds_until, watched
from leveret.broker.bench.flow import STAMP, ConfirmedTags, Flow, fill, task_properties
from leveret.broker.bench.operations import read_one
from leveret.broker.bench.scenarios import SCENARIOS
from leveret.broker.bench.session import Latencies, Session
from leveret.broker.message.properties import Properties, header_value
from leveret.broker.protocols.amqp091.client import Channel, Message
from leveret.broker.protocols.amqp091.codec import methods as m
from leveret.broker.protocols.amqp091.codec.writer import ack_frame
from leveret.testing.cluster import Cluster

Report = dict[str, object]
Case = Callable[[Cluster, float], Coroutine[Any, Any, Report]]
CASES: Final[dict[str, Case]] = {}
GUEST: Final = f"Basic {b64encode(b'guest:guest').decode()}"
QUORUM: Final[dict[str, Any]] = {"x-queue-type": "quorum"}


def case(function: Case) -> Case:
    CASES[function.__name__.replace("_", "-")] = function
    return function


def session_on(cluster: Cluster, seconds: float = 5) -> Session:
    return Session([node.url for node in cluster.nodes], seconds)


async def rate_of(flow: Flow, session: Session) -> int:
    await flow.run(session)
    assert not any(session.tally.faults.values()), session.tally.faults
    return round(session.tally.done / session.tally.seconds)


async def drain(channel: Channel, queue: str, count: int, **arguments: Any) -> int:
    """Returns the rate."""
    left, began = count, time.perf_counter()

    def received(messages: list[Message]) -> None:
        nonlocal left
        left -= len(messages)
        channel.connection.write(ack_frame(channel.number, messages[-1][0], True))

    channel.on_messages = received
    await channel.request(m.BasicQos(0, 1000))
    await channel.request(m.BasicConsume(queue, "", arguments=arguments))
    await seconds_until(lambda: left <= 0)
    return round(count / (time.perf_counter() - began))


async def restart_seconds(cluster: Cluster, queue: str) -> float:
    """From killing all nodes to the queue's first answer."""
    cluster.kill()
    began = time.perf_counter()
    await asyncio.to_thread(cluster.start)
    await (await session_on(cluster).channel()).request(m.QueueDeclare(queue, passive=True))
    return round(time.perf_counter() - began, 2)


async def _backlog(cluster: Cluster, count: int, flow: Flow) -> Report:
    """Fills one queue in ten equal steps."""
    first = session_on(cluster)
    rates, peak = [], 0
    for _ in range(10):
        session = session_on(cluster)
        session.prefix = first.prefix
        samples = await watched(cluster, replace(flow, consumers=0, messages=count // 10).run(session))
        rates.append(round(session.tally.done / session.tally.seconds))
        peak = max(peak, *(heap for heap, _ in samples))
    queue = f"{first.prefix}.q0"
    report: Report = {"messages": count, "fill_rate_by_tenth": rates, "peak_heap_mib": peak}
    report["disk_mib"] = footprint(cluster)[1]
    report["restart_s"] = await restart_seconds(cluster, queue)
    report["drain_rate"] = await drain(await first.channel(), queue, count)
    report["s_until_disk_is_back"] = await seconds_until(lambda: footprint(cluster)[1] < 320)
    return report | {"disk_mib_after": footprint(cluster)[1]}


@case
async def backlog(cluster: Cluster, scale: float) -> Report:
    """Ten million waiting messages of 100 bytes."""
    return await _backlog(cluster, int(10_000_000 * scale), Flow(size=100))


@case
async def single_backlog(cluster: Cluster, scale: float) -> Report:
    """The same, each published when the last is confirmed. That takes hours."""
    return await _backlog(cluster, int(10_000_000 * scale), Flow(size=100, window=1))


@case
async def mixed_backlog(cluster: Cluster, scale: float) -> Report:
    """The same, with ten priorities and TTLs of one to two hours."""

    def properties(variant: int) -> Properties:
        return replace(task_properties(variant), priority=variant % 10, expiration=f"{random.randint(3600, 7200)}000")

    return await _backlog(cluster, int(10_000_000 * scale), Flow(size=100, properties=properties))


def _keyed(key: Callable[[int], int], **fields: Any) -> Flow:
    """A message's key follows from its variant."""

    def properties(variant: int) -> Properties:
        return Properties(delivery_mode=2, headers={"customer": f"c{key(variant)}"})

    return Flow(size=100, arguments={"x-order-key": "customer"}, properties=properties, **fields)


@case
async def keyed_backlog(cluster: Cluster, scale: float) -> Report:
    """The same, ordered by 100,000 keys."""
    return await _backlog(cluster, int(10_000_000 * scale), _keyed(lambda variant: variant, variants=100_000))


@case
async def held_key(cluster: Cluster, scale: float) -> Report:
    """How soon a message of another key passes a million of one that is held."""
    session, count, waits = session_on(cluster), int(1_000_000 * scale), Latencies()
    queue = await fill(session, _keyed(lambda _: 0, consumers=0, messages=count))
    channel, arrivals = await session.channel(), asyncio.Queue[list[Message]]()
    channel.on_messages = arrivals.put_nowait
    await channel.request(m.BasicConsume(queue, ""))
    await arrivals.get()
    for other in range(100):
        began = time.perf_counter_ns()
        channel.publish("", queue, Properties(delivery_mode=2, headers={"customer": other}), b"other")
        assert [message[3] for message in await arrivals.get()] == [b"other"]
        waits.add([time.perf_counter_ns() - began])
    return {"messages": count, "wait_ms": waits.percentiles_ms(), "heap_mib": footprint(cluster)[0]}


@case
async def keyed_rate(cluster: Cluster, scale: float) -> Report:
    """The scenario `order-key`, in turns with the same work on a queue that is not ordered."""
    ordered = SCENARIOS["order-key"].work
    assert isinstance(ordered, Flow)
    flows, rates = {"ordered": ordered, "plain": replace(ordered, arguments={})}, dict[str, list[int]]()
    for name in [*flows] * 3:
        session = session_on(cluster, 5 * scale)
        rates.setdefault(name, []).append(await rate_of(flows[name], session))
        await session.close()
    return {**rates, "share": round(median(rates["ordered"]) / median(rates["plain"]), 2)}


@case
async def held(cluster: Cluster, scale: float) -> Report:
    """One message stays unacked while five million others pass through its queue."""
    holder, session = session_on(cluster), session_on(cluster)
    queue = await fill(holder, Flow(consumers=0, messages=1))
    await (await holder.channel()).call(m.BasicGet(queue), m.BasicGetOk)
    session.prefix = holder.prefix
    flow = Flow(messages=int(5_000_000 * scale), prefetch=4000)
    samples = await watched(cluster, rate_of(flow, session))
    return {"passed": session.tally.done, "heap_and_disk_mib_by_fifth": _peaks(samples, 5)}


def _peaks(samples: list[tuple[int, int]], parts: int) -> list[tuple[int, ...]]:
    stretches = [samples[len(samples) * n // parts : len(samples) * (n + 1) // parts] for n in range(parts)]
    return [tuple(map(max, zip(*stretch, strict=True))) for stretch in stretches if stretch]


async def _all_confirm(cluster: Cluster, node: int, queues: list[str], fault: Callable[[], object]) -> float:
    """The seconds from a fault until each queue has confirmed a message through that node."""
    channel = await session_on(cluster).channel(node)
    await channel.request(m.ConfirmSelect())
    confirmed = ConfirmedTags()

    def note(tag: int, multiple: bool, is_ack: bool) -> None:
        assert is_ack
        confirmed.add(tag, multiple)

    channel.on_confirm = note
    fault()
    for name in queues:
        channel.publish("", name, Properties(delivery_mode=2), b"after the fault")
    return await seconds_until(lambda: len(confirmed) == len(queues), patience=30)


@case
async def queues(cluster: Cluster, scale: float) -> Report:
    """Ten thousand quorum queues, all led by one node, which is killed. Then another is stopped, and then all."""
    names = [f"q{n}" for n in range(int(10_000 * scale))]
    began = time.perf_counter()
    await session_on(cluster).in_parallel(m.QueueDeclare(name, durable=True, arguments=QUORUM) for name in names)
    report: Report = {"queues": len(names), "declare_s": round(time.perf_counter() - began, 2)}
    await asyncio.sleep(3)
    report["heap_mib"] = footprint(cluster)[0]
    report["s_after_a_kill"] = await _all_confirm(cluster, 1, names, cluster[0].kill)
    await asyncio.to_thread(cluster.start)
    await asyncio.sleep(5)
    report["s_after_a_stop"] = await _all_confirm(cluster, 2, names, lambda: cluster[1].signal(signal.SIGTERM))
    report["heap_mib_after"] = footprint(cluster)[0]
    restart = await restart_seconds(cluster, names[0])
    return report | {"s_after_killing_all": round(restart + await _all_confirm(cluster, 0, names, lambda: None), 2)}


@case
async def connections(cluster: Cluster, scale: float) -> Report:
    """Ten thousand idle connections to one node, each with a channel, beside a busy pair."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    alone = await rate_of(Flow(), session_on(cluster))
    idle, began = session_on(cluster), time.perf_counter()
    for _ in range(int(100 * scale)):
        await asyncio.gather(*(idle.channel() for _ in range(100)))
    report: Report = {"connections": len(idle.connections), "open_s": round(time.perf_counter() - began, 2)}
    report |= {"rate_alone": alone, "rate_beside_them": await rate_of(Flow(), session_on(cluster))}
    idle.check_connections()
    return report | {"heap_mib": footprint(cluster)[0]}


@case
async def polling(cluster: Cluster, scale: float) -> Report:
    """What the requests of the console's overview cost a busy pair, beside ten thousand other queues."""
    declares = (m.QueueDeclare(f"q{n}", durable=True, arguments=QUORUM) for n in range(int(10_000 * scale)))
    await session_on(cluster).in_parallel(declares)
    load, rates = session_on(cluster, seconds=3600), {False: 0.0, True: 0.0}
    loading = asyncio.ensure_future(rate_of(Flow(), load))
    async with aiohttp.ClientSession(cluster[0].http_url, headers={"Authorization": GUEST}) as http:
        for place, is_open in enumerate([True] + [False, True, True, False] * 3):  # The first only warms up.
            done, began = load.tally.done, time.perf_counter()
            for second in range(5):
                paths = ["nodes?figures=false", *(() if second else ("nodes", "overview", "attention", "history"))]
                for path in paths if is_open else ():
                    async with http.get(f"/api/{path}", raise_for_status=True) as response:
                        await response.read()
                await asyncio.sleep(began + second + 1 - time.perf_counter())
            if place:
                rates[is_open] += (load.tally.done - done) / (time.perf_counter() - began) / 6
    load.seconds = 0
    await loading
    return {"rate_closed": round(rates[False]), "rate_open": round(rates[True])}


@case
async def refill(cluster: Cluster, scale: float) -> Report:
    """A node is wiped, and gets two gigabytes back while 5,000 messages a second pass."""
    await fill(session_on(cluster), Flow(consumers=0, size=10_000, window=200, messages=int(200_000 * scale)))
    size = disk_mib(cluster[2])
    cluster[2].wipe()
    load = session_on(cluster, seconds=3600)
    loading = asyncio.ensure_future(rate_of(Flow(rate=5000), load))
    await asyncio.to_thread(cluster[2].start)
    seconds = await seconds_until(lambda: disk_mib(cluster[2]) >= 0.97 * size)
    load.seconds = 0
    await loading
    return {"mib": size, "s": seconds, "mb_per_s": round(0.97 * size * 2**20 / 1e6 / seconds)}


@case
async def stream(cluster: Cluster, scale: float) -> Report:
    """A stream of twenty million 100-byte messages, restarted and then replayed with the page cache dropped."""
    count, session = int(20_000_000 * scale), session_on(cluster)
    flow = Flow(type="stream", consumers=0, size=100, messages=count, properties=lambda _: Properties(delivery_mode=2))
    samples = await watched(cluster, flow.run(session))
    name = f"{session.prefix}.q0"
    report: Report = {"messages": count, "peak_heap_mib": max(samples)[0], "disk_mib": samples[-1][1]}
    cluster.kill()
    for path in (path for node in cluster.nodes for path in node.data_dir.rglob("*.mdb")):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    report["restart_s"] = await restart_seconds(cluster, name)
    other = session_on(cluster, seconds=3600)
    loading = asyncio.ensure_future(rate_of(Flow(rate=200), other))
    logs = [node.log for node in cluster.nodes]
    report["replay_rate"] = await drain(await session.channel(), name, count, **{"x-stream-offset": "first"})
    other.seconds = 0
    await loading
    report["others_ms_meanwhile"] = other.tally.latency.percentiles_ms()
    report["links_lost"] = sum(
        node.log[len(log) :].count("Lost") for node, log in zip(cluster.nodes, logs, strict=True)
    )
    seeks, connection = Latencies(), (await session.channel()).connection
    for _ in range(200):
        began = time.perf_counter_ns()
        assert await read_one(connection, name, offset := random.randrange(count)) == offset
        seeks.add([time.perf_counter_ns() - began])
    return report | {"seek_ms": seeks.percentiles_ms(), "heap_mib_after": footprint(cluster)[0]}


@case
async def delays(cluster: Cluster, scale: float) -> Report:
    """A million messages with random delays of up to an hour, and how late they come beside 1,000 others a second."""
    session, count, lateness = session_on(cluster), int(1_000_000 * scale), Latencies()

    def properties(_: int) -> Properties:
        return Properties(delivery_mode=2, headers={"x-delay": random.randint(1, 3_600_000)})

    def received(messages: list[Message]) -> None:
        now = time.perf_counter_ns()
        for _, _, encoded, body in messages:
            delay_ms = header_value(encoded, "x-delay")
            assert isinstance(delay_ms, int)
            due = STAMP.unpack_from(body)[2] + abs(delay_ms) * 1_000_000  # From when it was sent, not stored.
            if due > watching_since:
                lateness.add([now - due])

    flow = Flow(exchange="delayed", consumers=0, size=100, window=200, messages=count, properties=properties)
    queue = await fill(session, replace(flow, variants=10_007))
    channel, watching_since = await session.channel(), time.perf_counter_ns() + 3_000_000_000
    channel.on_messages = received
    await channel.request(m.BasicConsume(queue, "", no_ack=True))
    samples = await watched(cluster, rate_of(Flow(rate=1000), session_on(cluster, seconds=23)))
    return {"messages": count, "peak_heap_mib": max(samples)[0], "late_ms": lateness.percentiles_ms()}


@case
async def mixed_sizes(cluster: Cluster, scale: float) -> Report:
    """Half an hour of backlogs of 100-byte to 4 MB messages, each filled and drained beside the others."""
    sizes, rounds, began = (100, 3000, 70_000, 4_000_000), [], time.perf_counter()
    while time.perf_counter() - began < 1800 * scale:
        sessions, round_began = [session_on(cluster) for _ in sizes], time.perf_counter()
        flows = [
            Flow(size=n, messages=min(100_000, 10**8 // n), window=2 + 10**6 // (n + 1000), backlog=True) for n in sizes
        ]
        samples = await watched(cluster, asyncio.gather(*map(rate_of, flows, sessions)))
        for session in sessions:
            await session.close()
        rounds.append((round(1000 * (time.perf_counter() - round_began)), max(disk for _, disk in samples)))
    return {"rounds": len(rounds), "worst_round_ms_and_disk_mib_by_sixth": _peaks(rounds, 6)}


@click.command(epilog="\b\n" + "\n".join(f"{name}: {function.__doc__}" for name, function in CASES.items()))
@click.argument("cases", nargs=-1, required=True, type=click.Choice(list(CASES)), metavar="CASE...")
@click.option("--scale", default=1.0, show_default=True, help="Of the size; compare 0.1 with 1 to see how cost grows.")
def main(cases: tuple[str, ...], scale: float) -> None:
    for name in cases:
        with tempfile.TemporaryDirectory() as root, Cluster(Path(root)) as cluster:
            click.echo(json.dumps({"case": name, **uvloop.run(CASES[name](cluster, scale))}))


if __name__ == "__main__":
    main()
