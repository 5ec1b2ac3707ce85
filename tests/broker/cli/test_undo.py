"""`queues undelete` and `unpurge`, against real nodes."""

import pika
import pytest

from tests.support import STREAM, connect, wait_until


def fill(leveret, queue, bodies):
    leveret("publish", queue, input="".join(f"{body}\n" for body in bodies))


def test_a_deleted_queue_is_gone_to_clients_and_comes_back_whole_under_any_name(leveret, shared_cluster, name):
    with connect(shared_cluster[0], virtual_host=name) as connection:
        channel = connection.channel()
        channel.exchange_declare("passing", "fanout", auto_delete=True)
        channel.queue_bind("q", "passing")
        channel.queue_bind("q", "amq.topic", "order.*")
        fill(leveret, "q", "abc")
        assert channel.basic_get("q")[2] == b"a"
        assert "undelete` undoes it within 1 day" in leveret("queues", "delete", "q", code=2).stderr
        assert channel.queue_delete("q").method.message_count == 2
        with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="404"):
            channel.queue_declare("q", passive=True)
        assert [(each["name"], each["messages"]) for each in leveret.json("queues", "deleted")] == [("q", 3)]

        channel = connection.channel()
        channel.confirm_delivery()
        assert channel.queue_declare("q", durable=True).method.message_count == 0
        assert "exists" in leveret("queues", "undelete", "q", code=1).stderr
        assert "Not bound to passing" in leveret("queues", "undelete", "q", "--as", "old").stderr
        channel.basic_publish("amq.topic", "order.new", b"d")
        got = [channel.basic_get("old", auto_ack=True) for _ in range(4)]
        assert [(body, method.redelivered) for method, _, body in got] == [
            (b"a", True),
            *((body, False) for body in (b"b", b"c", b"d")),
        ]
    leveret("queues", "undelete", "q", code=4)


def test_an_empty_queue_and_a_stream_come_back_too(leveret, shared_cluster, name):
    leveret("queues", "declare", "log", "--type", "stream")
    leveret("queues", "declare", "empty", "--arg", "x-max-length=7")
    fill(leveret, "log", "ab")
    for queue in "log", "empty":
        leveret("queues", "delete", queue, "--yes")
        leveret("queues", "undelete", queue)
    fill(leveret, "log", "c")
    assert leveret.json("queues", "show", "empty")["arguments"] == {"x-max-length": 7}
    assert leveret.json("queues", "show", "log")["arguments"] == STREAM
    assert leveret.bodies("log") == [*"abc"]


def test_a_purge_is_undone_once_and_never_into_a_limit(leveret):
    fill(leveret, "q", "ab")
    leveret("queues", "purge", "q", "--yes")
    fill(leveret, "q", "c")
    leveret("queues", "change", "q", "--arg", "x-max-length=2", "--yes")
    wait_until(lambda: leveret.json("queues", "purges", "q"))
    assert "raise it first" in leveret("queues", "unpurge", "q", code=1).stderr
    leveret("queues", "change", "q", "--arg", "x-max-length=null", "--yes")
    assert leveret.json("queues", "unpurge", "q")["messages"] == 2
    leveret("queues", "unpurge", "q", code=4)
    assert leveret.bodies("q") == [*"abc"]


def test_what_is_kept_goes_by_order_or_by_policy(leveret):
    fill(leveret, "q", "ab")
    leveret("queues", "purge", "q", "--yes")
    assert "Destroys 2 messages purged" in leveret("queues", "discard", "q", "--yes").stderr
    leveret("queues", "unpurge", "q", code=4)

    for period in 1, 0:
        leveret("queues", "declare", "q")
        leveret("policies", "set", "undo", "^q$", f"undo-period={period}")
        fill(leveret, "q", "a")
        assert ("cannot be undone" in leveret("queues", "delete", "q", code=2).stderr) == (period == 0)
        leveret("queues", "delete", "q", "--yes")
        wait_until(lambda: not leveret.json("queues", "deleted"))


def test_undoing_outlives_the_node_that_saw_it_and_gives_way_to_a_short_disk(start_cluster, leveret_at):
    cluster = start_cluster()
    first, second = leveret_at(cluster[0]), leveret_at(cluster[1])
    for queue, verb in ("deleted", "delete"), ("purged", "purge"):
        first("queues", "declare", queue)
        fill(first, queue, "abc")
        first("queues", verb, queue, "--yes")
    cluster[0].kill()
    with connect(cluster[1]) as connection:  # It waits for the elections.
        connection.channel().queue_declare("elected", durable=True)
    for queue, verb in ("deleted", "delete"), ("purged", "purge"):
        second("queues", f"un{verb}", queue)
        assert second.bodies(queue) == [*"abc"]
        second("queues", verb, queue, "--yes")

    cluster[0].options += ["--disk-free-limit", "1000000GB"]
    cluster[0].start()
    wait_until(lambda: not second.json("queues", "deleted") and not second.json("queues", "purges", "purged"))
    assert "as the disk is short" in cluster[0].log
