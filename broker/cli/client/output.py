"""Tables, details and progress. Names and bodies are untrusted, so all text passes through `printable`."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, TypeAlias

import click

View: TypeAlias = dict[str, Any]
Columns: TypeAlias = Mapping[str, str | Callable[[View], object]]  # By heading: a field, or how to work it out.


def printable(text: str, keep: str = "") -> str:
    """Spells out whatever a terminal would obey or hide."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() or each in keep else ascii(each)[1:-1] for each in text)


def cell(value: object) -> str:
    match value:
        case None | "" | []:
            return "-"
        case bool():
            return "yes" if value else "no"
        case list():
            return ", ".join(map(cell, value))
        case dict():
            return " ".join(f"{printable(key)}={_nested(item)}" for key, item in value.items()) or "-"
    return printable(str(value))


def _nested(value: object) -> str:
    return printable(value) if isinstance(value, str) else json.dumps(value)


def size(count: int | None) -> str | None:
    from rich.filesize import decimal

    return None if count is None else decimal(count)


def counted(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'s' * (amount != 1)}"


def moment(milliseconds: int | None) -> str | None:
    return None if milliseconds is None else f"{datetime.fromtimestamp(milliseconds / 1000, UTC):%Y-%m-%dT%H:%M:%SZ}"


def say(text: str) -> None:
    """A remark for the person, which stays out of the pipe."""
    click.echo(printable(text), err=True)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def print_table(views: Iterable[View], columns: Columns, has_header: bool = True) -> None:
    """A pipe gets a line of tab-separated cells for each row."""
    rows: list[list[Any]] = [
        [how(view) if callable(how) else view.get(how) for how in columns.values()] for view in views
    ]
    if not sys.stdout.isatty():
        lines = [list(columns), *rows] if has_header else rows
        click.echo("".join("\t".join(map(cell, line)) + "\n" for line in lines), nl=False)
        return

    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, show_header=has_header)
    for place, heading in enumerate(columns):
        is_numeric = has_header and any(type(row[place]) in (int, float) for row in rows)
        table.add_column(heading, justify="right" if is_numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(cell(value)) for value in row))
    Console().print(table)


def print_details(details: Mapping[str, object]) -> None:
    pairs = [{"field": field, "value": value} for field, value in details.items()]
    print_table(pairs, {"field": "field", "value": "value"}, has_header=False)


@contextmanager
def progress(label: str, is_wanted: bool = True) -> Iterator[Callable[[int, int | None], None]]:
    """Gives a function to tell how much is done, and of how much if that is known. Only a terminal sees the bar."""
    if not (is_wanted and sys.stderr.isatty()):
        yield lambda done, total: None
        return

    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(printable(label), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
