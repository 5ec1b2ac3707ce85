"""A connection's socket: gathering what is written, and pausing what is read."""

from asyncio import Event, Transport
from typing import Final

from leveret.broker.session.flow import Flow
from leveret.raft.turn import Turn

WRITE_BUFFER_BYTES: Final = 512 << 10  # Deliveries stop while this much waits for the client.
UNREAD_REPLIES_BYTES_MAX: Final = 4 << 20  # A client that ignores this much else is not read from either.


class ClientSocket(Flow):
    def __init__(self, transport: Transport, turn: Turn) -> None:
        super().__init__(turn)
        self.transport = transport
        self.sent_bytes = 0
        self._drained = Event()
        self._frames: list[bytes] = []
        self._unwritten_bytes = 0
        self._is_stuck = False
        self._unread_reply_bytes = 0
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

    @property
    def is_closing(self) -> bool:
        return self.transport.is_closing()

    @property
    def is_backed_up(self) -> bool:
        """Counts what this turn has yet to write."""
        return self.transport.get_write_buffer_size() + self._unwritten_bytes > WRITE_BUFFER_BYTES

    async def drained(self) -> None:
        while not self.is_closing and self.transport.get_write_buffer_size() > WRITE_BUFFER_BYTES:
            self._drained.clear()
            await self._drained.wait()

    def flush(self) -> None:
        super().flush()
        frames, self._frames, self._unwritten_bytes = self._frames, [], 0
        if frames and not self.is_closing:
            data = b"".join(frames)
            self.sent_bytes += len(data)
            self.transport.write(data)
        if not self.has_room and not self._is_stuck and not self.is_closing:
            self.unstuck()

    def stuck(self) -> None:
        self._is_stuck, self.has_room = True, False

    def unstuck(self) -> None:
        self._is_stuck, self._unread_reply_bytes = False, 0
        self._pace_reading()
        self._drained.set()
        self.room_made()

    def lost(self) -> None:
        self.stuck()
        self._drained.set()

    def _pace_reading(self) -> None:
        wanted = self._wants_to_read() and self._unread_reply_bytes <= UNREAD_REPLIES_BYTES_MAX
        if wanted != self.is_reading and not self.is_closing:
            self.is_reading = wanted
            if wanted:
                self.transport.resume_reading()
            else:
                self.transport.pause_reading()
