"""The API and the commands, while nodes of two releases answer for each other."""

import pytest

from leveret.testing.cluster import PROGRAM
from tests.broker.management.client import Api, path
from tests.end_to_end.orders import bodies, declare, leveret, publish
from tests.support import wait_until
from tests.upgrade.test_rolling import install


@pytest.mark.slow
def test_either_release_gives_the_figures_and_can_be_drained(start_older):
    newer, older, other = start_older(3).nodes
    install(newer, PROGRAM)
    newer.start()
    for node in newer, older:
        declare(node, node.name)
        publish(node, node.name, bodies(10))
    for api in Api(newer), Api(older):
        assert api.get("/api/attention")["messages_ready"] == 20
        wait_until(lambda api=api: api.get("/api/history")["messages_ready"][-1:] == [20])
        for queue in newer.name, older.name:
            history = path("queues", "/", queue, "history")
            wait_until(lambda api=api, history=history: api.get(history)["messages_ready"][-1:] == [10])
    for asked in newer, older:
        for verb in "drain", "resume":
            assert leveret("nodes", verb, other.name, env={"LEVERET_URL": asked.http_url}).returncode == 0
