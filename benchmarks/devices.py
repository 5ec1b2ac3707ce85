"""A fleet of MQTT devices with persistent sessions on three nodes: what it costs idle, a broadcast, and a failover."""

import asyncio
import resource
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Final, cast

import click
import psutil
import requests
import uvloop

from leveret.testing.cluster import Cluster, Node

KEEP_ALIVE_SECONDS: Final = 60
IDLE_SECONDS: Final = 20
CONNECTING_MAX: Final = 1000
LISTENERS_MAX: Final = 10_000  # Of the broadcast with QoS 0.
BROADCASTS: Final = 9
PATIENCE_SECONDS: Final = 120


def _packet(first_byte: int, *fields: bytes | str) -> bytes:
    """Of MQTT 3.1.1, and shorter than 128 bytes."""
    body = b"".join(len(each).to_bytes(2) + each.encode() if isinstance(each, str) else each for each in fields)
    return bytes([first_byte, len(body)]) + body


class Fleet:
    def __init__(self, ports: list[int], size: int) -> None:
        self.ports = ports
        self.connecting = asyncio.Semaphore(CONNECTING_MAX)
        self.subscribed = self.heard = self.resumed = 0
        self.served: set[int] = set()
        self.devices = [Device(self, number) for number in range(size)]

    async def until(self, condition: Callable[[], bool]) -> float:
        began = time.monotonic()
        async with asyncio.timeout(PATIENCE_SECONDS):
            while not condition():
                await asyncio.sleep(0.001)
        return time.monotonic() - began

    async def keep_alive(self) -> None:
        slots = 10 * KEEP_ALIVE_SECONDS
        while True:
            for slot in range(slots):
                await asyncio.sleep(0.1)
                for device in self.devices[slot::slots]:
                    device.send(_packet(0xC0))

    async def broadcast_seconds(self) -> float:
        """Until the last of the listeners has it."""
        self.heard = 0
        self.devices[0].send(_packet(0x30, "news", b"hello"))
        return await self.until(lambda: self.heard == min(len(self.devices), LISTENERS_MAX))


class Device(asyncio.Protocol):
    def __init__(self, fleet: Fleet, number: int) -> None:
        self._fleet, self._number = fleet, number
        self._transport: asyncio.Transport | None = None
        self._unread = b""
        self._answered: asyncio.Future[None] | None = None
        self._connecting = asyncio.create_task(self._connect())

    def send(self, data: bytes) -> None:
        if self._transport:
            self._transport.write(data)

    async def _connect(self) -> None:
        loop, ports = asyncio.get_running_loop(), self._fleet.ports
        if ports:
            async with self._fleet.connecting:
                self._answered = loop.create_future()
                port = ports[self._number // 3 % len(ports) if len(ports) < 3 else self._number % 3]
                # One address has too few ports.
                source = f"127.0.0.{1 + self._number // 5000}", 0
                await loop.create_connection(lambda: self, "127.0.0.1", port, local_addr=source)
                await self._answered
        del self._connecting

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport, self._unread = cast(asyncio.Transport, transport), b""
        flags = b"\4\xc0" + KEEP_ALIVE_SECONDS.to_bytes(2)
        self.send(_packet(0x10, "MQTT", flags, f"device-{self._number}", "guest", "guest"))

    def connection_lost(self, exc: Exception | None) -> None:
        self._transport = None
        self._end_connecting()
        self._connecting = asyncio.create_task(self._connect())

    def _end_connecting(self) -> None:
        if self._answered:
            self._answered.set_result(None)
            self._answered = None

    def data_received(self, data: bytes) -> None:
        data = self._unread + data
        while len(data) >= 2 and len(data) >= (end := 2 + data[1]):
            self._receive(data[0], data[2:end])
            data = data[end:]
        self._unread = data

    def _receive(self, first_byte: int, body: bytes) -> None:
        fleet = self._fleet
        if first_byte == 0x20 and body == b"\0\0":
            news: list[bytes | str] = ["news", b"\0"] if self._number < LISTENERS_MAX else []
            self.send(_packet(0x82, b"\0\1", f"devices/{self._number}/#", b"\1", "all", b"\1", *news))
        elif first_byte in (0x20, 0x90):
            fleet.subscribed += first_byte == 0x90
            fleet.resumed += first_byte == 0x20 and body == b"\1\0"
            self._end_connecting()
        elif first_byte == 0x30:
            fleet.heard += 1
        elif first_byte & 0xF6 == 0x32:
            fleet.served.add(self._number)
            self.send(_packet(0x40, body[5:7]))


def _process(node: Node) -> psutil.Process:
    assert node.process is not None
    return psutil.Process(node.process.pid)


def _cpu_seconds(nodes: list[Node]) -> list[float]:
    return [sum(_process(node).cpu_times()[:2]) for node in nodes]


async def _idle(nodes: list[Node]) -> None:
    await asyncio.sleep(6)  # Until the statistics have seen the last change.
    before = _cpu_seconds(nodes)
    await asyncio.sleep(IDLE_SECONDS)
    shares = [f"{(new - old) / IDLE_SECONDS:.1%}" for old, new in zip(before, _cpu_seconds(nodes), strict=True)]
    sizes = [str(_process(node).memory_info().rss >> 20) for node in nodes]
    click.echo(f"idle on {len(nodes)} nodes: {', '.join(sizes)} MiB; {', '.join(shares)} of a core")


async def _measure(cluster: Cluster, size: int) -> None:
    fleet = Fleet([node.listeners["mqtt"].number for node in cluster.nodes], size)
    pinging = asyncio.create_task(fleet.keep_alive())
    click.echo(f"{size} devices subscribed in {await fleet.until(lambda: fleet.subscribed == size):.1f} s")
    await _idle(cluster.nodes)
    before = sum(_cpu_seconds(cluster.nodes))
    seconds = median([await fleet.broadcast_seconds() for _ in range(BROADCASTS)])
    cpu_ms = 1000 * (sum(_cpu_seconds(cluster.nodes)) - before) / BROADCASTS
    click.echo(f"QoS 0 to {min(size, LISTENERS_MAX)}: {1000 * seconds:.0f} ms, and {cpu_ms:.0f} ms of the nodes' CPU")

    leader = requests.get(f"{cluster[0].http_url}/api/mqtt/%2F", auth=("guest", "guest")).json()["leader"]
    doomed = next(place for place, node in enumerate(cluster.nodes) if node.name == leader)
    del fleet.ports[doomed]
    cluster[doomed].kill()
    fleet.devices[(doomed + 1) % 3].send(_packet(0x32, "all", b"\0\1", b"still there?"))
    seconds = await fleet.until(lambda: len(fleet.served) == size)
    click.echo(f"all served {seconds:.1f} s after the leader's death; {fleet.resumed} went on with their sessions")
    await _idle([node for node in cluster.nodes if node.is_running])
    pinging.cancel()
    fleet.ports.clear()


@click.command(help=__doc__)
@click.argument("size", type=click.IntRange(3), default=50_000)
def main(size: int) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with TemporaryDirectory() as root, Cluster(Path(root), listeners=["mqtt"]) as cluster:
        uvloop.run(_measure(cluster, size))


if __name__ == "__main__":
    main()
