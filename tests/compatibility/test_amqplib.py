import subprocess
from pathlib import Path

import pytest

SCENARIOS = Path(__file__).with_name("amqplib") / "scenarios.js"


@pytest.mark.parametrize("scenario", ["confirms", "consume", "headers", "rpc", "directReplyTo", "errors"])
def test_amqplib(shared_cluster, name, scenario):
    subprocess.run(
        ["node", SCENARIOS, scenario, name, shared_cluster[0].url, shared_cluster[1].url], check=True, timeout=60
    )
