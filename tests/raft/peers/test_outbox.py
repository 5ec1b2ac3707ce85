import random

from hypothesis import given, settings
from hypothesis import strategies as st

from leveret.raft.peers.outbox import FRAGMENT_BYTES, Inbox, Outbox
from leveret.raft.peers.transport import FRAME_BYTES_MAX
from leveret.raft.schema.raft_pb2 import Message

NOISE = random.Random(0).randbytes(4 * FRAME_BYTES_MAX)
sizes = st.one_of(
    st.integers(0, 20), st.integers(FRAGMENT_BYTES - 40, FRAGMENT_BYTES + 10), st.integers(0, 3 * FRAME_BYTES_MAX)
)


def carried(sent):
    outbox, inbox, received = Outbox(), Inbox(), []
    for message, parts in sent:
        outbox.add(message, parts)
    while (frame := outbox.take_frame()) is not None:
        assert len(frame) <= FRAME_BYTES_MAX + 64
        received += inbox.messages_in(frame)
    return received


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 2), st.lists(sizes, max_size=4)), max_size=4))
def test_messages_of_any_size_arrive_whole_and_in_their_groups_order(shapes):
    sent = [
        (Message(group=group, index=index), [NOISE[place : place + size] for place, size in enumerate(part_sizes)])
        for index, (group, part_sizes) in enumerate(shapes)
    ]
    arrived_whole = sorted(carried(sent), key=lambda each: each[0].group) == sorted(
        sent, key=lambda each: each[0].group
    )
    assert arrived_whole


def test_a_message_of_more_empty_parts_than_fit_a_piece_arrives():
    [(_, parts)] = carried([(Message(group=1), [b""] * 200_000)])
    assert parts == [b""] * 200_000
