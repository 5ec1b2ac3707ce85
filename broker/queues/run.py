"""Messages of one entry that have shared the same fate so far."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Final, Self, cast

from leveret.broker.queues.ledger import Ledger
from leveret.broker.queues.stored import NEVER, StoredBatch
from leveret.broker.schema.queue_state_pb2 import ALIVE, PackedRuns, Reason, RunState

UNKNOWN_DEADLINE_MS: Final = 1  # Long past, so the next sweep reads the messages and learns the true one.
UNPACKED_PIECES_MAX = 1024  # Of a ledger in a snapshot.
SHORT_PIECE_MESSAGES: Final = 16  # Packing lists each offset, which for so few is quicker than a protobuf each.
MESSAGE_LOG_BYTES: Final = 256  # A guess at the log that a message pins besides its body.
PACKED_FIELDS: Final = 10  # The offsets follow them.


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
        self.ttl_ms = ttl_ms  # The queue's, as `deadline_ms` reckons with it.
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

    def change_ttl(self, ttl_ms: int | None) -> None:
        if ttl_ms != self.ttl_ms:
            self.ttl_ms, self.deadline_ms = ttl_ms, UNKNOWN_DEADLINE_MS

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


def in_order(runs: Iterable[Run]) -> list[Run]:
    return sorted(runs, key=lambda run: (run.index, run.offsets[0]))


def runs_in(pieces: Iterable[tuple[int, int, int, Run]]) -> Iterator[tuple[int, Run]]:
    """Each piece of a ledger as its first number and a run of its own."""
    for first, last, base, run in pieces:
        offsets = run.offsets[first - base : last - base + 1]
        yield first, run.part(offsets, run.size if len(offsets) == len(run.offsets) else 0)


def pinned_bytes_of(ledger: Ledger[Run]) -> int:
    size = 0
    for first, last, _, run in ledger.pieces:
        size += run.size * (last - first + 1) // run.count + MESSAGE_LOG_BYTES
    return size


def pack_run(values: list[int], number: int, run: Run, offsets: Sequence[int], size: int) -> None:
    ttl = 0 if run.ttl_ms is None else run.ttl_ms + 1
    values += [number, run.index, size, run.priority, ttl, run.deadline_ms % NEVER]
    values += [run.acquired, run.failed, run.reason, len(offsets)]
    values += offsets


def unpack_runs(packed: PackedRuns, at: int, most: int) -> tuple[list[tuple[int, Run]], int]:
    """Runs with their numbers, from the one whose first value is `at`; and where the next begins."""
    values, runs = packed.values, list[tuple[int, Run]]()
    while at < len(values) and len(runs) < most:
        number, index, size, priority, ttl, deadline, acquired, failed, reason, count = values[at : at + PACKED_FIELDS]
        at += PACKED_FIELDS + count
        offsets, ttl_ms = values[at - count : at], ttl - 1 if ttl else None
        run = Run(index, offsets, size, priority, ttl_ms, deadline or NEVER, acquired, failed)
        run.reason = cast("Reason", reason)
        runs.append((number, run))
    return runs, at


def encode_ledger(ledger: Ledger[Run], may_pack: bool) -> tuple[list[RunState], bytes]:
    """One of the two is empty."""
    is_worth_it = (
        ledger.piece_count > UNPACKED_PIECES_MAX or 0 < ledger.count <= SHORT_PIECE_MESSAGES * ledger.piece_count
    )
    if not (may_pack and is_worth_it):
        return [run.encode(first) for first, run in runs_in(ledger.pieces)], b""
    values: list[int] = []
    for first, last, base, run in ledger.pieces:
        is_whole = last - first + 1 == run.count
        pack_run(values, first, run, run.offsets[first - base : last - base + 1], run.size if is_whole else 0)
    return [], PackedRuns(values=values).SerializeToString()


def decode_ledger(states: Iterable[RunState], packed: bytes, next_number: int) -> Ledger[Run]:
    ledger = Ledger[Run]()
    numbered = unpack_runs(PackedRuns.FromString(packed), 0, NEVER)[0] if packed else []
    for number, run in numbered + [(state.number, Run.decode(state)) for state in states]:
        ledger.next = number
        ledger.add(run, run.count)
    ledger.next = next_number
    return ledger
