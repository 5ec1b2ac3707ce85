"""How long a checkpoint by size is put off, so that entries which are soon freed never reach the table."""

from collections import OrderedDict
from typing import Final

from leveret.raft.storage.disk import Record
from leveret.raft.storage.limits import Limits

ROOM_SHARE_MIN: Final = 1 / 8  # Of a checkpoint's size. With less, snapshots would follow each other too closely.
HELD_TO_WASTED_RATIO: Final = 3
SHED_TO_HELD_RATIO: Final = 10  # So less than a tenth of what passes through is written to the table,
SHED_TO_HELD_LIMIT_RATIO: Final = 3  # unless the journal would grow too long.


class CheckpointDelay:
    """More than a checkpoint's size is held only after commits have deleted what they had only just written."""

    def __init__(self, limits: Limits) -> None:
        self.due_bytes = limits.checkpoint_bytes  # The store asks again when this much is pending.
        self._limits = limits
        self.shed_bytes = 0  # Since the last commit.
        self._wasted_bytes = 0  # Of the young blocks that the last commit deleted.
        self._young: OrderedDict[bytes, int] = OrderedDict()  # Sizes of the last full blocks written, by key.
        self._young_bytes = 0

    @property
    def is_stretched(self) -> bool:
        return HELD_TO_WASTED_RATIO * self._wasted_bytes > self._limits.checkpoint_bytes

    def may_wait(self, shed_bytes: int, held_bytes: int) -> bool:
        """Takes what has just been freed in memory, and what is still pending."""
        limits = self._limits
        self.shed_bytes += shed_bytes
        most = max(limits.checkpoint_bytes, min(limits.held_bytes, HELD_TO_WASTED_RATIO * self._wasted_bytes))
        step = int(limits.checkpoint_bytes * ROOM_SHARE_MIN)
        worth_bytes = min(SHED_TO_HELD_RATIO * held_bytes, SHED_TO_HELD_LIMIT_RATIO * limits.held_bytes)
        if held_bytes + step > most or self.shed_bytes >= max(limits.shed_bytes, worth_bytes):
            return False
        self.due_bytes = max(limits.checkpoint_bytes, held_bytes + step)
        return True

    def committing(self, deletes: list[bytes], puts: list[Record]) -> None:
        self.due_bytes, self.shed_bytes = self._limits.checkpoint_bytes, 0
        self._wasted_bytes = sum([self._young.pop(key, 0) for key in deletes])
        self._young_bytes -= self._wasted_bytes
        for key, size, _ in puts:
            if 2 * size >= self._limits.block_bytes:
                self._young_bytes += size - self._young.pop(key, 0)
                self._young[key] = size
        while self._young_bytes > self._limits.held_bytes:
            self._young_bytes -= self._young.popitem(last=False)[1]
