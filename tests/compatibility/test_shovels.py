"""Shovels, federation and `leveret migrate`, with RabbitMQ as the other broker."""

import asyncio
import json
import signal
import subprocess
from contextlib import suppress

import pytest

from benchmarks.migration import STREAM, Shop, call
from leveret.broker.catalog.keys import KEYS
from leveret.testing.cluster import PROGRAM
from tests.broker.management.client import path
from tests.broker.protocols.stream.wire_client import StreamClient
from tests.broker.shovel.conftest import Site
from tests.broker.shovel.test_federation import federate, keys_bound_upstream, running_link
from tests.support import wait_until


@pytest.fixture
def here(shared_cluster, name):
    return Site(shared_cluster[0], name)


@pytest.fixture
def far(rabbit, name):
    return Site(rabbit, name)


def command(here, far, direction):
    urls = direction, far.api.node.http_url, "--url", here.api.node.http_url
    return [*PROGRAM, "migrate", *urls, "--vhost", far.vhost, "--yes", "--json"]


def migrate(here, far, direction):
    run = subprocess.run(command(here, far, direction), capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    return json.loads(run.stdout)["queues"]


def read(site, count, start="first"):
    site.channel.basic_qos(prefetch_count=1000)
    found = {}
    for delivery, properties, body in site.channel.consume(
        "log", arguments={"x-stream-offset": start}, inactivity_timeout=30
    ):
        site.channel.basic_ack(delivery.delivery_tag)
        found[properties.headers["x-stream-offset"]] = body
        if len(found) == count:
            break
    site.channel.cancel()
    return found


def test_a_stream_keeps_its_offsets_its_gaps_and_its_readers(here, far, rabbit):
    far.declare("log", queue_type="stream")
    client, bodies = StreamClient(rabbit), [b"%d" % number for number in range(1200)]
    client.log_in(far.vhost)
    for start in range(0, 1200, 400):
        far.publish("log", *bodies[start : start + 400])
        client.store("log", "reader", start)  # That takes up an offset.
        wait_until(lambda start=start: client.stored("log", "reader") == start)
        if start:
            (row,) = migrate(here, far, "--from")
            assert (row["verdict"], row["reason"]) == ("verified", "")
    original = read(far, 1200)
    assert list(original.values()) == bodies and 400 not in original
    assert read(here, 1200) == original
    assert read(here, 1, start=400) == {401: b"400"}
    assert here.api.get(path("queues", here.vhost, "log"))["stored_offsets"][0]["offset"] == 801
    here.publish("log", b"new")
    for _ in range(2):
        migrate(here, far, "--to")
    here.publish("log", b"last")
    migrate(here, far, "--to")
    assert list(read(far, 1202).values()) == [*bodies, b"new", b"last"]


def test_an_interrupted_migration_repeats_and_reorders_nothing(here, far):
    shop = Shop(4, 100)
    definitions = {
        section: [each | {"vhost": far.vhost} for each in items] for section, items in shop.definitions().items()
    }
    call("POST", far.api.node.http_url, "definitions", definitions)
    counts = dict.fromkeys((*shop.queues, STREAM), 15_000)
    asyncio.run(shop.fill(far.uri, dict(counts)))
    for _ in range(3):
        with subprocess.Popen(command(here, far, "--from")) as process:
            wait_until(lambda: any(each["moved"] > 5000 for each in here.api.get("/api/migrations")))
            process.send_signal(signal.SIGINT)
        assert process.returncode == 130
    migrate(here, far, "--from")
    assert {queue: here.count(queue) for queue in counts} == counts
    for queue in counts:
        assert asyncio.run(shop.read(here.uri, queue, keeps_exchange=True))[0] == list(range(15_000))


def test_exchanges_federate_both_ways_without_a_loop(here, far):
    for site, upstream in (here, far), (far, here):
        site.channel.exchange_declare("news", "topic", durable=True)
        site.declare("q")
        site.channel.queue_bind("q", "news", "#")
        federate(site, upstream, "exchanges", max_hops=2)
    own, theirs = running_link(here), running_link(far)
    assert theirs.keys() - own.keys() <= {"local_connection", "local_channel"}
    wait_until(lambda: keys_bound_upstream(here) and keys_bound_upstream(far))
    for body, sender in enumerate((here, far, here, far)):
        sender.publish("k", b"%d" % body, exchange="news")
        assert here.bodies("q", 1) == far.bodies("q", 1) == [b"%d" % body]


def test_a_shovel_has_rabbitmqs_status_and_spends_no_delivery_limit(here, far, start_cluster):
    for site, other in (here, far), (far, here):
        site.define("shovel", "s", src_uri=other.uri, src_queue="out", dest_uri=site.local_uri, dest_queue="in")
    shovels = path("shovels", far.vhost)
    theirs = wait_until(lambda: next((each for each in far.api.get(shovels) if each["state"] == "running"), None))
    own = here.shovel("s", state="running")
    assert {key: type(value) for key, value in theirs.items()} == {key: type(own[key]) for key in theirs}

    far.declare("large", queue_type="quorum", delivery_limit=1)
    far.publish("large", b"small", bytes(2 << 20), b"behind")
    strict = Site(start_cluster(1, options=["--max-message-size=1048576"])[0], "/")
    strict.define(
        "shovel", "s", src_uri=far.uri, src_queue="large", dest_uri="amqp://", dest_queue="in", reconnect_delay=0.1
    )
    assert "--max-message-size" in strict.shovel("s", failures=4)["reason"]
    strict.api.delete(path("shovels", "vhost", "/", "s"))
    wait_until(lambda: not far.channel.queue_declare("large", passive=True).method.consumer_count)
    assert strict.bodies("in", 1) + [body[:6] for body in far.bodies("large", 2)] == [b"small", bytes(6), b"behind"]


def test_a_shovel_goes_on_in_a_stream_where_it_was(here, far):
    far.declare("log", queue_type="stream")
    here.declare("in")
    far.publish("log", b"1", b"2")
    ends = {"src_uri": far.uri, "src_queue": "log", "dest_uri": here.local_uri, "dest_queue": "in"}
    here.define("shovel", "s", **ends, src_consumer_args={"x-stream-offset": "first"})
    assert here.bodies("in", 2) == [b"1", b"2"]
    here.shovel("s", forwarded=2)
    connections = path("vhosts", far.vhost, "connections")
    own = wait_until(lambda: [each for each in far.api.get(connections) if "user_provided_name" in each])
    far.api.delete(path("connections", own[0]["name"]))
    here.shovel("s", state="terminated")
    far.publish("log", b"3")
    assert here.bodies("in", 1) == [b"3"]


def test_no_policy_stands_in_the_way_back(here, far):
    values = 20_000, 20, True, "1D", "drop-head", "at-least-once", "all", "min-masters", "lazy", 2, "manual", "always"
    needed = {"delayed-retry-type": {"delayed-retry-min": 1}, "ha-params": {"ha-mode": "exactly"}}

    def a_value(key):
        for value in values:
            with suppress(ValueError):
                key.parse(value)
                return value
        raise AssertionError("no value suits this key")

    for name, key in KEYS.items():
        rule = {"pattern": "^none$", "definition": {name: a_value(key)} | needed.get(name, {})}
        for kind, is_allowed in ("policies", key.with_policy), ("operator-policies", key.with_operator):
            if is_allowed:
                here.api.put(path(kind, here.vhost, name), rule)
    migrate(here, far, "--to")
    arrived = {policy["name"] for policy in far.api.get(path("policies", far.vhost))}
    assert "max-length" in arrived and "undo-period" not in arrived
