"""Keeps a node out of every group while its data directory may be older than its promises.

A directory is in doubt if its files are not the ones that it wrote, or if a peer remembers it further on. A census ends
the doubt. If a copy got by unnoticed and its cluster went on, the nodes of the two histories never link again.
"""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from random import Random
from typing import Final, Protocol

from leveret.raft.core.replica import Floor
from leveret.raft.entry import DamageError
from leveret.raft.formation import Formation
from leveret.raft.message import Message
from leveret.raft.names import node_of
from leveret.raft.peers.peer import Peer
from leveret.raft.rollback import census
from leveret.raft.rollback.census import LANE, Census, CensusHost
from leveret.raft.rollback.memory import ForkError, Memory
from leveret.raft.schema import raft_pb2
from leveret.raft.schema import rollback_pb2 as pb
from leveret.raft.storage.store import Store
from leveret.raft.turn import Turn

logger = logging.getLogger(__name__)

STANDING_KEY: Final = "standing"
FLOORS_KEY: Final = "floors"
# A busy node steps within these two times together, so its peers can tell a copy that is this old.
STEP_SECONDS: Final = 0.08
SHARED_FLUSH_SECONDS: Final = 0.02
ASK_TICKS: Final = 5
SETTLED_TICKS: Final = 5  # A node that has had a majority this long did not just start beside the other old ones.
TWO_HISTORIES: Final = "Nothing is erased: see 'Two histories' in docs/recovery.md"


class GuardHost(CensusHost, Protocol):
    random: Random
    turn: Turn
    formation: Formation

    def flush_soon(self) -> None: ...

    def hold_changed(self) -> None: ...

    def abstention_ended(self) -> None: ...

    def message_received(self, node: str, message: Message, parts: list[bytes]) -> None: ...


class RollbackGuard:
    def __init__(self, host: GuardHost, fingerprint: bytes) -> None:
        self.on_hold = False  # The node's replicas neither vote, lead nor follow.
        self.waiting_for = ""  # Why, as one line for the operator.
        self.floors = census.decode_floors(host.store.get(FLOORS_KEY) or b"")
        # By peer whose timelines have yet to be compared, what has overtaken them.
        self.early: dict[str, list[tuple[Message, list[bytes]]]] = {}
        self.on_peer_in_doubt: Callable[[str], None] = lambda node: None  # Before that peer's hold ends.
        self._host = host
        self._fingerprint = fingerprint
        self._standing = read_standing(host.store)
        self._memory = Memory(host.name, host.formation.directory_id, host.store, host.random)
        self._census: Census | None = None
        self._greetings: dict[str, raft_pb2.Greeting] = {}  # Of the linked peers.
        self._forks: dict[str, tuple[int, str]] = {}  # By peer: its process, and the objection to it.
        self._put_off: dict[tuple[str, int], None] = {}  # The leaders and groups that got no answer during a hold.
        self._awaits_first_word = False
        self._ticks = self._ticks_with_majority = 0
        self._is_stepping = self._owes_step = self._is_step_due = self._has_just_stepped = False
        host.formation.on_replaced = self._met_survivor

    @property
    def abstains(self) -> bool:
        """From the other groups' elections: peers set no floor for a group that the roster group had them erase."""
        return self._standing.abstains

    def start(self) -> None:
        standing = self._standing
        if standing.fingerprint != self._fingerprint:
            is_copy, standing.fingerprint = bool(standing.fingerprint), self._fingerprint
            self._save()
            if is_copy:
                self._doubt("This data directory has been moved or restored, and may lack what the node has promised")
        self._review()

    def await_first_word(self) -> None:
        """For a node with peers. A replica that is alone in its group would elect itself before any could object."""
        self._awaits_first_word = not self._host.linked
        self._review()

    def tick(self) -> None:
        self._ticks += 1
        roster = self._host.replicas.get(self._host.roster_group)
        has_majority = roster and roster.members.is_majority_with(self._host.linked.keys() - {node_of(self._host.name)})
        self._ticks_with_majority = self._ticks_with_majority + 1 if has_majority else 0
        if self._census and (self._ticks % ASK_TICKS == 0 or not self._host.linked):
            self._census.ask()
            self._end_census()
        if self.abstains and not self.on_hold and self._has_applied_roster_floor():
            self._standing.abstains = False
            self._save()
            self._host.abstention_ended()
        if self._ticks % ASK_TICKS == 0 and (line := self._explain()) != self.waiting_for:
            self.waiting_for = line
            if line:
                logger.warning("%s", line)

    def _explain(self) -> str:
        if self._standing.divergence:
            return f"This node stays out of its cluster, as {self._standing.divergence}. {TWO_HISTORIES}"
        if self._census and (missing := self._census.missing):
            advice = "To go on without, see `leveret trust --help`"
            return f"{self._standing.doubt}, so the node waits for {', '.join(missing)}. {advice}"
        return ""

    # Promising

    def note_promise(self, is_vote: bool = False) -> None:
        """Called before something that peers or clients may rely on is flushed. A vote always takes a step."""
        if not self._is_stepping or (is_vote and self._is_step_due):
            self._step_regularly()
        elif is_vote and not self._has_just_stepped:
            self._step()
        else:
            self._owes_step = True

    def _step_regularly(self) -> None:
        self._is_stepping, self._is_step_due = True, False
        self._host.loop.call_later(STEP_SECONDS, self._end_period)
        self._step()

    def _end_period(self) -> None:
        self._is_stepping = self._is_step_due = self._owes_step
        if self._is_step_due:
            self._host.loop.call_later(SHARED_FLUSH_SECONDS, self.step_if_due)

    def step_if_due(self) -> None:
        """Called whenever a flush is asked for, since one of the step's own would delay the next."""
        if self._is_step_due:
            self._step_regularly()

    def _step(self) -> None:
        self._owes_step = False
        if not self.on_hold:
            self._has_just_stepped = True
            self._host.when_durable(partial(self._tell_peers, self._memory.step()))
            self._host.turn.flush.add(self._end_turn)

    def _end_turn(self) -> None:
        self._has_just_stepped = False

    def _tell_peers(self, own: pb.Timeline) -> None:
        news = self._memory.flushed(own)
        for node in filter(self._takes_part, self._host.linked):
            self._host.linked[node].send(Message(kind=Message.TIMELINES, group=LANE), [news])

    # Peers

    def objection(self, peer: str, greeting: raft_pb2.Greeting) -> str | None:
        if self._standing.divergence:
            return f"on {self._host.name}, {self._standing.divergence}. {TWO_HISTORIES}"
        if self._standing.is_replaced and not greeting.HasField("founding"):
            return f"{self._host.name} holds data from before `leveret recover`, and takes no new node into that"
        process, objection = self._forks.get(peer, (None, ""))
        return objection if process == greeting.process else None

    def _takes_part(self, node: str) -> bool:
        """The first release does not."""
        return bool(self._greetings[node].process)

    def link_opened(self, peer: Peer, greeting: raft_pb2.Greeting) -> None:
        """Each side judges the other before it heeds it."""
        self._greetings[peer.name] = greeting
        if greeting.process:
            self.early[peer.name] = []
            peer.send(Message(kind=Message.TIMELINES, group=LANE), [self._memory.report()])
        else:
            self._heard_from_peer(peer.name)

    def link_ended(self, node: str) -> None:
        del self._greetings[node]
        self.early.pop(node, None)
        if self._census:
            self._census.start_over(without=node)

    def receive(self, node: str, message: Message, parts: Sequence[bytes]) -> None:
        """Takes this package's messages, and during a hold those of the groups too."""
        peer = self._host.linked[node]
        if message.group != LANE:
            self._put_off[node, message.group] = None
            self._heard_from_peer(node)
        elif message.kind == Message.TIMELINES:
            self._compare(peer, parts[0])
            for early in self.early.pop(node, ()):
                if self._host.linked.get(node) is peer:
                    self._host.message_received(node, *early)
        elif message.kind in (Message.ASK_ROSTER, Message.ASK_FLOORS):
            if message.kind == Message.ASK_FLOORS:
                self.on_peer_in_doubt(node)
            census.answer(self._host, peer, message)
        elif self._census:
            self._census.receive(node, message, parts[0])
            self._end_census()

    def _compare(self, peer: Peer, report: bytes) -> None:
        try:
            has_gone_back = self._memory.learn(report, peer.directory_id)
        except ForkError as fork:
            objection = (
                f"{self._host.name} and {peer.name} hold different histories, since {fork} has gone on from an older "
                f"copy of its data directory. {TWO_HISTORIES}"
            )
            self._forks[peer.name] = self._greetings[peer.name].process, objection
            peer.close("it holds a different history")
            return
        self._host.flush_soon()
        if has_gone_back:
            self._doubt(f"This data directory is older than {peer.name} remembers it")
        if has_gone_back or self._greetings[peer.name].HasField("founding"):  # A new node has nothing to tell.
            self._heard_from_peer(peer.name)

    def _heard_from_peer(self, peer: str) -> None:
        """Another worker of this node was restored with it, if it was. So its word counts only if there is no other."""
        own, roster = node_of(self._host.name), self._host.replicas.get(self._host.roster_group)
        if node_of(peer) != own or roster is None or roster.members.voters == [own]:
            self._awaits_first_word = False
        self._review()

    def _met_survivor(self, survivor: str, cluster_id: str) -> None:
        """Nodes that were given up must not become a majority again. But a copy may be recovered beside a live one."""
        standing = self._standing
        if standing.doubt or cluster_id in standing.outlived:
            return
        if self._has_outlived(survivor):
            standing.outlived.append(cluster_id)
            self._save()
        else:
            standing.is_replaced, advice = True, "to join it, empty this data directory"
            self._doubt(f"`leveret recover` has let {survivor} go on alone ({advice}), and this cluster may be over")
            self._review()

    def _has_outlived(self, survivor: str) -> bool:
        return survivor in self._host.linked or self._ticks_with_majority > SETTLED_TICKS

    def diverged(self, subject: str) -> None:
        """A leader contradicts what is committed here, so some node went back in time without anyone noticing."""
        self._standing.divergence = f"the others have overruled what it had committed to {subject}"
        self._save()
        self._review()
        for peer in list(self._host.linked.values()):
            peer.close("it holds a different history")

    # Doubt

    def _doubt(self, reason: str) -> None:
        if self._census:
            self._census.start_over()
        if not self._standing.doubt:
            logger.warning("%s. Asking every node what it holds", reason)
            self._standing.doubt = reason
            self._save()

    def _review(self) -> None:
        standing = self._standing
        if standing.doubt and not self._census:
            self._census = Census(self._host, self._takes_part, not standing.is_trusted)
        on_hold = bool(standing.doubt or standing.divergence or self._awaits_first_word)
        if on_hold != self.on_hold:
            self.on_hold = on_hold
            self._host.hold_changed()
            put_off, self._put_off = self._put_off, {}
            for node, group in put_off:  # Any sooner, and each leader would keep probing for as long as the hold lasts.
                if peer := self._host.linked.get(node):
                    peer.send(Message(kind=Message.ABSENT, group=group))

    def _end_census(self) -> None:
        floors = self._census.floors if self._census else None
        if floors is not None:
            self._take_floors(floors)
            self._census, self.waiting_for = None, ""
            self._standing.doubt, self._standing.is_trusted, self._standing.is_replaced = "", False, False
            self._ticks_with_majority = SETTLED_TICKS + 1
            self._save()
            logger.info("Compared this data directory with the other nodes'. The newest replica of each queue counts")
            self._review()

    def _take_floors(self, floors: dict[int, Floor]) -> None:
        self.floors = floors
        self._host.store.put(FLOORS_KEY, census.encode_floors(floors.items()))
        self._standing.abstains = not self._has_applied_roster_floor()

    def _has_applied_roster_floor(self) -> bool:
        floor, roster = self.floors.get(self._host.roster_group), self._host.replicas.get(self._host.roster_group)
        if floor and roster and not roster.replica.is_damaged_voter:
            with suppress(DamageError):
                return (roster.raft_log.term_at(roster.applied), roster.applied) >= floor.log_end
        return floor is None

    def _save(self) -> None:
        self._host.store.put(STANDING_KEY, self._standing.SerializeToString())
        self._host.when_durable(_nothing)


def read_standing(store: Store) -> pb.Standing:
    return pb.Standing.FromString(store.get(STANDING_KEY) or b"")


def trust(store: Store) -> None:
    """For a stopped node in doubt: a majority of the nodes will do for its next census."""
    standing = read_standing(store)
    standing.is_trusted = True
    store.put(STANDING_KEY, standing.SerializeToString())


def forget_doubts(store: Store) -> None:
    """For a node that goes on alone, so that nobody can be ahead of it."""
    store.put(STANDING_KEY, b"")
    store.put(FLOORS_KEY, b"")


def _nothing() -> None:
    pass
