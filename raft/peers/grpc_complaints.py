"""Tells the operator why a peer has no link: once for each cause, however often the link is tried."""

import logging
from typing import Final

UNREACHABLE_AFTER_S: Final = 5.0  # Nodes that start or restart together stay quiet.
CAUSE_LASTS_S: Final = 5.0  # Longer than an attempt, so two causes that take turns are not each news again.

logger = logging.getLogger(__name__)


class Complaints:
    def __init__(self) -> None:
        self._last_seen: dict[str, dict[str, float]] = {}
        self._silent_since: dict[str, float] = {}

    def unreachable(self, peer: str, address: str, now: float) -> None:
        advice = "Check that it runs, that the address is right and that no firewall blocks it"
        self._silent(peer, address, f"{advice}. On a very slow network, raise --peer-timeout", now)

    def unknown_host(self, peer: str, address: str, now: float) -> None:
        self._silent(peer, address, "Its host name does not resolve. Check the name, and this machine's DNS", now)

    def _silent(self, peer: str, address: str, advice: str, now: float) -> None:
        if now - self._silent_since.setdefault(peer, now) >= UNREACHABLE_AFTER_S:
            self._log(peer, f"Cannot reach node {peer} at {address}. {advice}", now)

    def answered(self, peer: str) -> None:
        self._silent_since.pop(peer, None)

    def wrong_secret(self, peer: str, address: str, now: float) -> None:
        self.answered(peer)
        advice = "Give every node the same cluster secret, or while it changes, the old one as the previous secret"
        self._log(peer, f"Node {peer} at {address} does not share this node's secret. {advice}", now)

    def wrong_node(self, peer: str, address: str, found: str, now: float) -> None:
        advice = "Correct the list of peers, or that node's name"
        self._log(peer, f"Expected node {peer} at {address}, but found node {found}. {advice}", now)

    def refusing(self, peer: str, objection: str, now: float) -> None:
        self._log(peer, f"Refusing a link with node {peer}: {objection}", now)

    def refused(self, peer: str, objection: str, now: float) -> None:
        self._log(peer, f"Node {peer} refuses a link: {objection}", now)

    def forget(self, peer: str) -> None:
        """The peer is linked or gone, so its next trouble is news."""
        self.answered(peer)
        self._last_seen.pop(peer, None)

    def _log(self, peer: str, line: str, now: float) -> None:
        last_seen = self._last_seen.get(peer, {})
        if line not in last_seen:
            logger.warning("%s", line if line.isprintable() else repr(line))
        self._last_seen[peer] = {cause: at for cause, at in last_seen.items() if now - at < CAUSE_LASTS_S} | {line: now}
