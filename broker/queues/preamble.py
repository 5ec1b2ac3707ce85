"""What every batch from a queue client says, whatever else it holds."""

from typing import Final

from librt.strings import BytesWriter, read_u32_le, write_u32_le, write_u64_le
from mypy_extensions import mypyc_attr

from leveret.broker.schema.queue_pb2 import Batch
from leveret.raft.parts import COMPACT, NUMBER_BYTES, WIDE_NUMBER_BYTES, wide_number

# The compact form has a byte each for COMPACT and `wants_flush`, the size of the node's name and the number of values
# in `settles` in four bytes each, the name, and then numbers of eight bytes: session, sequence, answered and settles.
_SIZES_AT: Final = 2
_NODE_AT: Final = _SIZES_AT + 2 * NUMBER_BYTES
_FIELDS: Final = 3

PLAIN: Final = Batch()  # The rest of a header that has none. Never changed.


@mypyc_attr(acyclic=True)
class Preamble:
    """These fields of `Batch`, which explains them. From level 2 they precede it, and most batches need no others."""

    __slots__ = ("answered", "node", "sequence", "session", "settles", "wants_flush")

    def __init__(
        self, node: str, session: int, sequence: int, answered: int, wants_flush: bool, settles: list[int]
    ) -> None:
        self.node = node
        self.session = session
        self.sequence = sequence
        self.answered = answered
        self.wants_flush = wants_flush
        self.settles = settles

    def encode(self, rest: Batch, level: int) -> bytes:
        """An entry's first part."""
        encoded = b"" if rest is PLAIN else rest.SerializeToString()
        if level < 2:
            return self._as_protobuf().SerializeToString() + encoded  # Two protobufs in a row read as one.
        writer, node = BytesWriter(), self.node.encode()
        writer.append(COMPACT)
        writer.append(int(self.wants_flush))
        write_u32_le(writer, len(node))
        write_u32_le(writer, len(self.settles))
        writer.write(node)
        write_u64_le(writer, self.session)
        write_u64_le(writer, self.sequence)
        write_u64_le(writer, self.answered)
        for number in self.settles:
            write_u64_le(writer, number)
        writer.write(encoded)
        return writer.getvalue()

    def _as_protobuf(self) -> Batch:
        return Batch(
            node=self.node,
            session=self.session,
            sequence=self.sequence,
            answered=self.answered,
            wants_flush=self.wants_flush,
            settles=self.settles,
        )


def decode_header(data: bytes) -> tuple[Preamble, Batch]:
    if not data or data[0] != COMPACT:
        batch = Batch.FromString(data)
        return Preamble(
            batch.node, batch.session, batch.sequence, batch.answered, batch.wants_flush, batch.settles[:]
        ), batch
    start: int = _NODE_AT + read_u32_le(data, _SIZES_AT)
    count: int = _FIELDS + read_u32_le(data, _SIZES_AT + NUMBER_BYTES)
    preamble = Preamble(
        data[_NODE_AT:start].decode(),
        wide_number(data, start, 0),
        wide_number(data, start, 1),
        wide_number(data, start, 2),
        data[1] != 0,
        [wide_number(data, start, place) for place in range(_FIELDS, count)],
    )
    end = start + WIDE_NUMBER_BYTES * count
    return preamble, Batch.FromString(data[end:]) if end < len(data) else PLAIN
