"""`python -m chaos`."""

import logging
import secrets
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Final

import click
from rich import box
from rich.console import Console
from rich.table import Column, Table

from chaos import history, timeline, verdict, workloads
from chaos.backends.backend import NODES, Backend, SetupError
from chaos.backends.compose import Compose
from chaos.backends.processes import Processes
from chaos.checker import Checker, judge
from chaos.faults import FAULTS, UPGRADE
from chaos.run import Plan, execute

BACKENDS: Final[dict[str, type[Backend]]] = {"processes": Processes, "compose": Compose}
PIPED_COLUMNS: Final = 120
LINE_SECONDS: Final = 10  # Between lines of progress, where there is no terminal and no new fault.


class CannotRun(click.ClickException):
    exit_code = 2


@click.command(
    context_settings={"show_default": True, "max_content_width": 120}, epilog=f"Faults: {', '.join(FAULTS)}."
)
@click.option("--backend", type=click.Choice(list(BACKENDS)), default="processes", help="What runs the nodes.")
@click.option("--seconds", type=click.FloatRange(0), default=60, help="How long to go on.")
@click.option("--min-faults", type=click.IntRange(0), default=1, help="Go on until there have been this many, too.")
@click.option(
    "--faults", metavar="NAME,...", help="Also all, none, and the default: usual, which need neither root nor git."
)
@click.option("--seed", type=int, help="Repeats the schedule of faults. By default a new one.")
@click.option("--rate", type=click.FloatRange(1, 1000), default=6, help="Messages a second from each publisher.")
@click.option("--saturate", is_flag=True, help="No faults, but all the load it takes. Fails on any election.")
@click.option("--unreplicated", is_flag=True, help="Wipe the node of an unreplicated queue, to see the checker fail.")
@click.option("--patience", type=click.FloatRange(1), default=60, help="Seconds that recovery or draining may take.")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="By default, a folder in chaos-runs/.")
@click.option(
    "--check", type=click.Path(exists=True, file_okay=False, path_type=Path), help="Only judge this earlier run again."
)
def main(
    backend: str,
    seconds: float,
    min_faults: int,
    faults: str | None,
    seed: int | None,
    rate: float,
    saturate: bool,
    unreplicated: bool,
    patience: float,
    out: Path | None,
    check: Path | None,
) -> None:
    """Runs clients against three nodes under faults, and checks that nothing confirmed is lost.

    Exits with 0 if every check passed, 1 if one failed, and 2 if the run could not be made.
    """
    console = Console(markup=False, highlight=False, width=None if sys.stdout.isatty() else PIPED_COLUMNS)
    if check:
        _conclude(_judge_again(check), check, console)
    if saturate and (faults or unreplicated):
        raise click.UsageError("--saturate goes with neither --faults nor --unreplicated")
    load = workloads.unreplicated(rate) if unreplicated else workloads.standard(rate, len(NODES))
    if not unreplicated and find_spec("proton"):
        load += workloads.amqp10(rate, len(NODES))
    elif not unreplicated:
        console.print("No AMQP 1.0 workloads, as python-qpid-proton is not installed")
    if not unreplicated and BACKENDS[backend].listeners:
        load += workloads.stomp_and_mqtt(rate, NODES) + workloads.stream_protocol(rate, len(NODES))
    if saturate:
        load += workloads.flood(len(NODES))
    chosen = _choose_faults("none" if saturate else faults or ("wipe" if unreplicated else ""), backend)
    if not (unreplicated or saturate or "full-disk" in chosen):  # What is kept for undoing gives way to a full disk.
        load += workloads.undo(rate)
    seed = secrets.randbelow(10**6) if seed is None else seed
    out = out or Path("chaos-runs", f"{time.strftime('%Y%m%d-%H%M%S')}-{seed}")
    if out.exists() and any(out.iterdir()):
        raise click.BadParameter(f"{out} is not empty", param_hint="--out")
    out.mkdir(parents=True, exist_ok=True)
    console.print(f"Seed {seed}, in {out}. Faults: {', '.join(chosen) or 'none'}")
    logging.getLogger("pika").setLevel(logging.CRITICAL)  # Broken connections are in the history.
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Nodes and mounts must not outlive the run.
    plan = Plan(BACKENDS[backend], load, chosen, seed, seconds, min_faults, patience)
    try:
        with _progress(console) as show:
            checker = execute(plan, out.absolute(), show)
    except SetupError as error:
        raise CannotRun(str(error)) from None
    _conclude(checker, out, console)


def _choose_faults(names: str, backend: str) -> list[str]:
    def possible(means: frozenset[object]) -> list[str]:
        return [name for name, fault in FAULTS.items() if fault.means is None or fault.means in means]

    offered = possible(BACKENDS[backend].offers)
    sets = {"usual": possible(BACKENDS[backend].offers_to_all), "all": offered, "none": []}
    chosen = list(dict.fromkeys(fault for name in (names or "usual").split(",") for fault in sets.get(name, [name])))
    if unknown := [name for name in chosen if name not in offered]:
        problem = f"the {backend} back end has no {unknown[0]!r}, only {', '.join(offered)}"
        raise click.BadParameter(problem, param_hint="--faults")
    return list(dict.fromkeys([*chosen, *dict(UPGRADE)])) if dict(UPGRADE).keys() & chosen else chosen


def _judge_again(directory: Path) -> Checker:
    try:
        return judge(history.read(directory / history.FILE_NAME))
    except (OSError, EOFError, ValueError, LookupError) as error:
        raise CannotRun(f"cannot read the history in {directory}: {error!r}") from None


@contextmanager
def _progress(console: Console) -> Iterator[Callable[[str, Checker], None]]:
    last_line = 0, -float("inf")  # The faults and the seconds at that time.

    def show(doing: str, checker: Checker) -> None:
        nonlocal last_line
        faults, violations = len(checker.episodes), sum(checker.findings.counts.copy().values())
        line = f"{checker.seconds:5.0f} s {checker.confirmed:9,} confirmed {faults:4} faults {violations} violations  "
        status.update(line + doing)
        if faults > last_line[0] or (not console.is_terminal and checker.seconds > last_line[1] + LINE_SECONDS):
            last_line = faults, checker.seconds
            console.print(line + doing)

    with console.status("") as status:
        yield show


def _conclude(checker: Checker, directory: Path, console: Console) -> None:
    for title, (names, *figures), rows in verdict.tables(checker):
        columns = (Column(figure, justify="right") for figure in figures)
        table = Table(names, *columns, title=title, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False)
        for row in rows:
            table.add_row(*row, style="bold red" if row[-1].startswith("FAILED") else None)
        console.print(table)
    for example in verdict.examples(checker):
        console.print(example, style="red", soft_wrap=True)
    console.print(verdict.headline(checker), style="bold green" if checker.passed else "bold red", soft_wrap=True)
    timeline.write(checker, directory / timeline.FILE_NAME)
    console.print(f"Timeline: {directory / timeline.FILE_NAME}", soft_wrap=True)
    sys.exit(0 if checker.passed else 1)
