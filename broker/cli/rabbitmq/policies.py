"""Policies, parameters and definitions."""

import json
import sys
from pathlib import Path

import click

from leveret.broker.cli.client.api import path
from leveret.broker.cli.client.definitions import write_definitions
from leveret.broker.cli.client.output import say
from leveret.broker.cli.rabbitmq.shell import Code, Shell, VerbError, compact, if_missing, parse_json, verb


def _kind(shell: Shell) -> str:
    return "operator-policies" if "operator" in shell.verb else "policies"


@verb("set_operator_policy")
def set_policy(
    shell: Shell, name: str, pattern: str, definition: str, *, priority: int = 0, apply_to: str = "all"
) -> None:
    what = "operator policy override" if "operator" in shell.verb else "policy"
    shell.announce(
        f'Setting {what} "{name}" for pattern "{pattern}" to "{definition}" with priority "{priority}" '
        f'for vhost "{shell.vhost}" ...'
    )
    policy = {"pattern": pattern, "definition": parse_json(definition), "priority": priority, "apply-to": apply_to}
    shell.api.put(shell.path(_kind(shell), name), policy)


@verb("clear_operator_policy")
def clear_policy(shell: Shell, name: str) -> None:
    shell.announce(f'Clearing {"operator " * ("operator" in shell.verb)}policy "{name}" on vhost "{shell.vhost}" ...')
    shell.api.delete(shell.path(_kind(shell), name))


@verb("list_operator_policies")
def list_policies(shell: Shell) -> None:
    what = "operator policy overrides" if "operator" in shell.verb else "policies"
    shell.announce(f'Listing {what} for vhost "{shell.vhost}" ...')
    views = (each | {"definition": compact(each["definition"])} for each in shell.api.get(shell.path(_kind(shell))))
    shell.table(views, ("vhost", "name", "pattern", "apply-to", "definition", "priority"))


@verb()
def set_parameter(shell: Shell, component: str, name: str, value: str) -> None:
    """Unlike RabbitMQ's, it does not repeat the value, whose addresses may hold passwords."""
    shell.announce(f'Setting runtime parameter "{name}" for component "{component}" in vhost "{shell.vhost}" ...')
    shell.api.put(path("parameters", component, shell.vhost, name), {"value": parse_json(value)})


@verb()
def clear_parameter(shell: Shell, component: str, name: str) -> None:
    shell.announce(f'Clearing runtime parameter "{name}" for component "{component}" on vhost "{shell.vhost}" ...')
    shell.api.delete(path("parameters", component, shell.vhost, name))


@verb()
def list_parameters(shell: Shell) -> None:
    shell.announce(f'Listing runtime parameters for vhost "{shell.vhost}" ...')
    views = (each | {"value": compact(each["value"])} for each in shell.api.get("parameters"))
    shell.table((each for each in views if each["vhost"] == shell.vhost), ("component", "name", "value"))


@verb()
def set_global_parameter(shell: Shell, name: str, value: str) -> None:
    shell.announce(f'Setting global runtime parameter "{name}" to "{value}" ...')
    shell.api.put(path("global-parameters", name), {"value": parse_json(value)})


@verb()
def clear_global_parameter(shell: Shell, name: str) -> None:
    shell.announce(f'Clearing global runtime parameter "{name}" ...')
    with if_missing():
        shell.api.delete(path("global-parameters", name))


@verb()
def list_global_parameters(shell: Shell) -> None:
    shell.announce("Listing global runtime parameters ...")
    views = (each | {"value": compact(each["value"])} for each in shell.api.get("global-parameters"))
    shell.table(views, ("name", "value"))


@verb()
def set_cluster_name(shell: Shell, name: str) -> None:
    shell.announce(f"Setting cluster name to {name} ...")
    shell.api.put("cluster-name", {"name": name})


@verb()
def enable_feature_flag(shell: Shell, name: str) -> None:
    """Whatever a node can do is on, so this only checks the name."""
    shell.announce("Enabling all feature flags ..." if name == "all" else f'Enabling feature flag "{name}" ...')
    if name not in ("all", *(each["name"] for each in shell.api.get("feature-flags"))):
        raise VerbError(f"Leveret has no feature flag '{name}'", Code.USAGE)


@verb()
def export_definitions(shell: Shell, file: str) -> None:
    document = shell.api.get("definitions")
    if file == "-":
        click.echo(json.dumps(document))
        return
    shell.announce(f'Exporting definitions in JSON to a file at "{file}" ...')
    write_definitions(document, Path(file))


@verb()
def import_definitions(shell: Shell, file: str | None = None) -> None:
    try:
        data = sys.stdin.buffer.read() if file is None else Path(file).read_bytes()
    except OSError as error:
        raise VerbError(f"cannot read {file} ({error.strerror})", Code.DATA) from None
    origin = "standard input" if file is None else f'a file at "{file}"'
    shell.announce(f"Importing definitions in JSON from {origin} ...")
    report = shell.api.request("POST", "definitions", data, seconds=None) or {}
    for remark in report.get("not_applied", ()):
        say(f"Not applied: {remark}")
    if names := report.get("passwords_replaced"):
        say(f"Replaced the passwords of {', '.join(names)}")
    shell.succeed("Successfully imported the definitions.")
