"""A queue's part in backups: the states that it holds still for them, and how far each has been restored into it."""

from collections.abc import Iterable, Iterator
from typing import Final

from leveret.broker.queues.stored import NEVER
from leveret.broker.schema.backup_pb2 import HoldState, RestoreProgress
from leveret.broker.schema.queue_state_pb2 import QueueState
from leveret.raft.ranges import IndexRange, merged

HOLDS_MAX: Final = 4  # Each is a copy of the state, in every snapshot.
RESTORES_MAX: Final = 16  # The one that went on longest ago is forgotten.


class Backups:
    """Everything lapses, so a backup whose node dies leaves nothing behind."""

    __slots__ = ("deadline_ms", "holds", "is_pausing", "pinned_bytes", "restored")

    def __init__(self, state: QueueState) -> None:
        # Copied, since any part of a parsed message keeps the whole of it in memory.
        self.holds = {saved.backup: HoldState.FromString(saved.SerializeToString()) for saved in state.holds}
        self.restored = {saved.backup: saved.sections for saved in state.restored}
        self.deadline_ms = NEVER
        self.is_pausing = False
        self.pinned_bytes = 0
        self._review()

    def _review(self) -> None:
        self.holds = {backup: hold for backup, hold in self.holds.items() if hold.paused_until_ms or hold.state}
        ends = [end for hold in self.holds.values() for end in (hold.paused_until_ms, hold.held_until_ms) if end]
        self.deadline_ms = min(ends, default=NEVER)
        self.is_pausing = any(hold.paused_until_ms for hold in self.holds.values())
        self.pinned_bytes = sum([hold.pinned_bytes for hold in self.holds.values()])

    def has_room_for(self, backup: int) -> bool:
        return backup in self.holds or len(self.holds) < HOLDS_MAX

    def pause(self, backup: int, until_ms: int) -> None:
        self.holds.setdefault(backup, HoldState(backup=backup)).paused_until_ms = until_ms
        self._review()

    def hold(self, backup: int, until_ms: int, state: bytes, pinned: Iterable[IndexRange], size: int) -> None:
        hold, ranges = self.holds[backup], merged(pinned)
        hold.held_until_ms, hold.state, hold.pinned_bytes = until_ms, state, size + len(state)
        hold.firsts[:], hold.lasts[:] = [first for first, _ in ranges], [last for _, last in ranges]
        self._review()

    def renew(self, backup: int, until_ms: int) -> None:
        if hold := self.holds.get(backup):
            hold.paused_until_ms, hold.held_until_ms = 0, until_ms
            self._review()

    def release(self, backup: int) -> None:
        self.holds.pop(backup, None)
        self._review()

    def lapse(self, now_ms: int) -> None:
        for backup, hold in list(self.holds.items()):
            if hold.paused_until_ms <= now_ms:
                hold.paused_until_ms = 0
            if 0 < hold.held_until_ms <= now_ms:
                del self.holds[backup]
        self._review()

    def note_restored(self, backup: int, sections: int) -> None:
        self.restored.pop(backup, None)
        self.restored[backup] = sections
        if len(self.restored) > RESTORES_MAX:
            del self.restored[next(iter(self.restored))]

    def pinned(self) -> Iterator[IndexRange]:
        for hold in self.holds.values():
            yield from zip(hold.firsts, hold.lasts, strict=True)

    def save(self, state: QueueState) -> None:
        state.holds.extend(self.holds.values())
        state.restored.extend([RestoreProgress(backup=key, sections=count) for key, count in self.restored.items()])
