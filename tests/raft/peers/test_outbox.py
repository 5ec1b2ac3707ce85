import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leveret.raft.levels import Levels
from leveret.raft.message import Message
from leveret.raft.peers.outbox import FRAGMENT_BYTES, Inbox, Outbox
from leveret.raft.peers.transport import FRAME_BYTES_MAX
from leveret.raft.schema import raft_pb2 as pb

NOISE = random.Random(0).randbytes(4 * FRAME_BYTES_MAX)
sizes = st.one_of(
    st.integers(0, 20), st.integers(FRAGMENT_BYTES - 40, FRAGMENT_BYTES + 10), st.integers(0, 3 * FRAME_BYTES_MAX)
)


def carried(sent, level=2):
    outbox, inbox, received = Outbox(Levels(in_force=level)), Inbox(), []
    for message, parts in sent:
        outbox.add(message, parts)
    while (frame := outbox.take_frame()) is not None:
        assert len(frame) <= FRAME_BYTES_MAX + 64
        received += inbox.messages_in(frame)
    return received


def by_group(messages):
    return sorted(((each.group, each.index, parts) for each, parts in messages), key=lambda each: each[0])


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 2), st.lists(sizes, max_size=4)), max_size=4))
def test_messages_of_any_size_arrive_whole_and_in_their_groups_order(shapes):
    sent = [
        (
            Message(Message.APPEND, group, index=index),
            [NOISE[place : place + size] for place, size in enumerate(part_sizes)],
        )
        for index, (group, part_sizes) in enumerate(shapes)
    ]
    arrived_whole = by_group(carried(sent)) == by_group(sent)
    assert arrived_whole


def test_a_message_of_more_empty_parts_than_fit_a_piece_arrives():
    [(_, parts)] = carried([(Message(Message.APPEND, 1), [b""] * 200_000)])
    assert parts == [b""] * 200_000


NUMBERS = [field.name for field in pb.Message.DESCRIPTOR.fields if field.name not in ("kind", "flag", "entries")]
numbers = st.integers(0, (1 << 64) - 1)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.fixed_dictionaries(dict.fromkeys(NUMBERS, numbers) | {"flag": st.booleans()}), st.lists(numbers, min_size=1))
def test_every_field_arrives_at_each_level_and_the_first_speaks_protobuf(fields, entries):
    fields |= {"kind": Message.REFUSED, "entries": entries}
    assert Message(**fields).encode(level=1) == pb.Message(**fields).SerializeToString()
    for level in (1, 2):
        [(message, _)] = carried([(Message(**fields), [])], level)
        assert {name: getattr(message, name) for name in fields} == fields


def test_the_kinds_are_those_of_the_schema():
    assert {name: kind for name, kind in vars(Message).items() if name.isupper()} == dict(pb.Message.Kind.items())


@pytest.mark.parametrize(("level", "copies"), [(1, 10), (2, 1)])
def test_a_part_of_many_messages_is_sent_once_and_arrives_as_one_object(level, copies):
    body, outbox = NOISE[: FRAME_BYTES_MAX // 2], Outbox(Levels(in_force=level))
    for group in range(10):
        outbox.add(Message(Message.APPEND, group), [b"%d" % group, body])
    frames = list(iter(outbox.take_frame, None))
    received = [parts for frame in frames for _, parts in Inbox().messages_in(frame)]
    assert received == [[b"%d" % group, body] for group in range(10)]
    assert sum(map(len, frames)) // len(body) == len({id(parts[1]) for parts in received}) == copies
