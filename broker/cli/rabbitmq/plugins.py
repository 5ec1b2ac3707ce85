"""`rabbitmq-plugins`."""

import os
import re
from contextlib import suppress
from pathlib import Path

from leveret.broker.cli.client.failures import Exit, Failure
from leveret.broker.cli.rabbitmq.shell import VERBS, Code, Shell, VerbError, verb
from leveret.broker.server.rabbitmq.plugins import BUILT_IN, listed, plugins_file, with_dependencies
from leveret.broker.version import VERSION


def _file() -> Path:
    return plugins_file(Path(os.environ.get("LEVERET_RABBITMQ_CONFIG") or "/etc/rabbitmq"), os.environ)


def _listed() -> set[str]:
    try:
        return set(listed(_file(), os.environ))
    except ValueError as error:
        raise VerbError(str(error), Code.DATA) from None


@verb("disable", "set")
def enable(shell: Shell, *names: str, offline: bool = False, online: bool = False) -> None:
    if not names and shell.verb != "set":
        raise VerbError("name at least one plugin", Code.USAGE)
    shell.announce(f"{'Dis' if shell.verb == 'disable' else 'En'}abling plugins on node {shell.node}:", *names)
    before = _listed()
    if shell.verb == "disable":
        after = {each for each in before if with_dependencies([each]).isdisjoint(names)}
    elif missing := [name for name in names if name not in BUILT_IN]:
        raise VerbError(f"Leveret does not have {', '.join(missing)}. `rabbitmq-plugins list` shows what is built in")
    else:
        after = {*names, *(before if shell.verb == "enable" else ())}
    if after != before:
        if "RABBITMQ_ENABLED_PLUGINS" in os.environ:
            raise VerbError("RABBITMQ_ENABLED_PLUGINS decides which plugins are enabled: change that")
        _file().write_text(f"[{','.join(sorted(after))}].\n")  # In place, as it is often mounted by itself.
    now, then = with_dependencies(after), with_dependencies(before)
    shell.print("The following plugins have been configured:", *(f"  {name}" for name in sorted(now)))
    shell.print(f"Applying plugin configuration to {shell.node}...")
    for word, changed in (("enabled", now - then), ("disabled", then - now)):
        if changed:
            shell.print(f"The following plugins have been {word}:", *(f"  {name}" for name in sorted(changed)), "")
    is_applied = not offline and _start(shell, now - then, online)
    if now == then:
        shell.print("Plugin configuration unchanged.")
    elif is_applied and not then - now:
        shell.print(f"started {len(now - then)} plugins.")
    else:
        shell.print("Offline change; changes will take effect at broker restart.")


def _start(shell: Shell, names: set[str], must: bool) -> bool:
    try:
        shell.api.post("control/plugins", {"plugins": sorted(names)})
    except Failure as failure:
        if must or failure.code is not Exit.UNAVAILABLE:
            raise
        return False
    return True


def list_plugins(
    shell: Shell,
    pattern: str = ".*",
    *,
    enabled: bool = False,
    implicitly_enabled: bool = False,
    minimal: bool = False,
    verbose: bool = False,
) -> None:
    shell.announce(f'Listing plugins with pattern "{pattern}" ...')
    explicit, mark = _listed(), " "
    every = with_dependencies(explicit)
    try:
        names = sorted(filter(re.compile(pattern).search, BUILT_IN))
    except re.error as error:
        raise VerbError(f"the pattern is not a regular expression: {error}", Code.USAGE) from None
    if enabled or implicitly_enabled:
        names = [name for name in names if name in (every if implicitly_enabled else explicit)]
    if minimal:
        shell.print(*names)
        return
    with suppress(Failure):
        shell.api.get("control/live")
        mark = "*"
    shell.announce(" Configured: E = explicitly enabled; e = implicitly enabled")
    shell.announce(f" | Status: * = running on {shell.node}", " |/")
    for name in names:
        state = "E" + mark if name in explicit else "e" + mark if name in every else "  "
        shell.print(f"[{state}] {name:{max(map(len, names))}} {VERSION}")


VERBS["list"] = list_plugins


@verb()
def is_enabled(shell: Shell, name: str, *more: str, offline: bool = False, online: bool = False) -> None:
    names = ", ".join((name, *more))
    shell.announce(f"Asking node {shell.node} if plugin {names} is enabled...")
    if not offline:
        shell.api.get("control/live")
    if missing := {name, *more} - (with_dependencies(_listed()) & BUILT_IN.keys()):
        raise VerbError(f"Plugin {', '.join(sorted(missing))} is not enabled on node {shell.node}")
    shell.succeed(f"Plugin {names} is enabled on node {shell.node}")
