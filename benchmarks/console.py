"""How quickly the console's lists open on three local nodes, and how soon a node's death and return show.

The lists are timed with AMQP connections that each have a consumer, and then with as many MQTT devices instead.
It fails if one takes over a second to open.
"""

import asyncio
import resource
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing import Process
from pathlib import Path
from typing import Any, Final

import click
import requests
import uvloop
from playwright.sync_api import Page

from benchmarks.chromium import chromium, log_in
from benchmarks.devices import SHARE_DEVICES, Share
from leveret.broker.protocols.amqp091.client import connect
from leveret.broker.protocols.amqp091.codec import methods as m
from leveret.testing.cluster import Cluster

ROUNDS: Final = 5
OPEN_MS_MAX: Final = 1000
PATIENCE_SECONDS: Final = 600
CONNECTING_MAX: Final = 50
SHOWS: Final = "([selector, text]) => document.querySelector(selector)?.textContent.includes(text)"
ROW: Final = "main tbody tr"
AMQP_LISTS: Final = (
    "",
    "cluster",
    "queues",
    "queues?sort=messages_ready&reverse=true",
    "queues?name=q000001",
    "queues/%2F/q000000",
    "exchanges",
    "exchanges/%2F/amq.default",
    "policies",
    "users",
    "connections",
    "connections?sort=messages_unacknowledged&reverse=true",
    "connections?search=client-1",
    "connections?page={last_page}",
    "channels",
    "channels?sort=message_stats.publish_details.rate&reverse=true",
    "consumers",
    "consumers?search=q000001",
    "audit",
    "vhosts",
)
MQTT_LISTS: Final = ("connections", "mqtt", "mqtt?sort=messages&reverse=true", "mqtt?search=device-1")


def api(cluster: Cluster, target: str, body: Any = None) -> Any:
    url = f"{cluster[0].http_url}/api/{target}"
    answer = requests.request("POST" if body else "GET", url, json=body, auth=("guest", "guest"))
    answer.raise_for_status()
    return answer.json() if answer.content else None


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise click.ClickException(f"gave up waiting for {what}")
        time.sleep(1)


async def consume(urls: list[str], queues: list[str], numbers: range) -> None:
    """Every other client takes the first queue, so that its page has a long list too."""
    waiting = iter(numbers)

    async def open_some() -> None:
        for number in waiting:
            channel = await (await connect(urls[number % len(urls)], name=f"client-{number}")).channel()
            await channel.request(m.BasicConsume(queues[0 if number % 2 else number // 2 % len(queues)], ""))

    await asyncio.gather(*(open_some() for _ in range(CONNECTING_MAX)))
    await asyncio.Event().wait()


def amqp_clients(cluster: Cluster, queues: list[str], numbers: range) -> Process:
    process = Process(target=lambda: uvloop.run(consume([node.url for node in cluster.nodes], queues, numbers)))
    process.start()
    return process


def mqtt_clients(cluster: Cluster, numbers: range) -> Process:
    return Share([node.listeners["mqtt"].number for node in cluster.nodes], numbers, is_lasting=True).process


@contextmanager
def connected(cluster: Cluster, count: int, start: Callable[[range], Process], counted: str) -> Iterator[None]:
    def total() -> int:
        return int(api(cluster, "overview")["object_totals"][counted])

    wait_until(lambda: total() == 0, "earlier clients to leave")
    processes = [start(range(count)[first : first + SHARE_DEVICES]) for first in range(0, count, SHARE_DEVICES)]
    try:
        wait_until(lambda: total() >= count or not all(each.is_alive() for each in processes), f"{count} {counted}")
        if not all(each.is_alive() for each in processes):
            raise click.ClickException("some clients could not connect")
        time.sleep(6)  # Until the statistics have seen the last change.
        yield
    finally:
        for process in processes:
            process.kill()


@contextmanager
def console(cluster: Cluster) -> Iterator[Page]:
    with chromium() as browser:
        page = browser.new_page(base_url=cluster[0].http_url)
        page.set_default_timeout(1000 * PATIENCE_SECONDS)
        page.goto("/")
        log_in(page)
        page.get_by_text("Your data is safe").wait_for()
        yield page


def ms_until(page: Page, action: Callable[[], object], selector: str, text: str = "") -> int:
    """Looks at every frame."""
    began = time.perf_counter()
    action()
    page.wait_for_function(SHOWS, arg=[selector, text])
    return round(1000 * (time.perf_counter() - began))


def time_lists(cluster: Cluster, places: list[str]) -> list[str]:
    """From the change of address to the first row. Gives those that are too slow."""
    slow = []
    with console(cluster) as page:
        go = partial(page.evaluate, "place => { location.hash = `#/${place}` }")
        for place in places:
            times = []
            for _ in range(ROUNDS):
                ms_until(page, partial(go, "nowhere"), "h1", "No such page")  # Forgets every answer.
                times.append(ms_until(page, partial(go, place), ROW))
            click.echo(f"{statistics.median(times):6} ms, at worst {max(times):5}  #/{place}")
            if statistics.median(times) > OPEN_MS_MAX:
                slow.append(f"#/{place}")
    return slow


def time_node(cluster: Cluster) -> None:
    """The return counts from when the node takes clients."""
    card = "[aria-label='Node n2']"
    with console(cluster) as page:
        ms_until(page, partial(page.goto, "/#/cluster"), card, "Running")
        death_ms = ms_until(page, cluster[2].kill, card, "Down")
        cluster[2].start()
        click.echo(
            f"A death shows in {death_ms} ms, and a return in {ms_until(page, lambda: None, card, 'Running')} ms"
        )


@click.command(help=__doc__)
@click.option("--queues", default=10_000, show_default=True, type=click.IntRange(3, 1_000_000))
@click.option("--connections", default=50_000, show_default=True, type=click.IntRange(3))
def main(queues: int, connections: int) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    names = [f"q{n:06}" for n in range(queues)]
    with tempfile.TemporaryDirectory() as root, Cluster(Path(root), listeners=["mqtt"]) as cluster:
        declared = [{"name": name, "arguments": {"x-queue-type": "quorum"}} for name in names]
        policy = {"name": "all", "pattern": "", "definition": {"max-length": 1000}}
        api(cluster, "definitions/%2F", {"queues": declared, "policies": [policy]})
        with connected(cluster, connections, partial(amqp_clients, cluster, names), "consumers"):
            click.echo(f"{queues} queues and {connections} AMQP connections")
            slow = time_lists(cluster, [each.format(last_page=max(1, connections // 50)) for each in AMQP_LISTS])
        with connected(cluster, connections, partial(mqtt_clients, cluster), "connections"):
            click.echo(f"{queues} queues and {connections} MQTT devices")
            slow += time_lists(cluster, list(MQTT_LISTS))
        wait_until(lambda: not api(cluster, "mqtt/%2F")["connected"], "the devices to leave")
        time_node(cluster)
    if slow:
        raise click.ClickException(f"over {OPEN_MS_MAX} ms: {', '.join(slow)}")


if __name__ == "__main__":
    main()
