"""Many byte strings as one, and back: their number, their sizes, and then the strings."""

from collections.abc import Sequence
from typing import Final

from librt.strings import BytesWriter, read_u32_le, read_u64_le, write_u32_le, write_u64_le

Part = bytes | memoryview

NUMBER_BYTES: Final = 4
WIDE_NUMBER_BYTES: Final = 8
COMPACT: Final = 0  # No protobuf begins with this byte, so it marks what stands in for one from feature level 2.


def pack(parts: Sequence[Part], tail_count: int = 0) -> bytes:
    """Leaves out the last `tail_count` strings, though not their sizes. Joined, those are the tail of a `Packed`."""
    head = BytesWriter()
    write_u32_le(head, len(parts))
    for part in parts:
        write_u32_le(head, len(part))
    pieces: list[Part] = [head.getvalue()]
    pieces.extend(parts[:-tail_count] if tail_count else parts)
    return b"".join(pieces)


def pack_pair(first: bytes, pieces: list[bytes]) -> bytes:
    """Two parts, of which the second is in pieces."""
    head = BytesWriter()
    for number in (2, len(first), sum([len(piece) for piece in pieces])):
        write_u32_le(head, number)
    return b"".join([head.getvalue(), first, *pieces])


def is_pair(data: bytes) -> bool:
    return read_u32_le(data, 0) == 2


class Packed:
    """Reads only the parts that are asked for, and fastest if that is in order."""

    __slots__ = ("_at", "_place", "_tail", "data", "sizes")

    def __init__(self, data: bytes, tail: bytes = b"") -> None:
        count: int = read_u32_le(data, 0)
        self.data = data
        self._tail = tail
        self.sizes: list[int] = [read_u32_le(data, NUMBER_BYTES * place) for place in range(1, count + 1)]
        self._place, self._at = 0, NUMBER_BYTES * (count + 1)  # A part, and the byte at which it starts.

    def part(self, place: int) -> bytes:
        at, size = self._start_of(place), self.sizes[place]
        if at < len(self.data):
            return self.data[at : at + size]
        at -= len(self.data)
        return self._tail if size == len(self._tail) else self._tail[at : at + size]

    def parts(self, start: int, stop: int) -> list[bytes]:
        return [self.part(place) for place in range(start, stop)]

    def view(self, place: int) -> memoryview:
        """Copies nothing, and so keeps all the parts in memory. Not for one with a tail."""
        at = self._start_of(place)
        return memoryview(self.data)[at : at + self.sizes[place]]

    def with_first_part(self, part: bytes) -> bytes:
        """All in one piece, with another first part. The others are not taken apart."""
        view, first_at = memoryview(self.data), NUMBER_BYTES * (len(self.sizes) + 1)
        pieces: list[Part] = [view[:NUMBER_BYTES], len(part).to_bytes(NUMBER_BYTES, "little")]
        pieces += [view[2 * NUMBER_BYTES : first_at], part, view[first_at + self.sizes[0] :], self._tail]
        return b"".join(pieces)

    def _start_of(self, place: int) -> int:
        while self._place < place:
            self._at += self.sizes[self._place]
            self._place += 1
        while self._place > place:
            self._place -= 1
            self._at -= self.sizes[self._place]
        return self._at


def total_size(parts: Sequence[bytes]) -> int:
    size = 0
    for part in parts:
        size += len(part)
    return size


def pack_numbers(lead: bytes, numbers: list[int]) -> bytes:
    """`lead`, and then each in eight bytes. That is several times quicker to make and to read than a protobuf."""
    writer = BytesWriter()
    writer.write(lead)
    for number in numbers:
        write_u64_le(writer, number)
    return writer.getvalue()


def wide_number(data: bytes, start: int, place: int) -> int:
    """Of those from `pack_numbers`, whose lead ends at `start`."""
    return read_u64_le(data, start + WIDE_NUMBER_BYTES * place)


def wide_numbers(data: bytes, start: int, first: int) -> list[int]:
    """All from that place on."""
    return [read_u64_le(data, at) for at in range(start + WIDE_NUMBER_BYTES * first, len(data), WIDE_NUMBER_BYTES)]
