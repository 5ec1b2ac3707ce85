"""How a lone node scales with its workers: python -m benchmarks.workers"""

import tempfile
from pathlib import Path
from statistics import median
from typing import Final, NamedTuple

import click
import uvloop

from leveret.broker.bench.runner import measure
from leveret.broker.bench.session import Tally
from leveret.testing.cluster import Cluster, Node

LOAD: Final = {"queues": 96, "publishers": 24, "consumers": 24}


class Result(NamedTuple):
    per_second: float
    busiest_us: float  # Processor time a message.
    total_us: float
    client_us: float


def _cpu_seconds(node: Node) -> list[float]:
    return [(times := process.cpu_times()).user + times.system for process in node.processes]


def run_once(workers: int, seconds: float) -> Result:
    """Processor time is read while messages flow, so that declaring and deleting the queues do not count."""
    samples: list[tuple[int, list[float]]] = []
    with (
        tempfile.TemporaryDirectory(prefix="leveret-workers-") as root,
        Cluster(Path(root), 1, options=["--workers", str(workers)]) as cluster,
    ):

        def watch(tally: Tally) -> None:
            if tally.done and not tally.ended:
                samples.append((tally.done, _cpu_seconds(cluster[0])))

        report = uvloop.run(measure("quorum", [cluster[0].url], seconds, LOAD, watch=watch))
    if any(report["faults"].values()):
        raise click.ClickException(f"with {workers} workers: {report['faults']}")
    (first, before), (last, after) = samples[0], samples[-1]
    costs = [(late - early) * 1e6 / (last - first) for early, late in zip(before, after, strict=True)]
    return Result(report["per_second"], max(costs), sum(costs), report["client_cpu_seconds"] * 1e6 / report["count"])


@click.command()
@click.argument("counts", nargs=-1, type=click.IntRange(2))
@click.option("--seconds", type=click.FloatRange(2), default=8, show_default=True, help="Of each run.")
@click.option("--rounds", type=click.IntRange(1), default=3, show_default=True, help="Figures are their medians.")
def main(counts: tuple[int, ...], seconds: float, rounds: int) -> None:
    """Compare one worker with COUNTS of them, by default 2 and 4: 96 quorum queues, 24 publishers, 24 consumers.

    With fewer cores than workers and client need, the busiest worker's time tells what more cores would give.
    """
    runs: dict[int, list[Result]] = {count: [] for count in (1, *(counts or (2, 4)))}
    for _ in range(rounds):
        for count, results in runs.items():
            results.append(run_once(count, seconds))
    medians = {count: Result(*map(median, zip(*results, strict=True))) for count, results in runs.items()}
    click.echo("workers     msg/s  speed-up  busiest us/msg  of one worker's  all us/msg  client us/msg")
    for count, each in medians.items():
        speed, share = each.per_second / medians[1].per_second, each.busiest_us / medians[1].busiest_us
        click.echo(
            f"{count:7} {each.per_second:9,.0f} {speed:8.2f}x {each.busiest_us:15.1f} {share:16.0%} "
            f"{each.total_us:11.1f} {each.client_us:14.1f}"
        )


if __name__ == "__main__":
    main()
