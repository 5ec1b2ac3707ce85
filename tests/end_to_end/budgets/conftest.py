"""Nodes as a container would run them: each under a memory limit of the kernel's, on a small volume of its own."""

import os
import subprocess
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from chaos.backends.volume import Volume
from leveret.testing.cluster import Cluster, Node
from tests.support import assert_no_internal_errors

MIB = 1 << 20
CGROUPS = Path("/sys/fs/cgroup")


@contextmanager
def memory_cgroup(limit):
    """A group inside that of the tests, so that any limit on them still holds."""
    memberships = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    controller, limit_file = ("memory", "memory.limit_in_bytes") if "memory" in memberships else ("", "memory.max")
    group = CGROUPS / controller / memberships[controller].lstrip("/") / f"leveret-test-{uuid.uuid4().hex[:8]}"
    try:
        group.mkdir()
    except OSError as error:
        pytest.skip(f"cannot make a cgroup: {error}")
    try:
        if not (group / limit_file).exists():
            pytest.skip("the memory controller is not delegated to the tests' cgroup")
        (group / limit_file).write_text(str(limit))
        yield group
    finally:
        group.rmdir()


@contextmanager
def mounted(path, size, file_system):
    if file_system == "ext4":
        volume = Volume(path, size)
        try:
            yield
        finally:
            volume.close()
        return
    path.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", path], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", path], check=True)


@pytest.fixture
def confined(tmp_path, monkeypatch):
    """Starts a cluster with default settings. `volumes` has a size for each node."""
    if os.geteuid():
        pytest.skip("needs root, to mount volumes")
    groups, launch = {}, Node._launch

    def launch_confined(node):
        launch(node)
        if node in groups:
            (groups[node] / "cgroup.procs").write_text(str(node.process.pid))

    def start(volumes=(1024 * MIB,), memory=512 * MIB, file_system="ext4", options=()):
        cluster = Cluster(tmp_path, len(volumes), options=options)
        for node, size in zip(cluster.nodes, volumes, strict=True):
            stack.enter_context(mounted(tmp_path / node.name, size, file_system))
            node.data_dir = tmp_path / node.name / "data"
            if memory:
                groups[node] = stack.enter_context(memory_cgroup(memory))
        stack.callback(assert_no_internal_errors, cluster)
        return stack.enter_context(cluster)

    monkeypatch.setattr(Node, "_launch", launch_confined)
    with ExitStack() as stack:
        yield start
