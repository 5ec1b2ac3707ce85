import json

import pytest

from leveret.broker.cli.client.publishing import _batches
from leveret.broker.management.encoding import BODY_TOKENS_MAX, parse
from leveret.broker.message.errors import BrokerError
from tests.broker.management.client import Api, path

HALF = "\ud800"


def test_half_a_character_is_a_bad_request_wherever_it_stands(api, vhost):
    api.put(path("queues", vhost, "orders"), {})
    publish = path("exchanges", vhost, "amq.default", "publish")
    for target, body in (
        (publish, {"routing_key": HALF, "payload": ""}),
        (publish, {"routing_key": "", "payload": "", "properties": {"expiration": HALF}}),
        (path("queues", vhost, "orders", "move"), {"to": HALF}),
        ("/api/queues/quorum/replicas/on/n0/grow", {"queue_pattern": HALF}),
    ):
        assert api.status("POST", target, body) == 400
    assert Api(api.node, None).status("POST", "/api/login", {"username": HALF, "password": ""}) == 400


def test_a_number_that_is_too_long_is_refused_by_name(api, vhost):
    policy = {"pattern": "q", "definition": {"max-length": 1}, "priority": -(10**30)}
    assert api.request("PUT", path("policies", vhost, "p"), policy).json["reason"].startswith("priority: ")
    limit = path("vhost-limits", vhost, "max-queues")
    assert api.request("PUT", limit, {"value": 2**63}).json["reason"].startswith("max-queues: ")
    api.put(limit, {"value": 2**63 - 1})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_body_may_be_long_but_not_have_countless_values(encoding):
    long = {"payload": '",[{\\' * BODY_TOKENS_MAX + "\N{GRINNING FACE}", "few": [0] * 100}
    assert parse(json.dumps(long).encode(encoding)) == long
    with pytest.raises(BrokerError, match="more than"):
        parse(json.dumps(long | {"many": [0] * BODY_TOKENS_MAX}).encode(encoding))


def test_definitions_may_have_any_number_of_values(api, vhost):
    many = {"queues": [], "remark": {"of": [0] * BODY_TOKENS_MAX}}
    assert api.status("POST", path("definitions", vhost), many) == 204
    assert "more than" in api.request("PUT", path("queues", vhost, "orders"), many).json["reason"]


def test_the_command_line_keeps_its_batches_within_the_limit():
    messages = [{"payload": "", "properties": {"headers": {"hops": [0] * 100}}}] * 1000
    bodies = [parse(b'{"messages":[%b]}' % b",".join(batch)) for batch in _batches(messages)]
    assert [message for body in bodies for message in body["messages"]] == messages
