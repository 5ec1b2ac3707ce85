"""What every verb shares: the node beside it, RabbitMQ's exit codes, and its forms of output."""

import csv
import json
import os
import socket
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, Final, TypeVar

import click

from leveret.broker.cli.client.api import Address, Api, bearer, path
from leveret.broker.cli.client.failures import Exit, Failure
from leveret.broker.cli.client.output import View, printable

CONTROL_VARIABLE: Final = "LEVERET_CONTROL_FILE"
VERBS: Final[dict[str, Callable[..., None]]] = {}

F = TypeVar("F", bound=Callable[..., None])


class Code(IntEnum):
    USAGE = 64
    DATA = 65
    NO_USER = 67
    UNAVAILABLE = 69
    SOFTWARE = 70
    TIMEOUT = 75


class VerbError(Exception):
    def __init__(self, message: str, code: Code = Code.UNAVAILABLE) -> None:
        super().__init__(message)
        self.code = code


def verb(*aliases: str) -> Callable[[F], F]:
    """The function's name is the verb, and its parameters after the shell are the arguments and the options."""

    def declare(function: F) -> F:
        VERBS.update(dict.fromkeys((function.__name__, *aliases), function))
        return function

    return declare


@contextmanager
def if_missing(message: str | None = None, code: Code = Code.UNAVAILABLE) -> Iterator[None]:
    """With no message, what is not there is no error."""
    try:
        yield
    except Failure as failure:
        if failure.code is not Exit.NOT_FOUND:
            raise
        if message:
            raise VerbError(message, code) from None


def local_node() -> str:
    name, _, host = (os.environ.get("RABBITMQ_NODENAME") or "rabbit").partition("@")
    return f"{name}@{host or socket.gethostname().partition('.')[0]}"


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise VerbError(f"Could not parse JSON document: {error}") from None


@dataclass
class Shell:
    verb: str
    node: str
    vhost: str
    formatter: str | None
    is_quiet: bool
    has_headers: bool
    timeout: float | None

    @cached_property
    def control(self) -> View:
        try:
            with open(os.environ.get(CONTROL_VARIABLE, "")) as file:
                return dict(json.load(file))
        except PermissionError as error:
            raise VerbError(f"only root and the node's own user may read {error.filename}") from None
        except (OSError, ValueError):
            raise Failure("it is not running, or is still starting", Exit.UNAVAILABLE) from None

    @cached_property
    def api(self) -> Api:
        return Api(Address(self.control["url"]), bearer(self.control["token"]), {}, self.timeout)

    def reconnect(self) -> None:
        """A node that starts again has another port and token."""
        for name in ("control", "api"):
            vars(self).pop(name, None)

    def path(self, kind: str, *names: str) -> str:
        return path(kind, self.vhost, *names)

    def announce(self, *lines: str) -> None:
        if not self.is_quiet and self.formatter not in ("json", "csv"):
            self.print(*lines)

    def print(self, *lines: str) -> None:
        click.echo("".join(printable(line) + "\n" for line in lines), nl=False)

    def succeed(self, message: str, **details: object) -> None:
        self.print(compact({"result": "ok", "node": self.node, **details}) if self.formatter == "json" else message)

    def table(self, views: Iterable[View], columns: Sequence[str]) -> None:
        rows = [[view.get(column) for column in columns] for view in views]
        if self.formatter == "json":
            objects = (compact(dict(zip(columns, row, strict=True))) + "\n" for row in rows)
            click.echo(f"[\n{','.join(objects)}]")
            return
        lines = [[_cell(value) for value in row] for row in ([columns] if rows and self.has_headers else []) + rows]
        if self.formatter == "csv":
            csv.writer(sys.stdout, quoting=csv.QUOTE_ALL, lineterminator="\n").writerows(lines)
            return
        if self.formatter == "pretty_table":
            widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
            lines = [list(map(str.ljust, line, widths)) for line in lines]
        click.echo("".join("\t".join(line) + "\n" for line in lines), nl=False)


def _cell(value: object) -> str:
    match value:
        case None:
            return ""
        case str():
            return printable(value)
        case list():
            return f"[{', '.join(map(_cell, value))}]"
        case dict():
            return _erlang(value)
    return compact(value)


def _erlang(value: object) -> str:
    if isinstance(value, dict):
        return f"[{','.join(f'{{{compact(key)},{_erlang(item)}}}' for key, item in value.items())}]"
    return compact(value)
