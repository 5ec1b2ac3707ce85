"""The frame reader, without a socket."""

import random

import pytest

from leveret.broker.message.amqp10 import encoding as e
from leveret.broker.message.errors import BrokerError
from leveret.broker.protocols.amqp10.codec import performatives as p
from leveret.broker.protocols.amqp10.codec import writer as w
from leveret.broker.protocols.amqp10.codec.reader import FrameReader

MESSAGES = [b"first", b"second" * 20, b""]
WIRE = (
    w.SASL_HEADER
    + w.frame(1, p.BEGIN, e.NOTHING, e.uint(3), e.uint(300))
    + w.EMPTY_FRAME
    + w.transfer_frames(1, 80, 2, 2**32 - 2, False, MESSAGES)[0]
    + w.disposition_frame(1, True, 4, 5, w.ACCEPTED)
    + w.disposition_frame(1, True, 6, 6, w.ACCEPTED)
    + w.disposition_frame(1, True, 7, 7, e.composite(p.MODIFIED, e.boolean(True)))
    + w.frame(1, p.ATTACH, e.string("n"), e.uint(2), e.boolean(True), e.NOTHING, e.NOTHING, e.composite(p.SOURCE))
)


class Recorder:
    """Notes each message and each acceptance apart, however they were grouped."""

    def __init__(self):
        self.events, self.calls = [], 0
        self.reader = FrameReader(self)
        self.reader.max_message_bytes = 1000

    def header_received(self, header):
        self.events.append(header)

    def performative_received(self, channel, performative):
        self.events.append((channel, performative))

    def transferred(self, run):
        self.calls += 1
        self.events += [(run.channel, run.handle, run.first_id + n, each) for n, each in enumerate(run.messages)]

    def accepted(self, channel, first_id, last_id):
        self.calls += 1
        self.events += [(channel, number) for number in range(first_id, last_id + 1)[:9]]


def read(*pieces):
    recorder = Recorder()
    try:
        for piece in pieces:
            recorder.reader.feed(piece)
    except BrokerError as error:
        recorder.events.append(str(error))
    return recorder.events


def test_frames_are_read_the_same_wherever_tcp_splits_them():
    expected = read(WIRE)
    assert expected[1] == (1, p.Begin(3, 300))
    assert expected[2:5] == [(1, 2, (2**32 - 2 + n) % 2**32, message) for n, message in enumerate(MESSAGES)]
    assert expected[5:9] == [(1, 4), (1, 5), (1, 6), (1, p.Disposition(True, 7, 7, True, p.MODIFIED, True))]
    assert read(*(WIRE[at : at + 1] for at in range(len(WIRE)))) == expected
    for cut in range(len(WIRE)):
        assert read(WIRE[:cut], WIRE[cut:]) == expected


def test_a_pause_keeps_whatever_comes():
    for cut in range(len(WIRE)):
        recorder = Recorder()
        recorder.reader.feed(WIRE[:cut])
        before = list(recorder.events)
        recorder.reader.pause()
        recorder.reader.feed(WIRE[cut:])
        assert recorder.events == before
        recorder.reader.resume()
        assert recorder.events == read(WIRE)


def test_a_run_of_transfers_or_acceptances_is_one_call():
    recorder = Recorder()
    acceptances = [w.disposition_frame(0, True, number, number, w.ACCEPTED) for number in range(100)]
    recorder.reader.feed(w.transfer_frames(0, 512, 0, 0, False, [b"body"] * 100)[0] + b"".join(acceptances))
    assert recorder.calls == 2


def test_unfinished_messages_have_a_limit_together():
    more = e.binary(b"t"), e.uint(0), e.boolean(False), e.boolean(True)
    frames = [w.frame(0, p.TRANSFER, e.uint(number), e.uint(number), *more) for number in range(5000)]
    assert "unfinished messages add up" in read(*frames)[-1]


@pytest.mark.parametrize("seed", range(4))
def test_damage_gives_the_same_refusal_however_it_is_split(seed):
    chance = random.Random(seed)
    for _ in range(500):
        damaged = bytearray(WIRE)
        for _ in range(chance.randint(1, 3)):
            damaged[chance.randrange(len(WIRE))] = chance.choice((0, 0x40, 0xD0, 0xE0, 0xFF, chance.randrange(256)))
        cut, damaged = chance.randrange(len(WIRE)), bytes(damaged)
        assert read(damaged[:cut], damaged[cut:]) == read(damaged)
