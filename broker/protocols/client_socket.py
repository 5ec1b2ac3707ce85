"""A connection's socket: gathering what is written, and deciding when to read."""

from asyncio import Event, Transport
from collections.abc import Callable
from typing import Final

from leveret.raft.turn import Turn

WRITE_BUFFER_BYTES: Final = 512 << 10  # Deliveries stop while this much waits for the client.
UNREAD_REPLIES_BYTES_MAX: Final = 4 << 20  # A client that ignores this much else is not read from either.
HELD_BYTES_MAX: Final = 8 << 20  # Of a connection's publishes that are not yet committed.


class ClientSocket:
    def __init__(self, transport: Transport, turn: Turn) -> None:
        self.transport = transport
        self.has_room = True
        self.is_reading = True
        self.sent_bytes = 0
        self._turn = turn
        self._wanting_room: dict[Callable[[], None], None] = {}
        self._drained = Event()
        self._frames: list[bytes] = []
        self._unwritten_bytes = 0
        self._tasks: dict[Callable[[], None], None] = {}
        self._scheduled = False
        self._is_stuck = False
        self._unread_reply_bytes = 0
        self._held_bytes = 0
        self._is_blocked = False
        transport.set_write_buffer_limits(WRITE_BUFFER_BYTES, WRITE_BUFFER_BYTES // 2)

    def send(self, frames: bytes) -> None:
        self._frames.append(frames)
        self._unwritten_bytes += len(frames)
        if not self._scheduled:
            self._schedule()
        if self._is_stuck:
            self._unread_reply_bytes += len(frames)
            self._pace_reading()

    def deliver(self, frames: bytes) -> None:
        """Only from a task given to `soon`, and while there is room."""
        self._frames.append(frames)
        self._unwritten_bytes += len(frames)
        self.has_room = self._unwritten_bytes < WRITE_BUFFER_BYTES

    def soon(self, task: Callable[[], None]) -> None:
        """Runs the task once, just before this turn's write."""
        self._tasks[task] = None
        if not self._scheduled:
            self._schedule()

    def when_room(self, task: Callable[[], None]) -> None:
        """Like `soon`, once there is room again."""
        self._wanting_room[task] = None

    @property
    def is_backed_up(self) -> bool:
        """Counts what this turn has yet to write."""
        return self.transport.get_write_buffer_size() + self._unwritten_bytes > WRITE_BUFFER_BYTES

    async def drained(self) -> None:
        """Waits until the client has read most of what it was sent, or has gone."""
        while not self.transport.is_closing() and self.transport.get_write_buffer_size() > WRITE_BUFFER_BYTES:
            self._drained.clear()
            await self._drained.wait()

    def _schedule(self) -> None:
        self._scheduled = True
        self._turn.output.add(self.flush)

    def flush(self) -> None:
        self._scheduled = True
        while self._tasks:
            tasks, self._tasks = self._tasks, {}
            for task in tasks:
                task()
        frames, self._frames, self._unwritten_bytes, self._scheduled = self._frames, [], 0, False
        if frames and not self.transport.is_closing():
            data = b"".join(frames)
            self.sent_bytes += len(data)
            self.transport.write(data)
        if not self.has_room and not self._is_stuck and not self.transport.is_closing():
            self.unstuck()

    def stuck(self) -> None:
        self._is_stuck, self.has_room = True, False

    def unstuck(self) -> None:
        self._is_stuck, self.has_room, self._unread_reply_bytes = False, True, 0
        self._pace_reading()
        self._drained.set()
        tasks, self._wanting_room = list(self._wanting_room), {}
        for task in tasks[1:] + tasks[:1]:  # The first may take all the room, so each gets to be first.
            self.soon(task)

    def lost(self) -> None:
        self.stuck()
        self._drained.set()

    def hold(self, size: int) -> None:
        """Counts bytes that the connection has made the node keep; a negative size lets them go."""
        self._held_bytes += size
        if self._held_bytes > HELD_BYTES_MAX or not self.is_reading:
            self._pace_reading()

    def block(self, is_blocked: bool) -> None:
        self._is_blocked = is_blocked
        self._pace_reading()

    def _pace_reading(self) -> None:
        is_full = self._held_bytes > HELD_BYTES_MAX or self._unread_reply_bytes > UNREAD_REPLIES_BYTES_MAX
        wanted = not (is_full or self._is_blocked)
        if wanted != self.is_reading and not self.transport.is_closing():
            self.is_reading = wanted
            if wanted:
                self.transport.resume_reading()
            else:
                self.transport.pause_reading()
