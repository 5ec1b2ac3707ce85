from leveret.broker.schema import topics_pb2 as _topics_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class BackupStep(_message.Message):
    __slots__ = ("backup", "kind", "lease_ms")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        PAUSE: _ClassVar[BackupStep.Kind]
        HOLD: _ClassVar[BackupStep.Kind]
        RENEW: _ClassVar[BackupStep.Kind]
        RELEASE: _ClassVar[BackupStep.Kind]
    PAUSE: BackupStep.Kind
    HOLD: BackupStep.Kind
    RENEW: BackupStep.Kind
    RELEASE: BackupStep.Kind
    BACKUP_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    LEASE_MS_FIELD_NUMBER: _ClassVar[int]
    backup: int
    kind: BackupStep.Kind
    lease_ms: int
    def __init__(self, backup: _Optional[int] = ..., kind: _Optional[_Union[BackupStep.Kind, str]] = ..., lease_ms: _Optional[int] = ...) -> None: ...

class HoldState(_message.Message):
    __slots__ = ("backup", "paused_until_ms", "held_until_ms", "state", "firsts", "lasts", "pinned_bytes")
    BACKUP_FIELD_NUMBER: _ClassVar[int]
    PAUSED_UNTIL_MS_FIELD_NUMBER: _ClassVar[int]
    HELD_UNTIL_MS_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    FIRSTS_FIELD_NUMBER: _ClassVar[int]
    LASTS_FIELD_NUMBER: _ClassVar[int]
    PINNED_BYTES_FIELD_NUMBER: _ClassVar[int]
    backup: int
    paused_until_ms: int
    held_until_ms: int
    state: bytes
    firsts: _containers.RepeatedScalarFieldContainer[int]
    lasts: _containers.RepeatedScalarFieldContainer[int]
    pinned_bytes: int
    def __init__(self, backup: _Optional[int] = ..., paused_until_ms: _Optional[int] = ..., held_until_ms: _Optional[int] = ..., state: _Optional[bytes] = ..., firsts: _Optional[_Iterable[int]] = ..., lasts: _Optional[_Iterable[int]] = ..., pinned_bytes: _Optional[int] = ...) -> None: ...

class RestoreProgress(_message.Message):
    __slots__ = ("backup", "sections")
    BACKUP_FIELD_NUMBER: _ClassVar[int]
    SECTIONS_FIELD_NUMBER: _ClassVar[int]
    backup: int
    sections: int
    def __init__(self, backup: _Optional[int] = ..., sections: _Optional[int] = ...) -> None: ...

class Restored(_message.Message):
    __slots__ = ("backup", "section", "time_ms", "queue", "stream", "topics")
    BACKUP_FIELD_NUMBER: _ClassVar[int]
    SECTION_FIELD_NUMBER: _ClassVar[int]
    TIME_MS_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    STREAM_FIELD_NUMBER: _ClassVar[int]
    TOPICS_FIELD_NUMBER: _ClassVar[int]
    backup: int
    section: int
    time_ms: int
    queue: RestoredQueue
    stream: RestoredStream
    topics: RestoredTopics
    def __init__(self, backup: _Optional[int] = ..., section: _Optional[int] = ..., time_ms: _Optional[int] = ..., queue: _Optional[_Union[RestoredQueue, _Mapping]] = ..., stream: _Optional[_Union[RestoredStream, _Mapping]] = ..., topics: _Optional[_Union[RestoredTopics, _Mapping]] = ...) -> None: ...

class RestoredQueue(_message.Message):
    __slots__ = ("groups",)
    class Group(_message.Message):
        __slots__ = ("offsets", "acquired", "failed", "due_ms", "reason")
        OFFSETS_FIELD_NUMBER: _ClassVar[int]
        ACQUIRED_FIELD_NUMBER: _ClassVar[int]
        FAILED_FIELD_NUMBER: _ClassVar[int]
        DUE_MS_FIELD_NUMBER: _ClassVar[int]
        REASON_FIELD_NUMBER: _ClassVar[int]
        offsets: _containers.RepeatedScalarFieldContainer[int]
        acquired: int
        failed: int
        due_ms: int
        reason: int
        def __init__(self, offsets: _Optional[_Iterable[int]] = ..., acquired: _Optional[int] = ..., failed: _Optional[int] = ..., due_ms: _Optional[int] = ..., reason: _Optional[int] = ...) -> None: ...
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    groups: _containers.RepeatedCompositeFieldContainer[RestoredQueue.Group]
    def __init__(self, groups: _Optional[_Iterable[_Union[RestoredQueue.Group, _Mapping]]] = ...) -> None: ...

class RestoredStream(_message.Message):
    __slots__ = ("offset", "omitted", "positions", "sequences")
    class Named(_message.Message):
        __slots__ = ("name", "value")
        NAME_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        name: bytes
        value: int
        def __init__(self, name: _Optional[bytes] = ..., value: _Optional[int] = ...) -> None: ...
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    OMITTED_FIELD_NUMBER: _ClassVar[int]
    POSITIONS_FIELD_NUMBER: _ClassVar[int]
    SEQUENCES_FIELD_NUMBER: _ClassVar[int]
    offset: int
    omitted: _containers.RepeatedScalarFieldContainer[int]
    positions: _containers.RepeatedCompositeFieldContainer[RestoredStream.Named]
    sequences: _containers.RepeatedCompositeFieldContainer[RestoredStream.Named]
    def __init__(self, offset: _Optional[int] = ..., omitted: _Optional[_Iterable[int]] = ..., positions: _Optional[_Iterable[_Union[RestoredStream.Named, _Mapping]]] = ..., sequences: _Optional[_Iterable[_Union[RestoredStream.Named, _Mapping]]] = ...) -> None: ...

class RestoredTopics(_message.Message):
    __slots__ = ("retained_qos", "sessions")
    class Session(_message.Message):
        __slots__ = ("client_id", "user", "expiry_seconds", "filters", "unreleased", "flags")
        CLIENT_ID_FIELD_NUMBER: _ClassVar[int]
        USER_FIELD_NUMBER: _ClassVar[int]
        EXPIRY_SECONDS_FIELD_NUMBER: _ClassVar[int]
        FILTERS_FIELD_NUMBER: _ClassVar[int]
        UNRELEASED_FIELD_NUMBER: _ClassVar[int]
        FLAGS_FIELD_NUMBER: _ClassVar[int]
        client_id: bytes
        user: str
        expiry_seconds: int
        filters: _containers.RepeatedCompositeFieldContainer[_topics_pb2.TopicFilter]
        unreleased: _containers.RepeatedScalarFieldContainer[int]
        flags: bytes
        def __init__(self, client_id: _Optional[bytes] = ..., user: _Optional[str] = ..., expiry_seconds: _Optional[int] = ..., filters: _Optional[_Iterable[_Union[_topics_pb2.TopicFilter, _Mapping]]] = ..., unreleased: _Optional[_Iterable[int]] = ..., flags: _Optional[bytes] = ...) -> None: ...
    RETAINED_QOS_FIELD_NUMBER: _ClassVar[int]
    SESSIONS_FIELD_NUMBER: _ClassVar[int]
    retained_qos: bytes
    sessions: _containers.RepeatedCompositeFieldContainer[RestoredTopics.Session]
    def __init__(self, retained_qos: _Optional[bytes] = ..., sessions: _Optional[_Iterable[_Union[RestoredTopics.Session, _Mapping]]] = ...) -> None: ...
