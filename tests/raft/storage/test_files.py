"""The store on real files."""

import asyncio
import errno
import fcntl
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import textwrap

import pytest

from leveret.raft.entry import DamageError, Entry
from leveret.raft.storage.directory import DataDirectory, DirectoryError
from leveret.raft.storage.file_disk import Compaction, FileDisk
from leveret.raft.storage.journal_file import FIRST_SIZE_BYTES
from leveret.raft.storage.store import Store

MIB = 1 << 20
PAGE = 4096


def entry(index, size=100):
    return Entry(1, index, 0, (b"<entry %d>" % index).ljust(size, b"."))


class Node:
    def __init__(self, path):
        self.path = path
        self.loop = asyncio.new_event_loop()
        self.directory = DataDirectory.open(path)
        self.failures = []

    def start(self):
        """Over a store that was not closed, this is a start after a crash."""
        self.disk = self.directory.disk(self.loop, self.failures.append)
        self.store = Store(self.disk)
        return self.store

    def run_until(self, condition):
        async def poll():
            while not condition():
                await asyncio.sleep(0.001)

        self.loop.run_until_complete(poll())

    def sync(self):
        durable = []
        self.store.when_durable(lambda: durable.append(True))
        self.store.flush()
        self.run_until(lambda: durable)

    def checkpoint(self):
        for _ in range(2):  # The first may find one running.
            self.store.flush()
            self.store.checkpoint()
            self.disk.wait()
            self.loop.run_until_complete(asyncio.sleep(0))

    def file(self, name):
        return self.path / "store" / name


@pytest.fixture
def node(tmp_path):
    node = Node(tmp_path / "data")
    yield node
    node.directory.close()
    node.loop.close()
    shutil.rmtree(tmp_path)


def fill(node):
    """Entries 1 to 60 of groups 1 and 2; the last twenty, and the last vote, are only in the journal."""
    store = node.start()
    store.put("id", b"<node>")
    for group in (1, 2):
        store.create(group)
    for first in (1, 21, 41):
        node.checkpoint()
        for group in (1, 2):
            store.logs[group].append(first, [entry(index) for index in range(first, first + 20)])
            store.logs[group].save_vote(b"<vote %d %d>" % (group, first))
            node.sync()
    # The seal is a header on the first page that says how many operations were flushed.
    seal = (1 + 3 + 12).to_bytes(8, "little")
    node.run_until(lambda: any(read(node.file(f"journal-{file}"), 16)[8:] == seal for file in (0, 1)))


def read(path, size):
    with path.open("rb") as file:
        return file.read(size)


def assert_whole(store, groups=(1, 2)):
    assert store.get("id") == b"<node>"
    for group in groups:
        log = store.logs[group]
        assert (log.last_index, log.vote) == (60, b"<vote %d 41>" % group)
        assert log.entries(1, 60, MIB) == [entry(index) for index in range(1, 61)]


def flip(path, offset, bit=0):
    with path.open("r+b") as file:
        byte = os.pread(file.fileno(), 1, offset)[0]
        os.pwrite(file.fileno(), bytes([byte ^ 1 << bit]), offset)


def run_python(script, *arguments, **options):
    return subprocess.Popen([sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)], **options)


@pytest.mark.parametrize("clean", [True, False])
def test_everything_is_there_after_a_restart(node, clean):
    fill(node)
    node.store.create(3, volatile=True).append(1, [entry(1)])
    if clean:
        node.store.close()
    store = node.start()
    assert_whole(store)
    assert store.was_clean == clean
    assert set(store.logs) == {1, 2}


def test_what_was_reported_durable_survives_a_kill(tmp_path):
    script = """
        import asyncio, pathlib, sys
        from leveret.raft.entry import Entry
        from leveret.raft.storage.directory import DataDirectory
        from leveret.raft.storage.store import Limits, Store
        loop = asyncio.new_event_loop()
        disk = DataDirectory.open(pathlib.Path(sys.argv[1])).disk(loop, sys.exit)
        store = Store(disk, Limits(checkpoint_bytes=50000))
        log = store.logs.get(1) or store.create(1)
        def write():
            print(log.last_index, flush=True)
            log.append(log.last_index + 1, [Entry(1, log.last_index + 1, 0, bytes(3000))])
            store.when_durable(write)
            store.flush()
        write()
        loop.run_forever()
    """
    for target in (100, 200):
        with run_python(script, tmp_path, stdout=subprocess.PIPE) as process:
            next(line for line in process.stdout if int(line) >= target)
            process.kill()
            confirmed = max([target, *map(int, process.stdout.read().split())])
    node = Node(tmp_path)
    log = node.start().logs[1]
    assert log.last_index >= confirmed
    assert log.entries(1, confirmed, 100 * MIB) == [Entry(1, i, 0, bytes(3000)) for i in range(1, confirmed + 1)]
    node.directory.close()
    node.loop.close()


@pytest.mark.parametrize("name", ["data.mdb", "journal-0", "journal-1"])
@pytest.mark.parametrize("share", [None, 0, 0.1, 0.5])
def test_a_file_that_is_cut_short_or_missing_is_damage(node, name, share):
    fill(node)
    node.disk.close()
    if share is None:
        node.file(name).unlink()
    else:
        os.truncate(node.file(name), int(node.file(name).stat().st_size * share))
    with pytest.raises(DamageError):
        node.start()

    assert (node.directory.quarantine() / "faults").exists()
    assert node.start().logs == {}
    assert node.failures == []


def test_the_journal_is_not_needed_after_a_clean_stop(node):
    fill(node)
    node.store.close()
    node.file("journal-0").unlink()
    os.truncate(node.file("journal-1"), 100)
    assert_whole(node.start())


def test_rot_in_a_journaled_entry_costs_only_its_group(node):
    fill(node)
    node.disk.close()
    for name in ("journal-0", "journal-1"):
        if (offset := read(node.file(name), MIB).rfind(b"<entry 50>")) >= 0:
            flip(node.file(name), offset)
    store = node.start()
    assert (set(store.logs), store.set_aside_groups) == ({1}, {2})
    assert_whole(store, groups=[1])


@pytest.mark.parametrize("meta_page", [0, 1])
def test_a_database_that_falls_back_to_its_older_meta_page_loses_nothing_in_silence(node, meta_page):
    fill(node)
    node.store.logs[1].save_vote(b"never journaled")
    node.store.close()
    node.disk.close()
    flip(node.file("data.mdb"), meta_page * PAGE + 144, bit=6)  # Its transaction number, so that it looks the newer.
    try:
        assert node.start().logs[1].vote == b"never journaled"
    except DamageError as error:
        assert "no longer yields" in str(error)


def test_no_flipped_bit_in_the_database_gives_wrong_data_or_a_crash_loop(node):
    script = """
        import asyncio, pathlib, sys
        from leveret.raft.entry import DamageError
        from leveret.raft.storage.directory import DataDirectory
        from leveret.raft.storage.store import Store
        import os, shutil, traceback
        from tests.raft.storage.test_files import assert_whole, flip
        path = pathlib.Path(sys.argv[1])
        saved = {file: file.read_bytes()[: 1 << 18] for file in (path / "store").iterdir()}
        def start():
            try:
                store = Store(DataDirectory.open(path).disk(asyncio.new_event_loop(), print))
                assert set(store.logs) | store.set_aside_groups == {1, 2}
                assert_whole(store, store.logs)
                store.close()
                return 0
            except DamageError:
                return 1
            except BaseException:
                traceback.print_exc()
                return 2
        def start_in_child():
            return os.waitstatus_to_exitcode(os.waitpid(os.fork() or os._exit(start()), 0)[1])
        for place in sys.argv[2:]:
            for file, content in saved.items():
                with file.open("r+b" if "journal" in file.name else "wb") as stream:
                    stream.write(content)
            flip(path / "store/data.mdb", *divmod(int(place), 8))
            outcome = start_in_child()
            print(place, start_in_child() if outcome < 0 else outcome, flush=True)
    """
    fill(node)
    node.directory.close()
    content = node.file("data.mdb").read_bytes()
    rng = random.Random(1)
    # LMDB's own structures are at the two ends of each page.
    offsets = [page + at for page in range(0, len(content), PAGE) for at in (*range(160), *range(PAGE - 200, PAGE))]
    offsets = [offset for offset in offsets if any(content[offset - 3 : offset + 1])]
    places = [offset * 8 + rng.randrange(8) for offset in rng.sample(offsets, 40)]
    with run_python(script, node.path, *places, stdout=subprocess.PIPE, text=True) as process:
        outcomes = dict(line.split() for line in process.stdout)
    assert len(outcomes) == len(places)
    assert {place: outcome for place, outcome in outcomes.items() if outcome not in ("0", "1")} == {}
    assert "1" in outcomes.values()


def test_the_start_after_a_fatal_signal_checks_the_whole_database(node):
    script = """
        import asyncio, os, pathlib, resource, sys
        from leveret.raft.storage.directory import DataDirectory
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        DataDirectory.open(pathlib.Path(sys.argv[1])).disk(asyncio.new_event_loop(), print)
        os.abort()
    """
    fill(node)
    node.directory.close()
    for page in range(2 * PAGE, node.file("data.mdb").stat().st_size, PAGE):
        flip(node.file("data.mdb"), page + 1)  # The page's own number.
    assert run_python(script, node.path).wait() == -signal.SIGABRT
    node.directory = DataDirectory.open(node.path)
    with pytest.raises(DamageError, match=r"data\.mdb is damaged"):
        node.directory.disk(node.loop, node.failures.append)


def test_an_entry_of_130_mib_is_stored_and_the_journal_shrinks_afterwards(node):
    big = Entry(1, 1, 0, random.Random(1).randbytes(MIB + 1) * 130)
    node.start().create(1).append(1, [entry(1), big, entry(3)])
    node.sync()
    assert node.file("journal-0").stat().st_size > 130 * MIB
    node.checkpoint()
    node.checkpoint()
    assert node.file("journal-0").stat().st_size == FIRST_SIZE_BYTES
    log = node.start().logs[1]
    warm = []
    log.warm(2, lambda: warm.append(True))
    node.run_until(lambda: warm)
    is_intact = log.entries(1, 3, 200 * MIB) == [entry(1), big, entry(3)]
    assert is_intact


def test_the_disk_stays_flat_with_one_pinned_entry(node):
    log = node.start().create(1)
    sizes = []
    for _ in range(30):
        first = log.last_index + 1
        log.append(first, [entry(index, 10_000) for index in range(first, first + 100)])
        log.save_snapshot(b"state", first - 1, [(7, 7)], journaled=False)
        node.checkpoint()
        sizes.append(node.file("data.mdb").stat().st_size)
    assert sizes[-1] < 6 * MIB
    assert sizes[-1] - node.disk.reusable_bytes() < 1.5 * MIB
    assert node.start().logs[1].entry(7) == entry(7, 10_000)


def test_a_mostly_free_database_gives_its_space_back_while_in_use(node):
    node.disk = FileDisk(node.path / "store", node.loop, node.failures.append, Compaction(MIB, after_seconds=0))
    store = node.store = Store(node.disk)
    store.create(1).append(1, [entry(1, 8 * MIB)])
    store.create(2).append(1, [entry(1)])
    node.checkpoint()
    assert node.file("data.mdb").stat().st_size > 8 * MIB
    store.erase(1)
    node.checkpoint()
    assert node.file("data.mdb").stat().st_size < MIB
    assert node.disk.reusable_bytes() < MIB
    store.logs[2].append(2, [entry(2)])
    assert store.logs[2].entry(1) == entry(1)
    store.close()
    node.disk.close()
    assert node.start().logs[2].entries(1, 2, MIB) == [entry(1), entry(2)]


def test_an_io_error_is_reported_and_nothing_becomes_durable_after_it(node, monkeypatch):
    def refuse(*_):
        raise OSError("the disk is on fire")

    store, durable = node.start(), []
    monkeypatch.setattr(os, "pwrite", refuse)
    store.put("id", b"1")
    store.when_durable(lambda: durable.append(True))
    store.flush()
    node.run_until(lambda: node.failures)
    monkeypatch.undo()
    store.flush()
    with pytest.raises(OSError, match="on fire"):
        store.close()
    assert (len(node.failures), durable) == (1, [])


def test_a_disk_that_refuses_direct_writes_gets_ordinary_flushed_ones(node, monkeypatch):
    pwrite, flushed = os.pwrite, []

    def picky(file, *arguments):
        flags = fcntl.fcntl(file, fcntl.F_GETFL)
        if flags & os.O_DIRECT:
            raise OSError(errno.EINVAL, "Invalid argument")
        flushed.append(bool(flags & os.O_DSYNC))
        return pwrite(file, *arguments)

    monkeypatch.setattr(os, "pwrite", picky)
    fill(node)
    assert set(flushed) == {True}
    node.disk.close()
    assert_whole(node.start())


def test_the_journal_grows_and_shrinks_when_clients_have_taken_every_descriptor(node):
    log, limits = node.start().create(1), resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        for index in (1, 2, 3):
            log.append(index, [entry(index, 17 * MIB)])
            node.store.flush()
            node.disk.wait()
            node.checkpoint()
        node.checkpoint()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert node.failures == []
    assert {node.file(f"journal-{file}").stat().st_size for file in (0, 1)} == {FIRST_SIZE_BYTES}


def test_a_directory_has_one_user_at_a_time(node):
    with pytest.raises(DirectoryError, match="another process is using"):
        DataDirectory.open(node.path)
    node.directory.close()
    DataDirectory.open(node.path).close()


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [("notes.txt", "", "is not empty"), ("format", "leveret 999\n", "newer release"), ("format", "?", "restore")],
)
def test_a_directory_that_is_not_ours_is_refused(tmp_path, name, content, complaint):
    (tmp_path / name).write_text(content)
    with pytest.raises(DirectoryError, match=complaint):
        DataDirectory.open(tmp_path)
    assert (tmp_path / name).read_text() == content
    assert not (tmp_path / "store").exists()


def test_a_path_that_cannot_be_written_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(DirectoryError, match="cannot write"):
        DataDirectory.open(tmp_path / "file" / "data")


@pytest.mark.parametrize("entry", ["lost+found", ".snapshot", ".zfs"])
def test_a_fresh_volume_is_accepted(tmp_path, entry):
    (tmp_path / entry).mkdir()
    DataDirectory.open(tmp_path).close()
    assert (tmp_path / "format").read_text() == "leveret 1\n"
