import random
from dataclasses import fields

import pika.frame
import pika.spec
import pytest

from leveret.broker.message.tables import Table
from leveret.broker.protocols.amqp091.codec.errors import AmqpError
from leveret.broker.protocols.amqp091.codec.method_codec import Long, LongLong, LongText, Octet, Short
from leveret.broker.protocols.amqp091.codec.methods import (
    ChannelCloseOk,
    ConnectionStartOk,
    Method,
    TxCommit,
    decode_method,
    method_frame,
)

KINDS = Method.__subclasses__()
PIKA_NAMES = {"failed_class_id": "class_id", "failed_method_id": "method_id", "global_": "global_qos"}
every_kind = pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)


def sample(kind, seed):
    rng = random.Random(seed)

    def value(annotation):
        text = f"é{rng.random()}"
        numbers = {Octet: 8, Short: 16, Long: 32, LongLong: 64}
        if annotation in numbers:
            return rng.getrandbits(numbers[annotation])
        others = {bool: rng.random() < 0.5, str: text, LongText: text * 20, bytes: b"\xff" * 300, Table: {"k": text}}
        return others[annotation]

    return kind(*[value(field.type) for field in fields(kind)])


def test_every_method_that_pika_knows_is_declared():
    assert {kind.class_id << 16 | kind.method_id for kind in KINDS} == set(pika.spec.methods)


@every_kind
def test_pika_agrees_in_both_directions(kind):
    theirs = pika.spec.methods[kind.class_id << 16 | kind.method_id]
    assert theirs.NAME.lower() == kind.name.replace("-", "")
    for seed in range(12):
        method = sample(kind, seed)
        arguments = {PIKA_NAMES.get(name, name.replace("no_wait", "nowait")): v for name, v in vars(method).items()}
        sent = pika.frame.Method(9, theirs(**arguments)).marshal()
        assert decode_method(sent[7:-1]) == method
        assert method_frame(9, method) == sent


@every_kind
def test_a_method_of_the_wrong_size_is_a_frame_error(kind):
    payload = method_frame(1, sample(kind, 0))[7:-1]
    for damaged in [payload + b"\0", *(payload[:size] for size in range(len(payload)))]:
        with pytest.raises(AmqpError, match="FRAME_ERROR - cannot decode"):
            decode_method(damaged)


def test_an_unknown_method_is_an_invalid_command():
    with pytest.raises(AmqpError, match="COMMAND_INVALID - unimplemented method"):
        decode_method(b"\0\x3c\0\xff")


def test_methods_of_different_kinds_differ():
    assert TxCommit() == TxCommit() != ChannelCloseOk()


def test_printing_a_method_hides_the_password():
    shown = repr(ConnectionStartOk({}, "PLAIN", b"\0guest\0hunter2", "en_US"))
    assert "PLAIN" in shown
    assert "hunter2" not in shown
