"""The real disk: one thread flushes the journal, one commits to LMDB, and one reads ahead."""

import logging
import os
import time
from asyncio import AbstractEventLoop
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from threading import Event
from typing import Final, TypeVar

from leveret.raft.storage.database import Database
from leveret.raft.storage.disk import Done, FileContent, JournalWrite, Reader, Record, Seal
from leveret.raft.storage.files import make_folder
from leveret.raft.storage.flusher import Flusher
from leveret.raft.storage.journal_file import JournalFile
from leveret.raft.storage.reserve import STEP_BYTES, Reserve, is_full
from leveret.raft.storage.worker import Worker, call_on_loop

logger = logging.getLogger(__name__)

T = TypeVar("T")

FULL_RETRY_SECONDS: Final = 0.25
GIVE_BACK_BYTES_MIN: Final = 4 << 20  # Commits leave about this much free in any case.

# The binding gives up the GIL in every call, and beside a busy loop may take milliseconds to get it back. So the loop
# stands aside while a commit with many small records makes those calls, which then take microseconds each.
SMALL_RECORD_BYTES: Final = 32 << 10
CONTENDED_CALLS_MAX: Final = 32
STAND_ASIDE_SECONDS_MAX: Final = 0.02


@dataclass(frozen=True)
class Compaction:
    """When the database gives its free pages back: by a compact copy if that is quick, or else as holes."""

    free_bytes_min: int = 192 << 20  # Less is not worth the trouble.
    free_share_min: float = 0.2  # Of what it takes on the disk.
    live_share_max: float = 0.25  # For a copy.
    live_bytes_max: int = 512 << 20  # Commits wait for the copy, which must therefore take seconds at most.
    after_seconds: float = 60  # A backlog that has just gone may be back soon.


DEFAULT_COMPACTION: Final = Compaction()


class FileDisk:
    def __init__(
        self,
        folder: Path,
        loop: AbstractEventLoop,
        on_failure: Callable[[BaseException], None],
        compaction: Compaction = DEFAULT_COMPACTION,
        stores: int = 1,
    ) -> None:
        self._loop = loop
        self._on_failure = on_failure
        self._compaction = compaction
        self._mostly_free_since: float | None = None
        self._failure: BaseException | None = None
        self._closed = False
        self._is_awaited = self._is_committing = False
        self._folder = folder
        make_folder(folder)
        self._reserve = Reserve(folder / "reserve", stores)
        self._journal = [JournalFile(folder / f"journal-{file}") for file in (0, 1)]
        try:
            self._database = self._with_room(partial(Database, folder, self._fail))
        except BaseException:
            self._reserve.close()
            raise
        patiently = partial(self._with_room, may_wait=True)
        self._flusher = Flusher(self._journal, loop, patiently, self._deliver, self._fail)
        self.flush_times = self._flusher.times
        self._committer = Worker("checkpoint", self._fail)
        self._warmer = Worker("read-ahead", self._fail)

    def reusable_bytes(self) -> int:
        """Free space inside the database file, which the file system counts as taken."""
        return max(0, self._database.disk_bytes - self._database.live_bytes)

    def give_back_space(self, free_bytes: int) -> None:
        """For a disk that is nearly full: does so at once, by a copy if that halves the file and fits easily."""

        def job() -> None:
            self._give_back(min(free_bytes // 2, self._database.file_bytes // 2))

        if self.reusable_bytes() >= GIVE_BACK_BYTES_MIN:
            self._committer.submit(job)

    def check_in_place(self) -> None:
        """Raises FileNotFoundError if the store was moved, replaced or deleted. Call it regularly."""
        for file in self._journal:
            file.check_in_place()

    def keep_reserve(self) -> None:
        """Call it regularly."""
        if self._reserve.growth_bytes():
            self._committer.submit(self._reserve.refill)

    def random_bytes(self, count: int) -> bytes:
        return os.urandom(count)

    def has_journal(self) -> bool:
        return any(file.path.exists() for file in self._journal)

    def prepare_journal(self) -> None:
        for file in self._journal:
            self._with_room(file.prepare)

    def read_journal(self, file: int) -> FileContent:
        return self._with_room(self._journal[file].read)

    def write_journal(self, write: JournalWrite, seal: Seal | None, done: Done) -> bool:
        may_block = not self._is_committing and self._failure is None  # A flush may queue behind a commit's.
        return self._flusher.write(write, seal, done, may_block)

    def trim_journal(self, file: int) -> None:
        self._flusher.trim(file)

    def reader(self) -> AbstractContextManager[Reader]:
        return self._database.reader()

    def commit(self, deletes: list[bytes], puts: list[Record], done: Done) -> None:
        small = [(key, value()) for key, size, value in puts if size <= SMALL_RECORD_BYTES]
        small_done = Event()

        def attempt() -> None:
            large = ((key, value()) for key, size, value in puts if size > SMALL_RECORD_BYTES)  # Built one at a time.
            self._database.commit(deletes, small, large, small_done.set)

        def job() -> None:
            self._with_room(attempt, may_wait=True)
            self._is_committing = False
            self._complete(done)

        self._is_committing = True
        self._committer.submit(job)
        self._committer.submit(self._consider_compaction)
        if len(deletes) + len(small) > CONTENDED_CALLS_MAX:
            small_done.wait(STAND_ASIDE_SECONDS_MAX)

    def warm(self, start: bytes, end: bytes, done: Done) -> None:
        def job() -> None:
            self._database.warm(start, end)
            self._complete(done)

        self._warmer.submit(job)

    def wait(self) -> None:
        assert not self._closed, "the disk was closed before its store"
        self._is_awaited = True
        self._flusher.worker.wait()
        self._committer.wait()
        self._is_awaited = False
        if self._failure:
            raise self._failure

    def close(self) -> None:
        """Lets the operations under way finish, but calls back no more."""
        if not self._closed:
            self._closed = True
            self._flusher.stop()
            for worker in (self._committer, self._warmer):
                worker.stop()
            for file in self._journal:
                file.close()
            self._database.close()
            self._reserve.close()

    def _with_room(self, action: Callable[[], T], may_wait: bool = False) -> T:
        """On a full disk it draws on the reserve, and then waits for room, unless the store is starting or closing."""
        step, has_waited = STEP_BYTES, False
        while True:
            try:
                return action()
            except OSError as error:
                if not is_full(error):
                    raise
                if self._reserve.give(step):
                    step += step // 2
                    continue
                if not may_wait or self._is_awaited or self._closed:
                    raise
            if not has_waited:
                logger.error("The disk of %s is full, and the reserve is used up. Writes wait for room", self._folder)
            has_waited = True
            time.sleep(FULL_RETRY_SECONDS)

    def _consider_compaction(self) -> None:
        database, rule = self._database, self._compaction
        if self._closed or self.reusable_bytes() < max(rule.free_bytes_min, database.disk_bytes * rule.free_share_min):
            self._mostly_free_since = None
            return
        if self._mostly_free_since is None:
            self._mostly_free_since = time.monotonic()
        if time.monotonic() - self._mostly_free_since >= rule.after_seconds:
            self._mostly_free_since = None
            self._give_back(int(database.file_bytes * rule.live_share_max))
        self._committer.when_idle = self._consider_compaction

    def _give_back(self, copy_bytes_max: int) -> None:
        if self._database.live_bytes <= min(self._compaction.live_bytes_max, copy_bytes_max):
            self._database.compact()
        if self.reusable_bytes() >= GIVE_BACK_BYTES_MIN:
            self._punch_holes()

    def _punch_holes(self) -> None:
        if not self._closed and not self._database.punch_holes():
            self._committer.submit(self._punch_holes)

    def _complete(self, done: Done) -> None:
        call_on_loop(self._loop, self._deliver, done)

    def _deliver(self, done: Done) -> None:
        if not self._closed and self._failure is None:
            done()

    def _fail(self, error: BaseException) -> None:
        if self._failure is None:
            self._failure = error
            call_on_loop(self._loop, self._report, error)

    def _report(self, error: BaseException) -> None:
        if not self._closed:
            self._on_failure(error)
