"""The image where RabbitMQ's was."""

import os
import secrets
import shutil
import subprocess
from pathlib import Path

import pika
import pytest
import requests
from pika.exceptions import ProbableAuthenticationError

from tests.support import PERSISTENT, wait_until

COMPOSE = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]


def healthy_address(container):
    def is_healthy():
        container.reload()
        assert container.status == "running", container.logs().decode()
        return container.attrs["State"]["Health"]["Status"] == "healthy"

    wait_until(is_healthy, 60)
    (network,) = container.attrs["NetworkSettings"]["Networks"].values()
    return network["IPAddress"]


def output(container, *command):
    result = container.exec_run(command)
    assert result.exit_code == 0, result.output
    return result.output.decode()


def snapshot(folder):
    paths = (folder, *folder.rglob("*"))
    return {path: (path.stat().st_uid, path.stat().st_mode, path.stat().st_ctime_ns) for path in paths}


@pytest.fixture
def run(engine, image):
    containers = []

    def run(command=None, **options):
        containers.append(
            engine.containers.run(image, command, detach=True, healthcheck={"interval": 10**9}, **options)
        )
        return containers[-1]

    yield run
    for container in containers:
        container.remove(force=True, v=True)


@pytest.fixture
def compose(engine, image, tmp_path):
    shutil.copytree(Path(__file__).parent / "shop", tmp_path / "shop")
    project = f"shop{secrets.token_hex(3)}"

    def compose(*words):
        subprocess.run([*COMPOSE, "--project-name", project, *words], cwd=tmp_path / "shop", check=True)
        return engine.containers.list(all=True, filters={"label": f"com.docker.compose.project={project}"})

    yield compose
    compose("down", "--volumes", "--timeout", "0")


def test_a_compose_service_works_with_only_its_image_changed_and_keeps_its_messages(compose, tmp_path):
    data = tmp_path / "shop/data"
    (data / "mnesia/rabbit@rabbitmq").mkdir(parents=True)
    (data / "mnesia/rabbit@rabbitmq/node-type.txt").write_text("disc.\n")
    os.chown(data, 1234, 1234)
    data.chmod(0o700)
    before = snapshot(data / "mnesia")

    def connect(address):
        return pika.BlockingConnection(pika.URLParameters(f"amqp://shop:secret@{address}/orders"))

    (container,) = compose("up", "--detach")
    address = healthy_address(container)
    with connect(address) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        for number in range(100):
            channel.basic_publish("", "paid", b"%d" % number, PERSISTENT, mandatory=True)
    assert requests.get(f"http://{address}:8080/api/nodes", auth=("shop", "secret")).json()[0]["mem_limit"] == 512 << 20
    assert 'queue="paid"' in requests.get(f"http://{address}:15692/metrics/per-object").text
    output(container, "rabbitmq-diagnostics", "check_port_listener", "1883")
    assert "Uid:\t999\t999\t999" in output(container, "cat", "/proc/1/status")
    log = container.logs().decode()
    for words in ("collect_statistics_interval", "RABBITMQ_ERLANG_COOKIE", "/var/lib/rabbitmq/mnesia/rabbit@rabbitmq"):
        assert log.count(words) == 1, log

    compose("down")
    (container,) = compose("up", "--detach")
    with connect(healthy_address(container)) as connection:
        channel = connection.channel()
        assert [channel.basic_get("paid")[2] for _ in range(101)] == [*(b"%d" % n for n in range(100)), None]
    assert snapshot(data / "mnesia") == before


def test_a_start_script_sets_the_node_up_and_guest_is_told_why_it_is_refused(run):
    script = """
        rabbitmq-plugins enable --offline rabbitmq_stomp
        rabbitmq-server -detached
        rabbitmqctl wait --timeout 60 /var/lib/rabbitmq/mnesia/rabbit.pid
        rabbitmqctl add_user ann secret
        rabbitmqctl set_permissions -p / ann '.*' '.*' '.*'
        rabbitmqctl stop
        echo restarting
        exec docker-entrypoint.sh rabbitmq-server
    """
    container = run(["sh", "-ec", script])
    wait_until(lambda: b"is ready" in container.logs().partition(b"restarting")[2], 60)
    address = healthy_address(container)
    pika.BlockingConnection(pika.URLParameters(f"amqp://ann:secret@{address}/")).close()
    assert "port: 61613" in output(container, "rabbitmq-diagnostics", "listeners")
    with pytest.raises(ProbableAuthenticationError, match=r"loopback_users\.guest = false"):
        pika.BlockingConnection(pika.URLParameters(f"amqp://guest:guest@{address}/"))
    assert container.exec_run("rabbitmqctl list_users", user="4321").exit_code == 69


def test_a_volume_at_var_lib_leveret_keeps_its_user(run, tmp_path):
    os.chown(tmp_path, 10001, 10001)
    container = run(volumes=[f"{tmp_path}:/var/lib/leveret"], read_only=True)
    healthy_address(container)
    assert (tmp_path / "format").stat().st_uid == 10001
    assert "n0" in output(container, "leveret", "status")


def test_a_wrong_directory_is_refused_and_left_as_it_is(run, tmp_path):
    (tmp_path / "notes.txt").touch()
    tmp_path.chmod(0o755)
    before = snapshot(tmp_path)
    container = run(volumes=[f"{tmp_path}:/var/lib/leveret"])
    assert container.wait()["StatusCode"] == 1
    assert b"is not a data directory" in container.logs()
    assert snapshot(tmp_path) == before


def test_the_build_fails_where_it_cannot_compile(build, engine):
    base = os.environ.get("BASE_IMAGE")
    if not (base and Path(__file__).parents[3].joinpath("deploy/wheels").exists()):
        pytest.skip("the build would install a compiler")
    if engine.containers.run(base, ["sh", "-c", "command -v cc || true"], remove=True):
        pytest.skip("the base image has a compiler")
    result = build("--force-rm")
    assert result.returncode and "There is no C compiler" in result.stdout.rpartition("Running in")[2]
