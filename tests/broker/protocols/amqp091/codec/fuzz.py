"""A seeded mutation fuzzer for the frame reader: python -m tests.broker.protocols.amqp091.codec.fuzz --seconds 60

A case fails if anything but `AmqpError` is raised, if the outcome depends on how the bytes were split, or if an
accepted message cannot be decoded, edited and encoded again.
"""

import random
import time
from collections import Counter

import click

from leveret.broker.message.properties import (
    Properties,
    decode_properties,
    decode_route,
    encode_properties,
    encode_route,
    header_value,
    with_headers,
    with_int_header,
)
from leveret.broker.message.tables import decode_table
from leveret.broker.message.traits import traits_of
from leveret.broker.protocols.amqp091.codec import methods
from leveret.broker.protocols.amqp091.codec.writer import HEARTBEAT_FRAME, ack_frame
from tests.broker.protocols.amqp091.codec import wire

MAX_MESSAGE_BYTES = 100
TELLING_BYTES = b"\x00\x01\x02\x03\x08\x3c\x7f\x80\xce\xffAFSVCx"
PROPERTIES = [
    wire.NO_PROPERTIES,
    wire.only_headers(wire.EVERY_TYPE),
    encode_properties(Properties("text/plain", headers={"CC": ["a"], "n": {"m": [1]}}, delivery_mode=2, priority=3)),
    encode_properties(Properties(reply_to="amq.rabbitmq.reply-to", expiration="100", user_id="guest", timestamp=1)),
]
METHODS = [
    methods.ConnectionStartOk({"capabilities": {"basic.nack": True}}, "PLAIN", b"\0guest\0guest", "en_US"),
    methods.ConnectionOpen("/"),
    methods.QueueDeclare("orders", durable=True, arguments=decode_table(wire.EVERY_TYPE)),
    methods.BasicConsume("orders", "tag"),
    methods.BasicAck(7, multiple=True),
    methods.ChannelClose(200, "done"),
]


def some_commands(rng):
    channel = rng.randint(1, 2)
    match rng.randrange(8):
        case 0:
            return methods.method_frame(rng.randint(0, 2), rng.choice(METHODS))
        case 1:
            return b"".join(ack_frame(channel, tag, False) for tag in range(1, rng.randint(2, 6)))
        case 2:
            return HEARTBEAT_FRAME
        case 3:
            inner = wire.publish(channel=channel)
            return wire.publish_frame(3) + wire.header_frame(3, 2) + inner + wire.body_frame(3, b"ab")
    body = rng.randbytes(rng.choice([0, 1, 20, MAX_MESSAGE_BYTES, MAX_MESSAGE_BYTES + 1]))
    # Repeats put a damaged message behind a sound one of the same shape.
    return wire.publish(body, rng.choice(PROPERTIES), channel, chunk=rng.choice([16, 4088])) * rng.randint(1, 4)


def mutate(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([0, 1, 1, 1, 2, 5])):
        if not data:
            break
        at, other = rng.randrange(len(data)), rng.randrange(len(data))
        match rng.randrange(8):
            case 0:
                del data[at : at + rng.randint(1, 30)]
            case 1:
                data[at:at] = data[other : other + rng.randint(1, 60)]
            case 2 | 3:
                data[at] = rng.choice(TELLING_BYTES)
            case 4 | 5:
                data[at] = (data[at] + rng.choice([-1, 1])) % 256
            case _:
                data[at] ^= 1 << rng.randrange(8)
    return bytes(data)


def check_message(traits, route, properties, body):
    assert encode_route(*decode_route(route)) == route
    assert traits == traits_of(properties) == traits_of(encode_properties(decode_properties(properties)))
    numbered = with_int_header([properties], "n", [5])[0]
    assert header_value(numbered, "n") == 5
    assert with_headers(numbered, {"n": 6}) == with_headers(properties, {"n": 6})
    assert header_value(numbered, "n") == 5


def run_case(seed):
    """Returns the kinds of event, and the reply code, that the case led to."""
    rng = random.Random(seed)
    data = mutate(rng, b"".join(some_commands(rng) for _ in range(rng.randint(1, 5))))
    events = wire.Recorder(MAX_MESSAGE_BYTES).feed(data).events
    # Pieces smaller than any frame keep the reader off its fast path.
    for cuts in (range(0, len(data), 7), [rng.randint(0, len(data)) for _ in range(3)]):
        assert wire.Recorder(MAX_MESSAGE_BYTES).feed(data, cuts).events == events
    for event in events:
        if event[0] == "message":
            check_message(*event[3:])
    return {event[1].name if event[0] == "error" else event[0] for event in events}


@click.command(help=__doc__)
@click.option("--seconds", default=60.0, show_default=True, help="How long to run. 0 runs only the first case.")
@click.option("--seed", type=int, default=lambda: random.getrandbits(48), help="Of the first case.  [default: random]")
def main(seconds, seed):
    deadline = time.monotonic() + seconds
    outcomes, cases = Counter(), 0
    while not cases or time.monotonic() < deadline:
        try:
            outcomes.update(run_case(seed + cases))
        except Exception as error:
            error.add_note(f"Repeat it with --seed {seed + cases} --seconds 0")
            raise
        cases += 1
    click.echo(f"{cases} cases from seed {seed} passed: {dict(outcomes.most_common())}")


if __name__ == "__main__":
    main()
