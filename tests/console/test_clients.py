"""Clients of every protocol, and links to other brokers."""

import re
from contextlib import ExitStack, closing

import pytest
from playwright.sync_api import expect

from tests.broker.management.client import path
from tests.broker.management.test_impact import fill, items
from tests.broker.protocols.amqp10.wire_client import WireClient
from tests.broker.protocols.mqtt.wire_client import MqttClient
from tests.broker.protocols.stomp.wire_client import StompClient
from tests.broker.protocols.stream.wire_client import OK, StreamClient
from tests.support import wait_until


@pytest.mark.main
def test_each_protocol_is_listed_with_its_sessions_and_readers(console, api, shared_cluster, vhost, channel):
    page, node = console.page, shared_cluster[2]
    with ExitStack() as stack:
        clients = WireClient(node), MqttClient(node.listeners["mqtt"].number, 4), StompClient(node), StreamClient(node)
        amqp10, mqtt, stomp, stream = (stack.enter_context(closing(each)) for each in clients)
        amqp10.open(vhost=vhost)
        mqtt.connect("sensor-7", clean=False, user=f"{vhost}:guest").subscribe({"valves/#": 1})
        stomp.log_in(host=vhost)
        assert stream.log_in(vhost) == stream.create("log") == stream.declare("log", "till") == OK
        stream.publish([b"\0Sw\xa1\1a"])
        stream.subscribe("log", credit=1, properties={"name": "ledger"})
        stream.take(1)
        stream.publish([b"\0Sw\xa1\1b"] * 4, first_id=2)

        console.visit("connections", query="?sort=protocol")
        expect(console.cells("Protocol")).to_have_text(["AMQP 0-9-1", "AMQP 1-0", "MQTT 3-1-1", "STOMP 1.2", "stream"])
        page.get_by_label("Protocol").select_option("MQTT")
        expect(console.cells("Client")).to_have_count(1)
        expect(console.cells("Client")).to_contain_text("sensor-7")

        console.visit("stream-clients")
        expect(console.cells("Reader")).to_have_text(["ledger"])
        expect(console.cells("Behind")).to_have_text(["4"])
        console.follow("Publishers")
        expect(console.cells("Confirmed")).to_have_text(["5"])
        console.follow("log")
        expect(console.card("Stream protocol publishers")).to_contain_text("till")

        page.route("**/api/nodes?figures=false", lambda route: route.fulfill(json=[{"name": "n2", "running": False}]))
        console.visit("mqtt", query=f"?vhost={vhost}")
        expect(console.cells("State")).to_have_text(["On n2, which is down"])
        page.unroute_all()
        console.poll()
        console.follow("On n2")
        expect(console.cells("Protocol")).to_have_text(["MQTT 3-1-1"])

    wait_until(lambda: api.get(path("mqtt", vhost))["connected"] == 0)
    with closing(MqttClient(node.listeners["mqtt"].number)) as publisher:
        publisher.connect(user=f"{vhost}:guest").publish("valves/1")
    console.visit("mqtt", query=f"?vhost={vhost}&search=SENSOR")
    expect(page.locator("tbody tr")).to_have_text([re.compile(r"^sensor-7guestAwayvalves/#[\d-]{10} [\d:]{8}1End$")])
    console.press("End")
    expect(console.dialog).to_contain_text("Destroys 1 waiting message")
    console.press("End session", console.dialog)
    expect(console.notice).to_contain_text("ended, with 1 message")
    assert api.status("GET", path("mqtt", vhost, "sessions", "sensor-7")) == 404


def test_shovels_federation_and_a_migration_say_how_they_are(console, api, shared_cluster, vhost, channel):
    other, attention = f"{vhost}-other", console.card("Needs attention")
    uri = f"amqp://guest:guest@{shared_cluster[1].amqp}/{other}"
    fill(channel, "in", 3)
    fill(channel, "orders", 0)
    api.put(path("parameters", "federation-upstream", vhost, "far"), {"value": {"uri": uri}})
    api.put(path("policies", vhost, "far"), {"pattern": "^amq.topic$", "definition": {"federation-upstream": "far"}})
    console.visit("links", query=f"?vhost={vhost}")
    console.complete("New shovel", "Create", {"Name": "lift", "From queue": "in", "To queue": "out"})
    expect(console.cells("Forwarded")).to_have_text(["3"])
    assert len(items(api, vhost, "out")) == 3
    console.press("Pause")
    expect(console.cells("State")).to_have_text(["Paused"])
    console.complete("Delete", "Delete")
    expect(console.main).to_contain_text("None yet")

    console.visit("")
    expect(attention).to_contain_text("Federation held up")
    console.follow("amq.topic")
    expect(console.cells("State")).to_contain_text(["Failing"])
    expect(console.cells("State")).to_contain_text([other])
    assert "guest@" not in console.page.content()
    console.press("Pause upstream")
    expect(console.cells("State")).to_have_text(["Paused"])

    api.put(path("vhosts", other))
    api.put(path("queues", other, "orders"), {"durable": True})
    message = {"routing_key": "orders", "payload": "tea", "payload_encoding": "string", "properties": {}}
    api.post(path("exchanges", other, "amq.default", "publish"), message)
    migration = {"uri": uri, "direction": "from", "queues": {"orders": "queue"}, "follow": True, "expected": 1}
    api.put(path("migrations", vhost), migration)
    wait_until(lambda: api.get(path("migrations", vhost))["queues_done"])
    console.follow("Migrations")
    console.follow(vhost)
    expect(console.figure("Queues done")).to_have_text("1 of 1")
    expect(console.page.locator("tbody tr")).to_have_text(["ordersDone10"])
    console.complete("Stop", "Stop")
    expect(console.page.locator(".heading")).to_contain_text("Paused")
    api.delete(path("vhosts", other))
