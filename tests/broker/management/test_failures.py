"""What the API says while nodes are missing."""

import resource
from contextlib import suppress

from tests.broker.management.client import Api, holds, path
from tests.support import CLASSIC, QUORUM, wait_until

CHECKS = "/api/health/checks/"


def readiness(node):
    with suppress(OSError):
        return Api(node, None).status("GET", "/ready")


def test_the_api_stays_truthful_as_nodes_freeze_die_and_return(start_cluster):
    cluster = start_cluster()
    api, safe, lone = Api(cluster[0]), path("queues", "/", "safe"), path("queues", "/", "lone")
    api.put(safe, {"node": "n2", "arguments": QUORUM})
    api.put(lone, {"node": "n2", "arguments": CLASSIC})
    message = {"routing_key": "safe", "payload": "x", "properties": {"delivery_mode": 2}}
    api.post("/api/exchanges/%2F/amq.default/publish", message)
    assert api.status("GET", CHECKS + "node-is-quorum-critical") == 200
    api.put(path("users", "outsider"), {"tags": "management", "password": "secret"})

    cluster[2].pause()
    holds(api.get(lone), state="down", messages=None, figures_missing=True, concerns=["no_majority"], online=[])
    for query in "", "?figures=false":
        assert [node["running"] for node in api.get(f"/api/nodes{query}")] == [True, True, False]
    assert api.get("/api/attention")["unreachable_nodes"] == ["n2"]
    wait_until(lambda: api.get("/api/queues")[1]["state"] == "running")
    holds(view := api.get(safe), messages=1, online=["n0", "n1"])
    assert {*view["concerns"]} - {"growing_without_consumer"} == {"replica_missing"}  # That shows once it is sampled.
    api.post("/api/exchanges/%2F/amq.default/publish", message)
    assert api.get(safe)["replica_lag"]["n2"] > 0
    overview = api.get("/api/overview")
    holds(overview, unreachable_nodes=["n2"], queues_without_figures=1)
    assert overview["queue_totals"]["messages"] == 2
    assert api.request("GET", CHECKS + "node-is-quorum-critical").json["queues"][0]["name"] == "safe"
    outsider = Api(cluster[0], "outsider", "secret")
    holds(outsider.request("GET", CHECKS + "node-is-quorum-critical").json, queues=[], queue_count=0)
    assert api.get("/api/queues/quorum/%2F/safe/status")[2]["Raft State"] == "noproc"

    cluster[1].pause()
    holds(api.get(safe), state="minority", concerns=["no_majority"])
    wait_until(lambda: readiness(cluster[0]) == 503)
    assert [view["messages"] for view in api.get("/api/queues")] == [None, None]
    assert api.status("GET", CHECKS + "quorum-queues-without-elected-leaders/all-vhosts") == 503
    assert api.status("PUT", path("queues", "/", "refused")) == 503
    assert api.status("GET", path("queues", "/", "unknown")) == 503

    cluster.kill()
    cluster[0].start(wait=False)
    assert wait_until(lambda: readiness(cluster[0])) == 503
    assert "waits for its peers" in api.request("GET", "/api/overview").json["reason"]
    assert b"leveret_ready 0.0" in api.request("GET", "/metrics").data
    cluster.start()
    wait_until(lambda: readiness(cluster[0]) == 200)
    wait_until(lambda: [view["messages"] for view in api.get("/api/queues")] == [0, 2])


def test_an_alarm_refuses_publishes_and_fails_its_checks(start_cluster):
    api = Api(start_cluster(1, options=["--memory-limit", "1MiB", "--workers", "1"])[0])
    reply = api.request("POST", "/api/exchanges/%2F/amq.fanout/publish", {"routing_key": "", "payload": ""})
    assert (reply.status, "low on memory" in reply.json["reason"]) == (503, True)
    for check in ("alarms", "local-alarms"):
        assert api.request("GET", CHECKS + check).json["alarms"] == [{"node": "n0", "resource": "memory"}]
    assert api.get("/api/nodes/n0")["mem_alarm"]
    assert readiness(api.node) == 200  # Consumers must still find it.


def test_a_node_says_when_it_has_no_room_for_more_connections(lone_node):
    api, pid = Api(lone_node), lone_node.processes[-1].pid
    assert api.status("GET", CHECKS + "below-node-connection-limit") == 200
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (lone_node.processes[-1].num_fds() + 16, limits[1]))
    assert api.status("GET", CHECKS + "below-node-connection-limit") == 503
