"""Many byte strings as one, and back, with no Python-level work for each."""

import struct
from collections.abc import Sequence
from io import BytesIO

Part = bytes | memoryview

_COUNT = struct.Struct("<I")


def pack(parts: Sequence[Part]) -> bytes:
    return b"".join((struct.pack(f"<{len(parts) + 1}I", len(parts), *map(len, parts)), *parts))


def sizes_of(packed: bytes) -> tuple[int, ...]:
    (count,) = _COUNT.unpack_from(packed)
    return struct.unpack_from(f"<{count}I", packed, _COUNT.size)


def unpack(packed: bytes) -> list[bytes]:
    sizes = sizes_of(packed)
    return read_parts(packed, sizes, 0, len(sizes))


def read_parts(packed: bytes, sizes: Sequence[int], start: int, stop: int) -> list[bytes]:
    """`unpack(packed)[start:stop]`, without copying the others."""
    stream = BytesIO(packed)
    stream.seek(_COUNT.size * (len(sizes) + 1) + sum(sizes[:start]))
    return list(map(stream.read, sizes[start:stop]))
