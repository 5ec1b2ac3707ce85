"""Reading a section of a backup. It is checked before it enters a log, where a bad one would stop every replica."""

import struct
from collections.abc import Sequence
from itertools import pairwise
from typing import Final, cast

from google.protobuf.message import DecodeError

from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.message.properties import without_format
from leveret.broker.message.topics import QOS, RETAIN, SHARED, envelope_of
from leveret.broker.message.traits import Shapes
from leveret.broker.queues.run import Run
from leveret.broker.queues.stored import NEVER, ChunkedBatch, StoredBatch, parse_entry
from leveret.broker.schema.queue_pb2 import Batch
from leveret.broker.schema.queue_state_pb2 import DELIVERY_LIMIT, Reason
from leveret.broker.schema.settings_pb2 import Settings
from leveret.raft.entry import COMMAND, Entry
from leveret.raft.parts import COMPACT, NUMBER_BYTES, Packed

NUMBER_MAX: Final = NEVER // 2  # For times, offsets and counts, to which more is added.
_FIELDS: Final = frozenset({"restored", "priorities", "ttls_ms", "hidden_keys", "chunks"})


def plain_offsets(batch: StoredBatch) -> Sequence[int]:
    """Of a queue's messages that are ready, and have never been delivered."""
    special = {offset for group in batch.header.restored.queue.groups for offset in group.offsets}
    return [offset for offset in range(batch.count) if offset not in special] if special else range(batch.count)


def special_runs(index: int, batch: StoredBatch, settings: Settings, ttl_ms: int | None) -> list[tuple[Run, int]]:
    """The others, each with when its retry is due."""
    runs = []
    for group in batch.header.restored.queue.groups:
        by_priority = batch.by_priority(group.offsets[:], settings.max_priority, settings.default_priority)
        for priority, offsets in by_priority.items():
            run = Run(index, offsets, batch.size_of(offsets), priority, ttl_ms)
            run.deadline_ms = batch.earliest_deadline(offsets, ttl_ms)
            run.acquired, run.failed, run.reason = group.acquired, group.failed, cast("Reason", group.reason)
            runs.append((run, group.due_ms))
    return runs


def open_section(data: bytes, kind: str, shapes: Shapes) -> StoredBatch:
    """`kind` is the one of `Restored` that the target takes."""
    try:
        _require(NUMBER_BYTES * int.from_bytes(data[:NUMBER_BYTES], "little") < len(data))
        sizes = Packed(data).sizes
        _require(NUMBER_BYTES * (len(sizes) + 1) + sum(sizes) == len(data))
        _require(Packed(data).part(0)[0] != COMPACT)  # Only a queue client writes a preamble.
        batch = parse_entry(Entry(0, 0, COMMAND, data))
        if batch.header.restored.WhichOneof("kind") != kind:
            raise BrokerError(ErrorKind.PRECONDITION_FAILED, "the backup is of another kind of queue")
        _check_header(batch.header, batch.count)
        if isinstance(batch, ChunkedBatch):
            chunks = batch.header.chunks
            _require(kind == "stream" and sum([row.size for row in chunks.rows]) == sizes[1])
            _require(len(chunks.filter_values) in (0, batch.count) and not chunks.numberings)
        else:
            _require(len(sizes) % 3 == 1 and not batch.header.HasField("chunks"))
            _check_messages(batch, kind == "topics", shapes)
    except (ValueError, IndexError, DecodeError, struct.error):
        raise BrokerError(ErrorKind.PRECONDITION_FAILED, "a section of the backup is malformed") from None
    return batch


def _require(holds: bool) -> None:
    if not holds:
        raise ValueError


def _check_header(header: Batch, count: int) -> None:
    restored = header.restored
    _require({field.name for field, _ in header.ListFields()} <= _FIELDS)
    _require({len(header.priorities), len(header.ttls_ms), len(header.hidden_keys)} <= {0, count})
    numbers, offsets = [restored.time_ms, restored.stream.offset, *header.ttls_ms], restored.stream.omitted[:]
    for group in restored.queue.groups:
        _require(bool(group.offsets) and group.reason <= DELIVERY_LIMIT)
        _require(all(earlier < later for earlier, later in pairwise(group.offsets)))
        numbers += [group.acquired, group.failed, group.due_ms]
        offsets += group.offsets
    _require(max(numbers) < NUMBER_MAX and max(offsets, default=-1) < count and len({*offsets}) == len(offsets))
    if restored.HasField("topics"):
        topics = restored.topics
        flags = b"".join([session.flags for session in topics.sessions])
        _require(len(topics.retained_qos) + len(flags) == count and max(topics.retained_qos, default=0) < QOS)
        _require(max(flags, default=0) <= SHARED | RETAIN | QOS and all(each.client_id for each in topics.sessions))


def _check_messages(batch: StoredBatch, may_be_enveloped: bool, shapes: Shapes) -> None:
    checked: tuple[bytes, bytes] | None = None
    for offset in range(batch.count):
        route, properties = batch.route_of(offset), batch.properties_of(offset)
        if may_be_enveloped and not properties:
            envelope_of(route, properties)
        elif checked is None or route != checked[0] or properties != checked[1]:
            _require(len(route) == route[0] + route[route[0] + 1] + 2)
            shapes.traits_of(without_format(properties))
            checked = route, properties
