"""The table, in LMDB.

LMDB trusts its file, so a rotten page can kill the process. Fatal signals and LMDB's errors are therefore noted in a
file, and the start that finds a note checks the whole structure before LMDB sees it. That ends any crash loop.
"""

import errno
import faulthandler
import logging
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Lock
from typing import Final

import lmdb
from lmdb.verify import VerifyError, verify

from leveret.raft.entry import DamageError
from leveret.raft.storage.disk import WARM_RECORDS_MAX, Reader
from leveret.raft.storage.files import BLOCK_BYTES, PRIVATE_FILE, draft_of, flush, needs_full_flush, sync_folder
from leveret.raft.storage.free_pages import punch_free_pages

logger = logging.getLogger(__name__)

# The map is this much larger than the file, and is renewed when half of that is used. Small machines have too little
# address space for a map the size of their volume.
MAP_SPARE_BYTES = 8 << 30
LOCK_FILE_BYTES: Final = 16 << 10  # More than LMDB wants.
# LMDB reports a write that was cut short as an I/O error. With less free, this is why: ext4 stops megabytes early.
FULL_BYTES: Final = 32 << 20
PUNCH_SECONDS: Final = 0.25  # At a time, since commits wait.
WARM_BYTES: Final = 4 << 20  # Several reads' worth for one consumer or follower.
STDERR: Final = 2
# Anything else that LMDB raises about a file which we wrote means that the file has changed.
MACHINE_ERRORS: Final = (lmdb.Error, lmdb.DiskError, lmdb.MapFullError, lmdb.MemoryError, lmdb.PanicError)

Puts = Iterable[tuple[bytes, bytearray]]


class _Reader:
    def __init__(self, transaction: "lmdb.Transaction[bytes]") -> None:
        self._transaction = transaction
        self._cursor = transaction.cursor()

    def get(self, key: bytes) -> bytes | None:
        return self._transaction.get(key)

    def next_key(self, start: bytes) -> bytes | None:
        if not self._cursor.set_range(start):
            return None
        key = self._cursor.key()
        if key < start:
            raise lmdb.CorruptedError("keys are out of order")
        return key


class Database:
    """`reader` is for the loop's thread, `warm` for a second one, and `commit` and `compact` for a third."""

    def __init__(self, folder: Path, on_error: Callable[[BaseException], None]) -> None:
        self.file_bytes = self.live_bytes = 0
        self.disk_bytes = 0  # Of the file, less its holes.
        self._path = folder / "data.mdb"
        self._on_error = on_error
        self._reading, self._warming = Lock(), Lock()  # Swapping the file takes both.
        draft_of(self._path).unlink(missing_ok=True)
        notes = folder / "faults"
        if notes.exists() and (note := notes.read_text(errors="replace")):
            logger.warning("checking %s, because the last run ended with: %s", self._path, note.strip())
            self._verify()
        self._notes = os.open(notes, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, PRIVATE_FILE)
        self._had_fault_handler = faulthandler.is_enabled()
        faulthandler.enable(self._notes)
        try:
            self._open()
        except BaseException:
            self._stop_noting()
            raise
        sync_folder(folder)

    @contextmanager
    def reader(self) -> Iterator[Reader]:
        with self._reading, self._reporting(), self._environment.begin() as transaction:
            yield _Reader(transaction)

    def warm(self, start: bytes, end: bytes) -> None:
        with self._warming, self._reporting(), self._environment.begin(buffers=True) as transaction:
            cursor = transaction.cursor()
            found, size = cursor.set_range(start), 0
            for _ in range(WARM_RECORDS_MAX):
                if not found or size >= WARM_BYTES or bytes(cursor.key()) >= end:
                    return
                size += len(cursor.value())  # The binding touches each of its pages, without the GIL.
                found = cursor.next()

    def commit(self, deletes: list[bytes], small: Puts, large: Puts, after_small: Callable[[], None]) -> None:
        """On a full disk it raises OSError with ENOSPC, changes nothing, and may be tried again."""
        with self._writing() as transaction:
            for key in deletes:
                transaction.delete(key)
            for key, value in small:
                transaction.put(key, value)
            after_small()
            for key, value in large:
                transaction.put(key, value)
        # LMDB writes its last page with O_DSYNC alone. Any descriptor empties the drive's cache.
        if needs_full_flush():
            flush(self._notes)
        self._measure()
        if self._environment.info()["map_size"] - self.file_bytes < MAP_SPARE_BYTES // 2:
            with self._warming, self._reading, self._reporting():
                self._environment.set_mapsize(self.file_bytes + MAP_SPARE_BYTES)

    def punch_holes(self) -> bool:
        """Gives free pages back to the file system, and needs no room for that. False if there are more."""
        try:
            with self._writing() as transaction:  # It changes nothing, but releases what the last commit freed.
                cursor = transaction.cursor()
                if cursor.first():
                    transaction.put(*cursor.item())
            with self._warming, self._reading:
                pass  # Readers of older states have now finished.
            return punch_free_pages(self._path, PUNCH_SECONDS)
        except OSError as error:
            logger.debug("could not give back the free pages in %s: %s", self._path, error)
            return True
        finally:
            self._measure()

    def compact(self) -> None:
        """Replaces the file with a copy that has no free pages."""
        draft = draft_of(self._path)
        try:
            with open(draft, "wb") as file:
                self._environment.copyfd(file.fileno(), compact=True)
                flush(file.fileno())
        except (OSError, lmdb.Error) as error:
            logger.warning("could not give back the free space in %s: %s", self._path, error)
            draft.unlink(missing_ok=True)
            return
        with open(self._path, "rb"):  # Freeing a large file is slow, so that waits until readers may go on.
            with self._warming, self._reading:
                self._environment.close()
                draft.replace(self._path)
                self._open()
            sync_folder(self._path.parent)

    def close(self) -> None:
        self._environment.close()
        self._stop_noting()

    def _open(self) -> None:
        map_bytes = MAP_SPARE_BYTES + (self._path.stat().st_size if self._path.exists() else 0)
        # The directory's lock makes it ours alone. LMDB would map it with holes, which is fatal on a full tmpfs.
        with open(os.open(self._path.with_name("lock.mdb"), os.O_WRONLY | os.O_CREAT, PRIVATE_FILE), "wb") as lock:
            lock.write(bytes(LOCK_FILE_BYTES))
            lock.truncate()
        try:
            self._environment = lmdb.open(
                str(self._path.parent),
                map_size=map_bytes,
                mode=PRIVATE_FILE,
                lib_version=0,
                sync=True,
                metasync=True,
                writemap=False,
                max_spare_txns=0,
            )
        except lmdb.Error as error:
            self._verify()
            raise self._translate(error) from error
        try:
            if self._path.stat().st_size < self._allocated_bytes():
                self._verify()  # Touching a page beyond the end would be fatal, unless only free ones are there.
            self._measure()
        except BaseException:
            self._environment.close()
            raise

    def _allocated_bytes(self) -> int:
        return (self._environment.info()["last_pgno"] + 1) * self._environment.stat()["psize"]

    def _measure(self) -> None:
        pages = self._environment.stat()
        self.live_bytes = pages["psize"] * (pages["branch_pages"] + pages["leaf_pages"] + pages["overflow_pages"])
        allocated_bytes = self._allocated_bytes()
        if allocated_bytes > self.file_bytes and self._path.stat().st_size < allocated_bytes:
            # LMDB does not write a page that it takes and frees in one commit, which looks like truncation.
            os.truncate(self._path, allocated_bytes)
        self.file_bytes = allocated_bytes
        self.disk_bytes = min(allocated_bytes, self._path.stat().st_blocks * BLOCK_BYTES)

    def _verify(self) -> None:
        try:
            problems = verify(str(self._path), subdir=False)  # type: ignore[no-untyped-call]
        except (VerifyError, FileNotFoundError) as error:
            problems = [str(error)]
        if problems:
            raise DamageError(f"{self._path} is damaged: {problems[0]}")

    @contextmanager
    def _writing(self) -> "Iterator[lmdb.Transaction[bytes]]":
        with self._reporting():
            try:
                with self._environment.begin(write=True) as transaction:
                    yield transaction
            except lmdb.Error as error:
                is_cut_short = type(error) is lmdb.Error and shutil.disk_usage(self._path.parent).free < FULL_BYTES
                if is_cut_short or isinstance(error, lmdb.DiskError):
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self._path)) from error
                raise

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except lmdb.Error as error:
            failure = self._translate(error)
            self._on_error(failure)
            raise failure from error

    def _translate(self, error: lmdb.Error) -> Exception:
        if not isinstance(error, lmdb.DiskError):
            with suppress(OSError):
                os.write(self._notes, f"{error!r}\n".encode())
        if type(error) in MACHINE_ERRORS:
            return OSError(f"{self._path}: {error}")
        return DamageError(f"{self._path} is damaged: {error}")

    def _stop_noting(self) -> None:
        if self._had_fault_handler:
            faulthandler.enable(STDERR)
        else:
            faulthandler.disable()
        os.close(self._notes)
