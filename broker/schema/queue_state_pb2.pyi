from leveret.broker.schema import backup_pb2 as _backup_pb2
from leveret.broker.schema import queue_pb2 as _queue_pb2
from leveret.broker.schema import settings_pb2 as _settings_pb2
from leveret.broker.schema import topics_pb2 as _topics_pb2
from leveret.broker.schema import undo_pb2 as _undo_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Reason(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ALIVE: _ClassVar[Reason]
    REJECTED: _ClassVar[Reason]
    EXPIRED: _ClassVar[Reason]
    MAXLEN: _ClassVar[Reason]
    DELIVERY_LIMIT: _ClassVar[Reason]
    MOVED: _ClassVar[Reason]
ALIVE: Reason
REJECTED: Reason
EXPIRED: Reason
MAXLEN: Reason
DELIVERY_LIMIT: Reason
MOVED: Reason

class QueueState(_message.Message):
    __slots__ = ("settings", "settings_version", "now_ms", "index", "deleted", "sessions", "origins", "deduplication_keys", "deduplication_times_ms", "enqueued", "keys", "pages", "last_page", "ready", "spans", "backlog_position", "consumers", "waiting", "outgoing", "next_outgoing", "last_used_ms", "redelivered_before", "dropped", "move", "purges", "holds", "restored", "postponed", "waiting_pages", "packed_outgoing", "deferred", "undelivered", "has_changed_ttl", "annotated", "order", "forwarding_numbers", "stream", "topics")
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_VERSION_FIELD_NUMBER: _ClassVar[int]
    NOW_MS_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    DELETED_FIELD_NUMBER: _ClassVar[int]
    SESSIONS_FIELD_NUMBER: _ClassVar[int]
    ORIGINS_FIELD_NUMBER: _ClassVar[int]
    DEDUPLICATION_KEYS_FIELD_NUMBER: _ClassVar[int]
    DEDUPLICATION_TIMES_MS_FIELD_NUMBER: _ClassVar[int]
    ENQUEUED_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    PAGES_FIELD_NUMBER: _ClassVar[int]
    LAST_PAGE_FIELD_NUMBER: _ClassVar[int]
    READY_FIELD_NUMBER: _ClassVar[int]
    SPANS_FIELD_NUMBER: _ClassVar[int]
    BACKLOG_POSITION_FIELD_NUMBER: _ClassVar[int]
    CONSUMERS_FIELD_NUMBER: _ClassVar[int]
    WAITING_FIELD_NUMBER: _ClassVar[int]
    OUTGOING_FIELD_NUMBER: _ClassVar[int]
    NEXT_OUTGOING_FIELD_NUMBER: _ClassVar[int]
    LAST_USED_MS_FIELD_NUMBER: _ClassVar[int]
    REDELIVERED_BEFORE_FIELD_NUMBER: _ClassVar[int]
    DROPPED_FIELD_NUMBER: _ClassVar[int]
    MOVE_FIELD_NUMBER: _ClassVar[int]
    PURGES_FIELD_NUMBER: _ClassVar[int]
    HOLDS_FIELD_NUMBER: _ClassVar[int]
    RESTORED_FIELD_NUMBER: _ClassVar[int]
    POSTPONED_FIELD_NUMBER: _ClassVar[int]
    WAITING_PAGES_FIELD_NUMBER: _ClassVar[int]
    PACKED_OUTGOING_FIELD_NUMBER: _ClassVar[int]
    DEFERRED_FIELD_NUMBER: _ClassVar[int]
    UNDELIVERED_FIELD_NUMBER: _ClassVar[int]
    HAS_CHANGED_TTL_FIELD_NUMBER: _ClassVar[int]
    ANNOTATED_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    FORWARDING_NUMBERS_FIELD_NUMBER: _ClassVar[int]
    STREAM_FIELD_NUMBER: _ClassVar[int]
    TOPICS_FIELD_NUMBER: _ClassVar[int]
    settings: _settings_pb2.Settings
    settings_version: int
    now_ms: int
    index: int
    deleted: bool
    sessions: _containers.RepeatedCompositeFieldContainer[SessionState]
    origins: _containers.RepeatedCompositeFieldContainer[OriginState]
    deduplication_keys: _containers.RepeatedScalarFieldContainer[bytes]
    deduplication_times_ms: _containers.RepeatedScalarFieldContainer[int]
    enqueued: int
    keys: KeysState
    pages: _containers.RepeatedCompositeFieldContainer[PageState]
    last_page: int
    ready: _containers.RepeatedCompositeFieldContainer[RunState]
    spans: _containers.RepeatedCompositeFieldContainer[SpanState]
    backlog_position: int
    consumers: _containers.RepeatedCompositeFieldContainer[ConsumerState]
    waiting: _containers.RepeatedCompositeFieldContainer[RunState]
    outgoing: _containers.RepeatedCompositeFieldContainer[RunState]
    next_outgoing: int
    last_used_ms: int
    redelivered_before: int
    dropped: int
    move: _queue_pb2.Move
    purges: _containers.RepeatedCompositeFieldContainer[PurgeState]
    holds: _containers.RepeatedCompositeFieldContainer[_backup_pb2.HoldState]
    restored: _containers.RepeatedCompositeFieldContainer[_backup_pb2.RestoreProgress]
    postponed: _containers.RepeatedCompositeFieldContainer[_queue_pb2.Forwarding]
    waiting_pages: _containers.RepeatedCompositeFieldContainer[RunPageState]
    packed_outgoing: bytes
    deferred: _containers.RepeatedCompositeFieldContainer[DeferredState]
    undelivered: Undelivered
    has_changed_ttl: bool
    annotated: _containers.RepeatedCompositeFieldContainer[Annotated]
    order: OrderState
    forwarding_numbers: _containers.RepeatedScalarFieldContainer[int]
    stream: StreamState
    topics: _topics_pb2.TopicsState
    def __init__(self, settings: _Optional[_Union[_settings_pb2.Settings, _Mapping]] = ..., settings_version: _Optional[int] = ..., now_ms: _Optional[int] = ..., index: _Optional[int] = ..., deleted: _Optional[bool] = ..., sessions: _Optional[_Iterable[_Union[SessionState, _Mapping]]] = ..., origins: _Optional[_Iterable[_Union[OriginState, _Mapping]]] = ..., deduplication_keys: _Optional[_Iterable[bytes]] = ..., deduplication_times_ms: _Optional[_Iterable[int]] = ..., enqueued: _Optional[int] = ..., keys: _Optional[_Union[KeysState, _Mapping]] = ..., pages: _Optional[_Iterable[_Union[PageState, _Mapping]]] = ..., last_page: _Optional[int] = ..., ready: _Optional[_Iterable[_Union[RunState, _Mapping]]] = ..., spans: _Optional[_Iterable[_Union[SpanState, _Mapping]]] = ..., backlog_position: _Optional[int] = ..., consumers: _Optional[_Iterable[_Union[ConsumerState, _Mapping]]] = ..., waiting: _Optional[_Iterable[_Union[RunState, _Mapping]]] = ..., outgoing: _Optional[_Iterable[_Union[RunState, _Mapping]]] = ..., next_outgoing: _Optional[int] = ..., last_used_ms: _Optional[int] = ..., redelivered_before: _Optional[int] = ..., dropped: _Optional[int] = ..., move: _Optional[_Union[_queue_pb2.Move, _Mapping]] = ..., purges: _Optional[_Iterable[_Union[PurgeState, _Mapping]]] = ..., holds: _Optional[_Iterable[_Union[_backup_pb2.HoldState, _Mapping]]] = ..., restored: _Optional[_Iterable[_Union[_backup_pb2.RestoreProgress, _Mapping]]] = ..., postponed: _Optional[_Iterable[_Union[_queue_pb2.Forwarding, _Mapping]]] = ..., waiting_pages: _Optional[_Iterable[_Union[RunPageState, _Mapping]]] = ..., packed_outgoing: _Optional[bytes] = ..., deferred: _Optional[_Iterable[_Union[DeferredState, _Mapping]]] = ..., undelivered: _Optional[_Union[Undelivered, _Mapping]] = ..., has_changed_ttl: _Optional[bool] = ..., annotated: _Optional[_Iterable[_Union[Annotated, _Mapping]]] = ..., order: _Optional[_Union[OrderState, _Mapping]] = ..., forwarding_numbers: _Optional[_Iterable[int]] = ..., stream: _Optional[_Union[StreamState, _Mapping]] = ..., topics: _Optional[_Union[_topics_pb2.TopicsState, _Mapping]] = ...) -> None: ...

class Annotated(_message.Message):
    __slots__ = ("index", "offset", "annotations")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    ANNOTATIONS_FIELD_NUMBER: _ClassVar[int]
    index: int
    offset: int
    annotations: bytes
    def __init__(self, index: _Optional[int] = ..., offset: _Optional[int] = ..., annotations: _Optional[bytes] = ...) -> None: ...

class PurgeState(_message.Message):
    __slots__ = ("purge", "contents", "firsts", "lasts")
    PURGE_FIELD_NUMBER: _ClassVar[int]
    CONTENTS_FIELD_NUMBER: _ClassVar[int]
    FIRSTS_FIELD_NUMBER: _ClassVar[int]
    LASTS_FIELD_NUMBER: _ClassVar[int]
    purge: _undo_pb2.Purge
    contents: QueueState
    firsts: _containers.RepeatedScalarFieldContainer[int]
    lasts: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, purge: _Optional[_Union[_undo_pb2.Purge, _Mapping]] = ..., contents: _Optional[_Union[QueueState, _Mapping]] = ..., firsts: _Optional[_Iterable[int]] = ..., lasts: _Optional[_Iterable[int]] = ...) -> None: ...

class SessionState(_message.Message):
    __slots__ = ("node", "id", "sequence", "outcomes")
    NODE_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    OUTCOMES_FIELD_NUMBER: _ClassVar[int]
    node: str
    id: int
    sequence: int
    outcomes: _containers.RepeatedCompositeFieldContainer[_queue_pb2.Outcome]
    def __init__(self, node: _Optional[str] = ..., id: _Optional[int] = ..., sequence: _Optional[int] = ..., outcomes: _Optional[_Iterable[_Union[_queue_pb2.Outcome, _Mapping]]] = ...) -> None: ...

class OriginState(_message.Message):
    __slots__ = ("source", "floor", "seen", "used_ms", "refused")
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    FLOOR_FIELD_NUMBER: _ClassVar[int]
    SEEN_FIELD_NUMBER: _ClassVar[int]
    USED_MS_FIELD_NUMBER: _ClassVar[int]
    REFUSED_FIELD_NUMBER: _ClassVar[int]
    source: int
    floor: int
    seen: _containers.RepeatedScalarFieldContainer[int]
    used_ms: int
    refused: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, source: _Optional[int] = ..., floor: _Optional[int] = ..., seen: _Optional[_Iterable[int]] = ..., used_ms: _Optional[int] = ..., refused: _Optional[_Iterable[int]] = ...) -> None: ...

class PageState(_message.Message):
    __slots__ = ("id", "index", "size", "data")
    ID_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    id: int
    index: int
    size: int
    data: bytes
    def __init__(self, id: _Optional[int] = ..., index: _Optional[int] = ..., size: _Optional[int] = ..., data: _Optional[bytes] = ...) -> None: ...

class KeysState(_message.Message):
    __slots__ = ("floor", "next", "sealed", "open", "times_ms", "ends")
    FLOOR_FIELD_NUMBER: _ClassVar[int]
    NEXT_FIELD_NUMBER: _ClassVar[int]
    SEALED_FIELD_NUMBER: _ClassVar[int]
    OPEN_FIELD_NUMBER: _ClassVar[int]
    TIMES_MS_FIELD_NUMBER: _ClassVar[int]
    ENDS_FIELD_NUMBER: _ClassVar[int]
    floor: int
    next: int
    sealed: _containers.RepeatedCompositeFieldContainer[GenerationState]
    open: bytes
    times_ms: _containers.RepeatedScalarFieldContainer[int]
    ends: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, floor: _Optional[int] = ..., next: _Optional[int] = ..., sealed: _Optional[_Iterable[_Union[GenerationState, _Mapping]]] = ..., open: _Optional[bytes] = ..., times_ms: _Optional[_Iterable[int]] = ..., ends: _Optional[_Iterable[int]] = ...) -> None: ...

class GenerationState(_message.Message):
    __slots__ = ("first", "count", "page")
    FIRST_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    PAGE_FIELD_NUMBER: _ClassVar[int]
    first: int
    count: int
    page: int
    def __init__(self, first: _Optional[int] = ..., count: _Optional[int] = ..., page: _Optional[int] = ...) -> None: ...

class PackedRuns(_message.Message):
    __slots__ = ("values",)
    VALUES_FIELD_NUMBER: _ClassVar[int]
    values: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, values: _Optional[_Iterable[int]] = ...) -> None: ...

class RunPageState(_message.Message):
    __slots__ = ("id", "at", "number", "count", "size", "firsts", "lasts")
    ID_FIELD_NUMBER: _ClassVar[int]
    AT_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    FIRSTS_FIELD_NUMBER: _ClassVar[int]
    LASTS_FIELD_NUMBER: _ClassVar[int]
    id: int
    at: int
    number: int
    count: int
    size: int
    firsts: _containers.RepeatedScalarFieldContainer[int]
    lasts: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, id: _Optional[int] = ..., at: _Optional[int] = ..., number: _Optional[int] = ..., count: _Optional[int] = ..., size: _Optional[int] = ..., firsts: _Optional[_Iterable[int]] = ..., lasts: _Optional[_Iterable[int]] = ...) -> None: ...

class OrderState(_message.Message):
    __slots__ = ("name", "is_unsorting", "deliverable", "blocked", "keys", "line_ends")
    NAME_FIELD_NUMBER: _ClassVar[int]
    IS_UNSORTING_FIELD_NUMBER: _ClassVar[int]
    DELIVERABLE_FIELD_NUMBER: _ClassVar[int]
    BLOCKED_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    LINE_ENDS_FIELD_NUMBER: _ClassVar[int]
    name: str
    is_unsorting: bool
    deliverable: PackedRuns
    blocked: BlockedState
    keys: _containers.RepeatedScalarFieldContainer[int]
    line_ends: bytes
    def __init__(self, name: _Optional[str] = ..., is_unsorting: _Optional[bool] = ..., deliverable: _Optional[_Union[PackedRuns, _Mapping]] = ..., blocked: _Optional[_Union[BlockedState, _Mapping]] = ..., keys: _Optional[_Iterable[int]] = ..., line_ends: _Optional[bytes] = ...) -> None: ...

class BlockedState(_message.Message):
    __slots__ = ("count", "size", "indexes", "masks", "attempts")
    COUNT_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    INDEXES_FIELD_NUMBER: _ClassVar[int]
    MASKS_FIELD_NUMBER: _ClassVar[int]
    ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    count: int
    size: int
    indexes: _containers.RepeatedScalarFieldContainer[int]
    masks: _containers.RepeatedScalarFieldContainer[bytes]
    attempts: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, count: _Optional[int] = ..., size: _Optional[int] = ..., indexes: _Optional[_Iterable[int]] = ..., masks: _Optional[_Iterable[bytes]] = ..., attempts: _Optional[_Iterable[int]] = ...) -> None: ...

class DeferredState(_message.Message):
    __slots__ = ("target", "runs", "pages")
    TARGET_FIELD_NUMBER: _ClassVar[int]
    RUNS_FIELD_NUMBER: _ClassVar[int]
    PAGES_FIELD_NUMBER: _ClassVar[int]
    target: int
    runs: _containers.RepeatedCompositeFieldContainer[RunState]
    pages: _containers.RepeatedCompositeFieldContainer[RunPageState]
    def __init__(self, target: _Optional[int] = ..., runs: _Optional[_Iterable[_Union[RunState, _Mapping]]] = ..., pages: _Optional[_Iterable[_Union[RunPageState, _Mapping]]] = ...) -> None: ...

class Undelivered(_message.Message):
    __slots__ = ("dropped", "dropped_ms", "problem")
    DROPPED_FIELD_NUMBER: _ClassVar[int]
    DROPPED_MS_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    dropped: int
    dropped_ms: int
    problem: str
    def __init__(self, dropped: _Optional[int] = ..., dropped_ms: _Optional[int] = ..., problem: _Optional[str] = ...) -> None: ...

class RunState(_message.Message):
    __slots__ = ("index", "progression", "offsets", "size", "priority", "ttl_ms", "deadline_ms", "acquired", "failed", "reason", "number")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    PROGRESSION_FIELD_NUMBER: _ClassVar[int]
    OFFSETS_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    TTL_MS_FIELD_NUMBER: _ClassVar[int]
    DEADLINE_MS_FIELD_NUMBER: _ClassVar[int]
    ACQUIRED_FIELD_NUMBER: _ClassVar[int]
    FAILED_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    index: int
    progression: _containers.RepeatedScalarFieldContainer[int]
    offsets: _containers.RepeatedScalarFieldContainer[int]
    size: int
    priority: int
    ttl_ms: int
    deadline_ms: int
    acquired: int
    failed: int
    reason: Reason
    number: int
    def __init__(self, index: _Optional[int] = ..., progression: _Optional[_Iterable[int]] = ..., offsets: _Optional[_Iterable[int]] = ..., size: _Optional[int] = ..., priority: _Optional[int] = ..., ttl_ms: _Optional[int] = ..., deadline_ms: _Optional[int] = ..., acquired: _Optional[int] = ..., failed: _Optional[int] = ..., reason: _Optional[_Union[Reason, str]] = ..., number: _Optional[int] = ...) -> None: ...

class SpanState(_message.Message):
    __slots__ = ("index", "last_index", "count", "size", "priority", "ttl_ms", "max_priority", "default_priority", "deadline_ms", "swept_ms", "closes_at", "gaps", "arrived_ms", "expired_own_ms", "expired_arrival_ms")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    LAST_INDEX_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    TTL_MS_FIELD_NUMBER: _ClassVar[int]
    MAX_PRIORITY_FIELD_NUMBER: _ClassVar[int]
    DEFAULT_PRIORITY_FIELD_NUMBER: _ClassVar[int]
    DEADLINE_MS_FIELD_NUMBER: _ClassVar[int]
    SWEPT_MS_FIELD_NUMBER: _ClassVar[int]
    CLOSES_AT_FIELD_NUMBER: _ClassVar[int]
    GAPS_FIELD_NUMBER: _ClassVar[int]
    ARRIVED_MS_FIELD_NUMBER: _ClassVar[int]
    EXPIRED_OWN_MS_FIELD_NUMBER: _ClassVar[int]
    EXPIRED_ARRIVAL_MS_FIELD_NUMBER: _ClassVar[int]
    index: int
    last_index: int
    count: int
    size: int
    priority: int
    ttl_ms: int
    max_priority: int
    default_priority: int
    deadline_ms: int
    swept_ms: int
    closes_at: int
    gaps: _containers.RepeatedScalarFieldContainer[int]
    arrived_ms: int
    expired_own_ms: int
    expired_arrival_ms: int
    def __init__(self, index: _Optional[int] = ..., last_index: _Optional[int] = ..., count: _Optional[int] = ..., size: _Optional[int] = ..., priority: _Optional[int] = ..., ttl_ms: _Optional[int] = ..., max_priority: _Optional[int] = ..., default_priority: _Optional[int] = ..., deadline_ms: _Optional[int] = ..., swept_ms: _Optional[int] = ..., closes_at: _Optional[int] = ..., gaps: _Optional[_Iterable[int]] = ..., arrived_ms: _Optional[int] = ..., expired_own_ms: _Optional[int] = ..., expired_arrival_ms: _Optional[int] = ...) -> None: ...

class ConsumerState(_message.Message):
    __slots__ = ("node", "id", "prefetch", "priority", "exclusive", "cancelled", "active", "next_delivery", "unsettled", "place_in_line", "packed_unsettled")
    NODE_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    PREFETCH_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    EXCLUSIVE_FIELD_NUMBER: _ClassVar[int]
    CANCELLED_FIELD_NUMBER: _ClassVar[int]
    ACTIVE_FIELD_NUMBER: _ClassVar[int]
    NEXT_DELIVERY_FIELD_NUMBER: _ClassVar[int]
    UNSETTLED_FIELD_NUMBER: _ClassVar[int]
    PLACE_IN_LINE_FIELD_NUMBER: _ClassVar[int]
    PACKED_UNSETTLED_FIELD_NUMBER: _ClassVar[int]
    node: str
    id: int
    prefetch: int
    priority: int
    exclusive: bool
    cancelled: bool
    active: bool
    next_delivery: int
    unsettled: _containers.RepeatedCompositeFieldContainer[RunState]
    place_in_line: int
    packed_unsettled: bytes
    def __init__(self, node: _Optional[str] = ..., id: _Optional[int] = ..., prefetch: _Optional[int] = ..., priority: _Optional[int] = ..., exclusive: _Optional[bool] = ..., cancelled: _Optional[bool] = ..., active: _Optional[bool] = ..., next_delivery: _Optional[int] = ..., unsettled: _Optional[_Iterable[_Union[RunState, _Mapping]]] = ..., place_in_line: _Optional[int] = ..., packed_unsettled: _Optional[bytes] = ...) -> None: ...

class StreamState(_message.Message):
    __slots__ = ("indexes", "offsets", "last_times_ms", "positions", "next_offset", "next_position", "segment_began_ms", "partial", "stored_positions", "skip_to", "sequences", "groups", "last_batch_count")
    INDEXES_FIELD_NUMBER: _ClassVar[int]
    OFFSETS_FIELD_NUMBER: _ClassVar[int]
    LAST_TIMES_MS_FIELD_NUMBER: _ClassVar[int]
    POSITIONS_FIELD_NUMBER: _ClassVar[int]
    NEXT_OFFSET_FIELD_NUMBER: _ClassVar[int]
    NEXT_POSITION_FIELD_NUMBER: _ClassVar[int]
    SEGMENT_BEGAN_MS_FIELD_NUMBER: _ClassVar[int]
    PARTIAL_FIELD_NUMBER: _ClassVar[int]
    STORED_POSITIONS_FIELD_NUMBER: _ClassVar[int]
    SKIP_TO_FIELD_NUMBER: _ClassVar[int]
    SEQUENCES_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    LAST_BATCH_COUNT_FIELD_NUMBER: _ClassVar[int]
    indexes: _containers.RepeatedScalarFieldContainer[int]
    offsets: _containers.RepeatedScalarFieldContainer[int]
    last_times_ms: _containers.RepeatedScalarFieldContainer[int]
    positions: _containers.RepeatedScalarFieldContainer[int]
    next_offset: int
    next_position: int
    segment_began_ms: int
    partial: _containers.RepeatedCompositeFieldContainer[RunState]
    stored_positions: _containers.RepeatedCompositeFieldContainer[_queue_pb2.Position]
    skip_to: int
    sequences: _containers.RepeatedCompositeFieldContainer[_queue_pb2.Position]
    groups: _containers.RepeatedCompositeFieldContainer[ReaderGroupState]
    last_batch_count: int
    def __init__(self, indexes: _Optional[_Iterable[int]] = ..., offsets: _Optional[_Iterable[int]] = ..., last_times_ms: _Optional[_Iterable[int]] = ..., positions: _Optional[_Iterable[int]] = ..., next_offset: _Optional[int] = ..., next_position: _Optional[int] = ..., segment_began_ms: _Optional[int] = ..., partial: _Optional[_Iterable[_Union[RunState, _Mapping]]] = ..., stored_positions: _Optional[_Iterable[_Union[_queue_pb2.Position, _Mapping]]] = ..., skip_to: _Optional[int] = ..., sequences: _Optional[_Iterable[_Union[_queue_pb2.Position, _Mapping]]] = ..., groups: _Optional[_Iterable[_Union[ReaderGroupState, _Mapping]]] = ..., last_batch_count: _Optional[int] = ...) -> None: ...

class ReaderGroupState(_message.Message):
    __slots__ = ("name", "partition", "nodes", "consumers", "holder", "is_handing_over")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    CONSUMERS_FIELD_NUMBER: _ClassVar[int]
    HOLDER_FIELD_NUMBER: _ClassVar[int]
    IS_HANDING_OVER_FIELD_NUMBER: _ClassVar[int]
    name: bytes
    partition: int
    nodes: _containers.RepeatedScalarFieldContainer[str]
    consumers: _containers.RepeatedScalarFieldContainer[int]
    holder: int
    is_handing_over: bool
    def __init__(self, name: _Optional[bytes] = ..., partition: _Optional[int] = ..., nodes: _Optional[_Iterable[str]] = ..., consumers: _Optional[_Iterable[int]] = ..., holder: _Optional[int] = ..., is_handing_over: _Optional[bool] = ...) -> None: ...
