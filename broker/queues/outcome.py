"""What a queue has to say about a batch, beyond having applied it."""

from collections.abc import Sequence

from leveret.broker.schema import queue_pb2 as pb


class Outcome:
    """Encoded only if it leaves the node or joins a snapshot, which most never do."""

    __slots__ = ("evicted", "refused", "replies", "sequence")

    def __init__(
        self, sequence: int, refused: Sequence[int], replies: Sequence[pb.Reply], evicted: Sequence[int]
    ) -> None:
        self.sequence = sequence
        self.refused = refused  # Offsets of messages.
        self.replies = replies  # One a command.
        self.evicted = evicted  # Consumers whose settlements came too late.

    def encode(self) -> pb.Outcome:
        return pb.Outcome(sequence=self.sequence, refused=self.refused, replies=self.replies, evicted=self.evicted)

    @staticmethod
    def decode(outcome: pb.Outcome) -> "Outcome":
        return Outcome(outcome.sequence, outcome.refused[:], outcome.replies[:], outcome.evicted[:])
