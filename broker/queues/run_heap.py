"""Runs that wait in the order of a number, such as the time when each is due. Most take no memory."""

import heapq
from array import array
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from leveret.broker.queues.pages import Pages
from leveret.broker.queues.run import Run, pack_run, unpack_runs
from leveret.broker.queues.stored import NEVER, BatchCache
from leveret.broker.schema.queue_state_pb2 import PackedRuns, RunPageState, RunState
from leveret.raft.ranges import IndexRange, merged

PAGE_RUNS = 1024
REFILL_RUNS = 64  # Taken from a page at a time. Pages overlap, so whole ones would only be packed again.

Slot = tuple[int, int, int, Run]  # A run, after its number, its index and its first offset.


class RunPage:
    """Runs in order, of which those from `at` on still wait. It pins the entries of all until none does."""

    __slots__ = ("at", "count", "firsts", "id", "lasts", "size")

    def __init__(self, saved: RunPageState) -> None:
        self.id = saved.id
        self.at = saved.at
        self.count = saved.count
        self.size = saved.size
        self.firsts = array("Q", saved.firsts)  # Of the ranges that it pins.
        self.lasts = array("Q", saved.lasts)

    def pinned_from(self, index: int) -> int:
        """The first entry that it pins, from that one on."""
        at = bisect_left(self.lasts, index)
        return max(index, self.firsts[at]) if at < len(self.lasts) else NEVER


class RunHeap:
    __slots__ = ("_paged", "_pages", "count", "size", "slots")

    def __init__(self, pages: Pages) -> None:
        self.count = 0
        self.size = 0
        self.slots: list[Slot] = []  # A heap of those that are in memory.
        self._pages = pages
        self._paged: list[tuple[int, int, RunPage]] = []  # A heap by the number of the next run, and by id.

    @property
    def first_number(self) -> int:
        return min(self.slots[0][0] if self.slots else NEVER, self._first_paged)

    @property
    def _first_paged(self) -> int:
        return self._paged[0][0] if self._paged else NEVER

    def push(self, number: int, run: Run) -> None:
        self.count += run.count
        self.size += run.size
        heapq.heappush(self.slots, (number, run.index, run.offsets[0], run))

    def pop(self) -> Run:
        if not self.slots or self._first_paged < self.slots[0][0]:
            self._refill(heapq.heappop(self._paged)[2], REFILL_RUNS)
        run = heapq.heappop(self.slots)[3]
        self.count -= run.count
        self.size -= run.size
        return run

    def front(self, most: int) -> list[Slot]:
        """The first runs, as far as they have been fetched."""
        return [slot for slot in heapq.nsmallest(most, self.slots) if slot[0] < self._first_paged]

    def clear(self, frees_pages: bool) -> None:
        for _, _, page in self._paged if frees_pages else ():
            self._pages.free(page.id)
        self.slots, self._paged = [], []
        self.count = self.size = 0

    def extract(
        self, picks: Mapping[int, Collection[int]], may_go: Callable[[Run], bool], batch_cache: BatchCache
    ) -> list[Run]:
        """Removes those of these messages that it has, given as offsets by index."""
        first, last = min(picks), max(picks)
        paged, self._paged = self._paged, []
        for slot in paged:
            if slot[2].pinned_from(first) <= last:
                self._refill(slot[2], NEVER)
            else:
                heapq.heappush(self._paged, slot)
        extracted: list[Run] = []
        if any(slot[1] in picks for slot in self.slots):
            slots, self.slots = self.slots, []
            for number, index, _, run in slots:
                if index in picks and may_go(run) and (split := run.split(picks[index], batch_cache[index])):
                    extracted.append(split[0])
                    self.count -= split[0].count
                    self.size -= run.size - split[1].size
                    run = split[1]
                if run.count:
                    self.slots.append((number, index, run.offsets[0], run))
            heapq.heapify(self.slots)
        return extracted

    # Paging

    def page_out(self) -> None:
        """Packs the last runs, if there are many."""
        slots = self.slots
        if len(slots) > 2 * PAGE_RUNS:
            slots.sort()
            while len(slots) > 2 * PAGE_RUNS:
                self._pack(slots[-PAGE_RUNS:])
                del slots[-PAGE_RUNS:]

    def _pack(self, slots: list[Slot]) -> None:
        values: list[int] = []
        for number, _, _, run in slots:
            pack_run(values, number, run, run.offsets, run.size)
        ranges = merged({(slot[1], slot[1]) for slot in slots})
        saved = RunPageState(
            id=self._pages.add(PackedRuns(values=values).SerializeToString()),
            count=sum([slot[3].count for slot in slots]),
            size=sum([slot[3].size for slot in slots]),
            firsts=[first for first, _ in ranges],
            lasts=[last for _, last in ranges],
        )
        heapq.heappush(self._paged, (slots[0][0], saved.id, RunPage(saved)))

    def fetch(self, last_number: int) -> None:
        """Brings the runs up to that number into memory."""
        while self._paged and self._paged[0][0] <= last_number:
            self._refill(heapq.heappop(self._paged)[2], REFILL_RUNS)

    def fetch_front(self) -> None:
        """For `front`: as many as `page_out` will leave alone."""
        self.fetch(self.first_number + PAGE_RUNS)

    def _refill(self, page: RunPage, most: int) -> None:
        packed = PackedRuns.FromString(self._pages.read(page.id))
        numbered, page.at = unpack_runs(packed, page.at, most)
        for number, run in numbered:
            page.count -= run.count
            page.size -= run.size
            heapq.heappush(self.slots, (number, run.index, run.offsets[0], run))
        if page.count:
            heapq.heappush(self._paged, (packed.values[page.at], page.id, page))
        else:
            self._pages.free(page.id)

    # Looking

    @property
    def pages(self) -> list[RunPage]:
        return [slot[2] for slot in self._paged]

    def runs_of(self, page: RunPage) -> list[tuple[int, Run]]:
        return unpack_runs(PackedRuns.FromString(self._pages.read(page.id)), page.at, NEVER)[0]

    def runs_at(self, index: int) -> list[Run]:
        runs = [run for page in self.pages if page.pinned_from(index) == index for _, run in self.runs_of(page)]
        return [run for run in runs + [slot[3] for slot in self.slots] if run.index == index]

    def pinned(self) -> Iterator[IndexRange]:
        for slot in self.slots:
            yield slot[1], slot[1]
        for page in self.pages:
            yield from zip(page.firsts, page.lasts, strict=True)

    def encode_runs(self) -> list[RunState]:
        return [run.encode(number) for number, _, _, run in sorted(self.slots)]

    def encode_pages(self) -> list[RunPageState]:
        return [
            RunPageState(
                id=page.id,
                at=page.at,
                number=number,
                count=page.count,
                size=page.size,
                firsts=page.firsts,
                lasts=page.lasts,
            )
            for number, _, page in sorted(self._paged)
        ]

    def load(self, runs: Iterable[RunState], pages: Iterable[RunPageState]) -> None:
        for run in runs:
            self.push(run.number, Run.decode(run))
        for page in pages:
            self.count += page.count
            self.size += page.size
            heapq.heappush(self._paged, (page.number, page.id, RunPage(page)))
