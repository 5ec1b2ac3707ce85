"""Limits on connections and channels, which hold for the cluster as a whole."""

import asyncio
import json
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Final

from leveret.broker.internode.messenger import Messenger
from leveret.broker.internode.rpc import Rpc

TOPIC: Final = "quotas"
ANSWER_SECONDS: Final = 3.0

Ticket = tuple[int, str]  # A logical time and a node, which put all requests in one order.


class Quotas:
    """Each node counts its own, and nothing is said until something with a limit is to be opened.

    That request then counts what is open on every node that answers, and the requests ahead of it. A node that was
    asked gives its own later requests later tickets, so of two rivals for the last place, exactly one gets it.
    """

    def __init__(self, messenger: Messenger, rpc: Rpc) -> None:
        self._messenger = messenger
        self._rpc = rpc
        self._open: Counter[str] = Counter()
        self._requests: dict[str, list[Ticket]] = {}
        self._clock = 0
        rpc.handlers[TOPIC] = self._answer

    def count(self, quota: str, step: int) -> None:
        self._open[quota] += step
        if not self._open[quota]:
            del self._open[quota]

    async def exhausted(self, limits: Mapping[str, int]) -> str | None:
        """The first quota that has no room. If all have, the caller counts what it opens before it waits again."""
        self._clock += 1
        ticket, messenger = (self._clock, self._messenger.name), self._messenger
        question = [json.dumps([*ticket, list(limits)]).encode()]
        for quota in limits:
            self._requests.setdefault(quota, []).append(ticket)
        try:
            asked = (
                self._rpc.ask(node, TOPIC, question, ANSWER_SECONDS)
                for node in (messenger.name, *messenger.host.linked)
            )
            counts = [json.loads(bytes(reply[0])) for reply in await asyncio.gather(*asked) if reply]
        finally:
            for quota in limits:
                self._requests[quota].remove(ticket)
                if not self._requests[quota]:
                    del self._requests[quota]
        return next((quota for quota, limit in limits.items() if sum(each[quota] for each in counts) >= limit), None)

    def _answer(self, parts: Sequence[bytes]) -> Sequence[bytes]:
        time, node, quotas = json.loads(bytes(parts[0]))
        self._clock = max(self._clock, time)
        ahead = {
            quota: self._open[quota] + bisect_left(self._requests.get(quota, []), (time, node)) for quota in quotas
        }
        return [json.dumps(ahead).encode()]
