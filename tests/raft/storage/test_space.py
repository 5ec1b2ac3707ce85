"""What the store takes of memory, disk and address space."""

import random
import subprocess
import tracemalloc

import pytest
from lmdb.verify import verify

from leveret.raft.entry import Entry
from leveret.raft.storage import database
from leveret.raft.storage.file_disk import Compaction, FileDisk
from leveret.raft.storage.page_buffer import BUFFER_BYTES_MAX, PageBuffer
from leveret.raft.storage.store import Limits, Store
from tests.raft.storage.test_files import MIB, Node, entry, node, run_python

__all__ = ["node"]


def open_store(node: Node, limits=Limits(), compaction=Compaction()):  # noqa: B008
    node.disk = FileDisk(node.path / "store", node.loop, node.failures.append, compaction)
    node.store = Store(node.disk, limits)
    return node.store


def disk_bytes(node):
    return node.file("data.mdb").stat().st_blocks * 512


def test_a_start_holds_only_a_part_of_a_long_journal_at_a_time(node):
    log = open_store(node, Limits(checkpoint_bytes=1 << 40)).create(1)
    for index in range(1, 41):
        log.append(index, [entry(index, MIB)])
        node.sync()
    node.disk.close()
    tracemalloc.start()
    log = open_store(node, Limits(checkpoint_bytes=2 * MIB)).logs[1]
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 10 * MIB
    assert all(log.entry(index) == entry(index, MIB) for index in range(1, 41))
    node.disk.close()


@pytest.mark.parametrize("seed", range(3))
def test_the_disk_follows_live_entries_though_too_many_stay_for_a_copy(node, seed):
    rng, groups = random.Random(seed), range(1, 9)
    store = open_store(node, compaction=Compaction(free_bytes_min=MIB, live_bytes_max=0, after_seconds=0))
    written = {group: [] for group in groups}
    for group in groups:
        store.create(group)
    for _ in range(4):
        for group, entries in written.items():
            new = [Entry(1, 0, 0, rng.randbytes(rng.choice((100, 70_000, 400_000)))) for _ in range(8)]
            store.logs[group].append(len(entries) + 1, new)
            entries += new
        node.checkpoint()
    before = disk_bytes(node)
    for group in rng.sample(groups, 5):
        store.erase(group)
        del written[group]
    node.checkpoint()
    node.run_until(lambda: node.disk.reusable_bytes() < 4 * MIB)
    live_bytes = sum(len(each.data) for entries in written.values() for each in entries)
    assert disk_bytes(node) < live_bytes + 5 * MIB < 0.75 * before

    written[9] = [entry(1, 10 * MIB)]  # Into the holes.
    store.create(9).append(1, written[9])
    store.close()
    node.disk.close()
    assert verify(str(node.file("data.mdb")), subdir=False) == []
    store = node.start()
    assert {group: log.entries(1, log.last_index, 100 * MIB) for group, log in store.logs.items()} == written


def test_the_map_grows_with_the_database(node, monkeypatch):
    monkeypatch.setattr(database, "MAP_SPARE_BYTES", 4 * MIB)
    log = node.start().create(1)
    for index in range(1, 13):
        log.append(index, [entry(index, MIB)])
        node.checkpoint()
        assert log.entry(1) == entry(1, MIB)
    assert node.failures == []
    assert node.start().logs[1].last_index == 12


def test_a_volume_may_be_larger_than_the_address_space(tmp_path):
    script = """
        import asyncio, pathlib, resource, shutil, sys, types
        from leveret.raft.storage.file_disk import FileDisk
        from leveret.raft.storage.store import Store
        resource.setrlimit(resource.RLIMIT_AS, (256 << 30, 256 << 30))
        shutil.disk_usage = lambda _: types.SimpleNamespace(total=250 * 10**9, free=200 * 10**9)
        store = Store(FileDisk(pathlib.Path(sys.argv[1]), asyncio.new_event_loop(), print))
        store.put("id", b"1")
        store.close()
    """
    with run_python(script, tmp_path, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr.read() == ""
    assert process.returncode == 0


@pytest.mark.parametrize("sizes", [[1], [BUFFER_BYTES_MAX], [5, BUFFER_BYTES_MAX, 0, 7], [2 * BUFFER_BYTES_MAX, 3]])
def test_a_long_write_goes_through_a_bounded_buffer(sizes):
    parts = [random.Random(size).randbytes(size) for size in sizes]
    written = [bytes(each) for each in PageBuffer().fill(parts)]
    assert b"".join(written) == b"".join(parts)
    assert all(len(each) == BUFFER_BYTES_MAX for each in written[:-1])
    assert 0 < len(written[-1]) <= BUFFER_BYTES_MAX
