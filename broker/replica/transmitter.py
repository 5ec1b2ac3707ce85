"""Sends a queue's outgoing messages under their numbers, and collects what each target says."""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from functools import partial
from typing import Final, NamedTuple

from leveret.broker.catalog.model import Queue
from leveret.broker.client.queue_client import QueueClient
from leveret.broker.client.queue_clients import publish
from leveret.broker.internode.messenger import Messenger
from leveret.broker.message.batch import MessageBatch
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.queues.outgoing import number_in
from leveret.broker.replica.catalog_replica import CatalogReplica
from leveret.broker.replica.envelopes import Envelope
from leveret.broker.replica.local_replica import QueueReplica
from leveret.broker.schema.queue_pb2 import Forwarded

WINDOW_BYTES: Final = 8 << 20
OVERDUE_SECONDS = 1.0  # A target that has not answered by then holds up no other.


class Result(Enum):
    UNANSWERED = auto()
    TAKEN = auto()
    REFUSED = auto()
    GONE = auto()  # The target was deleted.
    DOWN = auto()  # Its only node is.
    IN_DOUBT = auto()  # It was given up on, and may take the message all the same.


class Forward:
    """One attempt with one message. `on_done` is called once, when all have answered or it is given up."""

    def __init__(
        self, number: int, envelope: Envelope, on_done: Callable[["Forward"], None], may_give_up: bool
    ) -> None:
        self.number = number
        self.size = envelope.size
        self.is_moved = envelope.kind == Forwarded.MOVED
        self.awaits_room = envelope.awaits_room
        self.on_done = on_done
        self.may_give_up = may_give_up
        self.is_done = False
        self.is_overdue = False
        self.results: dict[int, Result] = {}  # By the target's id.
        self.unanswered = 0
        self.problem = ""

    def finish(self) -> None:
        if not self.is_done:
            self.is_done = True
            self.on_done(self)


class _Horizon(NamedTuple):
    """What no crash can take back: the numbers below `end` are given, and those below the floors are settled."""

    end: int
    floor: int
    floors_by_target: dict[int, int]


class Transmitter:
    def __init__(self, queue: Queue, replica: QueueReplica, messenger: Messenger, catalog: CatalogReplica) -> None:
        self.horizon = _Horizon(0, 0, {})
        self._queue = queue
        self._replica = replica
        self._messenger = messenger
        self._catalog = catalog
        self._pool = messenger.budget.forwarding
        self._awaits_flush = False
        self._in_flight: dict[Forward, float] = {}  # When each is overdue, soonest first.
        self._bytes_in_flight = 0

    def advance(self) -> None:
        """A number that a crash took back would be given to another message, which targets would drop as a repeat."""
        group, outgoing = self._replica.group, self._replica.queue_machine.outgoing
        floors = {target: number_in(heap.first_number) for target, heap in outgoing.deferred.items()}
        horizon = _Horizon(outgoing.ledger.next, outgoing.ledger.floor, floors)
        if group.log.volatile or not (group.leadership and group.leadership.committed_unflushed):
            self.horizon = horizon
        elif not self._awaits_flush and horizon != self.horizon:
            self._awaits_flush = True
            self._messenger.host.when_durable(partial(self._flushed, horizon))
        if self._replica.queue_machine.level >= 2:
            self._note_overdue()

    def _flushed(self, horizon: _Horizon) -> None:
        self.horizon, self._awaits_flush = horizon, False
        self._replica.group.touch()

    def _note_overdue(self) -> None:
        now, overdue = self._messenger.host.now(), []
        for forward, overdue_at in self._in_flight.items():
            if overdue_at > now:
                break
            overdue.append(forward)
        for forward in overdue:
            self._release(forward)
            forward.is_overdue = True
            if forward.may_give_up:
                forward.problem = "a target does not answer"
                forward.finish()

    def has_room(self) -> bool:
        """If not, the group is touched when it may have."""
        return self._bytes_in_flight < WINDOW_BYTES and self._pool.has_room(self._replica.group.touch)

    def send(self, forward: Forward, envelope: Envelope, targets: Sequence[QueueClient]) -> None:
        if not targets:
            forward.finish()
            return
        self._in_flight[forward] = self._messenger.host.now() + OVERDUE_SECONDS
        self._bytes_in_flight += forward.size
        self._pool.add(forward.size)
        forward.unanswered = len(targets)
        _, floor, floors = self.horizon
        numbers = self._replica.queue_machine.outgoing.numbers
        number = numbers.public(forward.number)
        for target in targets:
            queue = target.queue
            forward.results[queue.id] = Result.UNANSWERED
            origin = self._queue.id, numbers.public(min(floor, floors.get(queue.id, floor))), number, envelope.kind
            metadata = envelope.metadata._replace(origin=origin)
            publish((target,), MessageBatch(envelope.message), metadata, _Leg(self, forward, queue))

    def _release(self, forward: Forward) -> None:
        if self._in_flight.pop(forward, None) is not None:
            if self._bytes_in_flight >= WINDOW_BYTES:
                self._replica.group.touch()
            self._bytes_in_flight -= forward.size
            self._pool.release(forward.size)

    def close(self) -> None:
        self._pool.leave_line(self._replica.group.touch)
        for forward in list(self._in_flight):
            forward.is_done = True
            self._release(forward)

    def is_gone(self, target: Queue) -> bool:
        """A queue that is gone, or a transient one that is going, answers as if it had taken everything."""
        is_there = target.id in self._catalog.machine.queues_by_id
        return not (is_there and (target.durable or self._messenger.reaches(target.founders[0].node)))

    def note(self, forward: Forward, target: Queue, result: Result, problem: str) -> None:
        if not forward.is_done:
            forward.results[target.id] = result
            forward.problem = problem or forward.problem
            forward.unanswered -= 1
            if not forward.unanswered:
                self._release(forward)
                forward.finish()


class _Leg:
    """A forward's way to one of its targets."""

    def __init__(self, transmitter: Transmitter, forward: Forward, target: Queue) -> None:
        self._transmitter = transmitter
        self._forward = forward
        self._target = target

    def answered(self, refused: Sequence[int]) -> None:
        if self._transmitter.is_gone(self._target):
            self._note(Result.GONE, f"queue {self._target.name!a} was deleted")
        elif refused:
            self._note(Result.REFUSED, f"queue {self._target.name!a} is full")
        else:
            self._note(Result.TAKEN, "")

    def failed(self, error: BrokerError) -> None:
        result = Result.IN_DOUBT if error.kind == ErrorKind.UNAVAILABLE else Result.DOWN
        self._note(result, f"queue {self._target.name!a} cannot be reached")

    def _note(self, result: Result, problem: str) -> None:
        self._transmitter.note(self._forward, self._target, result, problem)
