import subprocess
from pathlib import Path

import pytest

from tests.support import QUORUM, connect

SCENARIOS = Path(__file__).with_name("rhea") / "scenarios.js"


@pytest.mark.parametrize("scenario", ["many", "types", "outcomes"])
def test_rhea(shared_cluster, name, scenario):
    ports = [str(node.amqp.number) for node in shared_cluster.nodes[:2]]
    with connect(shared_cluster[2]) as connection:
        channel = connection.channel()
        channel.queue_declare(name, durable=True, arguments=QUORUM)
        subprocess.run(["node", SCENARIOS, scenario, f"/queues/{name}", *ports], check=True, timeout=60)
        assert channel.queue_declare(name, passive=True).method.message_count == 0
