"""Asks the cluster about itself, through its HTTP API."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Final, NamedTuple
from urllib.parse import quote

import requests

TIMEOUT_SECONDS: Final = 5
USER: Final = ("guest", "guest")


class Member(NamedTuple):
    node: str
    role: str
    term: int
    applied: int
    digest: str


class Api:
    def __init__(self, urls: Mapping[str, str]) -> None:
        self.sessions: list[str] = []  # The names that stand for MQTT sessions, and not for queues.
        self._urls = urls

    def call(self, node: str, method: str, path: str, body: Any = None) -> requests.Response | None:
        """On a connection of its own, as nodes come and go and several threads ask."""
        with suppress(requests.RequestException), requests.Session() as session:
            session.trust_env = False  # No proxy stands between here and loopback.
            response = session.request(method, self._urls[node] + path, json=body, auth=USER, timeout=TIMEOUT_SECONDS)
            if response.ok:
                return response
        return None

    def _ask_any(self, path: str) -> Any:
        return next((response.json() for node in self._urls if (response := self.call(node, "GET", path))), None)

    def is_ready(self, node: str) -> bool:
        return self.call(node, "GET", "/ready") is not None

    def is_behind(self, node: str) -> bool:
        """Whether it has yet to take up the latest feature level."""
        response = self.call(node, "GET", "/api/overview")
        levels = response.json().get("feature_level") if response else None
        return not levels or levels["level"] < levels["latest"]

    def is_dispensable(self, node: str) -> bool:
        """Whether every group reaches a majority without it, including the catalog and queues of delayed messages."""
        return self.call(node, "GET", "/api/health/checks/node-is-quorum-critical") is not None

    def voters(self, queue: str, digests: bool = False) -> list[Member]:
        """Those that are up and answer."""
        group = "/api/mqtt/%2F" if queue in self.sessions else f"/api/queues/quorum/%2F/{quote(queue, safe='')}"
        rows = self._ask_any(f"{group}/status?digest={str(digests).lower()}")
        return [
            Member(row["Node Name"], row["Raft State"], row["Term"], row["Last Applied"], row.get("State Digest", ""))
            for row in rows or ()
            if row["Membership"] == "voter" and row["Raft State"] in ("leader", "follower")
        ]

    def leader(self, queue: str) -> str | None:
        return next((member.node for member in self.voters(queue) if member.role == "leader"), None)

    def redrive(self, node: str, queue: str) -> None:
        """Asks only if there is something to send, so that the queue can come to rest. It may well be refused."""
        if self.ready(node, queue):
            self.call(node, "POST", f"/api/queues/%2F/{quote(queue, safe='')}/redrive")

    def ready(self, node: str, queue: str) -> bool:
        """Whether it is known to have a ready message."""
        response = self.call(node, "GET", f"/api/queues/%2F/{quote(queue, safe='')}")
        return bool(response and response.json().get("messages_ready"))

    def depth(self, queue: str) -> tuple[int, int] | None:
        """Ready and unacked messages."""
        if queue in self.sessions:
            session = self._ask_any(f"/api/mqtt/%2F/sessions/{queue}")
            return (session["messages"], 0) if session else None
        fields = self._ask_any(f"/api/queues/%2F/{quote(queue, safe='')}") or {}
        return (fields["messages_ready"], fields["messages_unacknowledged"]) if "messages_ready" in fields else None
