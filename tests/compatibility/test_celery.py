import os
import signal
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
from celery import Celery
from celery.exceptions import TaskRevokedError

from tests.compatibility.celery_app import KINDS, create_app
from tests.support import QUORUM, connect, wait_until

PATIENCE_SECONDS = 60


@dataclass
class Worker:
    name: str
    kind: str
    log_path: Path
    client: Celery

    def send(self, task, *arguments, **options):
        return self.client.send_task(task, arguments, **options)

    def run(self, task, *arguments, **options):
        return self.send(task, *arguments, **options).get(PATIENCE_SECONDS)

    def inspect(self, what):
        return getattr(self.client.control.inspect([self.name], timeout=PATIENCE_SECONDS), what)()[self.name]


@contextmanager
def working(directory, kind, queue, worker_nodes, client_node):
    """One process that takes one task at a time."""
    name, log_path = f"{queue}@localhost", directory / "worker.log"
    command = [
        sys.executable,
        "-m",
        "tests.compatibility.celery_app",
        ";".join(n.url for n in worker_nodes),
        queue,
        kind,
    ]
    command += ["--hostname", name, "--concurrency", "1", "--prefetch-multiplier", "1", "--loglevel", "info"]
    with log_path.open("wb") as log:
        process = subprocess.Popen(command, cwd=Path(__file__).parents[2], stdout=log, stderr=log, process_group=0)
    try:
        wait_until(lambda: f"{name} ready." in log_path.read_text() or process.poll() is not None, PATIENCE_SECONDS)
        assert process.poll() is None
        with create_app(client_node.url, queue, kind) as client:
            yield Worker(name, kind, log_path, client)
    finally:
        print(log_path.read_text())  # Shown only for a test that fails.
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture(scope="module", params=KINDS)
def worker(request, shared_cluster, tmp_path_factory):
    directory, queue = tmp_path_factory.mktemp("celery"), f"tasks-{uuid.uuid4().hex[:8]}"
    with working(directory, request.param, queue, [shared_cluster[1]], shared_cluster[2]) as worker:
        yield worker
        assert "Connection to broker lost" not in worker.log_path.read_text()


def test_results_and_errors_come_back(worker):
    results = [worker.send("add", n, n) for n in range(50)]

    assert [result.get(PATIENCE_SECONDS) for result in results] == [2 * n for n in range(50)]
    with pytest.raises(ZeroDivisionError):
        worker.run("divide", 1, 0)


@pytest.mark.parametrize("countdown", [0, 1])
def test_a_task_is_retried(worker, countdown):
    assert worker.run("stubborn", 2, countdown) == 2


def test_remote_control(worker, name):
    control, only_it = worker.client.control, {"destination": [worker.name], "timeout": PATIENCE_SECONDS}
    assert control.ping(**only_it) == [{worker.name: {"ok": "pong"}}]
    assert "stubborn" in worker.inspect("registered")

    control.revoke(name, reply=True, **only_it)
    with pytest.raises(TaskRevokedError):
        worker.run("add", 1, 1, task_id=name)

    control.add_consumer(name, reply=True, **only_it)
    assert name in [queue["name"] for queue in worker.inspect("active_queues")]
    control.cancel_consumer(name, reply=True, **only_it)
    wait_until(lambda: name not in [queue["name"] for queue in worker.inspect("active_queues")])


def test_a_countdown_is_kept_by_the_broker_or_else_by_the_worker(worker):
    sent_at = time.time()
    ran_at, waited_in = worker.run("arrival", countdown=3)

    assert ran_at - sent_at > 2.99  # Deadlines are in whole milliseconds.
    assert waited_in == (["celery_delayed_0", "celery_delayed_1"] if worker.kind == "quorum-delayed" else [])


def test_countdown_tasks_do_not_starve_others_at_prefetch_1(worker):
    waiting = [worker.send("add", n, n, countdown=3600) for n in range(5)]

    assert worker.run("add", 2, 3) == 5
    assert not any(result.ready() for result in waiting)
    assert len(worker.inspect("scheduled")) == (0 if worker.kind == "quorum-delayed" else 5)


@pytest.mark.parametrize("kind", ["default", "quorum-delayed"])
@pytest.mark.parametrize("dying", ["its own node", "the leader"])
def test_a_worker_outlives_a_node(start_cluster, tmp_path, kind, dying):
    cluster = start_cluster()
    with connect(cluster[0]) as connection:  # Which makes this node its leader.
        connection.channel().queue_declare("tasks", durable=True, arguments=None if kind == "default" else QUORUM)
    worker_nodes = cluster.nodes[:2] if dying == "its own node" else [cluster[1]]
    with working(tmp_path, kind, "tasks", worker_nodes, cluster[2]) as worker:
        assert worker.run("add", 1, 1) == 2
        results = [worker.send("add", n, n, countdown=3) for n in range(10)]

        cluster[0].kill()
        results += [worker.send("add", n, n) for n in range(10, 20)]

        assert [result.get(PATIENCE_SECONDS) for result in results] == [2 * n for n in range(20)]
        assert ("Connection to broker lost" in worker.log_path.read_text()) == (dying == "its own node")
        wait_until(lambda: worker.client.control.ping([worker.name]), PATIENCE_SECONDS)
