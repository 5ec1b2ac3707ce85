"""Keeps each node's shares of the vhosts' limits current, and makes publishers wait for them."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Mapping
from typing import Final

from leveret.broker.catalog.model import VHost
from leveret.broker.cluster.node import Node
from leveret.broker.internode.futures import resolve
from leveret.broker.session.tenant import Report, Tenant

logger = logging.getLogger(__name__)

TOPIC: Final = "tenants"
ROUND_SECONDS: Final = 0.25
ROUND_SECONDS_MIN: Final = 0.01  # When publishers wait for one.
ROUND_TIME_SHARE_MAX: Final = 0.25  # Each node counts the bytes of a vhost's queues in a round, and others need it too.
IDLE_SECONDS: Final = 5.0  # After a vhost's last publish here, this node goes on asking about it for so long.
WARNING_SECONDS: Final = 60.0


class Tenants:
    """Nothing is said between nodes about a vhost that has neither limit, or no publishers."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._by_vhost: dict[VHost, Tenant] = {}
        self._lines: defaultdict[VHost, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._published_at: dict[VHost, float] = {}  # Those that the rounds are about.
        self._warned_at: dict[VHost, float] = {}
        self._rounds: asyncio.Task[None] | None = None
        self._round_ended = asyncio.Event()
        self._hurry: asyncio.Future[None] = node.loop.create_future()
        node.rpc.answer_in_json(TOPIC, self._answer)
        node.access_watchers.append(self._follow_limits)

    def of(self, vhost: VHost) -> Tenant:
        if vhost not in self._by_vhost:
            self._by_vhost[vhost] = Tenant()
            self._configure(vhost, vhost.limits)
        return self._by_vhost[vhost]

    def _configure(self, vhost: VHost, limits: dict[str, int]) -> None:
        self._by_vhost[vhost].configure(limits, 1 + len(self._node.host.linked), self._node.loop.time())

    def _follow_limits(self) -> None:
        for vhost in list(self._by_vhost):
            is_deleted = self._node.catalog.vhosts.get(vhost.name) is not vhost
            self._configure(vhost, {} if is_deleted else vhost.limits)
            if is_deleted:
                for table in (self._by_vhost, self._lines, self._published_at, self._warned_at):
                    table.pop(vhost, None)

    # For the publishers of a vhost that has a limit

    def must_wait(self, vhost: VHost) -> bool:
        return self._delay(vhost) > 0 or self.of(vhost).needs_allowance or self._lines[vhost].locked()

    async def turn(self, vhost: VHost) -> None:
        """Publishers take turns in the order that they came."""
        tenant = self.of(vhost)
        async with self._lines[vhost]:
            while tenant.is_limited:
                if delay := self._delay(vhost):
                    await asyncio.sleep(min(delay, ROUND_SECONDS))
                elif tenant.needs_allowance:
                    resolve(self._hurry, None)
                    await self._round_ended.wait()
                else:
                    return

    def _delay(self, vhost: VHost) -> float:
        now = self._published_at[vhost] = self._node.loop.time()
        if self._rounds is None:
            self._rounds = self._node.background.start(self._run_rounds())
        return self.of(vhost).delay(now)

    # Between nodes

    async def _run_rounds(self) -> None:
        loop = self._node.loop
        while self._published_at:
            began, self._hurry = loop.time(), loop.create_future()
            await self._take_shares()
            self._end_round()
            timer = loop.call_later(ROUND_SECONDS, resolve, self._hurry, None)
            pause = max((loop.time() - began) * (1 / ROUND_TIME_SHARE_MAX - 1), ROUND_SECONDS_MIN)
            await asyncio.sleep(min(pause, ROUND_SECONDS))
            await self._hurry
            timer.cancel()
            for vhost, published_at in list(self._published_at.items()):
                if published_at < began - IDLE_SECONDS:
                    del self._published_at[vhost]
                    self.of(vhost).forget_shares()
        self._rounds = None
        self._end_round()

    def _end_round(self) -> None:
        self._round_ended.set()
        self._round_ended.clear()

    async def _take_shares(self) -> None:
        asked = {vhost: (self.of(vhost), self.of(vhost).spent_bytes) for vhost in self._published_at}
        reports = await self.reports({vhost.name: tenant.fair_allowance() for vhost, (tenant, _) in asked.items()})
        now = self._node.loop.time()
        for vhost, (tenant, spent_before) in asked.items():
            if vhost in self._published_at and (own := reports[vhost.name].pop(self._node.name, None)):
                tenant.take_shares(own, list(reports[vhost.name].values()), spent_before, now)
                if tenant.is_full and now >= self._warned_at.get(vhost, -WARNING_SECONDS) + WARNING_SECONDS:
                    self._warned_at[vhost] = now
                    logger.warning("Refusing publishes: vhost %a holds its max-bytes, %d", vhost.name, tenant.max_bytes)

    async def reports(self, allowances: Mapping[str, int | None]) -> dict[str, dict[str, Report]]:
        """By vhost and node. With a vhost's name may go an allowance, to which each node lowers its own."""
        node = self._node
        answers = await node.rpc.ask_in_json((node.name, *node.host.linked), TOPIC, allowances)
        return {
            vhost: {name: Report(*answer[vhost]) for name, answer in answers.items() if vhost in answer}
            for vhost in allowances
        }

    def _answer(self, allowances: dict[str, int | None]) -> dict[str, Report]:
        reports = {}
        for name, allowance in allowances.items():
            if vhost := self._node.catalog.vhosts.get(name):
                tenant = self.of(vhost)
                if allowance is not None:
                    tenant.trim(allowance)
                held_bytes = self._held_bytes(vhost) if tenant.max_bytes >= 0 else 0
                reports[name] = tenant.report(held_bytes, self._node.loop.time())
        return reports

    def _held_bytes(self, vhost: VHost) -> int:
        """A queue counts on its leader or, while none is in reach, on the first of its voters that is."""
        view, size = self._node.view, 0
        for queue in vhost.queues.values():
            if replica := view.replicas.get(queue.id):
                counted_on = replica.group.leader
                if counted_on is None or not view.reaches(counted_on):
                    counted_on = min(filter(view.reaches, replica.group.members.voters), default=None)
                if counted_on == self._node.name:
                    size += replica.machine.message_bytes
        return size
