"""The command line of all the programs. Options may stand anywhere, and each program takes every verb."""

import inspect
import math
import os
import socket
import sys
from importlib import import_module
from typing import Any, Final

import click

from leveret.broker.cli.client.failures import Exit, Failure
from leveret.broker.cli.client.output import say
from leveret.broker.cli.rabbitmq.shell import VERBS, Code, Shell, VerbError, local_node

_FLAGS: Final = (
    *("-q --quiet", "-s --silent", "--no-table-headers", "--table-headers", "-l --longnames", "-? --help"),
    *("--offline", "--online", "-E --enabled", "-e --implicitly-enabled", "-m --minimal", "-v --verbose"),
    *("--if-empty", "--if-unused", "--pre-hashed-password", "--global global_"),
)
_TEXTS: Final = (
    *("-n --node", "-p --vhost", "-t --timeout", "--erlang-cookie", "-P --pid", "--address", "--within", "--unit"),
    *("--apply-to", "--description", "--tags", "--default-queue-type", "--user"),
)
_WITHOUT_EFFECT: Final = ("longnames", "erlang_cookie", "table_headers")
_EQUIVALENTS: Final = {
    "join_cluster stop_app": "list the nodes in LEVERET_PEERS, and they form or join the cluster by themselves",
    "reset force_reset": "stop the node, and empty its data directory",
    "forget_cluster_node": "use `leveret nodes remove`",
    "force_boot force_standalone_khepri_boot": "use `leveret recover`",
    "drain suspend_listeners": "use `leveret nodes drain`",
    "revive resume_listeners": "use `leveret nodes resume`",
    "add_member grow add_replica": "use `leveret queues add-replica`",
    "delete_member shrink delete_replica": "use `leveret queues remove-replica`",
    "rebalance": "use `leveret queues rebalance`",
    "quorum_status stream_status list_unresponsive_queues": "use `leveret queues show`",
    "peek": "use `leveret queues browse`",
    "shovel_status restart_shovel delete_shovel federation_status": "use `leveret shovels`",
    "set_vm_memory_high_watermark": "set LEVERET_MEMORY_LIMIT, or the key in rabbitmq.conf, and restart",
    "set_disk_free_limit": "set LEVERET_DISK_FREE_LIMIT, or the key in rabbitmq.conf, and restart",
    "set_log_level": "set LEVERET_LOG_LEVEL, or the key in rabbitmq.conf, and restart",
    "report environment memory_breakdown observer runtime_thread_stats": "use `leveret status`",
    "log_tail log_tail_stream log_location rotate_logs": "the log is the container's output",
    "list_mqtt_connections list_stomp_connections list_stream_connections": "use `leveret connections`",
    "eval eval_file": "there is no Erlang here; the HTTP API does most of what that is used for",
}


def _parse(arguments: list[str]) -> dict[str, Any]:
    parameters = [
        click.Argument(["words"], nargs=-1),
        click.Option(["--priority"], type=int),
        click.Option(["--formatter"], type=click.Choice(["json", "csv", "table", "pretty_table"])),
        *(click.Option(each.split(), is_flag=True, default=None) for each in _FLAGS),
        *(click.Option(each.split()) for each in _TEXTS),
    ]
    context = click.Command("", params=parameters, add_help_option=False).make_context("", arguments)
    return {name: value for name, value in context.params.items() if value is not None and name not in _WITHOUT_EFFECT}


def _usage(name: str) -> str:
    def shown(each: inspect.Parameter) -> str:
        if each.kind is each.KEYWORD_ONLY:
            return f"[--{each.name.strip('_').replace('_', '-')}{'' if each.default is False else ' VALUE'}]"
        if each.kind is each.VAR_POSITIONAL:
            return f"[{each.name.upper()}...]"
        return each.name.upper() if each.default is each.empty else f"[{each.name.upper()}]"

    return " ".join([name, *map(shown, list(inspect.signature(VERBS[name]).parameters.values())[1:])])


def _node(named: str | None) -> str:
    own, host = local_node(), (named or "").partition("@")[2].partition(".")[0]
    if host not in ("", "localhost", *(each.partition(".")[0] for each in (socket.gethostname(), own.split("@")[1]))):
        raise VerbError(f"only the node in this container, {own}, can be asked. For {named}, use `leveret --url`")
    return own


def _seconds(text: str) -> float | None:
    if text in ("", "infinity", "-1"):
        return None
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise VerbError("the timeout must be a number of seconds", Code.USAGE)


def _run(program: str, arguments: list[str]) -> None:
    options = _parse(arguments)
    name, *words = options.pop("words") or ["help"]
    if name == "help" or options.get("help"):
        wanted = [each for each in (name, *words) if each in VERBS] or sorted(VERBS)
        click.echo(f"Usage: {program} [-q] [-p VHOST] [--formatter json|csv] [--timeout SECONDS] VERB\n")
        click.echo("\n".join(f"  {_usage(each)}" for each in wanted))
        return
    if name not in VERBS:
        advice = next((text for names, text in _EQUIVALENTS.items() if name in names.split()), None)
        advice = advice or f"`{program} help` lists what is here, and `leveret --help` the rest"
        raise VerbError(f"Command '{name}' not found. This is Leveret: {advice}", Code.USAGE)
    is_silent, is_quiet, is_bare = (options.pop(each, False) for each in ("silent", "quiet", "no_table_headers"))
    shell = Shell(
        name,
        _node(options.pop("node", None)),
        options.pop("vhost", "/"),
        options.pop("formatter", None),
        is_quiet or is_silent,
        not (is_silent or is_bare),
        _seconds(options.pop("timeout", "")),
    )
    try:
        inspect.signature(VERBS[name]).bind(shell, *words, **options)
    except TypeError:
        raise VerbError(f"Usage: {program} {_usage(name)}", Code.USAGE) from None
    try:
        VERBS[name](shell, *words, **options)
    except Failure as failure:
        context = f"node {shell.node}: " if failure.code is Exit.UNAVAILABLE else ""
        message = failure.message.removesuffix(" --url or LEVERET_URL names it")
        raise VerbError(context + message, Code.USAGE if failure.code is Exit.USAGE else Code.UNAVAILABLE) from None


def main(program: str, arguments: list[str]) -> int:
    for module in ("health", "listing", "plugins", "policies", "users"):
        import_module(f"leveret.broker.cli.rabbitmq.{module}")
    try:
        _run(program, arguments)
        return 0
    except click.UsageError as error:
        problem = VerbError(error.format_message(), Code.USAGE)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python would write again as it exits.
        return 0
    except (KeyboardInterrupt, click.Abort):
        return Exit.INTERRUPTED
    except OSError as error:
        problem = VerbError(str(error), Code.SOFTWARE)
    except VerbError as error:
        problem = error
    say("Error:")
    say(str(problem))
    return problem.code
