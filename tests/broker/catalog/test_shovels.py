import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leveret.broker.catalog.shovels import Shovel, Upstream, masked, parse
from leveret.broker.message.errors import BrokerError, ErrorKind


@pytest.mark.parametrize(
    "uri",
    [
        "amqp://me:hunter2@far/%2F",
        "amqp://me:hun@ter2/x:hunter2@far",
        "me:hunter2@far",
        "amqp://me://hunter2@far",
        " AMQP://me:hunter2@far",
        "amqps://far?certfile=a&password=hunter2&verify=verify_peer",
        "amqps://far:5671?password=hunter2@hunter2",
    ],
)
def test_no_password_is_shown_even_of_a_malformed_uri(uri):
    shown = masked({"src-uri": [uri], "src-queue": "a:b@c"})
    assert "hunter2" not in shown["src-uri"][0] and shown["src-queue"] == "a:b@c"


ODD = st.sampled_from(
    [
        "\ud800",
        "amqp://\ud800",
        "amqp://[",
        "amqp://h:x",
        "amqp://h?heartbeat=²",
        "é" * 255,
        "",
        2**70,
        -1,
        1.5,
        None,
        True,
    ]
)
VALUES = st.recursive(
    ODD,
    lambda inner: (
        st.lists(inner) | st.dictionaries(st.sampled_from(["headers", "priority", "upstream", "type", "\ud800"]), inner)
    ),
    max_leaves=4,
)
VALID = {
    "shovel": {"src-uri": "amqp://", "src-queue": "q", "dest-uri": "amqp://far"},
    "federation-upstream": {"uri": "amqp://far"},
}


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.sampled_from([("shovel", Shovel), ("federation-upstream", Upstream)]), st.data())
def test_whatever_was_stored_is_either_understood_or_refused(kind, data):
    """Any other error would stop every node, at every start."""
    component, shape = kind
    value = VALID[component] | {data.draw(st.sampled_from(shape.__struct_encode_fields__)): data.draw(VALUES)}
    try:
        assert isinstance(parse(component, value), shape)
    except BrokerError as error:
        assert error.kind is ErrorKind.PRECONDITION_FAILED
