"""What purges have taken out of a queue. It stays in the log for a while, so that they can be undone."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from typing import Final

from leveret.broker.queues.backlog import items_in
from leveret.broker.queues.blocked import Blocked
from leveret.broker.queues.pages import Pages
from leveret.broker.queues.ready import ReadyMessages
from leveret.broker.queues.run import MESSAGE_LOG_BYTES, Run
from leveret.broker.queues.run_heap import RunHeap
from leveret.broker.queues.stored import NEVER, BatchCache
from leveret.broker.schema.queue_state_pb2 import PurgeState, QueueState
from leveret.broker.schema.undo_pb2 import Purge
from leveret.raft.ranges import IndexRange, merged

PURGES_MAX: Final = 32  # For one queue. Each is part of every snapshot.


class Purges:
    __slots__ = ("_pages", "deadline_ms", "kept", "pinned_bytes")

    def __init__(self, state: QueueState, pages: Pages) -> None:
        self._pages = pages
        # The oldest first. Copied, since any part of a parsed message keeps the whole of it in memory.
        self.kept = [PurgeState.FromString(saved.SerializeToString()) for saved in state.purges]
        self.deadline_ms = NEVER
        self.pinned_bytes = 0
        self._recount()

    def _recount(self) -> None:
        self.deadline_ms = min([each.purge.until_ms for each in self.kept], default=NEVER)
        self.pinned_bytes = sum([each.purge.bytes + MESSAGE_LOG_BYTES * each.purge.messages for each in self.kept])

    def add(self, index: int, now_ms: int, undo_ms: int, ready: ReadyMessages, heaps: list[RunHeap]) -> None:
        """It takes over the pages of the heaps."""
        ready.close_spans()
        contents, purge = QueueState(), Purge(id=index, purged_ms=now_ms, until_ms=now_ms + undo_ms, is_latest=True)
        ready.save(contents)
        purge.messages, purge.bytes, pinned = ready.count, ready.size, list(ready.pinned())
        for heap in heaps:  # What waited for a target has no time, and so is due as soon as it is back.
            contents.waiting.extend(heap.encode_runs())
            contents.waiting_pages.extend(heap.encode_pages())
            purge.messages += heap.count
            purge.bytes += heap.size
            pinned += heap.pinned()
        for earlier in self.kept:
            earlier.purge.is_latest = False
        ranges = merged(pinned)
        firsts, lasts = [first for first, _ in ranges], [last for _, last in ranges]
        self.kept.append(PurgeState(purge=purge, contents=contents, firsts=firsts, lasts=lasts))
        if len(self.kept) > PURGES_MAX:  # The smallest goes, so that a job which keeps purging hides no accident.
            smallest = min(self.kept[:-1], key=lambda each: each.purge.messages).purge.id
            self.discard(lambda each: each.id == smallest)
        self._recount()

    def find(self, purge_id: int) -> Purge | None:
        """Zero asks for the latest purge, and never for an earlier one: undoing twice must not reach further back."""
        for each in self.kept:
            if each.purge.id == purge_id or (not purge_id and each.purge.is_latest):
                return each.purge
        return None

    def take(self, purge: Purge) -> QueueState:
        """The caller takes over its pages."""
        taken = self.kept.pop([each.purge.id for each in self.kept].index(purge.id))
        self._recount()
        return taken.contents

    def discard(self, goes: Callable[[Purge], bool]) -> int:
        """Returns how many messages went."""
        going = [each.purge for each in self.kept if goes(each.purge)]
        for purge in going:
            for page in self.take(purge).waiting_pages:
                self._pages.free(page.id)
        return sum([purge.messages for purge in going])

    def pinned(self) -> Iterator[IndexRange]:
        for each in self.kept:
            yield from zip(each.firsts, each.lasts, strict=True)

    def runs_at(self, index: int, batch_cache: BatchCache) -> list[Run]:
        """Their messages in that entry. Changes nothing."""
        runs: list[Run] = []
        for each in self.kept:
            place = bisect_right(each.firsts, index) - 1
            if place < 0 or each.lasts[place] < index:
                continue
            for item in items_in(each.contents):
                if isinstance(item, Run):
                    runs += [item] if item.index == index else []
                elif item.index <= index <= item.last_index and (run := item.run_at(index, batch_cache[index])):
                    runs.append(run)
            waiting = RunHeap(self._pages)
            waiting.load(each.contents.waiting, each.contents.waiting_pages)
            runs += waiting.runs_at(index)
            runs.append(Run(index, Blocked(each.contents.order.blocked, batch_cache).offsets_at(index)))
        return runs
