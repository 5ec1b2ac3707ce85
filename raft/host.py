"""Runs all of a node's groups on one store and one link a peer."""

import logging
from asyncio import AbstractEventLoop
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from random import Random
from typing import Final, Protocol

from leveret.raft.catch_up_gate import CatchUpGate
from leveret.raft.core.members import Members
from leveret.raft.core.progress import Window
from leveret.raft.core.replica import RETRY_SECONDS
from leveret.raft.damaged_voter import DamagedVoter
from leveret.raft.entry import DamageError, DivergenceError
from leveret.raft.formation import Formation, new_replica_id
from leveret.raft.group import Group, GroupHost, Service
from leveret.raft.levels import Levels, UnsupportedError
from leveret.raft.message import Message
from leveret.raft.names import is_first_worker
from leveret.raft.peers.peer import TICK_SECONDS, Peer
from leveret.raft.peers.transport import LINK_TIMEOUT_SECONDS, Link, Transport
from leveret.raft.postponed import Postponed
from leveret.raft.rollback.census import LANE
from leveret.raft.rollback.guard import RollbackGuard
from leveret.raft.schema import raft_pb2 as pb
from leveret.raft.scrub import Scrub
from leveret.raft.storage.store import Log, Store
from leveret.raft.timers import GroupTimers
from leveret.raft.turn import Turn
from leveret.raft.twins import Twins

logger = logging.getLogger(__name__)

SPARE_APPEND_SECONDS: Final = 0.016  # How long entries gather for a follower that no majority is waiting for.
SPARE_APPEND_STEPS_MAX: Final = 16
SILENT_STEPS_MAX: Final = 3  # Without an answer from a peer, after which its groups may need their other followers.
UNWATCHED_APPLY_SECONDS: Final = 0.05  # How long commits gather on a follower that nobody reads.
UNWATCHED_APPLY_STEPS_MAX: Final = 10
UNAWAITED_WRITE_SECONDS: Final = 0.02  # How long it waits to share a flush. One of its own would delay the next.
CHECKPOINT_TICKS: Final = 3
STALLED_TICKS = 15  # Of waiting for one flush, after which healthy peers had better lead.
START_TIMEOUT_SECONDS: Final = 0.2
NAMES_LOGGED_MAX: Final = 5  # In one line.


class Application(Protocol):
    @property
    def roster_group(self) -> int:
        """The group whose members are all the nodes."""

    def formed(self, founders: Members) -> None:
        """The node has become part of a cluster. Called once in the life of a data directory."""

    def serve(self, group: Group) -> Service: ...

    def expects(self, group_id: int) -> bool:
        """Whether the group exists, and this node is past any founding or resuming of it."""

    def objection(self, peer: str, directory_id: int) -> str | None: ...

    def peer_changed(self, node: str) -> None: ...

    def message_received(self, node: str, group_id: int, parts: list[bytes]) -> None: ...

    def heartbeat_mark(self) -> int: ...

    def heartbeat_echoed(self, node: str, sent_at: float, mark: int) -> None:
        """The peer gave this mark after it had received the heartbeat that was sent to it then, and in this term."""


class Host(GroupHost):
    def __init__(
        self,
        name: str,
        listed_nodes: Iterable[str],
        store: Store,
        transport: Transport | None,
        loop: AbstractEventLoop,
        wall_time: Callable[[], float],
        random: Random,
        levels: Levels | None = None,
        fingerprint: bytes = b"",
    ) -> None:
        """`fingerprint` changes when the store's files are copied."""
        self.name = name
        self.store = store
        self.transport = transport
        self.loop = loop
        self.random = random
        self.levels = levels or Levels()
        self.turn = Turn(loop)
        self._flush = self._end_turn  # Bound once, since every message asks for it.
        self._has_flush_timer = False
        self.formation = Formation(name, listed_nodes, store, random)
        self.groups: dict[int, Group] = {}
        self.linked: dict[str, Peer] = {}
        self.link_timeout = LINK_TIMEOUT_SECONDS
        self.retiring = False  # Set by the application to shed leaderships and seek no new ones.
        self.resting: frozenset[str] = frozenset()  # The nodes, perhaps this one too, that are to lead nothing.
        self.describe: Callable[[int], str] = "group {}".format  # The application may know better names.
        self.now = loop.time
        self.catch_up = CatchUpGate(loop.time)
        self._wall_time = wall_time
        self.damaged_voters: dict[int, DamagedVoter] = {}  # They serve nothing, and are not among `groups`.
        self._replicas = ChainMap[int, Group](self.groups, self.damaged_voters)  # type: ignore[arg-type]
        self.halted: set[int] = set()  # The groups whose replicas here wait for a newer release.
        self._scrub = Scrub(loop, self.groups, self.repair)
        self._timers = GroupTimers(loop, self._replicas, self._time_out)
        self._windows: defaultdict[str, Window] = defaultdict(Window)
        self._spare_appends = Postponed[Group](
            loop, SPARE_APPEND_SECONDS, SPARE_APPEND_STEPS_MAX, _advance_everyone, self._has_silent_peer
        )
        self._unwatched_applies = Postponed[Group](
            loop, UNWATCHED_APPLY_SECONDS, UNWATCHED_APPLY_STEPS_MAX, _advance_everyone
        )
        self._grown: dict[Group, None] = {}
        self._filling: list[Group] = []  # Those that do not count towards a majority yet.
        self._ticks = self._stalled_ticks = self._flushes_seen = 0
        self.roster_group = 0
        self.twins = Twins(name, new_replica_id(random))
        self.rollback_guard = RollbackGuard(self, fingerprint)

    def start(self, application: Application) -> None:
        self._application = application
        self.heartbeat_mark, self.roster_group = application.heartbeat_mark, application.roster_group
        self.rollback_guard.start()
        self.store.before_checkpoint = self._compact
        self.when_durable(self._meet_peers)  # No peer may learn a directory id that a power cut could take back.
        self.loop.call_later(TICK_SECONDS, self._tick)

    def _meet_peers(self) -> None:
        self._try_forming()
        if self.transport:
            self.transport.start(self)

    def stop(self) -> None:
        """Leaves little to replay. The store may be closed next, and nothing here runs again."""
        self._compact()
        self.linked.clear()
        for group in self._replicas.values():
            group.is_open = False
        self.groups.clear()
        self.damaged_voters.clear()

    # Groups

    @property
    def replicas(self) -> Mapping[int, Group]:
        return self._replicas

    def resume(self, group_id: int) -> None:
        """Opens the stored replica of a group, if there is one. Until then the node counts as absent from it."""
        if group_id in self._replicas or group_id in self.halted:
            return
        if log := self.store.logs.get(group_id):
            if group := self._open(group_id, log):
                group.replica.start(START_TIMEOUT_SECONDS)
                self._scrub.add(group_id)
                if group_id == self.roster_group and group.members.voters != [self.name]:
                    self.rollback_guard.await_first_word()
        elif group_id in self.store.set_aside_groups:
            self._replace_damaged(group_id, "it failed a check at start")

    def found(self, group_id: int, founders: Members, state: bytes, *, volatile: bool, promptly: bool) -> None:
        """Creates this node's replica of a new group. Each founder may do so once, all from the same state.

        `promptly` says that the group is new to everyone, so that the first founder can lead without an election.
        """
        first = founders.by_node[founders.voters[0]]
        log = self.store.create(group_id, volatile=volatile)
        log.save_vote(pb.Vote(replica=self.formation.directory_id, term=1, voted_for=first.node).SerializeToString())
        snapshot = pb.Snapshot(index=1, term=1, base_index=1, base_term=1, membership=founders.encode(), state=state)
        log.save_snapshot(snapshot.SerializeToString(), 1, [], journaled=True)
        if group := self._open(group_id, log):
            peer = self.linked.get(first.node)
            is_new = not self.rollback_guard.on_hold and group_id not in self.rollback_guard.floors
            if promptly and is_new and (first.node == self.name or (peer and peer.directory_id == first.replica)):
                group.replica.start_as_founder()
            else:
                group.replica.start(0)

    def join(self, group_id: int) -> None:
        """Creates an empty replica, which a leader will fill, or tell that it is not wanted."""
        log = self.store.create(group_id)
        log.save_vote(pb.Vote(replica=new_replica_id(self.random)).SerializeToString())
        if group := self._open(group_id, log):
            group.replica.start(0)

    def erase(self, group_id: int) -> None:
        self._close(group_id)
        self.halted.discard(group_id)
        self.store.erase(group_id)
        self.store.discard_set_aside(group_id)
        self.flush_soon()

    def repair(self, group_id: int, damage: DamageError) -> None:
        group = self._replicas.get(group_id)
        if group and isinstance(damage, DivergenceError) and (group.replica.is_voter or group_id == self.roster_group):
            self.rollback_guard.diverged(self.describe(group_id))
            return
        if group and group.leader:  # It may await an answer that is lost with this replica. So it asks again.
            self.send(group.leader, Message(kind=Message.ABSENT, group=group_id))
        self._close(group_id)
        if group and not isinstance(group, DamagedVoter) and group.replica.needs_votes:
            with suppress(DamageError):  # The damage may be in what a damaged voter needs too.
                self.damaged_voters[group_id] = DamagedVoter(group_id, group.log, self, str(damage))
                self._set_floor(self.damaged_voters[group_id])
                self.damaged_voters[group_id].replica.start(0)
                subject = self.describe(group_id)
                logger.error("The replica of %s is damaged. It only votes, until its peers can do without", subject)
                return
        self.store.set_aside(group_id)
        self._replace_damaged(group_id, str(damage))

    def halt(self, group_id: int, unknown: UnsupportedError) -> None:
        """Takes a replica out of use, and leaves its log for a release that can apply it."""
        self._close(group_id)
        self.halted.add(group_id)
        subject = self.describe(group_id)
        logger.error("Stopped the replica of %s at %s, which this release does not know: upgrade it", subject, unknown)

    def _close(self, group_id: int) -> Group | None:
        if group := self.groups.pop(group_id, None) or self.damaged_voters.pop(group_id, None):
            group.close()
        return group

    def _review_damaged_voter(self, damaged_voter: DamagedVoter) -> None:
        if damaged_voter.may_go:
            self.repair(damaged_voter.id, DamageError(damaged_voter.damage))
        else:
            damaged_voter.hand_over()

    def _replace_damaged(self, group_id: int, reason: str) -> None:
        subject = self.describe(group_id)
        logger.error("Set aside the damaged replica of %s (%s). Peers that hold it will refill it", subject, reason)
        self.join(group_id)

    def _open(self, group_id: int, log: Log) -> Group | None:
        self.flush_soon()
        try:
            group = self.groups[group_id] = Group(group_id, log, self, self._application.serve)
        except DamageError as damage:
            self.repair(group_id, damage)
            return None
        except UnsupportedError as unknown:
            self.halt(group_id, unknown)
            return None
        if not group.replica.is_voter and self.may_vote(group_id, self.name):
            self._filling.append(group)
        self._set_floor(group)
        return group

    def _set_floor(self, group: Group) -> None:
        if floor := self.rollback_guard.floors.get(group.id):
            group.replica.keep_to(floor)

    def hold_changed(self) -> None:
        for group in list(self._replicas.values()):
            group.replica.withdraw()
            if not self.rollback_guard.on_hold:
                self._set_floor(group)
                group.replica.start(RETRY_SECONDS)
        self.flush_soon()

    def _time_out(self, group: Group) -> None:
        if not self.rollback_guard.on_hold:
            self._guarded(group, group.replica.timeout)

    def is_filled(self, group: Group) -> bool:
        if self.may_vote(group.id, self.name):
            return group.replica.is_voter
        return group.leader is not None and self.name in group.members.by_node

    def _report_filled(self) -> None:
        waiting, self._filling, filled = self._filling, [], list[Group]()
        for group in waiting:
            if group.is_open:
                (filled if group.replica.is_voter and group.raft_log.members_committed else self._filling).append(group)
        if filled:
            names = ", ".join(self.describe(group.id) for group in filled[:NAMES_LOGGED_MAX])
            more = f" and {len(filled) - NAMES_LOGGED_MAX} more" if len(filled) > NAMES_LOGGED_MAX else ""
            logger.info("Copied from the peers: %s%s (%d under way)", names, more, len(self._filling))

    def _guarded(self, group: Group, action: Callable[[], object]) -> None:
        try:
            if group.is_open:
                action()
        except DamageError as damage:
            self.repair(group.id, damage)
        self.flush_soon()

    # What groups need

    @property
    def willing_to_lead(self) -> bool:
        return not self.retiring and self.name not in self.resting and self._stalled_ticks < STALLED_TICKS

    def may_vote(self, group: int, node: str) -> bool:
        """A node has one vote on who the nodes are, however many workers it has."""
        return group != self.roster_group or is_first_worker(node)

    def wall_time_ms(self) -> int:
        return int(self._wall_time() * 1000)

    def window(self, node: str) -> Window:
        return self._windows[node]

    def send(self, node: str, message: Message, parts: Sequence[bytes] = ()) -> None:
        if peer := self.linked.get(node):
            peer.send(message, parts)

    def send_when_durable(self, node: str, message: Message) -> None:
        if peer := self.linked.get(node):
            kind = message.kind
            self.rollback_guard.note_promise(is_vote=kind == Message.VOTE or kind == Message.VOTE_GRANTED)
            self.when_durable(partial(peer.send, message))

    def when_durable(self, callback: Callable[[], None]) -> None:
        self.rollback_guard.step_if_due()
        self.store.when_durable(callback)
        self.flush_soon()

    @property
    def congested(self) -> bool:
        return self.store.congested

    def when_relieved(self, callback: Callable[[], None]) -> None:
        self.store.when_relieved(callback)

    def set_timer(self, group: Group, seconds: float | None) -> None:
        self._timers.set(group, seconds)

    def end_campaign(self, group: Group) -> None:
        self._timers.end_campaign(group)

    def advance_soon(self, group: Group) -> None:
        self._spare_appends.add(group)

    def _has_silent_peer(self) -> bool:
        for window in self._windows.values():
            window.silent_steps += window.used > 0
        return any(window.silent_steps > SILENT_STEPS_MAX for window in self._windows.values())

    def apply_later(self, group: Group) -> None:
        self._unwatched_applies.add(group)

    def note_growth(self, group: Group) -> None:
        self._grown[group] = None
        if group.log.volatile:  # It asks for no flush, which is where the store weighs what it holds.
            self.flush_soon()
        elif group.leadership:
            self.rollback_guard.note_promise()

    def flush_soon(self) -> None:
        self.turn.flush.add(self._flush)

    def _end_turn(self) -> None:
        self.store.flush(only_if_awaited=True)
        if self.store.has_unsent and not self._has_flush_timer:
            self._has_flush_timer = True
            self.loop.call_later(UNAWAITED_WRITE_SECONDS, self._flush_unawaited)

    def _flush_unawaited(self) -> None:
        self._has_flush_timer = False
        self.turn.flush.add(self.store.flush)

    def _compact(self) -> None:
        # What is sent and applied by now may never need to reach the table.
        self._spare_appends.run_all()
        self._unwatched_applies.run_all()
        grown, self._grown = self._grown, {}
        for group in grown:
            self._guarded(group, partial(self._compact_group, group))

    def _compact_group(self, group: Group) -> None:
        if group.compact():
            self._grown[group] = None
        if group.id in self.store.set_aside_groups and self.is_filled(group):
            self.store.discard_set_aside(group.id)

    def _tick(self) -> None:
        self.loop.call_later(TICK_SECONDS, self._tick)
        self._ticks += 1
        for peer in list(self.linked.values()):
            peer.tick()
        for window in self._windows.values():
            window.tick()
        self.rollback_guard.tick()
        if self._ticks % CHECKPOINT_TICKS == 0:
            self.store.checkpoint()
            self._report_filled()
            for damaged_voter in list(self.damaged_voters.values()):
                self._guarded(damaged_voter, partial(self._review_damaged_voter, damaged_voter))
        stalled = self.store.writing and self.store.flushes == self._flushes_seen
        self._stalled_ticks, self._flushes_seen = self._stalled_ticks + 1 if stalled else 0, self.store.flushes
        if self._stalled_ticks == STALLED_TICKS:
            logger.warning("The disk has not finished a flush in %.0f s", STALLED_TICKS * TICK_SECONDS)
        if not self.willing_to_lead:
            self.shed_leaderships()

    def leaderships_to_shed(self) -> list[Group]:
        return [
            group
            for group in self.groups.values()
            if group.leadership and any(self.may_vote(group.id, node) for node in group.leadership.followers)
        ]

    def shed_leaderships(self) -> int:
        """Hands over what can be now, and says how many groups that others could lead are still led here."""
        led = self.leaderships_to_shed()
        for group in led:
            self._guarded(group, group.hand_over)
        return sum(group.leadership is not None for group in led)

    # Peers

    def send_to_application(self, node: str, group_id: int, parts: Sequence[bytes]) -> None:
        self.send(node, Message(kind=Message.APPLICATION, group=group_id), parts)

    def greeting(self) -> bytes:
        greeting = self.formation.greeting()
        greeting.supported_level, greeting.level = self.levels.supported, self.levels.in_force
        greeting.process = self.twins.process
        greeting.twins.extend(self.twins.found)
        return greeting.SerializeToString()

    def objection(self, peer: str, greeting: bytes) -> str | None:
        greeted = pb.Greeting.FromString(greeting)
        if self.formation.has_replaced(greeted):
            return None  # So that it gets to see this node's greeting. It then objects itself.
        return (
            self.formation.objection(peer, greeted)
            or self.levels.objection(self.name, peer, greeted)
            or self._application.objection(peer, greeted.directory_id)
            or self.twins.objection(peer, greeted, self.now())
            or self.rollback_guard.objection(peer, greeted)
        )

    def link_opened(self, peer: str, greeting: bytes, link: Link) -> Peer:
        greeted = pb.Greeting.FromString(greeting)
        self.take_up_level(greeted.level)
        opened = self.linked[peer] = Peer(peer, greeted, link, self)
        logger.info("Linked with %s", peer)
        self.twins.link_opened(peer, greeted)
        self.rollback_guard.link_opened(opened, greeted)
        if greeted.HasField("founding"):
            self._adopt(greeted.founding)
        elif self.formation.founding:  # The greeting that it got may be older than the cluster.
            self._announce_founding()
        self._try_forming()
        opened.heartbeat(wants_reply=True)
        self._link_changed(peer)
        return opened

    def take_up_level(self, level: int) -> None:
        """For good. The peers follow, and those that cannot lose their links."""
        if self.levels.take_up(level):
            logger.info("Took up feature level %d. Older releases can no longer run this node or join it", level)
            for peer in list(self.linked.values()):
                if peer.supported_level < level:
                    peer.close(f"it cannot run feature level {level}")
                else:
                    peer.heartbeat()
            self.levels.on_change()

    def link_ended(self, node: str, reason: str) -> None:
        del self.linked[node]
        self.twins.link_ended(node)
        self.rollback_guard.link_ended(node)
        logger.log(logging.INFO if self.retiring else logging.WARNING, "Lost %s: %s", node, reason)
        self._link_changed(node)

    def roster_term(self) -> int:
        roster = self.groups.get(self.roster_group) or self.damaged_voters.get(self.roster_group)
        return roster.replica.term if roster else 0

    def heartbeat_echoed(self, node: str, sent_at: float, mark: int, term: int) -> None:
        self.twins.heartbeat_echoed(node, sent_at)
        # A heartbeat can outrun the news of an election. Across one, it says nothing about who leads.
        if term in (0, self.roster_term()):
            self._application.heartbeat_echoed(node, sent_at, mark)

    def _link_changed(self, node: str) -> None:
        for group in list(self._replicas.values()):
            group.replica.link_changed(node)
        self._application.peer_changed(node)

    def message_received(self, node: str, message: Message, parts: list[bytes]) -> None:
        kind, group_id = message.kind, message.group
        if self.rollback_guard.early and group_id != LANE and node in self.rollback_guard.early:
            self.rollback_guard.early[node].append((message, parts))
        elif kind == Message.APPLICATION:
            self._application.message_received(node, group_id, parts)
        elif group_id == LANE or (self.rollback_guard.on_hold and kind != Message.FORMED):
            self.rollback_guard.receive(node, message, parts)
        elif not self.catch_up.admits(node, message, parts):
            self.send(node, Message(kind=Message.ABSENT, group=group_id))
        elif group := self.groups.get(group_id) or self.damaged_voters.get(group_id):
            try:
                group.replica.receive(node, message, parts)
            except DamageError as damage:
                self.repair(group_id, damage)
            except UnsupportedError as unknown:
                self.halt(group_id, unknown)
            self.flush_soon()
        elif kind == Message.FORMED:
            self._adopt(pb.Membership.FromString(parts[0]))
        elif kind == Message.APPEND and group_id not in self.halted and self._application.expects(group_id):
            self.join(group_id)
            self.message_received(node, message, parts)
        elif kind in (Message.APPEND, Message.SNAPSHOT_ENTRIES, Message.SNAPSHOT):
            self.send(node, Message(kind=Message.ABSENT, group=group_id))

    # Forming

    def _try_forming(self) -> None:
        if founding := self.formation.proposal({name: peer.directory_id for name, peer in self.linked.items()}):
            self._adopt(founding)

    def _adopt(self, founding: pb.Membership) -> None:
        if self.formation.founding is None:
            self.formation.adopt(founding)
            logger.info("Part of cluster %s", self.formation.cluster_id)
            self._announce_founding()
            self._application.formed(Members.decode(founding))
            self.flush_soon()

    def _announce_founding(self) -> None:
        assert self.formation.founding is not None
        for peer in self.linked.values():
            peer.send(Message(kind=Message.FORMED), [self.formation.founding.SerializeToString()])


def _advance_everyone(group: Group) -> None:
    group.advance(everyone=True)
