"""How nodes become one cluster, and stay apart from every other."""

import hashlib
from collections.abc import Callable, Iterable
from random import Random

from leveret.raft.core.members import Member, Members
from leveret.raft.schema import raft_pb2 as pb
from leveret.raft.storage.store import Store


class IdentityError(Exception):
    """The data directory belongs to another node."""


class Formation:
    """A cluster forms only when all the listed nodes are present and new.

    A majority would not do: two wiped nodes would found an empty cluster beside the one that holds the data.
    """

    def __init__(self, name: str, listed_nodes: Iterable[str], store: Store, random: Random) -> None:
        self._name = name
        self.listed = sorted({name, *listed_nodes})
        self._store = store
        stored = store.get("identity")
        identity = pb.Member.FromString(stored) if stored else pb.Member(node=name, replica=new_replica_id(random))
        if identity.node != name:
            raise IdentityError(
                f"this data directory belongs to node {identity.node}, not {name}: "
                f"start with --name {identity.node}, or choose another directory"
            )
        if not stored:
            store.put("identity", identity.SerializeToString())
        self.directory_id = identity.replica
        founding = store.get("founding")
        self.founding = pb.Membership.FromString(founding) if founding else None
        # Hears of a peer that was recovered from this cluster, and the id of its new one.
        self.on_replaced: Callable[[str, str], None] = lambda survivor, cluster_id: None
        self._replaced = (store.get("replaced") or b"").decode().split()

    @property
    def cluster_id(self) -> str:
        return _cluster_id(self.founding) if self.founding else ""

    def greeting(self) -> pb.Greeting:
        return pb.Greeting(
            directory_id=self.directory_id,
            listed_nodes=self.listed,
            founding=self.founding,
            replaced_clusters=self._replaced,
        )

    def has_replaced(self, greeting: pb.Greeting) -> bool:
        return greeting.HasField("founding") and _cluster_id(greeting.founding) in self._replaced

    def objection(self, peer: str, greeting: pb.Greeting) -> str | None:
        if self.cluster_id in greeting.replaced_clusters:
            self.on_replaced(peer, _cluster_id(greeting.founding))
            return (
                f"`leveret recover` has made {peer} a cluster of its own, without {self._name}: "
                f"empty the data directory of {self._name} to let it join, or keep the two apart"
            )
        if self.founding and greeting.HasField("founding"):
            if greeting.founding != self.founding:
                return (
                    f"{self._name} belongs to cluster {self.cluster_id} and {peer} to {_cluster_id(greeting.founding)}:"
                    " correct the peer list, or empty the data directory of the node that should join"
                )
        elif not self.founding and not greeting.HasField("founding") and greeting.listed_nodes != self.listed:
            return f"{self._name} and {peer} list different peers: give all nodes of a new cluster the same list"
        return None

    def proposal(self, linked: dict[str, int]) -> pb.Membership | None:
        """The founding record, once all are present. One node alone draws it up, so there is never a second."""
        directories = linked | {self._name: self.directory_id}
        if self.founding or self._name != self.listed[0] or any(node not in directories for node in self.listed):
            return None
        return Members(Member(node, directories[node]) for node in self.listed).encode()

    def adopt(self, founding: pb.Membership) -> None:
        self.founding = founding
        self._store.put("founding", founding.SerializeToString())

    def secede(self, founding: pb.Membership) -> None:
        """Founds another cluster, which no node with the old one's data can link with."""
        self._replaced.append(self.cluster_id)
        self._store.put("replaced", " ".join(self._replaced).encode())
        self.adopt(founding)


def stored_name(store: Store) -> str:
    """Of the node that the store belongs to. Empty if the store is new."""
    return pb.Member.FromString(store.get("identity") or b"").node


def new_replica_id(random: Random) -> int:
    return random.randrange(1, 1 << 62)  # Compiled code needs an object for a larger number.


def _cluster_id(founding: pb.Membership) -> str:
    return hashlib.sha256(founding.SerializeToString()).hexdigest()[:16]
