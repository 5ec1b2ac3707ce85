from leveret.broker.queues.repeats import Repeats
from leveret.broker.schema.queue_pb2 import Batch, Forwarded
from leveret.broker.schema.settings_pb2 import Settings


def test_a_number_forwarded_twice_in_one_batch_is_one_message():
    forwarded = [
        Forwarded(source=5, first_offset=0, numbers=[0, 1, 0]),
        Forwarded(source=6, first_offset=3, numbers=[1]),
        Forwarded(source=5, first_offset=4, numbers=[1]),
    ]
    assert Repeats().first_copies(Batch(forwarded=forwarded), 5, Settings(), 0) == [0, 1, 0, 3, 1]
