"""Taking chosen messages out of a queue: for good, or to another queue through `outgoing`."""

from collections.abc import Collection, Mapping
from typing import Final, Protocol

from leveret.broker.queues.departures import Departure
from leveret.broker.queues.outgoing import Outgoing
from leveret.broker.queues.run import Run
from leveret.broker.schema.history_pb2 import Fate
from leveret.broker.schema.queue_pb2 import Command, Move, MoveStep, Place, Reply
from leveret.broker.schema.queue_state_pb2 import MOVED, QueueState

MOVE_COMMANDS: Final = frozenset({"begin_move", "move_step", "cancel_move", "report_move", "remove"})


class Source(Protocol):
    index: int
    now_ms: int
    outgoing: Outgoing

    @property
    def movable_count(self) -> int: ...

    def extract(self, picks: Mapping[int, Collection[int]], dead_too: bool) -> list[Run]: ...

    def departure(self, kind: int, to: str | None = None) -> Departure: ...

    def has_handed_out(self, index: int, offset: int) -> bool: ...


class Moves:
    """A queue's latest move. The leader finds its messages, as that takes reading them, and proposes them in steps.

    It reaches only what was in the queue when it began, so a message that comes back is not moved again.
    """

    def __init__(self, source: Source, saved: Move) -> None:
        self._move = Move.FromString(saved.SerializeToString()) if saved.id else None  # Even an empty one is large.
        self.is_searching = bool(saved.id) and not saved.searched
        self._source = source

    @property
    def move(self) -> Move:
        """Without an id, if there has been none."""
        return self._move or Move()

    def save(self, state: QueueState) -> None:
        if self._move:
            state.move.CopyFrom(self._move)

    def perform(self, kind: str, command: Command) -> Reply:
        move = self.move
        if kind == "remove":
            return self._remove(command.remove)
        if kind == "begin_move":
            if self.is_searching or move.under_way:
                return Reply(refusal=Reply.MOVE_UNDER_WAY)
            self._begin(command.begin_move)
        elif kind == "move_step":
            step = command.move_step
            if self.is_searching and (step.move, step.start) == (move.id, move.place):
                self._step(step)
        elif kind == "cancel_move" and self.is_searching:
            move.cancelled = True
            self._stop_searching()
        return Reply(move=self.move)

    def _remove(self, place: Place) -> Reply:
        if self._source.extract({place.index: (place.offset,)}, dead_too=True):
            self._source.departure(Fate.REMOVED).add(place.index, (place.offset,))
            return Reply()
        is_held = self._source.has_handed_out(place.index, place.offset)
        return Reply(refusal=Reply.MESSAGE_IN_USE if is_held else Reply.NO_SUCH_MESSAGE)

    def _begin(self, request: Move) -> None:
        source = self._source
        self._move = move = Move.FromString(request.SerializeToString())
        move.id, move.began_ms, move.total = source.index, source.now_ms, source.movable_count
        if move.selection.places:
            move.place.CopyFrom(move.selection.places[0])
        self.is_searching = True

    def _step(self, step: MoveStep) -> None:
        move, source = self.move, self._source
        picks = {pick.index: set(pick.offsets) for pick in step.picks}
        for run in source.extract(picks, dead_too=False) if picks else ():
            run.reason = MOVED
            source.outgoing.add(run)
            move.under_way += run.count
        move.place.CopyFrom(step.next)
        move.examined += step.examined
        move.stayed += step.stayed
        move.problem = step.problem or move.problem
        if step.is_last:
            self._stop_searching()

    def _stop_searching(self) -> None:
        self.is_searching, self.move.searched = False, True
        self.settled(0, 0)

    def purged(self, count: int) -> None:
        if count:
            self.move.problem = "the queue was purged"
            self.move.under_way -= count
            self.settled(0, 0)

    def settled(self, moved: int, refused: int) -> None:
        move = self.move
        move.under_way -= moved + refused
        move.moved += moved
        move.stayed += refused
        if refused and not move.problem:
            move.problem = "a target refused messages, or was deleted"
        if move.searched and not move.under_way:
            move.ended_ms = self._source.now_ms
