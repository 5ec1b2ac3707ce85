"""What a queue's leader tells a node about its batches."""

from collections.abc import Sequence

from broker.queues.outcome import Outcome
from broker.schema.cluster_pb2 import Note


class Answer:
    __slots__ = ("got", "outcomes", "parts", "sequence", "session", "unflushed")

    def __init__(self, session: int, sequence: int, unflushed: bool, outcomes: list[Outcome]) -> None:
        self.session = session
        self.sequence = sequence  # All batches up to this one are applied.
        self.unflushed = unflushed
        self.outcomes = outcomes
        self.got: list[int] = []  # Consumer, times acquired and times failed of each basic.get that it serves,
        self.parts: list[bytes] = []  # and their messages.

    def encode(self) -> Note:
        """The parts travel beside it."""
        note = Note(kind=Note.ANSWER, session=self.session, sequence=self.sequence, unflushed=self.unflushed)
        if self.outcomes:
            note.outcomes.extend([outcome.encode() for outcome in self.outcomes])
        if self.got:
            note.got.extend(self.got)
        return note

    @staticmethod
    def decode(note: Note, parts: Sequence[bytes]) -> "Answer":
        answer = Answer(note.session, note.sequence, note.unflushed, list(map(Outcome.decode, note.outcomes[:])))
        if parts:
            answer.got, answer.parts = note.got[:], list(parts)
        return answer
