"""Tries again with the messages that wait for one target, oldest first, and no faster than it takes them."""

from typing import Final, Protocol

from leveret.broker.queues.outgoing import NO_TARGET, deferral_key, is_elsewhere, number_in
from leveret.broker.queues.run import Run
from leveret.broker.queues.run_heap import RunHeap
from leveret.broker.replica.envelopes import Envelope
from leveret.broker.replica.local_replica import QueueReplica
from leveret.broker.replica.transmitter import Forward, Result, Transmitter
from leveret.broker.schema.queue_pb2 import Retried
from leveret.broker.schema.queue_state_pb2 import MOVED

ROUND_MESSAGES_MAX = 256
ROUND_GROWTH: Final = 4
PAUSE_SECONDS_MIN: Final = 0.01
PAUSE_SECONDS_MAX: Final = 1.0
REROUTED_PER_SECOND: Final = 1000  # On average, of those that no queue is bound for, while definitions keep changing.


class Sending(Protocol):
    """The forwarder."""

    transmitter: Transmitter

    def now(self) -> float: ...

    def wake_in(self, seconds: float) -> None: ...

    def address(self, run: Run, offset: int) -> Envelope: ...

    def fate_of(self, forward: Forward, target: int) -> Retried.Fate | None: ...

    def report(self, retried: Retried, problem: str) -> int:
        """Returns the index of the entry."""


class DeferredSender:
    """Sends a round, and reports the messages before the first that must go on waiting."""

    def __init__(self, target: int, replica: QueueReplica, sending: Sending) -> None:
        self.has_failed = False  # Its last round left some waiting.
        self._target = target
        self._machine = replica.queue_machine
        self._sending = sending
        self._round: list[tuple[int, Forward | Retried.Fate]] = []
        self._round_size = 1
        self._unanswered = 0
        self._pause_seconds = PAUSE_SECONDS_MIN
        self._resume_at = 0.0
        self._reported_index = 0

    @property
    def is_flowing(self) -> bool:
        """The target has taken a whole round, and is not late with the next."""
        is_late = any(isinstance(attempt, Forward) and attempt.is_overdue for _, attempt in self._round)
        return self._round_size > 1 and not self.has_failed and not is_late

    def advance(self, heap: RunHeap) -> None:
        sending = self._sending
        if self._unanswered or self._machine.index < self._reported_index or sending.now() < self._resume_at:
            return
        self._unanswered = 1  # An answer may come at once.
        for key, _, offset, run in heap.front(self._round_size):
            if not sending.transmitter.has_room():
                break
            if not self._attempt(key, run, sending.address(run, offset)):
                self._round_size = 1
                break
        self._count_answer()

    def _attempt(self, key: int, run: Run, envelope: Envelope) -> bool:
        """False if it would only take memory, behind others that wait for the target to have a leader."""
        targets = [target for target in envelope.targets if target.queue.id == self._target]
        if not targets:  # It was deleted or unbound.
            self._round.append((key, Retried.DONE if is_elsewhere(key) and run.reason != MOVED else Retried.RETURNED))
            return True
        if targets[0].is_held_up:
            return False
        forward = Forward(number_in(key), envelope, lambda _: self._count_answer(), may_give_up=False)
        self._round.append((key, forward))
        self._unanswered += 1
        self._sending.transmitter.send(forward, envelope, targets)
        return True

    def _count_answer(self) -> None:
        self._unanswered -= 1
        if self._round and not self._unanswered:
            self._end_round()

    def _end_round(self) -> None:
        attempts, self._round = self._round, []
        retried, problem = Retried(target=self._target), ""
        for key, attempt in attempts:
            fate = self._sending.fate_of(attempt, self._target) if isinstance(attempt, Forward) else attempt
            if isinstance(attempt, Forward) and attempt.results[self._target] != Result.TAKEN:
                problem = "" if attempt.is_moved else attempt.problem
            if fate is None:
                break
            retried.keys.append(key)
            retried.fates.append(fate)
        self._reported_index = self._sending.report(retried, problem)
        self._pace(len(retried.keys), len(attempts))

    def _pace(self, settled: int, attempted: int) -> None:
        """What a full target refuses passes through its log all the same, so few are sent until it takes them."""
        self.has_failed = settled < attempted
        self._pause_seconds = PAUSE_SECONDS_MIN if settled else min(2 * self._pause_seconds, PAUSE_SECONDS_MAX)
        self._round_size = max(1, settled) if self.has_failed else ROUND_GROWTH * self._round_size
        self._round_size = min(self._round_size, ROUND_MESSAGES_MAX)
        if self.has_failed:
            self._resume_at = self._sending.now() + self._pause_seconds
            self._sending.wake_in(self._pause_seconds)


class Rerouter:
    """Hands back the messages that no queue was bound for: when the first has one, or all after definitions change."""

    def __init__(self, replica: QueueReplica, sending: Sending) -> None:
        self._machine = replica.queue_machine
        self._sending = sending
        self._resume_at = 0.0
        self._reported_index = 0
        self._catalog_index = 0  # As of the last pass through all of them,
        self._pass_end = 0  # which covers the keys below this.
        self._next_pass_at = sending.now() + PAUSE_SECONDS_MAX

    def advance(self, heap: RunHeap, catalog_index: int) -> None:
        now, ledger = self._sending.now(), self._machine.outgoing.ledger
        if self._machine.index < self._reported_index or now < self._resume_at or ledger.count > ROUND_MESSAGES_MAX:
            return
        if catalog_index != self._catalog_index and now >= self._next_pass_at:
            self._catalog_index, self._pass_end = catalog_index, deferral_key(ledger.next, False)
            self._next_pass_at = now + max(PAUSE_SECONDS_MAX, heap.count / REROUTED_PER_SECOND)
        keys = []
        for key, _, offset, run in heap.front(ROUND_MESSAGES_MAX):
            if key >= self._pass_end:
                if self._must_wait(self._sending.address(run, offset)):
                    break
                self._pass_end = deferral_key(ledger.next, False)
            keys.append(key)
        if keys:
            retried = Retried(target=NO_TARGET, keys=keys, fates=[Retried.RETURNED] * len(keys))
            self._reported_index = self._sending.report(retried, "")
        else:
            self._resume_at = now + PAUSE_SECONDS_MAX

    def _must_wait(self, envelope: Envelope) -> bool:
        return envelope.awaits_binding and not envelope.targets
