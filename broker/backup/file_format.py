"""A backup file: a signature, and then frames that each carry their own place and checksums.

The frames are the manifest, the definitions, each listed queue's sections and its end, and the end of the file.
"""

import struct
from collections.abc import Callable
from enum import IntEnum
from typing import Final, NamedTuple

from xxhash import xxh3_64_intdigest, xxh32_intdigest

MAGIC: Final = b"LEVERET BACKUP\r\n\x1a\n"  # A copy that translates line ends or encodings spoils it.
VERSION: Final = 1
SIGNATURE: Final = MAGIC + VERSION.to_bytes(2, "little")
PAYLOAD_BYTES_MAX: Final = 1 << 30

_FIELDS: Final = struct.Struct("<BIQQQIIQ")
_CHECK_BYTES: Final = 4
HEAD_BYTES: Final = _FIELDS.size + _CHECK_BYTES


class FormatError(Exception):
    """Its message completes "the backup ..."."""


class CutShortError(FormatError):
    pass


class Kind(IntEnum):
    MANIFEST = 1  # JSON, as are the definitions.
    DEFINITIONS = 2
    SECTION = 3  # Some of a queue's messages, as an entry of its log with a `Restored` header.
    QUEUE_END = 4  # Empty, or why the rest of the queue is missing.
    END = 5
    FAILURE = 6  # In place of the rest: why the node could not go on.


class Position(NamedTuple):
    """Of a frame among the queues, and where the node would go on reading after it."""

    queue: int = 0  # Its place in the manifest.
    section: int = 0
    cursor: tuple[int, int] = (0, 0)


class Head(NamedTuple):
    kind: int
    position: Position
    messages: int
    size: int
    checksum: int

    @property
    def following(self) -> Position:
        queue, section, cursor = self.position
        return Position(queue, section + 1, cursor) if self.kind == Kind.SECTION else Position(queue + 1)


def head_for(kind: Kind, payload: bytes, backup_id: int, position: Position, messages: int = 0) -> bytes:
    """The id enters each checksum, so that a part of another backup does not pass. The manifest's is zero."""
    queue, section, cursor = position
    fields = _FIELDS.pack(kind, queue, section, *cursor, messages, len(payload), xxh3_64_intdigest(payload, backup_id))
    return fields + xxh32_intdigest(fields).to_bytes(_CHECK_BYTES, "little")


def parse_head(data: bytes) -> Head:
    fields = data[:-_CHECK_BYTES]
    if xxh32_intdigest(fields) != int.from_bytes(data[-_CHECK_BYTES:], "little"):
        raise FormatError("is damaged")
    kind, queue, section, index, offset, messages, size, checksum = _FIELDS.unpack(fields)
    if size > PAYLOAD_BYTES_MAX:
        raise FormatError("is damaged")
    return Head(kind, Position(queue, section, (index, offset)), messages, size, checksum)


def check_payload(head: Head, payload: bytes, backup_id: int) -> None:
    if xxh3_64_intdigest(payload, backup_id) != head.checksum:
        raise FormatError("is damaged")


def check_signature(data: bytes) -> None:
    if data == SIGNATURE:
        return
    if SIGNATURE.startswith(data):
        raise CutShortError("is cut short" if data else "is empty")
    if data.startswith(MAGIC):
        raise FormatError(f"has version {int.from_bytes(data[len(MAGIC) :], 'little')}, and needs a newer Leveret")
    if MAGIC[:7] in data.replace(b"\0", b""):
        raise FormatError("was changed by a program that took it for text, such as a redirection in PowerShell")
    if data.startswith((b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh", b"PK")):
        raise FormatError("is compressed: unpack it, or pipe it in and give - for the file")
    hint = " (`leveret definitions import` takes JSON)" * data.lstrip(b"\xef\xbb\xbf \r\n").startswith(b"{")
    raise FormatError(f"was not made by `leveret backup`{hint}")


class Frame(NamedTuple):
    head: Head
    head_bytes: bytes
    payload: bytes


def read_frame(read: Callable[[int], bytes], backup_id: int) -> Frame:
    """`read` gives less than it is asked for only at the end."""
    head_bytes = read(HEAD_BYTES)
    if len(head_bytes) < HEAD_BYTES:
        raise CutShortError("is cut short")
    head = parse_head(head_bytes)
    payload = read(head.size) if head.size else b""
    if len(payload) < head.size:
        raise CutShortError("is cut short")
    check_payload(head, payload, backup_id)
    return Frame(head, head_bytes, payload)


def check_follows(head: Head, expected: Position, queue_count: int) -> None:
    kinds = (Kind.END,) if expected.queue == queue_count else (Kind.SECTION, Kind.QUEUE_END)
    if head.kind not in kinds or head.position[:2] != expected[:2]:
        raise FormatError("is damaged: a part is missing, or out of place")
