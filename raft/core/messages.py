"""Entries in messages."""

from collections.abc import Sequence
from typing import Final

from leveret.raft.entry import Entry
from leveret.raft.schema import raft_pb2 as pb

WANTS_SNAPSHOT: Final = 2  # The hint of a damaged voter whose log has grown long.


def split_entries(entries: Sequence[Entry]) -> tuple[list[int], list[bytes]]:
    """As a message's `entries` field and its parts."""
    fields: list[int] = []
    for entry in entries:
        fields += entry[:3]
    return fields, [entry.data for entry in entries]


def entries_in(message: pb.Message, parts: Sequence[bytes]) -> list[Entry]:
    fields = iter(message.entries[:])
    return list(map(Entry, fields, fields, fields, parts))
