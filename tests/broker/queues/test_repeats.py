from itertools import count

from hypothesis import given, settings
from hypothesis import strategies as st
from xxhash import xxh3_128_digest

from leveret.broker.queues.queue import QueueMachine
from leveret.broker.queues.stored import NEVER
from leveret.broker.queues.stream import StreamMachine
from leveret.broker.schema.queue_pb2 import Command, Configure, Forwarded
from leveret.broker.schema.settings_pb2 import Settings
from tests.broker.queues.driver import Driver
from tests.simulator import thresholds

TEN_MINUTES = {"level": 2, "deduplicate": True, "deduplication_ttl_ms": 600_000, "deduplication_keeps_ttl": True}


def send(driver, ids):
    """Returns how many were stored, and the offsets of those refused."""
    before, keys = driver.machine.enqueued, [xxh3_128_digest(str(each).encode()) for each in ids]
    outcome = driver.apply([b""] * len(keys), deduplication_keys=keys)
    return driver.machine.enqueued - before, list(outcome.refused) if outcome else []


def forward(driver, kind, *numbers):
    outcome = driver.apply([b""] * len(numbers), forwarded=[Forwarded(source=5, numbers=numbers, kind=kind)])
    return list(outcome.refused) if outcome else []


def test_a_number_forwarded_twice_in_one_batch_is_one_message():
    forwarded = [
        Forwarded(source=5, first_offset=0, numbers=[0, 1, 0]),
        Forwarded(source=6, first_offset=3, numbers=[1]),
        Forwarded(source=5, first_offset=4, numbers=[1]),
    ]
    driver = Driver(QueueMachine, Settings())
    driver.apply([b""] * 5, forwarded=forwarded)
    assert driver.machine.enqueued == 3


def test_a_refused_number_is_taken_later_only_if_its_source_insists():
    full = Settings(level=2, max_length=1, overflow=Settings.REJECT_PUBLISH_DLX, dead_letter_exchange="")
    driver = Driver(QueueMachine, full)
    assert forward(driver, Forwarded.MOVED, 0, 1) == [1]
    assert forward(driver, Forwarded.INSISTENT, 2) == [0]
    driver.apply(commands=[Command(purge=True)])
    assert forward(driver, Forwarded.MOVED, 1) == [0]
    assert forward(driver, Forwarded.INSISTENT, 2) == forward(driver, Forwarded.INSISTENT, 2) == []
    assert (driver.machine.enqueued, driver.machine.outgoing.count) == (2, 0)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.randoms(use_true_random=True))
def test_keys_last_as_long_as_in_a_dictionary(rng):
    def choose(level):
        ttl = rng.choice(({}, {"deduplication_ttl_ms": 3000}, {"deduplication_ttl_ms": 9000}))
        return Settings(level=level, deduplicate=True, deduplication_size=rng.choice((2, 30, 1000)), **ttl)

    def forget():
        oldest = driver.now_ms - (chosen.deduplication_ttl_ms or NEVER)
        return dict(
            [(key, time_ms) for key, time_ms in model.items() if time_ms > oldest][-chosen.deduplication_size :]
        )

    limits = {
        "leveret.broker.queues.recent_keys.GENERATION_KEYS_MAX": rng.choice((1, 4, 40, 1 << 17)),
        "leveret.broker.queues.pages.STORED_BYTES_MIN": 1,
    }
    with thresholds.applied(limits):
        chosen, model, versions = choose(rng.choice((0, 2))), {}, count(1)
        driver = Driver(rng.choice((QueueMachine, StreamMachine)), chosen)
        for _ in range(30):
            driver.now_ms += rng.choice((0, 1000, 3000))
            ids, model = [rng.randrange(80) for _ in range(rng.choice((1, 20)))], forget()
            new = dict.fromkeys((each for each in ids if each not in model), driver.now_ms)
            assert send(driver, ids) == (len(new), [])
            model |= new
            model = forget()
            if rng.random() < 0.1:
                chosen = choose(2)
                driver.apply(commands=[Command(configure=Configure(settings=chosen, version=next(versions)))])
                model = forget()
            rng.choice((driver.restore, driver.store_pages))()


def test_many_keys_stay_out_of_snapshots_and_go_without_any_traffic():
    with thresholds.applied({"leveret.broker.queues.recent_keys.GENERATION_KEYS_MAX": 4096}):
        driver = Driver(QueueMachine, Settings(deduplication_size=10**7, max_length=0, **TEN_MINUTES))
        assert send(driver, range(20_480)) == (20_480, [])
    driver.store_pages()
    assert len(driver.machine.snapshot()) < 1000
    assert driver.machine.repeats.keys.memory_bytes < 16 * 20_480
    driver.restore()
    driver.now_ms += 599_999
    assert send(driver, range(20_400, 20_480)) == (0, [])
    assert driver.machine.deadline_ms == driver.now_ms + 1
    driver.now_ms += 1
    driver.apply()
    assert (driver.machine.repeats.keys.memory_bytes, driver.log, driver.machine.deadline_ms) == (0, {}, NEVER)


def test_with_no_room_for_a_key_its_message_is_refused_and_no_key_is_forgotten_early():
    driver = Driver(QueueMachine, Settings(deduplication_size=3, **TEN_MINUTES))
    assert send(driver, "abcdad") == (3, [3, 5])
    driver.now_ms += 600_000
    assert send(driver, "d") == (1, [])
