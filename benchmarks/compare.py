"""Runs `leveret bench` scenarios on three Leveret nodes and on three RabbitMQ nodes, and draws the ratios."""

import statistics
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Final

import click
import uvloop

from benchmarks.rabbitmq import NotInstalled, RabbitCluster
from leveret.broker.bench.runner import measure
from leveret.broker.bench.scenarios import SCENARIOS
from leveret.broker.protocols.amqp091.client import BrokerError
from leveret.testing.cluster import Cluster

LEVERET: Final = "Leveret"
RABBITMQ: Final = "RabbitMQ"
PACED: Final = "latency"  # Its rate is given, so its 99th percentile is compared.
UNCHARTED: Final = {"purge"}  # Constant time against linear time: the ratio says only how long the queue was.

Figures = dict[str, dict[str, float]]  # By scenario and broker.


@click.command()
@click.argument("scenarios", nargs=-1, type=click.Choice(list(SCENARIOS)), metavar="[SCENARIO]...")
@click.option("--seconds", default=5.0, show_default=True, help="Of each scenario.")
@click.option("--rounds", default=1, show_default=True, help="Take turns this often, and report medians.")
@click.option("--chart", type=Path, help="Where to draw the chart.")
def main(scenarios: tuple[str, ...], seconds: float, rounds: int, chart: Path | None) -> None:
    names = list(scenarios or SCENARIOS)
    samples: dict[str, dict[str, list[float]]] = {name: defaultdict(list) for name in names}
    versions: dict[str, str] = {}
    for broker in [LEVERET, RABBITMQ] * rounds:
        with tempfile.TemporaryDirectory() as root:
            try:
                cluster = Cluster(Path(root)) if broker == LEVERET else RabbitCluster(Path(root))
            except NotInstalled as error:
                raise click.ClickException(str(error)) from None
            with cluster:
                for name in names:
                    if broker == LEVERET or SCENARIOS[name].rabbitmq_3_has_it:
                        samples[name][broker] += _sample(name, [node.url for node in cluster.nodes], seconds, versions)
    figures = {name: {key: statistics.median(got) for key, got in samples[name].items() if got} for name in names}
    _print_table(figures)
    if chart:
        _draw(figures, versions[RABBITMQ], chart)


def _sample(name: str, urls: Sequence[str], seconds: float, versions: dict[str, str]) -> list[float]:
    """Empty if the run failed: a rate with faults in it counts for nothing."""
    try:
        result = uvloop.run(measure(name, urls, seconds))
    except BrokerError as error:
        click.echo(f"{name} FAILED: {error}", err=True)
        return []
    versions[result["broker"].split()[0]] = result["broker"]
    figure: float = result["latency_ms"]["p99"] if name == PACED else result["per_second"]
    faults = {fault: count for fault, count in result["faults"].items() if count}
    click.echo(f"{result['broker']} {name}: {f'FAILED {faults}' if faults else f'{figure:,.1f}'}", err=True)
    return [] if faults else [figure]


def _advantage(name: str, figures: Figures) -> float | None:
    if len(figures[name]) < 2:
        return None
    ratio = figures[name][LEVERET] / figures[name][RABBITMQ]
    return 1 / ratio if name == PACED else ratio


def _print_table(figures: Figures) -> None:
    click.echo(f"| Scenario | What it does | Unit | {RABBITMQ} | {LEVERET} | Ratio |\n|---|---|---|--:|--:|--:|")
    for name, pair in figures.items():
        values = [pair.get(RABBITMQ), pair.get(LEVERET)]
        cells = ["-" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.1f}" for value in values]
        ratio, unit = _advantage(name, figures), "p99 ms" if name == PACED else f"{SCENARIOS[name].unit}/s"
        row = [f"`{name}`", SCENARIOS[name].description, unit, *cells, f"{ratio:.1f}x" if ratio else "-"]
        click.echo(f"| {' | '.join(row)} |")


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
    axes.set_title(f"{LEVERET}'s speed as a multiple of {other}'s, three nodes each", loc="left")
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    main()
