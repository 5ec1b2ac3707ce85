"""A stream that takes chunks, and its groups of readers, against simple models."""

import random

import pytest

from leveret.broker.client.chunk_builder import ChunkBuilder
from leveret.broker.message.chunks import data_size, unpack
from leveret.broker.protocols.stream.reader import FrameReader, Publishes
from leveret.broker.queues import stream
from leveret.broker.queues.stream import StreamMachine
from leveret.broker.replica.feeds import Feed, StreamReading
from leveret.broker.schema.cluster_pb2 import PeerMessage
from leveret.broker.schema.queue_pb2 import Command, Evict, Join
from leveret.broker.schema.settings_pb2 import Settings
from tests.broker.protocols.stream.wire_client import parse_chunk, publish_frame, sized, sub_batch
from tests.broker.queues.driver import NODE, Driver
from tests.broker.queues.test_stream import read


def add(builder, name, entries, filters):
    reader, publishes = FrameReader(), Publishes(0, 1000)
    reader.feed(publish_frame(entries, filters=filters))
    reader.frames[0].u8()
    publishes.read(reader.frames[0])
    for each in publishes.finish():
        each.chunk.publisher, each.chunk.id_runs = name, each.id_runs()
        builder.add(each.chunk)


def served(machine, reading, offset, filters):
    feed, found = Feed(NODE, PeerMessage(wants_chunks=True, filter_values=filters), offset, 1 << 30), {}
    while feed.position < machine.next_offset:
        deliveries = reading.deliveries(feed, machine, 1, *machine.stretch(feed.position, feed.cursor))
        for _, header, carrier in deliveries.messages.messages():
            data = carrier[-data_size(header) :]
            chunk = parse_chunk(b"\0" + header + data)
            assert chunk.offset > max(found, default=offset - 1) and chunk.messages == unpack(data)
            found.update(enumerate(chunk.messages, chunk.offset))
    return found


@pytest.mark.parametrize("seed", range(10))
def test_a_stream_keeps_what_has_a_rising_id_and_serves_it_from_any_offset(seed, monkeypatch):
    monkeypatch.setattr(stream, "SEGMENT_ENTRIES_MAX", 3)
    rng, driver, reading = random.Random(seed), Driver(StreamMachine, Settings(level=2)), StreamReading()
    kept, values, highest = [], [], {}
    for _ in range(25):
        builder = ChunkBuilder(b"\0\1s")
        for name in rng.choices([b"", b"a", b"b"], k=rng.randint(1, 3)):
            entries, filters = [], []
            for _ in range(rng.randint(1, 5)):
                number = max(
                    0,
                    rng.choice([entries[-1][0] + 1] * 3 + [entries[-1][0] - 1])
                    if entries
                    else highest.get(name, 0) + rng.randint(-3, 3),
                )
                messages = [rng.randbytes(4) for _ in range(rng.choice([1, 1, 1, 3]))]
                entries.append((number, sub_batch(messages) if messages[1:] else sized(messages[0])))
                filters.append(None if messages[1:] else rng.choice([None, b"x", b"y"]))
                if not name or number > highest.get(name, -1):
                    highest[name] = number
                    kept += messages
                    values += filters[-1:] * len(messages)
            add(builder, name, entries, filters)
        driver.apply_chunks(builder)
        rng.choice([driver.restore, driver.repeat, lambda: None])()
        offset = rng.randrange(len(kept))
        assert read(driver.machine, offset) == kept[offset:]
        assert served(driver.machine, reading, offset, []) == dict(enumerate(kept[offset:], offset))
        filtered = served(driver.machine, reading, offset, [b"x"])
        assert all(kept[place] == body for place, body in filtered.items())
        assert filtered.keys() >= {place for place in range(offset, len(kept)) if values[place] == b"x"}
    assert driver.machine.sequences == {name: number for name, number in highest.items() if name}


@pytest.mark.parametrize("seed", range(10))
def test_a_group_has_one_holder_which_is_displaced_only_when_it_steps_down(seed):
    rng, driver = random.Random(seed), Driver(StreamMachine, Settings(level=2))
    partition, members, holder = rng.choice([None, 1, 2, 5]), [], None
    for consumer in range(1, 100):
        action, chosen = rng.choice(["join", "leave", "step down", "step down"]), rng.choice(members or [0])
        if action == "join":
            members.append(consumer)
            driver.apply(commands=[Command(join_group=Join(consumer=consumer, name=b"g", partition=partition))])
        elif action == "leave":
            members = [each for each in members if each != chosen]
            driver.apply(commands=[Command(leave_group=chosen)])
        else:
            driver.apply(commands=[Command(step_down=chosen)])
        driver.restore()
        roles = {each: driver.machine.groups.role_of((NODE, each)) for each in members}
        holders = [each for each in members if roles[each] != PeerMessage.WAITING]
        assert len(holders) == bool(members)
        if holder in members and (action, chosen) != ("step down", holder):
            assert holders == [holder]
        holder = holders[0] if holders else None
        if members and roles[holder] == PeerMessage.ACTIVE:
            assert holder == members[(partition or 0) % len(members)]
    driver.apply(commands=[Command(evict=Evict(node=NODE, session=1))])
    assert not driver.machine.groups.by_name
