"""Entries in messages."""

from typing import Final

from leveret.raft.entry import HAS_TAIL, Entry
from leveret.raft.message import Message

WANTS_SNAPSHOT: Final = 2  # The hint of a damaged voter whose log has grown long.


def split_entries(entries: list[Entry]) -> tuple[list[int], list[bytes]]:
    """As a message's `entries` field and its parts."""
    fields: list[int] = []
    parts: list[bytes] = []
    for entry in entries:
        fields.append(entry.term)
        fields.append(entry.time_ms)
        fields.append(entry.kind + HAS_TAIL if entry.tail else entry.kind)
        parts.append(entry.head)
        if entry.tail:
            parts.append(entry.tail)
    return fields, parts


def entries_in(message: Message, parts: list[bytes]) -> list[Entry]:
    fields, place, entries = message.entries or [], 0, []
    for at in range(0, len(fields), 3):
        kind = fields[at + 2]
        tail = parts[place + 1] if kind >= HAS_TAIL else b""
        entries.append(Entry(fields[at], fields[at + 1], kind % HAS_TAIL, parts[place], tail))
        place += 2 if tail else 1
    return entries
