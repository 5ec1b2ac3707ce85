"""A cluster of the first release changes over one node at a time."""

import subprocess
import sys

from chaos import history
from chaos.faults import UPGRADE
from chaos.releases import FIRST_RELEASE, ROOT, program_of
from leveret.raft.levels import FIRST_LEVEL, LATEST_LEVEL
from leveret.testing.cluster import PROGRAM
from tests.broker.management.client import Api, path
from tests.end_to_end.orders import bodies, contents, declare, failed_start, leveret, publish, wait_for_log
from tests.support import wait_until


def install(node, program, *options):
    node.stop()
    node.program, node.options = program, list(options)


def level(node):
    return Api(node).get(path("overview"))["feature_level"]


def test_nothing_confirmed_is_lost_under_load(tmp_path):
    options = ["--faults", "upgrade", "--seconds", 0, "--min-faults", len(UPGRADE), "--seed", 1, "--out", tmp_path]
    run = subprocess.run([sys.executable, "-m", "chaos", *map(str, options)], cwd=ROOT, capture_output=True, text=True)

    assert run.returncode == 0, run.stdout + run.stderr
    events = history.read(tmp_path / history.FILE_NAME)
    assert [each.fault for each in events if isinstance(each, history.Injected)] == [fault for fault, _ in UPGRADE]
    for node in ("n0", "n1", "n2"):
        assert f"Took up feature level {LATEST_LEVEL}" in (tmp_path / f"{node}.log").read_text()


def test_the_way_back_is_open_until_the_level_rises_and_closed_from_then_on(start_older):
    cluster, older = start_older(3), program_of(FIRST_RELEASE)
    n0, n1, n2 = cluster.nodes
    for node, options in (n0, ()), (n1, ()), (n2, ("--max-feature-level", "1")):
        install(node, PROGRAM, *options)
        node.start()
    wait_until(lambda: level(n0)["held_back_by"] == {"n2": "runs only up to level 1"})
    status = leveret("status", env={"LEVERET_URL": n0.http_url}).stdout
    assert "feature level: 1, while n2 runs only up to level 1" in status
    declare(n0, "orders")
    publish(n0, "orders", bodies(10))

    for node in cluster.nodes:
        install(node, older)
    cluster.start()
    assert contents(n1, "orders") == bodies(10)

    for node in cluster.nodes:
        assert node is n0 or level(n0)["level"] == FIRST_LEVEL
        install(node, PROGRAM)
        node.start()
    wait_until(lambda: level(n2) == {"level": LATEST_LEVEL, "latest": LATEST_LEVEL, "held_back_by": {}})

    install(n2, PROGRAM, "--max-feature-level", "1")
    assert "a level cannot be lowered" in failed_start(n2)
    install(n2, older)
    assert "run the newer release that wrote it" in failed_start(n2)
    n2.wipe()
    n2.start(wait=False)
    wait_for_log(n2, f"the cluster runs at feature level {LATEST_LEVEL}, and n2 only up to 1: upgrade n2")
    assert "Linked with" not in n2.log

    install(n2, PROGRAM)
    n2.start()
    assert contents(n2, "orders") == bodies(10)
