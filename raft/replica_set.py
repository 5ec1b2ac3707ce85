"""A node's replicas: opening, founding and erasing them, and replacing those that are damaged."""

import logging
from abc import abstractmethod
from asyncio import AbstractEventLoop
from collections import ChainMap
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Final

from mypy_extensions import trait

from leveret.raft.core.members import Members
from leveret.raft.core.replica import RETRY_SECONDS
from leveret.raft.damaged_voter import DamagedVoter
from leveret.raft.entry import DamageError, DivergenceError
from leveret.raft.formation import Formation, new_replica_id
from leveret.raft.group import Group, GroupHost, Service
from leveret.raft.levels import UnsupportedError
from leveret.raft.message import Message
from leveret.raft.rollback.guard import RollbackGuard
from leveret.raft.schema import raft_pb2 as pb
from leveret.raft.scrub import Scrub
from leveret.raft.storage.store import Log, Store

logger = logging.getLogger(__name__)

START_TIMEOUT_SECONDS: Final = 0.2
NAMES_LOGGED_MAX: Final = 5  # In one line.


@trait
class ReplicaHost(GroupHost):
    formation: Formation
    roster_group: int
    describe: Callable[[int], str]

    @abstractmethod
    def serve(self, group: Group) -> Service: ...

    @abstractmethod
    def flush_soon(self) -> None: ...


class ReplicaSet:
    def __init__(self, host: ReplicaHost, store: Store, guard: RollbackGuard, loop: AbstractEventLoop) -> None:
        self.groups: dict[int, Group] = {}
        self.damaged_voters: dict[int, DamagedVoter] = {}  # They serve nothing, and are not among `groups`.
        self.all = ChainMap[int, Group](self.groups, self.damaged_voters)  # type: ignore[arg-type]
        self.halted: set[int] = set()  # The groups whose replicas here wait for a newer release.
        self._host = host
        self._store = store
        self._guard = guard
        self._scrub = Scrub(loop, self.groups, self.repair)
        self._filling: list[Group] = []  # Those that do not count towards a majority yet.

    def get(self, group_id: int) -> Group | None:
        """Quicker than asking `all`."""
        return self.groups.get(group_id) or self.damaged_voters.get(group_id)

    def resume(self, group_id: int) -> None:
        """Opens the stored replica of a group, if there is one. Until then the node counts as absent from it."""
        if group_id in self.all or group_id in self.halted:
            return
        if log := self._store.logs.get(group_id):
            if group := self._open(group_id, log):
                group.replica.start(START_TIMEOUT_SECONDS)
                self._scrub.add(group_id)
                if group_id == self._host.roster_group and group.members.voters != [self._host.name]:
                    self._guard.await_first_word()
        elif group_id in self._store.set_aside_groups:
            self._replace_damaged(group_id, "it failed a check at start")

    def found(self, group_id: int, founders: Members, state: bytes, *, volatile: bool, promptly: bool) -> None:
        """Creates this node's replica of a new group. Each founder may do so once, all from the same state.

        `promptly` says that the group is new to everyone, so that the first founder can lead without an election.
        """
        first = founders.by_node[founders.voters[0]]
        log = self._store.create(group_id, volatile=volatile)
        log.save_vote(
            pb.Vote(replica=self._host.formation.directory_id, term=1, voted_for=first.node).SerializeToString()
        )
        snapshot = pb.Snapshot(index=1, term=1, base_index=1, base_term=1, membership=founders.encode(), state=state)
        log.save_snapshot(snapshot.SerializeToString(), 1, [], journaled=True)
        if group := self._open(group_id, log):
            peer = self._host.linked.get(first.node)
            is_new = not self._guard.on_hold and group_id not in self._guard.floors
            if promptly and is_new and (first.node == self._host.name or (peer and peer.directory_id == first.replica)):
                group.replica.start_as_founder()
            else:
                group.replica.start(0)

    def join(self, group_id: int) -> None:
        """Creates an empty replica, which a leader will fill, or tell that it is not wanted."""
        log = self._store.create(group_id)
        log.save_vote(pb.Vote(replica=new_replica_id(self._host.random)).SerializeToString())
        if group := self._open(group_id, log):
            group.replica.start(0)

    def erase(self, group_id: int) -> None:
        self._close(group_id)
        self.halted.discard(group_id)
        self._store.erase(group_id)
        self._store.discard_set_aside(group_id)
        self._host.flush_soon()

    def repair(self, group_id: int, damage: DamageError) -> None:
        group = self.all.get(group_id)
        if (
            group
            and isinstance(damage, DivergenceError)
            and (group.replica.is_voter or group_id == self._host.roster_group)
        ):
            self._guard.diverged(self._host.describe(group_id))
            return
        if group and group.leader:  # It may await an answer that is lost with this replica. So it asks again.
            self._host.send(group.leader, Message(kind=Message.ABSENT, group=group_id))
        self._close(group_id)
        if group and not isinstance(group, DamagedVoter) and group.replica.needs_votes:
            with suppress(DamageError):  # The damage may be in what a damaged voter needs too.
                self.damaged_voters[group_id] = DamagedVoter(group_id, group.log, self._host, str(damage))
                self._set_floor(self.damaged_voters[group_id])
                self.damaged_voters[group_id].replica.start(0)
                subject = self._host.describe(group_id)
                logger.error("The replica of %s is damaged. It only votes, until its peers can do without", subject)
                return
        self._store.set_aside(group_id)
        self._replace_damaged(group_id, str(damage))

    def halt(self, group_id: int, unknown: UnsupportedError) -> None:
        """Takes a replica out of use, and leaves its log for a release that can apply it."""
        self._close(group_id)
        self.halted.add(group_id)
        subject = self._host.describe(group_id)
        logger.error("Stopped the replica of %s at %s, which this release does not know: upgrade it", subject, unknown)

    def withdraw_all(self) -> None:
        """For when a hold of the rollback guard begins or ends."""
        for group in list(self.all.values()):
            group.replica.withdraw()
            if not self._guard.on_hold:
                self._set_floor(group)
                group.replica.start(RETRY_SECONDS)

    def end_abstention(self) -> None:
        for group in self.all.values():
            if group.replica.abstains:
                group.replica.abstains = False
                if not group.replica.leader:
                    group.replica.start(0)

    def abandon_all(self) -> None:
        """Tells nobody, as the node is stopping."""
        for group in self.all.values():
            group.is_open = False
        self.groups.clear()
        self.damaged_voters.clear()

    def review(self) -> None:
        """Call it regularly."""
        self._report_filled()
        for damaged_voter in list(self.damaged_voters.values()):
            self.guarded(damaged_voter, partial(self._review_damaged_voter, damaged_voter))

    def _close(self, group_id: int) -> None:
        if group := self.groups.pop(group_id, None) or self.damaged_voters.pop(group_id, None):
            group.close()

    def _review_damaged_voter(self, damaged_voter: DamagedVoter) -> None:
        if damaged_voter.may_go:
            self.repair(damaged_voter.id, DamageError(damaged_voter.damage))
        else:
            damaged_voter.hand_over()

    def _replace_damaged(self, group_id: int, reason: str) -> None:
        subject = self._host.describe(group_id)
        logger.error("Set aside the damaged replica of %s (%s). Peers that hold it will refill it", subject, reason)
        self.join(group_id)

    def _open(self, group_id: int, log: Log) -> Group | None:
        self._host.flush_soon()
        try:
            group = self.groups[group_id] = Group(group_id, log, self._host, self._host.serve)
        except DamageError as damage:
            self.repair(group_id, damage)
            return None
        except UnsupportedError as unknown:
            self.halt(group_id, unknown)
            return None
        if not group.replica.is_voter and self._host.may_vote(group_id, self._host.name):
            self._filling.append(group)
        self._set_floor(group)
        return group

    def _set_floor(self, group: Group) -> None:
        group.replica.abstains = self._guard.abstains and group.id != self._host.roster_group
        if floor := self._guard.floors.get(group.id):
            group.replica.keep_to(floor)

    def is_filled(self, group: Group) -> bool:
        if self._host.may_vote(group.id, self._host.name):
            return group.replica.is_voter
        return group.leader is not None and self._host.name in group.members.by_node

    def _report_filled(self) -> None:
        waiting, self._filling, filled = self._filling, [], list[Group]()
        for group in waiting:
            if group.is_open:
                (filled if group.replica.is_voter and group.raft_log.members_committed else self._filling).append(group)
        if filled:
            names = ", ".join(self._host.describe(group.id) for group in filled[:NAMES_LOGGED_MAX])
            more = f" and {len(filled) - NAMES_LOGGED_MAX} more" if len(filled) > NAMES_LOGGED_MAX else ""
            logger.info("Copied from the peers: %s%s (%d under way)", names, more, len(self._filling))

    def guarded(self, group: Group, action: Callable[[], object]) -> None:
        """For an action that may read the log, and so meet damage."""
        try:
            if group.is_open:
                action()
        except DamageError as damage:
            self.repair(group.id, damage)
        self._host.flush_soon()
