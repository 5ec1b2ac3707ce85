"""Knows when a change to the catalog has reached every node that still trusts its copy."""

from collections.abc import Collection, Iterable, Mapping
from math import inf
from typing import Final

from leveret.broker.catalog.model import Node
from leveret.broker.internode.messenger import Messenger
from leveret.broker.schema.cluster_pb2 import PeerMessage
from leveret.raft.group import Group
from leveret.raft.peers.peer import Peer

# A node trusts its copy for this long after the leader vouched for it. So this long after a change, every node either
# has the change or knows that it may lack one.
LEASE_SECONDS: Final = 1.5


class ChangeSpread:
    """Only the leader knows who holds a lease: a node that this one cannot reach may still reach the leader."""

    def __init__(self, messenger: Messenger, group_id: int) -> None:
        self._messenger = messenger
        self._group_id = group_id
        self._applied_by: dict[str, int] = {}
        self._lapsed: list[str] = []
        self._lapsed_term = 0
        self._told: dict[Peer, list[str]] = {}
        self._leading_since = 0.0
        self._serving: list[str] = []
        self._removed_at = -inf  # The last node that may have had clients and a lease. It reports nothing more.

    def follow(self, group: Group, nodes: Mapping[str, Node]) -> None:
        """Call it whenever the catalog has advanced."""
        if not all(name in nodes or self._has_lapsed(group, name) for name in self._serving):
            self._removed_at = self._messenger.host.now()
        self._serving = [name for name, node in nodes.items() if not node.leaving]

    def _has_lapsed(self, group: Group | None, name: str) -> bool:
        if self._messenger.host.levels.in_force < 2:
            return self._messenger.seconds_down(name) >= LEASE_SECONDS
        return group is not None and group.replica.term == self._lapsed_term and name in self._lapsed

    def seconds_left(self, group: Group | None, nodes: Iterable[str], index: int, waited: float) -> float:
        """How much longer some node may go by a copy without the entry at `index`, unless news comes."""
        messenger = self._messenger
        if (left := LEASE_SECONDS - max(waited, messenger.host.now() - self._removed_at)) > 0:
            return left
        lacking = [name for name in nodes if name != messenger.name and self._applied_by.get(name, 0) < index]
        if messenger.host.levels.in_force < 2:  # The leader may not tell, so this node goes by its own links.
            return max([LEASE_SECONDS - max(waited, messenger.seconds_down(name)) for name in lacking], default=0.0)
        return 0.0 if all(self._has_lapsed(group, name) for name in lacking) else LEASE_SECONDS - waited

    def report_applied(self, group: Group, proposer: str, index: int) -> None:
        messenger, message = self._messenger, PeerMessage(kind=PeerMessage.APPLIED, index=index)
        if messenger.reaches(proposer):
            messenger.send(proposer, self._group_id, message)
        elif group.leader and messenger.host.levels.in_force >= 2:
            message.nodes.extend((messenger.name, proposer))
            messenger.send(group.leader, self._group_id, message)

    def receive(self, node: str, message: PeerMessage) -> None:
        if message.kind == PeerMessage.LEASES_LAPSED:
            if message.term >= self._lapsed_term:
                self._lapsed, self._lapsed_term = message.nodes[:], message.term
        elif not message.nodes:
            self._applied_by[node] = message.index
        elif message.nodes[1] == self._messenger.name:
            self._applied_by[message.nodes[0]] = message.index
        else:
            self._messenger.send(message.nodes[1], self._group_id, message)

    # As the leader

    def began_leading(self) -> None:
        self._leading_since, self._told = self._messenger.host.now(), {}

    def announce_lapsed(self, term: int, nodes: Collection[str]) -> None:
        """Comes before any vouching, so that on each link it is ahead of the commits that a new lease may lack."""
        messenger, host = self._messenger, self._messenger.host
        if host.levels.in_force < 2:
            return
        is_sole_grantor = host.now() - self._leading_since >= LEASE_SECONDS  # An earlier leader's leases have ended.
        lapsed = [name for name in nodes if is_sole_grantor and messenger.seconds_down(name) >= LEASE_SECONDS]
        told, self._told = self._told, dict.fromkeys(host.linked.values(), lapsed)
        behind = [peer.name for peer in self._told if told.get(peer) != lapsed]
        if (lapsed, term) != (self._lapsed, self._lapsed_term):
            behind.append(messenger.name)
        for name in behind:
            messenger.send(name, self._group_id, PeerMessage(kind=PeerMessage.LEASES_LAPSED, term=term, nodes=lapsed))
