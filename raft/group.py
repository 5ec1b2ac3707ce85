"""A replica joined to its state machine: applying, compacting and installing."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Final, Protocol

from mypy_extensions import trait

from leveret.raft.core.environment import Driver, Environment
from leveret.raft.core.leadership import Leadership
from leveret.raft.core.members import Members
from leveret.raft.core.raft_log import RaftLog
from leveret.raft.core.replica import Replica
from leveret.raft.entry import COMMAND, DamageError
from leveret.raft.levels import UnsupportedError
from leveret.raft.machine import Machine
from leveret.raft.ranges import IndexRange, merged
from leveret.raft.schema import raft_pb2 as pb
from leveret.raft.storage.store import Log
from leveret.raft.turn import Turn

ENTRY_WEIGHT_BYTES: Final = 512  # What replaying an entry costs, whatever its size.
COMPACTION_BYTES_MIN = 4096
COMPACTION_GAIN = 4  # A snapshot is taken when it spares this many times its own size.
REPLAY_GAIN: Final = 128  # For one that seems to free little and only shortens a replay, as while a backlog grows.
CHEAP_SNAPSHOT_BYTES = 16 << 10  # So much of a snapshot's size is left out of that reckoning.
FOLLOWER_LAG_BYTES_MAX = 64 << 20  # Further behind than this, a follower gets a snapshot.
APPLY_ENTRIES_MAX = 1024  # In one turn, so that a long replay does not stall the node.
APPLY_BYTES_MAX = 16 << 20
# A follower that nobody reads applies this little in a turn, so that its leader's next entries hardly wait.
UNWATCHED_ENTRIES_MIN = 8
UNWATCHED_SHARE: Final = 64  # Or this part of its lag, which therefore stays bounded however long the turns are.


class Service(Protocol):
    """The application's side of one replica."""

    @property
    def machine(self) -> Machine: ...

    def leader_changed(self) -> None: ...

    def advanced(self) -> None:
        """Called at the end of each turn in which the group was touched. The place to act, and to read the log."""

    def closed(self) -> None: ...


@trait
class GroupHost(Environment):
    turn: Turn
    resting: frozenset[str]

    @abstractmethod
    def set_timer(self, group: "Group", seconds: float | None) -> None: ...

    @abstractmethod
    def end_campaign(self, group: "Group") -> None: ...

    @abstractmethod
    def advance_soon(self, group: "Group") -> None: ...

    @abstractmethod
    def apply_later(self, group: "Group") -> None: ...

    @abstractmethod
    def note_growth(self, group: "Group") -> None: ...

    @abstractmethod
    def erase(self, group_id: int) -> None: ...

    @abstractmethod
    def repair(self, group_id: int, damage: DamageError) -> None: ...

    @abstractmethod
    def halt(self, group_id: int, unknown: UnsupportedError) -> None: ...


class Group(Driver):
    def __init__(self, group_id: int, log: Log, host: GroupHost, serve: Callable[["Group"], Service]) -> None:
        stored = log.load_snapshot()
        snapshot = pb.Snapshot.FromString(stored)
        self.id = group_id
        self.log = log
        self.raft_log = RaftLog(log, snapshot)
        self.replica = Replica(group_id, self.raft_log, host, self)
        self.applied = self.snapshot_index = snapshot.index
        self.deadline: float | None = None
        self.is_urgent = False  # Set by the application, for a group that the others and every node depend on.
        self._announced = 0  # For such a one, the commit that its followers have been sent.
        self.is_open = True
        self._host = host
        self._kept_for_transfer = False  # The log holds entries that only a snapshot on its way needs.
        self._log_bytes = ENTRY_WEIGHT_BYTES * (snapshot.index - snapshot.base_index)  # From the base to `applied`.
        self._snapshot_bytes = len(stored)
        self._wants_snapshot = self._is_touched = self._is_applying = False
        self.service = serve(self)
        self._machine = self.service.machine
        if snapshot.state:
            try:
                self._machine.restore(snapshot.state)
            except UnsupportedError:
                self.close()
                raise
        self._pinned_bytes = self._machine.pinned_bytes

    # For the application

    @property
    def leader(self) -> str | None:
        return self.replica.leader

    @property
    def leadership(self) -> Leadership | None:
        return self.replica.leadership

    @property
    def members(self) -> Members:
        return self.raft_log.members

    @property
    def is_authoritative(self) -> bool:
        """Whether this replica leads, and has applied all that earlier leaders committed."""
        leadership = self.replica.leadership
        return leadership is not None and self.applied >= leadership.first_index

    def propose(self, data: bytes, tail: bytes = b"") -> bool:
        """Appends a command if this replica leads. It may yet be lost with the leadership."""
        leadership = self.replica.leadership
        if leadership:
            leadership.append(COMMAND, data, tail)
        return leadership is not None

    def has_outgrown(self, size: int) -> bool:
        """Whether its last snapshot was larger. If its state may be by now, the next checkpoint takes another."""
        self._wants_snapshot |= self._snapshot_bytes + self._log_bytes > size and self.applied > self.snapshot_index
        return self._snapshot_bytes > size

    def hand_over(self) -> bool:
        """Passes the leadership to whichever follower can take it now."""
        resting = self._host.resting
        followers = [node for node in self.leadership.followers if node not in resting] if self.leadership else []
        return any(self.hand_over_to(followers[(self.id + n) % len(followers)]) for n in range(len(followers)))

    def hand_over_to(self, node: str) -> bool:
        try:
            return self.replica.hand_over(node)
        except DamageError as damage:  # The successor is sent the rest of the log first.
            self._host.repair(self.id, damage)
            return False

    # Driving

    def touch(self) -> None:
        if not self._is_touched:
            self._is_touched = True
            self._host.turn.decide.add(self._advance_touched)

    def _advance_touched(self) -> None:
        self._is_touched = False
        self.advance()

    def touch_soon(self) -> None:
        self._host.advance_soon(self)

    def set_timer(self, seconds: float | None) -> None:
        self._host.set_timer(self, seconds)

    def leader_changed(self) -> None:
        if self.is_open:
            self.service.leader_changed()
            self.touch()

    def refused(self) -> None:
        self._host.end_campaign(self)

    def removed(self) -> None:
        self._host.erase(self.id)

    def advance(self, everyone: bool = False) -> None:
        if not self.is_open:
            return
        try:
            self.replica.advance(everyone)
            is_unwatched = not (everyone or self.replica.is_watched or self.replica.leadership)
            if is_unwatched and not self._is_applying:
                self._host.apply_later(self)
                return
            self._is_applying = False
            if self.applied < self.raft_log.commit:
                if self._lets_followers_start():
                    return
                self._apply(is_unwatched)
            self.service.advanced()
        except DamageError as damage:
            self._host.repair(self.id, damage)
        except UnsupportedError as unknown:
            self._host.halt(self.id, unknown)

    def begin_applying(self) -> None:
        """Even a follower that nobody reads then goes on at each turn, until it has caught up."""
        self._is_applying = True
        self.advance()

    def _lets_followers_start(self) -> bool:
        """Puts applying off for a turn, in which the news of the commit leaves. All nodes then apply side by side."""
        if not self.is_urgent or self._announced > self.applied or not (self.leadership and self.leadership.followers):
            return False
        self._announced = self.raft_log.commit
        self.touch()
        return True

    def close(self) -> None:
        self.is_open = False
        self.replica.retire()
        self.deadline = None
        self.service.closed()

    def _apply(self, is_unwatched: bool) -> None:
        commit, most = self.raft_log.commit, APPLY_ENTRIES_MAX
        if is_unwatched:
            most = min(most, max(UNWATCHED_ENTRIES_MIN, (commit - self.applied) // UNWATCHED_SHARE))
        for entry in self.log.entries(self.applied + 1, min(commit, self.applied + most), APPLY_BYTES_MAX):
            self.applied += 1
            self._log_bytes += entry.size + ENTRY_WEIGHT_BYTES
            self._machine.apply(self.applied, entry)
        self._host.note_growth(self)
        if self.applied < commit:
            self._is_applying = True
            self.touch()
            if is_unwatched:
                self._host.apply_later(self)  # A checkpoint then finds it, and has it apply the rest.

    # Snapshots

    def pinned(self) -> list[IndexRange]:
        return merged(self._machine.pinned())

    @property
    def state_bytes(self) -> int:
        return self._snapshot_bytes + self._machine.pinned_bytes

    def capture(self) -> tuple[pb.Snapshot, list[IndexRange]]:
        snapshot = self.raft_log.describe(self.applied, self._machine.snapshot(), self.applied)
        return snapshot, self.pinned()

    def install(self, snapshot: pb.Snapshot) -> None:
        self.applied = snapshot.index
        self._machine.restore(snapshot.state)
        self.raft_log.install(snapshot, self.pinned())
        self._snapshot_taken(snapshot, log_bytes=0)

    def shorten(self, snapshot: pb.Snapshot, keep: list[IndexRange]) -> None:
        """A replica with a state takes its own snapshots."""

    def compact(self) -> bool:
        """Takes a snapshot if that is worth it. True if log was kept for a follower, and can go later."""
        raft_log, applied = self.raft_log, self.applied
        if not (self._kept_for_transfer or self._wants_snapshot or self._is_snapshot_worth_it()):
            return False
        needed_after, sending = self.leadership.still_needed() if self.leadership else (applied, [])
        base = min(max(needed_after, raft_log.base_index), applied)
        kept_bytes = self._log_bytes * (applied - base) // max(1, applied - raft_log.base_index)
        if kept_bytes > FOLLOWER_LAG_BYTES_MAX:
            base, kept_bytes = applied, 0
        transfer_ended, self._kept_for_transfer = self._kept_for_transfer and not sending, bool(sending)
        if applied > self.snapshot_index or base > raft_log.base_index or transfer_ended:
            snapshot = raft_log.describe(applied, self._machine.snapshot(), base)
            raft_log.compact(snapshot, merged([*self._machine.pinned(), *sending, (base + 1, applied)]))
            self._snapshot_taken(snapshot, kept_bytes)
        return base < applied or bool(sending)

    def _is_snapshot_worth_it(self) -> bool:
        least = max(COMPACTION_BYTES_MIN, COMPACTION_GAIN * self._snapshot_bytes)
        freed = self._log_bytes + self._pinned_bytes - self._machine.pinned_bytes
        least_replay = max(least, REPLAY_GAIN * (self._snapshot_bytes - CHEAP_SNAPSHOT_BYTES))
        return freed >= least or self._log_bytes >= least_replay

    def _snapshot_taken(self, snapshot: pb.Snapshot, log_bytes: int) -> None:
        self.snapshot_index = snapshot.index
        self._snapshot_bytes = len(snapshot.state)
        self._pinned_bytes = self._machine.pinned_bytes
        self._log_bytes, self._wants_snapshot = log_bytes, False
