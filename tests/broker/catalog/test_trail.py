from random import Random

import pytest

from leveret.broker.catalog import bounded_log, changes
from leveret.broker.catalog.bounded_log import BoundedLog, Key, Scope
from leveret.broker.catalog.catalog import Catalog
from leveret.broker.message.tables import decode_table
from leveret.broker.schema.history_pb2 import Actor, Events
from tests.broker.catalog.driver import Driver, Recorder


def trail_of(catalog):
    pages = catalog.trail.log.pages(catalog.trail.keys(None))
    return sorted((each for page in pages for each in Events.FromString(page.records()).events), key=lambda e: e.id)


@pytest.fixture
def driver():
    driver = Driver()
    driver.do(changes.raise_level(2))
    return driver


def test_only_what_took_effect_is_recorded_and_a_snapshot_carries_it(driver):
    steps = [
        changes.declare_exchange("/", "x", "fanout", auto_delete=True),
        changes.declare_queue("/", "q"),
        changes.bind("/", "x", "q"),
        changes.put_user("ada", password_hash=""),
        changes.put_parameter("/", "notes", "n", "amqp://ada:secret@there"),
    ]
    for _ in range(2):
        driver.do(changes.by(Actor(user="admin"), changes.import_all(steps)))
    driver.refusal(changes.declare_queue("/", "q", durable=False))
    driver.do(changes.delete_queue(driver.vhost.queues["q"].id, Actor(user="ada"), 7))

    events = trail_of(driver.catalog)
    assert [(each.kind, each.actor.user) for each in events[1:]] == [
        *[(kind, "admin") for kind in ("user.created", "parameter.set", "exchange.created")],
        *[(kind, "admin") for kind in ("binding.created", "queue.created")],
        *[(kind, "ada") for kind in ("queue.deleted", "exchange.deleted")],
    ]
    assert decode_table(events[-2].details)["messages"] == 7 and "secret" not in str(events)
    copy = Catalog(Recorder())
    copy.restore(driver.catalog.snapshot())
    assert trail_of(copy) == events and copy.snapshot() == driver.catalog.snapshot()


def test_temporary_queues_do_not_push_out_what_was_done_to_lasting_ones(driver, monkeypatch):
    monkeypatch.setattr(bounded_log, "PAGE_BYTES", 512)
    driver.catalog.trail.log.limit = 4096
    driver.do(changes.delete_queue(driver.queue("orders").id))
    for number in range(300):
        driver.do(changes.delete_queue(driver.queue(f"reply-{number}", durable=False).id))
    names = [each.name for each in trail_of(driver.catalog)]
    assert names.count("orders") == 2 and "reply-0" not in names and "reply-299" in names


def test_no_policy_diverts_the_events(driver):
    driver.policy({"alternate-exchange": "amq.fanout"}, apply_to="exchanges")
    exchanges = driver.vhost.router.exchanges
    assert (exchanges["amq.direct"].alternate, exchanges["amq.rabbitmq.event"].alternate) == ("amq.fanout", None)


@pytest.mark.parametrize("seed", range(10))
def test_a_bounded_log_keeps_its_size_and_all_that_it_claims_to(seed, monkeypatch):
    monkeypatch.setattr(bounded_log, "PAGE_BYTES", 200)
    busy, other, quiet = (Key(Scope(7, name), False) for name in "abc")
    random, added = Random(seed), {busy: [], other: [], quiet: []}
    log = BoundedLog(2000, compresses=bool(seed % 2))
    for time_ms in range(1, 1500):
        key = quiet if time_ms % 100 == 0 else random.choice([busy, busy, busy, other])
        added[key].append(time_ms)
        log.add(key, b"%d %b," % (time_ms, random.randbytes(random.randrange(8)).hex().encode()), time_ms)
        assert log.size <= log.limit
        if random.random() < 0.02:
            log.load(log.encode())
    assert log.size == sum(len(page.data) for page in log.pages(added))
    for key, times in added.items():
        kept = [int(each.split()[0]) for page in log.pages([key]) for each in page.records().split(b",")[:-1]]
        assert sorted(kept) == [each for each in times if each > log.forgotten_ms([key])]
    assert log.forgotten_ms([busy]) and not log.forgotten_ms([quiet])
