"""Moves the replicas and the leadership of the queues that this node leads."""

import logging
from asyncio import TimerHandle
from collections.abc import Mapping
from typing import Final

from leveret.broker.catalog import changes
from leveret.broker.catalog.model import Queue
from leveret.broker.replica.catalog_replica import CatalogReplica
from leveret.broker.replica.local_replica import LocalReplica
from leveret.broker.replica.reconfiguration import Standing, reconcile
from leveret.raft.host import Host

logger = logging.getLogger(__name__)

STEP_SECONDS: Final = 0.05
STEPS_MAX: Final = 128  # Queues attended to at once, so that a node's removal does not stall the traffic.
HAND_OVER_ATTEMPTS: Final = 100  # A successor that is still behind after so many steps is passed over.


class Relocator:
    def __init__(self, host: Host, catalog: CatalogReplica, replicas: Mapping[int, LocalReplica]) -> None:
        self.successors: dict[int, tuple[str, int]] = {}  # By queue: who is to lead it, and the attempts left.
        self._host = host
        self._catalog = catalog
        self._replicas = replicas
        self._watched: dict[int, None] = {}
        self._reporting: set[tuple[int, int]] = set()
        self._timer: TimerHandle | None = None

    def review(self, replica: LocalReplica, queue: Queue) -> None:
        if queue.layout.move or replica.group.members.by_node.keys() != set(queue.layout.assigned_nodes):
            self._watch(queue.id)

    def hand_over(self, queue_id: int, successor: str) -> None:
        self.successors[queue_id] = successor, HAND_OVER_ATTEMPTS
        self._watch(queue_id)

    def tick(self) -> None:
        for queue in self._catalog.machine.moving.values():
            if queue.layout.heir == self._host.name and self._catalog.is_current:
                self._inherit(queue)

    def _watch(self, queue_id: int) -> None:
        self._watched[queue_id] = None
        self._timer = self._timer or self._host.loop.call_later(STEP_SECONDS, self._step)

    def _step(self) -> None:
        self._timer = None
        for queue_id in list(self._watched)[:STEPS_MAX]:
            del self._watched[queue_id]
            replica, queue = self._replicas.get(queue_id), self._catalog.machine.placed_queue(queue_id)
            if not (replica and queue and replica.is_leading):
                self.successors.pop(queue_id, None)
            elif not self._catalog.is_current or self._move(replica, queue) or self._pass_on(replica):
                self._watched[queue_id] = None
        if self._watched:
            self._timer = self._host.loop.call_later(STEP_SECONDS, self._step)

    def _move(self, replica: LocalReplica, queue: Queue) -> bool:
        """Says whether there is more to do soon."""
        leadership, layout = replica.group.leadership, queue.layout
        if leadership is None or not layout.assigned_nodes:
            return False
        was_alone = not leadership.followers
        standing = reconcile(replica.group, self._host, layout.assigned_nodes, self._catalog.machine.nodes)
        if was_alone and leadership.followers:
            replica.answer_again()
        if standing is Standing.SETTLED:
            leadership.allow_unflushed_commits(replica.machine.settings.unreplicated)
            if layout.move and (report := (queue.id, layout.move)) not in self._reporting:
                self._reporting.add(report)
                finished = self._catalog.submit(changes.finish_move(*report))
                finished.add_done_callback(lambda _: self._reporting.discard(report))
        return standing is Standing.MOVING

    def _pass_on(self, replica: LocalReplica) -> bool:
        successor, attempts = self.successors.pop(replica.group.id, ("", 0))
        if not attempts or successor in self._host.resting or replica.group.hand_over_to(successor):
            return False
        self.successors[replica.group.id] = successor, attempts - 1
        return True

    def _inherit(self, queue: Queue) -> None:
        """An operator has given up the nodes that made the queue's majority, and this replica is the best left."""
        if replica := self._replicas.get(queue.id):
            members = replica.group.members
            if sum(voter in self._catalog.machine.nodes for voter in members.voters) < members.majority:
                logger.error("%a goes on from its replica here, and loses whatever had not reached it", queue.subject)
                replica.group.replica.go_on_alone()
