from leveret.broker.schema import history_pb2 as _history_pb2
from leveret.broker.schema import backup_pb2 as _backup_pb2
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

class Settlement(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ACK: _ClassVar[Settlement]
    REJECT: _ClassVar[Settlement]
    FAILED: _ClassVar[Settlement]
    NACKED: _ClassVar[Settlement]
    RETURNED: _ClassVar[Settlement]
    UNSEEN: _ClassVar[Settlement]
ACK: Settlement
REJECT: Settlement
FAILED: Settlement
NACKED: Settlement
RETURNED: Settlement
UNSEEN: Settlement

class Batch(_message.Message):
    __slots__ = ("node", "session", "sequence", "answered", "settles", "commands", "priorities", "ttls_ms", "deduplication_keys", "hidden_keys", "forwarded", "immediate", "wants_flush", "restored", "chunks")
    NODE_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    ANSWERED_FIELD_NUMBER: _ClassVar[int]
    SETTLES_FIELD_NUMBER: _ClassVar[int]
    COMMANDS_FIELD_NUMBER: _ClassVar[int]
    PRIORITIES_FIELD_NUMBER: _ClassVar[int]
    TTLS_MS_FIELD_NUMBER: _ClassVar[int]
    DEDUPLICATION_KEYS_FIELD_NUMBER: _ClassVar[int]
    HIDDEN_KEYS_FIELD_NUMBER: _ClassVar[int]
    FORWARDED_FIELD_NUMBER: _ClassVar[int]
    IMMEDIATE_FIELD_NUMBER: _ClassVar[int]
    WANTS_FLUSH_FIELD_NUMBER: _ClassVar[int]
    RESTORED_FIELD_NUMBER: _ClassVar[int]
    CHUNKS_FIELD_NUMBER: _ClassVar[int]
    node: str
    session: int
    sequence: int
    answered: int
    settles: _containers.RepeatedScalarFieldContainer[int]
    commands: _containers.RepeatedCompositeFieldContainer[Command]
    priorities: _containers.RepeatedScalarFieldContainer[int]
    ttls_ms: _containers.RepeatedScalarFieldContainer[int]
    deduplication_keys: _containers.RepeatedScalarFieldContainer[bytes]
    hidden_keys: _containers.RepeatedScalarFieldContainer[bytes]
    forwarded: _containers.RepeatedCompositeFieldContainer[Forwarded]
    immediate: bool
    wants_flush: bool
    restored: _backup_pb2.Restored
    chunks: Chunks
    def __init__(self, node: _Optional[str] = ..., session: _Optional[int] = ..., sequence: _Optional[int] = ..., answered: _Optional[int] = ..., settles: _Optional[_Iterable[int]] = ..., commands: _Optional[_Iterable[_Union[Command, _Mapping]]] = ..., priorities: _Optional[_Iterable[int]] = ..., ttls_ms: _Optional[_Iterable[int]] = ..., deduplication_keys: _Optional[_Iterable[bytes]] = ..., hidden_keys: _Optional[_Iterable[bytes]] = ..., forwarded: _Optional[_Iterable[_Union[Forwarded, _Mapping]]] = ..., immediate: _Optional[bool] = ..., wants_flush: _Optional[bool] = ..., restored: _Optional[_Union[_backup_pb2.Restored, _Mapping]] = ..., chunks: _Optional[_Union[Chunks, _Mapping]] = ...) -> None: ...

class Chunks(_message.Message):
    __slots__ = ("route", "rows", "numberings", "filter_values")
    class Row(_message.Message):
        __slots__ = ("size", "entries", "count", "crc", "unpacked_bytes")
        SIZE_FIELD_NUMBER: _ClassVar[int]
        ENTRIES_FIELD_NUMBER: _ClassVar[int]
        COUNT_FIELD_NUMBER: _ClassVar[int]
        CRC_FIELD_NUMBER: _ClassVar[int]
        UNPACKED_BYTES_FIELD_NUMBER: _ClassVar[int]
        size: int
        entries: int
        count: int
        crc: int
        unpacked_bytes: int
        def __init__(self, size: _Optional[int] = ..., entries: _Optional[int] = ..., count: _Optional[int] = ..., crc: _Optional[int] = ..., unpacked_bytes: _Optional[int] = ...) -> None: ...
    class Numbering(_message.Message):
        __slots__ = ("publisher", "runs")
        PUBLISHER_FIELD_NUMBER: _ClassVar[int]
        RUNS_FIELD_NUMBER: _ClassVar[int]
        publisher: bytes
        runs: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, publisher: _Optional[bytes] = ..., runs: _Optional[_Iterable[int]] = ...) -> None: ...
    ROUTE_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    NUMBERINGS_FIELD_NUMBER: _ClassVar[int]
    FILTER_VALUES_FIELD_NUMBER: _ClassVar[int]
    route: bytes
    rows: _containers.RepeatedCompositeFieldContainer[Chunks.Row]
    numberings: _containers.RepeatedCompositeFieldContainer[Chunks.Numbering]
    filter_values: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, route: _Optional[bytes] = ..., rows: _Optional[_Iterable[_Union[Chunks.Row, _Mapping]]] = ..., numberings: _Optional[_Iterable[_Union[Chunks.Numbering, _Mapping]]] = ..., filter_values: _Optional[_Iterable[bytes]] = ...) -> None: ...

class Forwarded(_message.Message):
    __slots__ = ("source", "floor", "first_offset", "numbers", "kind")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        DEAD_LETTER: _ClassVar[Forwarded.Kind]
        DUE: _ClassVar[Forwarded.Kind]
        MOVED: _ClassVar[Forwarded.Kind]
        INSISTENT: _ClassVar[Forwarded.Kind]
    DEAD_LETTER: Forwarded.Kind
    DUE: Forwarded.Kind
    MOVED: Forwarded.Kind
    INSISTENT: Forwarded.Kind
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    FLOOR_FIELD_NUMBER: _ClassVar[int]
    FIRST_OFFSET_FIELD_NUMBER: _ClassVar[int]
    NUMBERS_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    source: int
    floor: int
    first_offset: int
    numbers: _containers.RepeatedScalarFieldContainer[int]
    kind: Forwarded.Kind
    def __init__(self, source: _Optional[int] = ..., floor: _Optional[int] = ..., first_offset: _Optional[int] = ..., numbers: _Optional[_Iterable[int]] = ..., kind: _Optional[_Union[Forwarded.Kind, str]] = ...) -> None: ...

class Command(_message.Message):
    __slots__ = ("topic", "subscribe", "adjust", "purge", "unpurge", "discard_purge", "list_purges", "backup", "report_restore", "forget_restore", "inspect", "delete", "seek", "store_position", "configure", "evict", "recovered", "forwarding", "store_page", "forget_sources", "held_keys", "begin_move", "move_step", "cancel_move", "report_move", "remove", "forget_position", "skip_to", "modify", "set_position", "query_position", "set_sequence", "query_sequence", "join_group", "leave_group", "step_down")
    TOPIC_FIELD_NUMBER: _ClassVar[int]
    SUBSCRIBE_FIELD_NUMBER: _ClassVar[int]
    ADJUST_FIELD_NUMBER: _ClassVar[int]
    PURGE_FIELD_NUMBER: _ClassVar[int]
    UNPURGE_FIELD_NUMBER: _ClassVar[int]
    DISCARD_PURGE_FIELD_NUMBER: _ClassVar[int]
    LIST_PURGES_FIELD_NUMBER: _ClassVar[int]
    BACKUP_FIELD_NUMBER: _ClassVar[int]
    REPORT_RESTORE_FIELD_NUMBER: _ClassVar[int]
    FORGET_RESTORE_FIELD_NUMBER: _ClassVar[int]
    INSPECT_FIELD_NUMBER: _ClassVar[int]
    DELETE_FIELD_NUMBER: _ClassVar[int]
    SEEK_FIELD_NUMBER: _ClassVar[int]
    STORE_POSITION_FIELD_NUMBER: _ClassVar[int]
    CONFIGURE_FIELD_NUMBER: _ClassVar[int]
    EVICT_FIELD_NUMBER: _ClassVar[int]
    RECOVERED_FIELD_NUMBER: _ClassVar[int]
    FORWARDING_FIELD_NUMBER: _ClassVar[int]
    STORE_PAGE_FIELD_NUMBER: _ClassVar[int]
    FORGET_SOURCES_FIELD_NUMBER: _ClassVar[int]
    HELD_KEYS_FIELD_NUMBER: _ClassVar[int]
    BEGIN_MOVE_FIELD_NUMBER: _ClassVar[int]
    MOVE_STEP_FIELD_NUMBER: _ClassVar[int]
    CANCEL_MOVE_FIELD_NUMBER: _ClassVar[int]
    REPORT_MOVE_FIELD_NUMBER: _ClassVar[int]
    REMOVE_FIELD_NUMBER: _ClassVar[int]
    FORGET_POSITION_FIELD_NUMBER: _ClassVar[int]
    SKIP_TO_FIELD_NUMBER: _ClassVar[int]
    MODIFY_FIELD_NUMBER: _ClassVar[int]
    SET_POSITION_FIELD_NUMBER: _ClassVar[int]
    QUERY_POSITION_FIELD_NUMBER: _ClassVar[int]
    SET_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    QUERY_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    JOIN_GROUP_FIELD_NUMBER: _ClassVar[int]
    LEAVE_GROUP_FIELD_NUMBER: _ClassVar[int]
    STEP_DOWN_FIELD_NUMBER: _ClassVar[int]
    topic: _topics_pb2.TopicCommand
    subscribe: Subscribe
    adjust: Adjust
    purge: bool
    unpurge: int
    discard_purge: int
    list_purges: bool
    backup: _backup_pb2.BackupStep
    report_restore: int
    forget_restore: int
    inspect: bool
    delete: Delete
    seek: Seek
    store_position: Position
    configure: Configure
    evict: Evict
    recovered: bool
    forwarding: Forwarding
    store_page: StorePage
    forget_sources: Sources
    held_keys: int
    begin_move: Move
    move_step: MoveStep
    cancel_move: bool
    report_move: bool
    remove: Place
    forget_position: bytes
    skip_to: int
    modify: Modify
    set_position: Position
    query_position: bytes
    set_sequence: Position
    query_sequence: bytes
    join_group: Join
    leave_group: int
    step_down: int
    def __init__(self, topic: _Optional[_Union[_topics_pb2.TopicCommand, _Mapping]] = ..., subscribe: _Optional[_Union[Subscribe, _Mapping]] = ..., adjust: _Optional[_Union[Adjust, _Mapping]] = ..., purge: _Optional[bool] = ..., unpurge: _Optional[int] = ..., discard_purge: _Optional[int] = ..., list_purges: _Optional[bool] = ..., backup: _Optional[_Union[_backup_pb2.BackupStep, _Mapping]] = ..., report_restore: _Optional[int] = ..., forget_restore: _Optional[int] = ..., inspect: _Optional[bool] = ..., delete: _Optional[_Union[Delete, _Mapping]] = ..., seek: _Optional[_Union[Seek, _Mapping]] = ..., store_position: _Optional[_Union[Position, _Mapping]] = ..., configure: _Optional[_Union[Configure, _Mapping]] = ..., evict: _Optional[_Union[Evict, _Mapping]] = ..., recovered: _Optional[bool] = ..., forwarding: _Optional[_Union[Forwarding, _Mapping]] = ..., store_page: _Optional[_Union[StorePage, _Mapping]] = ..., forget_sources: _Optional[_Union[Sources, _Mapping]] = ..., held_keys: _Optional[int] = ..., begin_move: _Optional[_Union[Move, _Mapping]] = ..., move_step: _Optional[_Union[MoveStep, _Mapping]] = ..., cancel_move: _Optional[bool] = ..., report_move: _Optional[bool] = ..., remove: _Optional[_Union[Place, _Mapping]] = ..., forget_position: _Optional[bytes] = ..., skip_to: _Optional[int] = ..., modify: _Optional[_Union[Modify, _Mapping]] = ..., set_position: _Optional[_Union[Position, _Mapping]] = ..., query_position: _Optional[bytes] = ..., set_sequence: _Optional[_Union[Position, _Mapping]] = ..., query_sequence: _Optional[bytes] = ..., join_group: _Optional[_Union[Join, _Mapping]] = ..., leave_group: _Optional[int] = ..., step_down: _Optional[int] = ...) -> None: ...

class Subscribe(_message.Message):
    __slots__ = ("consumer", "prefetch", "priority", "exclusive", "once")
    CONSUMER_FIELD_NUMBER: _ClassVar[int]
    PREFETCH_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    EXCLUSIVE_FIELD_NUMBER: _ClassVar[int]
    ONCE_FIELD_NUMBER: _ClassVar[int]
    consumer: int
    prefetch: int
    priority: int
    exclusive: bool
    once: bool
    def __init__(self, consumer: _Optional[int] = ..., prefetch: _Optional[int] = ..., priority: _Optional[int] = ..., exclusive: _Optional[bool] = ..., once: _Optional[bool] = ...) -> None: ...

class Adjust(_message.Message):
    __slots__ = ("consumer", "prefetch", "unwritten_from", "cancel")
    CONSUMER_FIELD_NUMBER: _ClassVar[int]
    PREFETCH_FIELD_NUMBER: _ClassVar[int]
    UNWRITTEN_FROM_FIELD_NUMBER: _ClassVar[int]
    CANCEL_FIELD_NUMBER: _ClassVar[int]
    consumer: int
    prefetch: int
    unwritten_from: int
    cancel: bool
    def __init__(self, consumer: _Optional[int] = ..., prefetch: _Optional[int] = ..., unwritten_from: _Optional[int] = ..., cancel: _Optional[bool] = ...) -> None: ...

class Modify(_message.Message):
    __slots__ = ("consumer", "settlement", "first", "last", "annotations")
    CONSUMER_FIELD_NUMBER: _ClassVar[int]
    SETTLEMENT_FIELD_NUMBER: _ClassVar[int]
    FIRST_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    ANNOTATIONS_FIELD_NUMBER: _ClassVar[int]
    consumer: int
    settlement: Settlement
    first: int
    last: int
    annotations: bytes
    def __init__(self, consumer: _Optional[int] = ..., settlement: _Optional[_Union[Settlement, str]] = ..., first: _Optional[int] = ..., last: _Optional[int] = ..., annotations: _Optional[bytes] = ...) -> None: ...

class Delete(_message.Message):
    __slots__ = ("if_unused", "if_empty", "actor")
    IF_UNUSED_FIELD_NUMBER: _ClassVar[int]
    IF_EMPTY_FIELD_NUMBER: _ClassVar[int]
    ACTOR_FIELD_NUMBER: _ClassVar[int]
    if_unused: bool
    if_empty: bool
    actor: _history_pb2.Actor
    def __init__(self, if_unused: _Optional[bool] = ..., if_empty: _Optional[bool] = ..., actor: _Optional[_Union[_history_pb2.Actor, _Mapping]] = ...) -> None: ...

class Seek(_message.Message):
    __slots__ = ("first", "last", "offset", "last_batch", "name")
    FIRST_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    LAST_BATCH_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    first: bool
    last: bool
    offset: int
    last_batch: bool
    name: bytes
    def __init__(self, first: _Optional[bool] = ..., last: _Optional[bool] = ..., offset: _Optional[int] = ..., last_batch: _Optional[bool] = ..., name: _Optional[bytes] = ...) -> None: ...

class Position(_message.Message):
    __slots__ = ("name", "offset")
    NAME_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    name: bytes
    offset: int
    def __init__(self, name: _Optional[bytes] = ..., offset: _Optional[int] = ...) -> None: ...

class Join(_message.Message):
    __slots__ = ("consumer", "name", "partition")
    CONSUMER_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    consumer: int
    name: bytes
    partition: int
    def __init__(self, consumer: _Optional[int] = ..., name: _Optional[bytes] = ..., partition: _Optional[int] = ...) -> None: ...

class Place(_message.Message):
    __slots__ = ("index", "offset")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    index: int
    offset: int
    def __init__(self, index: _Optional[int] = ..., offset: _Optional[int] = ...) -> None: ...

class Selection(_message.Message):
    __slots__ = ("places", "contains", "died_in", "reason", "states")
    PLACES_FIELD_NUMBER: _ClassVar[int]
    CONTAINS_FIELD_NUMBER: _ClassVar[int]
    DIED_IN_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    STATES_FIELD_NUMBER: _ClassVar[int]
    places: _containers.RepeatedCompositeFieldContainer[Place]
    contains: bytes
    died_in: str
    reason: str
    states: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, places: _Optional[_Iterable[_Union[Place, _Mapping]]] = ..., contains: _Optional[bytes] = ..., died_in: _Optional[str] = ..., reason: _Optional[str] = ..., states: _Optional[_Iterable[int]] = ...) -> None: ...

class Move(_message.Message):
    __slots__ = ("target", "to", "user", "selection", "limit", "id", "place", "searched", "cancelled", "began_ms", "ended_ms", "total", "examined", "under_way", "moved", "stayed", "problem", "scopes")
    TARGET_FIELD_NUMBER: _ClassVar[int]
    TO_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    SELECTION_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    PLACE_FIELD_NUMBER: _ClassVar[int]
    SEARCHED_FIELD_NUMBER: _ClassVar[int]
    CANCELLED_FIELD_NUMBER: _ClassVar[int]
    BEGAN_MS_FIELD_NUMBER: _ClassVar[int]
    ENDED_MS_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    EXAMINED_FIELD_NUMBER: _ClassVar[int]
    UNDER_WAY_FIELD_NUMBER: _ClassVar[int]
    MOVED_FIELD_NUMBER: _ClassVar[int]
    STAYED_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    SCOPES_FIELD_NUMBER: _ClassVar[int]
    target: int
    to: str
    user: str
    selection: Selection
    limit: int
    id: int
    place: Place
    searched: bool
    cancelled: bool
    began_ms: int
    ended_ms: int
    total: int
    examined: int
    under_way: int
    moved: int
    stayed: int
    problem: str
    scopes: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, target: _Optional[int] = ..., to: _Optional[str] = ..., user: _Optional[str] = ..., selection: _Optional[_Union[Selection, _Mapping]] = ..., limit: _Optional[int] = ..., id: _Optional[int] = ..., place: _Optional[_Union[Place, _Mapping]] = ..., searched: _Optional[bool] = ..., cancelled: _Optional[bool] = ..., began_ms: _Optional[int] = ..., ended_ms: _Optional[int] = ..., total: _Optional[int] = ..., examined: _Optional[int] = ..., under_way: _Optional[int] = ..., moved: _Optional[int] = ..., stayed: _Optional[int] = ..., problem: _Optional[str] = ..., scopes: _Optional[_Iterable[str]] = ...) -> None: ...

class MoveStep(_message.Message):
    __slots__ = ("move", "start", "next", "picks", "examined", "stayed", "problem", "is_last")
    MOVE_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    NEXT_FIELD_NUMBER: _ClassVar[int]
    PICKS_FIELD_NUMBER: _ClassVar[int]
    EXAMINED_FIELD_NUMBER: _ClassVar[int]
    STAYED_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    IS_LAST_FIELD_NUMBER: _ClassVar[int]
    move: int
    start: Place
    next: Place
    picks: _containers.RepeatedCompositeFieldContainer[Pick]
    examined: int
    stayed: int
    problem: str
    is_last: bool
    def __init__(self, move: _Optional[int] = ..., start: _Optional[_Union[Place, _Mapping]] = ..., next: _Optional[_Union[Place, _Mapping]] = ..., picks: _Optional[_Iterable[_Union[Pick, _Mapping]]] = ..., examined: _Optional[int] = ..., stayed: _Optional[int] = ..., problem: _Optional[str] = ..., is_last: _Optional[bool] = ...) -> None: ...

class Pick(_message.Message):
    __slots__ = ("index", "offsets")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    OFFSETS_FIELD_NUMBER: _ClassVar[int]
    index: int
    offsets: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, index: _Optional[int] = ..., offsets: _Optional[_Iterable[int]] = ...) -> None: ...

class Configure(_message.Message):
    __slots__ = ("settings", "version")
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    settings: _settings_pb2.Settings
    version: int
    def __init__(self, settings: _Optional[_Union[_settings_pb2.Settings, _Mapping]] = ..., version: _Optional[int] = ...) -> None: ...

class Evict(_message.Message):
    __slots__ = ("node", "session", "for_good")
    NODE_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    FOR_GOOD_FIELD_NUMBER: _ClassVar[int]
    node: str
    session: int
    for_good: bool
    def __init__(self, node: _Optional[str] = ..., session: _Optional[int] = ..., for_good: _Optional[bool] = ...) -> None: ...

class Forwarding(_message.Message):
    __slots__ = ("done", "kept", "dropped", "deferrals", "retried", "problem")
    DONE_FIELD_NUMBER: _ClassVar[int]
    KEPT_FIELD_NUMBER: _ClassVar[int]
    DROPPED_FIELD_NUMBER: _ClassVar[int]
    DEFERRALS_FIELD_NUMBER: _ClassVar[int]
    RETRIED_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    done: _containers.RepeatedScalarFieldContainer[int]
    kept: _containers.RepeatedScalarFieldContainer[int]
    dropped: _containers.RepeatedScalarFieldContainer[int]
    deferrals: _containers.RepeatedCompositeFieldContainer[Deferral]
    retried: Retried
    problem: str
    def __init__(self, done: _Optional[_Iterable[int]] = ..., kept: _Optional[_Iterable[int]] = ..., dropped: _Optional[_Iterable[int]] = ..., deferrals: _Optional[_Iterable[_Union[Deferral, _Mapping]]] = ..., retried: _Optional[_Union[Retried, _Mapping]] = ..., problem: _Optional[str] = ...) -> None: ...

class Deferral(_message.Message):
    __slots__ = ("target", "keys")
    TARGET_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    target: int
    keys: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, target: _Optional[int] = ..., keys: _Optional[_Iterable[int]] = ...) -> None: ...

class Retried(_message.Message):
    __slots__ = ("target", "keys", "fates")
    class Fate(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        DONE: _ClassVar[Retried.Fate]
        DROPPED: _ClassVar[Retried.Fate]
        RETURNED: _ClassVar[Retried.Fate]
    DONE: Retried.Fate
    DROPPED: Retried.Fate
    RETURNED: Retried.Fate
    TARGET_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    FATES_FIELD_NUMBER: _ClassVar[int]
    target: int
    keys: _containers.RepeatedScalarFieldContainer[int]
    fates: _containers.RepeatedScalarFieldContainer[Retried.Fate]
    def __init__(self, target: _Optional[int] = ..., keys: _Optional[_Iterable[int]] = ..., fates: _Optional[_Iterable[_Union[Retried.Fate, str]]] = ...) -> None: ...

class Sources(_message.Message):
    __slots__ = ("ids",)
    IDS_FIELD_NUMBER: _ClassVar[int]
    ids: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, ids: _Optional[_Iterable[int]] = ...) -> None: ...

class StorePage(_message.Message):
    __slots__ = ("id", "data")
    ID_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    id: int
    data: bytes
    def __init__(self, id: _Optional[int] = ..., data: _Optional[bytes] = ...) -> None: ...

class Reply(_message.Message):
    __slots__ = ("resumption", "refusal", "messages", "consumers", "position", "index", "remains", "purges", "move", "held_keys", "key_count")
    class Refusal(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        NONE: _ClassVar[Reply.Refusal]
        GONE: _ClassVar[Reply.Refusal]
        EXCLUSIVE: _ClassVar[Reply.Refusal]
        IN_USE: _ClassVar[Reply.Refusal]
        NOT_EMPTY: _ClassVar[Reply.Refusal]
        TOO_MANY_NAMES: _ClassVar[Reply.Refusal]
        NO_SUCH_PURGE: _ClassVar[Reply.Refusal]
        NO_ROOM: _ClassVar[Reply.Refusal]
        TOO_MANY_BACKUPS: _ClassVar[Reply.Refusal]
        PAUSE_LAPSED: _ClassVar[Reply.Refusal]
        MOVE_UNDER_WAY: _ClassVar[Reply.Refusal]
        NO_SUCH_MESSAGE: _ClassVar[Reply.Refusal]
        MESSAGE_IN_USE: _ClassVar[Reply.Refusal]
        NO_SUCH_NAME: _ClassVar[Reply.Refusal]
    NONE: Reply.Refusal
    GONE: Reply.Refusal
    EXCLUSIVE: Reply.Refusal
    IN_USE: Reply.Refusal
    NOT_EMPTY: Reply.Refusal
    TOO_MANY_NAMES: Reply.Refusal
    NO_SUCH_PURGE: Reply.Refusal
    NO_ROOM: Reply.Refusal
    TOO_MANY_BACKUPS: Reply.Refusal
    PAUSE_LAPSED: Reply.Refusal
    MOVE_UNDER_WAY: Reply.Refusal
    NO_SUCH_MESSAGE: Reply.Refusal
    MESSAGE_IN_USE: Reply.Refusal
    NO_SUCH_NAME: Reply.Refusal
    RESUMPTION_FIELD_NUMBER: _ClassVar[int]
    REFUSAL_FIELD_NUMBER: _ClassVar[int]
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    CONSUMERS_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    REMAINS_FIELD_NUMBER: _ClassVar[int]
    PURGES_FIELD_NUMBER: _ClassVar[int]
    MOVE_FIELD_NUMBER: _ClassVar[int]
    HELD_KEYS_FIELD_NUMBER: _ClassVar[int]
    KEY_COUNT_FIELD_NUMBER: _ClassVar[int]
    resumption: _topics_pb2.Resumption
    refusal: Reply.Refusal
    messages: int
    consumers: int
    position: int
    index: int
    remains: _undo_pb2.Remains
    purges: _containers.RepeatedCompositeFieldContainer[_undo_pb2.Purge]
    move: Move
    held_keys: _containers.RepeatedCompositeFieldContainer[HeldKey]
    key_count: int
    def __init__(self, resumption: _Optional[_Union[_topics_pb2.Resumption, _Mapping]] = ..., refusal: _Optional[_Union[Reply.Refusal, str]] = ..., messages: _Optional[int] = ..., consumers: _Optional[int] = ..., position: _Optional[int] = ..., index: _Optional[int] = ..., remains: _Optional[_Union[_undo_pb2.Remains, _Mapping]] = ..., purges: _Optional[_Iterable[_Union[_undo_pb2.Purge, _Mapping]]] = ..., move: _Optional[_Union[Move, _Mapping]] = ..., held_keys: _Optional[_Iterable[_Union[HeldKey, _Mapping]]] = ..., key_count: _Optional[int] = ...) -> None: ...

class HeldKey(_message.Message):
    __slots__ = ("key", "place", "since_ms", "blocked", "arrived_ms")
    KEY_FIELD_NUMBER: _ClassVar[int]
    PLACE_FIELD_NUMBER: _ClassVar[int]
    SINCE_MS_FIELD_NUMBER: _ClassVar[int]
    BLOCKED_FIELD_NUMBER: _ClassVar[int]
    ARRIVED_MS_FIELD_NUMBER: _ClassVar[int]
    key: bytes
    place: Place
    since_ms: int
    blocked: int
    arrived_ms: int
    def __init__(self, key: _Optional[bytes] = ..., place: _Optional[_Union[Place, _Mapping]] = ..., since_ms: _Optional[int] = ..., blocked: _Optional[int] = ..., arrived_ms: _Optional[int] = ...) -> None: ...

class Outcome(_message.Message):
    __slots__ = ("sequence", "refused", "replies", "evicted")
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    REFUSED_FIELD_NUMBER: _ClassVar[int]
    REPLIES_FIELD_NUMBER: _ClassVar[int]
    EVICTED_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    refused: _containers.RepeatedScalarFieldContainer[int]
    replies: _containers.RepeatedCompositeFieldContainer[Reply]
    evicted: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, sequence: _Optional[int] = ..., refused: _Optional[_Iterable[int]] = ..., replies: _Optional[_Iterable[_Union[Reply, _Mapping]]] = ..., evicted: _Optional[_Iterable[int]] = ...) -> None: ...
