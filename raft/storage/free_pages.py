"""Gives the free pages of an LMDB file back to the file system, in place. LMDB has no call that lists them."""

import os
import time
from array import array
from bisect import bisect_right
from collections.abc import Iterator
from pathlib import Path
from struct import Struct
from typing import Final

from leveret.raft.storage.files import punch_hole

# The layout of LMDB 0.9 on a 64-bit, little-endian machine. Any other fails the check of the magic number.
META: Final = Struct("<16xII16xI36xQ56xQ")  # Magic, version, page size, root of the free list, transaction.
MAGIC_AND_VERSION: Final = (0xBEEFC0DE, 1)
PAGE: Final = Struct("<Q2xHH2x")  # Its own number, flags, and where the offsets of its nodes end.
NODE: Final = Struct("<IHH")  # Bytes of data or the low bits of a child's number, flags or the high bits, bytes of key.
NUMBER: Final = Struct("<Q")
NO_PAGE: Final = (1 << 64) - 1
BRANCH: Final = 1
DATA_ELSEWHERE: Final = 1

RUN_PAGES_MIN: Final = 16  # Shorter runs are not worth a call, and rot cannot make up one this long.


def punch_free_pages(path: Path, seconds: float) -> bool:
    """No write may be under way, nor a read that began before the last. False if time ran out first."""
    deadline = time.monotonic() + seconds
    with path.open("r+b", buffering=0) as file:
        descriptor = file.fileno()
        for start, size in _free_extents(descriptor):
            if _has_data(descriptor, start, size):
                punch_hole(descriptor, start, size)
                if time.monotonic() > deadline:
                    return False
    return True


def _has_data(descriptor: int, start: int, size: int) -> bool:
    try:
        return os.lseek(descriptor, start, os.SEEK_DATA) < start + size
    except OSError:  # Only a hole follows.
        return False


def _free_extents(descriptor: int) -> Iterator[tuple[int, int]]:
    first = META.unpack(os.pread(descriptor, META.size, 0))
    if first[:2] != MAGIC_AND_VERSION:
        return
    second = META.unpack(os.pread(descriptor, META.size, first[2]))
    _, _, page_bytes, root, newest = max(first, second, key=lambda meta: meta[-1])
    for transaction, pages in _lists(descriptor, page_bytes, root) if root != NO_PAGE else ():
        if transaction < newest:  # What the newest one freed is still part of the state that LMDB can fall back to.
            for lowest, count in _runs(pages):
                yield lowest * page_bytes, count * page_bytes


def _lists(descriptor: int, page_bytes: int, number: int) -> Iterator[tuple[int, "array[int]"]]:
    """Each transaction in the tree below that page, and the pages that it freed, in descending order."""
    page = os.pread(descriptor, page_bytes, number * page_bytes)
    own_number, page_flags, offsets_end = PAGE.unpack_from(page)
    if own_number != number:
        return
    for at in array("H", page[PAGE.size : offsets_end]):
        size, flags, key_bytes = NODE.unpack_from(page, at)
        if page_flags & BRANCH:
            yield from _lists(descriptor, page_bytes, size | flags << 32)
            continue
        data = page[at + NODE.size + key_bytes :]
        if flags & DATA_ELSEWHERE:
            data = os.pread(descriptor, size, NUMBER.unpack_from(data)[0] * page_bytes + PAGE.size)
        numbers = array("Q", data[:size])
        yield NUMBER.unpack_from(page, at + NODE.size)[0], numbers[1 : 1 + numbers[0]]


def _runs(pages: "array[int]") -> Iterator[tuple[int, int]]:
    def level(place: int) -> int:
        return -pages[place] - place  # The same all along a run, and higher in each later one.

    start = 0
    while start < len(pages):
        end = bisect_right(range(len(pages)), level(start), start + 1, key=level)
        if end - start >= RUN_PAGES_MIN and level(end - 1) == level(start):
            yield pages[end - 1], end - start
        start = end
