"""Entries in messages."""

from typing import Final

from leveret.raft.entry import Entry
from leveret.raft.message import Message

WANTS_SNAPSHOT: Final = 2  # The hint of a damaged voter whose log has grown long.


def split_entries(entries: list[Entry]) -> tuple[list[int], list[bytes]]:
    """As a message's `entries` field and its parts."""
    fields: list[int] = []
    for entry in entries:
        fields.append(entry.term)
        fields.append(entry.time_ms)
        fields.append(entry.kind)
    return fields, [entry.data for entry in entries]


def entries_in(message: Message, parts: list[bytes]) -> list[Entry]:
    fields = message.entries or []
    return [Entry(fields[3 * at], fields[3 * at + 1], fields[3 * at + 2], parts[at]) for at in range(len(parts))]
