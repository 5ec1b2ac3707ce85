"""The store's thresholds. Tests shrink them to reach every path with little data."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Final

from leveret.raft.entry import Entry

ENTRY_OVERHEAD_BYTES: Final = 160  # What Python spends on holding an entry, so that tiny ones are bounded too.
# With less than these, a store's limits shrink in proportion, though not below the least share.
AMPLE_MEMORY_BYTES: Final = 768 << 20
AMPLE_VOLUME_BYTES: Final = 1 << 30
AMPLE_JOURNAL_VOLUME_BYTES: Final = 4 << 30  # Putting checkpoints off lengthens the journal.
SHARE_MIN: Final = 1 / 8


def memory_of(entries: Iterable[Entry]) -> int:
    size = 0
    for entry in entries:
        size += entry.size + ENTRY_OVERHEAD_BYTES
    return size


@dataclass(frozen=True, slots=True)
class Limits:
    checkpoint_bytes: int = 16 << 20  # Enough to dwarf a commit's two flushes, and quick to replay.
    shed_bytes: int = 48 << 20  # Freed in memory while a checkpoint is put off. The journal grows by this much.
    held_bytes: int = 56 << 20  # Pending at most while it is put off: three of the largest messages, by default.
    congested_bytes: int = 64 << 20  # Room for one commit under way and a burst behind it.
    block_bytes: int = (256 << 10) - 64  # LMDB needs a run of free pages per value; this fills 256 KiB with headers.
    cache_bytes: int = 16 << 20  # A current block for each of some dozens of backlogs being read.
    garbage_keys: int = 1024  # Looked at per commit, beyond one per record written: a few milliseconds.
    logs_per_call: int = 32  # A timed checkpoint of a busy store waits one call for every so many changed logs.
    page_bytes: int = 4096  # Journal writes never share a page, so a torn one cannot spoil its predecessor.

    def within(self, memory_bytes: int, volume_bytes: int) -> "Limits":
        """For a node that may use that much memory, on a volume of that size."""
        share = max(SHARE_MIN, min(1.0, memory_bytes / AMPLE_MEMORY_BYTES, volume_bytes / AMPLE_VOLUME_BYTES))
        journal_share = min(share, volume_bytes / AMPLE_JOURNAL_VOLUME_BYTES)
        return replace(
            self,
            checkpoint_bytes=int(self.checkpoint_bytes * share),
            shed_bytes=int(self.shed_bytes * journal_share),
            held_bytes=int(self.held_bytes * journal_share),
            congested_bytes=int(self.congested_bytes * share),
            cache_bytes=int(self.cache_bytes * share),
        )
