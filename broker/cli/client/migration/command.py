"""`leveret migrate`."""

import secrets
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Final

import click
from click.core import ParameterSource

from leveret.broker.cli.client.api import path
from leveret.broker.cli.client.command import Session, command, confirm, yes_option
from leveret.broker.cli.client.definitions import explain
from leveret.broker.cli.client.failures import Failure
from leveret.broker.cli.client.impact import effects_of, tell
from leveret.broker.cli.client.migration import watching
from leveret.broker.cli.client.migration.brokers import PASSWORD_VARIABLE, Brokers
from leveret.broker.cli.client.migration.plan import MIGRATION_USER, Plan, full_name, settings_of, some
from leveret.broker.cli.client.migration.verdict import Tally
from leveret.broker.cli.client.migration.watching import patiently
from leveret.broker.cli.client.output import View, print_table, progress, say

_DROPPING: Final = ("message-ttl", "max-length", "max-length-bytes", "message-deduplication")
_COLUMNS: Final = ("vhost", "name", "waiting", "arrived", "left", "verdict", "reason")


@command(
    "migrate",
    "leveret migrate --from http://admin@rabbit:15672 --dry-run",
    "leveret migrate --from http://admin@rabbit:15672 --follow",
    "leveret migrate --to http://admin@rabbit:15672 --vhost shop",
)
@click.option(
    "--from", "from_url", metavar="URL", help=f"RabbitMQ's HTTP API. {PASSWORD_VARIABLE} may hold the password."
)
@click.option("--from-amqp", metavar="URL", help="Its AMQP port as the nodes reach it, if that is elsewhere.")
@click.option("--to", "to_url", metavar="URL", help="Go back to this RabbitMQ instead.")
@click.option("--to-amqp", metavar="URL", help="Likewise.")
@click.option("--other-ca-file", type=click.Path(exists=True, dir_okay=False), help="Trust this for its https:// URL.")
@click.option("--dry-run", is_flag=True, help="Only say what would move, and what would differ.")
@click.option("--follow", is_flag=True, help="Go on until the source's publishers have left.")
@click.option(
    "--idle",
    type=click.FloatRange(0),
    default=10,
    show_default=True,
    help="Seconds without a message before --follow may end.",
)
@yes_option
def migrate(
    session: Session,
    from_url: str | None,
    from_amqp: str | None,
    to_url: str | None,
    to_amqp: str | None,
    other_ca_file: str | None,
    dry_run: bool,
    follow: bool,
    idle: float,
    yes: bool,
) -> None:
    """Bring definitions and messages from RabbitMQ, or take them back. All vhosts, unless one is given.

    A message leaves its queue at the source once the destination has confirmed it. Interrupt and repeat it at will.
    """
    if bool(from_url) == bool(to_url) or (to_amqp if from_url else from_amqp):
        raise click.UsageError("give either --from, with --from-amqp if need be, or --to, with --to-amqp")
    has_vhost = click.get_current_context().get_parameter_source("vhost") is not ParameterSource.DEFAULT
    direction = "from" if from_url else "to"
    brokers = Brokers(session.api, direction, from_url or to_url or "", from_amqp or to_amqp, other_ca_file)
    with closing(brokers.other):
        with progress("Looking"):
            plan = Plan(brokers, session.vhost if has_vhost else None)
            preview = _preview(session, brokers, plan)
        summary = f"{preview['messages']:,} messages in {preview['queues']:,} queues {direction} {brokers.origin}"
        if dry_run:
            session.done(f"Nothing was changed. It would move {summary}, in the vhosts {some(plan.queues)}.", preview)
            return
        confirm(f"Copy the definitions, and move {summary}? They will no longer be at the source.", yes)
        watching.stop(brokers, list(plan.queues))  # Those of an earlier run.
        with progress("Copying definitions"):
            brokers.destination.request("POST", "definitions", plan.document, seconds=None)
        with _impersonating(brokers, list(plan.queues)):
            tallies = _move(brokers, plan, idle if follow else None)
        _conclude(session, brokers, plan, tallies, has_vhost)


def _preview(session: Session, brokers: Brokers, plan: Plan) -> View:
    """Says what will differ."""
    counts: list[View] = [
        {"vhost": vhost, "name": name} | each
        for vhost, queues in plan.queues.items()
        for name, each in brokers.count(brokers.source, vhost, queues).items()
        if each
    ]
    report: View = {}
    if brokers.direction == "from":
        report = brokers.here.request("POST", "definitions", plan.document, {"dry_run": True}, seconds=None)
        tell([each for each in effects_of(session, "definitions", plan.document) if each["kind"] == "loss"])
        explain(report, is_done=False)
    differences = plan.differences()
    if overflowing := some(_overflows(brokers, counts)):
        differences.append(f"With what they hold already, these will pass their length limits, by: {overflowing}.")
    if consumed := some(full_name(each) for each in counts if each["consumers"]):
        differences.append(f"The source's consumers will go on taking a share of: {consumed}.")
    for difference in differences:
        say(difference)
    messages = sum(each["messages"] for each in counts)
    return {
        "vhosts": list(plan.queues),
        "queues": len(counts),
        "messages": messages,
        "differences": differences,
    } | report


def _overflows(brokers: Brokers, counts: list[View]) -> Iterator[str]:
    waiting = {(each["vhost"], each["name"]): each["messages"] for each in counts}
    for queue in brokers.destination.get("queues"):
        limits = [each for each in settings_of(queue, "max-length") if isinstance(each, int)]
        coming = waiting.get((queue["vhost"], queue["name"]), 0)
        if limits and coming and (excess := (queue.get("messages_ready") or 0) + coming - min(limits)) > 0:
            yield f"{full_name(queue)} {excess:,}"


@contextmanager
def _impersonating(brokers: Brokers, vhosts: list[str]) -> Iterator[None]:
    """RabbitMQ takes a message with another's `user_id` only from a user with that tag."""
    if brokers.direction == "from" or brokers.has_amqp_login:
        yield
        return
    password = secrets.token_urlsafe(24)
    brokers.other.put(path("users", MIGRATION_USER), {"password": password, "tags": "impersonator"})
    for vhost in vhosts:
        brokers.other.put(
            path("permissions", vhost, MIGRATION_USER), dict.fromkeys(("configure", "write", "read"), ".*")
        )
    brokers.log_in_as(MIGRATION_USER, password)
    try:
        yield
    finally:
        brokers.other.delete(path("users", MIGRATION_USER))


def _move(brokers: Brokers, plan: Plan, idle_seconds: float | None) -> list[Tally]:
    def count(vhost: str) -> list[dict[str, View | None]]:
        ends = brokers.source, brokers.destination
        return [patiently(partial(brokers.count, end, vhost, plan.queues[vhost])) for end in ends]

    tallies: dict[str, list[Tally]] = {}
    for vhost, queues in plan.queues.items():
        if queues:
            source, destination = count(vhost)
            tallies[vhost] = [
                Tally(vhost, name, kind, source[name], destination[name]) for name, kind in queues.items()
            ]
    vhosts, waiting = list(tallies), {vhost: sum(tally.waiting for tally in each) for vhost, each in tallies.items()}
    try:
        for vhost in vhosts:
            queues = {tally.name: tally.kind for tally in tallies[vhost] if tally.destination_before}
            migration = {"uri": brokers.uri(vhost), "direction": brokers.direction, "follow": idle_seconds is not None}
            migration |= {"queues": queues, "expected": waiting[vhost]}
            patiently(partial(brokers.here.put, path("migrations", vhost), migration))
        watching.watch(brokers, vhosts, sum(waiting.values()), idle_seconds)
    except KeyboardInterrupt:
        say("Stopping. Run this again to go on.")
        if idle_seconds is None:
            watching.stop(brokers, vhosts)
            raise
    statuses = watching.stop(brokers, vhosts)
    with progress("Counting"):
        for vhost in vhosts:
            # Read before the counts, so that it speaks of no message that has not been copied.
            tracking = _tracking(brokers, tallies[vhost])
            source, destination = count(vhost)
            by_name = {each["name"]: each for each in statuses.get(vhost, {}).get("queues", [])}
            for tally in tallies[vhost]:
                tally.source_after, tally.destination_after = source[tally.name], destination[tally.name]
                tally.progress = by_name.get(tally.name)
                if tally.name in tracking and tally.destination_after and tally.has_same_end:
                    target = path("migrations", vhost, "tracking", tally.name)
                    patiently(partial(brokers.here.put, target, tracking[tally.name]))
    return [tally for each in tallies.values() for tally in each]


def _tracking(brokers: Brokers, tallies: list[Tally]) -> dict[str, View]:
    """By stream, how far its named readers and publishers have got."""
    found = {}
    for tally in tallies:
        if tally.kind == "stream" and brokers.direction == "from":
            try:
                tracking = brokers.other.get(path("stream", tally.vhost, tally.name, "tracking"))
            except Failure:
                say(f"Stored offsets of {tally.name}, if any, stay behind: they need rabbitmq_stream_management.")
            else:
                found[tally.name] = {field: tracking.get(field) or {} for field in ("offsets", "writers")}
    return found


def _conclude(session: Session, brokers: Brokers, plan: Plan, tallies: list[Tally], has_vhost: bool) -> None:
    queues = patiently(lambda: brokers.here.get("queues"))
    dropping = {(each["vhost"], each["name"]) for each in queues if settings_of(each, *_DROPPING)}
    for tally in tallies:
        tally.can_drop = (tally.vhost, tally.name) in dropping
    rows = [tally.view() for tally in tallies]
    for vhost, names in Plan(brokers, session.vhost if has_vhost else None).queues.items():
        rows += [
            {"vhost": vhost, "name": name, "verdict": "unfinished", "reason": "it was declared after the start"}
            for name in names.keys() - plan.queues.get(vhost, {}).keys()
        ]
    verdicts, arrived = Counter(row["verdict"] for row in rows), sum(max(0, row.get("arrived", 0)) for row in rows)
    if not session.as_json and (remarkable := [row for row in rows if row["reason"]]):
        print_table(remarkable, {column: column for column in _COLUMNS})
    summary = f"{arrived:,} messages arrived. Verified the counts of {verdicts['verified']:,} of {len(rows):,} queues."
    session.done(summary, {"arrived": arrived, "queues": rows})
    if verdicts["failed"]:
        raise Failure(f"queues that failed: {verdicts['failed']:,}. What did not move is still at the source")
    if verdicts["unfinished"]:
        raise Failure(f"queues that are unfinished: {verdicts['unfinished']:,}. Run this again, perhaps with --follow")
