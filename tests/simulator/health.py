"""What a cluster looks like when it is whole, and when it has come to rest."""

from leveret.broker.replica.catalog_replica import CATALOG_GROUP
from leveret.raft import group as group_limits
from leveret.raft.names import is_first_worker, nodes_of
from leveret.raft.storage import records
from tests.simulator.loop import require


def group_ids(cluster):
    return [CATALOG_GROUP, *cluster.catalog.queues_by_id, *cluster.catalog.deleted]


def ailment(cluster):
    """Why the cluster is not whole, or None: every node serves, and every group has all the voters that it should."""
    if len(cluster.serving) < len(cluster.machines):
        return "a node is not serving"
    catalog = cluster.catalog
    if cluster.mishap or catalog.given_up:
        return cluster.mishap or "the messages of a queue that was given up have not returned"
    if any(process.host.rollback_guard.on_hold for process in cluster.processes):
        return "a node's directory is in doubt"
    directories = {process.name: process.host.formation.directory_id for process in cluster.processes}
    if directories != {name: node.directory_id for name, node in catalog.nodes.items()}:
        return "the catalog does not list the nodes as they are"
    if any(len(catalog.workers_of(node)) != cluster.workers[node] for node in cluster.nodes):
        return "a node has too few workers, or too many"
    for group_id in group_ids(cluster):
        leader, replicas = cluster.leader(group_id), cluster.replicas(group_id)
        if leader is None or not leader.leadership.may_change_members:
            return f"group {group_id} has no established leader"
        wanted = len(directories) if group_id == CATALOG_GROUP else catalog.placed_queue(group_id).settings.replicas
        members = leader.members.by_node
        places = members if group_id == CATALOG_GROUP else nodes_of(members)
        if not len(members) == len(places) == min(wanted, len(directories if places is members else cluster.nodes)):
            return f"group {group_id} has the members {list(members)}, and should have {wanted}"
        for node, member in members.items():
            votes = group_id != CATALOG_GROUP or is_first_worker(node)
            if node not in replicas or member != (node, replicas[node].replica.id, votes):
                return f"{node} is not yet a voter of group {group_id}"
            if votes and not replicas[node].replica._may_stand:
                return f"{node} still lacks some of what it has forgotten of group {group_id}"
            if replicas[node].members.by_node != members:
                return f"{node} does not know the members of group {group_id}"
    return None


def unrest(cluster, quiet_seconds):
    """Why the cluster is not at rest, or None."""
    if reason := ailment(cluster):
        return reason
    if cluster.clock.now - cluster.network.last_frame_at < quiet_seconds:
        return "idle groups are not silent"
    for process in cluster.processes:
        if not process.node.catalog_replica.is_current:
            return f"{process.name} has no lease on the catalog"
        for purpose in ("incoming", "transactions", "forwarding", "in_flight", "deliveries"):
            if used := getattr(process.node.messenger.budget, purpose).used:
                return f"{process.name} still counts {used} bytes for {purpose}"
        for group_id in process.store.logs.keys() | process.store.set_aside_groups:
            leader = cluster.leader(group_id)
            if leader is None or process.name not in leader.members.by_node:
                return f"{process.name} keeps a replica of group {group_id} that it should have erased"
            group = process.host.groups[group_id]
            if group.service.level != process.host.levels.supported:
                return f"group {group_id} on {process.name} is still at level {group.service.level}"
            if group.applied != leader.raft_log.last_index:
                return f"{process.name} has not applied all of group {group_id}"
            if reason := _excess_log(cluster.machines[process.name].disk, group):
                return f"the log of group {group_id} on {process.name} does not shrink: {reason}"
    return None


def _excess_log(disk, group):
    base, allowed = group.raft_log.base_index, group_limits.COMPACTION_GAIN * group._snapshot_bytes
    if group._machine.pinned_bytes > group._pinned_bytes:  # Its backlog has grown since its snapshot.
        allowed = max(allowed, group_limits.REPLAY_GAIN * (group._snapshot_bytes - group_limits.CHEAP_SNAPSHOT_BYTES))
    if (group.applied - base) * group_limits.ENTRY_WEIGHT_BYTES > max(allowed, group_limits.COMPACTION_BYTES_MIN):
        return f"it reaches from {base} to {group.applied}"
    if not list(group.service.pinned()) and not group.snapshot_index < group.applied:
        blocks = {
            records.block_span(key) for key in disk.table if key.startswith(records.blocks_prefix(group.log.slot))
        }
        stale = [block for block in blocks if block[1] <= base]
        if len(stale) > 1:  # A block that a truncation has just rewritten stays until the next snapshot.
            return f"the disk still holds the entries {sorted(stale)}"
    return None


def compare_replicas(cluster):
    for group_id in group_ids(cluster):
        states = {group.service.snapshot() for group in cluster.replicas(group_id).values()}
        require(len(states) == 1, "replicas differ at rest", group_id)
