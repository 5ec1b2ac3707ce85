"""The leader's part in a move or a redrive: finding the messages, and the one target of each."""

from contextlib import suppress
from functools import partial
from typing import Final

from leveret.broker.catalog.access import Access
from leveret.broker.catalog.grants import Grants
from leveret.broker.catalog.model import Queue, User
from leveret.broker.message.errors import BrokerError
from leveret.broker.message.properties import encode_route
from leveret.broker.message.tables import SHORT_STRING_BYTES_MAX, is_short
from leveret.broker.queues.walks import Met, QueueWalk
from leveret.broker.replica.catalog_replica import CatalogReplica
from leveret.broker.replica.local_replica import QueueReplica
from leveret.broker.replica.selection import last_death, selects
from leveret.broker.schema.browsing_pb2 import Listed
from leveret.broker.schema.queue_pb2 import Command, Move, MoveStep, Pick, Place

UNDER_WAY_MAX = 2048  # Before the next step. It bounds memory, and what a refusal sends back.

_MOVABLE: Final = (Listed.READY, Listed.RETRYING)


class Mover:
    """Lives for one term of office."""

    def __init__(self, queue: Queue, replica: QueueReplica, catalog: CatalogReplica) -> None:
        self._queue = queue
        self._replica = replica
        self._catalog = catalog.machine
        self._access = Access(catalog.machine)
        self._user: tuple[int, User] | None = None  # A move's id, and who began it.
        self._step_index = 0  # Of the entry with the last step.
        self._is_fetching = False
        self._fetched_index: int | None = None
        self._refusing: set[tuple[int, int]] = set()  # The ids of a move, and of a target that it leaves alone now.

    # Finding

    def advance(self) -> None:
        """The catalog must be current."""
        machine = self._replica.queue_machine
        move = machine.moves.move
        if self._is_fetching or machine.index < self._step_index or move.under_way >= UNDER_WAY_MAX:
            return
        if self._fetched_index != move.place.index:
            self._is_fetching = True
            self._replica.group.log.warm(move.place.index, partial(self._fetched, move.place.index))
        else:
            self._replica.propose(Command(move_step=self._step(move)))
            self._step_index = self._replica.group.raft_log.last_index

    def _fetched(self, index: int) -> None:
        self._is_fetching, self._fetched_index = False, index
        self._replica.group.touch()

    def _step(self, move: Move) -> MoveStep:
        step, places = MoveStep(move=move.id, start=move.place, next=move.place), move.selection.places
        if move.target and (problem := self._hindrance(move, self._catalog.queues_by_id.get(move.target), move.to)):
            step.problem, step.is_last = problem, True
            return step
        last_index = min(move.id, places[-1].index) if places else move.id
        walk = QueueWalk(self._replica.queue_machine, (move.place.index, move.place.offset), last_index + 1)
        room = move.limit - move.moved - move.under_way if move.limit else -1
        for met in walk.step() if room else ():
            if met.state in _MOVABLE:
                step.examined += 1
                room -= selects(move.selection, met) and self._pick(move, met, step)
                if not room:
                    break
        step.next.CopyFrom(Place(index=walk.place[0], offset=walk.place[1]))
        step.is_last = walk.is_over or not room
        return step

    def _pick(self, move: Move, met: Met, step: MoveStep) -> bool:
        if not move.target:
            death = last_death(met.batch.properties_of(met.offset))
            problem = "a message is not a dead letter"
            if death is None or (problem := self._hindrance(move, self._named(death.queue), death.queue)):
                step.stayed += 1
                step.problem = problem
                return False
        if not step.picks or step.picks[-1].index != met.place[0]:
            step.picks.append(Pick(index=met.place[0]))
        step.picks[-1].offsets.append(met.offset)
        return True

    def _named(self, name: str) -> Queue | None:
        with suppress(BrokerError):
            return self._catalog.vhost(self._queue.vhost).queue(name)
        return None

    def _user_of(self, move: Move) -> User:
        if self._user is None or self._user[0] != move.id:
            self._user = move.id, User(move.user, grants=Grants(move.scopes) if move.scopes else None)
        return self._user[1]

    def _hindrance(self, move: Move, target: Queue | None, name: str) -> str:
        shown = ascii(name[:SHORT_STRING_BYTES_MAX])
        if target is None or target is self._queue:
            return f"there is no other queue {shown} to send to"
        is_return = self._queue.id in self._catalog.given_up  # No user has asked for that move.
        if not is_return and not self._access.permits(self._user_of(move), target.vhost, "write", "queue", target.name):
            return f"user {move.user!a} may not write to queue {shown}"
        return f"queue {shown} is full" if (move.id, target.id) in self._refusing else ""

    # Sending

    def destination(self, route: bytes, properties: bytes) -> tuple[Queue | None, bytes]:
        """A dead letter gets back the exchange and the routing key with which it first came to its queue."""
        move = self._replica.queue_machine.moves.move
        if move.target or not (death := last_death(properties)):
            return self._catalog.queues_by_id.get(move.target), route
        match death.exchange, death.routing_keys:
            case str(exchange), [str(key), *_] if is_short(exchange) and is_short(key):
                route = encode_route(exchange, key)
        return self._named(death.queue), route

    def refused_by(self, target: int) -> None:
        self._refusing.add((self._replica.queue_machine.moves.move.id, target))
