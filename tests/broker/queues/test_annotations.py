import pytest

from leveret.broker.message.amqp10 import encoding as e
from leveret.broker.message.properties import headers_of
from leveret.broker.queues import annotations
from leveret.broker.queues.queue import QueueMachine
from leveret.broker.schema import queue_pb2 as pb
from leveret.broker.schema.settings_pb2 import Settings
from tests.broker.queues.driver import NODE, Driver


@pytest.fixture
def driver():
    """With three messages out to one consumer."""
    driver = Driver(QueueMachine, Settings(level=2))
    driver.apply([b"a", b"b", b"c"], commands=[pb.Command(subscribe=pb.Subscribe(consumer=1, prefetch=3))])
    return driver


def modify(driver, first, last, name):
    added = e.symbol_map({name: e.uint(1)})
    change = pb.Modify(consumer=1, settlement=pb.RETURNED, first=first, last=last, annotations=added)
    driver.apply(commands=[pb.Command(modify=change)])
    driver.restore()


def names(driver):
    """Of the headers of each message that is out, by its body."""
    pieces = driver.machine.consumers.by_key[NODE, 1].unsettled.pieces
    messages = [
        message
        for first, last, base, run in pieces
        for message in driver.machine.messages(run.index, run.offsets[first - base : last - base + 1]).messages()
    ]
    return {body: sorted(headers_of(properties)) for _, properties, body in messages}


def test_they_add_up_and_go_with_their_message(driver):
    modify(driver, 0, 1, "x-one")
    modify(driver, 4, 4, "x-two")
    assert names(driver) == {b"a": ["x-one"], b"b": ["x-one", "x-two"], b"c": []}
    driver.apply(settles=[1, pb.ACK, 3, 3, 1, pb.REJECT, 5, 5])
    assert (names(driver), driver.machine.annotations.size) == ({b"c": []}, 0)


def test_past_the_limit_the_oldest_are_forgotten_and_no_message_is(driver, monkeypatch):
    monkeypatch.setattr(annotations, "ANNOTATED_BYTES_MAX", 500)
    modify(driver, 0, 2, "x-one")
    assert names(driver) == {b"a": [], b"b": ["x-one"], b"c": ["x-one"]}
