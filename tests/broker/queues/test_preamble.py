import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leveret.broker.queues.preamble import PLAIN, Preamble, decode_header
from leveret.broker.schema.queue_pb2 import Batch, Command

numbers = st.integers(0, (1 << 64) - 1)
FIELDS = {
    "node": st.text(min_size=1),
    "session": numbers,
    "sequence": numbers,
    "answered": numbers,
    "wants_flush": st.booleans(),
    "settles": st.lists(numbers, max_size=12),
}


@pytest.mark.parametrize("rest", [PLAIN, Batch(commands=[Command(purge=True)], ttls_ms=[0, 5])])
@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.fixed_dictionaries(FIELDS))
def test_a_header_says_the_same_at_either_level_and_at_the_first_is_one_protobuf(rest, fields):
    for level in (1, 2):
        preamble, decoded = decode_header(Preamble(**fields).encode(rest, level))
        assert {name: getattr(preamble, name) for name in fields} == fields
        assert (decoded.commands, decoded.ttls_ms) == (rest.commands, rest.ttls_ms)
    assert (decoded is PLAIN) == (rest is PLAIN)
    assert Batch.FromString(Preamble(**fields).encode(rest, 1)) == Batch(
        **fields, commands=rest.commands, ttls_ms=rest.ttls_ms
    )
