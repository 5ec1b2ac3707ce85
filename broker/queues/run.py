"""Messages of one entry that have shared the same fate so far."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Self

from leveret.broker.queues.ledger import Ledger
from leveret.broker.queues.stored import NEVER, StoredBatch
from leveret.broker.schema.queue_state_pb2 import ALIVE, Reason, RunState


class Run:
    __slots__ = ("acquired", "deadline_ms", "failed", "index", "offsets", "priority", "reason", "size", "ttl_ms")

    def __init__(
        self,
        index: int,
        offsets: Sequence[int],
        size: int = 0,
        priority: int = 0,
        ttl_ms: int | None = None,
        deadline_ms: int = NEVER,
        acquired: int = 0,
        failed: int = 0,
        reason: Reason = ALIVE,
    ) -> None:
        self.index = index
        self.offsets = offsets  # Ascending.
        self.size = size  # Of the bodies. Zero may also mean unknown, unless the run is ready.
        self.priority = priority
        self.ttl_ms = ttl_ms  # The queue's, when the messages came.
        self.deadline_ms = deadline_ms  # No message expires sooner.
        self.acquired = acquired
        self.failed = failed
        self.reason = reason

    @property
    def count(self) -> int:
        return len(self.offsets)

    def part(self, offsets: Sequence[int], size: int) -> "Run":
        return Run(
            self.index,
            offsets,
            size,
            self.priority,
            self.ttl_ms,
            self.deadline_ms,
            self.acquired,
            self.failed,
            self.reason,
        )

    def split(self, picked: Collection[int], batch: StoredBatch) -> "tuple[Run, Run] | None":
        """The picked messages and the rest, unless it has none of them."""
        taken = [offset for offset in self.offsets if offset in picked]
        if not taken:
            return None
        rest = [offset for offset in self.offsets if offset not in picked]
        return self.part(taken, batch.size_of(taken)), self.part(rest, batch.size_of(rest))

    def __lt__(self, _: object) -> bool:
        return False  # Only an emptied item ever ties with another in a heap.

    def encode(self, number: int = 0) -> RunState:
        offsets = self.offsets
        step = offsets[1] - offsets[0] if len(offsets) > 1 else 1
        even = range(offsets[0], offsets[-1] + 1, step) if offsets else range(0)
        is_even = isinstance(offsets, range) or list(offsets) == list(even)
        return RunState(
            index=self.index,
            progression=(even.start, even.stop, step) if is_even else (),
            offsets=() if is_even else offsets,
            size=self.size,
            priority=self.priority,
            ttl_ms=self.ttl_ms,
            deadline_ms=self.deadline_ms % NEVER,
            acquired=self.acquired,
            failed=self.failed,
            reason=self.reason,
            number=number,
        )

    @classmethod
    def decode(cls, state: RunState) -> Self:
        return cls(
            state.index,
            range(*state.progression) if state.progression else state.offsets[:],
            state.size,
            state.priority,
            state.ttl_ms if state.HasField("ttl_ms") else None,
            state.deadline_ms or NEVER,
            state.acquired,
            state.failed,
            state.reason,
        )


def runs_in(pieces: Iterable[tuple[int, int, int, Run]]) -> Iterator[tuple[int, Run]]:
    """Each piece of a ledger as its first number and a run of its own."""
    for first, last, base, run in pieces:
        offsets = run.offsets[first - base : last - base + 1]
        yield first, run.part(offsets, run.size if len(offsets) == len(run.offsets) else 0)


def encode_ledger(ledger: Ledger[Run]) -> list[RunState]:
    return [run.encode(first) for first, run in runs_in(ledger.pieces)]


def decode_ledger(states: Iterable[RunState], next_number: int) -> Ledger[Run]:
    ledger = Ledger[Run]()
    for state in states:
        ledger.next = state.number
        run = Run.decode(state)
        ledger.add(run, run.count)
    ledger.next = next_number
    return ledger
