"""One member of a group: its elections, and its life as a follower.

No group sends heartbeats. A follower that has heard from its leader on a link trusts it until that link ends or the
leader steps down, since nothing sent within a link is lost. Only a replica without a leader runs an election timer.
"""

from enum import Enum, auto
from functools import partial
from typing import Final, NamedTuple

from leveret.raft.core.environment import Driver, Environment
from leveret.raft.core.leadership import Leadership
from leveret.raft.core.members import Member, Members
from leveret.raft.core.messages import WANTS_SNAPSHOT, entries_in
from leveret.raft.core.raft_log import RaftLog
from leveret.raft.entry import MEMBERSHIP, Entry
from leveret.raft.message import Message
from leveret.raft.schema import raft_pb2 as pb
from leveret.raft.storage.records import unpack_ranges

# Voters take turns to stand, this far apart, so that the first usually wins before the second starts.
TURN_SECONDS: Final = 0.05
RETRY_SECONDS: Final = 0.1  # Doubled after each failed attempt.
RETRY_SECONDS_MAX: Final = 1.5
BALLOT_SECONDS: Final = 0.3  # The least time given to votes, which wait for two disks in a row.
BALLOT_SECONDS_MAX: Final = 10.0  # It doubles up to this after each ballot that found no leader, as disks may be slow.
RELUCTANT_ATTEMPTS: Final = 3  # How often a node that would rather not lead lets others try first.

_FROM_LEADER: Final = frozenset({Message.APPEND, Message.SNAPSHOT_ENTRIES, Message.SNAPSHOT, Message.STEP_DOWN})


class Campaign(Enum):
    NONE = auto()
    PRE_VOTE = auto()
    VOTE = auto()


class Floor(NamedTuple):
    """No promise that a replica has forgotten went further than this."""

    term: int
    log_end: tuple[int, int]  # The term and the index of an entry.


class Replica:
    def __init__(self, group: int, raft_log: RaftLog, node: Environment, driver: Driver) -> None:
        vote = pb.Vote.FromString(raft_log.log.vote)
        self.id = vote.replica
        self.term = vote.term
        self.voted_for = vote.voted_for
        self.raft_log = raft_log
        self.leader: str | None = None
        self.leadership: Leadership | None = None
        self.awaits_successor = False
        self.is_watched = True
        self.is_catching_up = False  # Its leader has committed entries that it has yet to be sent.
        self.is_damaged_voter = False  # Its state is damaged, so it only votes and appends.
        self.wants_snapshot = False
        self.abstains = False  # It follows, but neither votes nor stands.
        self._group = group
        self._node = node
        self._driver = driver
        self._campaign = Campaign.NONE
        self._ballots: set[str] = set()
        self._attempts = 0
        self._least_log_end = 0, 0  # That a candidate needs for its vote, even if that is this replica.
        self._ballot_seconds = BALLOT_SECONDS
        self._owed_reply: tuple[str, int, int] | None = None  # The leader, its replica, and the index matched.

    @property
    def is_voter(self) -> bool:
        return self.raft_log.members.is_voter(self._node.name, self.id)

    @property
    def may_win(self) -> bool:
        """Whether it stands for election, and reaches enough voters."""
        return self._campaign is not Campaign.NONE and self.raft_log.members.is_majority_with(self._node.linked)

    @property
    def needs_votes(self) -> bool:
        """Whether its timer would start an election that involves others."""
        return self.leadership is None and self.is_voter and len(self.raft_log.members.voters) > 1

    @property
    def _is_willing(self) -> bool:
        return self._node.willing_to_lead and not self.is_damaged_voter

    @property
    def _may_stand(self) -> bool:
        return self.is_voter and self._may_elect((self.raft_log.last_term, self.raft_log.last_index))

    def _may_elect(self, log_end: tuple[int, int]) -> bool:
        return not self.abstains and log_end >= self._least_log_end

    def keep_to(self, floor: Floor) -> None:
        """For a replica whose disk may have gone back in time. It takes its vote in the floor's term as given."""
        self._least_log_end = floor.log_end
        if floor.term > self.term or (floor.term == self.term and not self.voted_for):
            self._save_vote(floor.term, self._node.name)

    def withdraw(self) -> None:
        """Leads and follows nobody until the next `start`."""
        self.step_down()
        self._owed_reply, self._campaign, self._attempts = None, Campaign.NONE, 0
        if self.leader:
            self._lose_leader(RETRY_SECONDS)

    def start(self, timeout: float) -> None:
        """Gives a leader that long to make itself known."""
        alone = self.raft_log.members.voters == [self._node.name]
        self._driver.set_timer(0 if alone else timeout + self._turn_seconds())

    def start_as_founder(self) -> None:
        """Every founder starts having voted for the first, which spares a new group its election."""
        if self.voted_for != self._node.name:
            self._follow(self.voted_for)
        elif self.raft_log.log.volatile:
            self._lead_as_founder()
        else:  # Until then a crash could let it found the group, and lead the same term, a second time.
            self._node.when_durable(self._lead_as_founder)

    def _lead_as_founder(self) -> None:
        if self.term == 1:
            self._lead(founding=True)

    # Driving

    def advance(self, everyone: bool = False) -> None:
        if self.leadership:
            self.leadership.advance(everyone)
        elif self._owed_reply:
            (leader, replica, matched), self._owed_reply = self._owed_reply, None
            reply = self._message(Message.APPENDED, replica)
            reply.commit = self.raft_log.commit
            reply.index = max(matched, reply.commit)
            reply.flag = self.is_watched
            reply.hint = WANTS_SNAPSHOT if self.wants_snapshot else int(self.is_damaged_voter)
            self._node.send_when_durable(leader, reply)

    def set_watched(self, is_watched: bool) -> None:
        """Says whether anyone reads this replica while it follows. If not, it is kept up in fewer, larger steps."""
        is_news, self.is_watched = is_watched and not self.is_watched, is_watched
        if is_news and not self.leadership and (leader := self.raft_log.members.by_node.get(self.leader or "")):
            self._owed_reply = self._owed_reply or (leader.node, leader.replica, 0)
            self._driver.touch()

    def timeout(self) -> None:
        if self.leadership:
            self.leadership.timeout()
            return
        self._attempts += 1
        self.awaits_successor &= self._attempts <= RELUCTANT_ATTEMPTS  # Its election may wait for a slow disk.
        self._retry_later()
        members = self.raft_log.members
        has_waited = self._attempts > RELUCTANT_ATTEMPTS + self.is_damaged_voter  # Even a drained node leads better.
        if self._may_stand and (self._is_willing or has_waited or not self._others()):
            self._canvass(Campaign.PRE_VOTE)
        is_unknown = self.is_damaged_voter or not self._may_stand  # A leader would not hear of it by a pre-vote.
        if is_unknown or self._attempts > 1:  # It may have been removed, or the group may have moved.
            for node in self._node.linked:
                if is_unknown or node not in members.voters:
                    self._send(node, Message.HELLO)

    def link_changed(self, node: str) -> None:
        if self.leadership:
            self.leadership.link_changed(node)
            self._driver.touch()
            if not self.leadership.has_majority:
                self.step_down()
        elif self.leader == node:
            self._owed_reply = None
            self._lose_leader(self._turn_seconds(without=node))
        elif self.leader is None and node in self._node.linked and self._attempts:
            self._attempts = 0
            self._driver.set_timer(RETRY_SECONDS + self._turn_seconds())

    def hand_over(self, node: str) -> bool:
        """Makes a follower the leader, if it is close enough behind."""
        if self.leadership is None or not self.leadership.ready_successor(node):
            return False
        self.step_down(successor=node)
        self.awaits_successor = True
        return True

    def go_on_alone(self) -> None:
        """Makes this the only member, losing whatever it lacks. Safe only if no majority can ever meet again."""
        self._enter_term(max(self.term, self.raft_log.last_term) + 1)
        alone = Members([Member(self._node.name, self.id)]).encode().SerializeToString()
        self.raft_log.append([Entry(self.term, self._node.wall_time_ms(), MEMBERSHIP, alone)])
        self._driver.set_timer(0)

    def step_down(self, successor: str | None = None) -> None:
        if self.leadership:
            self.leadership.end(successor)
            self.leadership = None
            self._lose_leader(BALLOT_SECONDS + self._turn_seconds())

    # Receiving

    def receive(self, node: str, message: Message, parts: list[bytes]) -> None:
        kind, term = message.kind, message.term
        if kind == Message.HELLO or kind == Message.ABSENT or kind == Message.PRE_VOTE:
            self._leaderless_peer(node, message)
        elif message.to_replica != self.id:
            if kind == Message.APPEND:
                self._send(node, Message.HELLO)
        elif kind == Message.PRE_VOTE_GRANTED:
            if self._campaign is Campaign.PRE_VOTE and term == self.term + 1:
                self._count(node, message.from_replica)
        elif kind == Message.PRE_VOTE_REFUSED:
            self._driver.refused()
        elif term < self.term:
            if kind == Message.APPEND or kind == Message.VOTE:
                self._send(node, Message.OUTDATED, to_replica=message.from_replica)
        else:
            if term > self.term:
                self._enter_term(term)
            if kind in _FROM_LEADER:
                self._heed(node, message, parts)
            elif kind == Message.VOTE:
                self._vote(node, message)
            elif kind == Message.VOTE_GRANTED:
                if self._campaign is Campaign.VOTE:
                    self._count(node, message.from_replica)
            elif kind == Message.REMOVED:
                self._driver.removed()
            elif self.leadership:
                self.leadership.receive(node, message)

    def _send(self, node: str, kind: int, to_replica: int = 0) -> None:
        self._node.send(node, self._message(kind, to_replica))

    def _message(self, kind: int, to_replica: int) -> Message:
        return Message(kind, self._group, self.term, self.id, to_replica)

    def _enter_term(self, term: int) -> None:
        self.step_down()
        self._owed_reply = None
        self._campaign = Campaign.NONE
        self._save_vote(term, "")
        if self.leader:
            self._lose_leader(BALLOT_SECONDS + self._turn_seconds())

    def _save_vote(self, term: int, voted_for: str) -> None:
        self.term, self.voted_for = term, voted_for
        self.raft_log.log.save_vote(pb.Vote(replica=self.id, term=term, voted_for=voted_for).SerializeToString())

    # Following

    def _follow(self, leader: str) -> None:
        self.leader = leader
        self._campaign = Campaign.NONE
        self._attempts, self._ballot_seconds, self.awaits_successor = 0, BALLOT_SECONDS, False
        self._driver.set_timer(None)
        self._driver.leader_changed()

    def _lose_leader(self, seconds: float) -> None:
        self.leader = None
        self._driver.set_timer(seconds)
        self._driver.leader_changed()

    def _heed(self, leader: str, message: Message, parts: list[bytes]) -> None:
        assert self.leadership is None, "two leaders in one term"
        kind = message.kind
        if kind == Message.STEP_DOWN:
            self._lose_leader(BALLOT_SECONDS * message.hint + self._turn_seconds(without=leader))
            if message.flag and self._may_stand and self._is_willing:
                self._canvass(Campaign.VOTE)
            return
        if self.leader != leader:
            self._follow(leader)
        if kind == Message.APPEND:
            self._append(leader, message, parts)
        elif message.staged and not self._has_staged(message):
            self._send(leader, Message.ABSENT)  # It asks again how far this replica has come.
        elif kind == Message.SNAPSHOT_ENTRIES:
            self._stage(leader, message, parts)
        else:
            snapshot = pb.Snapshot.FromString(parts[0])
            self._install(leader, message, snapshot)
            if len(parts) > 1:
                self._driver.shorten(snapshot, unpack_ranges(parts[1]))

    def _append(self, leader: str, message: Message, parts: list[bytes]) -> None:
        raft_log, previous = self.raft_log, message.index
        if not raft_log.holds(previous, message.log_term):
            self.is_catching_up = True
            refusal = self._message(Message.REFUSED, message.from_replica)
            refusal.index, refusal.commit = previous, raft_log.commit
            refusal.hint = raft_log.last_index if previous > raft_log.last_index else raft_log.commit
            refusal.staged, refusal.staged_for = raft_log.staged, raft_log.staged_for
            self._node.send_when_durable(leader, refusal)
            return
        entries = entries_in(message, parts)
        if entries:
            known = 0 if previous == raft_log.last_index else raft_log.reconcile(previous + 1, entries)
            if known < len(entries):
                raft_log.append(entries[known:] if known else entries)
        matched = previous + len(entries)
        if self.is_catching_up and matched >= message.commit:
            self.is_catching_up = False
        raft_log.commit = max(raft_log.commit, min(message.commit, matched))
        if parts or message.flag:
            self._owed_reply = leader, message.from_replica, matched
        self._driver.touch()

    def _has_staged(self, message: Message) -> bool:
        return message.staged == self.raft_log.staged and message.staged_for >= self.raft_log.staged_for

    def _stage(self, leader: str, message: Message, parts: list[bytes]) -> None:
        """Keeps a snapshot's entries beside the log, which stays as it is until the whole snapshot is here."""
        raft_log, entries = self.raft_log, entries_in(message, parts)
        if message.flag:
            raft_log.append([])  # Drops what an earlier transfer left.
        known = raft_log.reconcile(message.index, entries)
        if known < len(entries):
            raft_log.log.stage(message.index + known, entries[known:])
        last = message.index + len(entries) - 1
        raft_log.staged, raft_log.staged_for = last, message.staged_for
        reply = self._message(Message.SNAPSHOT_STAGED, message.from_replica)
        reply.index = last
        self._node.send_when_durable(leader, reply)

    def _install(self, leader: str, message: Message, snapshot: pb.Snapshot) -> None:
        self.raft_log.check_leads_to(snapshot)
        if self.raft_log.holds(snapshot.index, snapshot.term):
            self.raft_log.commit = max(self.raft_log.commit, snapshot.index)
        else:
            self._driver.install(snapshot)
        self.is_catching_up = False
        self._owed_reply = leader, message.from_replica, snapshot.index
        self._driver.touch()

    # Electing

    def _others(self) -> list[str]:
        return [voter for voter in self.raft_log.members.voters if voter != self._node.name]

    def _turn_seconds(self, without: str | None = None) -> float:
        """The order differs by group, so that a dead node's leaderships spread over the others."""
        voters = [voter for voter in self.raft_log.members.voters if voter != without]
        place = (voters.index(self._node.name) + self._group) % len(voters) if self._node.name in voters else 0
        return TURN_SECONDS * (place + self._node.random.uniform(0.1, 0.3))

    def _retry_later(self, at_least: float = 0) -> None:
        seconds = max(at_least, min(RETRY_SECONDS * 2 ** min(self._attempts - 1, 8), RETRY_SECONDS_MAX))
        self._driver.set_timer(seconds * self._node.random.uniform(1, 2))

    def _await_ballot(self) -> None:
        self._retry_later(self._ballot_seconds)
        self._ballot_seconds = min(2 * self._ballot_seconds, BALLOT_SECONDS_MAX)

    def _is_behind(self, candidate: Message) -> bool:
        log_end = candidate.log_term, candidate.index
        return log_end < (self.raft_log.last_term, self.raft_log.last_index) or not self._may_elect(log_end)

    def _leaderless_peer(self, node: str, message: Message) -> None:
        if self.leadership:
            self.leadership.receive(node, message)
            if message.kind == Message.PRE_VOTE and message.term > self.term + 1:
                self._enter_term(message.term - 1)
            return
        if self.leader == node:
            self._lose_leader(self._turn_seconds())
        if message.kind != Message.PRE_VOTE or message.to_replica != self.id:
            return
        is_outdated = message.term <= self.term
        if is_outdated and not self.leader:
            self._send(node, Message.OUTDATED, to_replica=message.from_replica)
        if is_outdated or self.leader or self._is_behind(message):  # No one is helped to unseat a live leader.
            self._send(node, Message.PRE_VOTE_REFUSED, to_replica=message.from_replica)
        else:
            self._node.send(
                node, Message(Message.PRE_VOTE_GRANTED, self._group, message.term, self.id, message.from_replica)
            )
            self._retry_later(BALLOT_SECONDS)

    def _vote(self, node: str, message: Message) -> None:
        if self.voted_for in ("", node) and not self._is_behind(message):
            self._save_vote(self.term, node)
            self._node.send_when_durable(node, self._message(Message.VOTE_GRANTED, message.from_replica))
            self._await_ballot()

    def _canvass(self, campaign: Campaign) -> None:
        """A pre-vote asks whether the node could win, so that one that cannot does not disturb the others."""
        raft_log = self.raft_log
        self._campaign, self._ballots = campaign, set()
        if campaign is Campaign.VOTE:
            self._save_vote(self.term + 1, self._node.name)
            self._await_ballot()
            self._node.when_durable(partial(self._count_own_vote, self.term))
        for node in self._others():
            request = self._message(Message.VOTE, raft_log.members.by_node[node].replica)
            request.index, request.log_term = raft_log.last_index, raft_log.last_term
            if campaign is Campaign.VOTE:
                self._node.send_when_durable(node, request)
            else:
                request.kind, request.term = Message.PRE_VOTE, self.term + 1
                self._node.send(node, request)
        if campaign is Campaign.PRE_VOTE:
            self._count(self._node.name, self.id)

    def _count_own_vote(self, term: int) -> None:
        if self._campaign is Campaign.VOTE and self.term == term:
            self._count(self._node.name, self.id)

    def _count(self, node: str, replica: int) -> None:
        members = self.raft_log.members
        if members.is_voter(node, replica):
            self._ballots.add(node)
        if len(self._ballots) >= members.majority:
            if self._campaign is Campaign.PRE_VOTE:
                self._canvass(Campaign.VOTE)
            else:
                self._lead(founding=False)

    def _lead(self, founding: bool) -> None:
        leadership = Leadership(self._group, self.term, self.raft_log, self._node, self._driver, self.is_damaged_voter)
        if founding:
            leadership.begin_as_founder()
        else:
            leadership.begin()
        self.leadership = leadership
        self._follow(self._node.name)
        if not leadership.has_majority:
            self.step_down()

    def retire(self) -> None:
        """Ends the replica's part in the group: callbacks still on their way find nothing to do."""
        self.step_down()
        self._campaign = Campaign.NONE
        self.term += 1
