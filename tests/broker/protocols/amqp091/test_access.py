"""Refusals that come from permissions, limits and operators."""

import pytest

from leveret.broker.protocols.amqp091.codec import methods as m
from tests.broker.management.client import Api, path
from tests.broker.protocols.amqp091.wire_client import Closed
from tests.support import wait_until


@pytest.fixture
def api(shared_cluster, name):
    """A user and a vhost that are both called `name`. The user may touch only what starts with `own`."""
    api = Api(shared_cluster[0])
    api.put(path("vhosts", name), {})
    api.put(path("users", name), {"password": "secret", "tags": ""})
    api.put(path("permissions", name, name), dict.fromkeys(("configure", "write", "read"), "^own"))
    yield api
    for kind in ("users", "vhosts"):
        api.request("DELETE", path(kind, name))


@pytest.fixture
def log_in(shared_cluster, dial, api, name):
    return lambda vhost=name: dial(shared_cluster[1]).open(vhost, user=name, password="secret")


def refusal(action):
    with pytest.raises(Closed) as closed:
        action()
    closing = closed.value.method
    return type(closing), closing.reply_code, closing.reply_text.partition(" - ")[2]


def test_each_permission_is_named_when_it_is_missing(log_in, name):
    client = log_in()
    for sent, subject in (
        (m.QueueDeclare("other"), "configure access to queue 'other'"),
        (m.BasicGet("other"), "read access to queue 'other'"),
        (client.publish_frames("own"), "write access to exchange 'amq.default'"),
    ):
        client.write(sent)
        assert refusal(client.reply) == (m.ChannelClose, 403, f"{subject} in vhost '{name}' refused for user '{name}'")
        client.reopen()
    assert refusal(lambda: log_in("/")) == (m.ConnectionClose, 530, f"access to vhost '/' refused for user '{name}'")


def test_only_an_impersonator_may_claim_another_user_id(api, log_in, name):
    api.put(path("permissions", name, name), dict.fromkeys(("configure", "write", "read"), ".*"))
    client = log_in()
    assert client.confirmed("nowhere", user_id=name)
    assert refusal(lambda: client.confirmed("nowhere", user_id="guest"))[1] == 406
    api.put(path("users", name), {"password": "secret", "tags": "impersonator"})
    assert log_in().confirmed("nowhere", user_id="guest")


def test_limits_are_named_when_they_are_reached(api, log_in, name):
    client = log_in()
    api.put(path("vhost-limits", name, "max-queues"), {"value": 0})
    detail = f"cannot declare queue 'own': queue limit in vhost '{name}' (0) is reached"
    assert refusal(lambda: client.declare("own")) == (m.ChannelClose, 406, detail)
    api.put(path("user-limits", name, "max-connections"), {"value": 1})
    detail = f"connection refused for user '{name}': user connection limit (1) is reached"
    assert refusal(log_in) == (m.ConnectionClose, 530, detail)
    api.put(path("vhost-limits", name, "max-connections"), {"value": 1})
    detail = f"access to vhost '{name}' refused for user '{name}': connection limit (1) is reached"
    assert refusal(log_in) == (m.ConnectionClose, 530, detail)


@pytest.mark.parametrize("removed", ["vhost", "user"])
def test_a_connection_goes_with_its_vhost_or_user(api, log_in, name, removed):
    client = log_in()
    api.delete(path(f"{removed}s", name))
    assert refusal(client.reply) == (m.ConnectionClose, 320, f"{removed} '{name}' is deleted")


def test_an_operator_closes_a_connection(api, log_in, name):
    client = log_in()
    listed = wait_until(lambda: [each for each in api.get(path("connections")) if each["user"] == name])
    api.delete(path("connections", listed[0]["name"]))
    assert refusal(client.reply) == (m.ConnectionClose, 320, "Closed via management plugin")
