"""Follows the cluster's migrations until they are over, and stops them."""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Final

from leveret.broker.cli.client.api import path
from leveret.broker.cli.client.command import POLL_SECONDS
from leveret.broker.cli.client.failures import Exit, Failure
from leveret.broker.cli.client.migration.brokers import Brokers
from leveret.broker.cli.client.migration.plan import optional, some
from leveret.broker.cli.client.output import View, progress, say

OUTAGE_SECONDS_MAX: Final = 120
REPORT_SECONDS: Final = 10
AT_REST: Final = ("paused", "finished")


def patiently(request: Callable[[], Any]) -> Any:
    """For a request that may be repeated. The node that is asked may be the one that restarts."""
    deadline, has_said = time.monotonic() + OUTAGE_SECONDS_MAX, False
    while True:
        try:
            return request()
        except Failure as failure:
            if failure.code != Exit.UNAVAILABLE:
                raise
            if time.monotonic() > deadline:
                advice = "The cluster may be moving messages still: run this again, on any node"
                raise Failure(f"{failure.message}. {advice}", failure.code) from None
            if not has_said:
                say(f"Trying again for {OUTAGE_SECONDS_MAX} s: {failure.message}")
            has_said = True
            time.sleep(1)


def _migrations(brokers: Brokers, vhosts: list[str]) -> list[View]:
    return [each for each in patiently(lambda: brokers.here.get("migrations")) if each["vhost"] in vhosts]


def stop(brokers: Brokers, vhosts: list[str]) -> dict[str, View]:
    """Waits until nothing is on its way, and removes them. Gives their last statuses, by vhost."""
    here, statuses = brokers.here, {}
    for migration in _migrations(brokers, vhosts):
        patiently(partial(here.delete, path("migrations", migration["vhost"], "started")))
    while any(each["state"] not in AT_REST for each in _migrations(brokers, vhosts)):
        time.sleep(POLL_SECONDS)
    for migration in _migrations(brokers, vhosts):
        target = path("migrations", migration["vhost"])
        statuses[migration["vhost"]] = patiently(partial(here.get, target))
        with suppress(Failure):  # One that is paused does no harm.
            here.delete(target)
    return statuses


def _label(connection: View) -> str:
    return str((connection.get("client_properties") or {}).get("connection_name") or "")


def _client(connection: View) -> str:
    """RabbitMQ's own shovels and federation links have no address, and say what they are in their names."""
    label, host = _label(connection), connection.get("peer_host")
    if not host:
        return label or str(connection["name"])
    return f"{connection.get('user')} at {host}" + (f" ({label})" if label else "")


def publishers(brokers: Brokers, vhosts: list[str]) -> list[str]:
    """The source's connections, but for the migration's own and those that have only ever consumed."""
    consuming, publishing = set(), set()
    for channel in optional(brokers.source, "channels"):
        name = (channel.get("connection_details") or {}).get("name")
        if (channel.get("message_stats") or {}).get("publish"):
            publishing.add(name)
        elif channel.get("consumer_count"):
            consuming.add(name)
    return [
        _client(each)
        for each in brokers.source.get("connections")
        if each.get("vhost") in vhosts
        and each["name"] not in consuming - publishing
        and not _label(each).startswith("Migration of vhost")
    ]


def watch(brokers: Brokers, vhosts: list[str], expected: int, idle_seconds: float | None) -> None:
    """With `idle_seconds` it follows, until nothing has come for so long and no publisher is left."""
    counted: dict[str, int] = {}  # Another node that takes over counts from zero.
    moved, said = 0, set[str]()
    moved_at = reported_at = time.monotonic()

    def say_once(text: str) -> None:
        if text not in said:
            said.add(text)
            say(text)

    with progress("Moving") as show:
        while True:
            migrations, now = _migrations(brokers, vhosts), time.monotonic()
            if len(migrations) < len(vhosts):
                raise Failure("the migration was removed by someone else")
            for each in migrations:
                before, counted[each["vhost"]] = counted.get(each["vhost"], 0), each["moved"]
                if each["moved"] != before:
                    moved, moved_at = moved + each["moved"] - (before if each["moved"] > before else 0), now
                if each["reason"]:
                    say_once(f"Vhost {each['vhost']} is held up: {each['reason']}")
            show(moved, max(moved, expected))
            done, total = (sum(each[field] for each in migrations) for field in ("queues_done", "queues_total"))
            if all(each["state"] in AT_REST for each in migrations):
                return
            is_idle = idle_seconds is not None and now - moved_at > idle_seconds
            if is_idle and done + sum(each["problems"] for each in migrations) == total:
                if not (awaited := patiently(lambda: publishers(brokers, vhosts))):
                    return
                say_once(f"Nothing is waiting. Following until these leave the source, or Ctrl-C: {some(set(awaited))}")
                time.sleep(1)
            elif now - reported_at > REPORT_SECONDS and not sys.stderr.isatty():
                reported_at = now
                say(f"Moved {moved:,} messages of {expected:,}; {done:,} of {total:,} queues have caught up.")
            time.sleep(POLL_SECONDS)
