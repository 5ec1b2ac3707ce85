"""Page-aligned memory, which a disk can write from directly."""

import mmap
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Final

FIRST_SIZE_BYTES: Final = 256 << 10
HUGE_PAGE_BYTES: Final = 2 << 20
BUFFER_BYTES_MAX: Final = 8 << 20  # A longer write goes in parts. Each takes a flush, which is short beside it.


class PageBuffer:
    """Grows with the writes, and is reused, since fresh pages cost more than the copy into them."""

    def __init__(self) -> None:
        self._allocate(FIRST_SIZE_BYTES)

    @property
    def has_grown(self) -> bool:
        return len(self._memory) > FIRST_SIZE_BYTES

    def fill(self, parts: Sequence[bytes]) -> Iterator[memoryview]:
        """The parts, joined, a bufferful at a time. Each is valid until the next."""
        size = min(sum(map(len, parts)), BUFFER_BYTES_MAX)
        if size > len(self._memory):
            self._allocate(size + -size % HUGE_PAGE_BYTES)
        memory, room = self._memory, size
        memory.seek(0)
        part: bytes | memoryview
        for part in parts:
            while len(part) > room:
                memory.write(memoryview(part)[:room])
                yield memoryview(memory)[:size]
                memory.seek(0)
                part, room = memoryview(part)[room:], size
            room -= memory.write(part)
        yield memoryview(memory)[: size - room]

    def join(self, parts: Sequence[bytes]) -> memoryview:
        """For no more than the first size."""
        memory = self._memory
        memory.seek(0)
        return memoryview(memory)[: memory.write(b"".join(parts))]

    def shrink(self) -> None:
        self._allocate(FIRST_SIZE_BYTES)

    def _allocate(self, size: int) -> None:
        self._memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        if sys.platform == "linux":  # The disk then gets a few long frames, and not one for each page.
            with suppress(OSError):  # The kernel may be built without them.
                self._memory.madvise(mmap.MADV_HUGEPAGE)
