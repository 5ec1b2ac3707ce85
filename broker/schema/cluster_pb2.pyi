from leveret.broker.schema import queue_pb2 as _queue_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class PeerMessage(_message.Message):
    __slots__ = ("kind", "session", "sequence", "outcomes", "unflushed", "got", "term", "consumer", "generation", "position", "index", "size", "runs", "filter_values", "match_unfiltered", "wants_chunks", "role", "topic", "nodes")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        PROPOSE: _ClassVar[PeerMessage.Kind]
        LOCATE: _ClassVar[PeerMessage.Kind]
        FEED: _ClassVar[PeerMessage.Kind]
        CREDIT: _ClassVar[PeerMessage.Kind]
        UNFEED: _ClassVar[PeerMessage.Kind]
        LEADING: _ClassVar[PeerMessage.Kind]
        NOT_LEADING: _ClassVar[PeerMessage.Kind]
        ANSWER: _ClassVar[PeerMessage.Kind]
        FLUSHED: _ClassVar[PeerMessage.Kind]
        DELIVER: _ClassVar[PeerMessage.Kind]
        CANCELLED: _ClassVar[PeerMessage.Kind]
        ROLE: _ClassVar[PeerMessage.Kind]
        APPLIED: _ClassVar[PeerMessage.Kind]
        LEASES_LAPSED: _ClassVar[PeerMessage.Kind]
        CALL: _ClassVar[PeerMessage.Kind]
        RESPONSE: _ClassVar[PeerMessage.Kind]
    PROPOSE: PeerMessage.Kind
    LOCATE: PeerMessage.Kind
    FEED: PeerMessage.Kind
    CREDIT: PeerMessage.Kind
    UNFEED: PeerMessage.Kind
    LEADING: PeerMessage.Kind
    NOT_LEADING: PeerMessage.Kind
    ANSWER: PeerMessage.Kind
    FLUSHED: PeerMessage.Kind
    DELIVER: PeerMessage.Kind
    CANCELLED: PeerMessage.Kind
    ROLE: PeerMessage.Kind
    APPLIED: PeerMessage.Kind
    LEASES_LAPSED: PeerMessage.Kind
    CALL: PeerMessage.Kind
    RESPONSE: PeerMessage.Kind
    class Role(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        NO_ROLE: _ClassVar[PeerMessage.Role]
        WAITING: _ClassVar[PeerMessage.Role]
        ACTIVE: _ClassVar[PeerMessage.Role]
        STEPPING_DOWN: _ClassVar[PeerMessage.Role]
    NO_ROLE: PeerMessage.Role
    WAITING: PeerMessage.Role
    ACTIVE: PeerMessage.Role
    STEPPING_DOWN: PeerMessage.Role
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
    WANTS_CHUNKS_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    TOPIC_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    kind: PeerMessage.Kind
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
    wants_chunks: bool
    role: PeerMessage.Role
    topic: str
    nodes: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, kind: _Optional[_Union[PeerMessage.Kind, str]] = ..., session: _Optional[int] = ..., sequence: _Optional[int] = ..., outcomes: _Optional[_Iterable[_Union[_queue_pb2.Outcome, _Mapping]]] = ..., unflushed: _Optional[bool] = ..., got: _Optional[_Iterable[int]] = ..., term: _Optional[int] = ..., consumer: _Optional[int] = ..., generation: _Optional[int] = ..., position: _Optional[int] = ..., index: _Optional[int] = ..., size: _Optional[int] = ..., runs: _Optional[_Iterable[int]] = ..., filter_values: _Optional[_Iterable[bytes]] = ..., match_unfiltered: _Optional[bool] = ..., wants_chunks: _Optional[bool] = ..., role: _Optional[_Union[PeerMessage.Role, str]] = ..., topic: _Optional[str] = ..., nodes: _Optional[_Iterable[str]] = ...) -> None: ...
