"""Messages that were given back, and wait before their next delivery."""

from collections.abc import Iterator

from leveret.broker.queues.pages import Pages
from leveret.broker.queues.run import Run
from leveret.broker.queues.run_heap import RunHeap
from leveret.broker.queues.stored import StoredBatch
from leveret.broker.schema import queue_pb2 as pb
from leveret.broker.schema.queue_state_pb2 import ALIVE, QueueState
from leveret.broker.schema.settings_pb2 import Settings


class Retries:
    """By when each is due. At level 1, dead letters that no target took wait here too."""

    __slots__ = ("heap", "kept_runs")

    def __init__(self, state: QueueState, pages: Pages) -> None:
        self.heap = RunHeap(pages)
        self.heap.load(state.waiting, state.waiting_pages)
        self.kept_runs = sum([run.reason != ALIVE for run in state.waiting])  # Of dead letters; exact at level 1.

    def hold(self, run: Run, due_ms: int) -> None:
        self.kept_runs += run.reason != ALIVE
        self.heap.push(due_ms, run)

    def hold_until_expiry(self, run: Run, due_ms: int, batch: StoredBatch) -> None:
        """A message that would expire first comes back just too late to be delivered."""
        groups: dict[int, list[int]] = {}
        for offset, deadline_ms in zip(run.offsets, batch.deadlines_of(run.offsets, run.ttl_ms), strict=True):
            groups.setdefault(min(due_ms, deadline_ms + 1), []).append(offset)
        for time_ms, offsets in groups.items():
            self.hold(run.part(offsets, batch.size_of(offsets)), time_ms)

    def pop(self) -> Run:
        run = self.heap.pop()
        self.kept_runs -= run.reason != ALIVE
        return run

    def recount(self) -> None:
        self.kept_runs = sum([slot[3].reason != ALIVE for slot in self.heap.slots])

    @property
    def alive_count(self) -> int:
        return self.heap.count - sum([slot[3].count for slot in self.heap.slots if slot[3].reason != ALIVE])

    def alive_runs(self) -> Iterator[Run]:
        """In an order that all replicas share."""
        heap = self.heap
        yield from [slot[3] for slot in sorted(heap.slots) if slot[3].reason == ALIVE]
        for page in sorted(heap.pages, key=lambda page: page.id):
            yield from [run for _, run in heap.runs_of(page) if run.reason == ALIVE]

    def save(self, state: QueueState) -> None:
        state.waiting.extend(self.heap.encode_runs())
        state.waiting_pages.extend(self.heap.encode_pages())


def count_return(run: Run, settlement: int, settings: Settings) -> bool:
    """Counts that a consumer gave it back, and says whether that takes it past the delivery limit."""
    has_limit = settings.HasField("delivery_limit")
    is_attempt = settlement == pb.FAILED or (
        settlement == pb.NACKED and has_limit and not settings.delivery_limit_is_default
    )
    run.acquired += 1
    run.failed += is_attempt
    return is_attempt and has_limit and run.failed > settings.delivery_limit


def waits_after(settlement: int, settings: Settings) -> bool:
    return settings.retry in (Settings.ALL, Settings.FAILED if settlement == pb.FAILED else Settings.RETURNED)


def retry_delay_ms(run: Run, settings: Settings) -> int:
    delay = float(settings.retry_min_ms)
    if not settings.retry_multiplier:
        delay *= max(1, run.failed)
    else:  # By multiplication, which unlike `pow` rounds the same way on every machine.
        for _ in range(min(run.acquired - 1, 4096)):
            delay = min(delay * settings.retry_multiplier, settings.retry_max_ms)
    return int(min(delay, settings.retry_max_ms))
