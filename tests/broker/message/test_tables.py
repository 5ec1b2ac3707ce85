from decimal import Decimal

import pika.data
import pytest
from hypothesis import given

from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.message.tables import NESTING_LEVELS_MAX, Timestamp, decode_table, encode_table, with_length
from leveret.broker.message.traits import traits_of
from tests.broker.protocols.amqp091.codec.strategies import pika_tables, quick, tables
from tests.broker.protocols.amqp091.codec.wire import EVERY_TYPE, only_headers


@quick
@given(tables)
def test_a_table_survives_a_round_trip(table):
    encoded = encode_table(table)
    assert decode_table(encoded) == table
    assert encode_table(decode_table(encoded)) == encoded


@quick
@given(pika_tables)
def test_pika_agrees(table):
    assert pika.data.decode_table(with_length(encode_table(table)), 0)[0] == table
    pieces = []
    pika.data.encode_table(pieces, table)
    assert decode_table(b"".join(pieces)[4:]) == table


def test_every_type_decodes():
    table = decode_table(EVERY_TYPE)
    assert table == {
        "t": True,
        "b": -1,
        "B": 255,
        "s": -2,
        "u": 65534,
        "I": -3,
        "i": 2**32 - 3,
        "l": -4,
        "L": -4,
        "f": 1.5,
        "d": 1.5,
        "D": Decimal("1.50"),
        "T": 7,
        "V": None,
        "S": "h\udcff",
        "x": b"\0",
        "A": [1, None],
        "F": {"a": 2},
    }
    assert (type(table["t"]), type(table["T"])) == (bool, Timestamp)


def test_integers_are_written_as_int64():
    assert encode_table({"n": 1}) == b"\x01nl" + (1).to_bytes(8)


def test_the_first_of_two_fields_with_one_name_counts():
    assert decode_table(b"\x01nb\x01\x01nb\x02") == {"n": 1}


def nested(levels, tag):
    value = b"V"
    for _ in range(levels - 1):
        value = tag + with_length(b"\x01k" + value if tag == b"F" else value)
    return b"\x01k" + value


@pytest.mark.parametrize("tag", [b"F", b"A"])
def test_nesting_is_limited_alike_when_reading_and_writing(tag):
    deepest = nested(NESTING_LEVELS_MAX, tag)
    assert encode_table(decode_table(deepest)) == deepest
    assert not traits_of(only_headers(deepest)).has_copies
    with pytest.raises(BrokerError, match="levels deep"):
        encode_table({"k": decode_table(deepest)})


@pytest.mark.parametrize(
    ("table", "problem"),
    [
        (b"\x05ab", "has no value"),
        (b"\x01a", "has no value"),
        (b"\x01aU\0\0", "unknown field type 'U'"),
        (b"\x01aI\0\0", "runs past the end"),
        (b"\x01aS\0\0", "runs past the end"),
        (b"\x01aS\xff\xff\xff\xffa", "runs past the end"),
        (b"\x01aA\0\0\0\x01b\x01bV", "runs past the end"),
        pytest.param(nested(NESTING_LEVELS_MAX + 1, b"F"), "levels deep", id="deep tables"),
        pytest.param(nested(NESTING_LEVELS_MAX + 1, b"A"), "levels deep", id="deep arrays"),
    ],
)
@pytest.mark.parametrize("read", [decode_table, lambda table: traits_of(only_headers(table))])
def test_a_malformed_table_is_a_syntax_error(read, table, problem):
    with pytest.raises(BrokerError, match=problem) as caught:
        read(table)
    assert caught.value.kind == ErrorKind.MALFORMED


@pytest.mark.parametrize(
    "table",
    [
        {"k" * 256: 1},
        {"k": 2**63},
        {"k": "\ud800"},
        {"k": Timestamp(-1)},
        {"k": Decimal("NaN")},
        {"k": Decimal("1E-256")},
        {"k": Decimal(2**31)},
    ],
)
def test_what_the_wire_cannot_carry_is_refused(table):
    with pytest.raises(BrokerError, match="PRECONDITION_FAILED - cannot encode"):
        encode_table(table)
