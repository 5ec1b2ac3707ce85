from leveret.broker.schema import queue_pb2 as _queue_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Browse(_message.Message):
    __slots__ = ("queue", "place", "time_ms", "age_ms", "count", "body_bytes", "states", "selection")
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    PLACE_FIELD_NUMBER: _ClassVar[int]
    TIME_MS_FIELD_NUMBER: _ClassVar[int]
    AGE_MS_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    BODY_BYTES_FIELD_NUMBER: _ClassVar[int]
    STATES_FIELD_NUMBER: _ClassVar[int]
    SELECTION_FIELD_NUMBER: _ClassVar[int]
    queue: int
    place: _queue_pb2.Place
    time_ms: int
    age_ms: int
    count: int
    body_bytes: int
    states: _containers.RepeatedScalarFieldContainer[Listed.State]
    selection: _queue_pb2.Selection
    def __init__(self, queue: _Optional[int] = ..., place: _Optional[_Union[_queue_pb2.Place, _Mapping]] = ..., time_ms: _Optional[int] = ..., age_ms: _Optional[int] = ..., count: _Optional[int] = ..., body_bytes: _Optional[int] = ..., states: _Optional[_Iterable[_Union[Listed.State, str]]] = ..., selection: _Optional[_Union[_queue_pb2.Selection, _Mapping]] = ...) -> None: ...

class Page(_message.Message):
    __slots__ = ("messages", "next", "is_last", "examined")
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    NEXT_FIELD_NUMBER: _ClassVar[int]
    IS_LAST_FIELD_NUMBER: _ClassVar[int]
    EXAMINED_FIELD_NUMBER: _ClassVar[int]
    messages: _containers.RepeatedCompositeFieldContainer[Listed]
    next: _queue_pb2.Place
    is_last: bool
    examined: int
    def __init__(self, messages: _Optional[_Iterable[_Union[Listed, _Mapping]]] = ..., next: _Optional[_Union[_queue_pb2.Place, _Mapping]] = ..., is_last: _Optional[bool] = ..., examined: _Optional[int] = ...) -> None: ...

class Listed(_message.Message):
    __slots__ = ("place", "state", "arrived_ms", "due_ms", "acquired", "failed", "body_bytes")
    class State(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        READY: _ClassVar[Listed.State]
        UNACKED: _ClassVar[Listed.State]
        RETRYING: _ClassVar[Listed.State]
        DELAYED: _ClassVar[Listed.State]
        DEAD_LETTERING: _ClassVar[Listed.State]
        MOVING: _ClassVar[Listed.State]
    READY: Listed.State
    UNACKED: Listed.State
    RETRYING: Listed.State
    DELAYED: Listed.State
    DEAD_LETTERING: Listed.State
    MOVING: Listed.State
    PLACE_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    ARRIVED_MS_FIELD_NUMBER: _ClassVar[int]
    DUE_MS_FIELD_NUMBER: _ClassVar[int]
    ACQUIRED_FIELD_NUMBER: _ClassVar[int]
    FAILED_FIELD_NUMBER: _ClassVar[int]
    BODY_BYTES_FIELD_NUMBER: _ClassVar[int]
    place: _queue_pb2.Place
    state: Listed.State
    arrived_ms: int
    due_ms: int
    acquired: int
    failed: int
    body_bytes: int
    def __init__(self, place: _Optional[_Union[_queue_pb2.Place, _Mapping]] = ..., state: _Optional[_Union[Listed.State, str]] = ..., arrived_ms: _Optional[int] = ..., due_ms: _Optional[int] = ..., acquired: _Optional[int] = ..., failed: _Optional[int] = ..., body_bytes: _Optional[int] = ...) -> None: ...
