"""What clients see when a node dies, and what they can make a node keep."""

from decimal import Decimal
from pathlib import Path

import pytest

from leveret.broker.catalog.keys import ARGUMENTS, DURATION_MS_MAX
from leveret.broker.message.tables import Timestamp
from leveret.broker.message.traits import DIRECT_REPLY_TO
from leveret.broker.protocols.amqp091.codec import methods as m
from tests.broker.protocols.amqp091.wire_client import Closed, numbers
from tests.support import CLASSIC, QUORUM, STREAM, wait_until

MIB = 1 << 20


def test_the_clients_of_the_surviving_nodes_when_one_dies(start_cluster, dial):
    cluster = start_cluster()
    doomed, survivor, watcher = (dial(node).open() for node in cluster.nodes)
    doomed.declare("own", exclusive=True)
    doomed.declare("single", CLASSIC)
    doomed.declare("due")
    doomed.declare("delay", {"x-message-ttl": 1000, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "due"})
    assert survivor.confirmed("single", b"kept", delivery_mode=2)
    tag = watcher.consume("single")
    watcher.message()
    watcher.fill("delay", 100)
    logged = len(cluster[1].log)
    cluster[0].kill()

    wait_until(lambda: "Lost n0" in cluster[1].log[logged:])  # Until then, the queue's owner counts as connected.
    assert survivor.declare("own", exclusive=True) == "own"
    assert not survivor.confirmed("single", b"refused", delivery_mode=2)
    assert watcher.expect(m.BasicCancel).consumer_tag == tag
    with pytest.raises(Closed, match="home node 'n0' of durable queue 'single' in vhost '/' is down or inaccessible"):
        survivor.declare("single", CLASSIC)
    survivor.reopen()
    watcher.consume("due")
    assert numbers(watcher.take(100)) == list(range(100))
    assert survivor.confirmed("delay", b"100", expiration="0")
    assert watcher.message().body == b"100"

    cluster[0].start()
    wait_until(lambda: survivor.confirmed("single", b"later", delivery_mode=2))
    kept, later = survivor.get("single"), survivor.get("single")
    assert (kept.body, kept.method.redelivered, later.body) == (b"kept", True, b"later")
    assert survivor.confirmed("own", b"still here")
    assert survivor.drain("own") == [b"still here"]


def test_a_stopping_node_says_so_and_keeps_only_durable_queues(start_cluster, dial):
    node = start_cluster(1)[0]
    client = dial(node).open()
    client.fill(client.declare("durable", CLASSIC), 2)
    client.fill(client.declare("transient", durable=False), 2)
    node.stop()
    assert client.closing() == m.ConnectionClose(
        320, "CONNECTION_FORCED - broker forced connection closure with reason 'shutdown'"
    )
    node.start()
    client = dial(node).open()
    assert client.drain("durable") == [b"0", b"1"]
    with pytest.raises(Closed, match="NOT_FOUND"):
        client.counts("transient")


def anonymous_bytes(node):
    """Leaves out mapped files, whose pages the system takes back when it needs them."""
    status = Path(f"/proc/{node.process.pid}/status").read_text()
    return int(status.partition("RssAnon:")[2].split()[0]) * 1024


def test_a_transient_backlog_and_clients_that_never_read_cost_little_memory(start_cluster, dial):
    node = start_cluster(1)[0]
    publisher, consumer, getter = (dial(node).open() for _ in range(3))
    publisher.declare("backlog", durable=False)
    before = anonymous_bytes(node)
    for _ in range(40):
        publisher.fill("backlog", 100, size=100_000)
    getter.write(*[m.BasicGet("backlog", no_ack=True)] * 2000)
    for _ in range(2000):  # A get takes no longer than one of these, so there is time for all.
        left = publisher.ready("backlog")
    assert left > 3700
    consumer.consume("backlog", no_ack=True)
    for _ in range(500):
        publisher.ready("backlog")
    assert anonymous_bytes(node) - before < 200 * MIB

    consumer.close()
    getter.close()
    wait_until(lambda: publisher.ready("backlog") > 3400)


def test_a_reply_is_sent_once_to_a_node_however_many_addresses_it_names_there(shared_cluster, here, there, name):
    here.consume(DIRECT_REPLY_TO, no_ack=True)
    here.publish(here.declare(name), reply_to=DIRECT_REPLY_TO)
    address = there.await_get(name).properties.reply_to
    before = anonymous_bytes(shared_cluster[1])
    strangers = [f"{address}{n}" for n in range(500)]
    assert there.confirmed(address, bytes(2 * MIB), headers={"CC": [*strangers, address + "x" * 255]})
    assert anonymous_bytes(shared_cluster[1]) - before < 200 * MIB
    assert len(here.message().body) == 2 * MIB


def test_open_transactions_are_limited_for_a_connection_as_a_whole(here, name):
    here.call(m.TxSelect())
    sixteen_mib = here.publish_frames(name, bytes(16 * MIB))
    for _ in range(15):
        here.write(sixteen_mib)
    here.call(m.ChannelOpen(), 2)
    here.call(m.TxSelect(), 2)
    here.channel = 2
    here.publish(name, bytes(16 * MIB))
    assert "open transactions of this connection" in here.closing().reply_text
    here.channel = 1
    assert here.call(m.TxCommit()) == m.TxCommitOk()


def test_a_transaction_keeps_nothing_for_acks_that_settle_nothing(start_cluster, dial):
    node = start_cluster(1)[0]
    client = dial(node).open()
    client.call(m.TxSelect())
    before = anonymous_bytes(node)
    client.write(m.method_frame(1, m.BasicAck(0, multiple=True)) * 150_000)
    client.call(m.ChannelFlow(True))
    assert anonymous_bytes(node) - before < 10 * MIB


def test_a_stranger_cannot_leave_publishes_unfinished_on_many_channels(shared_cluster, dial):
    stranger = dial(shared_cluster[0])
    stranger.greet()
    stranger.write(*(m.method_frame(channel, m.BasicPublish("", "key")) for channel in range(1, 4)))
    assert stranger.closing().reply_code == 504


NUMBERS = [-(2**63), -1, 0, 1, 255, 2**32, DURATION_MS_MAX, 2**63 - 1]
OTHERS = ["", "\udcff" * 255, "x" * 256, "999999999999Y", True, None, 1e308, float("nan"), Decimal("1E-255")]
EXTREMES = [*NUMBERS, *OTHERS, Timestamp(2**64 - 1), b"", [{}]]
COMPANIONS = {"x-dead-letter-exchange": "", "x-delayed-retry-type": "all", "x-delayed-retry-min": 1}


def attempt(client, *sent):
    """Says whether it was accepted. A refusal may close only the channel."""
    client.write(*sent, m.ChannelFlow(True))
    try:
        while not isinstance(client.reply(), m.ChannelFlowOk):
            pass
    except Closed as closed:
        assert isinstance(closed.method, m.ChannelClose), closed.method
        client.reopen()
        return False
    return True


def test_extreme_values_in_every_argument_and_field_leave_a_node_that_restarts(start_cluster, dial):
    node = start_cluster(1)[0]
    client = dial(node).open()
    client.fill(client.declare("witness"), 1)
    accepted = 0
    for kind, companions in ((QUORUM, COMPANIONS), (STREAM, {})):
        for argument in ("x-queue-type", *ARGUMENTS):
            for value in EXTREMES:
                queue = f"q{accepted}"
                arguments = kind | companions | {"x-message-deduplication": True, argument: value}
                if attempt(client, m.QueueDeclare(queue, durable=True, arguments=arguments)):
                    accepted += 1
                    headers = {"x-deduplication-header": value, "x-death": [{"queue": queue, "count": value}]}
                    client.publish(queue, priority=255, expiration=str(DURATION_MS_MAX), headers=headers)
                    if kind == QUORUM:
                        attempt(client, m.BasicGet(queue), m.BasicNack(0, multiple=True, requeue=True))
    assert accepted > 100

    for name in ("\udcff" * 255, "\n"):
        for request in (
            m.QueueDeclare(name),
            m.QueueDeclare(name, passive=True),
            m.QueueDelete(name),
            m.QueuePurge(name),
            m.BasicGet(name),
            m.BasicConsume(name, name),
            m.ExchangeDeclare(name, name),
            m.ExchangeDeclare(name, "direct"),
            m.ExchangeDelete(name),
            m.ExchangeBind(name, name, name),
            m.QueueUnbind(name, name, name),
            m.QueueBind("q0", "amq.topic", name),
            client.publish_frames(name, b"", name, user_id=name),
            client.publish_frames(f"{DIRECT_REPLY_TO}.{name[:9]}.x"),
            m.QueueDeclare(f"{DIRECT_REPLY_TO}.{name[:9]}.x"),
        ):
            attempt(client, request)
    client = dial(node).open()
    client.fill(client.declare("s" * 255, STREAM), 1)
    for queue in (client.declare("\0", QUORUM), "s" * 255):
        for argument in ("x-priority", "x-consumer-timeout", "x-stream-offset", "x-stream-filter", "x-stream-name"):
            for value in EXTREMES:
                consume = m.BasicConsume(queue, "\udcff" * 255, arguments={argument: value})
                attempt(client, m.BasicQos(0, 65535), consume, m.BasicCancel(consume.consumer_tag))
    for type, argument in (
        ("x-consistent-hash", "hash-header"),
        ("x-consistent-hash", "hash-property"),
        ("headers", "alternate-exchange"),
        ("x-delayed-message", "x-delayed-type"),
    ):
        for place, value in enumerate([*EXTREMES, "topic"]):
            exchange = f"{argument}-{place}"
            headers = {"": value, "x-delay": value, "CC": [value], "BCC": [value]}
            attempt(
                client,
                m.ExchangeDeclare(exchange, type, durable=True, arguments={argument: value}),
                m.QueueBind("q0", exchange, "10000", arguments={"": value}),
                client.publish_frames("\udcff" * 255, b"", exchange, headers=headers, timestamp=2**64 - 1),
            )

    for end in (node.kill, node.stop):  # The first start replays the logs, and the second may load snapshots.
        end()
        node.start()
        client = dial(node).open()
        assert client.ready("witness") == 1
        assert sum(attempt(client, m.QueueDeclare(f"q{n}", passive=True)) for n in range(accepted)) > 100
