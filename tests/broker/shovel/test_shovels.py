"""Dynamic shovels. Another vhost, reached through a node's AMQP port, plays the other broker."""

import json

import pika
import pytest
import trustme

from leveret.testing.cluster import Port
from tests.broker.management.client import Api, holds, path, rabbitmq_hash
from tests.support import connect, wait_until

NUMBERS = [b"%d" % number for number in range(40)]


def test_messages_go_out_and_come_back_in_order_and_whole(sites):
    here, far, _ = sites
    bodies = [*NUMBERS, b"", bytes(300_000)]
    properties = pika.BasicProperties(user_id="guest", priority=3, message_id="m", headers={"a": [1, {"b": "c"}]})
    here.declare("out")
    here.declare("in")
    here.publish("out", *bodies, properties=properties)
    here.define("shovel", "push", src_uri=here.local_uri, src_queue="out", dest_uri=far.uri, dest_queue="there")
    here.define(
        "shovel",
        "pull",
        src_uri=["amqp://127.0.0.1:1", far.uri],
        src_queue="there",
        dest_uri=here.local_uri,
        dest_queue="in",
        dest_add_forward_headers=True,
    )
    messages = here.take("in", len(bodies))
    assert [body for _, _, body in messages] == bodies
    (trace,) = messages[0][1].headers.pop("x-shovelled")
    assert vars(messages[0][1]) == vars(properties)
    holds(trace, **{"shovel-name": "pull", "src-queue": "there", "dest-uri": here.local_uri})
    status = here.shovel("push", forwarded=len(bodies))
    holds(status, state="running", type="dynamic", pending=0, dest_queue="there", blocked_status="running")
    assert [each["name"] for each in here.api.get(path("shovels", here.vhost))] == ["pull", "push"]


def test_a_full_queue_holds_a_shovel_up_and_a_delivery_limit_drops_nothing(sites):
    here, far, _ = sites
    here.declare("out", queue_type="quorum", delivery_limit=1)
    far.declare("in", max_length=5, overflow="reject-publish")
    here.publish("out", *NUMBERS[:12])
    here.define("shovel", "s", src_uri=here.local_uri, src_queue="out", dest_uri=far.uri, dest_queue="in")
    assert "refuses" in here.shovel("s", blocked_status="blocked", forwarded=5)["reason"]
    here.api.delete(path("shovels", "vhost", here.vhost, "s", "restart"))
    here.shovel("s", blocked_status="blocked", forwarded=0)
    bodies = []
    while len(bodies) < 12:
        bodies.append(wait_until(lambda: far.channel.basic_get("in", auto_ack=True)[2]))
    assert sorted(bodies) == sorted(NUMBERS[:12])


def test_an_exchange_is_collected_while_its_shovel_is_paused(sites):
    here, far, _ = sites
    here.declare("in")
    here.channel.queue_bind("in", "amq.topic", "#")
    source = {"src_uri": far.uri, "src_exchange": "amq.topic", "src_exchange_key": "eu.#"}
    here.define("shovel", "s", **source, dest_uri=here.local_uri)
    here.shovel("s", state="running")
    switch = path("shovels", "vhost", here.vhost, "s", "started")
    here.api.delete(switch)
    here.shovel("s", state="paused")
    far.publish("eu.de", b"wanted", exchange="amq.topic")
    far.publish("us.ny", b"other", exchange="amq.topic")
    assert here.api.get(path("definitions", here.vhost))["parameters"][0]["paused"]
    here.api.put(switch)
    ((delivery, _, body),) = here.take("in", 1)
    assert (delivery.exchange, delivery.routing_key, body) == ("amq.topic", "eu.de", b"wanted")
    here.api.delete(path("parameters", "shovel", here.vhost, "s"))
    wait_until(lambda: not far.queues())


@pytest.mark.parametrize(("limit", "moved"), [("queue-length", 10), (4, 4)])
def test_a_shovel_deletes_itself_after_its_share(sites, limit, moved):
    here, far, _ = sites
    far.declare("out")
    here.declare("in")
    far.publish("out", *NUMBERS[:10])
    ends = {"src_uri": far.uri, "src_queue": "out", "dest_uri": here.local_uri, "dest_queue": "in"}
    here.define("shovel", "s", **ends, src_delete_after=limit)
    wait_until(lambda: not here.api.get(path("shovels", here.vhost)))
    assert (here.bodies("in", moved), far.bodies("out", 10 - moved)) == (NUMBERS[:moved], NUMBERS[moved:10])


def test_a_bad_target_is_shown_without_its_password_and_a_bad_definition_is_refused(sites, shared_cluster):
    here, far, _ = sites
    good = {"src_uri": here.local_uri, "src_queue": "out", "dest_uri": far.uri.replace(":guest", ":hunter2")}
    here.define("shovel", "s", **good, reconnect_delay=0.1)
    here.define("shovel", "http", **good | {"dest_uri": f"amqp://{shared_cluster[0].http}"})
    status = wait_until(lambda: (view := here.shovel("s")).get("failures", 0) >= 3 and view)
    assert status["state"] == "terminated" and "ACCESS_REFUSED" in status["reason"] and status["retry_seconds"] >= 0.4
    assert "does not speak AMQP" in here.shovel("http", state="terminated")["reason"]
    shown = [
        status,
        here.api.get(path("parameters", "shovel", here.vhost)),
        *(node.log for node in shared_cluster.nodes),
    ]
    for change, cause in [
        ({"src_qeue": "x"}, "src-qeue"),
        ({"src_exchange": "x"}, "either"),
        ({"dest_uri": "amqp://me:hunter2/x@far"}, "percent-encoded"),
        ({"dest_uri": "amqp://me:hunter2@far?verify=verify_peer"}, "amqps"),
        ({"dest_uri": shown[1][-1]["value"]["dest-uri"].replace("guest", "me")}, "mask"),
        ({"dest_protocol": "amqp10"}, "amqp10"),
        ({"dest_publish_properties": {"colour": 1}}, "properties"),
    ]:
        reply = here.define("shovel", "bad", **good | change)
        assert reply.status == 400 and cause in reply.json["reason"]
        shown.append(reply.json)
    assert "hunter2" not in json.dumps(shown)


def test_a_policymaker_cannot_reach_into_another_vhost(sites, name):
    here, far, _ = sites
    here.api.put(path("users", name), {"password_hash": rabbitmq_hash("x"), "tags": "policymaker"})
    here.api.put(path("permissions", here.vhost, name), dict.fromkeys(("configure", "write", "read"), ".*"))
    value = {"src-uri": far.local_uri, "src-queue": "q", "dest-uri": here.local_uri}
    api, target = Api(here.api.node, name, "x"), path("parameters", "shovel", here.vhost, "s")
    assert far.vhost in api.request("PUT", target, {"value": value}).json["reason"]
    assert (
        far.vhost
        in api.request("PUT", target, {"value": value | {"src-uri": far.uri, "src-protocol": "local"}}).json["reason"]
    )
    here.api.delete(path("users", name))


def test_tls_checks_the_other_brokers_certificate(sites, start_cluster, tmp_path):
    authority, port = trustme.CA(), Port()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "node.pem")
    files = [f"--tls-{part}={tmp_path / 'node.pem'}" for part in ("cert", "key")]
    far, here = start_cluster(1, options=[f"--amqps={port}", *files])[0], sites[0]
    here.declare("out")
    here.publish("out", b"secret")
    ends = {"src_uri": here.local_uri, "src_queue": "out", "dest_queue": "in"}
    here.define("shovel", "s", **ends, dest_uri=f"amqps://{port}")
    assert "CERTIFICATE_VERIFY_FAILED" in here.shovel("s", state="terminated")["reason"]
    here.define("shovel", "s", **ends, dest_uri=f"amqps://{port}?cacertfile={tmp_path / 'ca.pem'}")
    here.shovel("s", forwarded=1)
    with connect(far) as connection:
        assert connection.channel().basic_get("in")[2] == b"secret"
    port.release()


@pytest.mark.slow
def test_a_shovel_moves_on_from_a_dead_node_and_loses_nothing(start_cluster, sites, site_at):
    cluster, far = start_cluster(3), sites[0]
    here = site_at(cluster[0], "/")
    here.declare("in", queue_type="quorum")
    far.declare("out")
    here.define("shovel", "s", src_uri=far.uri, src_queue="out", dest_uri="amqp://", dest_queue="in")
    runner = here.shovel("s", state="running")["node"]
    victim = next(node for node in cluster.nodes if node.name == runner)
    here = site_at(next(node for node in cluster.nodes if node is not victim), "/")
    bodies = [b"%d" % number for number in range(400)]
    far.publish("out", *bodies[:200])
    victim.kill()
    far.publish("out", *bodies[200:])
    successor = here.shovel("s", state="running")["node"]
    wait_until(lambda: not far.count("out") and not here.shovel("s")["pending"])
    assert list(dict.fromkeys(here.bodies("in", here.count("in")))) == bodies
    victim.start()
    far.publish("out", b"last")
    assert here.bodies("in", 1) == [b"last"] and here.shovel("s")["node"] == successor != runner
