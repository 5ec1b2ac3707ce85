"""Messages between AMQP 1.0 and 0-9-1. Qpid Proton's codec is the independent judge of what is AMQP 1.0."""

from uuid import UUID

import proton
from hypothesis import given, settings
from hypothesis import strategies as st
from proton import Message, symbol

from leveret.broker.message.amqp10 import decoding
from leveret.broker.message.amqp10.envelope import Enveloper
from leveret.broker.message.amqp10.rendering import Renderer
from leveret.broker.message.amqp10.sections import Sections
from leveret.broker.message.conversion import as_amqp091
from leveret.broker.message.deaths import dead_letter
from leveret.broker.message.properties import Properties, decode_properties, encode_properties, encode_route
from leveret.broker.message.tables import Timestamp
from leveret.broker.message.traits import traits_of
from leveret.broker.schema.queue_state_pb2 import EXPIRED
from leveret.broker.schema.settings_pb2 import Settings
from tests.broker.protocols.amqp091.codec.strategies import properties as any_properties

ROUTE = encode_route("orders", "paid")
ID = UUID("550e8400-e29b-41d4-a716-446655440000")
quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)

scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**63), 2**63 - 1),
    st.integers(-128, 127).map(proton.int32),
    st.integers(0, 300).map(proton.uint),
    st.integers(0, 300).map(proton.ulong),
    st.integers(-128, 127).map(proton.byte),
    st.integers(0, 65535).map(proton.ushort),
    st.floats(allow_nan=False),
    st.text(max_size=300),
    st.binary(max_size=300),
)
names = st.text("abx-", min_size=1, max_size=5)
values = st.recursive(scalars, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(names, inner, max_size=4))
messages = st.builds(
    Message,
    body=values.filter(lambda body: body is not None),
    inferred=st.booleans(),
    durable=st.booleans(),
    id=st.none() | st.uuids() | st.text(max_size=300) | st.binary(max_size=9) | st.integers(0, 2**64 - 1),
    properties=st.dictionaries(names, scalars, max_size=4),
    annotations=st.dictionaries(names.map(lambda name: symbol("x-" + name)), values, max_size=3),
).map(lambda message: bytes(message.encode()))


def envelope(sections):
    enveloper = Enveloper()
    enveloper.read(sections)
    return enveloper.properties


def to_091(**fields):
    sections = bytes(Message(**fields).encode())
    _, properties, body = as_amqp091(ROUTE, envelope(sections), sections)
    traits_of(properties)
    return decode_properties(properties), body


def to_10(properties, body=b"body"):
    message = Message()
    message.decode(Renderer().render(ROUTE, properties, body))
    return message


def test_every_field_that_has_a_place_in_0_9_1_gets_there():
    properties, body = to_091(
        body=b"paid",
        inferred=True,
        durable=True,
        priority=7,
        ttl=1.5,
        id=ID,
        user_id=b"ada",
        reply_to="/queues/my%20replies",
        correlation_id=12,
        content_type="text/plain",
        content_encoding="gzip",
        creation_time=1700000000.5,
        group_id="shop",
        properties={"n": proton.int32(-3), "at": proton.timestamp(5000), "k" * 256: 1},
        annotations={symbol("x-cc"): ["a"], symbol("x-basic-type"): "order", symbol("x-n"): [1], symbol("other"): 1},
    )
    headers = {"CC": ["a"], "x-n": [1], "n": -3, "at": 5}
    assert body == b"paid"
    assert properties == Properties(
        "text/plain", "gzip", headers, 2, 7, "12", "my replies", "1500", ID.urn, 1700000000, "order", "ada", "shop"
    )


def test_ids_that_are_no_short_strings_become_headers():
    properties, _ = to_091(body=b"", inferred=True, id=b"\xff", correlation_id="c" * 256)
    assert properties == Properties(headers={"x-message-id": b"\xff", "x-correlation-id": "c" * 256})


def test_a_body_that_is_not_data_stays_encoded_and_comes_back():
    properties, body = to_091(body="hi")
    assert (properties.type, body) == ("amqp-1.0", b"\x00Sw\xa1\x02hi")
    assert to_10(encode_properties(properties), body).body == "hi"
    assert to_10(encode_properties(properties), b"not sections").body == b"not sections"


def test_every_property_that_has_a_place_in_1_0_gets_there():
    headers = {"CC": ["a"], "x-t": {"k": Timestamp(5)}, "text": "é", "bytes": "\udcff", "list": [1]}
    given = Properties("a/b", "gzip", headers, 2, 7, "c", "my replies", "1500", ID.urn, 17, "order", "ada", "shop")
    got = to_10(encode_properties(given))
    assert (got.durable, got.priority, got.ttl, got.id, got.correlation_id) == (True, 7, 1.5, ID, "c")
    assert (got.content_type, got.content_encoding, got.reply_to) == ("a/b", "gzip", "/queues/my%20replies")
    assert (got.creation_time, got.user_id, got.group_id, got.body) == (17, b"ada", "shop", b"body")
    assert got.properties == {"text": "é", "bytes": b"\xff"}
    route = {"x-exchange": "orders", "x-routing-key": "paid"}
    assert got.annotations == route | {"x-cc": ["a"], "x-t": {"k": 5000}, "x-basic-type": "order"}


def test_a_dead_letter_loses_its_ttl_and_its_history_survives_republishing():
    sections = bytes(Message(body="hi", ttl=2).encode())
    letter = dead_letter(ROUTE, envelope(sections), b"", "q", Settings(dead_letter_exchange="dlx"), EXPIRED, 9000)
    got = to_10(letter.properties, sections)
    [death] = got.annotations["x-opt-deaths"].elements
    assert (got.ttl, got.body, got.annotations["x-first-death-queue"]) == (0, "hi", "q")
    assert (death["ttl"], death["reason"], death["count"], death["first-time"]) == (2000, "expired", 1, 9000)
    assert decode_properties(envelope(bytes(got.encode()))).headers["x-death"] == letter.history


@quick
@given(values)
def test_values_decode_as_proton_encoded_them(value):
    data = proton.Data()
    data.put_object(value)
    assert decoding.decode(bytes(data.encode())) == value


@quick
@given(st.lists(messages, min_size=1, max_size=3))
def test_the_bare_message_arrives_byte_for_byte_whatever_came_before_it(sent):
    enveloper, renderer = Enveloper(), Renderer()
    for sections in sent + sent[-1:]:
        enveloper.read(sections)
        assert enveloper.properties == envelope(sections)
        assert enveloper.traits == traits_of(as_amqp091(ROUTE, enveloper.properties, sections).properties)
        rendered = renderer.render(ROUTE, enveloper.properties, sections)
        assert rendered[Sections(rendered).bare_at :] == sections[Sections(sections).bare_at :]
        before, after = Message(), Message()
        before.decode(sections)
        after.decode(rendered)
        assert after.annotations == {**(before.annotations or {}), "x-exchange": "orders", "x-routing-key": "paid"}
        headers = decode_properties(enveloper.properties).headers or {}
        assert all(headers[name] == value for name, value in (before.properties or {}).items() if name[0] != "x")


@quick
@given(any_properties, st.binary(max_size=300))
def test_any_0_9_1_message_becomes_valid_sections(properties, body):
    rendered = Renderer().render(ROUTE, encode_properties(properties), body)
    assert Sections(rendered).payload() == body
    assert to_10(envelope(rendered), rendered).body == body
