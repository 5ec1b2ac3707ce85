"""`leveret restore`."""

import json
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import BinaryIO, Final

import click

from leveret.broker.backup.definitions import Definitions, count
from leveret.broker.cli.client.api import path
from leveret.broker.cli.client.backup_file import BackupFile, Contents, open_backup
from leveret.broker.cli.client.command import Session, command, confirm, names_vhost
from leveret.broker.cli.client.failover import Failover, fallback_option
from leveret.broker.cli.client.failures import Exit, Failure
from leveret.broker.cli.client.impact import effects_of, tell
from leveret.broker.cli.client.output import View, counted, moment, progress, say
from leveret.broker.cli.client.restore_plan import Plan, obstacle, overflow

SHOWN_MAX: Final = 20


class Restore:
    """Each queue remembers how much of a backup it has taken, so any step may be repeated."""

    def __init__(self, nodes: Failover, backup: BackupFile) -> None:
        self.messages = self.queues = self.definitions = self.done_before = 0
        self._nodes = nodes
        self._backup = backup
        self._passed = 0

    def _request(self, method: str, contents: Contents, frames: bytes | None = None) -> View:
        target = path("restores", str(self._backup.manifest.id), contents.listed.vhost, contents.listed.name)
        headers = {"Content-Type": "application/octet-stream"}
        return dict(self._nodes.run(lambda: self._nodes.api.request(method, target, frames, headers=headers)))

    def target_of(self, contents: Contents, again: bool = False) -> View | None:
        """With `again`, as if a restore that has finished had never been."""
        try:
            target = self._request("GET", contents)
        except Failure as failure:
            if failure.code != Exit.NOT_FOUND:
                raise
            return None
        return target | {"sections": 0} if again and target["sections"] >= contents.sections else target

    def put_definitions(self, definitions: Definitions) -> None:
        if count(definitions):
            body = json.dumps(definitions).encode()
            report = self._nodes.run(lambda: self._nodes.api.request("POST", "definitions", body, seconds=None))
            for remark in report["not_applied"] if report else ():
                say(f"Not applied: {remark}")
            self.definitions += count(definitions)

    def put_messages(self, contents: Contents, again: bool, report: Callable[[int], None]) -> None:
        target = self.target_of(contents)
        done = target["sections"] if target else 0
        if done >= contents.sections and again:
            done = self._request("DELETE", contents)["sections"]
        self.done_before += 0 < contents.sections <= done
        self.queues += done < contents.sections
        for frames, messages in self._backup.pieces(contents, done):
            if frames:
                self._request("POST", contents, frames)
                self.messages += messages
            self._passed += messages
            report(self._passed)


def _list(heading: str, lines: Sequence[str]) -> bool:
    if lines:
        tell([{"text": heading, "items": lines[:SHOWN_MAX], "more": len(lines[SHOWN_MAX:])}])
    return bool(lines)


def _agree(session: Session, plan: Plan, work: Restore, again: bool, yes: bool) -> bool:
    """Asks all that there is to ask. Says whether definitions that differ are to be replaced."""
    targets = [(each, target) for each in (*plan.streams, *plan.queues) if (target := work.target_of(each, again))]
    if _list("These cannot be restored:", [cause for pair in targets if (cause := obstacle(*pair))]):
        raise Failure("nothing was changed. Delete them first, or choose others with --queue")
    _list("The backup lacks the messages of:", plan.gaps)
    joined = [
        f"{each.listed}: {counted(each.messages, 'message')} behind {target['messages']:,}"
        for each, target in targets
        if target["messages"] and not target["sections"]
    ]
    must_ask = _list("These hold messages, which stay. The backup's are added, and may repeat some:", joined)
    must_ask |= _list("Length limits drop messages:", [cause for pair in targets if (cause := overflow(*pair))])
    must_ask |= _tell_losses(session, plan.first)
    if must_ask:
        confirm("Restore?", yes)
    if not _list("These definitions differ from the backup's:", plan.differences):
        return False
    _tell_losses(session, plan.last(replaces=True))
    replaces = yes or (sys.stdin.isatty() and click.confirm("Replace them?", err=True))
    say("They are replaced, once the messages are in." if replaces else "They stay as they are; --yes replaces them.")
    return replaces


def _tell_losses(session: Session, definitions: Definitions) -> bool:
    """A policy of the backup may shorten a queue that is here now."""
    if not (definitions["policies"] or definitions["parameters"]):
        return False
    vhosts = {each["name"] for each in session.api.get("vhosts", columns="name")}
    rules = {key: [each for each in definitions[key] if each["vhost"] in vhosts] for key in ("policies", "parameters")}
    losses = [each for each in effects_of(session, "definitions", json.dumps(rules).encode()) if each["kind"] == "loss"]
    tell(losses)
    return bool(losses)


@command("restore", "leveret restore cluster.backup", "zstdcat shop.backup.zst | leveret restore - --queue orders")
@click.argument("file", type=click.File("rb"))
@click.option("--queue", "names", multiple=True, metavar="NAME", help="Only this one of the vhost. May be repeated.")
@click.option("--again", is_flag=True, help="Also into the queues that have had this backup before.")
@click.option("-y", "--yes", is_flag=True, help="Add to queues that hold messages; replace definitions that differ.")
@fallback_option
def restore(
    session: Session, file: BinaryIO, names: tuple[str, ...], again: bool, yes: bool, fallback_urls: tuple[str, ...]
) -> None:
    """Put a backup, or the part of it that --vhost and --queue name, into a running cluster. - is standard input.

    The whole file is checked first. A restore that was interrupted goes on where it stopped when it is run again.
    """
    with open_backup(file) as backup:
        vhost = session.vhost if names or names_vhost() else None
        plan = Plan(backup, session.api.get("definitions"), vhost, names)
        work = Restore(Failover(session.api, fallback_urls), backup)
        say(f"This backup of {backup.manifest.cluster} was taken at {moment(backup.manifest.taken_at)}.")
        replaces = _agree(session, plan, work, again, yes)
        with progress("Restoring") as report:
            passed = partial(_report, report, sum(each.messages for each in (*plan.streams, *plan.queues)))
            for definitions, queues in (plan.first, plan.streams), (plan.bindings, plan.queues):
                work.put_definitions(definitions)
                for contents in queues:
                    work.put_messages(contents, again, passed)
        work.put_definitions(plan.last(replaces))
    if work.done_before:
        say(f"Passed over {counted(work.done_before, 'queue')} that had this backup before; --again adds it again.")
    restored = f"{counted(work.messages, 'message')} into {counted(work.queues, 'queue')}"
    view = {"definitions": work.definitions, "messages": work.messages, "queues": work.queues}
    session.done(f"Restored {counted(work.definitions, 'definition')}, and {restored}.", view)


def _report(report: Callable[[int, int | None], None], total: int, done: int) -> None:
    report(done, total)
