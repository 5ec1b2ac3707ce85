"""What the tests of budgets do to a node, and ask of it."""

import errno
import os
import socket
from contextlib import contextmanager

from leveret.broker.protocols.amqp091.codec import methods as m
from tests.broker.management.client import Api
from tests.broker.protocols.amqp091.wire_client import WireClient

MIB = 1 << 20


def client_of(node):
    return WireClient(node).open()


def stalled_client_of(node):
    """One whose socket takes little, as across a network."""
    client = client_of(node)
    client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    return client


def fanout(client, exchange, count, *arguments):
    client.call(m.ExchangeDeclare(exchange, "fanout", durable=True))
    queues = [client.declare(f"{exchange}-{n}", *arguments) for n in range(count)]
    for queue in queues:
        client.call(m.QueueBind(queue, exchange, ""))
    return queues


def purge(client, queue):
    return client.call(m.QueuePurge(queue)).message_count


def alarms(node):
    assert node.is_running, node.log[-2000:]
    return {alarm["resource"] for alarm in Api(node).get("/api/overview")["alarms"]}


def assert_all_run(cluster):
    assert {node.name: node.log[-1000:] for node in cluster.nodes if not node.is_running} == {}


@contextmanager
def filled(node):
    """As another program would, to the last byte."""
    path = node.data_dir.parent / "other"
    with path.open("wb", buffering=0) as file:
        for size in (MIB, 4096, 512):
            try:
                while file.write(bytes(size)):
                    pass
            except OSError as error:
                assert error.errno == errno.ENOSPC
                os.fsync(file.fileno())
    yield
    path.unlink()
