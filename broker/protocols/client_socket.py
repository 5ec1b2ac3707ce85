"""A connection's socket: gathering what is written, and pausing what is read."""

from asyncio import Event, Transport
from collections.abc import Callable
from typing import Final

from leveret.broker.budget.arrivals import READ_BYTES, SHORT_READ_BYTES, Arrivals
from leveret.broker.budget.budget import Budget
from leveret.broker.budget.pool import RECLAIM_SECONDS, is_hoarding
from leveret.broker.session.flow import Flow
from leveret.raft.turn import Turn

WRITE_BUFFER_BYTES: Final = 512 << 10  # Deliveries stop while this much waits for the client.
UNREAD_REPLIES_BYTES_MAX: Final = 4 << 20  # A client that ignores this much else is not read from either.


class ClientSocket(Flow):
    def __init__(self, transport: Transport, turn: Turn, budget: Budget, evict: Callable[[str], None]) -> None:
        """`evict` is told why the connection must end at once."""
        super().__init__(turn, budget)
        self.arrivals = Arrivals(budget.incoming, self._pace_reading, evict)
        self.transport = transport
        self.sent_bytes = 0
        self._drained = Event()
        self._frames: list[bytes] = []
        self._unwritten_bytes = 0
        self._is_stuck = self._has_ended = False
        self._unread_reply_bytes = 0
        self._evict = evict
        self._deliveries = budget.deliveries
        self._buffered_bytes = 0  # What the transport keeps, as the budget counts it.
        self._stalled_at, self._stalled_seconds = 0, 0.0  # How much the client had taken, and since when.
        transport.set_write_buffer_limits(WRITE_BUFFER_BYTES, WRITE_BUFFER_BYTES // 2)

    @property
    def read_bytes(self) -> int:
        """How much to read next."""
        return SHORT_READ_BYTES if self._pool.is_short and self.arrivals.granted < READ_BYTES else READ_BYTES

    @property
    def is_overdrawn(self) -> bool:
        """Whether the client is behind while the node is short of memory for deliveries."""
        return self._is_stuck and self._deliveries.used >= self._deliveries.limit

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
        if frames and not self.is_closing and not self._has_ended:
            data = b"".join(frames)
            self.sent_bytes += len(data)
            self.transport.write(data)
            self.count_buffer(len(data))
        if not self.has_room and not self._is_stuck and not self.is_closing:
            self.unstuck()

    def count_buffer(self, written_bytes: int = 0) -> None:
        """The transport keeps all of a write until its last byte has gone, and does not say when that is."""
        left = self.transport.get_write_buffer_size()
        if left or self._buffered_bytes:
            self._set_buffered(max(left, written_bytes, self._buffered_bytes) if left else 0)

    def _set_buffered(self, size: int) -> None:
        self._deliveries.add(size - self._buffered_bytes)
        self._buffered_bytes = size
        if size:
            self._deliveries.holders[self] = None
        else:
            self._deliveries.holders.pop(self, None)

    def reclaim(self, waited_seconds: float) -> None:
        self.count_buffer()
        taken = self.sent_bytes - self.transport.get_write_buffer_size()
        self._stalled_seconds = self._stalled_seconds + RECLAIM_SECONDS if taken == self._stalled_at else 0.0
        self._stalled_at = taken
        if self._buffered_bytes and is_hoarding(self._stalled_seconds, waited_seconds):
            self._evict("it does not read what it was sent, and other clients need the memory")

    def end_writing(self) -> None:
        self.flush()
        self._has_ended = True
        if not self.is_closing:
            self.transport.write_eof()

    def stuck(self) -> None:
        self._is_stuck, self.has_room = True, False

    def unstuck(self) -> None:
        self._is_stuck, self._unread_reply_bytes = False, 0
        if self._buffered_bytes:
            self._set_buffered(self.transport.get_write_buffer_size())
        self._pace_reading()
        self._drained.set()
        self.room_made()

    def lost(self) -> None:
        self.stuck()
        self._drained.set()
        self._set_buffered(0)
        self.arrivals.update(0, 0)

    def _pace_reading(self) -> None:
        ignores_replies = self._unread_reply_bytes > UNREAD_REPLIES_BYTES_MAX >> (6 if self.is_overdrawn else 0)
        wanted = not (ignores_replies or self.arrivals.is_waiting) and self._wants_to_read()
        if wanted != self.is_reading and not self.is_closing:
            self.is_reading = self.arrivals.is_read = wanted
            if wanted:
                self.transport.resume_reading()
            else:
                self.transport.pause_reading()
