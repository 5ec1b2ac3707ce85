"""What is left of a damaged replica while its group still needs its vote."""

from collections.abc import Iterable

from leveret.raft.entry import Entry
from leveret.raft.group import FOLLOWER_LAG_BYTES_MAX, Group, GroupHost
from leveret.raft.ranges import IndexRange
from leveret.raft.schema import raft_pb2 as pb
from leveret.raft.storage.store import Log


class _NoState:
    """A service and a machine that do nothing."""

    pinned_bytes = 0

    def __init__(self, _: Group) -> None:
        self.machine = self

    def apply(self, index: int, entry: Entry) -> None: ...

    def snapshot(self) -> bytes:
        raise AssertionError("a damaged voter has no state to save")

    def pinned(self) -> Iterable[IndexRange]:
        return ()

    def restore(self, state: bytes) -> None: ...

    def leader_changed(self) -> None: ...

    def advanced(self) -> None: ...

    def closed(self) -> None: ...


class DamagedVoter(Group):
    """Has the replica's id, vote and log, as after a restart. It votes and appends, but applies and serves nothing.

    An empty replacement could do neither, so with one more replica down or being filled there would be no majority.
    """

    def __init__(self, group_id: int, log: Log, host: GroupHost, damage: str) -> None:
        super().__init__(group_id, log, host, _NoState)
        self.damage = damage
        self.replica.is_damaged_voter = True

    @property
    def may_go(self) -> bool:
        """Its leader takes its vote away once the others can do without it."""
        is_demoted = not self.replica.is_voter and self.raft_log.members_committed
        return is_demoted or (self.replica.is_voter and len(self.members.voters) == 1)

    def hand_over(self) -> bool:
        """Even to a node that would rather not lead: a damaged voter leads only to pass on what others lack."""
        return any(map(self.hand_over_to, list(self.leadership.followers) if self.leadership else ()))

    def install(self, snapshot: pb.Snapshot) -> None:
        """Keeps every entry, as it cannot tell which the state refers to."""
        self.applied = self.snapshot_index = snapshot.index
        self.raft_log.install(snapshot, [(1, snapshot.index)])

    def shorten(self, snapshot: pb.Snapshot, keep: list[IndexRange]) -> None:
        self.replica.wants_snapshot = False
        if snapshot.index > self.raft_log.base_index and snapshot.index >= self.snapshot_index:
            self.applied = max(self.applied, snapshot.index)
            self.raft_log.compact(snapshot, keep)
            self._snapshot_taken(snapshot, log_bytes=0)

    def compact(self) -> bool:
        """Until its log is as long as a leader would keep it, it may be what brings another replica up to date."""
        self.replica.wants_snapshot = self._log_bytes > FOLLOWER_LAG_BYTES_MAX
        return False
