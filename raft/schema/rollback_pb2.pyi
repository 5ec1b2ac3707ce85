from leveret.raft.schema import raft_pb2 as _raft_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Timeline(_message.Message):
    __slots__ = ("directory_id", "node", "length", "tokens", "steps")
    DIRECTORY_ID_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    directory_id: int
    node: str
    length: int
    tokens: _containers.RepeatedScalarFieldContainer[int]
    steps: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, directory_id: _Optional[int] = ..., node: _Optional[str] = ..., length: _Optional[int] = ..., tokens: _Optional[_Iterable[int]] = ..., steps: _Optional[_Iterable[int]] = ...) -> None: ...

class Timelines(_message.Message):
    __slots__ = ("timelines",)
    TIMELINES_FIELD_NUMBER: _ClassVar[int]
    timelines: _containers.RepeatedCompositeFieldContainer[Timeline]
    def __init__(self, timelines: _Optional[_Iterable[_Union[Timeline, _Mapping]]] = ...) -> None: ...

class Roster(_message.Message):
    __slots__ = ("members", "last_term", "last_index")
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    LAST_TERM_FIELD_NUMBER: _ClassVar[int]
    LAST_INDEX_FIELD_NUMBER: _ClassVar[int]
    members: _raft_pb2.Membership
    last_term: int
    last_index: int
    def __init__(self, members: _Optional[_Union[_raft_pb2.Membership, _Mapping]] = ..., last_term: _Optional[int] = ..., last_index: _Optional[int] = ...) -> None: ...

class Floors(_message.Message):
    __slots__ = ("numbers",)
    NUMBERS_FIELD_NUMBER: _ClassVar[int]
    numbers: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, numbers: _Optional[_Iterable[int]] = ...) -> None: ...

class Standing(_message.Message):
    __slots__ = ("fingerprint", "doubt", "is_trusted", "divergence", "outlived", "is_replaced", "abstains")
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    DOUBT_FIELD_NUMBER: _ClassVar[int]
    IS_TRUSTED_FIELD_NUMBER: _ClassVar[int]
    DIVERGENCE_FIELD_NUMBER: _ClassVar[int]
    OUTLIVED_FIELD_NUMBER: _ClassVar[int]
    IS_REPLACED_FIELD_NUMBER: _ClassVar[int]
    ABSTAINS_FIELD_NUMBER: _ClassVar[int]
    fingerprint: bytes
    doubt: str
    is_trusted: bool
    divergence: str
    outlived: _containers.RepeatedScalarFieldContainer[str]
    is_replaced: bool
    abstains: bool
    def __init__(self, fingerprint: _Optional[bytes] = ..., doubt: _Optional[str] = ..., is_trusted: _Optional[bool] = ..., divergence: _Optional[str] = ..., outlived: _Optional[_Iterable[str]] = ..., is_replaced: _Optional[bool] = ..., abstains: _Optional[bool] = ...) -> None: ...
