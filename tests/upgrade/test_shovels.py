"""The first release stored shovels and did nothing with them."""

from leveret.testing.cluster import PROGRAM
from tests.broker.management.client import Api, path
from tests.end_to_end.orders import bodies, declare, publish
from tests.support import wait_until
from tests.upgrade.test_rolling import install


def test_a_stored_shovel_stays_paused_until_it_is_started(start_older):
    node = start_older(1)[0]
    api = Api(node)

    def define(name):
        value = {"src-uri": "amqp://", "src-queue": name, "dest-uri": "amqp://", "dest-queue": "in"}
        api.post(
            "/api/definitions", {"parameters": [{"vhost": "/", "component": "shovel", "name": name, "value": value}]}
        )

    def statuses():
        return {each["name"]: (each["state"], each.get("forwarded")) for each in api.get("/api/shovels")}

    for name in "old", "new":
        declare(node, name)
        publish(node, name, bodies(3))
    define("old")
    install(node, PROGRAM)
    node.start()
    define("old")
    define("new")
    wait_until(lambda: statuses() == {"old": ("paused", None), "new": ("running", 3)})
    node.stop()
    node.start()
    wait_until(lambda: statuses() == {"old": ("paused", None), "new": ("running", 0)})
    api.put(path("shovels", "vhost", "/", "old", "started"))
    wait_until(lambda: statuses()["old"] == ("running", 3))
