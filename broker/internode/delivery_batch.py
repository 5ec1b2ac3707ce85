"""What a replica sends one consumer's node in a turn."""

from collections.abc import Sequence

from leveret.broker.internode.kinds import COMPACT_DELIVER, DELIVER, LEAD_BYTES
from leveret.broker.message.batch import MessageBatch
from leveret.broker.schema.cluster_pb2 import PeerMessage
from leveret.raft.parts import pack_numbers, wide_number, wide_numbers


class DeliveryBatch:
    __slots__ = ("consumer", "generation", "is_all", "messages", "passed", "read_bytes", "runs")

    def __init__(self, runs: list[int] | None = None, messages: MessageBatch | None = None) -> None:
        self.consumer = self.generation = 0
        self.runs = [] if runs is None else runs  # As in `PeerMessage`.
        self.messages = MessageBatch() if messages is None else messages
        self.passed = 0  # If a filter left out the last messages, the offset after them.
        # These two stay with the replica.
        self.read_bytes = 0  # Of a stream, with what a filter left out.
        self.is_all = True

    def add(self, first: int, acquired: int, failed: int, messages: MessageBatch) -> None:
        runs, count = self.runs, messages.count
        if runs and runs[-4] + runs[-3] == first and runs[-2] == acquired and runs[-1] == failed:
            runs[-3] += count
        else:
            runs += first, count, acquired, failed
        self.messages.extend(messages)

    def add_chunk(self, first: int, count: int, last_batch_offset: int, header: bytes, carrier: bytes) -> None:
        """It travels as one message, whose parts are those of a delivery in the stream protocol."""
        self.runs += first, count, 0, 0
        self.messages.append(last_batch_offset.to_bytes(8, "big"), header, carrier)

    def encode(self, level: int) -> bytes:
        """The messages travel beside it."""
        if level >= 2:
            return pack_numbers(COMPACT_DELIVER, [self.consumer, self.generation, self.passed, *self.runs])
        return PeerMessage(
            kind=DELIVER, consumer=self.consumer, generation=self.generation, position=self.passed, runs=self.runs
        ).SerializeToString()

    @staticmethod
    def from_numbers(data: bytes, parts: Sequence[bytes]) -> "DeliveryBatch":
        batch = DeliveryBatch(wide_numbers(data, LEAD_BYTES, 3), MessageBatch(parts))
        batch.consumer = wide_number(data, LEAD_BYTES, 0)
        batch.generation = wide_number(data, LEAD_BYTES, 1)
        batch.passed = wide_number(data, LEAD_BYTES, 2)
        return batch

    @staticmethod
    def from_protobuf(message: PeerMessage, parts: Sequence[bytes]) -> "DeliveryBatch":
        batch = DeliveryBatch(message.runs[:], MessageBatch(parts))
        batch.consumer, batch.generation, batch.passed = message.consumer, message.generation, message.position
        return batch
