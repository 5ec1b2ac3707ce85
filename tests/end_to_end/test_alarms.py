import asyncio
import os
import re
import shutil
import subprocess
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pika
import psutil
import pytest

from leveret.broker.cluster.alarms import DISK, MEMORY, Reading, shortages
from leveret.broker.server.machine import available_memory
from leveret.broker.server.resources import ResourceWatch
from leveret.broker.server.workers.board import new_board
from leveret.broker.server.workers.worker import Worker
from leveret.raft.storage.file_disk import FileDisk
from leveret.raft.storage.store import Store
from leveret.testing.cluster import WORKERS
from tests.broker.management.client import Api
from tests.end_to_end.orders import contents, declare, publish, wait_for_log
from tests.support import PERSISTENT, connect, wait_until

MIB = 1 << 20


class Publisher:
    """Notes what the broker says about blocking, and never waits for a confirm."""

    def __init__(self, node):
        self.reason = None
        self.connection = connect(node)
        self.connection.add_on_connection_blocked_callback(lambda _, frame: self._note(frame.method.reason))
        self.connection.add_on_connection_unblocked_callback(lambda *_: self._note(None))
        self.channel = self.connection.channel()

    def _note(self, reason):
        self.reason = reason

    def poll(self):
        self.connection.process_data_events(0)
        return self.reason

    def publish_until_blocked(self, queue):
        def attempt():
            self.channel.basic_publish("", queue, b"probe", PERSISTENT)
            return self.poll()

        return wait_until(attempt)


@pytest.fixture
def small_disk(tmp_path):
    """A folder, and whether it could be made a file system of 192 MiB for each worker."""
    volume = tmp_path / "volume"
    volume.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", f"size={192 * WORKERS}m", "tmpfs", volume]
    is_mounted = os.geteuid() == 0 and subprocess.run(mount, capture_output=True).returncode == 0
    yield volume, is_mounted
    if is_mounted:
        subprocess.run(["umount", "--lazy", volume], check=True)


def fill(node, queue, short_node):
    """Publishes until the broker blocks it. Returns how many messages were confirmed."""
    channel = connect(node, blocked_connection_timeout=0.1).channel()
    channel.confirm_delivery()
    confirmed = 0
    with pytest.raises(pika.exceptions.ConnectionBlockedTimeout):
        while True:
            assert short_node.is_running, short_node.log  # Its alarm would have lapsed.
            channel.basic_publish("", queue, bytes(MIB), PERSISTENT)
            confirmed += 1
    return confirmed


def test_a_disk_that_fills_blocks_publishers_everywhere_until_consumers_have_drained_it(small_disk, start_cluster):
    volume, is_mounted = small_disk
    cluster = start_cluster(0)
    small, other, _ = (cluster.add_node() for _ in range(3))
    small.data_dir = volume / "data"
    if not is_mounted:  # The three nodes share the disk, so each message takes three times its size.
        small.options += ["--disk-free-limit", str(shutil.disk_usage(volume).free - 450 * MIB)]
    cluster.start()
    declare(other, "orders")

    def spare_bytes():
        view = Api(small).get("/api/nodes/n0")
        return view["disk_free"] - view["disk_free_limit"]

    for _ in range(2):  # The second time, the room is inside the database's file.
        # The limit, the journal and the reserve leave just under 40 MiB of an empty volume.
        wait_until(lambda: spare_bytes() > 32 * MIB)  # The alarm clears before all that was consumed is freed.
        confirmed = fill(other, "orders", small)
        assert confirmed >= 10  # Each is stored twice for a while, and may count double in `disk_room`.
        publisher = Publisher(other)
        assert publisher.publish_until_blocked("orders") == "low on disk"
        assert len(contents(small, "orders", ack=True)) >= confirmed
        wait_until(lambda: publisher.poll() is None)  # noqa: B023
        publish(other, "orders", [b"again"])
    assert small.is_running
    wait_for_log(other, "Blocking publishers: n0 is low on disk")


def test_the_alarm_of_a_dead_node_lapses_and_returns_with_it(start_cluster):
    cluster = start_cluster()
    declare(cluster[0], "orders")
    cluster[2].options += ["--disk-free-limit", "1000000GB"]
    cluster[2].restart()
    publisher = Publisher(cluster[0])
    assert publisher.publish_until_blocked("orders") == "low on disk"
    before = contents(cluster[0], "orders")  # Through the probes' node, so after any that it took.
    assert Publisher(cluster[0]).publish_until_blocked("orders") == "low on disk"
    assert contents(cluster[0], "orders") == before
    [alarm] = wait_until(lambda: Api(cluster[0]).get("/api/audit?kind=alarm.set")["items"])
    assert (alarm["name"], alarm["details"]["source"]) == ("n2", "disk")

    cluster[2].kill()
    wait_until(lambda: publisher.poll() is None)
    publish(cluster[0], "orders", [b"taken"])
    cluster[2].start()
    assert publisher.publish_until_blocked("orders") == "low on disk"
    assert b"taken" in contents(cluster[1], "orders")


def heap_bytes(node):
    workers = node.processes[1:] or node.processes
    statuses = (Path(f"/proc/{worker.pid}/status").read_text() for worker in workers)
    return sum(int(re.search(r"RssAnon:\s*(\d+)", status)[1]) << 10 for status in statuses)


def test_the_memory_of_large_messages_goes_back_to_the_system(start_cluster):
    (node,) = start_cluster(1).nodes
    declare(node, "orders")
    idle, bodies = heap_bytes(node), [bytes(15 * MIB)] * 4
    publish(node, "orders", bodies)
    assert contents(node, "orders") == bodies
    wait_until(lambda: heap_bytes(node) < idle + 40 * MIB)


def test_memory_that_clients_take_blocks_publishers_until_it_is_free_again(start_cluster):
    (node,) = start_cluster(1).nodes
    declare(node, "orders")
    node.options += ["--memory-limit", str(heap_bytes(node) + 40 * MIB)]
    node.restart()
    publisher = Publisher(node)

    with connect(node) as hoarder:
        channel = hoarder.channel()
        wait_until(
            lambda: (
                channel.queue_declare("", exclusive=True, arguments={"note": "x" * 100_000})
                and "MiB of memory is in use" in node.log
            )
        )
        for _ in range(100):  # Well past the limit, so that no passing buffer is the cause.
            channel.queue_declare("", exclusive=True, arguments={"note": "x" * 100_000})
        assert publisher.publish_until_blocked("orders") == "low on memory"
    wait_until(lambda: publisher.poll() is None)
    publish(node, "orders", [b"again"])


def test_an_alarm_clears_only_well_inside_its_limit():
    def after(raised, used, free):
        return shortages(Reading(used, 1000, free, 1000), frozenset(raised))

    assert after([], used=1000, free=1000) == set()
    assert after([], used=1001, free=999) == {DISK, MEMORY}
    assert after([DISK, MEMORY], used=950, free=1050) == {DISK, MEMORY}
    assert after([DISK, MEMORY], used=899, free=1101) == set()
    assert shortages(Reading(0, 1, disk_free=101 << 30, disk_free_limit=100 << 30), frozenset([DISK])) == set()


def test_free_pages_in_the_database_count_only_while_the_journal_has_room_to_grow():
    assert shortages(Reading(0, 1, disk_free=600, disk_free_limit=1000, disk_reusable=5000), frozenset()) == set()
    assert shortages(Reading(0, 1, disk_free=400, disk_free_limit=1000, disk_reusable=5000), frozenset()) == {DISK}


def test_what_a_checkpoint_has_yet_to_write_is_not_free_space(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=192 * MIB, free=100 * MIB))
    with closing(asyncio.new_event_loop()) as loop, closing(FileDisk(tmp_path, loop, pytest.fail)) as disk:
        store, readings = Store(disk), []
        alarms = SimpleNamespace(local=frozenset(), measured=readings.append)
        settings = SimpleNamespace(name="n0", data_dir=tmp_path, memory_limit=1.0, disk_free_limit=96 * MIB)
        worker = Worker(settings, 0, 1, new_board())
        ResourceWatch(alarms, disk, store, settings, loop, worker, pytest.fail).close()
        store.put("pending", bytes(10 * MIB))
        ResourceWatch(alarms, disk, store, settings, loop, worker, pytest.fail).close()
    assert [reading.disk_free // MIB for reading in readings] == [100, 90]
    assert [shortages(reading, frozenset()) for reading in readings] == [set(), {DISK}]


@pytest.mark.parametrize(
    "files",
    [
        {"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/memory.max": "1000\n"},
        {
            "proc/self/cgroup": "0::/a/b\n",
            "sys/fs/cgroup/a/b/memory.max": "max\n",
            "sys/fs/cgroup/a/memory.max": "1000",
        },
        {"proc/self/cgroup": "3:cpu:/x\n2:memory:/docker/x\n", "sys/fs/cgroup/memory/memory.limit_in_bytes": "1000\n"},
    ],
)
def test_a_containers_limit_counts_as_all_the_memory_there_is(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert available_memory(tmp_path) == 1000


def test_a_system_without_cgroups_has_all_its_memory(tmp_path):
    assert available_memory(tmp_path) == psutil.virtual_memory().total
