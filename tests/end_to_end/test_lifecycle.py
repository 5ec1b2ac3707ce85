import re
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pika
import pytest
from pika.exceptions import ConnectionClosedByBroker

from leveret.broker.server.secret import load_secret
from leveret.testing.cluster import Cluster
from tests.end_to_end.orders import bodies, contents, declare, failed_start, publish, wait_for_log
from tests.support import assert_no_internal_errors, connect, wait_until


@pytest.fixture
def unstarted(tmp_path):
    cluster = Cluster(tmp_path)
    yield cluster
    cluster.__exit__()
    assert_no_internal_errors(cluster)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port.number)) == 0


@pytest.mark.parametrize(
    ("port", "advice"), [("amqp", "change --amqp"), ("http", "change --http"), ("peer", "choose another port")]
)
def test_a_port_in_use_gets_one_line(unstarted, port, advice):
    number = getattr(unstarted[0], port).number
    with socket.create_server(("127.0.0.1", number)):
        line = failed_start(unstarted[0])
    assert str(number) in line
    assert advice in line


def test_a_port_that_is_taken_while_the_node_waits_for_its_peers_gets_one_line(unstarted):
    node = unstarted[0]
    node.start(wait=False)
    wait_until(lambda: is_listening(node.http))
    with socket.create_server(("127.0.0.1", node.amqp.number)):
        for peer in unstarted.nodes[1:]:
            peer.start(wait=False)
        assert node.process.wait(60) == 1
    assert "change --amqp" in node.log.splitlines()[-1]


@pytest.mark.parametrize(
    ("file", "text", "advice"),
    [("notes.txt", "", "choose a new or empty one"), ("format", "leveret 999\n", "run the newer release")],
)
def test_a_foreign_or_newer_directory_gets_one_line(unstarted, file, text, advice):
    unstarted[0].data_dir.mkdir()
    (unstarted[0].data_dir / file).write_text(text)
    assert advice in failed_start(unstarted[0])


def test_another_nodes_directory_gets_one_line_whether_or_not_that_node_runs(unstarted):
    owner, intruder, _ = unstarted.nodes
    owner.start(wait=False)
    wait_until(lambda: is_listening(owner.http))
    intruder.data_dir = owner.data_dir
    assert "stop it, or give each node its own" in failed_start(intruder)
    owner.stop()
    assert owner.process.returncode == 0
    assert "start with --name n0" in failed_start(intruder)


def test_a_new_volume_may_hold_what_its_storage_server_put_there(start_cluster):
    node = start_cluster(0).add_node()
    (node.data_dir / ".snapshot").mkdir(parents=True)
    node.start()
    declare(node, "orders")
    assert contents(node, "orders") == []


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("is_replaced", [False, True], ids=["moved", "replaced"])
def test_a_directory_that_is_taken_from_under_its_node_stops_it_and_can_be_put_back(
    start_cluster, workers, is_replaced
):
    (node,) = start_cluster(1, env={"LEVERET_WORKERS": str(workers)}).nodes
    moved, copy = node.data_dir.with_name("moved"), node.data_dir.with_name("copy")
    declare(node, "orders")
    shutil.copytree(node.data_dir, copy)
    publish(node, "orders", [b"kept"])
    node.pause()
    node.data_dir.rename(moved)
    if is_replaced:
        copy.rename(node.data_dir)
    node.resume()
    assert node.process.wait(60) == 1
    assert 1 <= node.log.count("the data directory was moved, replaced or deleted") <= workers
    if is_replaced:
        node.data_dir.rename(copy)
    assert not node.data_dir.exists()
    moved.rename(node.data_dir)
    node.start()
    assert contents(node, "orders") == [b"kept"]


@pytest.mark.parametrize("secret", ["", "too short"])
def test_a_missing_or_weak_secret_gets_one_line(unstarted, secret):
    unstarted[0].env["LEVERET_CLUSTER_SECRET"] = secret
    assert "needs LEVERET_CLUSTER_SECRET" in failed_start(unstarted[0])


def test_a_node_says_once_why_it_has_no_peers_and_takes_no_client_until_it_has(unstarted):
    node, stranger, _ = unstarted.nodes
    secret = node.env["LEVERET_CLUSTER_SECRET"]
    stranger.env["LEVERET_CLUSTER_SECRET"] = "the secret of another cluster"
    node.start(wait=False)
    stranger.start(wait=False)

    wait_for_log(node, "Cannot reach node n2")
    (line,) = wait_for_log(node, "does not share this node's secret")
    assert "n1" in line
    assert "Give every node the same cluster secret" in line
    assert node.log.count("Cannot reach node n2") == node.log.count("Waiting for all the listed nodes") == 1
    assert secret not in node.log
    assert not is_listening(node.amqp)

    stranger.kill()
    stranger.env = node.env
    unstarted.start()
    node.wait_until_ready()
    declare(node, "orders")


def test_those_who_make_a_secret_file_at_once_get_the_same_private_secret(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        (secret,) = set(pool.map(load_secret, [tmp_path / "secret"] * 8))
    (file,) = tmp_path.iterdir()
    assert len(secret) >= 32
    assert file.stat().st_mode & 0o077 == 0


def test_nodes_form_a_cluster_from_a_shared_secret_file(start_cluster, tmp_path):
    cluster = start_cluster(env={"LEVERET_CLUSTER_SECRET": "", "LEVERET_CLUSTER_SECRET_FILE": str(tmp_path / "secret")})
    assert all((tmp_path / "secret").read_text().strip() not in node.log for node in cluster.nodes)


def test_sigterm_tells_clients_hands_over_and_loses_nothing(start_cluster):
    cluster = start_cluster()
    declare(cluster[0], "orders")
    publish(cluster[0], "orders", bodies(20))
    client = connect(cluster[0])
    cluster[0].stop()
    assert cluster[0].process.returncode == 0
    with pytest.raises(ConnectionClosedByBroker, match="shutdown"):
        client.process_data_events(30)
    assert re.search(r"Handed over (\d+) of \1 leaderships", cluster[0].log)
    assert contents(cluster[1], "orders") == bodies(20)

    cluster.start()
    for node in cluster.nodes:
        node.signal(signal.SIGTERM)
    assert [node.process.wait(60) for node in cluster.nodes] == [0, 0, 0]
    cluster.start()
    assert contents(cluster[2], "orders") == bodies(20)


@pytest.fixture
def first_port():
    """`leveret cluster` takes three ports in a row, and those 10000 and 20000 above."""
    for first in range(10_100, 12_000, 3):
        with ExitStack() as tokens:
            try:
                for port in (first + step + offset for step in range(3) for offset in (0, 10_000, 20_000)):
                    # How the fixtures reserve theirs, and so what keeps them off these.
                    tokens.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind(("127.0.0.1", port))
                    socket.create_server(("127.0.0.1", port)).close()
            except OSError:
                continue
            yield first
            return
    raise AssertionError("no ports are free")


def test_leveret_cluster_prints_how_to_connect_and_stops_at_ctrl_c(tmp_path, first_port):
    command = [
        sys.executable,
        "-P",
        "-m",
        "leveret.broker",
        "cluster",
        "--data-dir",
        tmp_path,
        "--port",
        str(first_port),
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env={}) as process:
        try:
            url = next(word for line in process.stdout for word in line.split() if word.startswith("amqp://"))
            with pika.BlockingConnection(pika.URLParameters(url)) as connection:
                connection.channel().queue_declare("orders", durable=True)
        finally:
            process.send_signal(signal.SIGINT)
        output = process.stdout.read()
    assert process.returncode == 0
    assert output.count("INFO    Stopping") == 3
    assert "Traceback" not in output
