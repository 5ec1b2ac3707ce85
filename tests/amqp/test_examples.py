import os
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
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
}


@pytest.mark.parametrize("example", OUTPUTS)
def test_an_example_prints_what_it_should(shared_cluster, example):
    env = os.environ | {"AMQP_URL": shared_cluster[1].url}
    output = subprocess.check_output([sys.executable, EXAMPLES / example], env=env, text=True, timeout=60)
    assert output.splitlines() == OUTPUTS[example]
