import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from leveret.broker.server import sources
from leveret.broker.server.resources import queue_limit
from leveret.broker.server.settings import Address
from tests.support import connect

SECRET = "a secret of over twenty characters"


@pytest.fixture
def load(tmp_path):
    def load(toml="", flags=None, **environment):
        file = tmp_path / "leveret.toml"
        file.write_bytes(toml if isinstance(toml, bytes) else toml.encode())
        return sources.load(flags or {}, environment, file)

    return load


def test_a_flag_beats_a_variable_which_beats_the_file(load):
    toml = 'name = "file"\ndefault-user = "file"\nmax_message_size = 1000\nallow-remote-guest = true'
    settings = load(toml, {"name": "flag", "amqp": None}, LEVERET_NAME="variable", LEVERET_DEFAULT_USER="variable")
    assert (settings.name, settings.default_user, settings.max_message_size) == ("flag", "variable", 1000)
    assert settings.allow_remote_guest and settings.amqp == Address("127.0.0.1", 5672)
    assert not load(toml, LEVERET_ALLOW_REMOTE_GUEST="no").allow_remote_guest


@pytest.mark.parametrize(
    "peers", ['peers = "n0=a:1,n1=b:2"', 'peers = ["n0=a:1", "n1=b:2"]', '[peers]\nn0 = "a:1"\nn1 = "b:2"']
)
def test_peers_may_be_text_a_list_or_a_table(load, peers):
    assert load(peers, LEVERET_CLUSTER_SECRET=SECRET).peers == {"n0": ("a", 1), "n1": ("b", 2)}


def test_a_file_saved_on_windows_is_read_and_its_paths_start_beside_it(load, tmp_path):
    assert load(b'\xef\xbb\xbfname = "a"\r\ndata-dir = "data"\r\n').data_dir == tmp_path / "data"


@pytest.mark.parametrize(
    ("toml", "environment", "complaint"),
    [
        ('datadir = "x"', {}, "'datadir' in .* is not a setting: did you mean data-dir"),
        ("", {"LEVERET_PEER": "x"}, "LEVERET_PEER is not a setting: did you mean LEVERET_PEERS"),
        ("", {"LEVERET_PORT": "5672"}, "LEVERET_PORT is not a setting"),
        ("", {"LEVERET_AMQP": "5672"}, "LEVERET_AMQP: '5672' is not HOST:PORT"),
        ("", {"LEVERET_ALLOW_REMOTE_GUEST": "maybe"}, "LEVERET_ALLOW_REMOTE_GUEST: 'maybe' is not true or false"),
        ("", {"LEVERET_DEFAULT_PASSWORD": ""}, "LEVERET_DEFAULT_PASSWORD: it may not be empty"),
        ("default-password = 1.10", {}, "'default-password' in .*in quotes"),
        ('log-level = "loud"', {}, "'log-level' in .*not one of debug"),
        ('data-dir = "a"\ndata_dir = "b"', {}, "set twice"),
        ("name: a", {}, "not valid TOML.*line 1"),
        ("a = " + "[" * 5000, {}, "not valid TOML"),
        ('name = "a"'.encode("utf-16"), {}, "not UTF-8"),
        ("#" * 70_000, {}, "larger than"),
        ('amqps = "a:1"', {}, "need --tls-cert"),
        ('tls-cert = "a"', {}, "no effect"),
        ('tls-client-certs = "required"', {}, "needs --tls-client-ca"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_mistake_is_refused_by_name(load, toml, environment, complaint):
    with pytest.raises(ValueError, match=complaint):
        load(toml, **environment)


def test_variables_of_kubernetes_and_of_the_client_commands_are_left_alone(load):
    others = {
        "LEVERET_SERVICE_HOST": "10.0.0.1",
        "LEVERET_SERVICE_PORT_AMQP": "5672",
        "LEVERET_PORT": "tcp://10.0.0.1:5672",
        "LEVERET_PORT_5672_TCP": "tcp://10.0.0.1:5672",
        "LEVERET_HTTP_PORT_15672_TCP_ADDR": "10.0.0.2",
        "LEVERET_URL": "http://localhost:15672",
        "LEVERET_PASSWORD": "x",
        "LEVERET_CONSUMER_TIMEOUT": "",
    }
    assert load(**others) == load()


def test_the_command_names_a_mistake_in_one_line(tmp_path):
    command = [
        sys.executable,
        "-m",
        "leveret.broker",
        "serve",
        "--data-dir",
        tmp_path,
        "--config",
        tmp_path / "absent.toml",
    ]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("LEVERET_")}
    result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=60)
    assert result.returncode == 1
    assert result.stderr == f"Error: cannot read {tmp_path / 'absent.toml'} (No such file or directory)\n"


def test_a_node_follows_its_file_and_logs_json(start_cluster, tmp_path):
    (tmp_path / "leveret.toml").write_text('log-format = "json"\nlog-level = "debug"')
    [node] = start_cluster(1, options=["--config", str(tmp_path / "leveret.toml")]).nodes
    connect(node).close()
    node.stop()
    records = [json.loads(line) for line in node.log.splitlines()]
    assert all({"time", "level", "logger", "message", "node"} <= record.keys() for record in records)
    assert any("is ready" in record["message"] for record in records)


def test_the_manual_lists_every_setting_with_its_default():
    manual = (Path(__file__).parents[2] / "docs/settings.md").read_text()
    rows = dict(re.findall(r"^\| `([a-z-]+)` \| *(.*?) *\|", manual, re.MULTILINE))
    assert rows.keys() == set(map(sources.key, sources.FIELDS))
    for name, field in sources.FIELDS.items():
        if default := field.metadata["default"]:
            assert rows[sources.key(name)] == f"`{default}`"


def test_the_queue_limit_follows_the_memory_unless_it_is_set(load):
    assert queue_limit(load('memory-limit = "8GiB"')) == 50_000
    assert queue_limit(load('memory-limit = "320MiB"')) == 10_240
    assert queue_limit(load('memory-limit = "320MiB"\nmax-queues = 80000')) == 80_000
