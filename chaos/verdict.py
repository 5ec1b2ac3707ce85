"""The verdict, as tables of text that the terminal and the timeline both show."""

from collections import Counter
from typing import NamedTuple

from chaos.checker import LEVEL_SECONDS_MIN, Checker
from chaos.findings import Check


class Table(NamedTuple):
    title: str
    columns: list[str]  # The first holds names and the others figures.
    rows: list[list[str]]


def headline(checker: Checker) -> str:
    began, counts = checker.began, checker.findings.counts
    pause = max(checker.pauses, default=None)
    longest = f"{pause.seconds:.2f} s ({pause.workload}, {checker.cause(pause)})" if pause else "none"
    return (
        f"{'PASSED' if checker.passed else 'FAILED'}: {checker.confirmed:,} confirmed, {counts[Check.LOST]:,} lost, "
        f"{len(checker.episodes):,} faults, {checker.elections:,} elections in {checker.seconds:.0f} s "
        f"({began.backend}, seed {began.seed}). Longest pause: {longest}"
    )


def examples(checker: Checker) -> list[str]:
    return [f"{check.name.lower()}: {each}" for check, some in checker.findings.examples.items() for each in some]


def tables(checker: Checker) -> list[Table]:
    return [table for make in (_workloads, _faults, _resources, _checks) if (table := make(checker)).rows]


def _workloads(checker: Checker) -> Table:
    rows = []
    for account in checker.accounts.values():
        ends = account.destinations
        counts = (
            len(account.original),
            account.confirmed,
            account.nacked,
            account.resent,
            sum(end.delivered for end in ends),
            sum(end.redelivered for end in ends),
            sum(len(end.owed) for end in ends),
            account.confirmed_bytes >> 20,
        )
        rows.append([account.name, *(f"{count:,}" for count in counts), f"{max(end.slowest_s for end in ends):.1f} s"])
    columns = ["Published", "Confirmed", "Nacked", "Resent", "Delivered", "Redelivered", "Lost", "MiB", "Slowest"]
    return Table("Messages", ["Workload", *columns], rows)


def _faults(checker: Checker) -> Table:
    counts = Counter(episode.injected.fault for episode in checker.episodes)
    longest = {checker.cause(pause): f"{pause.seconds:.2f} s" for pause in sorted(checker.pauses)}
    rows = [[fault, f"{counts[fault]:,}", longest.get(fault, "-")] for fault in checker.began.faults]
    return Table("Faults", ["Fault", "Times", "Longest pause"], rows)


def _resources(checker: Checker) -> Table:
    exits = Counter(each.node for each in checker.exits)
    rows: dict[str, list[str]] = {}
    for level in checker.levels:
        figures = " / ".join(f"{figure / 2**20:,.0f}" for figure in (level.middle, level.last, level.peak))
        rows.setdefault(level.node, [level.node, str(exits[level.node])]).append(figures)
    title = "Nodes (MiB: middle third / last third / peak)"
    return Table(title, ["Node", "Stopped by itself", "Memory", "Disk"], list(rows.values()))


def _checks(checker: Checker) -> Table:
    def result(check: Check) -> str:
        if count := checker.findings.counts[check]:
            return f"FAILED ({count:,})"
        if checker.applies(check):
            return "ok"
        return f"not judged under {LEVEL_SECONDS_MIN} s" if check is Check.GREW else "does not apply"

    return Table("Checks", ["Check", "Result"], [[check.value, result(check)] for check in Check])
