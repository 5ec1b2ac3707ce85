"""Saying what an action would do, before it is taken."""

import sys
from typing import Final

from leveret.broker.cli.client.command import Session, confirm
from leveret.broker.cli.client.failures import Exit, Failure
from leveret.broker.cli.client.output import View, say

NO_SUCH_ROUTE: Final = "404: Not Found"  # From release 0.1.0, whose nodes are drained in order to upgrade them.


def effects_of(session: Session, target: str, body: object) -> list[View]:
    try:
        method = "GET" if body is None else "POST"
        return list(session.api.request(method, f"impact/{target}", body, seconds=None)["effects"])
    except Failure as failure:
        if failure.message != NO_SUCH_ROUTE:
            raise
        return _unknown("this node cannot tell")


def _unknown(reason: str) -> list[View]:
    return [{"kind": "risk", "text": f"What that would destroy is not known: {reason}.", "items": [], "more": 0}]


def tell(effects: list[View]) -> None:
    for effect in effects:
        say(effect["text"])
        for item in effect["items"]:
            say(f"  {item}")
        if effect["more"]:
            say(f"  and {effect['more']:,} more")


def confirm_destruction(session: Session, question: str, target: str, yes: bool) -> None:
    """For the DELETE of `target`, whose purpose is to destroy."""
    if not yes:
        tell(effects_of(session, target, None))
        confirm(question, yes)


def warn_of_harm(session: Session, question: str, target: str, yes: bool, body: object = None) -> None:
    """For an action that is mostly harmless. A script is only told, as it must not depend on what clients are doing."""
    try:
        effects = [] if yes else effects_of(session, target, body)
    except Failure as failure:
        if failure.code != Exit.UNAVAILABLE:
            raise
        effects = _unknown(failure.message)  # An outage is when these are needed.
    if harms := [each for each in effects if each["kind"] != "note"]:
        tell(harms)
        confirm(question, yes=not sys.stdin.isatty())
