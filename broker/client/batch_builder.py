"""The batch that a node is putting together for one queue."""

from collections.abc import Callable, Sequence
from hashlib import blake2b
from math import inf
from typing import Final, NamedTuple, Protocol

from leveret.broker.client.chunk_builder import ChunkBuilder
from leveret.broker.internode.tails import Tails
from leveret.broker.message.amqp10.envelope import Enveloper
from leveret.broker.message.batch import MessageBatch
from leveret.broker.message.chunks import Chunk, properties_for, unpack
from leveret.broker.message.errors import BrokerError
from leveret.broker.message.properties import header_value, message_id_of
from leveret.broker.message.tables import encode_table
from leveret.broker.queues.outcome import Outcome
from leveret.broker.queues.preamble import PLAIN, Preamble
from leveret.broker.queues.stored import StoredBatch
from leveret.broker.schema.queue_pb2 import Batch, Command, Forwarded, Reply
from leveret.raft.parts import pack, pack_pair

MESSAGE_WEIGHT_BYTES: Final = 512  # Handling a message, published or settled, costs about as much as this many bytes.
MESSAGE_FRAMING_BYTES: Final = 32  # About what an entry takes for a message besides its parts.
DEDUPLICATION_HEADER: Final = "x-deduplication-header"
_NO_KEY: Final = (None, "", b"")  # Programs send an empty string for a field that they never set.


class MessageMetadata(NamedTuple):
    """What a queue must know of some messages, as it never reads their properties."""

    persistent: bool = False
    priority: int | None = None
    ttl_ms: int | None = None
    hidden_keys: bytes = b""
    immediate: bool = False
    # If forwarded: the source queue, its floor, the first number, and why it comes.
    origin: tuple[int, int, int, Forwarded.Kind] | None = None


class Receipt(Protocol):
    """Hears once from each queue that its messages were sent to."""

    def answered(self, refused: Sequence[int]) -> None:
        """`refused` counts from its first message."""

    def failed(self, error: BrokerError) -> None:
        """It is not known whether the queue has them."""


OnReply = Callable[[Reply | BrokerError], None]


class BatchBuilder:
    __slots__ = (
        "_columns",
        "_forwarded",
        "_header",
        "_on_replies",
        "_parts",
        "_receipts",
        "_section",
        "chunks",
        "count",
        "has_waited",
        "immediate",
        "is_forwarded",
        "is_held",
        "is_shared",
        "on_applied",
        "pieces",
        "sequence",
        "settles",
        "size",
        "wants_flush",
        "weight",
    )

    def __init__(self) -> None:
        self.count = self.size = self.sequence = 0
        self.immediate = self.wants_flush = self.is_forwarded = False
        self.is_shared = False  # Some of its messages go to other queues too.
        self.is_held = False  # It has had to wait for the disks, and so has only messages.
        self.has_waited = False  # For more than its acks.
        self.weight = 0.0  # The work that it brings, in bytes.
        self.settles: list[int] = []
        self.on_applied: list[Callable[[], None]] = []
        self.pieces: list[bytes] = []  # Once it is sealed: the head of its entry, and perhaps a tail.
        self.chunks: ChunkBuilder | None = None  # A batch has those or messages, never both.
        self._section: StoredBatch | None = None  # Or one section of a backup.
        self._parts = [b""]
        self._receipts: list[tuple[Receipt, int, int]] = []
        self._header = PLAIN
        self._on_replies: list[OnReply | None] = []
        self._forwarded: list[Forwarded] = []
        self._columns: dict[str, list[int | bytes]] = {}

    def add_messages(self, messages: MessageBatch, metadata: MessageMetadata, receipt: Receipt, keyed: bool) -> None:
        count, size = messages.count, messages.size
        persistent, priority, ttl_ms, hidden_keys, self.immediate, origin = metadata
        self.wants_flush |= persistent
        if priority is not None:
            self._fill("priorities", 0, [priority + 1] * count)
        if ttl_ms is not None:
            self._fill("ttls_ms", 0, [ttl_ms + 1] * count)
        if hidden_keys:
            self._fill("hidden_keys", b"", [hidden_keys] * count)
        if keyed and (origin is None or origin[3] == Forwarded.DUE):
            self._fill("deduplication_keys", b"", list(map(deduplication_key, messages.all_properties())))
        if origin:
            self.is_forwarded = True
            self._note_origin(*origin, count)
        self._parts += messages.parts
        self._receipts.append((receipt, self.count, count))
        self.count += count
        self.size += size
        self.weight += size + MESSAGE_WEIGHT_BYTES * count

    def add_chunk(self, chunk: Chunk, route: bytes, receipt: Receipt, keyed: bool) -> None:
        """It counts as if it were decompressed, so that a reader which has to do that finds little in one entry."""
        self.chunks, self.wants_flush = self.chunks or ChunkBuilder(route), True
        self.chunks.add(chunk)
        if keyed:
            enveloper = Enveloper()
            keys = [deduplication_key(properties_for(message, b"", enveloper)) for message in unpack(chunk.data)]
            self._fill("deduplication_keys", b"", keys)
        self._receipts.append((receipt, self.count, chunk.count))
        self.count += chunk.count
        self.size += chunk.weight
        self.weight += chunk.weight

    def add_section(self, section: StoredBatch, receipt: Receipt) -> None:
        """Even without messages it counts as one, so that it keeps its place while the disks are short."""
        self._section, self.wants_flush = section, True
        self.count, self.size = max(1, section.count), section.stored_bytes
        self.weight += self.size + MESSAGE_WEIGHT_BYTES * self.count
        self._receipts.append((receipt, 0, self.count))

    def _fill(self, name: str, blank: int | bytes, values: Sequence[int | bytes]) -> None:
        column = self._columns.setdefault(name, [])
        column += [blank] * (self.count - len(column))
        column += values

    def _note_origin(self, source: int, floor: int, first: int, kind: Forwarded.Kind, count: int) -> None:
        last = self._forwarded[-1] if self._forwarded else None
        if last is None or (last.source, last.kind, last.first_offset + len(last.numbers)) != (
            source,
            kind,
            self.count,
        ):
            last = Forwarded(source=source, floor=floor, first_offset=self.count, kind=kind)
            self._forwarded.append(last)
        last.numbers.extend(range(first, first + count))

    def add_settle(self, consumer: int, settlement: int, first: int, last: int) -> None:
        settles = self.settles
        self.weight += MESSAGE_WEIGHT_BYTES * (last - first + 1)
        if settles and settles[-1] == first - 1 and settles[-4] == consumer and settles[-3] == settlement:
            settles[-1] = last
        else:
            settles += consumer, settlement, first, last

    def add_command(self, on_reply: OnReply | None) -> Command:
        self.weight = inf  # A command is never kept waiting.
        self._on_replies.append(on_reply)
        return self._own_header().commands.add()

    def _own_header(self) -> Batch:
        if self._header is PLAIN:
            self._header = Batch()
        return self._header

    @property
    def stored_bytes(self) -> int:
        return self.size + MESSAGE_FRAMING_BYTES * self.count

    def hold(self) -> "BatchBuilder":
        """Keeps the messages, and returns a batch with all else."""
        rest, self.is_held = BatchBuilder(), True
        rest.wants_flush = self.wants_flush
        rest.settles, self.settles = self.settles, rest.settles
        rest.on_applied, self.on_applied = self.on_applied, rest.on_applied
        rest._header, self._header = self._header, rest._header
        rest._on_replies, self._on_replies = self._on_replies, rest._on_replies
        return rest

    def seal(self, node: str, session: int, sequence: int, answered: int, level: int, tails: Tails | None) -> None:
        if self._forwarded:
            self._own_header().forwarded.extend(self._forwarded)
        if self.immediate:
            self._own_header().immediate = True
        for name, column in self._columns.items():
            self._fill(name, type(column[0])(), ())
            getattr(self._own_header(), name).extend(column)
        if self._section is not None:
            self._own_header().MergeFrom(self._section.header)
        elif self.chunks is not None:
            self._own_header().chunks.CopyFrom(self.chunks.header())
        header = Preamble(node, session, sequence, answered, self.wants_flush, self.settles).encode(self._header, level)
        if self._section is not None:
            self.pieces, self._section = [self._section.with_header(header)], None
        elif self.chunks is not None:
            self.pieces = [pack_pair(header, self.chunks.pieces)]
        else:
            self._parts[0] = header
            self.pieces = tails.split(self._parts, self.size, self.is_shared) if tails else [pack(self._parts)]
        self.sequence, self._parts, self.chunks = sequence, [], None

    def applied(self, outcome: Outcome | None) -> None:
        self.pieces = []
        if outcome:
            for place, on_reply in enumerate(self._on_replies):
                if on_reply:
                    on_reply(outcome.replies[place])
        self._on_replies = []
        self._tell_applied()

    def confirm(self, outcome: Outcome | None) -> None:
        if outcome and outcome.refused:
            refused = set(outcome.refused)
            for receipt, first, count in self._receipts:
                receipt.answered([place for place in range(count) if first + place in refused])
        else:
            for receipt, _, _ in self._receipts:
                receipt.answered(())

    def fail(self, error: BrokerError, messages_too: bool) -> None:
        for on_reply in self._on_replies:
            if on_reply:
                on_reply(error)
        if messages_too:
            for receipt, _, _ in self._receipts:
                receipt.failed(error)
        else:
            self.confirm(None)
        self._tell_applied()

    def _tell_applied(self) -> None:
        while self.on_applied:
            self.on_applied.pop()()


def deduplication_key(properties: bytes) -> bytes:
    key = header_value(properties, DEDUPLICATION_HEADER)
    if key in _NO_KEY:
        key = message_id_of(properties)
    return b"" if key in _NO_KEY else blake2b(encode_table({"": key}), digest_size=16).digest()
