import os
import subprocess
import sys
from pathlib import Path

import pytest

from leveret.testing.scratch import scratch_vhost

EXAMPLES = Path(__file__).parents[4] / "examples"
OUTPUTS = {
    "work_queue.py": ["shipped order 0", "shipped order 1", "shipped order 2"],
    "routing.py": [
        "order.# got order.paid",
        "order.# got order.failed",
        "*.failed got order.failed",
        "*.failed got login.failed",
    ],
    "rpc.py": ["request 1: 144"],
    "retry.py": ["attempt 1 failed", "attempt 2 failed", "attempt 3 sent welcome"],
    "stream_replay.py": [
        "from offset 2: [(2, 'packed'), (3, 'shipped')]",
        "first visit: [(0, 'created'), (1, 'paid'), (2, 'packed')]",
        "second visit: [(3, 'shipped')]",
    ],
    "delay_retry_deduplicate.py": [
        *(f"resize after {count} failures" for count in range(3)),
        "resize died: delivery_limit",
    ],
    "order_by_key.py": [f"{customer}: created paid shipped" for customer in ("ada", "bob", "cy")],
    "redrive.py": ["dead: ['apples', 'garbage', 'pears']", "redrive: done 2", "quorum queue: ['apples', 'pears']"],
}


@pytest.fixture(scope="module")
def environment(shared_cluster):
    """One vhost for all, as for a reader who tries one after another."""
    with scratch_vhost(shared_cluster[1]) as url:
        yield os.environ | {"AMQP_URL": url, "HTTP_URL": shared_cluster[1].http_url, "no_proxy": "127.0.0.1"}


@pytest.mark.parametrize("example", OUTPUTS)
def test_an_example_prints_what_it_should(environment, example):
    output = subprocess.check_output([sys.executable, EXAMPLES / example], env=environment, text=True, timeout=60)
    assert output.splitlines() == OUTPUTS[example]
