"""The messages that are leaving a queue for other queues: dead letters, and due and moved messages."""

from collections.abc import Collection, Mapping, Sequence
from typing import Final

from leveret.broker.queues.forwarding_numbers import ForwardingNumbers
from leveret.broker.queues.ledger import Ledger
from leveret.broker.queues.pages import Pages
from leveret.broker.queues.run import Run, decode_ledger, encode_ledger, runs_in
from leveret.broker.queues.run_heap import RunHeap
from leveret.broker.queues.stored import BatchCache
from leveret.broker.schema.queue_pb2 import Forwarding, Retried
from leveret.broker.schema.queue_state_pb2 import MOVED, DeferredState, QueueState, Undelivered

NO_TARGET: Final = 0  # Stands for the target of those that no queue is bound for.


def deferral_key(number: int, is_elsewhere: bool) -> int:
    """Orders deferred messages by their numbers, and says whether another target has taken them."""
    return 2 * number + is_elsewhere


def number_in(key: int) -> int:
    return key // 2


def is_elsewhere(key: int) -> bool:
    return bool(key % 2)


class Settled:
    """What the queue has yet to do about the leader's report."""

    __slots__ = ("gone", "kept", "lost_runs", "moved_runs")

    def __init__(self) -> None:
        self.moved_runs: list[Run] = []
        self.lost_runs: list[Run] = []
        self.kept: list[Run] = []
        self.gone: list[Run] = []

    @property
    def moved(self) -> int:
        return sum([run.count for run in self.moved_runs])

    @property
    def lost(self) -> int:
        return sum([run.count for run in self.lost_runs])


class Outgoing:
    """Each has a number, by which targets know a repeat. One that must wait for a target is deferred, and keeps it."""

    __slots__ = (
        "_batch_cache",
        "_pages",
        "deferred",
        "deferred_count",
        "dropped",
        "dropped_ms",
        "ledger",
        "numbers",
        "problem",
    )

    def __init__(self, state: QueueState, pages: Pages, batch_cache: BatchCache) -> None:
        self.ledger: Ledger[Run] = decode_ledger(state.outgoing, state.packed_outgoing, state.next_outgoing)
        self.deferred: dict[int, RunHeap] = {}  # By the id of the target: single messages, by their deferral keys.
        self.deferred_count = 0  # A message counts once for each target.
        undelivered = state.undelivered
        self.dropped, self.dropped_ms, self.problem = undelivered.dropped, undelivered.dropped_ms, undelivered.problem
        self.numbers = ForwardingNumbers(state.forwarding_numbers[:])
        self._pages = pages
        self._batch_cache = batch_cache
        for saved in state.deferred:
            self._deferred_for(saved.target).load(saved.runs, saved.pages)
            self.deferred_count += self.deferred[saved.target].count

    @property
    def count(self) -> int:
        return self.ledger.count + self.deferred_count

    def add(self, run: Run) -> None:
        self.ledger.add(run, run.count)

    def begin_term(self, now_ms: int) -> None:
        oldest = min([self.ledger.floor, *[number_in(heap.first_number) for heap in self.deferred.values()]])
        self.numbers.begin_term(oldest, self.ledger.next, now_ms)

    def settle(self, forwarding: Forwarding, now_ms: int) -> Settled:
        settled = Settled()
        done, dropped = self._take(forwarding.done), self._take(forwarding.dropped)
        settled.moved_runs = [run for run in done if run.reason == MOVED]
        settled.lost_runs += dropped
        settled.gone = done + dropped
        settled.kept = self._take(forwarding.kept)
        taken: dict[int, Run] = {}  # Several targets may have to wait for one message.
        for deferral in forwarding.deferrals:
            for key in deferral.keys:
                number = number_in(key)
                for run in self._take((number, number)):
                    taken[number] = run.part(run.offsets, self._batch_cache[run.index].size_of(run.offsets))
                if number in taken:
                    run = taken[number]
                    self._deferred_for(deferral.target).push(key, run.part(run.offsets, run.size))
        if forwarding.HasField("retried"):
            self._retried(forwarding.retried, settled)
        if self.deferred:
            self._tidy()
        if settled.lost:
            self.dropped += settled.lost
            self.dropped_ms = now_ms
        if forwarding.problem:
            self.problem = forwarding.problem
        return settled

    def _take(self, ends: Sequence[int]) -> list[Run]:
        pairs = zip(ends[::2], ends[1::2], strict=True)
        return [run for first, last in pairs for _, run in runs_in(self.ledger.take(first, last))]

    def _deferred_for(self, target: int) -> RunHeap:
        if target not in self.deferred:
            self.deferred[target] = RunHeap(self._pages)
        return self.deferred[target]

    def _retried(self, retried: Retried, settled: Settled) -> None:
        """Takes only from the front. If an earlier message was deferred meanwhile, the others are sent again."""
        heap = self._deferred_for(retried.target)
        for key, fate in zip(retried.keys, retried.fates, strict=True):
            if heap.first_number == key:
                run = heap.pop()
                if fate == Retried.DONE:
                    if run.reason == MOVED:
                        settled.moved_runs.append(run)
                elif fate == Retried.DROPPED:
                    settled.lost_runs.append(run)
                elif run.reason == MOVED:
                    settled.kept.append(run)
                else:
                    self.add(run)

    def _tidy(self) -> None:
        self.deferred = {target: heap for target, heap in self.deferred.items() if heap.count}
        self.deferred_count = sum([heap.count for heap in self.deferred.values()])
        for heap in self.deferred.values():
            heap.fetch_front()
            heap.page_out()

    def extract_deferred(self, picks: Mapping[int, Collection[int]]) -> list[Run]:
        """Dead letters and due messages. A moved one is its move's to account for."""
        extracted = []
        for heap in self.deferred.values():
            extracted += heap.extract(picks, lambda run: run.reason != MOVED, self._batch_cache)
        self._tidy()
        return extracted

    def purge_deferred(self, frees_pages: bool) -> None:
        for heap in self.deferred.values():
            heap.clear(frees_pages)
        self._tidy()

    @property
    def moving_count(self) -> int:
        """Of those that are not deferred."""
        return sum([last - first + 1 for first, last, _, run in self.ledger.pieces if run.reason == MOVED])

    def save(self, state: QueueState, may_pack: bool) -> None:
        runs, state.packed_outgoing = encode_ledger(self.ledger, may_pack)
        state.outgoing.extend(runs)
        if self.dropped or self.problem:
            state.undelivered.CopyFrom(
                Undelivered(dropped=self.dropped, dropped_ms=self.dropped_ms, problem=self.problem)
            )
        state.next_outgoing = self.ledger.next
        state.forwarding_numbers.extend(self.numbers.encode())
        for target, heap in self.deferred.items():
            state.deferred.append(DeferredState(target=target, runs=heap.encode_runs(), pages=heap.encode_pages()))
