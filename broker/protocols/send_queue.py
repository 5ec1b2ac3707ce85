"""What a client has yet to take, as a part of the node's budget."""

from asyncio import Transport
from collections import deque
from collections.abc import Callable
from typing import Final

from leveret.broker.budget.pool import RECLAIM_SECONDS, Pool, is_hoarding

WRITE_BUFFER_BYTES: Final = 512 << 10  # Deliveries stop while this much waits for the client.
# TLS gets a long write in slices. It would encrypt all of it at once, into buffers that it neither reports nor shrinks.
TLS_SLICE_BYTES: Final = 256 << 10


class SendQueue:
    """A transport keeps all of a write until its last byte has gone, and does not say when that is."""

    def __init__(self, transport: Transport, pool: Pool, evict: Callable[[str], None]) -> None:
        self.written_bytes = 0
        self._transport = transport
        self._pool = pool
        self._evict = evict
        self._has_tls = transport.get_extra_info("sslcontext") is not None
        self._kept: list[tuple[int, int]] = []  # Where each unfinished write ends, and its size.
        self._kept_bytes = 0
        self._slices: deque[memoryview] | None = None
        self._sliced_bytes = 0
        self._stalled_at, self._stalled_seconds = 0, 0.0  # How much the client had taken, and since when.
        transport.set_write_buffer_limits(WRITE_BUFFER_BYTES, WRITE_BUFFER_BYTES // 2)

    @property
    def size(self) -> int:
        return self._transport.get_write_buffer_size() + self._sliced_bytes

    def write(self, data: bytes | memoryview) -> None:
        self.written_bytes += len(data)
        if self._has_tls and (self._slices or len(data) > TLS_SLICE_BYTES):
            view, self._slices = memoryview(data), self._slices or deque()
            self._slices.extend([view[at : at + TLS_SLICE_BYTES] for at in range(0, len(data), TLS_SLICE_BYTES)])
            self._sliced_bytes += len(data)
            self.go_on()
        else:
            self._transport.write(data)
        if self._kept or self.size:
            self._kept.append((self.written_bytes, len(data)))
            self._count(len(data))
            self.recount()

    def go_on(self, to_the_end: bool = False) -> None:
        """Call it when the transport resumes writing, and before closing it."""
        transport = self._transport
        while self._slices and not transport.is_closing():
            if not to_the_end and transport.get_write_buffer_size() > WRITE_BUFFER_BYTES:
                return
            self._sliced_bytes -= len(self._slices[0])
            transport.write(self._slices.popleft())

    def recount(self) -> None:
        if self._kept:
            taken, gone, size = self.written_bytes - self.size, 0, 0
            while gone < len(self._kept) and self._kept[gone][0] <= taken:
                size += self._kept[gone][1]
                gone += 1
            del self._kept[:gone]
            self._count(-size)

    def drop(self) -> None:
        self._kept, self._slices, self._sliced_bytes = [], None, 0
        self._count(-self._kept_bytes)

    def _count(self, size: int) -> None:
        self._pool.add(size)
        self._kept_bytes += size
        if self._kept_bytes:
            self._pool.holders[self] = None
        else:
            self._pool.holders.pop(self, None)

    def reclaim(self, waited_seconds: float) -> None:
        self.recount()
        taken = self.written_bytes - self.size
        self._stalled_seconds = self._stalled_seconds + RECLAIM_SECONDS if taken == self._stalled_at else 0.0
        self._stalled_at = taken
        if self._kept and is_hoarding(self._stalled_seconds, waited_seconds):
            self._evict("it does not read what it was sent, and other clients need the memory")
