"""Whether a node that has started can yet stand in for another."""

from typing import Final

from leveret.broker.catalog.catalog import Catalog
from leveret.broker.replica.catalog_replica import CATALOG_GROUP
from leveret.raft.host import Host

LEADERLESS_SECONDS: Final = 10.0  # Nothing can fill the replica of a queue that has no leader for so long.


class Readiness:
    """Follows only the replicas that the node started with. Later repairs, which may strike all nodes at once, must
    not take them all out of service."""

    def __init__(self, host: Host, catalog: Catalog) -> None:
        self._host = host
        self._catalog = catalog
        self._waiting: dict[int, float] | None = None  # By group, when it was last seen with a leader.

    def replicas_behind(self) -> int:
        """How many are still being filled or catching up. Ask only once the node has joined."""
        host, now = self._host, self._host.now()
        if self._waiting is None:
            self._waiting = dict.fromkeys([CATALOG_GROUP, *self._catalog.queues_by_id], now)
        for group_id in list(self._waiting):
            group = host.replica_set.get(group_id)
            if not self._is_relied_on(group_id) or self._is_up_to_date(group_id):
                del self._waiting[group_id]
            elif group and group.leader:
                self._waiting[group_id] = now
        return sum(now - led_at < LEADERLESS_SECONDS for led_at in self._waiting.values())

    def _is_relied_on(self, group_id: int) -> bool:
        queue, name = self._catalog.queues_by_id.get(group_id), self._host.name
        if queue is None:
            return group_id == CATALOG_GROUP
        return name in queue.layout.holders and name in queue.layout.assigned_nodes and len(queue.layout.holders) > 1

    def _is_up_to_date(self, group_id: int) -> bool:
        group = self._host.groups.get(group_id)
        if group is None or group.leader is None or not self._host.replica_set.is_filled(group):
            return False
        return group.leadership is not None or not group.replica.is_catching_up
