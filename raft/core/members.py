"""Who belongs to a group."""

from collections.abc import Container, Iterable
from typing import NamedTuple, Self

from leveret.raft.names import node_of
from leveret.raft.schema import raft_pb2 as pb


class Member(NamedTuple):
    """A replica that lost its data comes back under a new id, so its old promises are never counted again."""

    node: str
    replica: int
    voter: bool = True


class Members:
    """At most one member a worker. Never changed in place."""

    __slots__ = ("_encoded", "by_node", "majority", "voters")

    def __init__(self, members: Iterable[Member] = ()) -> None:
        self.by_node = {member.node: member for member in members}
        self.voters = [member.node for member in self.by_node.values() if member.voter]
        self.majority = len(self.voters) // 2 + 1
        self._encoded = b""  # Kept, since each snapshot has it.
        if len(self.voters) == 3 and len({node_of(voter) for voter in self.voters}) == 2:
            self.majority = 3  # A replica is moving between two workers, whose node must not be a majority alone.

    def is_majority_with(self, others: Container[str]) -> bool:
        """Whether one voter and those among the others make a majority."""
        return 1 + sum(voter in others for voter in self.voters) >= self.majority

    def is_voter(self, node: str, replica: int) -> bool:
        return self.by_node.get(node) == (node, replica, True)

    def including(self, member: Member) -> "Members":
        return Members((self.by_node | {member.node: member}).values())

    def excluding(self, node: str) -> "Members":
        return Members(member for member in self.by_node.values() if member.node != node)

    def encode(self) -> pb.Membership:
        if not self._encoded:
            members = [pb.Member(**member._asdict()) for member in self.by_node.values()]
            self._encoded = pb.Membership(members=members).SerializeToString()
        return pb.Membership.FromString(self._encoded)

    @classmethod
    def decode(cls, membership: pb.Membership) -> Self:
        return cls(Member(member.node, member.replica, member.voter) for member in membership.members)
