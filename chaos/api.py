"""Asks the cluster about itself, through its HTTP API."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Final, NamedTuple
from urllib.parse import quote

import requests

TIMEOUT_SECONDS: Final = 5


class Member(NamedTuple):
    node: str
    role: str
    term: int
    applied: int
    digest: str


class Api:
    def __init__(self, urls: Mapping[str, str]) -> None:
        self._urls = urls
        self._session = requests.Session()
        self._session.auth = ("guest", "guest")
        self._session.trust_env = False  # No proxy stands between here and loopback.
        self._session.headers["Connection"] = "close"  # Nodes come and go.

    def _get(self, node: str, path: str) -> requests.Response | None:
        with suppress(requests.RequestException):
            response = self._session.get(self._urls[node] + path, timeout=TIMEOUT_SECONDS)
            if response.ok:
                return response
        return None

    def _ask_any(self, path: str) -> Any:
        return next((response.json() for node in self._urls if (response := self._get(node, path))), None)

    def is_ready(self, node: str) -> bool:
        return self._get(node, "/ready") is not None

    def is_dispensable(self, node: str) -> bool:
        """Whether every group has a majority without it, the catalog and the queues of delayed messages included."""
        return self._get(node, "/api/health/checks/node-is-quorum-critical") is not None

    def voters(self, queue: str, digests: bool = False) -> list[Member]:
        """Those that are up and answer."""
        rows = self._ask_any(f"/api/queues/quorum/%2F/{quote(queue, safe='')}/status?digest={str(digests).lower()}")
        return [
            Member(row["Node Name"], row["Raft State"], row["Term"], row["Last Applied"], row.get("State Digest", ""))
            for row in rows or ()
            if row["Membership"] == "voter" and row["Raft State"] in ("leader", "follower")
        ]

    def leader(self, queue: str) -> str | None:
        return next((member.node for member in self.voters(queue) if member.role == "leader"), None)

    def redrive(self, node: str, queue: str) -> None:
        """Asks only if there is something to send, so that the queue can come to rest. It may well be refused."""
        url = f"{self._urls[node]}/api/queues/%2F/{quote(queue, safe='')}"
        with suppress(requests.RequestException):
            if self._session.get(url, timeout=TIMEOUT_SECONDS).json().get("messages_ready"):
                self._session.post(f"{url}/redrive", timeout=TIMEOUT_SECONDS)

    def depth(self, queue: str) -> tuple[int, int] | None:
        """Ready and unacked messages."""
        fields = self._ask_any(f"/api/queues/%2F/{quote(queue, safe='')}") or {}
        return (fields["messages_ready"], fields["messages_unacknowledged"]) if "messages_ready" in fields else None
