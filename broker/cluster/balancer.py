"""What the catalog's leader does for the cluster: it starts moves, a few at a time, and sees leaving nodes out."""

from asyncio import Future, TimerHandle
from collections import deque
from typing import Final

from leveret.broker.catalog import changes
from leveret.broker.catalog.membership import is_vacated
from leveret.broker.catalog.model import Queue
from leveret.broker.cluster.spreading import Move, plan_moves
from leveret.broker.internode.messenger import Messenger
from leveret.broker.message.errors import BrokerError
from leveret.broker.replica.catalog_replica import CatalogReplica
from leveret.broker.replica.reconfiguration import Standing, reconcile
from leveret.broker.replica.relocator import STEP_SECONDS
from leveret.raft.group import Group
from leveret.raft.names import is_first_worker

MOVES_MAX: Final = 8  # At once, so that copying leaves the disks and the network to the clients.
MOVE_SECONDS_MAX: Final = 120.0  # A move that takes longer stops holding up the others.
PLAN_SECONDS_MIN: Final = 0.5  # Between plans, each of which looks at every queue.


class Balancer:
    def __init__(self, messenger: Messenger, catalog: CatalogReplica) -> None:
        self._messenger = messenger
        self._catalog = catalog
        self._planned: deque[Move] = deque()
        self._needs_plan = True
        self._planned_at = -PLAN_SECONDS_MIN
        self._submitted: list[Future[BrokerError | bool]] = []
        self._began: dict[int, float] = {}
        self._timer: TimerHandle | None = None

    @property
    def waiting_moves(self) -> int:
        """At least one while it is not known that there are none."""
        return len(self._planned) + len(self._submitted) or int(self._needs_plan)

    def nodes_changed(self) -> None:
        """They have come, gone, or changed their state."""
        self._planned.clear()
        self._needs_plan = True
        self.step_soon()

    def queue_changed(self, queue: Queue) -> None:
        wanted = min(queue.settings.replicas, len(self._catalog.machine.node_names))
        self._needs_plan |= len(queue.layout.assigned_nodes) != wanted

    def tick(self) -> None:
        if not self._timer:
            self._step()

    def step_soon(self) -> None:
        self._timer = self._timer or self._messenger.loop.call_later(STEP_SECONDS, self._step)

    def _step(self) -> None:
        self._timer = None
        group, own = self._catalog.group, self._catalog.machine.nodes.get(self._messenger.name)
        if group is None or not group.is_authoritative:
            self._planned.clear()
            self._needs_plan = True
            return
        self._submitted = [outcome for outcome in self._submitted if not outcome.done()]
        if own and own.token == self._catalog.token:  # Until it has registered, it can change nothing.
            self._start_moves()
        if self._seat_nodes(group) is Standing.MOVING or self._planned or self._submitted:
            self.step_soon()

    def _start_moves(self) -> None:
        catalog, now = self._catalog.machine, self._messenger.host.now()
        if self._needs_plan and not (self._planned or self._submitted) and now >= self._planned_at + PLAN_SECONDS_MIN:
            down = [name for name in catalog.nodes if not self._messenger.reaches(name)]
            self._planned.extend(plan_moves(catalog.placed_queues(), catalog.nodes, down))
            self._needs_plan, self._planned_at = bool(self._planned), now  # Some may be overtaken by events.
        if self._planned and not self._submitted:
            self._began = {queue_id: self._began.get(queue_id, now) for queue_id in catalog.moving}
            under_way = sum(
                now - self._began[queue.id] < MOVE_SECONDS_MAX
                and all(map(self._messenger.reaches, queue.layout.assigned_nodes))
                for queue in catalog.moving.values()
            )
            for _ in range(min(MOVES_MAX - under_way, len(self._planned))):
                self._submitted.append(self._catalog.submit(changes.move_queue(*self._planned.popleft())))

    def _seat_nodes(self, group: Group) -> Standing:
        """First workers vote on the catalog. One that leaves gives up its vote first, so its stop costs nothing."""
        catalog, members = self._catalog.machine, group.members
        vacated = [name for name in catalog.nodes if is_vacated(catalog, name)]
        for name in vacated:
            if name not in members.by_node and group.raft_log.members_committed and not self._submitted:
                self._submitted.append(self._catalog.submit(changes.remove_node(name, if_vacated=True)))
        # A founder that has not registered yet is awaited, unless the cluster has begun to lose nodes.
        known = list(dict.fromkeys([*catalog.nodes, *(() if catalog.removed_directories else members.by_node)]))
        standing = [name for name in members.by_node if name in members.voters or not is_first_worker(name)]
        seated = [name for name in known if name not in vacated and (name in standing or self._messenger.reaches(name))]
        return reconcile(group, self._messenger.host, seated, known) if seated else Standing.BLOCKED
