"""What a node knows of itself and its cluster, for those who only look."""

from collections.abc import Iterable, Mapping

from leveret.broker.replica.catalog_replica import CatalogReplica
from leveret.broker.replica.local_replica import LocalReplica
from leveret.raft.group import Group
from leveret.raft.host import Host


class ClusterView:
    def __init__(self, host: Host, catalog_replica: CatalogReplica, replicas: Mapping[int, LocalReplica]) -> None:
        self.replicas = replicas  # Those on this node, by queue id.
        self.groups: Mapping[int, Group] = host.groups
        self.wall_time_ms = host.wall_time_ms
        self.holding_back = catalog_replica.holding_back
        self.supported_level = host.levels.supported
        self._host = host
        self._catalog_replica = catalog_replica

    def reaches(self, node: str) -> bool:
        return node == self._host.name or node in self._host.linked

    def not_voting(self, queue_ids: Iterable[int] | None) -> frozenset[int]:
        """This node's replicas that are damaged or halted, and those among `queue_ids` that are being filled."""
        groups = self.groups
        chosen = groups if queue_ids is None else groups.keys() & queue_ids
        filling = [queue_id for queue_id in chosen if not groups[queue_id].replica.is_voter]
        return frozenset([*filling, *self._host.replica_set.damaged_voters, *self._host.replica_set.halted])

    @property
    def linked(self) -> list[str]:
        return sorted(self._host.linked)

    @property
    def down(self) -> list[str]:
        return [node for node in self._catalog_replica.machine.nodes if not self.reaches(node)]

    @property
    def cluster_id(self) -> str:
        return self._host.formation.cluster_id

    @property
    def has_majority(self) -> bool:
        return self._catalog_replica.is_current

    @property
    def catalog_voters(self) -> list[str]:
        group = self._catalog_replica.group
        return group.members.voters if group else []

    @property
    def leads_catalog(self) -> bool:
        group = self._catalog_replica.group
        return bool(group and group.leadership)
