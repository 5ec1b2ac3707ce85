"""Deleted queues that are kept."""

import pytest

from leveret.broker.catalog import changes, undo
from leveret.broker.catalog.catalog import Catalog
from leveret.broker.schema.undo_pb2 import Remains
from tests.broker.catalog.driver import Driver, Recorder


@pytest.fixture
def driver():
    driver = Driver()
    driver.do(changes.raise_level(2))
    return driver


def deletion(queue, **remains):
    return changes.undoably(changes.delete_queue(queue.id), queue, Remains(**remains), 1000)


def undeletion(queue_id, name):
    return changes.undelete_queue(queue_id, name, True, "n0", ())


def test_a_late_delete_does_not_hit_a_queue_that_was_undeleted(driver):
    queue = driver.queue()
    late = deletion(queue, messages=1)
    driver.do(late)
    assert not driver.do(changes.delete_queue(queue.id))
    driver.do(undeletion(queue.id, "q"))
    driver.policy({"undo-period": 0})
    assert not driver.do(late)
    driver.do(deletion(queue, messages=1, revivals=1))
    assert driver.refusal(undeletion(queue.id, "q")).startswith("404")


def test_a_deleted_queue_keeps_its_settings_and_a_node_that_missed_it_all_comes_to_the_same(driver):
    driver.policy({"max-length": 5, "undo-period": 60_000})
    queue, heard = driver.queue(), Recorder()
    driver.do(changes.bind("/", "amq.direct", "q", "k"))
    absent = Catalog(heard)
    absent.restore(driver.catalog.snapshot())
    heard.take()

    driver.do(deletion(queue, messages=1))
    driver.policy({"max-length": 1})
    assert (queue.settings.max_length, queue.deletion.until_ms) == (5, 61_000)
    absent.restore(driver.catalog.snapshot())
    assert heard.take() == ["deleted q", "changed q"]
    assert absent.deleted[queue.id].settings == queue.settings
    assert absent.placement.held == driver.catalog.placement.held == dict.fromkeys(("n0", "n1", "n2"), 1)

    driver.queue()
    assert "exists" in driver.refusal(undeletion(queue.id, "q"))
    assert "reserved" in driver.refusal(undeletion(queue.id, "amq.q"))
    driver.do(undeletion(queue.id, "old"))
    assert driver.vhost.router.route("amq.direct", ["k"], bytes(2), False) == ("old",)
    absent.restore(driver.catalog.snapshot())
    assert absent.snapshot() == driver.catalog.snapshot()


def test_of_empty_queues_only_the_latest_definitions_are_kept(driver, monkeypatch):
    monkeypatch.setattr(undo, "EMPTY_QUEUES_MAX", 2)
    queues = [driver.queue(name, {"x-max-length": 3}) for name in "abc"]
    for queue in queues:
        driver.do(deletion(queue, messages=0, is_empty=True))
    assert [record.name for record in undo.deleted_queues(driver.catalog)] == ["b", "c"]
    assert not driver.catalog.placed_queues()
    driver.do(undeletion(queues[1].id, "b"))
    assert driver.vhost.queues["b"].id > queues[2].id
    assert driver.vhost.queues["b"].settings.max_length == 3


def test_a_deleted_queue_goes_with_its_last_node_or_its_vhost(driver):
    lone, replicated = driver.queue("lone", {"x-queue-type": "classic"}, node="n2"), driver.queue("replicated")
    for queue in lone, replicated:
        driver.do(deletion(queue, messages=1))
    driver.do(changes.remove_node("n2"))
    assert list(driver.catalog.deleted.values()) == [replicated]
    driver.heard.take()
    driver.do(changes.delete_vhost("/"))
    assert "discarded replicated" in driver.heard.take()
