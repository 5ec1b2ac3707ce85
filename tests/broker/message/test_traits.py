import pytest
from hypothesis import given

from leveret.broker.message.errors import BrokerError
from leveret.broker.message.properties import Properties, decode_properties, encode_properties, locate
from leveret.broker.message.traits import (
    DIRECT_REPLY_TO,
    MISSES_PER_SHAPE,
    SHAPED_BYTES_MAX,
    Shape,
    Shapes,
    Traits,
    traits_of,
)
from tests.broker.protocols.amqp091.codec.fuzz import PROPERTIES
from tests.broker.protocols.amqp091.codec.strategies import properties, quick


def traits_by_decoding(encoded):
    locate(encoded)  # Refuses a format, which only a stored message may have.
    decoded = decode_properties(encoded)
    return Traits(
        persistent=decoded.delivery_mode == 2,
        priority=decoded.priority,
        expiration=decoded.expiration,
        user_id=decoded.user_id,
        wants_direct_reply=decoded.reply_to == DIRECT_REPLY_TO,
        has_copies=bool({"CC", "BCC"} & set(decoded.headers or ())),
    )


def outcome(read, encoded):
    try:
        return read(encoded)
    except BrokerError as error:
        return str(error)


def check_changes_of_one_byte(sound, replacements):
    shape = Shape(sound)
    for at in range(len(sound)):
        shapes = Shapes()
        assert shapes.traits_of(sound) == traits_by_decoding(sound)
        for byte in replacements(sound[at]):
            changed = sound[:at] + byte.to_bytes() + sound[at + 1 :]
            expected = outcome(traits_by_decoding, changed)
            assert outcome(shapes.traits_of, changed) == outcome(traits_of, changed) == expected
            if shape.pick_signature(changed) == shape.signature:
                assert shape.traits == expected


@pytest.mark.parametrize("sound", PROPERTIES, ids=len)
def test_a_shape_judges_like_a_full_decode_whichever_bit_flips(sound):
    check_changes_of_one_byte(sound, lambda byte: [byte ^ 1 << bit for bit in range(8)])


@quick
@given(properties)
def test_that_holds_for_any_properties(original):
    check_changes_of_one_byte(encode_properties(original), lambda byte: [byte ^ 1])


@pytest.mark.parametrize(
    ("headers", "has_copies"),
    [({"CC": []}, True), ({"a": 1, "BCC": None}, True), ({"ACC": "CC"}, False), ({"a": {"CC": []}}, False)],
)
def test_only_a_top_level_cc_or_bcc_asks_for_copies(headers, has_copies):
    assert traits_of(encode_properties(Properties(headers=headers))).has_copies == has_copies


def test_messages_that_differ_only_in_plain_values_share_a_signature():
    first, second = (
        encode_properties(Properties(headers={"id": text, "n": [ord(text)]}, message_id=text, reply_to=text))
        for text in "ab"
    )
    shape = Shape(first)
    assert shape.pick_signature(second) == shape.signature


def test_the_remembered_shapes_stay_within_their_limit():
    shapes = Shapes()
    for size in [*range(1000, 1100), SHAPED_BYTES_MAX]:
        for _ in range(MISSES_PER_SHAPE):
            shapes.traits_of(encode_properties(Properties(headers={"k": bytes(size)})))
        assert 0 < sum(shapes.by_size) <= SHAPED_BYTES_MAX
