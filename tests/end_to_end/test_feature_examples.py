import os
import subprocess
import sys
from pathlib import Path

import pytest

from pytest_leveret.scratch import scratch_vhost

OUTPUTS = {
    "stream_replay": [
        "from offset 2: [(2, 'packed'), (3, 'shipped')]",
        "first visit: [(0, 'created'), (1, 'paid'), (2, 'packed')]",
        "second visit: [(3, 'shipped')]",
    ],
    "delay_retry_deduplicate": [
        *(f"resize after {count} failures" for count in range(3)),
        "resize died: delivery_limit",
    ],
    "redrive": ["dead: ['apples', 'garbage', 'pears']", "redrive: done 2", "quorum queue: ['apples', 'pears']"],
}


@pytest.mark.parametrize("example", OUTPUTS)
def test_the_example_does_what_it_says(shared_cluster, example):
    script, node = Path(__file__).parents[2] / "examples" / f"{example}.py", shared_cluster[0]
    with scratch_vhost(node) as url:
        command = [sys.executable, script, url, node.http_url]
        output = subprocess.check_output(command, env=os.environ | {"no_proxy": "127.0.0.1"}, text=True, timeout=60)
    assert output.splitlines() == OUTPUTS[example]
