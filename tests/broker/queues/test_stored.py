from hypothesis import given, settings
from hypothesis import strategies as st

from leveret.broker.queues.stored import StoredBatch
from leveret.broker.schema.queue_pb2 import Batch
from leveret.raft.entry import COMMAND, Entry
from leveret.raft.parts import pack

messages = st.lists(st.tuples(*[st.binary(max_size=5)] * 3), min_size=1, max_size=12)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(messages, st.data())
def test_messages_are_read_rightly_in_any_order(messages, data):
    header = Batch(node="n0").SerializeToString()
    batch = StoredBatch(Entry(1, 0, COMMAND, pack([header, *(part for message in messages for part in message)])))
    picks = st.sets(st.integers(0, len(messages) - 1), min_size=1).map(sorted)
    for offsets in data.draw(st.lists(picks, min_size=1, max_size=6)):
        assert batch.messages(offsets).parts == [part for offset in offsets for part in messages[offset]]
        assert batch.size_of(offsets) == sum(len(messages[offset][2]) for offset in offsets)
