"""One HTML page, with no outside resources, of faults, throughput, confirm latency, memory and disk over time."""

import io
import math
from pathlib import Path
from typing import Any, Final

import jinja2
import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from chaos import verdict
from chaos.checker import Checker

FILE_NAME: Final = "timeline.html"
POINTS_MAX: Final = 900  # In a longer run, each point stands for several seconds.
FAULT_COLOUR: Final = "#c2410c"
STYLE: Final[dict[Any, Any]] = {
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "grid.color": "#e5e7eb",
    "lines.linewidth": 1.2,
    "legend.frameon": False,
}


def write(checker: Checker, path: Path) -> None:
    template = jinja2.Template(Path(__file__).with_name("timeline.html").read_text(), autoescape=True)
    page = template.render(
        passed=checker.passed,
        headline=verdict.headline(checker),
        examples=verdict.examples(checker),
        tables=verdict.tables(checker),
        episodes=checker.episodes,
        chart=_chart(checker),
    )
    path.write_text(page, encoding="utf-8")


def _chart(checker: Checker) -> str:
    with matplotlib.rc_context(STYLE):
        heights = [0.3 + 0.17 * len(checker.began.faults), 1.6, 1.6, 1.1, 1.1]
        figure = Figure(figsize=(13, sum(heights) + 2), layout="constrained")
        panels: list[Axes] = list(figure.subplots(len(heights), sharex=True, height_ratios=heights))
        _draw_faults(checker, panels[0])
        _draw_traffic(checker, panels[1], panels[2])
        _draw_resources(checker, panels[3], panels[4])
        spans = [
            (each.injected.since, _end(checker, each.lifted_at) - each.injected.since) for each in checker.episodes
        ]
        for panel in panels[1:]:
            across = panel.get_xaxis_transform()
            panel.broken_barh(spans, (0, 1), transform=across, color=FAULT_COLOUR, alpha=0.08, linewidth=0)
            panel.legend(loc="lower right", bbox_to_anchor=(1, 0.97), ncols=3, borderpad=0)
        panels[-1].set(xlabel="seconds", xlim=(0, checker.seconds))
        svg = io.StringIO()
        figure.savefig(svg, format="svg")
    return "<svg" + svg.getvalue().partition("<svg")[2]


def _end(checker: Checker, lifted_at: float) -> float:
    return min(lifted_at, checker.seconds)


def _draw_faults(checker: Checker, panel: Axes) -> None:
    faults = checker.began.faults
    for episode in checker.episodes:
        since, lane = episode.injected.since, faults.index(episode.injected.fault)
        panel.barh(lane, _end(checker, episode.lifted_at) - since, 0.7, since, color=FAULT_COLOUR, zorder=2)
    panel.set_yticks(range(len(faults)), faults)
    panel.set(title="Faults" if faults else "No faults", ylim=(max(len(faults), 1) - 0.5, -0.5))


def _draw_traffic(checker: Checker, throughput: Axes, latency: Axes) -> None:
    width = math.ceil((checker.seconds + 1) / POINTS_MAX)
    periods = [range(start, start + width) for start in range(0, int(checker.seconds) + 1, width)]
    times = [period.start + width / 2 for period in periods]
    confirms: list[float] = []
    quantiles: dict[str, list[float]] = {"median": [], "99th percentile": [], "slowest": []}
    for period in periods:
        seconds = sorted(each for second in period for each in checker.latencies.get(second, ()))
        confirms.append(len(seconds) / width)
        for series, share in zip(quantiles.values(), (0.5, 0.99, 1), strict=True):
            series.append(1000 * seconds[int(share * (len(seconds) - 1))] if seconds else math.nan)
    deliveries = [sum(checker.deliveries.get(second, 0) for second in period) / width for period in periods]
    throughput.plot(times, confirms, label="confirmed")
    throughput.plot(times, deliveries, label="delivered")
    throughput.set(title="Messages a second", ylim=(0, None))
    for label, series in quantiles.items():
        latency.plot(times, series, label=label)
    latency.set(title="Confirm latency, ms", yscale="log" if any(confirms) else "linear")
    latency.yaxis.set_major_formatter("{x:,.0f}")


def _draw_resources(checker: Checker, memory: Axes, disk: Axes) -> None:
    for node in checker.began.nodes:
        measures = checker.measures.get(node, [])
        times = [each.at for each in measures]
        memory.plot(times, [each.memory_bytes / 2**20 for each in measures], label=node)
        disk.plot(times, [each.disk_bytes / 2**20 for each in measures], label=node)
    for panel, title in ((memory, "Memory, MiB"), (disk, "Disk, MiB")):
        panel.set(title=title, ylim=(0, 1.1 * panel.get_ylim()[1]))
