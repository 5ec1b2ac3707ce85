"""What the tests of failures do to a cluster, and how they see what is left."""

import re
import subprocess
import sys
from contextlib import suppress

from pika.exceptions import ChannelClosedByBroker

from tests.support import PERSISTENT, QUORUM, connect, wait_until

DEFINITIONS = "the cluster's definitions"


def bodies(count, size=0, tag="order"):
    return [f"<{tag} {n}>".encode().ljust(size, b".") for n in range(count)]


def declare(node, queue, arguments=QUORUM):
    with connect(node) as connection:
        connection.channel().queue_declare(queue, durable=True, arguments=arguments)


def publish(node, queue, messages, exchange=""):
    """Returns once all are confirmed."""
    with connect(node) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        for body in messages:
            channel.basic_publish(exchange, queue, body, PERSISTENT, mandatory=True)


def contents(node, queue, ack=False):
    """Every message of the queue. Unless they are acknowledged, they stay there."""
    with connect(node) as connection:
        channel = connection.channel()
        count = channel.queue_declare(queue, passive=True).method.message_count
        deliveries, found = channel.consume(queue, inactivity_timeout=30), []
        for _ in range(count):
            delivery, _, body = next(deliveries)
            found.append(body)
            if ack:
                channel.basic_ack(delivery.delivery_tag)
        return found


def is_usable(node, queue):
    with connect(node) as connection, suppress(ChannelClosedByBroker):
        return connection.channel().queue_declare(queue, passive=True)


def wait_for_log(node, text):
    return wait_until(lambda: [line for line in node.log.splitlines() if text in line])


def wait_until_refilled(node, *queues):
    """Until the node's new replicas count towards majorities."""
    for subject in (DEFINITIONS, *(f"queue '{queue}'" for queue in queues)):
        wait_until(lambda subject=subject: re.search(f"Copied from the peers: .*{subject}", node.log))


def contents_as_leader(cluster, node, queue):
    """Forces the node to lead, by making its log the only complete one that runs. Leaves all three running."""
    behind, damaged_voter = (other for other in cluster.nodes if other is not node)
    behind.kill()
    contents(node, queue)
    damaged_voter.kill()
    behind.start()
    found = contents(node, queue)
    damaged_voter.start()
    return found


def leveret(*arguments, env=None, input=""):
    """Runs a command that ends by itself. Its errors are in `stdout` too."""
    command = [sys.executable, "-P", "-m", "leveret.broker", *map(str, arguments)]
    return subprocess.run(
        command, env=env or {}, input=input, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=60
    )


def failed_start(node):
    """The one line with which the node refuses to run."""
    node.log_path.unlink(missing_ok=True)
    node.start(wait=False)
    assert node.process.wait(60) == 1
    (line,) = [line for line in node.log.splitlines() if "plain Python" not in line]
    return line
