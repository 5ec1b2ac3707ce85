from dataclasses import asdict, replace

import pika
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leveret.broker.message.errors import BrokerError
from leveret.broker.message.properties import (
    Properties,
    decode_properties,
    decode_route,
    encode_properties,
    encode_route,
    header_value,
    headers_of,
    message_id_of,
    with_headers,
    with_int_header,
    with_reply_to,
    without_expiration,
)
from leveret.broker.message.tables import encode_table
from tests.broker.protocols.amqp091.codec.strategies import any_text, int64s, pika_properties, properties, quick, tables
from tests.broker.protocols.amqp091.codec.wire import EVERY_TYPE, NO_PROPERTIES, only_headers


@quick
@given(any_text, any_text)
def test_a_route_survives_a_round_trip(exchange, routing_key):
    assert decode_route(encode_route(exchange, routing_key)) == (exchange, routing_key)


@quick
@given(properties)
def test_properties_can_be_read_whole_or_one_by_one(original):
    encoded = encode_properties(original)
    assert decode_properties(encoded) == original
    assert message_id_of(encoded) == original.message_id
    assert headers_of(encoded) == (original.headers or {})
    for name in [*headers_of(encoded), "absent from all"]:
        assert header_value(encoded, name) == headers_of(encoded).get(name)


@quick
@given(pika_properties)
def test_pika_agrees(original):
    assert decode_properties(b"".join(pika.BasicProperties(**asdict(original)).encode())) == original
    theirs = pika.BasicProperties().decode(encode_properties(original))
    assert {name: getattr(theirs, name) for name in Properties.__slots__} == asdict(original)


@quick
@given(properties, any_text, tables)
def test_an_edit_changes_only_what_it_names(original, reply_to, added):
    encoded = encode_properties(original)
    assert with_reply_to(encoded, reply_to) == encode_properties(replace(original, reply_to=reply_to))
    assert without_expiration(encoded) == encode_properties(replace(original, expiration=None))
    names = list(original.headers or {})
    headers = {name: original.headers[name] for name in names[1:]} | added
    expected = replace(original, headers=headers if names or added else original.headers)
    assert decode_properties(with_headers(encoded, added, remove=names[:1])) == expected


def test_other_headers_keep_their_types_order_and_repeats():
    sent = only_headers(b"\x03BCCV" + EVERY_TYPE + b"\x01nb\x01" + EVERY_TYPE + b"\x03BCCV\x01nV")
    assert with_headers(sent, {"n": 2}, remove=["BCC"]) == only_headers(EVERY_TYPE * 2 + encode_table({"n": 2}))


def test_a_name_inside_a_value_is_not_a_header():
    assert header_value(encode_properties(Properties(headers={"a": {"n": 1}, "b": "\x01nV"})), "n") is None


@quick
@given(st.lists(st.tuples(properties, st.integers(1, 2)), max_size=4), int64s.map(lambda number: number // 2))
def test_numbering_a_batch_is_like_editing_each_message(runs, first):
    fixed = [NO_PROPERTIES, only_headers(b"\x06offsetV\x01aV"), only_headers(b"\x01aV"), only_headers(b"\x01bV")]
    batch = [encode_properties(each) for each, count in runs for _ in range(count)] + fixed
    originals = batch.copy()
    numbered = with_int_header(originals, "offset", range(first, first + len(batch)))
    for n, (after, before) in enumerate(zip(numbered, batch, strict=True), first):
        assert header_value(after, "offset") == n
        assert len(after) == len(with_headers(before, {"offset": n}))
        assert with_headers(after, {"offset": 0}) == with_headers(before, {"offset": 0})
    assert originals == batch


@pytest.mark.parametrize("encoded", [b"", b"\0", b"\0\0\0", b"\0\x01\0\0", b"\x80\0", b"\x80\0\x02a", b"\x20\0\0\0"])
def test_malformed_properties_are_a_syntax_error(encoded):
    with pytest.raises(BrokerError, match="MALFORMED - malformed properties"):
        decode_properties(encoded)


@pytest.mark.parametrize("bad", [Properties(priority=256), Properties(timestamp=-1), Properties(type="t" * 256)])
def test_what_the_wire_cannot_carry_is_refused(bad):
    with pytest.raises(BrokerError, match="PRECONDITION_FAILED"):
        encode_properties(bad)
