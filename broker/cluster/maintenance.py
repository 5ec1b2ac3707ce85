"""What an operator asks of the cluster, through any node: removing a node, rebalancing, and how far these have come."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Final, NamedTuple

from leveret.broker.catalog import changes
from leveret.broker.catalog.model import Queue
from leveret.broker.catalog.refusals import invalid
from leveret.broker.cluster.node import Node
from leveret.broker.cluster.spreading import plan_leaders
from leveret.broker.schema.history_pb2 import Actor
from leveret.raft.names import node_of, nodes_of

ELECTION_WAITS: Final = (0.1, 0.4, 1.5)  # In seconds, before a queue without a leader is held to have no majority.
NAMES_SHOWN_MAX: Final = 5
REBALANCE_ROUNDS: Final = 5
REBALANCE_PAUSE_SECONDS: Final = 0.25


class Duties(NamedTuple):
    """What one node is doing."""

    led: list[int]
    connections: int
    waiting_moves: int | None  # Known only to the catalog's leader.
    waiting_hand_overs: int


class Copy(NamedTuple):
    """One node's replica of a queue. The greater has the more complete log."""

    last_term: int
    last_index: int
    node: str
    leads: bool
    voters: list[str]


class Maintenance:
    """Each node has one, to answer the others."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._catalog = node.catalog
        self._rounds_left = 0  # Of a rebalance that was asked of this node.
        node.rpc.answer_in_json("duties", self._duties)
        node.rpc.answer_in_json("copies", self._copies)
        node.rpc.answer_in_json("hand-over", self._hand_over)

    async def duties(self, rebalances: bool = True) -> dict[str, Duties]:
        """By node, for those that answer. With `rebalances`, one that is under way counts as a waiting hand-over."""
        return {name: Duties(*answer) for name, answer in (await self._ask_all("duties", rebalances)).items()}

    async def rebalance(self) -> int:
        """Says how many leaderships are to move at once. More follow, if replicas are still on their way."""
        is_under_way, self._rounds_left = self._rounds_left > 0, REBALANCE_ROUNDS
        if not is_under_way:
            self._node.background.start(self._go_on_rebalancing())
        return await self._move_leaders(await self.duties())

    def misplaced_leaders(self, duties: dict[str, Duties]) -> dict[int, str]:
        """By queue, the node that would take over in a rebalance."""
        queues, resting = self._catalog.queues_by_id, self._node.host.resting
        leaders = {
            queue_id: name
            for name, each in duties.items()
            for queue_id in each.led
            if queue_id in queues and len(queues[queue_id].layout.assigned_nodes) > 1
        }
        able = duties.keys() - resting
        candidates = {key: [name for name in queues[key].layout.assigned_nodes if name in able] for key in leaders}
        return plan_leaders(leaders, candidates)

    async def _move_leaders(self, duties: dict[str, Duties]) -> int:
        successors = self.misplaced_leaders(duties)
        await self._ask_all("hand-over", list(successors.items()))
        return len(successors)

    async def _go_on_rebalancing(self) -> None:
        """A new node can lead only the replicas that have reached it, and an election can go to another node."""
        while self._rounds_left:
            await asyncio.sleep(REBALANCE_PAUSE_SECONDS)
            duties = await self.duties(rebalances=False)
            is_moving = any(duties.keys() >= set(each.layout.assigned_nodes) for each in self._catalog.moving.values())
            if not is_moving and not any(each.waiting_moves or each.waiting_hand_overs for each in duties.values()):
                are_all_led = sum(len(each.led) for each in duties.values()) >= len(self._catalog.queues_by_id)
                is_done = not await self._move_leaders(duties) and are_all_led
                self._rounds_left = 0 if is_done else self._rounds_left - 1

    async def remove(self, name: str, force: bool, actor: Actor | None = None) -> list[Queue]:
        """A running node only begins to leave. Returns the queues that `force` may have cost messages."""
        node = self._node
        await node.catalog_replica.current()
        if any(map(node.messenger.reaches, self._catalog.workers_of(self._catalog.node(name).name))):
            await node.catalog_replica.change(changes.by(actor, changes.set_draining(name, True, leaving=True)))
            return []
        stranded = await self._stranded_without(name)
        if stranded and not force:
            shown = ", ".join(queue.subject for queue in list(stranded)[:NAMES_SHOWN_MAX])
            raise invalid(
                f"'{name}' is down, and without it {len(stranded)} of its queues have no majority or no copy "
                f"({shown}). Start it again, or force its removal and lose what only it holds"
            )
        heirs = {queue.id: heir for queue, copies in stranded.items() if (heir := self._heir(copies, name))}
        await node.catalog_replica.change(changes.by(actor, changes.remove_node(name, heirs=heirs)))
        return list(stranded)

    async def _stranded_without(self, name: str) -> dict[Queue, list[Copy]]:
        queues = self._catalog.queues_by_id.values()
        stranded = {
            queue: list[Copy]() for queue in queues if queue.durable and name in nodes_of(queue.layout.involved)
        }
        for seconds in (0, *ELECTION_WAITS):
            if stranded:
                await asyncio.sleep(seconds)
                copies = defaultdict[int, list[Copy]](list)
                for answer in (await self._ask_all("copies", [queue.id for queue in stranded])).values():
                    for queue_id, copy in answer:
                        copies[queue_id].append(Copy(*copy))
                stranded = {queue: copies[queue.id] for queue in stranded if not any(c.leads for c in copies[queue.id])}
        return stranded

    def _heir(self, copies: list[Copy], leaving: str) -> str | None:
        """None also if the queue can still regain a majority, from nodes that are only down."""
        if not copies:
            return None
        best = max(copies)
        remaining = sum(node_of(voter) != leaving and voter in self._catalog.nodes for voter in best.voters)
        return best.node if remaining <= len(best.voters) // 2 else None

    async def _ask_all(self, topic: str, question: object) -> dict[str, Any]:
        return await self._node.rpc.ask_in_json(self._catalog.nodes, topic, question)

    # Answering

    def _duties(self, rebalances: bool | None) -> Duties:
        node, replica_manager = self._node, self._node.replica_manager
        led = [queue_id for queue_id, replica in replica_manager.replicas.items() if replica.group.leadership]
        plans = node.catalog_replica.group is not None and node.catalog_replica.group.is_authoritative
        waiting = node.balancer.waiting_moves if plans else None
        hand_overs = len(replica_manager.relocator.successors) or int(rebalances is not False and self._rounds_left > 0)
        return Duties(led, len(node.exclusive_queues.by_connection), waiting, hand_overs)

    def _copies(self, queue_ids: Sequence[int]) -> list[tuple[int, Copy]]:
        name, groups = self._node.name, filter(None, map(self._node.host.groups.get, queue_ids))
        return [
            (group.id, Copy(history.last_term, history.last_index, name, bool(group.leadership), group.members.voters))
            for group in groups
            if (history := group.raft_log).last_index
        ]

    def _hand_over(self, successors: Sequence[tuple[int, str]]) -> None:
        replica_manager = self._node.replica_manager
        for queue_id, successor in successors:
            if (replica := replica_manager.replicas.get(queue_id)) and replica.is_leading:
                replica_manager.relocator.hand_over(queue_id, successor)
