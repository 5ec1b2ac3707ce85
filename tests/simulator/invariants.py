"""Watches every replica for breaches of Raft's invariants, and for replicas that differ."""

from collections import defaultdict
from contextlib import contextmanager, suppress
from unittest.mock import patch

from xxhash import xxh3_64_intdigest

from leveret.raft.core.raft_log import RaftLog
from leveret.raft.entry import MEMBERSHIP, DamageError
from leveret.raft.message import Message
from leveret.raft.parts import Packed
from leveret.raft.peers.outbox import decode_contents
from tests.simulator.loop import require


class GroupRecord:
    def __init__(self):
        self.leaders = {}  # By term.
        self.appended = {}  # By index and term: the entry, and the term of the one before it.
        self.committed = {}  # By index: the entry, and a term by which it was committed.
        self.states = {}  # By index, a digest of the machine's snapshot.
        self.votes = defaultdict(dict)  # By node and replica, and then by term: whom it said that it voted for.
        self.told_terms = {}  # By voter and peer: the term of the last vote that went that way.
        self.lives_only_on = None  # The node of a queue that is not durable.
        self.first_offset = 0  # The furthest that a stream's retention has come on any replica.


class Invariants:
    def __init__(self, trace, on_event, compare_every):
        self.groups = defaultdict(GroupRecord)
        self.may_have_forgotten = set()  # The nodes that have been restored. Still, none may vote twice.
        self.trace = trace
        self.on_event = on_event  # Takes what happened, on which node, and perhaps in which group.
        self.compare_every = compare_every

    @contextmanager
    def watching(self):
        """Compiled code calls past the patch. Its runs are the same, so the source's runs vouch for this check."""
        append = RaftLog.append

        def watched_append(raft_log, entries):
            self._appending(raft_log, entries)
            append(raft_log, entries)

        with patch.object(RaftLog, "append", watched_append):
            yield

    def sent(self, node, peer, frame):
        packed, start = Packed(frame), 1
        for count in decode_contents(packed.part(0))[0]:
            message = Message.decode(packed.part(start))
            start += count
            if message.kind in (Message.VOTE, Message.VOTE_GRANTED):
                self._voted(node, peer, message)
            elif message.kind == Message.SNAPSHOT_ENTRIES:
                self.on_event("snapshot_entries", peer)

    def _appending(self, raft_log, entries):
        appended, before = self.groups[raft_log.log.group].appended, raft_log.last_term
        for index, entry in enumerate(entries, raft_log.last_index + 1):
            known = appended.setdefault((index, entry.term), (entry, before))
            require(known == (entry, before), "logs that share an entry differ", raft_log.log.group, index)
            before = entry.term

    def _voted(self, node, peer, message):
        votes, voter = self.groups[message.group].votes, (node, message.from_replica)
        term, candidate = message.term, node if message.kind == Message.VOTE else peer
        earlier = votes[voter].setdefault(term, candidate)  # Different links may carry its terms out of order.
        require(earlier == candidate, "a replica voted twice in a term", node, term, earlier, candidate)
        told = self.groups[message.group].told_terms
        require(told.get((voter, peer), 0) <= term, "a replica voted in an earlier term", node, peer, term)
        told[voter, peer] = term
        if message.kind == Message.VOTE_GRANTED:
            self.on_event("vote", node)

    def restored(self, node):
        """What no other node knows binds it no longer: a vote for itself, and a queue that was only in its memory."""
        self.may_have_forgotten.add(node)
        for record in self.groups.values():
            record.told_terms = {key: term for key, term in record.told_terms.items() if key[0] != node}
            for voter in [voter for voter in record.votes if voter[0] == node]:
                record.votes[voter] = {term: whom for term, whom in record.votes[voter].items() if whom != node}
        for group_id in [group_id for group_id, record in self.groups.items() if record.lives_only_on == node]:
            del self.groups[group_id]

    def power_lost(self, group):
        """An unreplicated queue applies before it flushes, so a crash may take back what it has not flushed."""
        leadership, record = group.leadership, self.groups[group.id]
        if leadership and leadership.committed_unflushed:
            for table in (record.committed, record.states):
                for index in [index for index in table if index > leadership.durable_index]:
                    del table[index]


class WatchedReplica:
    """Stands between a group and its service, and between the group and the service's machine."""

    def __init__(self, invariants, node, group, service):
        self.machine = self
        self.advanced = service.advanced
        self._invariants = invariants
        self._record = invariants.groups[group.id]
        self._node = node
        self._group = group
        self.service = service
        self._commit_when_elected = None
        term, voted_for = max(self._record.votes[node, group.replica.id].items(), default=(0, ""))
        remembers = group.replica.term > term or (group.replica.term, group.replica.voted_for) == (term, voted_for)
        is_excused = not term or node in invariants.may_have_forgotten
        require(remembers or is_excused, "a replica forgot its vote", node, group.id, term)
        if group.log.volatile:
            self._record.lives_only_on = node

    def __getattr__(self, name):
        return getattr(self.service if hasattr(self.service, name) else self.service.machine, name)

    def leader_changed(self):
        group = self._group
        self._commit_when_elected = group.raft_log.commit if group.leadership else None
        if group.leadership:
            term, own = group.replica.term, (self._node, group.replica.id)
            require(self._record.leaders.setdefault(term, own) == own, "two leaders in a term", group.id, term)
            self._check_completeness(term)
            self._invariants.trace.message(f"{self._node} leads group {group.id} in term {term}")
            if term > 1:
                self._invariants.on_event("election", self._node, group.id)
        self.service.leader_changed()

    def _check_completeness(self, term):
        raft_log, committed = self._group.raft_log, self._record.committed
        index = max((index for index, (_, by_term) in committed.items() if by_term < term), default=0)
        with suppress(DamageError):
            holds = index <= raft_log.base_index or (
                index <= raft_log.last_index and raft_log.term_at(index) == committed[index][0].term
            )
            require(holds, "a leader lacks a committed entry", self._node, self._group.id, index)

    def apply(self, index, entry):
        known, _ = self._record.committed.setdefault(index, (entry, self._group.replica.term))
        require(known == entry, "a committed entry changed", self._node, self._group.id, index)
        self.service.machine.apply(index, entry)
        self._check_level()
        self._record.first_offset = max(self._record.first_offset, getattr(self.service.machine, "first_offset", 0))
        if index % self._invariants.compare_every == 0:
            self.compare(index)
        if self._commit_when_elected is not None and index > self._commit_when_elected:
            self._commit_when_elected = None
            self._invariants.on_event("first commit", self._node, self._group.id)
        if entry.kind == MEMBERSHIP:
            self._invariants.on_event("membership", self._node)

    def _check_level(self):
        """A node that plays an older release runs this code too. The real one would have gone on with other rules."""
        level, supported = getattr(self.service.machine, "level", 1), self._group._host.levels.supported
        require(level <= supported, "an older release met a newer level", self._node, self._group.id)

    def snapshot(self):
        return self.compare(self._group.applied)

    def restore(self, state):
        self.service.machine.restore(state)
        self._check_level()
        if self._group.applied > 1:  # A founding state need not be in the form that a snapshot has.
            require(self.snapshot() == state, "a restored replica differs from its snapshot", self._group.id)
            is_install = self._group.snapshot_index < self._group.applied
            self._invariants.on_event("install" if is_install else "restore", self._node)

    def compare(self, index):
        state = self.service.machine.snapshot()
        digest = xxh3_64_intdigest(state)
        known = self._record.states.setdefault(index, digest)
        require(known == digest, "replicas differ", self._node, self._group.id, index)
        self._invariants.trace.absorb(state)
        return state
