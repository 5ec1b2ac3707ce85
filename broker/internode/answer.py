"""What a queue's leader tells a node about its batches."""

from collections.abc import Sequence
from typing import Final

from leveret.broker.internode.kinds import ANSWER, COMPACT_ANSWER, LEAD_BYTES
from leveret.broker.message.batch import MessageBatch
from leveret.broker.queues.outcome import Outcome
from leveret.broker.schema.cluster_pb2 import PeerMessage
from leveret.raft.parts import pack_numbers, wide_number

FORGOTTEN: Final = 0  # In place of a sequence: the queue has lost batches that it had answered.


class Answer:
    __slots__ = ("got", "messages", "outcomes", "sequence", "session", "unflushed")

    def __init__(self, session: int, sequence: int, unflushed: bool, outcomes: list[Outcome]) -> None:
        self.session = session
        self.sequence = sequence  # All batches up to this one are applied.
        self.unflushed = unflushed
        self.outcomes = outcomes
        self.got: list[int] = []  # Consumer, times acquired and times failed of each basic.get that it serves,
        self.messages = MessageBatch()  # and their messages.

    def encode(self, level: int) -> bytes:
        """The messages travel beside it."""
        if level >= 2 and not (self.outcomes or self.got):
            return pack_numbers(COMPACT_ANSWER, [self.session, self.sequence, int(self.unflushed)])
        message = PeerMessage(kind=ANSWER, session=self.session, sequence=self.sequence)
        if self.unflushed:
            message.unflushed = True
        if self.outcomes:
            message.outcomes.extend([outcome.encode() for outcome in self.outcomes])
        if self.got:
            message.got.extend(self.got)
        return message.SerializeToString()

    @staticmethod
    def from_numbers(data: bytes) -> "Answer":
        session, sequence = wide_number(data, LEAD_BYTES, 0), wide_number(data, LEAD_BYTES, 1)
        return Answer(session, sequence, wide_number(data, LEAD_BYTES, 2) != 0, [])

    @staticmethod
    def from_protobuf(message: PeerMessage, parts: Sequence[bytes]) -> "Answer":
        answer = Answer(message.session, message.sequence, message.unflushed, [])
        if outcomes := message.outcomes:
            answer.outcomes = [Outcome.decode(outcome) for outcome in outcomes[:]]
        if parts:
            answer.got, answer.messages = message.got[:], MessageBatch(parts)
        return answer
