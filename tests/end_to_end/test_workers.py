import shutil
import signal
import socket
from contextlib import ExitStack

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from leveret.broker.server.machine import available_cores
from leveret.broker.server.workers.folders import default_count, settle_count
from leveret.raft.storage.directory import DirectoryError
from leveret.testing.cluster import Cluster
from tests.broker.management.client import Api
from tests.conftest import checked
from tests.end_to_end.orders import bodies, contents, declare, is_usable, leveret, publish
from tests.support import CLASSIC, QUORUM, connect, wait_until

ORDERS = bodies(10)
QUEUES = [f"q{number}" for number in range(6)]
GIB = 1 << 30


@pytest.fixture
def start_nodes(tmp_path):
    """Takes the number of workers of each."""

    def start(*counts, zones=(), options=()):
        cluster = Cluster(tmp_path, len(counts), options=options)
        for node, count in zip(cluster.nodes, counts, strict=True):
            node.workers = count
        for node, zone in zip(cluster.nodes, zones, strict=False):
            node.options += ["--zone", zone]
        return stack.enter_context(checked(cluster))

    with ExitStack() as stack:
        yield start


def fill(node):
    for number, queue in enumerate(QUEUES):
        declare(node, queue, CLASSIC if number < 3 else QUORUM)
        publish(node, queue, ORDERS)


def assert_whole(node):
    assert {queue: contents(node, queue) for queue in QUEUES} == dict.fromkeys(QUEUES, ORDERS)


def workers_of(node, name=None):
    return Api(node).get(f"/api/nodes/{name or node.name}")["workers"]


def worker_process(node, index):
    return psutil.Process(int(workers_of(node)[index]["os_pid"]))


def await_ready(node):
    def is_ready():
        try:
            return Api(node).status("GET", "/ready") == 200
        except OSError:
            return False

    wait_until(is_ready)


def metric(node, name):
    families = text_string_to_metric_families(Api(node).request("GET", "/metrics").data.decode())
    return sum(sample.value for family in families for sample in family.samples if sample.name == name)


def restart_with(node, workers):
    node.stop()
    assert node.process.returncode == 0
    node.workers = workers
    node.start()


def test_three_workers_are_one_node_that_outlives_each_of_them_and_any_change_of_their_number(start_nodes):
    (node,), published = start_nodes(3).nodes, "rabbitmq_global_messages_received_total"
    api = Api(node)
    fill(node)
    with ExitStack() as stack:
        for _ in range(24):
            stack.enter_context(connect(node))
        connections = api.get("/api/connections")
        assert {each["node"] for each in connections} == {"n0"} and len({each["worker"] for each in connections}) > 1
        assert metric(node, "rabbitmq_connections") == 24
    (view,) = api.get("/api/nodes")
    assert (view["name"], view["os_pid"], view["queue_leaders"]) == ("n0", str(node.process.pid), 6)
    assert [each["queue_leaders"] for each in view["workers"]] == [2, 2, 2]
    assert view["mem_used"] > 2 * min(each["mem_used"] for each in view["workers"]) > 0
    assert {(queue["leader"], *queue["members"]) for queue in api.get("/api/queues")} == {("n0", "n0")}
    assert metric(node, "rabbitmq_queue_messages") == metric(node, published) == 60

    for index in 2, 0:
        victim = worker_process(node, index)
        victim.kill()
        wait_until(lambda victim=victim: not victim.is_running())
        await_ready(node)
        wait_until(lambda: all(is_usable(node, queue) for queue in QUEUES))
        assert_whole(node)
        assert metric(node, published) == (60 if index else 0)  # A counter keeps its value, or starts over.

    restart_with(node, 1)
    wait_until(lambda: len(node.processes) == 2 and not (node.data_dir / "workers/2").exists())
    assert_whole(node)
    assert "empty its data directory" not in node.log
    restart_with(node, 2)
    wait_until(lambda: [each.get("queue_leaders") for each in workers_of(node)] == [3, 3])
    node.kill()
    node.workers = ""
    node.start()
    assert len(workers_of(node)) == 2
    assert_whole(node)


def test_nodes_with_different_numbers_form_a_cluster_and_say_what_depends_on_a_zone(start_nodes):
    cluster = start_nodes(2, 1, 2, zones=("east", "east", "west"))
    fill(cluster[2])
    queues = {queue["name"]: queue for queue in Api(cluster[1]).get("/api/queues")}
    assert all(sorted(queues[name]["members"]) == ["n0", "n1", "n2"] for name in QUEUES[3:])
    assert [queues[name]["critical_zones"] for name in QUEUES] == [["west"]] * 3 + [["east"]] * 3
    status = leveret("status", "--url", cluster[0].http_url).stdout
    assert "losing zone east would stop the cluster" in status
    assert "would not survive the loss of zone west: q0, q1, q2" in status

    cluster[0].kill()
    assert_whole(cluster[1])
    assert Api(cluster[1]).get("/api/overview")["unreachable_nodes"] == ["n0"]


def test_a_zone_is_kept_until_it_is_turned_off(start_nodes):
    (node,) = start_nodes(1, zones=["East"]).nodes
    for node.options, zone in ([], "east"), (["--zone", "off"], None):
        node.restart()
        assert Api(node).get("/api/nodes/n0")["zone"] == zone


@pytest.mark.slow
def test_a_frozen_worker_is_replaced_and_ports_are_shared_with_nobody_else(start_nodes):
    (node,) = start_nodes(2, options=["--disconnected-timeout", "1"]).nodes
    fill(node)
    frozen = worker_process(node, 1)
    frozen.send_signal(signal.SIGSTOP)
    wait_until(lambda: not frozen.is_running())
    await_ready(node)
    assert_whole(node)

    Api(node).put("/api/nodes/n0/drain")
    wait_until(lambda: socket.socket().connect_ex(("127.0.0.1", node.amqp.number)))
    options = (
        "--workers",
        "2",
        "--amqp",
        str(node.amqp),
        "--http",
        "off",
        "--data-dir",
        node.data_dir.with_name("other"),
    )
    assert f"cannot listen on {node.amqp}" in leveret("serve", *options).stdout


@pytest.mark.slow
def test_a_start_on_the_wrong_directory_with_fewer_workers_loses_nothing(start_nodes):
    cluster = start_nodes(1, 1, 2)
    node, api = cluster[2], Api(cluster[0])
    fill(node)
    node.kill()
    own, node.data_dir, node.workers = node.data_dir, node.data_dir.with_name("wrong"), 1
    node.start()
    wait_until(lambda: all(queue["state"] == "running" for queue in api.get("/api/queues")))
    node.kill()
    node.data_dir = own
    node.start()
    wait_until(lambda: len(workers_of(cluster[0], "n2")) == 1, 60)
    wait_until(lambda: [queue["messages"] for queue in api.get("/api/queues")] == [len(ORDERS)] * len(QUEUES))
    assert_whole(cluster[0])


@pytest.mark.slow
def test_a_start_on_the_wrong_directory_with_more_workers_changes_no_number(start_nodes):
    cluster = start_nodes(1, 1, 1)
    node = cluster[2]
    fill(node)
    node.kill()
    own, node.data_dir, node.workers = node.data_dir, node.data_dir.with_name("wrong"), 2
    node.start()
    node.kill()
    node.data_dir, node.workers = own, ""
    node.start()
    wait_until(lambda: len(workers_of(cluster[0], "n2")) == 1, 60)
    wait_until(lambda: [each.get("messages") for each in Api(node).get("/api/queues")] == [len(ORDERS)] * len(QUEUES))
    assert_whole(cluster[0])


@pytest.mark.slow
def test_a_node_with_workers_is_moved_and_goes_on_alone(start_nodes):
    cluster = start_nodes(2, 1)
    node = cluster[0]
    fill(node)
    cluster.kill()
    node.data_dir = shutil.copytree(node.data_dir, node.data_dir.with_name("moved"))
    assert "one worker" in leveret("recover", "--yes", "--data-dir", node.data_dir / "workers/1").stdout
    report = leveret("recover", "--yes", "--data-dir", node.data_dir).stdout
    assert "without n1." in report and "loses ALL" not in report
    node.start()
    assert_whole(node)


def test_a_new_directory_takes_half_of_the_cores_and_an_old_one_keeps_its_number(tmp_path, monkeypatch):
    assert [default_count(cores, 64 * GIB, 64 * GIB) for cores in (0.5, 2, 3, 8, 128)] == [1, 1, 1, 4, 16]
    assert default_count(64, GIB // 2, 64 * GIB) == default_count(64, 64 * GIB, 2 * GIB) == 2
    monkeypatch.setattr("leveret.broker.server.workers.folders.available_cores", lambda: 4)
    new, old = tmp_path / "new", tmp_path / "old"
    (old / "store").mkdir(parents=True)
    new.mkdir()
    assert [settle_count(old, asked, 8 * GIB) for asked in (None, 3, None, 1, None)] == [1, 3, 3, 1, 1]
    assert settle_count(new, None, 8 * GIB) == 2
    (new / "workers/count").write_text("four")
    with pytest.raises(DirectoryError, match="give --workers"):
        settle_count(new, None, 8 * GIB)
    assert [settle_count(new, asked, 8 * GIB) for asked in (1, None)] == [1, 1]


def test_more_workers_than_the_memory_holds_are_refused_before_they_are_remembered(tmp_path):
    assert settle_count(tmp_path, 4, GIB) == 4
    with pytest.raises(DirectoryError, match="lower --workers"):
        settle_count(tmp_path, 40, GIB)
    assert settle_count(tmp_path, None, GIB // 8) == 4


@pytest.mark.parametrize(
    "files",
    [
        {"proc/self/cgroup": "0::/pod/app", "sys/fs/cgroup/pod/cpu.max": "50000 100000"}
        | {"sys/fs/cgroup/pod/app/cpu.max": "max 100000"},
        {"proc/self/cgroup": "3:cpu,cpuacct:/app", "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "50000"}
        | {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000"},
    ],
)
def test_a_containers_cpu_limit_counts(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert available_cores(tmp_path) == 0.5


def test_a_node_says_that_its_zone_waits_for_the_feature_level(start_cluster):
    (node,) = start_cluster(1, options=["--max-feature-level", "1", "--zone", "east"]).nodes
    wait_until(lambda: "The zone 'east' takes effect once the cluster is at feature level 2" in node.log)
