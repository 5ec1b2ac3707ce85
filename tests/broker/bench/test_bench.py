import json
import subprocess
import sys

import pytest
import uvloop

from leveret.broker.bench.flow import STAMP, Consumer, Flow, filler
from leveret.broker.bench.runner import measure
from leveret.broker.bench.scenarios import SCENARIOS
from leveret.broker.bench.session import Tally

SMALL = {"messages": 120, "idle_bindings": 0}
SLOW_TO_SET_UP = {
    "500-queues": {"queues": 12},
    "16mb": {"messages": 1},
    "1mb": {"messages": 5},
    "order-key": {"variants": 60},
}


def bench(*words):
    return subprocess.run([sys.executable, "-m", "leveret.broker", "bench", *words], capture_output=True, text=True)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_scenario_runs_without_a_fault(shared_cluster, scenario):
    urls = [node.url for node in shared_cluster.nodes]
    overrides = SMALL | SLOW_TO_SET_UP.get(scenario, {}) | ({"idle_bindings": 50} if scenario == "bindings" else {})
    overrides["stream_ports"] = [node.listeners["stream"].number for node in shared_cluster.nodes]
    result = uvloop.run(measure(scenario, urls, 0.02, overrides))
    assert result["count"] > 0
    assert result["broker"].startswith("Leveret ")
    assert not any(result["faults"].values())


def test_the_command_prints_json(shared_cluster):
    done = bench("quorum", "classic", "--url", shared_cluster[0].url, "--messages", "500", "--json")
    results = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(each["scenario"], each["count"]) for each in results] == [("quorum", 500), ("classic", 500)]
    assert results[0]["latency_ms"]["p50"] <= results[0]["latency_ms"]["p99"]
    assert done.returncode == 0


def test_a_wrong_password_is_explained_and_not_shown(shared_cluster):
    done = bench("--url", shared_cluster[0].url.replace("guest:guest", "guest:hunter2"))
    assert done.returncode == 1
    assert "ACCESS_REFUSED" in done.stderr
    assert "hunter2" not in done.stderr
    assert "Traceback" not in done.stderr


class Silent:
    number = 1

    def __init__(self):
        self.connection = self

    def write(self, frames):
        pass


def test_repeats_reordering_and_changes_are_counted():
    channel, tally = Silent(), Tally()
    Consumer(Flow(size=32), channel, [bytearray()], tally)
    bodies = [STAMP.pack(0, sequence, 0) + filler(32) for sequence in (0, 2, 1, 2, 3)]
    bodies[-1] = bodies[-1][:-1] + bytes([bodies[-1][-1] ^ 1])
    channel.on_messages([(tag, False, b"", body) for tag, body in enumerate(bodies, 1)])
    assert (tally.done, tally.duplicated, tally.reordered, tally.altered) == (3, 1, 1, 1)


def test_what_a_filter_should_have_left_out_is_not_counted():
    channel, tally = Silent(), Tally()
    Consumer(Flow(size=32, wanted=lambda variant: variant % 10 == 0), channel, [bytearray()], tally)
    channel.on_messages([(n + 1, False, b"", STAMP.pack(0, n, 0) + filler(32)) for n in range(100)])
    assert tally.done == 10
