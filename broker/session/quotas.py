"""Limits on connections and channels, which hold for the cluster as a whole."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping
from typing import Final

from leveret.broker.internode.messenger import Messenger
from leveret.broker.internode.rpc import Rpc

TOPIC: Final = "quotas"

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
        rpc.answer_in_json(TOPIC, self._answer)

    def count(self, quota: str, step: int) -> None:
        self._open[quota] += step
        if not self._open[quota]:
            del self._open[quota]

    async def exhausted(self, limits: Mapping[str, int]) -> str | None:
        """The first quota that has no room. If all have, the caller counts what it opens before it waits again."""
        self._clock += 1
        ticket, messenger = (self._clock, self._messenger.name), self._messenger
        for quota in limits:
            self._requests.setdefault(quota, []).append(ticket)
        try:
            nodes = messenger.name, *messenger.host.linked
            counts = (await self._rpc.ask_in_json(nodes, TOPIC, [*ticket, list(limits)])).values()
        finally:
            for quota in limits:
                self._requests[quota].remove(ticket)
                if not self._requests[quota]:
                    del self._requests[quota]
        return next((quota for quota, limit in limits.items() if sum(each[quota] for each in counts) >= limit), None)

    async def in_use(self, quotas: list[str]) -> dict[str, int]:
        nodes = self._messenger.name, *self._messenger.host.linked
        counts = (await self._rpc.ask_in_json(nodes, TOPIC, [0, "", quotas])).values()  # A ticket ahead of all.
        return {quota: sum(each[quota] for each in counts) for quota in quotas}

    def _answer(self, question: tuple[int, str, list[str]]) -> dict[str, int]:
        time, node, quotas = question
        self._clock = max(self._clock, time)
        return {each: self._open[each] + bisect_left(self._requests.get(each, []), (time, node)) for each in quotas}
