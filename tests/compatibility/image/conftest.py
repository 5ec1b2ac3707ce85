"""These need a Docker engine on this machine, and root. BASE_IMAGE and PLAIN_PYTHON go to the image's build."""

import subprocess
from contextlib import closing
from pathlib import Path

import docker
import pytest

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="session")
def engine():
    with closing(docker.from_env()) as client:
        yield client


@pytest.fixture(scope="session")
def build():
    def build(*options):
        command = ["docker", "build", "--file=deploy/Dockerfile", "--build-arg=BASE_IMAGE", *options, "."]
        return subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    return build


@pytest.fixture(scope="session")
def image(build):
    result = build("--build-arg=PLAIN_PYTHON", "--tag=leveret-test")
    assert result.returncode == 0, result.stdout[-4000:]
    return "leveret-test"
