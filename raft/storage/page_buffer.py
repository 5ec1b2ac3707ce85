"""Page-aligned memory, which a disk can write from directly."""

import mmap
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Final

FIRST_SIZE_BYTES: Final = 256 << 10
HUGE_PAGE_BYTES: Final = 2 << 20


class PageBuffer:
    """Grows to the largest write, and is reused, since fresh pages cost more than the copy into them."""

    def __init__(self) -> None:
        self._allocate(FIRST_SIZE_BYTES)

    @property
    def has_grown(self) -> bool:
        return len(self._memory) > FIRST_SIZE_BYTES

    def join(self, parts: Sequence[bytes]) -> memoryview:
        """Valid until the next call."""
        size = sum(map(len, parts))
        if size > len(self._memory):
            self._allocate(size + -size % HUGE_PAGE_BYTES)
        memory = self._memory
        memory.seek(0)
        for part in parts:
            memory.write(part)
        return memoryview(memory)[:size]

    def shrink(self) -> None:
        self._allocate(FIRST_SIZE_BYTES)

    def _allocate(self, size: int) -> None:
        self._memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        if sys.platform == "linux":  # The disk then gets a few long frames, and not one for each page.
            with suppress(OSError):  # The kernel may be built without them.
                self._memory.madvise(mmap.MADV_HUGEPAGE)
