"""Seeded property tests of the codec."""

import random
from contextlib import suppress

import cramjam
import pytest

from leveret.broker.message.amqp10.envelope import Enveloper
from leveret.broker.message.amqp10.rendering import Renderer
from leveret.broker.message.chunks import ENTRIES_MAX, properties_for, unpack
from leveret.broker.message.conversion import as_amqp091
from leveret.broker.message.errors import BrokerError
from leveret.broker.message.traits import traits_of
from leveret.broker.protocols.stream.reader import FrameReader, Publishes
from tests.broker.protocols.stream.wire_client import (
    FIRST,
    OK,
    array,
    at_time,
    frame,
    publish_frame,
    sized,
    string,
    string_map,
    sub_batch,
)
from tests.support import assert_no_internal_errors

CODECS = [None, cramjam.gzip.compress, cramjam.snappy.compress, cramjam.lz4.compress, cramjam.zstd.compress]
MESSAGE = b"\0\x53\x70\xc0\2\1\x41\0\x53\x73\xc0\4\1\xa1\1a\0\x53\x74\xc1\6\2\xa1\1k\x54\1\0\x53\x75\xa0\2hi"


def random_publishes(rng):
    """The bytes, and each message with its publishing id and its filter value."""
    wire, expected, number = b"", [], rng.choice([0, 2**64 - 1000])
    for _ in range(rng.randint(1, 5)):
        entries, filters = [], rng.choice([None, []])
        for _ in range(rng.randint(0, 8)):
            number += rng.choice([0, 1, 1, 1, 7])
            messages = [rng.choice([MESSAGE, rng.randbytes(rng.randint(0, 30))]) for _ in range(rng.choice([1, 1, 3]))]
            kind, value = rng.randrange(5), b""
            entries.append((number, sub_batch(messages, kind, CODECS[kind]) if messages[1:] else sized(messages[0])))
            if filters is not None:
                filters.append(value := b"" if messages[1:] else rng.choice([b"", b"eu", b"\xff"]))
            expected += [(number, value, message) for message in messages]
        wire += publish_frame(entries, filters=filters)
    return wire, expected


def read(wire, rng):
    reader, publishes, at = FrameReader(), Publishes(0, 1 << 20), 0
    reader.frame_max = 1 << 20
    while at < len(wire):
        step = rng.choice([1, 2, 5, 50, len(wire)])
        reader.feed(wire[at : at + step])
        at += step
    for each in reader.frames:
        each.u8()
        publishes.read(each)
    found = []
    for entries in publishes.finish():
        chunk, runs = entries.chunk, entries.id_runs()
        if entries.lone_bytes <= 1 << 20:
            ids = [runs[at + 1] + runs[at + 2] * place for at in range(0, len(runs), 3) for place in range(runs[at])]
            found += zip(ids, chunk.filter_values or [b""] * chunk.count, unpack(chunk.data), strict=True)
    return found


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data))
        data[at : at + rng.choice([0, 1, 1, 1, 4])] = rng.choice([b"\0", b"\xff", b"\x80", rng.randbytes(1)])
    return bytes(data)


@pytest.mark.parametrize("seed", range(4))
def test_publishes_come_out_whole_wherever_reads_end(seed):
    rng = random.Random(seed)
    for _ in range(50):
        wire, expected = random_publishes(rng)
        assert read(wire, rng) == expected


@pytest.mark.parametrize("seed", range(4))
def test_mutated_publishes_are_refused_or_can_be_read_by_every_protocol(seed):
    rng, accepted = random.Random(seed), 0
    for _ in range(300):
        found = []
        with suppress(BrokerError):
            found = read(mutated(random_publishes(rng)[0], rng), rng)
        for _, value, message in found:
            properties = properties_for(message, value, Enveloper())
            traits_of(as_amqp091(b"\0\0", properties, message).properties)
            assert Renderer().render(b"\0\0", properties, message)
        accepted += bool(found)
    assert 30 < accepted < 270


def test_no_chunk_has_more_entries_than_its_header_can_count():
    wire = publish_frame([(number, sized(b"")) for number in range(ENTRIES_MAX + 2)])
    assert [number for number, _, _ in read(wire, random.Random(5))] == list(range(ENTRIES_MAX + 2))


def test_mutated_requests_never_cause_an_internal_error(client, connect, shared_cluster):
    group = string_map({"single-active-consumer": "true", "name": "g", "super-stream": "all", "filter.0": "a"})
    requests = {
        1: b"\1" + string("p") + string("s"),
        5: string("p") + string("s"),
        6: b"\1",
        7: b"\1" + string("s") + at_time(5) + b"\0\1" + group,
        11: string("r") + string("s"),
        12: b"\1",
        13: string("s") + string_map({"max-length-bytes": "1000"}),
        15: array([string("s")]),
        24: string("k") + string("all"),
        25: string("all"),
        27: array([b"\0\x08\0\1\0\2"]),
        28: string("s"),
        29: string("all") + array([string("s")]) * 2 + string_map({}),
        31: string("s") + FIRST,
        0x801A: b"\0\1" + at_time(5),
    }
    frames = [frame(key, b"\0\0\0\1" + fields) for key, fields in requests.items()]
    frames += [
        frame(10, string("r") + string("s") + bytes(8)),
        frame(9, b"\1\0\1"),
        publish_frame([(1, sized(b"m"))], 1),
    ]
    rng = random.Random(0)
    for _ in range(40):
        fuzzer = connect()
        chosen = [sized(mutated(each[4:], rng)) if rng.random() < 0.2 else each for each in rng.choices(frames, k=15)]
        fuzzer.send(b"".join(chosen) + frame(99))
        while fuzzer.read():
            pass
    assert client.subscribe("s") == OK
    assert_no_internal_errors(shared_cluster)
