"""What every client command shares: its connection options, its examples, its questions and its endings."""

import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Final, NoReturn

import click
from click.core import ParameterSource

from leveret.broker.cli.client.api import Address, Api, basic, bearer, path, present
from leveret.broker.cli.client.failures import Exit, Failure
from leveret.broker.cli.client.output import Columns, View, print_details, print_json, print_table, printable

POLL_SECONDS: Final = 0.2
STDOUT_DESCRIPTOR: Final = 1
DEFAULT_LOGIN: Final = "guest"

yes_option: Final = click.option("-y", "--yes", is_flag=True, help="Do not ask.")
wait_option: Final = click.option("--wait/--no-wait", default=True, help="Whether to stay until the work is done.")
all_option: Final = click.option("-A", "--all-vhosts", is_flag=True, help="In every vhost.")


@dataclass
class Session:
    api: Api
    vhost: str
    as_json: bool

    def path(self, kind: str, *names: str) -> str:
        """Of something in the vhost."""
        return path(kind, self.vhost, *names)

    def list_in_vhost(self, kind: str, all_vhosts: bool, columns: Columns, query: Mapping[str, object] = {}) -> None:
        views = self.api.get(kind if all_vhosts else self.path(kind), **query)
        self.table(views, {"vhost": "vhost", **columns} if all_vhosts else columns)

    def table(self, views: list[View], columns: Columns) -> None:
        if self.as_json:
            print_json(views)
        else:
            print_table(views, columns)

    def details(self, view: View, shown: Mapping[str, object]) -> None:
        if self.as_json:
            print_json(view)
        else:
            print_details(shown)

    def done(self, summary: str, view: object = None) -> None:
        if self.as_json:
            print_json(view or {})
        else:
            click.echo(printable(summary))


def _connection_options(is_user_taken: bool) -> list[click.Parameter]:
    def option(name: str, help: str, **more: Any) -> click.Option:
        variable = "LEVERET_" + name.upper().replace("-", "_")
        flags = ["--login", name] if name == "user" and is_user_taken else [f"--{name}"]
        return click.Option(flags, envvar=variable, show_envvar=True, show_default=True, help=help, **more)

    return [
        click.Option(["--json", "as_json"], is_flag=True, help="Use JSON."),
        option("url", "Any node.", default="http://127.0.0.1:15672"),
        option("vhost", "The vhost.", default="/"),
        option("user", "Who logs in; guest unless given."),
        option("password", "Prefer the variable or the prompt: others can see an option."),
        option("token", "An OAuth 2 token, in place of those two. Prefer the variable."),
        option("ca-file", "Trust this for https:// URLs.", type=click.Path(exists=True, dir_okay=False)),
        option("cert-file", "A certificate to show, with its key.", type=click.Path(exists=True, dir_okay=False)),
    ]


def _connect(
    url: str, user: str | None, password: str | None, token: str | None, ca_file: str | None, cert_file: str | None
) -> Api:
    address = Address(url)
    user, password = user or address.user, password or address.password
    if token and (user or password):
        raise Failure("give a token or a user, not both: unset LEVERET_TOKEN, or the user and password", Exit.USAGE)
    authorization = bearer(token) if token else _basic_login(user or DEFAULT_LOGIN, password)
    return Api(address, authorization, present({"ca_certs": ca_file, "cert_file": cert_file}))


def _basic_login(user: str, password: str) -> str:
    if not password and user != DEFAULT_LOGIN:
        if not sys.stdin.isatty():
            raise Failure(f"set LEVERET_PASSWORD to the password of {user}", Exit.USAGE)
        password = click.prompt(f"Password of {printable(user)}", hide_input=True, err=True)
    return basic(user, password or DEFAULT_LOGIN)


@contextmanager
def _clean_endings() -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        failure.show()
        sys.exit(failure.code)
    except (KeyboardInterrupt, click.Abort):
        _abandon_output(Exit.INTERRUPTED)
    except BrokenPipeError:
        _abandon_output(Exit.PIPE_CLOSED)
    except OSError as error:
        Failure(str(error)).show()
        _abandon_output(Exit.FAILED)


def _abandon_output(code: Exit) -> NoReturn:
    """Python would try again, as it exits, to write what is buffered."""
    if sys.stdout is sys.__stdout__:
        os.dup2(os.open(os.devnull, os.O_WRONLY), STDOUT_DESCRIPTOR)
    sys.exit(code)


class ClientCommand(click.Command):
    """Its callback gets a `Session` first. Its epilog is examples, one a line."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params += _connection_options(any("--user" in each.opts for each in self.params))

    def invoke(self, ctx: click.Context) -> None:
        assert self.callback is not None
        if None in (sys.stdin, sys.stdout, sys.stderr):  # The socket would take its descriptor.
            raise click.UsageError("a standard stream is closed; redirect it to /dev/null instead")
        given = dict(ctx.params)
        login = [given.pop(name) for name in ("url", "user", "password", "token", "ca_file", "cert_file")]
        with _clean_endings(), closing(_connect(*login)) as api:
            self.callback(Session(api, given.pop("vhost"), given.pop("as_json")), **given)


def command(name: str, *examples: str) -> Callable[[Callable[..., None]], click.Command]:
    epilog = "\b\nExamples:\n" + "\n".join(f"  {example}" for example in examples)
    return click.command(name, cls=ClientCommand, epilog=epilog)


class Noun(click.Group):
    """With no verb, it lists."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        has_no_verb = not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names)
        return super().parse_args(ctx, ["list", *args] if has_no_verb and "list" in self.commands else args)


def names_vhost() -> bool:
    """For a command that is about the whole cluster unless told. LEVERET_VHOST does not narrow it."""
    return click.get_current_context().get_parameter_source("vhost") is ParameterSource.COMMANDLINE


def confirm(question: str, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise Failure(f"{question} There is no terminal to ask on, so pass --yes", Exit.USAGE)
    if not click.confirm(printable(question), err=True):
        raise Failure("nothing was changed")


def pairs_option(flag: str, name: str, help: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(flag, name, multiple=True, metavar="KEY=VALUE", callback=parse_pairs, help=help)


def parse_pairs(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> View:
    """A value is JSON if it can be, and otherwise text."""
    values: View = {}
    for pair in pairs:
        key, sign, text = pair.partition("=")
        if not (key and sign):
            raise click.BadParameter(f"{pair!r} is not KEY=VALUE")
        values[key] = text
        with suppress(ValueError, RecursionError):
            values[key] = json.loads(text, parse_constant=str)
    return values


def set_limits(session: Session, kind: str, name: str, limits: View) -> None:
    for limit, value in limits.items():
        session.api.put(path(kind, name, limit), {"value": value})
    session.done(f"Set the limits of {name}.")
