from hypothesis import given, settings
from hypothesis import strategies as st

from leveret.raft.parts import Packed, pack


@settings(derandomize=True, max_examples=200)
@given(st.lists(st.binary(max_size=9), min_size=1), st.data())
def test_parts_read_back_the_same_in_any_order(parts, data):
    packed = Packed(pack(parts))
    for place in data.draw(st.lists(st.integers(0, len(parts) - 1))):
        assert packed.part(place) == packed.view(place) == parts[place]
    assert packed.parts(0, len(packed.sizes)) == parts


def test_the_first_part_is_replaced_whether_or_not_there_is_a_tail():
    parts = [b"first", b"", b"body"]
    for packed in Packed(pack(parts)), Packed(pack(parts, 1), b"body"):
        assert packed.with_first_part(b"new") == pack([b"new", *parts[1:]])
