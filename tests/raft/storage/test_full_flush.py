"""Flushes as on macOS, where only F_FULLFSYNC gets data past the drive's cache."""

import errno
import fcntl
import os

import pytest

from leveret.raft.storage.database import Database
from leveret.raft.storage.files import flush, write_atomically
from leveret.raft.storage.journal_file import JournalFile

F_FULLFSYNC = 51


@pytest.fixture
def on_full_flush(monkeypatch):
    """Takes what is to happen in place of each one."""
    real = fcntl.fcntl

    def install(action):
        monkeypatch.setattr(fcntl, "F_FULLFSYNC", F_FULLFSYNC, raising=False)
        monkeypatch.setattr(
            fcntl, "fcntl", lambda fd, op, *more: action() if op == F_FULLFSYNC else real(fd, op, *more)
        )

    return install


def test_one_follows_each_write_of_the_journal(tmp_path, on_full_flush):
    on_full_flush(lambda: None)
    journal, seen = JournalFile(tmp_path / "journal"), []
    journal.prepare()
    on_full_flush(lambda: seen.append(journal.path.read_bytes()[:4]))
    journal.write(0, memoryview(b"paid".ljust(4096)))
    journal.close()
    assert seen == [b"paid"]


def test_one_follows_each_commit_of_the_database(tmp_path, on_full_flush):
    database, seen = Database(tmp_path, pytest.fail), []

    def look():
        with database.reader() as reader:
            seen.append(reader.get(b"key"))

    on_full_flush(look)
    database.commit([], [(b"key", bytearray(b"value"))], [], lambda: None)
    assert seen[-1] == b"value"
    on_full_flush(lambda: None)
    database.close()


def test_one_comes_before_and_one_after_a_file_is_replaced(tmp_path, on_full_flush):
    seen = []
    on_full_flush(lambda: seen.append((tmp_path / "file").exists()))
    write_atomically(tmp_path / "file", b"")
    assert seen == [False, True]


def test_only_a_file_system_that_lacks_it_gets_the_plain_flush(on_full_flush, monkeypatch):
    def fail():
        raise OSError(errors.pop(), "")

    errors, plain = [errno.EIO, errno.ENOTSUP], []
    on_full_flush(fail)
    monkeypatch.setattr(os, "fsync", plain.append)
    flush(7)
    with pytest.raises(OSError):
        flush(8)
    assert plain == [7]
