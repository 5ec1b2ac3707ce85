from unittest.mock import Mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leveret.broker.internode.answer import Answer
from leveret.broker.internode.delivery_batch import DeliveryBatch
from leveret.broker.internode.messenger import Messenger
from leveret.broker.message.batch import MessageBatch

numbers = st.integers(0, (1 << 64) - 1)
MESSAGE = [b"route", b"properties", b"body"]
pytestmark = pytest.mark.parametrize("level", [1, 2])


def looped_back(level):
    """A messenger that receives what it sends to a peer, and its recipient."""
    host, recipient = Mock(linked={}), Mock()
    host.levels.in_force = level
    messenger = Messenger(host, recipient)
    host.send_to_application = messenger.received
    return messenger, recipient


@settings(derandomize=True, max_examples=30, deadline=None)
@given(numbers, numbers, st.booleans(), st.lists(numbers, max_size=3))
def test_an_answer_arrives_as_it_was_sent(level, session, sequence, unflushed, got):
    messenger, recipient = looped_back(level)
    sent = Answer(session, sequence, unflushed, [])
    sent.got, sent.messages = got, MessageBatch(MESSAGE if got else ())
    messenger.answer("peer", 7, sent)
    group, answer = recipient.receive_answer.call_args.args
    assert (group, answer.session, answer.sequence, answer.unflushed) == (7, session, sequence, unflushed)
    assert (answer.got, answer.messages.parts) == (got, sent.messages.parts)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.tuples(numbers, numbers, numbers), st.lists(numbers, max_size=8))
def test_so_do_deliveries(level, fields, runs):
    messenger, recipient = looped_back(level)
    sent = DeliveryBatch(runs, MessageBatch(MESSAGE))
    sent.consumer, sent.generation, sent.passed = fields
    messenger.deliver("peer", 7, sent)
    node, group, batch = recipient.receive_deliveries.call_args.args
    assert (node, group, batch.runs, batch.messages.parts) == ("peer", 7, runs, MESSAGE)
    assert (batch.consumer, batch.generation, batch.passed) == fields
