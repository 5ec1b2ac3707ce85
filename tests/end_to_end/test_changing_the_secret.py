import secrets

import pytest

from tests.broker.management.client import Api
from tests.support import PERSISTENT, QUORUM, connect, receive, wait_until

SECRET, PREVIOUS = "LEVERET_CLUSTER_SECRET", "LEVERET_PREVIOUS_CLUSTER_SECRET"


def log_in(node):
    reply = Api(node, None).request("POST", "/api/login", {"username": "guest", "password": "guest"})
    return {"Cookie": reply.headers["Set-Cookie"].partition(";")[0]}


def accepts(node, cookie):
    return Api(node, None).status("GET", "/api/whoami", headers=cookie) == 200


@pytest.mark.slow
def test_the_secret_changes_one_node_at_a_time_while_the_others_confirm(start_cluster):
    cluster, sent = start_cluster(), []
    old, new = cluster[0].env[SECRET], secrets.token_hex(16)

    def publish(node):
        with connect(node) as connection:
            channel = connection.channel()
            channel.confirm_delivery()
            channel.queue_declare("orders", durable=True, arguments=QUORUM)
            sent.append(b"%d" % len(sent))
            channel.basic_publish("", "orders", sent[-1], PERSISTENT)

    publish(cluster[0])
    old_cookie, cookie = log_in(cluster[0]), None
    for env in ({SECRET: new, PREVIOUS: old}, {SECRET: new}):
        for node in cluster.nodes:
            node.stop()
            for other in cluster.nodes:
                if other is not node:
                    publish(other)
            node.env = env
            node.start()
            wait_until(lambda node=node: all(each["running"] for each in Api(node).get("/api/nodes")))
            cookie = cookie or log_in(node)
            assert all(accepts(each, cookie) for each in cluster.nodes)
            assert accepts(node, old_cookie) == (PREVIOUS in env)
    assert [body for _, _, body in receive(cluster[0], "orders", len(sent))] == sent
    assert not any(text in node.log for node in cluster.nodes for text in (old, new, "does not share"))

    cluster[2].stop()
    cluster[2].env = {SECRET: old}
    cluster[2].start(wait=False)
    wait_until(lambda: "does not share this node's secret" in cluster[2].log)
