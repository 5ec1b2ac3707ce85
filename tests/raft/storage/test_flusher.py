"""Where the journal is written, by a clock that only the disk moves."""

import asyncio
import errno
import os
import threading

import pytest

from leveret.raft.storage import flusher
from leveret.raft.storage.disk import JournalWrite
from leveret.raft.storage.file_disk import FileDisk

PAGE = 4096
QUICK, SLOW = flusher.QUICK_SECONDS / 2, 0.002


class Disk:
    def __init__(self, folder, monkeypatch):
        self.loop, self.failures, self.errors, self.now = asyncio.new_event_loop(), [], [], 0.0
        self.real = FileDisk(folder, self.loop, self.failures.append)
        self.real.prepare_journal()
        self._pwrite = os.pwrite
        monkeypatch.setattr(os, "pwrite", self._timed_pwrite)
        monkeypatch.setattr(flusher, "perf_counter", lambda: self.now)

    def _timed_pwrite(self, descriptor, data, offset):
        self._places.append("loop" if threading.current_thread() is threading.main_thread() else "thread")
        self.now += self._seconds
        if self.errors:
            raise OSError(self.errors.pop(), "")
        return self._pwrite(descriptor, data, offset)

    def write(self, seconds, size=PAGE):
        """Says where that was tried, and whether it was reported as durable."""
        self._places, self._seconds, done = [], seconds, []
        seal = JournalWrite(1, 0, [bytes(PAGE)])
        if self.real.write_journal(JournalWrite(0, PAGE, [bytes(size)]), lambda: seal, lambda: done.append("durable")):
            done.append("durable")
        self.real._flusher.worker.wait()
        self.loop.run_until_complete(asyncio.sleep(0))
        return " ".join(self._places + done)


@pytest.fixture
def disk(tmp_path, monkeypatch):
    disk = Disk(tmp_path, monkeypatch)
    yield disk
    disk.real.close()
    disk.loop.close()


def test_the_loop_writes_only_small_batches_to_a_disk_that_has_been_quick(disk):
    assert [disk.write(SLOW) for _ in range(3)] == ["thread durable"] * 3
    assert [disk.write(QUICK) for _ in range(2)] == ["thread durable", "loop durable"]
    assert disk.write(QUICK, size=1 << 20) == "thread durable"
    assert disk.write(SLOW) == "loop durable"
    assert [disk.write(QUICK) for _ in range(3)] == ["thread durable"] * 3
    disk.now += flusher.STALL_PENALTY * SLOW
    assert disk.write(QUICK) == "loop durable"


def test_the_loop_leaves_the_disk_to_the_thread_only_after_many_flushes_in_a_row_were_a_little_slow(disk):
    late, most = 2 * flusher.QUICK_SECONDS, flusher.SLOW_FLUSHES_MAX
    disk.write(QUICK)
    assert {disk.write(seconds) for seconds in [late, late, QUICK] * most} == {"loop durable"}
    assert [disk.write(late) for _ in range(2 * most)] == ["loop durable"] * most + ["thread durable"] * most
    assert [disk.write(QUICK) for _ in range(2)] == ["thread durable", "loop durable"]


def test_the_loop_leaves_a_full_disk_to_the_thread_and_nobody_writes_after_an_error(disk):
    disk.write(QUICK)
    disk.errors.append(errno.ENOSPC)
    assert disk.write(QUICK) == "loop thread durable"
    disk.errors.append(errno.EIO)
    assert [disk.write(QUICK) for _ in range(2)] == ["loop", ""]
    assert [failure.errno for failure in disk.failures] == [errno.EIO]
