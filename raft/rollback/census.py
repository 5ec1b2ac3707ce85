"""How a node that may have forgotten its promises finds a bound for them: it asks every node where its logs end.

Whatever it has voted for or acknowledged is in some other node's term or log. So it is safe again if it enters the
highest of those terms, and votes for no log that is behind the newest of those logs.
"""

from asyncio import AbstractEventLoop
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Final, Protocol

from leveret.raft.core.members import Members
from leveret.raft.core.raft_log import RaftLog
from leveret.raft.core.replica import Floor
from leveret.raft.entry import DamageError
from leveret.raft.group import Group
from leveret.raft.message import Message
from leveret.raft.names import node_of
from leveret.raft.peers.peer import Peer
from leveret.raft.schema import raft_pb2
from leveret.raft.schema import rollback_pb2 as pb
from leveret.raft.storage.store import Store

LANE: Final = 1 << 48  # No group has this id, so no group's traffic delays these messages.
GROUPS_PER_TURN = 512


class CensusHost(Protocol):
    name: str
    store: Store
    loop: AbstractEventLoop
    linked: dict[str, Peer]
    roster_group: int

    @property
    def replicas(self) -> Mapping[int, Group]: ...

    def when_durable(self, callback: Callable[[], None]) -> None: ...


class Census:
    """First it learns who the nodes are, since its own list may be old. With all of them linked, it asks the rest."""

    def __init__(self, host: CensusHost, can_answer: Callable[[str], bool], needs_everyone: bool) -> None:
        self._host = host
        self._can_answer = can_answer
        self._needs_everyone = needs_everyone
        self._rosters: dict[str, pb.Roster] = {}
        self._question = 0  # Tells the answers to the present one from earlier ones.
        self._awaited: set[str] | None = None
        self._floors: dict[int, Floor] = {}

    @property
    def missing(self) -> list[str]:
        """The nodes that it waits for, each with the reason if it is linked."""
        host, own = self._host, roster_of(self._host)
        newest = max([own, *self._rosters.values()], key=lambda roster: (roster.last_term, roster.last_index))
        members = Members.decode(newest.members)
        present = {node for node in host.linked if self._has_data(node)}
        if not members.by_node:
            return ["its peers"]
        absent = sorted(members.by_node.keys() - present - {host.name})
        whole = present - {
            node_of(host.name),
            *map(node_of, absent),
        }  # Other nodes, with all their workers.
        if not self._needs_everyone and members.is_majority_with(whole):
            return []
        return [f"{node} (whose data directory is empty)" if node in self._rosters else node for node in absent]

    def _has_data(self, node: str) -> bool:
        """A node on an empty directory may yet be started on its own."""
        return not self._can_answer(node) or bool(self._rosters.get(node, pb.Roster()).last_index)

    @property
    def floors(self) -> dict[int, Floor] | None:
        """The result, once there is one."""
        return self._floors if self._awaited == set() else None

    def ask(self) -> None:
        """Called now and then: a node that it waits for may have been removed, or filled."""
        if self._awaited is None:
            for node in filter(self._can_answer, self._host.linked):
                self._host.linked[node].send(Message(kind=Message.ASK_ROSTER, group=LANE))
            self._ask_for_floors()

    def start_over(self, without: str = "") -> None:
        """All answers must be from one time in which this node has every link, and so no copy of it has any."""
        self._rosters.pop(without, None)
        self._awaited = None

    def receive(self, node: str, message: Message, part: bytes) -> None:
        if message.kind == Message.ROSTER:
            self._rosters[node] = pb.Roster.FromString(part)
            self._ask_for_floors()
        elif self._awaited and message.index == self._question:
            for group, told in decode_floors(part).items():
                known = self._floors.get(group, told)
                self._floors[group] = Floor(max(known.term, told.term), max(known.log_end, told.log_end))
            if message.flag:
                self._awaited.discard(node)

    def _ask_for_floors(self) -> None:
        if self._awaited is None and not self.missing:
            self._question += 1
            self._awaited, self._floors = set(filter(self._can_answer, self._host.linked)), {}
            for node in sorted(self._awaited):
                self._host.linked[node].send(Message(kind=Message.ASK_FLOORS, group=LANE, index=self._question))


def roster_of(host: CensusHost) -> pb.Roster:
    if group := host.replicas.get(host.roster_group):
        log = group.raft_log
        return pb.Roster(members=log.members.encode(), last_term=log.last_term, last_index=log.last_index)
    return pb.Roster()


def answer(host: CensusHost, peer: Peer, question: Message) -> None:
    if question.kind == Message.ASK_ROSTER:
        peer.send(Message(kind=Message.ROSTER, group=LANE), [roster_of(host).SerializeToString()])
    else:  # The roster group comes last, so that its floor covers whatever it erases meanwhile.
        _send_floors(host, peer, question.index, sorted(host.store.logs, key=lambda group: group == host.roster_group))


def _send_floors(host: CensusHost, peer: Peer, question: int, groups: list[int]) -> None:
    """Only once they are flushed: a floor that a power cut took back here might never be reached."""
    if host.linked.get(peer.name) is peer:
        now, later = groups[:GROUPS_PER_TURN], groups[GROUPS_PER_TURN:]
        part = encode_floors((group, floor) for group in now if (floor := _floor_of(host, group)))
        message = Message(kind=Message.FLOORS, group=LANE, index=question, flag=not later)
        host.when_durable(partial(peer.send, message, [part]))
        if later:
            host.loop.call_soon(_send_floors, host, peer, question, later)


def _floor_of(host: CensusHost, group_id: int) -> Floor | None:
    """A learner's log sets none, as it could not be elected to pass it on."""
    log, group = host.store.logs.get(group_id), host.replicas.get(group_id)
    if log and not log.volatile:
        with suppress(DamageError):
            raft_log = group.raft_log if group else RaftLog(log, raft_pb2.Snapshot.FromString(log.load_snapshot()))
            vote = raft_pb2.Vote.FromString(log.vote)
            is_voter = raft_log.members.is_voter(host.name, vote.replica)
            return Floor(vote.term, (raft_log.last_term, raft_log.last_index) if is_voter else (0, 0))
    return None


def encode_floors(floors: Iterable[tuple[int, Floor]]) -> bytes:
    numbers = [number for group, floor in floors for number in (group, floor.term, *floor.log_end)]
    return pb.Floors(numbers=numbers).SerializeToString()


def decode_floors(data: bytes) -> dict[int, Floor]:
    numbers = pb.Floors.FromString(data).numbers[:]
    return {numbers[at]: Floor(numbers[at + 1], (numbers[at + 2], numbers[at + 3])) for at in range(0, len(numbers), 4)}
