"""A leader's work for one term: replicating, committing and changing the membership."""

from collections import deque
from collections.abc import Sequence
from functools import partial
from math import inf
from typing import Final

from leveret.raft.core.environment import Driver, Environment
from leveret.raft.core.holdback import Holdback
from leveret.raft.core.members import Member, Members
from leveret.raft.core.messages import WANTS_SNAPSHOT, split_entries
from leveret.raft.core.progress import Phase, Progress, Transfer
from leveret.raft.core.raft_log import READ_BYTES_MAX, RaftLog
from leveret.raft.entry import MEMBERSHIP, TERM_START, WITH_FOLLOWERS, Entry
from leveret.raft.message import Message
from leveret.raft.parts import total_size
from leveret.raft.ranges import IndexRange
from leveret.raft.storage.records import pack_ranges

COMMIT_NEWS_SECONDS: Final = 1.0  # How long news of a commit waits for an append to carry it.
ABSENT_RETRY_SECONDS: Final = 0.1
HAND_OVER_BYTES_MAX: Final = 16 << 20
MESSAGE_OVERHEAD_BYTES: Final = 256  # Counted against the window, so that tiny appends fill it too.


class Leadership:
    def __init__(
        self, group: int, term: int, raft_log: RaftLog, node: Environment, driver: Driver, is_damaged_voter: bool
    ) -> None:
        self.term = term
        self.durable_index = 0
        self.first_index = raft_log.last_index + 1  # Of this term.
        self.followers: dict[str, Progress] = {}
        self._commits_unflushed = raft_log.log.volatile
        self._can_refill = not is_damaged_voter
        self._has_met_damaged_voter = False
        self._group = group
        self._raft_log = raft_log
        self._node = node
        self._driver = driver
        self._replica = raft_log.members.by_node[node.name].replica
        self._flushing_index = raft_log.commit
        self._timer_seconds = inf
        self._ended = False
        self._holdback = Holdback()
        self._by_speed: list[Progress] = []  # The followers that last completed a majority come first.
        self._voters: list[Progress | None] = []  # None stands for this replica.
        self._follow_members()

    @property
    def established(self) -> bool:
        """Whether everything from earlier terms is committed."""
        return self._raft_log.commit >= self.first_index

    @property
    def has_majority(self) -> bool:
        return self._raft_log.members.is_majority_with(self._node.linked)

    @property
    def committed_unflushed(self) -> bool:
        """Whether a power cut could take back a commit, as only under `allow_unflushed_commits`."""
        return not self.followers and self.durable_index < self._raft_log.commit

    def begin(self) -> None:
        self.append(TERM_START, WITH_FOLLOWERS if self.followers else b"")

    def begin_as_founder(self) -> None:
        """All founders start from the same committed snapshot, so there is nothing to say until a proposal."""
        self.durable_index = self.first_index = self._raft_log.commit
        for follower in self.followers.values():
            if follower.node in self._node.linked:
                follower.phase = Phase.STREAMING
                follower.told_commit = follower.match = self.first_index

    def append(self, kind: int, data: bytes, tail: bytes = b"") -> None:
        self._raft_log.append([Entry(self.term, self._node.wall_time_ms(), kind, data, tail)])
        self._holdback.written_bytes += len(data) + len(tail)
        self._driver.touch()

    def end(self, successor: str | None) -> None:
        self._ended = True
        for follower in self.followers.values():
            follower.enter(Phase.UNKNOWN)
            message = self._message(follower, Message.STEP_DOWN)
            message.flag, message.hint = follower.node == successor, int(successor is not None)
            self._node.send(follower.node, message)

    # Replicating

    def advance(self, everyone: bool) -> None:
        """Sends at once only to as many followers as a majority needs: the others get fewer, larger appends."""
        raft_log = self._raft_log
        if self._flushing_index < raft_log.last_index:
            if raft_log.log.volatile:
                self._flushing_index = raft_log.last_index
            elif self._commits_at_once and not everyone:
                self._driver.touch_soon()  # Whoever needs the flush sooner asks for it.
            else:
                self._flushing_index = raft_log.last_index
                self._node.when_durable(partial(self._flushed, raft_log.last_index))
            if self._commits_unflushed and self._node.congested:  # Nothing else would slow those who propose.
                self._node.when_relieved(self._relieved)
            elif self._commits_unflushed:
                self._commit_unflushed()
        needed = raft_log.members.majority - 1
        holds_back = everyone and self._holdback.goes_on(
            self._node.now(), raft_log.commit, raft_log.last_index, self._driver
        )
        for follower in self._by_speed:
            if follower.phase is Phase.STREAMING:
                if follower.next <= raft_log.last_index:
                    if (
                        needed > 0
                        or follower.is_watched
                        or (everyone and not (holds_back and self._can_wait(follower)))
                    ):
                        self._stream_to(follower)
                    else:
                        follower.is_held_back |= everyone
                        self._driver.touch_soon()
                elif follower.told_commit < raft_log.commit:
                    if follower.is_watched:
                        self._send_append(follower, [])
                    else:
                        self._set_timer(COMMIT_NEWS_SECONDS)
                needed -= 1
            elif follower.phase is Phase.INSTALLING:
                self._transfer_to(follower)
            elif follower.phase is Phase.UNKNOWN and follower.node in self._node.linked:
                is_idle = raft_log.commit == raft_log.last_index
                if not is_idle or self._node.window(follower.node).take_probe(self._driver.touch):
                    self._probe(follower)

    def send_every_entry(self) -> None:
        """For some seconds, no follower is held back."""
        self._holdback.suspend(self._node.now())

    def _can_wait(self, follower: Progress) -> bool:
        is_voter = self._raft_log.members.by_node[follower.node].voter
        return is_voter and self._can_refill and not follower.is_damaged_voter and self.is_caught_up(follower)

    def timeout(self) -> None:
        self._timer_seconds = inf
        for follower in self.followers.values():
            if follower.phase is Phase.ABSENT:
                self._probe(follower)
            elif follower.phase is Phase.STREAMING and follower.told_commit < self._raft_log.commit:
                self._send_append(follower, [])

    def link_changed(self, node: str) -> None:
        if follower := self.followers.get(node):
            follower.enter(Phase.UNKNOWN)
            follower.next = self._raft_log.last_index + 1
            follower.commit = 0  # A restart takes it back to the follower's snapshot.
            follower.successor_replica = None  # The node may be back on its earlier directory.

    def _set_timer(self, seconds: float) -> None:
        if seconds < self._timer_seconds:
            self._timer_seconds = seconds
            self._driver.set_timer(seconds)

    def _send(self, follower: Progress, kind: int, parts: Sequence[bytes] = ()) -> None:
        self._node.send(follower.node, self._message(follower, kind), parts)

    def _message(self, follower: Progress, kind: int) -> Message:
        return Message(kind, self._group, self.term, self._replica, follower.replica)

    def _probe(self, follower: Progress) -> None:
        follower.enter(Phase.PROBED)
        follower.next = max(follower.next, self._raft_log.base_index + 1)
        self._send_append(follower, [], probe=True)

    def _stream_to(self, follower: Progress) -> None:
        raft_log = self._raft_log
        if follower.is_held_back:
            follower.is_held_back = False
            follower.caught_up_at = follower.held_back_until = raft_log.commit
        while follower.next <= raft_log.last_index and follower.has_room(self._driver.touch):
            if follower.next <= raft_log.base_index:
                self._begin_transfer(follower)
                return
            self._send_append(follower, raft_log.log.entries(follower.next, raft_log.last_index, READ_BYTES_MAX))

    def _send_append(self, follower: Progress, entries: list[Entry], probe: bool = False) -> None:
        raft_log, previous = self._raft_log, follower.next - 1
        if previous < raft_log.base_index:
            return
        message = self._message(follower, Message.APPEND)
        message.entries, parts = split_entries(entries)
        message.index, message.commit, message.flag = previous, raft_log.commit, probe
        message.log_term = self.term if previous >= self.first_index else raft_log.term_at(previous)
        self._node.send(follower.node, message, parts)
        follower.told_commit = raft_log.commit
        if entries:
            follower.next += len(entries)
            follower.sent(follower.next - 1, total_size(parts) + MESSAGE_OVERHEAD_BYTES)
            self._set_timer(COMMIT_NEWS_SECONDS)

    # Snapshots

    def _begin_transfer(self, follower: Progress, staged: int = 0, staged_for: int = 0) -> None:
        """Goes on where an earlier one ended: of the same entries, a later snapshot pins none that it did not."""
        if not self._can_refill:
            follower.enter(Phase.PROBED)  # It is left for the next leader.
            return
        snapshot, pinned = self._driver.capture()
        if not (0 < staged_for <= snapshot.index and staged > follower.commit):
            staged = 0
        held = max(follower.commit, staged)
        lacking = [(max(first, held + 1), last) for first, last in pinned if last > held]
        follower.enter(Phase.INSTALLING)
        follower.transfer = Transfer(snapshot, deque(lacking), staged)
        self._transfer_to(follower)

    def _transfer_to(self, follower: Progress) -> None:
        transfer = follower.transfer
        assert transfer is not None
        snapshot = transfer.snapshot
        while transfer.unsent and follower.has_room(self._driver.touch):
            first, last = transfer.unsent.popleft()
            message = self._message(follower, Message.SNAPSHOT_ENTRIES)
            entries = self._raft_log.log.entries(first, last, READ_BYTES_MAX)
            message.entries, parts = split_entries(entries)
            message.index, message.flag = first, not transfer.sent
            message.staged, message.staged_for = transfer.sent, snapshot.index
            self._node.send(follower.node, message, parts)
            transfer.sent = first + len(entries) - 1
            follower.sent(transfer.sent, total_size(parts) + MESSAGE_OVERHEAD_BYTES)
            if first + len(entries) <= last:
                transfer.unsent.appendleft((first + len(entries), last))
        if not transfer.unsent and not transfer.ended:
            transfer.ended = True
            message = self._message(follower, Message.SNAPSHOT)
            message.staged, message.staged_for = transfer.sent, snapshot.index
            self._node.send(follower.node, message, [snapshot.SerializeToString()])

    def _offer_snapshot(self, damaged_voter: Progress) -> None:
        """It has no state of its own to tell it which entries it can drop."""
        snapshot, pinned = self._driver.capture()
        damaged_voter.snapshot_offered_at = damaged_voter.next - 1
        if snapshot.index < damaged_voter.next:
            self._send(damaged_voter, Message.SNAPSHOT, [snapshot.SerializeToString(), pack_ranges(pinned)])

    def still_needed(self) -> tuple[int, list[IndexRange]]:
        """The index after which linked followers need the whole log, and what transfers have yet to send."""
        after, pinned = self._raft_log.last_index, list[IndexRange]()
        for follower in self.followers.values():
            if follower.transfer:
                after = min(after, follower.transfer.snapshot.index)
                pinned += follower.transfer.unsent
            elif follower.phase in (Phase.STREAMING, Phase.PROBED) and not follower.is_held_back:
                after = min(after, follower.next - 1)
        return after, pinned

    # Replies

    def receive(self, node: str, message: Message) -> None:
        follower, kind = self.followers.get(node), message.kind
        if follower is None:
            if kind in (Message.HELLO, Message.PRE_VOTE) and self.may_change_members:
                self._send(Progress(node, message.from_replica, 0, self._node.window(node)), Message.REMOVED)
            return
        if kind == Message.ABSENT:
            follower.enter(Phase.ABSENT)
            self._set_timer(ABSENT_RETRY_SECONDS)
        elif message.from_replica != follower.replica:
            follower.enter(Phase.PROBED)
            follower.successor_replica = message.from_replica
        elif kind == Message.APPENDED:
            self._appended(follower, message)
        elif kind == Message.REFUSED:
            self._refused(follower, message)
        elif kind == Message.SNAPSHOT_STAGED and follower.phase is Phase.INSTALLING:
            follower.acknowledged(message.index)
        elif kind in (Message.HELLO, Message.PRE_VOTE) and follower.phase in (Phase.STREAMING, Phase.ABSENT):
            self._probe(follower)
        if self._has_met_damaged_voter:
            for each in list(self.followers.values()):
                self._tend(each)
        else:
            self._tend(follower)
        self._driver.touch()

    def _appended(self, follower: Progress, message: Message) -> None:
        index = message.index
        follower.commit, follower.is_watched, follower.is_damaged_voter = (
            message.commit,
            message.flag,
            bool(message.hint),
        )
        self._has_met_damaged_voter |= follower.is_damaged_voter
        if follower.phase is Phase.STREAMING:
            follower.acknowledged(index)
            if message.hint == WANTS_SNAPSHOT and index > follower.snapshot_offered_at and self._can_refill:
                self._offer_snapshot(follower)
        elif follower.transfer is None or index >= follower.transfer.snapshot.index:
            follower.enter(Phase.STREAMING)
            follower.next = index + 1
            follower.told_commit = message.commit
            follower.caught_up_at = self._raft_log.commit
        if index > follower.match:
            follower.match = index
            # The commit may have replaced it.
            if self._commit() and follower in self._by_speed and follower is not self._by_speed[0]:
                self._by_speed.remove(follower)
                self._by_speed.insert(0, follower)

    def _refused(self, follower: Progress, message: Message) -> None:
        superseded = follower.phase is not Phase.STREAMING and message.index != follower.next - 1
        if superseded or follower.phase is Phase.INSTALLING:
            return
        follower.commit = message.commit
        follower.match = min(follower.match, message.hint)  # Its disk may have gone back in time.
        follower.next = message.hint + 1
        if follower.next <= self._raft_log.base_index:
            self._begin_transfer(follower, message.staged, message.staged_for)
        else:
            self._probe(follower)

    # Committing

    def _flushed(self, index: int) -> None:
        self.durable_index = index
        if not self._ended and (self._commit() or not self.followers):
            self._driver.touch()

    def allow_unflushed_commits(self, allowed: bool) -> None:
        """Lets a lone member commit before it has flushed, until the next `add_member`."""
        self._commits_unflushed = allowed

    @property
    def _commits_at_once(self) -> bool:
        # A removal must be flushed before it holds, as the removed replica is then told to erase itself.
        return self._commits_unflushed and not self.followers and self._raft_log.members_committed

    def _commit_unflushed(self) -> None:
        if self._commits_at_once:
            self._raft_log.commit = self._raft_log.last_index

    def _relieved(self) -> None:
        if self._commits_unflushed and not self._ended:
            self._commit_unflushed()
            self._driver.touch()

    def _commit(self) -> bool:
        raft_log = self._raft_log
        matches = [self.durable_index if voter is None else voter.match for voter in self._voters]
        matches.sort()
        index = matches[-raft_log.members.majority]
        if index <= raft_log.commit or not self._may_commit_by_counting(index):
            return False
        was_settled = self.may_change_members
        raft_log.commit = index
        if not was_settled:
            for follower in list(self.followers.values()):
                self._tend(follower)
        return True

    def _may_commit_by_counting(self, index: int) -> bool:
        # A majority may hold an earlier term's entry and still see it overruled (Raft paper, figure 8).
        return index >= self.first_index

    # Membership

    @property
    def may_change_members(self) -> bool:
        return self.established and self._raft_log.members_committed

    def add_member(self, node: str) -> bool:
        """Starts the node as a learner, which becomes a voter once it has caught up. False if it is too soon."""
        # No copy may be made of a commit that a power cut here could still undo.
        self._commits_unflushed = False
        if not self.may_change_members or self.committed_unflushed:
            return False
        if node not in self._raft_log.members.by_node:
            self._change_members(self._raft_log.members.including(Member(node, replica=0, voter=False)))
        return True

    def remove_member(self, node: str) -> bool:
        """Removes a follower; a leader hands over first. False if it is too soon."""
        follower = self.followers.get(node)
        if follower is None or not self.may_change_members:
            return False
        self._change_members(self._raft_log.members.excluding(node))
        self._send(follower, Message.STEP_DOWN)  # It will ask around, and learn of its removal once that holds.
        return True

    def _tend(self, follower: Progress) -> None:
        """Each of these changes adds or drops at most one voter, so old and new majorities overlap."""
        members = self._raft_log.members
        if follower.successor_replica is not None:
            changed = Member(follower.node, follower.successor_replica, voter=False)
        elif follower.is_damaged_voter:
            if not self._can_spare(follower):
                return
            changed = Member(follower.node, follower.replica, voter=False)
        elif not members.by_node[follower.node].voter and self._may_vote(follower) and self.is_caught_up(follower):
            changed = Member(follower.node, follower.replica, voter=True)
        else:
            return
        if self.may_change_members:
            self._change_members(members.including(changed))

    def _may_vote(self, follower: Progress) -> bool:
        return self._node.may_vote(self._group, follower.node)

    def _can_spare(self, damaged_voter: Progress) -> bool:
        """One at a time, and only while the other voters make a majority and nobody else is being filled."""
        members = self._raft_log.members
        reached = [each for each in self.followers.values() if each.node in self._node.linked and self._may_vote(each)]
        return (
            self._can_refill
            and damaged_voter in reached
            and all(members.by_node[each.node].voter and self.is_caught_up(each) for each in reached)
            and members.excluding(damaged_voter.node).is_majority_with([each.node for each in reached])
        )

    def lag_of(self, follower: Progress) -> int:
        """The committed entries that it lacks, other than those that it was spared a moment ago."""
        return (
            0
            if follower.is_held_back
            else max(0, self._raft_log.commit - max(follower.match, follower.held_back_until))
        )

    @staticmethod
    def is_caught_up(follower: Progress) -> bool:
        return follower.phase is Phase.STREAMING and follower.match >= follower.caught_up_at

    def _change_members(self, members: Members) -> None:
        self.append(MEMBERSHIP, members.encode().SerializeToString())
        self._follow_members()

    def _follow_members(self) -> None:
        members = self._raft_log.members.by_node
        for node, follower in list(self.followers.items()):
            if node not in members or members[node].replica != follower.replica:
                self.followers.pop(node).enter(Phase.UNKNOWN)
        for node, replica, _ in members.values():
            if node != self._node.name and node not in self.followers:
                self.followers[node] = Progress(node, replica, self._raft_log.last_index + 1, self._node.window(node))
        self._voters = [self.followers.get(node) for node in self._raft_log.members.voters]
        self._by_speed = sorted(self.followers.values(), key=lambda follower: not members[follower.node].voter)

    def ready_successor(self, node: str) -> bool:
        """Sends the node the rest of the log, and says whether it will then have all of it."""
        follower = self.followers.get(node)
        self.send_every_entry()
        if (
            follower is None
            or follower.is_damaged_voter
            or not self.is_caught_up(follower)
            or not self.may_change_members
        ):
            return False
        self.advance(everyone=True)
        if not self._raft_log.members.by_node[node].voter:
            return False
        if 0 < follower.match_when_passed_over < follower.match:
            self._send_the_rest(follower)
        follower.match_when_passed_over = follower.match
        return follower.next > self._raft_log.last_index

    def _send_the_rest(self, follower: Progress) -> None:
        """Past its window, which steady proposals would otherwise keep full for ever."""
        raft_log = self._raft_log
        if follower.phase is Phase.STREAMING and raft_log.commit < follower.next <= raft_log.last_index:
            rest = raft_log.log.entries(follower.next, raft_log.last_index, HAND_OVER_BYTES_MAX)
            if follower.next + len(rest) > raft_log.last_index:
                self._send_append(follower, rest)
