"""`leveret backup` and `leveret restore`, against real nodes."""

import gzip
import json
import random
import stat
import subprocess
from contextlib import closing, suppress
from io import BytesIO

import pika
import pytest
import requests

from leveret.broker.backup import file_format
from leveret.broker.backup.file_format import SIGNATURE, Kind, read_frame
from leveret.broker.cli.client import backup_file
from leveret.broker.message.errors import BrokerError
from leveret.broker.message.traits import Shapes
from leveret.broker.queues.restoring import open_section
from tests.broker.protocols.mqtt.wire_client import DAY, MqttClient
from tests.broker.protocols.stream.wire_client import OK, StreamClient, publish_frame, sized, sub_batch
from tests.support import QUORUM, STREAM, connect, wait_until

HOUR_MS = 3_600_000


def browse(leveret, queue, *fields):
    return [tuple(each[field] for field in fields) for each in leveret.json("queues", "browse", queue, "-n", "1000")]


def frames_of(data):
    file, frames, backup_id = BytesIO(data[len(SIGNATURE) :]), [], 0
    while not frames or frames[-1].head.kind != Kind.END:
        frames.append(read_frame(file.read, backup_id))
        backup_id = json.loads(frames[0].payload)["id"]
    return frames


def mqtt(node, client_id):
    return closing(MqttClient(node.listeners["mqtt"].number).connect(client_id, False, SessionExpiryInterval=DAY))


def fill_every_kind(channel):
    retrying = {"x-delayed-retry-type": "all", "x-delayed-retry-min": HOUR_MS}
    stuck = {"x-dead-letter-exchange": "later-on", "x-dead-letter-strategy": "at-least-once"}
    queues = {"work": QUORUM | retrying, "keyed": QUORUM | retrying | {"x-order-key": "k"}, "log": STREAM, "due": {}}
    for queue, arguments in (queues | {"dying": QUORUM | stuck}).items():
        channel.queue_declare(queue, durable=True, arguments=arguments)
    channel.exchange_declare("delays", "x-delayed-message", durable=True, arguments={"x-delayed-type": "direct"})
    channel.queue_bind("due", "delays", "due")
    channel.basic_publish("delays", "due", b"delayed", pika.BasicProperties(headers={"x-delay": HOUR_MS}))
    for queue in "work", "keyed", "log", "dying":
        for number in range(4):
            properties = pika.BasicProperties(
                priority=9 * (number == 3), headers={"k": number % 2}, expiration="9999999"
            )
            channel.basic_publish("", queue, b"%d" % number, properties)
    for queue in "work", "keyed":
        channel.basic_reject(channel.basic_get(queue)[0].delivery_tag)
    channel.basic_reject(channel.basic_get("dying")[0].delivery_tag, requeue=False)
    channel.basic_get("work")


def test_every_kind_of_message_survives_a_killed_node_and_restores_into_a_smaller_cluster(
    start_cluster, leveret_at, tmp_path
):
    old = start_cluster(listeners=["mqtt"])
    source, bulk = leveret_at(old[0]), [b"%05d" % number * 2000 for number in range(3000)]
    source("queues", "declare", "bulk")
    source("publish", "bulk", input=b"\n".join(bulk))
    with mqtt(old[1], "device") as device:
        device.subscribe({"command": 1})
    wait_until(lambda: not requests.get(f"{old[1].http_url}/api/mqtt/%2F", auth=("guest",) * 2).json()["connected"])
    with mqtt(old[1], "operator") as operator:
        operator.publish("command", b"waiting")
        operator.publish("state", b"retained", retain=True)
    with connect(old[1]) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        fill_every_kind(channel)
        reader = connection.channel()
        reader.basic_qos(prefetch_count=1)
        next(reader.consume("log", arguments={"x-stream-offset": 2, "x-stream-name": "r"}))
        log = source.json("queues", "browse", "log")
        positions = source.json("queues", "show", "log")["stored_offsets"]
        with source.start("backup", "-", "--fallback-url", old[2].http_url) as command:
            data = command.stdout.read(1 << 20)  # The rest waits for the pipe.
            old[0].kill()
            wait_until(lambda: channel.queue_purge("bulk"))
            data += command.stdout.read()
            assert b"Trying again" in command.stderr.read()
        assert command.returncode == 0
    old.kill()

    new = start_cluster(1, listeners=["mqtt"])
    target = leveret_at(new[0])
    with target.start("restore", "-", stdin=subprocess.PIPE) as command:
        assert b"users: guest" in command.communicate(data)[1]
    assert command.returncode == 0
    assert target("consume", "bulk").stdout_bytes.split() == bulk
    assert target.json("queues", "browse", "log") == log
    assert target.json("queues", "show", "log")["stored_offsets"] == positions != []
    with connect(new[0]) as connection:
        channel = connection.channel()

        def drain(queue):
            got = iter(lambda: channel.basic_get(queue, auto_ack=True), (None, None, None))
            return [(body, method.redelivered) for method, _, body in got]

        assert drain("work") == [(b"0", True), (b"1", False), (b"2", False)]
        assert browse(target, "work", "payload", "state") == [("3", "retrying")]
        assert drain("keyed") == [(b"0", True), (b"1", False), (b"2", False), (b"3", False)]
        channel.exchange_declare("later-on", "fanout")
        channel.queue_bind("due", "later-on")
        assert wait_until(lambda: drain("due")) == [(b"3", False)]
    delayed = requests.get(f"{new[0].http_url}/api/exchanges/%2F/delays/messages", auth=("guest",) * 2).json()
    assert [(each["payload"], each["state"]) for each in delayed["items"]] == [("delayed", "delayed")]
    with mqtt(new[0], "device") as device:
        assert device.bodies(1) == [b"waiting"]
        device.subscribe({"state": 0})
        assert device.bodies(1) == [b"retained"]


@pytest.fixture
def file(leveret, name, tmp_path):
    """A backup of the vhost, in which `q` holds a and b."""
    leveret("publish", "q", input="a\nb\n")
    leveret("queues", "declare", "log", "--type", "stream")
    leveret("publish", "log", input="c\n")
    leveret("policies", "set", "cap", "^q$", "max-length=100")
    leveret("backup", str(tmp_path / "file"), "--vhost", name)
    return tmp_path / "file"


def test_a_restore_overwrites_nothing_unasked_and_adds_nothing_twice(leveret, name, file, monkeypatch):
    def restore(*options, code=0):
        return leveret("restore", str(file), *options, code=code).stderr

    monkeypatch.setattr(backup_file, "PIECE_BYTES", 1)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    leveret("policies", "set", "cap", "^q$", "max-length=50")
    assert "cannot have their offsets" in restore("--yes", code=1)
    assert "2 messages behind 2" in restore("--queue", "q", code=2)
    assert "no queue qq" in restore("--queue", "qq", code=4)
    leveret("queues", "purge", "q", "--yes")
    assert "They stay as they are" in restore("--queue", "q")
    assert "Passed over 1 queue" in restore("--queue", "q")
    assert (leveret.bodies("q"), leveret.json("policies")[0]["definition"]) == ([*"ab"], {"max-length": 50})
    restore("--queue", "q", "--again", "--yes")
    assert (leveret.bodies("q"), leveret.json("policies")[0]["definition"]) == ([*"abab"], {"max-length": 100})

    leveret("vhosts", "delete", name, "--yes")
    restore()
    assert (leveret.bodies("q"), leveret.bodies("log")) == ([*"ab"], ["c"])


def test_a_stream_of_chunks_comes_back_as_it_was_stored(leveret, shared_cluster, name, tmp_path):
    def connected():
        client = StreamClient(shared_cluster[0])
        assert client.log_in(name) == OK
        return closing(client)

    def contents():
        with connected() as client:
            assert client.subscribe("s") == OK
            chunks = [client.chunk()]
            while chunks[-1].offset + len(chunks[-1].messages) < 5:
                chunks.append(client.chunk())
            return chunks, client.sequence("s", "shop"), client.stored("s", "reader")

    with connected() as client:
        assert client.create("s") == client.declare("s", "shop") == OK
        client.publish([b"a", b"b"])
        client.store("s", "reader", 1)
        client.send(publish_frame([(2, sized(b"repeat")), (3, sized(b"c"))]))
        client.confirms(2)
        client.send(publish_frame([(9, sub_batch([b"d", b"e"]))]))
        client.confirms(1)
    before = contents()
    leveret("backup", str(tmp_path / "file"), "--vhost", name)
    leveret("queues", "delete", "s", "--yes")
    leveret("restore", str(tmp_path / "file"), "--vhost", name, "--queue", "s")
    assert contents() == before
    assert (before[0][-1].is_sub_batch, *before[1:]) == (True, 9, 1)


def test_a_bad_file_is_refused_before_anything_changes(leveret, file, tmp_path):
    data, bad = file.read_bytes(), tmp_path / "bad"
    frames = [frame.head_bytes + frame.payload for frame in frames_of(data)]
    leveret("queues", "delete", "q", "--yes")
    cases = {
        b"": "is empty",
        data[:-1]: "cut short",
        data[: -len(frames[-1])]: "cut short",
        data * 2: "after its end",
        SIGNATURE + b"".join(frames[:2] + frames[3:]): "a part is missing",
        data.replace(SIGNATURE, file_format.MAGIC + b"\2\0"): "newer Leveret",
        data.replace(b"\r\n", b"\n"): "took it for text",
        data.decode("latin-1").encode("utf-16"): "took it for text",
        gzip.compress(data): "compressed",
        b'{"queues": []}': "definitions import",
    }
    for at in random.Random(1).sample(range(len(SIGNATURE), len(data)), 20):
        cases[data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]] = "damaged"
    for content, cause in cases.items():
        bad.write_bytes(content)
        assert cause in leveret("restore", str(bad), "--yes", code=1).stderr
    assert [each["name"] for each in leveret.json("queues")] == ["log"]

    bad.write_text("notes")
    assert "left alone" in leveret("backup", str(bad), code=1).stderr
    leveret("backup", str(file), "--vhost", "absent", code=4)
    assert (bad.read_text(), file.read_bytes(), len(list(tmp_path.iterdir()))) == ("notes", data, 2)

    # With right checksums, a section is still either refused or whole.
    rng, section = random.Random(2), next(each.payload for each in frames_of(data) if each.head.messages == 2)
    for _ in range(2000):
        mutant = bytearray(section)
        mutant[rng.randrange(len(mutant))] = rng.choice((0, 1, 255, rng.randrange(256)))
        with suppress(BrokerError):
            assert open_section(bytes(mutant), "queue", Shapes()).messages(range(2)).count == 2
