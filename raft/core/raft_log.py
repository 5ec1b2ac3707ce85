"""A replica's log, with what follows from it: its end, its committed part and its members."""

from typing import Final

from leveret.raft.core.members import Members
from leveret.raft.entry import MEMBERSHIP, DivergenceError, Entry
from leveret.raft.ranges import IndexRange
from leveret.raft.schema import raft_pb2 as pb
from leveret.raft.storage.store import Log

READ_BYTES_MAX = 1000 << 10  # Of log in one read or one message, which then nearly fills a frame.
TERMS_KEPT: Final = 8  # Past a snapshot, so that what it has replaced can still be compared.


class RaftLog:
    __slots__ = (
        "_changes",
        "_terms",
        "base_index",
        "base_term",
        "commit",
        "last_index",
        "last_term",
        "log",
        "members",
        "staged",
        "staged_for",
    )

    def __init__(self, log: Log, snapshot: pb.Snapshot) -> None:
        self.log = log
        self._start_from(snapshot)
        while self.last_index < log.last_index:
            self._note(log.entries(self.last_index + 1, log.last_index, READ_BYTES_MAX))

    def _start_from(self, snapshot: pb.Snapshot) -> None:
        self.base_index, self.base_term = snapshot.base_index, snapshot.base_term
        self.last_index, self.last_term = snapshot.index, snapshot.term
        self.commit = snapshot.index
        self.staged = self.staged_for = 0  # How far a transfer has come, and the index of its snapshot.
        self.members = Members.decode(snapshot.membership)
        self._changes = [(snapshot.index, self.members)]
        self._terms = _terms_of(snapshot)

    def _note(self, entries: list[Entry]) -> None:
        for entry in entries:
            self.last_index += 1
            if entry.term != self.last_term:
                self.last_term = entry.term
                self._terms.append((self.last_index, entry.term))
            if entry.kind == MEMBERSHIP:  # A membership holds from when it is appended (thesis, 4.1).
                self.members = Members.decode(pb.Membership.FromString(entry.data))
                self._changes.append((self.last_index, self.members))

    @property
    def members_committed(self) -> bool:
        return self._changes[-1][0] <= self.commit

    def term_at(self, index: int) -> int:
        if index == self.last_index:
            return self.last_term
        return self.base_term if index == self.base_index else self.log.entry(index).term

    def holds(self, index: int, term: int) -> bool:
        """Whether a leader's entry is here too. What is committed must be, compacted or not."""
        if index > self.commit:
            return index <= self.last_index and self.term_at(index) == term
        _check_term(self._terms, index, term)
        return True

    def check_leads_to(self, snapshot: pb.Snapshot) -> None:
        """A leader's snapshot comes without the entries that are committed here, so they must be its own."""
        if 0 < self.commit <= snapshot.index:
            _check_term(_terms_of(snapshot), self.commit, self.term_at(self.commit))

    def append(self, entries: list[Entry]) -> None:
        self.log.append(self.last_index + 1, entries)
        self.staged = 0
        self._note(entries)

    def truncate(self, first_index: int) -> None:
        assert first_index > self.commit, "a committed entry was overruled"
        self.last_term = self.term_at(first_index - 1)
        self.last_index = first_index - 1
        self.log.append(first_index, [])
        self.staged = 0
        self._changes = [change for change in self._changes if change[0] < first_index]
        self.members = self._changes[-1][1]
        self._terms = [start for start in self._terms if start[0] < first_index]

    def reconcile(self, first_index: int, entries: list[Entry]) -> int:
        """Drops whatever contradicts a leader's entries, and says how many of them are here already."""
        for known, entry in enumerate(entries):
            index = first_index + known
            if not self.holds(index, entry.term):
                if index <= self.last_index:
                    self.truncate(index)
                return known
        return len(entries)

    def describe(self, index: int, state: bytes, base_index: int) -> pb.Snapshot:
        members = next(members for since, members in reversed(self._changes) if since <= index)
        terms = [start for start in self._terms if start[0] <= index][-TERMS_KEPT:]
        return pb.Snapshot(
            index=index,
            term=self.term_at(index),
            membership=members.encode(),
            state=state,
            base_index=base_index,
            base_term=self.term_at(base_index),
            terms=[number for start in terms for number in start],
        )

    def compact(self, snapshot: pb.Snapshot, keep: list[IndexRange]) -> None:
        self.log.save_snapshot(snapshot.SerializeToString(), snapshot.index, keep, journaled=False)
        self.base_index, self.base_term = snapshot.base_index, snapshot.base_term
        while len(self._changes) > 1 and self._changes[1][0] <= snapshot.index:
            del self._changes[0]
        while len(self._terms) > TERMS_KEPT and self._terms[TERMS_KEPT][0] <= snapshot.index:
            del self._terms[0]

    def install(self, snapshot: pb.Snapshot, keep: list[IndexRange]) -> None:
        if self.last_index > snapshot.index:
            self.truncate(snapshot.index + 1)
        self.log.save_snapshot(snapshot.SerializeToString(), snapshot.index, keep, journaled=True)
        self._start_from(snapshot)


def _terms_of(snapshot: pb.Snapshot) -> list[tuple[int, int]]:
    numbers = snapshot.terms[:] or [snapshot.index, snapshot.term]
    return [(numbers[at], numbers[at + 1]) for at in range(0, len(numbers), 2)]


def _check_term(terms: list[tuple[int, int]], index: int, term: int) -> None:
    for since, known in reversed(terms):
        if since <= index:
            if known != term:
                raise DivergenceError(f"entry {index} is of term {known} in one log and {term} in another")
            return
