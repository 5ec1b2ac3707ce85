"""Runs `leveret bench` scenarios on three Leveret nodes and on RabbitMQ, and reports the ratios."""

import re
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Final, NamedTuple

import click
import uvloop

from benchmarks.rabbitmq import NotInstalled, RabbitCluster
from leveret.broker.bench.runner import measure
from leveret.broker.bench.scenarios import SCENARIOS
from leveret.broker.bench.stream import StreamFlow
from leveret.broker.protocols.amqp091.client import BrokerError, connect
from leveret.testing.cluster import Cluster, Port

LEVERET: Final = "Leveret"
RABBITMQ: Final = "RabbitMQ"
PACED: Final = "latency"  # Its rate is given, so its 99th percentile is compared.
UNCHARTED: Final = {"purge"}  # Constant time against linear time: the ratio says only how long the queue was.
TABLE_HEAD: Final = "| Scenario | What it does | Unit |"

Figures = dict[str, dict[str, float]]  # By scenario and broker.


class Target(NamedTuple):
    urls: Sequence[str]
    stream_ports: Sequence[int]


@click.command()
@click.argument("scenarios", nargs=-1, type=click.Choice(list(SCENARIOS)), metavar="[SCENARIO]...")
@click.option("--seconds", default=5.0, show_default=True, help="Of each scenario.")
@click.option("--rounds", default=1, show_default=True, help="Take turns this often, and report medians.")
@click.option("--url", "urls", multiple=True, help="Of a running RabbitMQ; once for each node.")
@click.option("--stream-port", "stream_ports", multiple=True, type=int, help="Its stream port; once for each --url.")
@click.option("--chart", type=Path, help="Where to draw the chart, if all scenarios are run.")
@click.option("--page", type=Path, help="The page whose table is then replaced.")
def main(
    scenarios: tuple[str, ...],
    seconds: float,
    rounds: int,
    urls: tuple[str, ...],
    stream_ports: tuple[int, ...],
    chart: Path | None,
    page: Path | None,
) -> None:
    """Without --url it starts three nodes of RabbitMQ: the installed one, or that in the folder RABBITMQ_BIN."""
    names = list(scenarios or SCENARIOS)
    samples: dict[str, dict[str, list[float]]] = {name: defaultdict(list) for name in names}
    try:
        for broker in [RABBITMQ, LEVERET] * rounds:
            start = _leveret if broker == LEVERET else _rabbitmq
            with nullcontext(Target(urls, stream_ports)) if urls and broker == RABBITMQ else start() as target:
                if broker == RABBITMQ:
                    other, release = uvloop.run(_identify(target.urls[0]))
                for name in names:
                    if broker == LEVERET or _can_run(name, release, target):
                        samples[name][broker] += _sample(name, target, seconds)
    except (NotInstalled, BrokerError, ValueError) as error:
        raise click.ClickException(str(error)) from None
    figures = {name: {key: statistics.median(got) for key, got in samples[name].items() if got} for name in names}
    click.echo(table := _table(figures, other))
    if chart and not scenarios:
        _draw(figures, other, chart)
    if page and not scenarios:
        page.write_text(
            re.sub(rf"^{re.escape(TABLE_HEAD)}.*\n(\|.*\n)*", lambda _: table, page.read_text(), flags=re.M)
        )
    if any(len(got) < rounds for pair in samples.values() for got in pair.values()):
        raise click.ClickException("some runs failed")


@contextmanager
def _leveret() -> Iterator[Target]:
    with tempfile.TemporaryDirectory() as root, Cluster(Path(root), listeners=["stream"]) as cluster:
        yield Target([node.url for node in cluster.nodes], [node.listeners["stream"].number for node in cluster.nodes])


@contextmanager
def _rabbitmq() -> Iterator[Target]:
    with tempfile.TemporaryDirectory() as root:
        cluster = RabbitCluster(Path(root), plugins=["rabbitmq_stream"])
        ports = [Port() for _ in cluster.nodes]
        for node, port in zip(cluster.nodes, ports, strict=True):
            node.settings["stream.listeners.tcp.1"] = port
        with cluster:
            yield Target([node.url for node in cluster.nodes], [port.number for port in ports])


async def _identify(url: str) -> tuple[str, tuple[int, ...]]:
    connection = await connect(url, None)
    product, version = (str(connection.server_properties.get(key)) for key in ("product", "version"))
    await connection.close()
    if product != RABBITMQ:
        raise BrokerError(f"the broker at that URL is {product}, and not {RABBITMQ}")
    return f"{product} {version}", tuple(map(int, re.findall(r"\d+", version)))


def _can_run(name: str, release: tuple[int, ...], target: Target) -> bool:
    scenario = SCENARIOS[name]
    is_reachable = bool(target.stream_ports) or not isinstance(scenario.work, StreamFlow)
    return is_reachable and scenario.rabbitmq_since is not None and release >= scenario.rabbitmq_since


def _sample(name: str, target: Target, seconds: float) -> list[float]:
    """Empty if the run failed: a rate with faults in it counts for nothing."""
    overrides = {"stream_ports": target.stream_ports} if isinstance(SCENARIOS[name].work, StreamFlow) else None
    try:
        result = uvloop.run(measure(name, target.urls, seconds, overrides))
    except BrokerError as error:
        click.echo(f"{name} FAILED: {error}", err=True)
        return []
    figure: float = result["latency_ms"]["p99"] if name == PACED else result["per_second"]
    faults = {fault: count for fault, count in result["faults"].items() if count}
    click.echo(f"{result['broker']} {name}: {f'FAILED {faults}' if faults else f'{figure:,.1f}'}", err=True)
    return [] if faults else [figure]


def _advantage(name: str, figures: Figures) -> float | None:
    if len(figures[name]) < 2:
        return None
    ratio = figures[name][LEVERET] / figures[name][RABBITMQ]
    return 1 / ratio if name == PACED else ratio


def _table(figures: Figures, other: str) -> str:
    table = f"{TABLE_HEAD} {other} | {LEVERET} | Ratio |\n|---|---|---|--:|--:|--:|\n"
    for name, pair in figures.items():
        values = [pair.get(RABBITMQ), pair.get(LEVERET)]
        cells = ["-" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.1f}" for value in values]
        ratio, unit = _advantage(name, figures), "p99 ms" if name == PACED else f"{SCENARIOS[name].unit}/s"
        row = [f"`{name}`", SCENARIOS[name].description, unit, *cells, f"{ratio:.1f}x" if ratio else "-"]
        table += f"| {' | '.join(row)} |\n"
    return table


def _draw(figures: Figures, other: str, path: Path) -> None:
    from matplotlib.figure import Figure

    ratios = {name: ratio for name in figures if name not in UNCHARTED and (ratio := _advantage(name, figures))}
    names = sorted(ratios, key=ratios.__getitem__)
    figure = Figure(figsize=(8, 1.2 + 0.21 * len(names)), layout="constrained")
    axes = figure.subplots()
    lengths = [ratios[name] - 1 for name in names]
    bars = axes.barh(names, lengths, left=1, color=["#b4532a" if length < 0 else "#2f7d5b" for length in lengths])
    axes.bar_label(bars, [f"{ratios[name]:.1f}x" for name in names], padding=3, fontsize=8)
    axes.set_xscale("log")
    ticks = [0.5, 1, 2, 5, 10, 20, 50]
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.set_xlim(min(0.8, min(ratios.values()) * 0.7), max(ratios.values()) * 1.4)
    axes.minorticks_off()
    axes.margins(y=0.01)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_title(f"{LEVERET}'s speed as a multiple of {other}'s", loc="left")
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    main()
