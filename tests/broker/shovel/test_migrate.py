"""`leveret migrate`, with a lone node as the other broker. `tests/compatibility` has RabbitMQ in its place."""

import json
import signal
import subprocess
import sys

import pika
import pytest

from leveret.broker.cli.client.migration.verdict import Tally
from leveret.testing.cluster import Cluster
from tests.broker.management.client import Api, holds, path
from tests.conftest import checked
from tests.support import wait_until

NUMBERS = [b"%d" % number for number in range(30)]


@pytest.fixture(scope="module")
def other_node(tmp_path_factory):
    with checked(Cluster(tmp_path_factory.mktemp("other"), 1)) as cluster:
        yield cluster[0]


class Move:
    def __init__(self, other, node, site_at):
        self.other, self._node, self._site_at = other, node, site_at

    @property
    def here(self):
        return self._site_at(self._node, self.other.vhost)

    def start(self, direction, *options):
        command = [sys.executable, "-m", "leveret.broker", "migrate", direction, self.other.api.node.http_url]
        command += ["--url", self._node.http_url, "--vhost", self.other.vhost, "--json", *options]
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )

    def finish(self, process, code=0):
        output, self.said = process.communicate(timeout=90)
        assert process.returncode == code, self.said + output
        return json.loads(output or "{}")

    def __call__(self, direction, *options, code=0):
        return self.finish(self.start(direction, *options), code)


@pytest.fixture
def move(other_node, shared_cluster, site_at, name):
    yield Move(site_at(other_node, name), shared_cluster[0], site_at)
    Api(shared_cluster[0]).request("DELETE", path("vhosts", name))


def rows(result, field):
    return {row["name"]: row[field] for row in result["queues"]}


def stream(site):
    end = site.api.get(path("queues", site.vhost, "log"))["next_offset"]
    site.channel.basic_qos(prefetch_count=100)
    found = []
    for delivery, properties, body in site.channel.consume("log", arguments={"x-stream-offset": "first"}):
        site.channel.basic_ack(delivery.delivery_tag)
        found.append(body)
        if properties.headers["x-stream-offset"] == end - 1:
            site.channel.cancel()
            return found
    raise AssertionError("the reader was cancelled")


def test_there_and_back(move, shared_cluster):
    other, properties = (
        move.other,
        pika.BasicProperties(user_id="guest", headers={"CC": ["empty"]}, expiration="900000"),
    )
    other.declare("orders", queue_type="quorum")
    other.declare("log", queue_type="stream")
    other.declare("empty")
    other.channel.queue_declare("brief", durable=True, auto_delete=True)
    other.channel.queue_declare("private", exclusive=True)
    other.channel.queue_bind("orders", "amq.topic", "eu.#")
    other.publish("eu.de", *NUMBERS, exchange="amq.topic", properties=properties)
    other.channel.basic_nack(other.channel.basic_get("orders")[0].delivery_tag)
    other.publish("log", *NUMBERS)
    other.publish("brief", *NUMBERS[:3])
    other.define("shovel", "s", src_uri=other.local_uri, src_queue="empty", dest_uri="amqp://127.0.0.1:1")

    holds(move("--from", "--dry-run"), queues=4, messages=63)
    assert "private" in move.said and "come paused" in move.said
    assert "pass --yes" in (move("--from", code=2) or move.said)
    assert Api(shared_cluster[0]).status("GET", path("vhosts", other.vhost)) == 404

    result, here = move("--from", "--yes"), move.here
    assert rows(result, "arrived") == {"orders": 30, "log": 30, "brief": 3, "empty": 0}
    assert set(rows(result, "verdict").values()) == {"verified"}
    assert (other.count("orders"), other.count("brief"), here.shovel("s")["state"]) == (0, 0, "paused")
    delivery, found, body = here.channel.basic_get("orders", auto_ack=True)
    assert (delivery.exchange, delivery.routing_key, vars(found), body) == (
        "amq.topic",
        "eu.de",
        vars(properties),
        b"0",
    )
    assert not here.api.get("/api/migrations")
    assert here.api.request("DELETE", "/api/migrations/%2F/started").json["reason"] == "no migration of vhost '/'"

    here.publish("log", b"new")
    result = move("--to", "--yes")
    assert rows(result, "arrived") == {"orders": 29, "log": 1, "brief": 3, "empty": 0}
    messages = other.take("orders", 29)
    assert [body for _, _, body in messages] == NUMBERS[1:]
    assert (messages[0][0].routing_key, vars(messages[0][1])) == ("eu.de", vars(properties))
    assert stream(other) == [*NUMBERS, b"new"]
    assert [each["name"] for each in other.api.get("/api/users")] == ["guest"]


def test_a_stream_that_has_grown_on_both_sides_loses_and_repeats_nothing(move):
    other = move.other
    other.declare("log", queue_type="stream")
    other.declare("full", max_length=2, overflow="reject-publish")
    other.publish("log", b"a", b"b")
    move("--from", "--yes")
    here = move.here
    here.publish("log", b"own")
    other.publish("log", b"c", b"d")
    process = move.start("--from", "--yes", "--follow")
    wait_until(lambda: here.count("log") == 5)
    (view,) = here.api.get("/api/migrations")
    holds(
        view, state="running", direction="from", follow=True, queues_total=2, uri=other.uri.replace("guest:guest@", "")
    )
    other.publish("full", b"late")
    wait_until(lambda: here.count("full") == 1)
    process.send_signal(signal.SIGINT)
    assert "offsets differ" in rows(move.finish(process), "reason")["log"]
    assert stream(here) == [b"a", b"b", b"own", b"c", b"d"]


@pytest.mark.slow
def test_a_copy_that_retention_has_trimmed_goes_on_where_it_ended(move):
    other, here = move.other, move.here
    other.declare("log", queue_type="stream")
    here.declare("log", queue_type="stream", max_length_bytes=1000)
    for _ in range(3):
        other.publish("log", *(number.ljust(100) for number in NUMBERS))
        assert rows(move("--from", "--yes"), "reason") == {"log": ""}
    view = here.api.get(path("queues", here.vhost, "log"))
    assert view["first_offset"] > 0 and view["next_offset"] == 90


@pytest.mark.slow
def test_a_full_queue_fails_alone_and_keeps_its_messages(move):
    other = move.other
    other.declare("full", max_length=2, overflow="reject-publish")
    other.declare("fine")
    other.publish("full", b"1")
    move("--from", "--yes")
    other.publish("full", b"2", b"3")
    other.publish("fine", b"1")
    result = move("--from", "--yes", code=1)
    assert rows(result, "verdict") == {"full": "failed", "fine": "verified"}
    assert f"length limits, by: {other.vhost}/full 1." in move.said
    assert (move.here.bodies("full", 2), other.bodies("full", 1)) == ([b"1", b"2"], [b"3"])


def test_an_amqp_address_that_leads_elsewhere_is_refused(move, shared_cluster):
    move.here.declare("q")
    move.other.declare("q")
    move("--from", "--yes", "--from-amqp", f"amqp://{shared_cluster[1].amqp}", code=1)
    assert "this cluster itself" in move.said


@pytest.mark.parametrize(
    ("left", "arrived", "consumers", "verdict"),
    [(0, 5, 0, "verified"), (0, 4, 0, "failed"), (0, 4, 1, "in use"), (1, 4, 0, "unfinished"), (0, 7, 0, "verified")],
)
def test_the_counts_must_add_up(left, arrived, consumers, verdict):
    def counts(messages, consumers=0):
        return {"messages": messages, "consumers": consumers}

    tally = Tally("/", "q", "queue", counts(5), counts(2), counts(left), counts(2 + arrived, consumers))
    assert tally.judge()[0] == verdict
