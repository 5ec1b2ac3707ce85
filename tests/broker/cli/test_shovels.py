from tests.support import wait_until


def test_a_shovel_and_an_upstream_are_set_paused_started_and_deleted(leveret, name):
    def states():
        return [each["state"] for each in leveret.json("shovels")] + [
            each["status"] for each in leveret.json("shovels", "links")
        ]

    here = f"amqp:///{name}"
    leveret("shovels", "set", "s", f"src-uri={here}", "src-queue=q", f"dest-uri={here}", "dest-queue=in")
    leveret("shovels", "set", "far", "--upstream", f"uri={here}", "exchange=amq.fanout")
    leveret("exchanges", "declare", "news")
    leveret("policies", "set", "federated", "^news", "federation-upstream=far", "--apply-to", "exchanges")
    wait_until(lambda: states() == ["running", "running"])
    leveret("shovels", "pause", "s")
    leveret("shovels", "pause", "far", "--upstream")
    wait_until(lambda: states() == ["paused", "paused"])
    leveret("publish", "q", input="x\n")
    assert leveret.bodies("q") == ["x"] and "news\texchange\tfar\tpaused" in leveret("shovels", "links").stdout
    leveret("shovels", "start", "s")
    wait_until(lambda: leveret.bodies("in") == ["x"])
    leveret("shovels", "delete", "s")
    leveret("shovels", "start", "s", code=4)
