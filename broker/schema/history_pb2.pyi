from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Actor(_message.Message):
    __slots__ = ("user", "protocol", "connection", "client")
    USER_FIELD_NUMBER: _ClassVar[int]
    PROTOCOL_FIELD_NUMBER: _ClassVar[int]
    CONNECTION_FIELD_NUMBER: _ClassVar[int]
    CLIENT_FIELD_NUMBER: _ClassVar[int]
    user: str
    protocol: str
    connection: str
    client: str
    def __init__(self, user: _Optional[str] = ..., protocol: _Optional[str] = ..., connection: _Optional[str] = ..., client: _Optional[str] = ...) -> None: ...

class Event(_message.Message):
    __slots__ = ("id", "time_ms", "kind", "vhost", "name", "actor", "node", "details", "routine", "repeats")
    ID_FIELD_NUMBER: _ClassVar[int]
    TIME_MS_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    VHOST_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    ACTOR_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    DETAILS_FIELD_NUMBER: _ClassVar[int]
    ROUTINE_FIELD_NUMBER: _ClassVar[int]
    REPEATS_FIELD_NUMBER: _ClassVar[int]
    id: int
    time_ms: int
    kind: str
    vhost: str
    name: str
    actor: Actor
    node: str
    details: bytes
    routine: bool
    repeats: int
    def __init__(self, id: _Optional[int] = ..., time_ms: _Optional[int] = ..., kind: _Optional[str] = ..., vhost: _Optional[str] = ..., name: _Optional[str] = ..., actor: _Optional[_Union[Actor, _Mapping]] = ..., node: _Optional[str] = ..., details: _Optional[bytes] = ..., routine: _Optional[bool] = ..., repeats: _Optional[int] = ...) -> None: ...

class Events(_message.Message):
    __slots__ = ("events",)
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    events: _containers.RepeatedCompositeFieldContainer[Event]
    def __init__(self, events: _Optional[_Iterable[_Union[Event, _Mapping]]] = ...) -> None: ...

class BoundedLogState(_message.Message):
    __slots__ = ("partitions", "began_ms")
    class Page(_message.Message):
        __slots__ = ("data", "newest_ms")
        DATA_FIELD_NUMBER: _ClassVar[int]
        NEWEST_MS_FIELD_NUMBER: _ClassVar[int]
        data: bytes
        newest_ms: int
        def __init__(self, data: _Optional[bytes] = ..., newest_ms: _Optional[int] = ...) -> None: ...
    class Partition(_message.Message):
        __slots__ = ("vhost_id", "vhost", "is_apart", "pages", "open", "forgotten_ms")
        VHOST_ID_FIELD_NUMBER: _ClassVar[int]
        VHOST_FIELD_NUMBER: _ClassVar[int]
        IS_APART_FIELD_NUMBER: _ClassVar[int]
        PAGES_FIELD_NUMBER: _ClassVar[int]
        OPEN_FIELD_NUMBER: _ClassVar[int]
        FORGOTTEN_MS_FIELD_NUMBER: _ClassVar[int]
        vhost_id: int
        vhost: str
        is_apart: bool
        pages: _containers.RepeatedCompositeFieldContainer[BoundedLogState.Page]
        open: BoundedLogState.Page
        forgotten_ms: int
        def __init__(self, vhost_id: _Optional[int] = ..., vhost: _Optional[str] = ..., is_apart: _Optional[bool] = ..., pages: _Optional[_Iterable[_Union[BoundedLogState.Page, _Mapping]]] = ..., open: _Optional[_Union[BoundedLogState.Page, _Mapping]] = ..., forgotten_ms: _Optional[int] = ...) -> None: ...
    PARTITIONS_FIELD_NUMBER: _ClassVar[int]
    BEGAN_MS_FIELD_NUMBER: _ClassVar[int]
    partitions: _containers.RepeatedCompositeFieldContainer[BoundedLogState.Partition]
    began_ms: int
    def __init__(self, partitions: _Optional[_Iterable[_Union[BoundedLogState.Partition, _Mapping]]] = ..., began_ms: _Optional[int] = ...) -> None: ...

class AuditState(_message.Message):
    __slots__ = ("log", "last_id", "last_ms", "down")
    LOG_FIELD_NUMBER: _ClassVar[int]
    LAST_ID_FIELD_NUMBER: _ClassVar[int]
    LAST_MS_FIELD_NUMBER: _ClassVar[int]
    DOWN_FIELD_NUMBER: _ClassVar[int]
    log: BoundedLogState
    last_id: int
    last_ms: int
    down: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, log: _Optional[_Union[BoundedLogState, _Mapping]] = ..., last_id: _Optional[int] = ..., last_ms: _Optional[int] = ..., down: _Optional[_Iterable[str]] = ...) -> None: ...

class Fate(_message.Message):
    __slots__ = ("kind", "time_ms", "vhost_id", "vhost", "queue", "to", "ids", "routes", "unread", "queue_id", "entry", "node", "in_exchange")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        UNROUTABLE: _ClassVar[Fate.Kind]
        REJECTED: _ClassVar[Fate.Kind]
        EXPIRED: _ClassVar[Fate.Kind]
        MAXLEN: _ClassVar[Fate.Kind]
        DELIVERY_LIMIT: _ClassVar[Fate.Kind]
        MOVED: _ClassVar[Fate.Kind]
        DUPLICATE: _ClassVar[Fate.Kind]
        REFUSED: _ClassVar[Fate.Kind]
        PURGED: _ClassVar[Fate.Kind]
        REMOVED: _ClassVar[Fate.Kind]
        DELETED: _ClassVar[Fate.Kind]
        DROPPED: _ClassVar[Fate.Kind]
        UNDONE: _ClassVar[Fate.Kind]
    UNROUTABLE: Fate.Kind
    REJECTED: Fate.Kind
    EXPIRED: Fate.Kind
    MAXLEN: Fate.Kind
    DELIVERY_LIMIT: Fate.Kind
    MOVED: Fate.Kind
    DUPLICATE: Fate.Kind
    REFUSED: Fate.Kind
    PURGED: Fate.Kind
    REMOVED: Fate.Kind
    DELETED: Fate.Kind
    DROPPED: Fate.Kind
    UNDONE: Fate.Kind
    KIND_FIELD_NUMBER: _ClassVar[int]
    TIME_MS_FIELD_NUMBER: _ClassVar[int]
    VHOST_ID_FIELD_NUMBER: _ClassVar[int]
    VHOST_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    TO_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    ROUTES_FIELD_NUMBER: _ClassVar[int]
    UNREAD_FIELD_NUMBER: _ClassVar[int]
    QUEUE_ID_FIELD_NUMBER: _ClassVar[int]
    ENTRY_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    IN_EXCHANGE_FIELD_NUMBER: _ClassVar[int]
    kind: Fate.Kind
    time_ms: int
    vhost_id: int
    vhost: str
    queue: str
    to: str
    ids: _containers.RepeatedScalarFieldContainer[bytes]
    routes: _containers.RepeatedScalarFieldContainer[bytes]
    unread: int
    queue_id: int
    entry: int
    node: str
    in_exchange: bool
    def __init__(self, kind: _Optional[_Union[Fate.Kind, str]] = ..., time_ms: _Optional[int] = ..., vhost_id: _Optional[int] = ..., vhost: _Optional[str] = ..., queue: _Optional[str] = ..., to: _Optional[str] = ..., ids: _Optional[_Iterable[bytes]] = ..., routes: _Optional[_Iterable[bytes]] = ..., unread: _Optional[int] = ..., queue_id: _Optional[int] = ..., entry: _Optional[int] = ..., node: _Optional[str] = ..., in_exchange: _Optional[bool] = ...) -> None: ...

class Fates(_message.Message):
    __slots__ = ("fates",)
    FATES_FIELD_NUMBER: _ClassVar[int]
    fates: _containers.RepeatedCompositeFieldContainer[Fate]
    def __init__(self, fates: _Optional[_Iterable[_Union[Fate, _Mapping]]] = ...) -> None: ...
