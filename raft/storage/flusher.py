"""Writes the journal: on the loop while the disk answers sooner than a thread would, and otherwise on a thread."""

from asyncio import AbstractEventLoop
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Final

from leveret.raft.histogram import Histogram
from leveret.raft.parts import total_size
from leveret.raft.storage import page_buffer
from leveret.raft.storage.disk import Done, JournalWrite, Seal
from leveret.raft.storage.journal_file import FIRST_SIZE_BYTES, JournalFile
from leveret.raft.storage.page_buffer import PageBuffer
from leveret.raft.storage.reserve import is_full
from leveret.raft.storage.worker import Worker, call_on_loop

SEAL_AFTER_SECONDS: Final = 0.02  # Longer than a client's round trip, so that its next write seldom waits for a seal.
FLUSH_BUCKETS_SECONDS: Final = [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0]
QUICK_SECONDS = 0.00025  # About what the way to a thread and back takes.
# A flush also seems slow if it ends while the core is taken, and a thread would wait for that too. So the disk counts
# as slow only after so many in a row.
SLOW_FLUSHES_MAX: Final = 8
STALL_SECONDS = 0.001
STALL_PENALTY: Final = 10  # After a stall of the loop, the thread takes over for so many times as long.


class Flusher:
    def __init__(
        self,
        files: list[JournalFile],
        loop: AbstractEventLoop,
        with_room: Callable[[Done], None],
        deliver: Callable[[Done], None],
        on_error: Callable[[BaseException], None],
    ) -> None:
        """`with_room` runs a write on the thread, however long a full disk takes. `deliver` runs on the loop."""
        self.times = Histogram(FLUSH_BUCKETS_SECONDS)
        self.worker = Worker("journal", on_error)
        self._files = files
        self._loop = loop
        self._with_room = with_room
        self._deliver = deliver
        self._buffer = PageBuffer()
        self._slow_flushes = SLOW_FLUSHES_MAX  # Since the last quick one.
        self._penalty_ends = 0.0
        self._seal: Seal | None = None
        self._written_at = 0.0
        self._has_timer = False

    def write(self, write: JournalWrite, seal: Seal | None, done: Done, may_block: bool) -> bool:
        started = self._written_at = perf_counter()
        self._seal = seal
        if not self._has_timer:
            self._seal_in(SEAL_AFTER_SECONDS)
        is_quick = self._slow_flushes < SLOW_FLUSHES_MAX and started >= self._penalty_ends
        if not (may_block and is_quick and self.worker.is_idle and self._write_on_loop(write)):
            self.worker.submit(partial(self._flush_on_thread, write, done))
            return False
        seconds = self._note_flush(started)
        if seconds > STALL_SECONDS:
            self._penalty_ends = started + STALL_PENALTY * seconds
        return True

    def trim(self, file: int) -> None:
        if self._files[file].size > FIRST_SIZE_BYTES:
            self.worker.submit(self._files[file].trim)
        if self._buffer.has_grown:
            self.worker.submit(self._buffer.shrink)

    def stop(self) -> None:
        self._seal = None
        self.worker.stop()

    def _write_on_loop(self, write: JournalWrite) -> bool:
        """False leaves it to the thread, which does nothing more once a write has failed."""
        file, size = self._files[write.file], total_size(write.parts)
        if size > page_buffer.FIRST_SIZE_BYTES or write.offset + size > file.size:
            return False
        try:
            file.write(write.offset, self._buffer.join(write.parts))
        except OSError as error:
            if not is_full(error):
                self.worker.fail(error)
            return False
        return True

    def _flush_on_thread(self, write: JournalWrite, done: Done) -> None:
        started = perf_counter()
        self._write_on_thread(write)
        self._note_flush(started)
        self._written_at = perf_counter()
        call_on_loop(self._loop, self._deliver, done)

    def _write_on_thread(self, write: JournalWrite) -> None:
        file, offset = self._files[write.file], write.offset
        for data in self._buffer.fill(write.parts):
            self._with_room(partial(file.write, offset, data))
            offset += len(data)

    def _note_flush(self, started: float) -> float:
        seconds = perf_counter() - started
        self.times.add(seconds)
        self._slow_flushes = 0 if seconds <= QUICK_SECONDS else self._slow_flushes + 1
        return seconds

    def _seal_in(self, seconds: float) -> None:
        self._has_timer = self._seal is not None
        if self._has_timer:
            self._loop.call_later(seconds, self._seal_if_quiet)

    def _seal_if_quiet(self) -> None:
        quiet_seconds = perf_counter() - self._written_at if self.worker.is_idle else 0.0
        if self._seal and quiet_seconds >= SEAL_AFTER_SECONDS:
            self.worker.submit(partial(self._write_on_thread, self._seal()))
            self._seal = None
        self._seal_in(max(SEAL_AFTER_SECONDS - quiet_seconds, SEAL_AFTER_SECONDS / 10))
