import json
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from leveret.broker.cli.main import main


class Leveret:
    def __init__(self, node, vhost="/"):
        self.env = {"LEVERET_URL": node.http_url, "LEVERET_VHOST": vhost}

    def __call__(self, *args, input=None, code=0, env=None):
        result = CliRunner().invoke(main, args, input, self.env | (env or {}), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    def json(self, *args, **kwargs):
        return json.loads(self(*args, "--json", **kwargs).stdout)

    def bodies(self, queue):
        return [message["payload"] for message in self.json("queues", "browse", queue, "-n", "10000")]

    def start(self, *args, **streams):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
        return subprocess.Popen([sys.executable, "-m", "leveret.broker", *args], env=os.environ | self.env, **streams)


@pytest.fixture
def leveret(shared_cluster, name):
    """In a vhost of the test's own, which has the queue `q`."""
    run = Leveret(shared_cluster[1], name)
    run("vhosts", "declare", name)
    run("queues", "declare", "q")
    yield run
    run("vhosts", "delete", name, "--yes")


@pytest.fixture
def leveret_at():
    return Leveret
