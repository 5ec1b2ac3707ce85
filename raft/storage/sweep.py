"""Finding the records that a snapshot or an erasure has freed, a bounded portion per commit."""

from bisect import bisect_left
from operator import itemgetter

from leveret.raft.ranges import IndexRange
from leveret.raft.storage.disk import Reader
from leveret.raft.storage.records import block_key, block_span, blocks_prefix, slot_prefix


class Sweep:
    """Collects the blocks up to `last_index` that hold no kept entry or, with no `last_index`, all the slot has."""

    def __init__(self, slot: int, last_index: int | None, keep: list[IndexRange]) -> None:
        self.finished = False
        self._slot = slot
        self._last_index = last_index
        self._keep = keep
        self._prefix = self._position = slot_prefix(slot) if last_index is None else blocks_prefix(slot)
        self._go_round = False

    def renew(self, last_index: int, keep: list[IndexRange]) -> None:
        # Starting over at every snapshot might never get past a long stretch of pinned blocks.
        self._last_index, self._keep = last_index, keep
        self._go_round = self._position != self._prefix

    def advance(self, reader: Reader, steps: int, deletes: list[bytes]) -> int:
        """Returns the steps left over."""
        while steps and not self.finished:
            steps -= 1
            key = reader.next_key(self._position)
            if key is None or not key.startswith(self._prefix) or self._is_beyond(key):
                self.finished = not self._go_round
                self._position, self._go_round = self._prefix, False
                continue
            first, last = block_span(key)
            nearest = bisect_left(self._keep, first, key=itemgetter(1))
            if nearest < len(self._keep) and self._keep[nearest][0] <= last:
                self._position = block_key(self._slot, max(last, self._keep[nearest][1]) + 1)
            else:
                deletes.append(key)
                self._position = key + b"\0"
        return steps

    def _is_beyond(self, key: bytes) -> bool:
        return self._last_index is not None and block_span(key)[1] > self._last_index
