"""Rewrites a stopped node's logs so that it can go on without its peers. This breaks Raft's promises, on purpose.

Whatever the node holds becomes committed, and whatever it lacks is lost.
"""

from typing import Final

from leveret.raft.core.members import Member, Members
from leveret.raft.core.raft_log import RaftLog
from leveret.raft.entry import MEMBERSHIP, DamageError, Entry
from leveret.raft.machine import Machine
from leveret.raft.schema import raft_pb2 as pb
from leveret.raft.storage.store import Log, Store

SKIPPED_ENTRIES: Final = 1 << 24  # More than the lost majority can have been ahead, in a log that grows slowly.


class Survivor:
    """One replica. Its methods raise DamageError if what they read is damaged."""

    def __init__(self, node: str, log: Log) -> None:
        self._log = log
        self._vote = pb.Vote.FromString(log.vote)
        self._snapshot = pb.Snapshot.FromString(log.load_snapshot())
        self._raft_log = RaftLog(log, self._snapshot)
        self._term = max(self._vote.term, self._raft_log.last_term) + 1
        self._alone = Members([Member(node, self._vote.replica)]).encode()
        self.was_voter = self._raft_log.members.is_voter(node, self._vote.replica)
        self.was_alone = self.was_voter and len(self._raft_log.members.voters) == 1
        self.next_index = log.last_index + SKIPPED_ENTRIES  # Of the state that `go_on_from` takes.

    def replay(self, machine: Machine) -> None:
        """Applies the whole log, since any of it may have been committed."""
        if self._snapshot.state:
            machine.restore(self._snapshot.state)
        for index in range(self._snapshot.index + 1, self._log.last_index + 1):
            machine.apply(index, self._log.entry(index))

    def go_on(self, time_ms: int) -> None:
        """Makes it the group's only member."""
        self._enter_term()
        self._raft_log.append([Entry(self._term, time_ms, MEMBERSHIP, self._alone.SerializeToString())])

    def go_on_from(self, state: bytes) -> None:
        """The same, with a new state that pins no entry. No index that the lost majority used is given out again."""
        self._enter_term()
        index, term = self.next_index, self._term
        snapshot = pb.Snapshot(
            index=index, term=term, base_index=index, base_term=term, membership=self._alone, state=state
        )
        self._raft_log.install(snapshot, [])

    def _enter_term(self) -> None:
        self._log.save_vote(pb.Vote(replica=self._vote.replica, term=self._term).SerializeToString())


def survivors(node: str, store: Store) -> tuple[dict[int, Survivor], set[int]]:
    """The replicas that hold something, by group, and the groups whose data is damaged."""
    found, damaged = {}, set(store.set_aside_groups)
    for group, log in store.logs.items():
        try:
            if log.last_index:
                found[group] = Survivor(node, log)
        except DamageError:
            damaged.add(group)
    return found, damaged - found.keys()
