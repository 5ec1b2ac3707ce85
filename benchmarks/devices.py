"""A fleet of MQTT devices with persistent sessions: what it costs while idle, and a failover."""

import asyncio
import resource
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing import Process, RawArray
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Final, cast

import click
import psutil
import requests
import uvloop

from benchmarks.rabbitmq import NotInstalled, RabbitCluster
from leveret.testing.cluster import HOST, Cluster, Node, Port

KEEP_ALIVE_SECONDS: Final = 60
IDLE_SECONDS: Final = 20
SHARE_DEVICES: Final = 17_000  # For one process, which may be allowed few more files.
SPARE_FILES: Final = 2000  # What a node keeps for other things than clients.
CONNECTING_MAX: Final = 300
BROADCASTS: Final = 15
PATIENCE_SECONDS: Final = 120
SUBSCRIBED, HEARD, RESUMED, SERVED = range(4)


def _packet(first_byte: int, *fields: bytes | str) -> bytes:
    """Of MQTT 3.1.1, and shorter than 128 bytes."""
    body = b"".join(len(each).to_bytes(2) + each.encode() if isinstance(each, str) else each for each in fields)
    return bytes([first_byte, len(body)]) + body


def _connect(client_id: str, is_lasting: bool) -> bytes:
    flags = b"\4\xc0" if is_lasting else b"\4\xc2"
    return _packet(0x10, "MQTT", flags + KEEP_ALIVE_SECONDS.to_bytes(2), client_id, "guest", "guest")


class Share:
    """Some of the devices, in a process of their own."""

    def __init__(self, ports: list[int], numbers: range, is_lasting: bool) -> None:
        self.ports, self.is_lasting = ports, is_lasting
        self.counts = RawArray("q", 4)
        self.connecting = asyncio.Semaphore(CONNECTING_MAX)
        self.process = Process(target=lambda: uvloop.run(self._run(numbers)), daemon=True)
        self.process.start()

    async def _run(self, numbers: range) -> None:
        devices, slots = [Device(self, number) for number in numbers], 10 * KEEP_ALIVE_SECONDS
        while True:
            for slot in range(slots):
                await asyncio.sleep(0.1)
                for device in devices[slot::slots]:
                    device.send(_packet(0xC0))


class Device(asyncio.Protocol):
    def __init__(self, share: Share, number: int) -> None:
        self._share, self._number = share, number
        self._transport: asyncio.Transport | None = None
        self._unread = b""
        self._is_served = False
        self._answered = asyncio.Event()
        self._connecting = asyncio.create_task(self._connect())

    def send(self, data: bytes) -> None:
        if self._transport:
            self._transport.write(data)

    async def _connect(self) -> None:
        ports, source = self._share.ports, (f"127.0.0.{1 + self._number // 5000}", 0)  # One address has too few ports.
        async with self._share.connecting:
            self._answered.clear()
            while ports and not self._transport:
                port = ports[self._number % len(ports)]
                try:
                    await asyncio.get_running_loop().create_connection(lambda: self, HOST, port, local_addr=source)
                    await self._answered.wait()
                    return
                except ConnectionError:
                    with suppress(ValueError):
                        ports.remove(port)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport, self._unread = cast(asyncio.Transport, transport), b""
        self.send(_connect(f"device-{self._number}", self._share.is_lasting))

    def connection_lost(self, exc: Exception | None) -> None:
        self._transport = None
        self._answered.set()
        self._connecting = asyncio.create_task(self._connect())

    def data_received(self, data: bytes) -> None:
        data = self._unread + data
        while len(data) >= 2 and len(data) >= (end := 2 + data[1]):
            self._receive(data[0], data[2:end])
            data = data[end:]
        self._unread = data

    def _receive(self, first_byte: int, body: bytes) -> None:
        counts = self._share.counts
        if first_byte == 0x30:
            counts[HEARD] += 1
        elif first_byte == 0x20 and body == b"\0\0":
            own = _packet(0x82, b"\0\1", f"devices/{self._number}/#", b"\1", "all", b"\1")
            self.send(own if self._share.is_lasting else _packet(0x82, b"\0\1", "news", b"\0"))
        elif first_byte == 0x90 or (first_byte, body) == (0x20, b"\1\0"):
            counts[SUBSCRIBED if first_byte == 0x90 else RESUMED] += 1
            self._answered.set()
        elif first_byte & 0xF6 == 0x32:
            counts[SERVED] += not self._is_served
            self._is_served = True
            self.send(_packet(0x40, body[5:7]))


def _process(node: Node) -> psutil.Process:
    assert node.process is not None
    return psutil.Process(node.process.pid)


def _cpu_seconds(nodes: list[Node]) -> list[float]:
    return [sum(_process(node).cpu_times()[:2]) for node in nodes]


def _show_idle(nodes: list[Node]) -> None:
    time.sleep(6)  # Until the statistics have seen the last change.
    before = _cpu_seconds(nodes)
    time.sleep(IDLE_SECONDS)
    shares = [f"{(new - old) / IDLE_SECONDS:.1%}" for old, new in zip(before, _cpu_seconds(nodes), strict=True)]
    sizes = [str(_process(node).memory_info().rss >> 20) for node in nodes]
    click.echo(f"idle on {len(nodes)} nodes: {', '.join(sizes)} MiB; {', '.join(shares)} of a core")


def _seconds_until(condition: Callable[[], bool]) -> float:
    began = time.monotonic()
    while not condition():
        if time.monotonic() > began + PATIENCE_SECONDS:
            raise click.ClickException("some devices were not served")
        time.sleep(0.002)
    return time.monotonic() - began


@contextmanager
def _publisher(port: int) -> Iterator[socket.socket]:
    with socket.create_connection((HOST, port), PATIENCE_SECONDS) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(_connect("publisher", is_lasting=False))
        connection.recv(4)
        yield connection


@contextmanager
def _fleet(ports: list[int], size: int, is_lasting: bool) -> Iterator[Callable[[int], int]]:
    """Gives the fleet's count of a kind, once all have subscribed."""
    numbers = range(size)
    shares = [Share(ports, numbers[start : start + SHARE_DEVICES], is_lasting) for start in numbers[::SHARE_DEVICES]]

    def total(kind: int) -> int:
        return sum(share.counts[kind] for share in shares)

    try:
        click.echo(f"{size} devices subscribed in {_seconds_until(lambda: total(SUBSCRIBED) >= size):.1f} s")
        yield total
    finally:
        for share in shares:
            share.process.kill()


def _mqtt_port(node: Node) -> int:
    return node.listeners["mqtt"].number


def _fail_over(cluster: Cluster, size: int) -> None:
    with _fleet([*map(_mqtt_port, cluster.nodes)], size, is_lasting=True) as total:
        _show_idle(cluster.nodes)
        leader = requests.get(f"{cluster[0].http_url}/api/mqtt/%2F", auth=("guest", "guest")).json()["leader"]
        doomed, *others = sorted(cluster.nodes, key=lambda node: node.name != leader)
        with _publisher(_mqtt_port(others[0])) as publisher:
            doomed.kill()
            publisher.sendall(_packet(0x32, "all", b"\0\1", b"still there?"))
            seconds = _seconds_until(lambda: total(SERVED) == size)
        click.echo(f"all served {seconds:.1f} s after the leader's death; {total(RESUMED)} went on with their sessions")
        _show_idle(others)


def _broadcast(product: str, ports: list[int], size: int) -> None:
    """To clean sessions, for which RabbitMQ has its fastest kind of queue."""
    with _fleet(ports, size, is_lasting=False) as total, _publisher(ports[0]) as publisher:
        times = []
        for expected in range(size, (BROADCASTS + 1) * size, size):
            time.sleep(0.5)  # Each meets an idle broker.
            publisher.sendall(_packet(0x30, "news", b"hello"))
            times.append(_seconds_until(lambda: total(HEARD) >= expected))  # noqa: B023
    click.echo(f"{product}: one message with QoS 0 reaches all in {1000 * median(times):.0f} ms")


def _broadcast_on_rabbitmq(root: Path, nodes: int, size: int) -> None:
    try:
        cluster = RabbitCluster(root, nodes, ["rabbitmq_mqtt"])
    except NotInstalled as error:
        raise click.ClickException(str(error)) from None
    ports = [Port() for _ in cluster.nodes]
    for node, port in zip(cluster.nodes, ports, strict=True):
        node.settings["mqtt.listeners.tcp.1"] = port
    with cluster:
        _broadcast("RabbitMQ", [port.number for port in ports], size)


@click.command(help=__doc__)
@click.argument("size", type=click.IntRange(1), default=50_000)
@click.option("--nodes", type=click.IntRange(3), default=3, show_default=True)
@click.option("--broadcast", is_flag=True, help="Time one message to all of them instead, and then on RabbitMQ.")
def main(size: int, nodes: int, broadcast: bool) -> None:
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))
    if size / (nodes if broadcast else nodes - 1) > files - SPARE_FILES:
        raise click.UsageError(f"a node may open only {files} files: raise `ulimit -Hn`, or give more --nodes")
    with TemporaryDirectory() as root, Cluster(Path(root), nodes, listeners=["mqtt"]) as cluster:
        if broadcast:
            _broadcast("Leveret", [*map(_mqtt_port, cluster.nodes)], size)
        else:
            _fail_over(cluster, size)
    if broadcast:
        with TemporaryDirectory() as root:
            _broadcast_on_rabbitmq(Path(root), nodes, size)


if __name__ == "__main__":
    main()
