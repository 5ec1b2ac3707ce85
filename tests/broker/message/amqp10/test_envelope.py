"""Storing AMQP 1.0 messages. `make amqp10-test` also holds the conversions against Qpid Proton's codec."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leveret.broker.message.amqp10 import encoding
from leveret.broker.message.amqp10.annotating import annotated as with_annotations
from leveret.broker.message.amqp10.envelope import Enveloper
from leveret.broker.message.amqp10.rendering import Renderer
from leveret.broker.message.amqp10.sections import Sections
from leveret.broker.message.conversion import as_amqp091
from leveret.broker.message.errors import BrokerError
from leveret.broker.message.properties import encode_properties, encode_route, header_value
from leveret.broker.message.traits import traits_of
from tests.broker.protocols.amqp091.codec.strategies import properties as any_properties

ROUTE = encode_route("orders", "paid")
quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)
messages = st.builds(Renderer().render, st.just(ROUTE), any_properties.map(encode_properties), st.binary(max_size=9))


def envelope(sections):
    enveloper = Enveloper()
    enveloper.read(sections)
    return enveloper.properties


def bare(sections):
    return sections[Sections(sections).bare_at :]


@quick
@given(messages)
def test_the_bare_message_survives_annotating_and_delivery(sections):
    properties, body = with_annotations(envelope(sections), sections, encoding.symbol_map({"x-n": encoding.uint(5)}))
    delivered = Renderer().render(ROUTE, properties, body)
    assert bare(delivered) == bare(sections)
    assert header_value(properties, "x-n") == header_value(envelope(delivered), "x-n") == 5


@quick
@given(messages, st.integers().map(random.Random))
def test_a_damaged_message_is_refused_or_can_be_read_in_both_protocols(sections, chance):
    for _ in range(50):
        damaged = bytearray(sections)
        at = chance.randrange(len(damaged))
        damaged[at : at + chance.choice((0, 1, 1, 1, 2))] = chance.randbytes(chance.choice((0, 1, 1, 1)))
        try:
            properties = envelope(bytes(damaged))
        except BrokerError:
            continue
        traits_of(as_amqp091(ROUTE, properties, bytes(damaged)).properties)
        Sections(Renderer().render(ROUTE, properties, bytes(damaged)))


def nested(levels):
    value = b"\x45"
    for _ in range(levels - 1):
        value = encoding.list_of([value])
    return value


BODY = b"\x00Su\xa0\x00"


def annotated(value):
    return encoding.described(0x72, encoding.symbol_map({"x-a": value})) + BODY


@pytest.mark.parametrize(
    ("sections", "problem"),
    [
        (b"", "no body"),
        (BODY + b"\x00Sp\x45", "out of order"),
        (BODY + b"\x00Sw\x40", "out of order"),
        (b"\x00Sw\x40" * 2, "out of order"),
        (b"\x00Su\xa1\x00", "no binary"),
        (BODY * 65537, "more than 65536 sections"),
        (annotated(nested(33)), "more than 32 levels"),
        (annotated(b"\xf0\x00\x00\x00\x05\xff\xff\xff\xff\x40"), "cannot have 4294967295 items"),
        (annotated(encoding.binary(bytes(127_000))), "more than 126976 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_limits_and_order(sections, problem):
    with pytest.raises(BrokerError, match=problem):
        envelope(sections)
    envelope(annotated(nested(32)))
