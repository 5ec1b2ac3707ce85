"""Keeps a follower from filling the last of its disk with what the others have committed without it."""

from collections.abc import Callable, Sequence
from typing import Final

from leveret.raft.message import Message
from leveret.raft.parts import total_size

BULK_BYTES_MIN = 64 << 10  # Less is always taken: acks and purges are what makes room.
PAUSE_SECONDS: Final = 2.0  # Each attempt costs the leader a window of reading.


class CatchUpGate:
    """What it turns away is answered as if the replica were absent, so the leader stops, and probes again later."""

    def __init__(self, now: Callable[[], float]) -> None:
        self.has_room = True  # Whoever watches the disk says so.
        self._now = now
        self._paused_until: dict[tuple[str, int], float] = {}  # By leader and group.

    def admits(self, leader: str, message: Message, parts: Sequence[bytes]) -> bool:
        if self.has_room and not self._paused_until:
            return True
        kind, key = message.kind, (leader, message.group)
        if kind not in (Message.APPEND, Message.SNAPSHOT_ENTRIES, Message.SNAPSHOT):
            return True
        if key in self._paused_until:
            # Only a probe ends the pause: the rest of a transfer would install a snapshot that lacks entries.
            if kind != Message.APPEND or not message.flag or self._now() < self._paused_until[key]:
                return False
            del self._paused_until[key]
        if self.has_room or not _is_bulk_catch_up(message, parts):
            return True
        self._paused_until[key] = self._now() + PAUSE_SECONDS
        return False


def _is_bulk_catch_up(message: Message, parts: Sequence[bytes]) -> bool:
    is_bulk = total_size(parts) >= BULK_BYTES_MIN
    if message.kind == Message.SNAPSHOT_ENTRIES:
        return is_bulk or not message.flag
    return message.kind == Message.APPEND and is_bulk and message.index < message.commit
