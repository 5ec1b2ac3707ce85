"""What is left of a damaged replica while its group still needs its vote."""

from collections.abc import Container, Iterable

from raft.entry import DamageError, Entry
from raft.group import Group, GroupHost
from raft.ranges import IndexRange
from raft.schema import raft_pb2 as pb
from raft.storage.store import Log


class _NoState:
    """A service and a machine that do nothing."""

    pinned_bytes = 0

    def __init__(self, _: Group) -> None:
        self.machine = self

    def apply(self, index: int, entry: Entry) -> None: ...

    def snapshot(self) -> bytes:
        raise AssertionError("a witness has no state to save")

    def pinned(self) -> Iterable[IndexRange]:
        return ()

    def restore(self, state: bytes) -> None: ...

    def leader_changed(self) -> None: ...

    def advanced(self) -> None: ...

    def closed(self) -> None: ...


class Witness(Group):
    """Has the replica's id, vote and log, as after a restart. It votes and appends, but applies and serves nothing.

    An empty replacement could do neither, so with one more replica down or being filled there would be no majority.
    """

    def __init__(self, group_id: int, log: Log, host: GroupHost, damage: str) -> None:
        super().__init__(group_id, log, host, _NoState)
        self.damage = damage
        self.replica.is_reluctant = True  # It leads only if it has entries that the others lack, and to pass them on.
        self._was_spare = False

    def may_go(self, node: str, linked: Container[str]) -> bool:
        """It takes two calls, some time apart, as a peer that has lost its data passes for a voter at first."""
        history, others = self.history, self.members.excluding(node)
        reached = [member for member in others.by_node.values() if member.node in linked]
        is_spare = (
            self.leader not in (None, node)
            and history.members_committed
            and history.term_at(history.commit) == self.replica.term
            and all(member.voter for member in reached)
            and len(reached) >= others.majority
        )
        was_spare, self._was_spare = self._was_spare, is_spare
        return not others.voters or (was_spare and is_spare)

    def capture(self) -> None:
        return None

    def install(self, snapshot: pb.Snapshot) -> None:
        raise DamageError(self.damage)

    def _apply(self) -> None: ...
