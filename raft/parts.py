"""Many byte strings as one, and back: their number, their sizes, and then the strings."""

from collections.abc import Sequence
from typing import Final

from librt.strings import BytesWriter, read_u32_le, write_u32_le

Part = bytes | memoryview

NUMBER_BYTES: Final = 4


def pack(parts: Sequence[Part]) -> bytes:
    head = BytesWriter()
    write_u32_le(head, len(parts))
    for part in parts:
        write_u32_le(head, len(part))
    return b"".join([head.getvalue(), *parts])


def sizes_of(packed: bytes) -> list[int]:
    count: int = read_u32_le(packed, 0)
    return [read_u32_le(packed, NUMBER_BYTES * place) for place in range(1, count + 1)]


def unpack(packed: bytes) -> list[bytes]:
    sizes = sizes_of(packed)
    return read_parts(packed, NUMBER_BYTES * (len(sizes) + 1), sizes)


def read_parts(packed: bytes, at: int, sizes: list[int]) -> list[bytes]:
    """The neighbours of these sizes, of which the first starts at that byte."""
    parts = []
    for size in sizes:
        end = at + size
        parts.append(packed[at:end])
        at = end
    return parts


def total_size(parts: Sequence[bytes]) -> int:
    size = 0
    for part in parts:
        size += len(part)
    return size
