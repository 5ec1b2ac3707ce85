"""`publish`, `consume` and `stream read`."""

import json
import os
import pty
import resource
import signal
import subprocess
from contextlib import suppress

import pytest

from tests.broker.management.client import Api, path
from tests.support import wait_until

NUMBERS = [str(number) for number in range(2500)]
LINES = "".join(f"{number}\n" for number in NUMBERS)


def test_lines_come_back_in_order_and_leave_the_queue(leveret):
    leveret("publish", "q", input=LINES)
    assert leveret("consume", "q", "-n", "3").stdout == "0\n1\n2\n"
    assert leveret("consume", "q").stdout.split() == NUMBERS[3:]
    assert leveret.bodies("q") == []


def test_a_pipe_gets_the_bytes_exactly(leveret):
    body = bytes(range(256)) * 1000
    leveret("publish", "q", "--whole", input=body)
    assert leveret("consume", "q").stdout_bytes == body + b"\n"
    leveret("publish", "q", "-0", input=b"a\nb\0\0\x1b[2J\r")
    assert leveret("consume", "q", "-0").stdout_bytes == b"a\nb\0\0\x1b[2J\r\0"


def test_json_lines_carry_properties_both_ways(leveret):
    leveret("publish", "q", "tea", "--header", "cups=2", "--property", "message_id=7", "--property", "priority=3")
    saved = leveret("consume", "q", "--json").stdout
    expected = {"delivery_mode": 2, "headers": {"cups": 2}, "message_id": "7", "priority": 3}
    assert json.loads(saved)["properties"] == expected
    leveret("publish", "--json", input=saved)
    assert leveret("consume", "q", "--json").stdout == saved
    assert "line 1" in leveret("publish", "q", "--json", input="[]\n", code=1).stderr


def test_publish_fails_unless_a_queue_took_the_message(leveret):
    assert "message 1 would reach no queue" in leveret("publish", "absent", "x", code=1).stderr
    leveret("publish", "-e", "absent", "k", "x", code=4)
    leveret("queues", "declare", "small", "--arg", "x-max-length=2", "--arg", "x-overflow=reject-publish")
    complaint = leveret("publish", "small", input=LINES, code=1).stderr
    kept = len(leveret.bodies("small"))
    assert f"message {kept + 1} was refused by a full queue or vhost ({kept} confirmed" in complaint
    assert "larger than" in leveret("publish", "q", input=b"x" * (8 << 20), code=1).stderr


def test_head_takes_only_what_it_prints(leveret):
    leveret("publish", "q", input=LINES)
    with leveret.start("consume", "q") as consumer:
        with subprocess.Popen(["head", "-2"], stdin=consumer.stdout, stdout=subprocess.PIPE) as head:
            consumer.stdout.close()
            assert head.stdout.read() == b"0\n1\n"
        assert (consumer.wait(), consumer.stderr.read()) == (141, b"")
    left = leveret.json("queues", "browse", "q", "-n", "5000")
    assert [(each["payload"], each["redelivered"]) for each in left] == [(number, False) for number in NUMBERS[2:]]


def test_a_file_that_cannot_grow_loses_nothing(leveret, tmp_path):
    leveret("publish", "q", input=LINES)
    with (tmp_path / "out").open("wb") as file:
        consumer = leveret.start(
            "consume", "q", stdout=file, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
        )
    complaint = consumer.communicate()[1]
    assert (consumer.returncode, complaint) == (1, b"Error: [Errno 27] File too large\n")
    assert (tmp_path / "out").read_text().split("\n")[:-1] + leveret.bodies("q") == NUMBERS


@pytest.mark.parametrize("descriptor", [0, 1])
def test_a_closed_standard_stream_is_refused(leveret, descriptor):
    consumer = leveret.start("consume", "q", preexec_fn=lambda: os.close(descriptor))
    assert b"is closed" in consumer.communicate()[1]
    assert consumer.returncode == 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_slow_writer_reaches_a_follower_who_can_be_stopped(leveret, number):
    consumer = leveret.start("consume", "q", "-f", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    with consumer, leveret.start("publish", "q", stdin=subprocess.PIPE) as publisher:
        publisher.stdin.write(b"first\n")
        publisher.stdin.flush()
        assert consumer.stdout.readline() == b"first\n"
        wait_until(lambda: not leveret.bodies("q"))
        consumer.send_signal(number)
        assert (consumer.wait(), consumer.stderr.read()) == (130, b"")
    assert publisher.returncode == 0
    wait_until(lambda: leveret.json("queues", "show", "q")["consumers"] == 0)


@pytest.mark.parametrize("command", [("queues",), ("queues", "browse", "q"), ("consume", "q")])
def test_a_terminal_is_shown_escapes_and_markup_as_text(leveret, command):
    hostile = "[red]\x1b]0;x\x07\x9b"
    leveret("queues", "declare", hostile)
    leveret("publish", "q", hostile)
    leveret.env["COLUMNS"] = "200"
    ours, theirs = pty.openpty()
    shown = b""
    with leveret.start(*command, stdout=theirs, stderr=theirs) as process, suppress(OSError):
        os.close(theirs)
        while data := os.read(ours, 4096):
            shown += data
    os.close(ours)
    assert process.returncode == 0
    assert rb"[red]\x1b]0;x\x07\x9b" in shown
    assert b"\x07" not in shown


def test_a_stream_is_read_from_anywhere(leveret):
    leveret("queues", "declare", "log", "--type", "stream")
    leveret("publish", "log", input=LINES)
    wait_until(lambda: leveret.json("queues", "show", "log")["next_offset"] == len(NUMBERS))
    starts = {"first": 0, "1200": 1200, "-2": 2498, "next": 2500, "1h": 0, "2001-01-01T00:00Z": 0, "2200-01-01": 2500}
    for start, offset in starts.items():
        assert leveret("stream", "read", "log", "--from", start).stdout.split() == NUMBERS[offset:], start
    with leveret.start("stream", "read", "log", "--from", "-1", "-f", "-n", "2", "--json") as reader:
        assert json.loads(reader.stdout.readline())["offset"] == 2499
        leveret("publish", "log", "late")
        assert json.loads(reader.stdout.readline())["payload"] == "late"
    leveret("stream", "read", "log", "--from", "yesterday", code=2)
    leveret("stream", "read", "q", code=1)
    leveret("consume", "log", code=1)


def test_a_lease_removes_only_what_is_done(leveret, shared_cluster, name):
    api, leases = Api(shared_cluster[0]), path("queues", name, "q", "leases")
    leveret("publish", "q", "a", "b", "c")
    lease = f"{leases}/{api.post(leases)['id']}"
    assert [each["payload"] for each in api.post(lease, {"count": 2})] == ["a", "b"]
    assert api.status("POST", lease, {"done": 3}) == 400
    for _ in range(2):
        api.post(lease, {"done": 1, "count": 0})
    api.delete(lease)
    assert api.status("POST", lease) == 404
    assert leveret("consume", "q").stdout == "b\nc\n"

    api.put(path("queues", name, "fleeting"), {"auto_delete": True})
    assert "auto-delete" in leveret("consume", "fleeting", code=1).stderr


def test_a_batch_with_an_invalid_message_sends_none(leveret, shared_cluster, name):
    good = {"routing_key": "q", "payload": "!"}
    batch = {"messages": [good, good | {"payload_encoding": "base64"}]}
    assert Api(shared_cluster[0]).status("POST", path("exchanges", name, "amq.default", "publish-batch"), batch) == 400
    assert leveret.bodies("q") == []


def test_the_keys_of_an_ordered_queue_are_listed(leveret):
    leveret("queues", "change", "q", "--arg", "x-order-key=routing-key")
    leveret("publish", "q", input="a\nb\n")
    [held] = wait_until(lambda: leveret.json("queues", "keys", "q"))
    assert (held["key"], held["messages_blocked"]) == ("q", 1)
    assert held["id"] in leveret("queues", "keys", "q").stdout
