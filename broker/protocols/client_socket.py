"""A connection's socket: gathering what is written, and pausing what is read."""

from asyncio import Event, Transport
from collections.abc import Callable
from typing import Final

from leveret.broker.budget.arrivals import READ_BYTES, SHORT_READ_BYTES, Arrivals
from leveret.broker.budget.budget import Budget
from leveret.broker.protocols.send_queue import WRITE_BUFFER_BYTES, SendQueue
from leveret.broker.session.flow import Flow
from leveret.raft.turn import Turn

UNREAD_REPLIES_BYTES_MAX: Final = 4 << 20  # A client that ignores this much else is not read from either.


class ClientSocket(Flow):
    def __init__(self, transport: Transport, turn: Turn, budget: Budget, evict: Callable[[str], None]) -> None:
        """`evict` is told why the connection must end at once."""
        super().__init__(turn, budget)
        self.arrivals = Arrivals(budget.incoming, self._pace_reading, evict)
        self.transport = transport
        self.send_queue = SendQueue(transport, budget.deliveries, evict)
        self._drained = Event()
        self._frames: list[bytes] = []
        self._unwritten_bytes = 0
        self._is_stuck = self._has_ended = False
        self._unread_reply_bytes = 0
        self._deliveries = budget.deliveries

    @property
    def sent_bytes(self) -> int:
        return self.send_queue.written_bytes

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

    def deliver_uncopied(self, data: memoryview) -> None:
        """Like `deliver`, for so many bytes that a write of their own costs less than joining them to the rest."""
        self._write_frames()
        if not self.is_closing and not self._has_ended:
            self.send_queue.write(data)
        self._unwritten_bytes += len(data)
        self.has_room = self.has_room and self._unwritten_bytes < WRITE_BUFFER_BYTES

    @property
    def is_closing(self) -> bool:
        return self.transport.is_closing()

    @property
    def is_backed_up(self) -> bool:
        """Counts what this turn has yet to write."""
        return self.send_queue.size + self._unwritten_bytes > WRITE_BUFFER_BYTES

    async def drained(self) -> None:
        while not self.is_closing and self.send_queue.size > WRITE_BUFFER_BYTES:
            self._drained.clear()
            await self._drained.wait()

    def flush(self) -> None:
        super().flush()
        self._unwritten_bytes = 0
        self._write_frames()
        if not self.has_room and not self._is_stuck and not self.is_closing:
            self.unstuck()

    def _write_frames(self) -> None:
        frames, self._frames = self._frames, []
        if frames and not self.is_closing and not self._has_ended:
            self.send_queue.write(b"".join(frames))

    def end_writing(self) -> None:
        self.flush()
        self.send_queue.go_on(to_the_end=True)
        self._has_ended = True
        if not self.is_closing:
            self.transport.write_eof()

    def close(self) -> None:
        self.flush()
        self.send_queue.go_on(to_the_end=True)
        self.transport.close()

    def stuck(self) -> None:
        self._is_stuck, self.has_room = True, False

    def unstuck(self) -> None:
        self._is_stuck, self._unread_reply_bytes = False, 0
        self.send_queue.go_on()
        self.send_queue.recount()
        if self._is_backed_up_again():
            return
        self._pace_reading()
        self._drained.set()
        self.room_made()

    def _is_backed_up_again(self) -> bool:
        return self._is_stuck

    def lost(self) -> None:
        self.stuck()
        self._drained.set()
        self.send_queue.drop()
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
