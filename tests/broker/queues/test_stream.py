"""The stream machine against a list of every message that it ever took."""

from typing import NamedTuple

from hypothesis import given, settings
from hypothesis import strategies as st

from leveret.broker.queues.stream import StreamMachine
from leveret.broker.queues.walks import StreamWalk
from leveret.broker.schema import queue_pb2 as pb
from leveret.broker.schema.settings_pb2 import Settings
from tests.broker.queues.driver import Driver
from tests.simulator import thresholds

LIMITS = {
    "leveret.broker.queues.stream.SEGMENT_ENTRIES_MAX": (1, 3, 1024),
    "leveret.broker.queues.stored.STRETCH_ENTRIES_MAX": (1, 256),
}
MAX_AGE_MS = 160
MAX_BYTES = 800
ENTRY_BYTES_MAX = 200


class Taken(NamedTuple):
    body: bytes
    time_ms: int


def read(machine, offset):
    bodies, cursor = [], None
    while offset < machine.next_offset:
        start, stop_index = machine.stretch(offset, cursor)
        reached = start.offset
        for at, batch, taken in machine.scan(start, stop_index):
            bodies += batch.messages(taken).parts[2::3][max(0, offset - at.offset) :]
            reached = at.offset + len(taken)
        offset, cursor = max(offset, reached), start._replace(index=stop_index, offset=reached)
    return bodies


def offset_at(machine, time_ms):
    walk = StreamWalk(machine, 0, time_ms)
    while not walk.is_over:
        for met in walk.step():
            return met.place[1]
    return walk.place[1]


def publish(driver, rng, model, seen_keys):
    keys = [rng.choice((b"", b"%d" % rng.randrange(12))) for _ in range(rng.choice((1, 2, 5)))]
    bodies = [b"%d.%d" % (driver.index, place) for place in range(len(keys))]
    driver.apply(bodies, deduplication_keys=keys)
    for key, body in zip(keys, bodies, strict=True):
        if not (key and key in seen_keys and driver.machine.settings.deduplicate):
            model.append(Taken(body, driver.now_ms))
        seen_keys.add(key)


def seek(driver, rng, model, positions):
    first, end = driver.machine.first_offset, len(model)
    offset, time_ms = rng.randrange(end + 3), driver.now_ms - rng.randrange(200)
    at_time = next((at for at in range(first, end) if model[at].time_ms >= time_ms), end)
    start, expected = rng.choice(
        [
            ({"first": True}, first),
            ({"last": True}, max(first, end - 1)),
            ({}, end),
            ({"offset": offset}, max(first, min(offset, end))),
            ({"offset": offset_at(driver.machine, time_ms)}, at_time),
        ]
    )
    name = rng.choice((b"", b"", b"a", b"b"))
    if name:
        expected = positions.setdefault(name, expected)
    commands = [pb.Command(seek=pb.Seek(name=name, **start))]
    if name:
        commands.append(pb.Command(store_position=pb.Position(name=name, offset=min(offset, end))))
        positions[name] = max(expected, min(offset, end))
    assert driver.apply(commands=commands).replies[0].position == expected


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.randoms(use_true_random=True))
def test_a_stream_is_a_suffix_of_all_that_it_took(rng):
    retention = rng.choice(({}, {"max_age_ms": MAX_AGE_MS}, {"max_length_bytes": MAX_BYTES}))
    with thresholds.applied({path: rng.choice(values) for path, values in LIMITS.items()}):
        driver = Driver(StreamMachine, Settings(deduplicate=rng.random() < 0.5, deduplication_size=100, **retention))
        model, seen_keys, positions = [], set(), {}
        for _ in range(50):
            driver.now_ms += rng.choice((0, 1, 10, 40, -5))
            choice, first_before = rng.random(), driver.machine.first_offset
            if choice < 0.5:
                publish(driver, rng, model, seen_keys)
            elif choice < 0.9:
                seek(driver, rng, model, positions)
            else:
                driver.repeat()
                driver.restore()
            machine = driver.machine
            assert first_before <= machine.first_offset <= machine.next_offset == len(model)
            offset = rng.randint(machine.first_offset, len(model))
            assert read(machine, offset) == [taken.body for taken in model[offset:]]
            check_retention(driver, model, retention, model[first_before : machine.first_offset])


def check_retention(driver, model, retention, dropped):
    machine = driver.machine
    if "max_age_ms" in retention:
        assert all(taken.time_ms <= driver.now_ms - MAX_AGE_MS for taken in dropped)
        assert all(taken.time_ms > driver.now_ms - 1.5 * MAX_AGE_MS for taken in model[machine.first_offset :])
        assert machine.deadline_ms > driver.now_ms
    elif retention:
        assert machine.size <= MAX_BYTES
        assert not dropped or machine.size > MAX_BYTES - 2 * ENTRY_BYTES_MAX
    else:
        assert not dropped


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(st.randoms(use_true_random=True))
def test_a_walk_from_any_offset_crosses_the_gaps(rng):
    with thresholds.applied({path: rng.choice(values) for path, values in LIMITS.items()}):
        driver, model, following = Driver(StreamMachine, Settings()), {}, 0
        for _ in range(30):
            if rng.random() < 0.4:
                wanted = max(0, driver.machine.next_offset + rng.randrange(-2, 5))
                driver.apply(commands=[pb.Command(skip_to=wanted)])
                driver.restore()
                following = max(driver.machine.next_offset, wanted)
            else:
                bodies = [rng.randbytes(4) for _ in range(rng.choice((1, 3)))]
                driver.apply(bodies)
                model.update(enumerate(bodies, following))
                following += len(bodies)
            assert driver.machine.next_offset == (max(model) + 1 if model else following)
            start = rng.randrange(following + 1)
            walk, found = StreamWalk(driver.machine, start), {}
            while not walk.is_over:
                found.update((place[1], batch.message(at).body) for place, batch, at, *_ in walk.step())
            assert found == {offset: body for offset, body in model.items() if offset >= start}
