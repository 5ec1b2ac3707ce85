"""Runs this node's share of the cluster's links."""

import asyncio
from contextlib import suppress
from hashlib import sha256
from typing import Any, Final, NamedTuple

from leveret.broker.catalog import changes
from leveret.broker.catalog.documents import decode_document
from leveret.broker.catalog.shovels import LEVEL, MIGRATION, SHOVEL, Migration, Shovel, Upstream
from leveret.broker.message.errors import BrokerError
from leveret.broker.session.session import Sessions
from leveret.broker.shovel.federation import Demand, ExchangeLink, QueueLink
from leveret.broker.shovel.link import Link
from leveret.broker.shovel.migration import MigrationLinks
from leveret.broker.shovel.plans import LinkId, Plan, plans_of
from leveret.broker.shovel.shovel import ShovelLink

REVIEW_SECONDS: Final = 0.1
SURVEY_SECONDS: Final = 1.0
CUT_OFF_SECONDS: Final = 5.0  # An election takes less, and need not stop the links.
HELD_TOPIC: Final = "links_held"


class Running(NamedTuple):
    plan: Plan
    link: Link | MigrationLinks
    task: asyncio.Task[None]


class Supervisor:
    """A link that no node holds is started by the one that ranks highest for it, among those up and not drained.

    It then stays there, as moving it could reorder messages. While nodes disagree about who is up, two may run one
    link. They share its messages as any two consumers do, until the lower one hears of the other.
    """

    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        self._node = sessions.node
        self._demand = Demand(
            sessions, lambda: [link for _, link, _ in self._running.values() if isinstance(link, Link)]
        )
        self._plans: dict[LinkId, Plan] = {}
        self._running: dict[LinkId, Running] = {}
        self._ending: dict[LinkId, tuple[Running, asyncio.Task[None]]] = {}
        self._paused: dict[LinkId, dict[str, Any]] = {}  # The last statuses of those that have ended here.
        self._reviewing: asyncio.Task[None] | None = None
        self._node.rpc.answer_in_json(HELD_TOPIC, lambda _: [*self._running, *self._ending])

    def start(self) -> None:
        self._reviewing = self._node.background.start(self._follow_catalog())

    async def stop(self) -> None:
        if self._reviewing:
            self._reviewing.cancel()
        for link_id in list(self._running):
            self._end(link_id)
        if self._ending:
            await asyncio.wait([task for _, task in self._ending.values()], timeout=CUT_OFF_SECONDS)

    def restart(self, link_id: LinkId) -> None:
        if link_id in self._running:
            self._end(link_id)

    def statuses(self) -> dict[LinkId, dict[str, Any]]:
        held = {link_id: running for link_id, (running, _) in self._ending.items()} | self._running
        return self._paused | {link_id: running.link.status() for link_id, running in held.items()}

    async def _follow_catalog(self) -> None:
        node, catalog = self._node, self._node.catalog
        planned_at, reviewed = -1, object()
        current_at = surveyed_at = node.loop.time()
        while True:
            await asyncio.sleep(REVIEW_SECONDS if self._plans else 5 * REVIEW_SECONDS)
            now = node.loop.time()
            if not node.view.has_majority:
                for link_id in list(self._running) if now - current_at > CUT_OFF_SECONDS else ():
                    self._end(link_id)
                continue
            current_at, down = now, node.view.down
            serving = [name for name, each in catalog.nodes.items() if name not in down and not each.draining]
            if catalog.level >= LEVEL and planned_at != catalog.index:
                planned_at = catalog.index
                self._take_plans(serving)
            situation = planned_at, serving, set(self._ending)
            if self._plans and (situation != reviewed or now - surveyed_at > SURVEY_SECONDS):
                reviewed, surveyed_at = situation, now
                await self._review(serving, planned_at)

    def _take_plans(self, serving: list[str]) -> None:
        former, self._plans = self._plans, {}
        for vhost in self._node.catalog.vhosts.values():
            self._plans |= plans_of(vhost)
        for link_id, plan in former.items():
            new = self._plans.get(link_id)
            if new is None or new.is_started:
                self._paused.pop(link_id, None)
            if link_id in self._running:
                if new != plan:
                    self._end(link_id, is_gone=new is None)
            elif new is None and not plan.is_started and self._is_chosen(link_id, plan, serving):
                self._node.background.start(self._link(link_id, plan).discard())

    async def _review(self, serving: list[str], planned_at: int) -> None:
        node = self._node
        peers = set(node.catalog.nodes) - {node.name, *node.view.down}
        answers = await node.rpc.ask_in_json(peers, HELD_TOPIC, None)
        holders: dict[LinkId, list[str]] = {}
        for peer, link_ids in answers.items():
            for fields in link_ids:
                holders.setdefault(LinkId(*fields), []).append(peer)
                self._paused.pop(LinkId(*fields), None)
        may_start = answers.keys() == peers and node.catalog.index == planned_at
        for link_id, plan in self._plans.items():
            if link_id in self._running:
                rivals = [node.name, *holders.get(link_id, ())]
                if node.name not in serving or not self._is_chosen(link_id, plan, rivals):
                    self._end(link_id)
                continue
            is_free = link_id not in holders and link_id not in self._ending
            if may_start and is_free and plan.is_started and self._is_chosen(link_id, plan, serving):
                link = self._link(link_id, plan)
                self._running[link_id] = Running(plan, link, node.background.start(self._run(link_id, link)))

    def _is_chosen(self, link_id: LinkId, plan: Plan, nodes: list[str]) -> bool:
        chosen = max(nodes, key=lambda node: sha256(ascii((node, *link_id)).encode()).digest(), default=None)
        return chosen == self._node.name and not isinstance(plan.definition, str)

    def _link(self, link_id: LinkId, plan: Plan) -> Link | MigrationLinks:
        vhost, kind, name, upstream, _ = link_id
        if isinstance(plan.definition, Shovel):
            return ShovelLink(self._sessions, vhost, name, plan.definition)
        if isinstance(plan.definition, Migration):
            return MigrationLinks(self._sessions, vhost, plan.definition)
        assert isinstance(plan.definition, Upstream)
        if kind == "exchange":
            return ExchangeLink(self._sessions, vhost, name, upstream, plan.definition)
        return QueueLink(self._sessions, vhost, name, upstream, plan.definition, self._demand)

    async def _run(self, link_id: LinkId, link: Link | MigrationLinks) -> None:
        """A shovel that has done its work is deleted, and a migration is paused, so that its result can be read."""
        await link.run()
        vhost, component, name, *_ = link_id
        while True:
            with suppress(BrokerError, KeyError):
                if component == SHOVEL:
                    await self._node.catalog_replica.change(changes.delete_parameter(vhost, SHOVEL, name))
                else:
                    value = decode_document(self._node.catalog.vhost(vhost).parameters[MIGRATION, name])
                    await self._node.catalog_replica.change(changes.put_parameter(vhost, MIGRATION, name, value, True))
                # At once, since it may be defined again before the next review.
                return self._end(link_id, is_gone=component == SHOVEL)
            await asyncio.sleep(CUT_OFF_SECONDS)

    def _end(self, link_id: LinkId, is_gone: bool = False) -> None:
        running = self._running.pop(link_id)
        running.task.cancel()

        async def finish() -> None:
            await asyncio.wait([running.task])
            if is_gone:
                await running.link.discard()
            await asyncio.sleep(2 * REVIEW_SECONDS)  # So that a review sees it come and go.
            if link_id in self._plans:
                self._paused[link_id] = running.link.status() | {"state": "paused"}
            del self._ending[link_id]

        self._ending[link_id] = running, self._node.background.start(finish())
