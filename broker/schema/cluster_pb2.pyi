from broker.schema import queue_pb2 as _queue_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Note(_message.Message):
    __slots__ = ("kind", "session", "sequence", "outcomes", "unflushed", "got", "term", "consumer", "generation", "position", "index", "size", "runs", "filter_values", "match_unfiltered", "topic")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        PROPOSE: _ClassVar[Note.Kind]
        LOCATE: _ClassVar[Note.Kind]
        FEED: _ClassVar[Note.Kind]
        CREDIT: _ClassVar[Note.Kind]
        UNFEED: _ClassVar[Note.Kind]
        LEADING: _ClassVar[Note.Kind]
        NOT_LEADING: _ClassVar[Note.Kind]
        ANSWER: _ClassVar[Note.Kind]
        FLUSHED: _ClassVar[Note.Kind]
        DELIVER: _ClassVar[Note.Kind]
        CANCELLED: _ClassVar[Note.Kind]
        APPLIED: _ClassVar[Note.Kind]
        CALL: _ClassVar[Note.Kind]
        RESPONSE: _ClassVar[Note.Kind]
    PROPOSE: Note.Kind
    LOCATE: Note.Kind
    FEED: Note.Kind
    CREDIT: Note.Kind
    UNFEED: Note.Kind
    LEADING: Note.Kind
    NOT_LEADING: Note.Kind
    ANSWER: Note.Kind
    FLUSHED: Note.Kind
    DELIVER: Note.Kind
    CANCELLED: Note.Kind
    APPLIED: Note.Kind
    CALL: Note.Kind
    RESPONSE: Note.Kind
    KIND_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    OUTCOMES_FIELD_NUMBER: _ClassVar[int]
    UNFLUSHED_FIELD_NUMBER: _ClassVar[int]
    GOT_FIELD_NUMBER: _ClassVar[int]
    TERM_FIELD_NUMBER: _ClassVar[int]
    CONSUMER_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    RUNS_FIELD_NUMBER: _ClassVar[int]
    FILTER_VALUES_FIELD_NUMBER: _ClassVar[int]
    MATCH_UNFILTERED_FIELD_NUMBER: _ClassVar[int]
    TOPIC_FIELD_NUMBER: _ClassVar[int]
    kind: Note.Kind
    session: int
    sequence: int
    outcomes: _containers.RepeatedCompositeFieldContainer[_queue_pb2.Outcome]
    unflushed: bool
    got: _containers.RepeatedScalarFieldContainer[int]
    term: int
    consumer: int
    generation: int
    position: int
    index: int
    size: int
    runs: _containers.RepeatedScalarFieldContainer[int]
    filter_values: _containers.RepeatedScalarFieldContainer[bytes]
    match_unfiltered: bool
    topic: str
    def __init__(self, kind: _Optional[_Union[Note.Kind, str]] = ..., session: _Optional[int] = ..., sequence: _Optional[int] = ..., outcomes: _Optional[_Iterable[_Union[_queue_pb2.Outcome, _Mapping]]] = ..., unflushed: _Optional[bool] = ..., got: _Optional[_Iterable[int]] = ..., term: _Optional[int] = ..., consumer: _Optional[int] = ..., generation: _Optional[int] = ..., position: _Optional[int] = ..., index: _Optional[int] = ..., size: _Optional[int] = ..., runs: _Optional[_Iterable[int]] = ..., filter_values: _Optional[_Iterable[bytes]] = ..., match_unfiltered: _Optional[bool] = ..., topic: _Optional[str] = ...) -> None: ...
