from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class TopicCommand(_message.Message):
    __slots__ = ("connection", "attach", "detach", "subscribe", "unsubscribe", "handshakes", "end_session", "wills_sent", "relocate")
    CONNECTION_FIELD_NUMBER: _ClassVar[int]
    ATTACH_FIELD_NUMBER: _ClassVar[int]
    DETACH_FIELD_NUMBER: _ClassVar[int]
    SUBSCRIBE_FIELD_NUMBER: _ClassVar[int]
    UNSUBSCRIBE_FIELD_NUMBER: _ClassVar[int]
    HANDSHAKES_FIELD_NUMBER: _ClassVar[int]
    END_SESSION_FIELD_NUMBER: _ClassVar[int]
    WILLS_SENT_FIELD_NUMBER: _ClassVar[int]
    RELOCATE_FIELD_NUMBER: _ClassVar[int]
    connection: int
    attach: Attach
    detach: Detach
    subscribe: TopicFilters
    unsubscribe: TopicFilters
    handshakes: Handshakes
    end_session: bytes
    wills_sent: Blocks
    relocate: Blocks
    def __init__(self, connection: _Optional[int] = ..., attach: _Optional[_Union[Attach, _Mapping]] = ..., detach: _Optional[_Union[Detach, _Mapping]] = ..., subscribe: _Optional[_Union[TopicFilters, _Mapping]] = ..., unsubscribe: _Optional[_Union[TopicFilters, _Mapping]] = ..., handshakes: _Optional[_Union[Handshakes, _Mapping]] = ..., end_session: _Optional[bytes] = ..., wills_sent: _Optional[_Union[Blocks, _Mapping]] = ..., relocate: _Optional[_Union[Blocks, _Mapping]] = ...) -> None: ...

class Attach(_message.Message):
    __slots__ = ("client_id", "user", "may_take_others", "clean", "expiry_seconds", "will")
    CLIENT_ID_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    MAY_TAKE_OTHERS_FIELD_NUMBER: _ClassVar[int]
    CLEAN_FIELD_NUMBER: _ClassVar[int]
    EXPIRY_SECONDS_FIELD_NUMBER: _ClassVar[int]
    WILL_FIELD_NUMBER: _ClassVar[int]
    client_id: bytes
    user: str
    may_take_others: bool
    clean: bool
    expiry_seconds: int
    will: Will
    def __init__(self, client_id: _Optional[bytes] = ..., user: _Optional[str] = ..., may_take_others: _Optional[bool] = ..., clean: _Optional[bool] = ..., expiry_seconds: _Optional[int] = ..., will: _Optional[_Union[Will, _Mapping]] = ...) -> None: ...

class Will(_message.Message):
    __slots__ = ("envelope", "body", "delay_seconds", "ttl_ms")
    ENVELOPE_FIELD_NUMBER: _ClassVar[int]
    BODY_FIELD_NUMBER: _ClassVar[int]
    DELAY_SECONDS_FIELD_NUMBER: _ClassVar[int]
    TTL_MS_FIELD_NUMBER: _ClassVar[int]
    envelope: bytes
    body: bytes
    delay_seconds: int
    ttl_ms: int
    def __init__(self, envelope: _Optional[bytes] = ..., body: _Optional[bytes] = ..., delay_seconds: _Optional[int] = ..., ttl_ms: _Optional[int] = ...) -> None: ...

class Detach(_message.Message):
    __slots__ = ("keeps_will", "expiry_seconds", "sent")
    KEEPS_WILL_FIELD_NUMBER: _ClassVar[int]
    EXPIRY_SECONDS_FIELD_NUMBER: _ClassVar[int]
    SENT_FIELD_NUMBER: _ClassVar[int]
    keeps_will: bool
    expiry_seconds: int
    sent: int
    def __init__(self, keeps_will: _Optional[bool] = ..., expiry_seconds: _Optional[int] = ..., sent: _Optional[int] = ...) -> None: ...

class TopicFilter(_message.Message):
    __slots__ = ("filter", "options", "identifier")
    FILTER_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    IDENTIFIER_FIELD_NUMBER: _ClassVar[int]
    filter: bytes
    options: int
    identifier: int
    def __init__(self, filter: _Optional[bytes] = ..., options: _Optional[int] = ..., identifier: _Optional[int] = ...) -> None: ...

class TopicFilters(_message.Message):
    __slots__ = ("filters",)
    FILTERS_FIELD_NUMBER: _ClassVar[int]
    filters: _containers.RepeatedCompositeFieldContainer[TopicFilter]
    def __init__(self, filters: _Optional[_Iterable[_Union[TopicFilter, _Mapping]]] = ...) -> None: ...

class Handshakes(_message.Message):
    __slots__ = ("received", "released")
    RECEIVED_FIELD_NUMBER: _ClassVar[int]
    RELEASED_FIELD_NUMBER: _ClassVar[int]
    received: _containers.RepeatedScalarFieldContainer[int]
    released: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, received: _Optional[_Iterable[int]] = ..., released: _Optional[_Iterable[int]] = ...) -> None: ...

class Blocks(_message.Message):
    __slots__ = ("ids", "lengths")
    IDS_FIELD_NUMBER: _ClassVar[int]
    LENGTHS_FIELD_NUMBER: _ClassVar[int]
    ids: _containers.RepeatedScalarFieldContainer[int]
    lengths: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, ids: _Optional[_Iterable[int]] = ..., lengths: _Optional[_Iterable[int]] = ...) -> None: ...

class Resumption(_message.Message):
    __slots__ = ("filters", "floor", "sent", "settled", "received", "next")
    FILTERS_FIELD_NUMBER: _ClassVar[int]
    FLOOR_FIELD_NUMBER: _ClassVar[int]
    SENT_FIELD_NUMBER: _ClassVar[int]
    SETTLED_FIELD_NUMBER: _ClassVar[int]
    RECEIVED_FIELD_NUMBER: _ClassVar[int]
    NEXT_FIELD_NUMBER: _ClassVar[int]
    filters: _containers.RepeatedCompositeFieldContainer[TopicFilter]
    floor: int
    sent: int
    settled: _containers.RepeatedScalarFieldContainer[int]
    received: _containers.RepeatedScalarFieldContainer[int]
    next: int
    def __init__(self, filters: _Optional[_Iterable[_Union[TopicFilter, _Mapping]]] = ..., floor: _Optional[int] = ..., sent: _Optional[int] = ..., settled: _Optional[_Iterable[int]] = ..., received: _Optional[_Iterable[int]] = ..., next: _Optional[int] = ...) -> None: ...

class TopicSessionState(_message.Message):
    __slots__ = ("client_id", "user", "node", "connection", "expiry_seconds", "expires_ms", "resumption", "runs", "unreleased", "has_shared", "will_block", "will_delay_seconds", "will_ttl_ms", "will_due_ms")
    CLIENT_ID_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    CONNECTION_FIELD_NUMBER: _ClassVar[int]
    EXPIRY_SECONDS_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_MS_FIELD_NUMBER: _ClassVar[int]
    RESUMPTION_FIELD_NUMBER: _ClassVar[int]
    RUNS_FIELD_NUMBER: _ClassVar[int]
    UNRELEASED_FIELD_NUMBER: _ClassVar[int]
    HAS_SHARED_FIELD_NUMBER: _ClassVar[int]
    WILL_BLOCK_FIELD_NUMBER: _ClassVar[int]
    WILL_DELAY_SECONDS_FIELD_NUMBER: _ClassVar[int]
    WILL_TTL_MS_FIELD_NUMBER: _ClassVar[int]
    WILL_DUE_MS_FIELD_NUMBER: _ClassVar[int]
    client_id: bytes
    user: str
    node: str
    connection: int
    expiry_seconds: int
    expires_ms: int
    resumption: Resumption
    runs: bytes
    unreleased: _containers.RepeatedScalarFieldContainer[int]
    has_shared: bool
    will_block: int
    will_delay_seconds: int
    will_ttl_ms: int
    will_due_ms: int
    def __init__(self, client_id: _Optional[bytes] = ..., user: _Optional[str] = ..., node: _Optional[str] = ..., connection: _Optional[int] = ..., expiry_seconds: _Optional[int] = ..., expires_ms: _Optional[int] = ..., resumption: _Optional[_Union[Resumption, _Mapping]] = ..., runs: _Optional[bytes] = ..., unreleased: _Optional[_Iterable[int]] = ..., has_shared: _Optional[bool] = ..., will_block: _Optional[int] = ..., will_delay_seconds: _Optional[int] = ..., will_ttl_ms: _Optional[int] = ..., will_due_ms: _Optional[int] = ...) -> None: ...

class BlocksState(_message.Message):
    __slots__ = ("last_id", "ids", "records", "references", "indexes", "live_bytes", "stored_bytes")
    LAST_ID_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    REFERENCES_FIELD_NUMBER: _ClassVar[int]
    INDEXES_FIELD_NUMBER: _ClassVar[int]
    LIVE_BYTES_FIELD_NUMBER: _ClassVar[int]
    STORED_BYTES_FIELD_NUMBER: _ClassVar[int]
    last_id: int
    ids: _containers.RepeatedScalarFieldContainer[int]
    records: bytes
    references: _containers.RepeatedScalarFieldContainer[int]
    indexes: _containers.RepeatedScalarFieldContainer[int]
    live_bytes: _containers.RepeatedScalarFieldContainer[int]
    stored_bytes: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, last_id: _Optional[int] = ..., ids: _Optional[_Iterable[int]] = ..., records: _Optional[bytes] = ..., references: _Optional[_Iterable[int]] = ..., indexes: _Optional[_Iterable[int]] = ..., live_bytes: _Optional[_Iterable[int]] = ..., stored_bytes: _Optional[_Iterable[int]] = ...) -> None: ...

class SharedGroupState(_message.Message):
    __slots__ = ("filter", "id", "turn")
    FILTER_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    TURN_FIELD_NUMBER: _ClassVar[int]
    filter: bytes
    id: int
    turn: int
    def __init__(self, filter: _Optional[bytes] = ..., id: _Optional[int] = ..., turn: _Optional[int] = ...) -> None: ...

class ScanState(_message.Message):
    __slots__ = ("client_id", "filter", "cursor")
    CLIENT_ID_FIELD_NUMBER: _ClassVar[int]
    FILTER_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    client_id: bytes
    filter: bytes
    cursor: bytes
    def __init__(self, client_id: _Optional[bytes] = ..., filter: _Optional[bytes] = ..., cursor: _Optional[bytes] = ...) -> None: ...

class TopicsState(_message.Message):
    __slots__ = ("sessions", "blocks", "groups", "last_group", "retained_keys", "retained_values", "sweep_ms", "scans", "due_wills")
    SESSIONS_FIELD_NUMBER: _ClassVar[int]
    BLOCKS_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    LAST_GROUP_FIELD_NUMBER: _ClassVar[int]
    RETAINED_KEYS_FIELD_NUMBER: _ClassVar[int]
    RETAINED_VALUES_FIELD_NUMBER: _ClassVar[int]
    SWEEP_MS_FIELD_NUMBER: _ClassVar[int]
    SCANS_FIELD_NUMBER: _ClassVar[int]
    DUE_WILLS_FIELD_NUMBER: _ClassVar[int]
    sessions: _containers.RepeatedScalarFieldContainer[bytes]
    blocks: BlocksState
    groups: _containers.RepeatedCompositeFieldContainer[SharedGroupState]
    last_group: int
    retained_keys: _containers.RepeatedScalarFieldContainer[bytes]
    retained_values: _containers.RepeatedScalarFieldContainer[int]
    sweep_ms: int
    scans: _containers.RepeatedCompositeFieldContainer[ScanState]
    due_wills: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, sessions: _Optional[_Iterable[bytes]] = ..., blocks: _Optional[_Union[BlocksState, _Mapping]] = ..., groups: _Optional[_Iterable[_Union[SharedGroupState, _Mapping]]] = ..., last_group: _Optional[int] = ..., retained_keys: _Optional[_Iterable[bytes]] = ..., retained_values: _Optional[_Iterable[int]] = ..., sweep_ms: _Optional[int] = ..., scans: _Optional[_Iterable[_Union[ScanState, _Mapping]]] = ..., due_wills: _Optional[_Iterable[int]] = ...) -> None: ...
