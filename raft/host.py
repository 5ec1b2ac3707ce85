"""Runs all of a node's groups on one store and one link a peer."""

import logging
from asyncio import AbstractEventLoop
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from random import Random
from typing import Final, Protocol

from leveret.raft.catch_up_gate import CatchUpGate
from leveret.raft.core.members import Members
from leveret.raft.core.progress import Window
from leveret.raft.entry import DamageError
from leveret.raft.formation import Formation, new_replica_id
from leveret.raft.group import Group, Service
from leveret.raft.levels import Levels, UnsupportedError
from leveret.raft.message import Message
from leveret.raft.names import is_first_worker
from leveret.raft.peers.peer import TICK_SECONDS, Peer
from leveret.raft.peers.transport import LINK_TIMEOUT_SECONDS, Link, Transport
from leveret.raft.polling import Polling
from leveret.raft.postponed import Postponed
from leveret.raft.replica_set import ReplicaHost, ReplicaSet
from leveret.raft.rollback.census import LANE
from leveret.raft.rollback.guard import RollbackGuard
from leveret.raft.schema import raft_pb2 as pb
from leveret.raft.storage.store import Store
from leveret.raft.timers import GroupTimers
from leveret.raft.turn import Turn
from leveret.raft.twins import Twins

logger = logging.getLogger(__name__)

SPARE_APPEND_SECONDS: Final = 0.016  # How long entries gather for a follower that no majority is waiting for.
SPARE_APPEND_STEPS_MAX: Final = 16
SILENT_STEPS_MAX: Final = 3  # Without an answer from a peer, after which its groups may need their other followers.
UNWATCHED_APPLY_SECONDS: Final = 0.3  # How long commits gather on a follower that nobody reads.
UNWATCHED_APPLY_STEPS_MAX: Final = 5
UNAWAITED_WRITE_SECONDS: Final = 0.02  # How long it waits to share a flush. One of its own would delay the next.
CHECKPOINT_TICKS: Final = 3
STALLED_TICKS = 15  # Of waiting for one flush, after which healthy peers had better lead.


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


class Host(ReplicaHost):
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
        self.linked: dict[str, Peer] = {}
        self.link_timeout = LINK_TIMEOUT_SECONDS
        self.polling: Polling | None = None  # Set by the application, if it has processor time to spare.
        self.retiring = False  # Set by the application to shed leaderships and seek no new ones.
        self.resting: frozenset[str] = frozenset()  # The nodes, perhaps this one too, that are to lead nothing.
        self.describe: Callable[[int], str] = "group {}".format  # The application may know better names.
        self.now = loop.time
        self.catch_up = CatchUpGate(loop.time)
        self._wall_time = wall_time
        self._windows: defaultdict[str, Window] = defaultdict(Window)
        self._spare_appends = Postponed[Group](
            loop, SPARE_APPEND_SECONDS, SPARE_APPEND_STEPS_MAX, _advance_everyone, self._has_silent_peer
        )
        self._unwatched_applies = Postponed[Group](
            loop, UNWATCHED_APPLY_SECONDS, UNWATCHED_APPLY_STEPS_MAX, Group.begin_applying
        )
        self._grown: dict[Group, None] = {}
        self._ticks = self._stalled_ticks = self._flushes_seen = 0
        self.roster_group = 0
        self.twins = Twins(name, new_replica_id(random))
        self.rollback_guard = RollbackGuard(self, fingerprint)
        self.replica_set = ReplicaSet(self, store, self.rollback_guard, loop)
        self.groups = self.replica_set.groups
        self._timers = GroupTimers(loop, self.replica_set.all, self._time_out)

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
        self.replica_set.abandon_all()

    # Groups

    @property
    def replicas(self) -> Mapping[int, Group]:
        return self.replica_set.all

    def serve(self, group: Group) -> Service:
        return self._application.serve(group)

    def erase(self, group_id: int) -> None:
        self.replica_set.erase(group_id)

    def repair(self, group_id: int, damage: DamageError) -> None:
        self.replica_set.repair(group_id, damage)

    def halt(self, group_id: int, unknown: UnsupportedError) -> None:
        self.replica_set.halt(group_id, unknown)

    def hold_changed(self) -> None:
        self.replica_set.withdraw_all()
        self.flush_soon()

    def abstention_ended(self) -> None:
        self.replica_set.end_abstention()

    def _time_out(self, group: Group) -> None:
        if not self.rollback_guard.on_hold:
            self.replica_set.guarded(group, group.replica.timeout)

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
            if self.polling and parts and message.kind == Message.APPEND:
                self.polling.entries_sent()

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
            self.loop.call_later(UNAWAITED_WRITE_SECONDS, self._flush_unawaited, self.store.flushes)

    def _flush_unawaited(self, flushes_before: int) -> None:
        self._has_flush_timer = False
        if self.store.flushes == flushes_before:
            self.turn.flush.add(self.store.flush)
        elif self.store.has_unsent:  # These are newer, or came while that flush was under way.
            self.flush_soon()

    def _compact(self) -> None:
        # What is sent and applied by now may never need to reach the table.
        for postponed in (self._spare_appends, self._unwatched_applies):
            for group in postponed.take_all():
                _advance_everyone(group)
        grown, self._grown = self._grown, {}
        for group in grown:
            self.replica_set.guarded(group, partial(self._compact_group, group))

    def _compact_group(self, group: Group) -> None:
        if group.compact():
            self._grown[group] = None
        if group.id in self.store.set_aside_groups and self.replica_set.is_filled(group):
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
            self.replica_set.review()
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
            self.replica_set.guarded(group, group.hand_over)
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
        roster = self.replica_set.get(self.roster_group)
        return roster.replica.term if roster else 0

    def heartbeat_echoed(self, node: str, sent_at: float, mark: int, term: int) -> None:
        self.twins.heartbeat_echoed(node, sent_at)
        # A heartbeat can outrun the news of an election. Across one, it says nothing about who leads.
        if term in (0, self.roster_term()):
            self._application.heartbeat_echoed(node, sent_at, mark)

    def _link_changed(self, node: str) -> None:
        for group in list(self.replica_set.all.values()):
            group.replica.link_changed(node)
        self._application.peer_changed(node)

    def message_received(self, node: str, message: Message, parts: list[bytes]) -> None:
        kind, group_id = message.kind, message.group
        if self.polling and kind == Message.APPENDED:
            self.polling.answered()
        if self.rollback_guard.early and group_id != LANE and node in self.rollback_guard.early:
            self.rollback_guard.early[node].append((message, parts))
        elif kind == Message.APPLICATION:
            self._application.message_received(node, group_id, parts)
        elif group_id == LANE or (self.rollback_guard.on_hold and kind != Message.FORMED):
            self.rollback_guard.receive(node, message, parts)
        elif not self.catch_up.admits(node, message, parts):
            self.send(node, Message(kind=Message.ABSENT, group=group_id))
        elif group := self.replica_set.get(group_id):
            try:
                group.replica.receive(node, message, parts)
            except DamageError as damage:
                self.repair(group_id, damage)
            except UnsupportedError as unknown:
                self.halt(group_id, unknown)
            self.flush_soon()
        elif kind == Message.FORMED:
            self._adopt(pb.Membership.FromString(parts[0]))
        elif kind == Message.APPEND and group_id not in self.replica_set.halted and self._application.expects(group_id):
            self.replica_set.join(group_id)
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
