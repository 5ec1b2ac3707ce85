"""Takes a queue's dead, due and moved messages to their targets. They leave the queue only once that is done."""

import logging
from functools import partial
from itertools import islice
from typing import Final

from leveret.broker.catalog.model import Queue
from leveret.broker.client.queue_clients import QueueClients
from leveret.broker.internode.counters import Counters
from leveret.broker.internode.messenger import Messenger
from leveret.broker.queues.outgoing import NO_TARGET, deferral_key
from leveret.broker.queues.run import Run
from leveret.broker.replica.catalog_replica import CatalogReplica
from leveret.broker.replica.deferred import DeferredSender, Rerouter
from leveret.broker.replica.envelopes import Addresser, Envelope
from leveret.broker.replica.local_replica import QueueReplica
from leveret.broker.replica.mover import Mover
from leveret.broker.replica.transmitter import Forward, Result, Transmitter
from leveret.broker.schema.queue_pb2 import Command, Deferral, Forwarding, Retried
from leveret.raft.ranges import merged

logger = logging.getLogger(__name__)

WINDOW_MESSAGES = 4096  # Past the oldest unsettled one. Targets remember this many numbers.
TURN_MESSAGES_MAX = 256
LEVEL_1_RESEND_SECONDS: Final = 1.0
PROBLEM_REPORT_SECONDS: Final = 60


class _Fates:
    """The numbers to report to the queue at the end of the turn."""

    def __init__(self) -> None:
        self.done: list[int] = []
        self.kept: list[int] = []
        self.dropped: list[int] = []
        self.deferred: dict[int, list[int]] = {}  # Keys, by target.
        self.problem = ""

    def encode(self) -> Forwarding:
        deferrals = [Deferral(target=target, keys=keys) for target, keys in self.deferred.items()]
        done, kept, dropped = _ends(self.done), _ends(self.kept), _ends(self.dropped)
        return Forwarding(done=done, kept=kept, dropped=dropped, deferrals=deferrals, problem=self.problem)


def _ends(numbers: list[int]) -> list[int]:
    return [end for ends in merged([(number, number) for number in numbers]) for end in ends]


class Forwarder:
    """Lives for one term of office. The next leader sends the unsettled again, and the targets drop repeats.

    A message that a target cannot take now is deferred, with those that follow it there, so that others go on.
    """

    def __init__(
        self,
        queue: Queue,
        replica: QueueReplica,
        messenger: Messenger,
        catalog: CatalogReplica,
        queue_clients: QueueClients,
        counters: Counters,
    ) -> None:
        self.transmitter = Transmitter(queue, replica, messenger, catalog)
        self._queue = queue
        self._replica = replica
        self._machine = replica.queue_machine
        self._leadership = replica.group.leadership
        self._messenger = messenger
        self._catalog = catalog
        self._counters = counters
        self._mover = Mover(queue, replica, catalog)
        self._addresser = Addresser(queue, self._machine, catalog, queue_clients, self._mover)
        self._rerouter = Rerouter(replica, self)
        self._senders: dict[int, DeferredSender] = {}  # For the targets that have deferred messages, or soon will.
        self._position = 0
        self._fates = _Fates()
        self._deferring_index = 0  # Of the last entry that defers any.
        self._logged_at = -float("inf")
        # Level 1 cannot defer. One in doubt holds its number; a kept one gets a new number, which targets would take.
        self._in_doubt: list[int] = []
        self._resend_at = 0.0
        self._reached: dict[tuple[int, int], list[int]] = {}  # By place, the targets that have a kept message.

    @property
    def is_stuck(self) -> bool:
        """All that is left waits for targets that have failed to take it."""
        outgoing = self._machine.outgoing
        waited_for = [self._senders.get(target) for target in outgoing.deferred if target != NO_TARGET]
        return not outgoing.ledger.count and all(sender and sender.has_failed for sender in waited_for)

    def advance(self) -> None:
        """It waits without a lease, and for the moment in which a backup takes hold of every queue."""
        machine = self._machine
        self.transmitter.advance()
        if not self._catalog.is_current or machine.backups.is_pausing:
            return
        if machine.moves.is_searching and not machine.deleted:
            self._mover.advance()
        if len(self._reached) > machine.waiting_count + machine.outgoing.count:  # They were purged.
            self._reached.clear()
        if self._in_doubt and self.now() >= self._resend_at:
            self._forward_again()
        if self._senders or machine.outgoing.deferred:
            self._advance_deferred()
        self._forward_new()

    def _advance_deferred(self) -> None:
        deferred = self._machine.outgoing.deferred
        if not self._fates.deferred and self._machine.index >= self._deferring_index:
            self._senders = {target: sender for target, sender in self._senders.items() if target in deferred}
        for target, heap in deferred.items():
            if target == NO_TARGET:
                self._rerouter.advance(heap, self._catalog.machine.index)
            else:
                self._sender_for(target).advance(heap)

    def _sender_for(self, target: int) -> DeferredSender:
        if target not in self._senders:
            self._senders[target] = DeferredSender(target, self._replica, self)
        return self._senders[target]

    def _forward_new(self) -> None:
        ledger = self._machine.outgoing.ledger
        budget, end = TURN_MESSAGES_MAX, min(self.transmitter.horizon.end, ledger.floor + WINDOW_MESSAGES)
        for first, last, base, run in ledger.since(self._position):
            for number in range(first, last + 1):
                if number >= end or not self.transmitter.has_room():
                    return
                if not budget:
                    self._replica.group.touch()
                    return
                budget -= 1
                if not self._forward(number, run, run.offsets[number - base]):
                    return
                self._position = number + 1

    def _forward_again(self) -> None:
        numbers, self._in_doubt = sorted(self._in_doubt), []
        self._resend_at = self.now() + LEVEL_1_RESEND_SECONDS
        for number in numbers:
            for first, _, base, run in islice(self._machine.outgoing.ledger.since(number), 1):
                if first == number and not self._forward(number, run, run.offsets[number - base]):
                    self._in_doubt.append(number)

    def _forward(self, number: int, run: Run, offset: int) -> bool:
        """False if it had better wait a moment, so that a target that is nearly up to date needs no more deferring."""
        envelope, place = self.address(run, offset), (run.index, offset)
        if self._senders and any(self._is_nearly_up_to_date(target.queue.id) for target in envelope.targets):
            return False
        forward = Forward(number, envelope, partial(self._finished, place), may_give_up=True)
        reached, targets = self._reached.pop(place, ()), []
        for target in envelope.targets:
            if target.queue.id in reached:
                forward.results[target.queue.id] = Result.TAKEN
            elif target.queue.id in self._senders or (target.is_held_up and self._machine.level >= 2):
                forward.results[target.queue.id] = Result.UNANSWERED
            else:
                targets.append(target)
        if not envelope.targets:
            forward.problem = envelope.why_unrouted
            forward.results[NO_TARGET] = Result.UNANSWERED if envelope.awaits_binding else Result.REFUSED
            forward.awaits_room = False
        self.transmitter.send(forward, envelope, targets)
        return True

    def _is_nearly_up_to_date(self, target: int) -> bool:
        heap, sender = self._machine.outgoing.deferred.get(target), self._senders.get(target)
        return sender is not None and sender.is_flowing and (heap is None or heap.count <= WINDOW_MESSAGES)

    # Settling

    def fate_of(self, forward: Forward, target: int) -> Retried.Fate | None:
        """None if the message must wait for that target."""
        result = forward.results[target]
        if forward.is_moved and result in (Result.REFUSED, Result.GONE):
            self._mover.refused_by(target)
            return Retried.RETURNED
        if result == Result.TAKEN:
            self._counters.dead_lettered += not forward.is_moved and target == next(iter(forward.results))
            return Retried.DONE
        if result == Result.REFUSED and not forward.awaits_room:
            self._counters.dead_letters_dropped += 1
            self._log("Dropped", forward.problem)
            return Retried.DROPPED
        self._log("Keeping", forward.problem)
        return None

    def _finished(self, place: tuple[int, int], forward: Forward) -> None:
        fates, number = self._fates, forward.number
        by_target = {target: self.fate_of(forward, target) for target in forward.results}
        waiting = [target for target, fate in by_target.items() if fate is None]
        self._messenger.turn.gather.add(self._settle)
        if Retried.RETURNED in by_target.values():
            fates.kept.append(number)
        elif self._machine.level < 2:
            self._settle_at_level_1(place, forward, bool(waiting))
        elif waiting:
            self._defer(number, waiting, Retried.DONE in by_target.values())
        else:
            (fates.dropped if Retried.DROPPED in by_target.values() else fates.done).append(number)
        if forward.problem and not forward.is_moved and self._machine.level >= 2:
            fates.problem = forward.problem

    def _defer(self, number: int, targets: list[int], is_elsewhere: bool) -> None:
        for target in targets:
            self._fates.deferred.setdefault(target, []).append(deferral_key(number, is_elsewhere))
            if target != NO_TARGET:
                self._sender_for(target)

    def _settle_at_level_1(self, place: tuple[int, int], forward: Forward, must_wait: bool) -> None:
        if not must_wait:
            self._fates.done.append(forward.number)
            return
        if reached := [target for target, result in forward.results.items() if result == Result.TAKEN]:
            self._reached[place] = reached
        if forward.is_moved or Result.IN_DOUBT in forward.results.values():
            self._in_doubt.append(forward.number)
        else:
            self._fates.kept.append(forward.number)

    def _settle(self) -> None:
        fates, self._fates = self._fates, _Fates()
        index = self._propose(fates.encode())
        if fates.deferred:
            self._deferring_index = index

    def report(self, retried: Retried, problem: str) -> int:
        is_news = problem not in ("", self._machine.outgoing.problem)
        return self._propose(Forwarding(retried=retried, problem=problem)) if retried.keys or is_news else 0

    def _propose(self, forwarding: Forwarding) -> int:
        """Only in its own term: a later forwarder has told the targets other floors, and may be sending the same."""
        if forwarding.ByteSize() and self._replica.group.leadership is self._leadership:
            self._replica.propose(Command(forwarding=forwarding))
        return self._replica.group.raft_log.last_index

    def _log(self, verb: str, problem: str) -> None:
        if problem and self.now() - self._logged_at > PROBLEM_REPORT_SECONDS:
            self._logged_at = self.now()
            logger.warning("%s a message that is leaving %a: %s", verb, self._queue.subject, problem)

    # For those that send deferred messages

    def now(self) -> float:
        return self._messenger.host.now()

    def wake_in(self, seconds: float) -> None:
        self._messenger.loop.call_later(seconds, self._replica.group.touch)

    def address(self, run: Run, offset: int) -> Envelope:
        return self._addresser.address(run, offset, self._messenger.host.wall_time_ms())
