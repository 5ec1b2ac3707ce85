from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Message(_message.Message):
    __slots__ = ("kind", "group", "term", "from_replica", "to_replica", "index", "log_term", "commit", "hint", "flag", "entries", "staged", "staged_for")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        APPEND: _ClassVar[Message.Kind]
        APPENDED: _ClassVar[Message.Kind]
        REFUSED: _ClassVar[Message.Kind]
        PRE_VOTE: _ClassVar[Message.Kind]
        PRE_VOTE_GRANTED: _ClassVar[Message.Kind]
        VOTE: _ClassVar[Message.Kind]
        VOTE_GRANTED: _ClassVar[Message.Kind]
        OUTDATED: _ClassVar[Message.Kind]
        STEP_DOWN: _ClassVar[Message.Kind]
        SNAPSHOT_ENTRIES: _ClassVar[Message.Kind]
        SNAPSHOT_STAGED: _ClassVar[Message.Kind]
        SNAPSHOT: _ClassVar[Message.Kind]
        HELLO: _ClassVar[Message.Kind]
        ABSENT: _ClassVar[Message.Kind]
        REMOVED: _ClassVar[Message.Kind]
        APPLICATION: _ClassVar[Message.Kind]
        FRAGMENT: _ClassVar[Message.Kind]
        FORMED: _ClassVar[Message.Kind]
        PRE_VOTE_REFUSED: _ClassVar[Message.Kind]
        RECEIVED: _ClassVar[Message.Kind]
        TIMELINES: _ClassVar[Message.Kind]
        ASK_ROSTER: _ClassVar[Message.Kind]
        ROSTER: _ClassVar[Message.Kind]
        ASK_FLOORS: _ClassVar[Message.Kind]
        FLOORS: _ClassVar[Message.Kind]
    APPEND: Message.Kind
    APPENDED: Message.Kind
    REFUSED: Message.Kind
    PRE_VOTE: Message.Kind
    PRE_VOTE_GRANTED: Message.Kind
    VOTE: Message.Kind
    VOTE_GRANTED: Message.Kind
    OUTDATED: Message.Kind
    STEP_DOWN: Message.Kind
    SNAPSHOT_ENTRIES: Message.Kind
    SNAPSHOT_STAGED: Message.Kind
    SNAPSHOT: Message.Kind
    HELLO: Message.Kind
    ABSENT: Message.Kind
    REMOVED: Message.Kind
    APPLICATION: Message.Kind
    FRAGMENT: Message.Kind
    FORMED: Message.Kind
    PRE_VOTE_REFUSED: Message.Kind
    RECEIVED: Message.Kind
    TIMELINES: Message.Kind
    ASK_ROSTER: Message.Kind
    ROSTER: Message.Kind
    ASK_FLOORS: Message.Kind
    FLOORS: Message.Kind
    KIND_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    TERM_FIELD_NUMBER: _ClassVar[int]
    FROM_REPLICA_FIELD_NUMBER: _ClassVar[int]
    TO_REPLICA_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    LOG_TERM_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    HINT_FIELD_NUMBER: _ClassVar[int]
    FLAG_FIELD_NUMBER: _ClassVar[int]
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    STAGED_FIELD_NUMBER: _ClassVar[int]
    STAGED_FOR_FIELD_NUMBER: _ClassVar[int]
    kind: Message.Kind
    group: int
    term: int
    from_replica: int
    to_replica: int
    index: int
    log_term: int
    commit: int
    hint: int
    flag: bool
    entries: _containers.RepeatedScalarFieldContainer[int]
    staged: int
    staged_for: int
    def __init__(self, kind: _Optional[_Union[Message.Kind, str]] = ..., group: _Optional[int] = ..., term: _Optional[int] = ..., from_replica: _Optional[int] = ..., to_replica: _Optional[int] = ..., index: _Optional[int] = ..., log_term: _Optional[int] = ..., commit: _Optional[int] = ..., hint: _Optional[int] = ..., flag: _Optional[bool] = ..., entries: _Optional[_Iterable[int]] = ..., staged: _Optional[int] = ..., staged_for: _Optional[int] = ...) -> None: ...

class Contents(_message.Message):
    __slots__ = ("part_counts",)
    PART_COUNTS_FIELD_NUMBER: _ClassVar[int]
    part_counts: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, part_counts: _Optional[_Iterable[int]] = ...) -> None: ...

class Heartbeat(_message.Message):
    __slots__ = ("sent_at", "echo", "mark", "wants_reply", "level", "term")
    SENT_AT_FIELD_NUMBER: _ClassVar[int]
    ECHO_FIELD_NUMBER: _ClassVar[int]
    MARK_FIELD_NUMBER: _ClassVar[int]
    WANTS_REPLY_FIELD_NUMBER: _ClassVar[int]
    LEVEL_FIELD_NUMBER: _ClassVar[int]
    TERM_FIELD_NUMBER: _ClassVar[int]
    sent_at: float
    echo: float
    mark: int
    wants_reply: bool
    level: int
    term: int
    def __init__(self, sent_at: _Optional[float] = ..., echo: _Optional[float] = ..., mark: _Optional[int] = ..., wants_reply: _Optional[bool] = ..., level: _Optional[int] = ..., term: _Optional[int] = ...) -> None: ...

class Greeting(_message.Message):
    __slots__ = ("directory_id", "listed_nodes", "founding", "replaced_clusters", "process", "twins", "supported_level", "level")
    DIRECTORY_ID_FIELD_NUMBER: _ClassVar[int]
    LISTED_NODES_FIELD_NUMBER: _ClassVar[int]
    FOUNDING_FIELD_NUMBER: _ClassVar[int]
    REPLACED_CLUSTERS_FIELD_NUMBER: _ClassVar[int]
    PROCESS_FIELD_NUMBER: _ClassVar[int]
    TWINS_FIELD_NUMBER: _ClassVar[int]
    SUPPORTED_LEVEL_FIELD_NUMBER: _ClassVar[int]
    LEVEL_FIELD_NUMBER: _ClassVar[int]
    directory_id: int
    listed_nodes: _containers.RepeatedScalarFieldContainer[str]
    founding: Membership
    replaced_clusters: _containers.RepeatedScalarFieldContainer[str]
    process: int
    twins: _containers.RepeatedScalarFieldContainer[int]
    supported_level: int
    level: int
    def __init__(self, directory_id: _Optional[int] = ..., listed_nodes: _Optional[_Iterable[str]] = ..., founding: _Optional[_Union[Membership, _Mapping]] = ..., replaced_clusters: _Optional[_Iterable[str]] = ..., process: _Optional[int] = ..., twins: _Optional[_Iterable[int]] = ..., supported_level: _Optional[int] = ..., level: _Optional[int] = ...) -> None: ...

class Member(_message.Message):
    __slots__ = ("node", "replica", "voter")
    NODE_FIELD_NUMBER: _ClassVar[int]
    REPLICA_FIELD_NUMBER: _ClassVar[int]
    VOTER_FIELD_NUMBER: _ClassVar[int]
    node: str
    replica: int
    voter: bool
    def __init__(self, node: _Optional[str] = ..., replica: _Optional[int] = ..., voter: _Optional[bool] = ...) -> None: ...

class Membership(_message.Message):
    __slots__ = ("members",)
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    members: _containers.RepeatedCompositeFieldContainer[Member]
    def __init__(self, members: _Optional[_Iterable[_Union[Member, _Mapping]]] = ...) -> None: ...

class Vote(_message.Message):
    __slots__ = ("replica", "term", "voted_for")
    REPLICA_FIELD_NUMBER: _ClassVar[int]
    TERM_FIELD_NUMBER: _ClassVar[int]
    VOTED_FOR_FIELD_NUMBER: _ClassVar[int]
    replica: int
    term: int
    voted_for: str
    def __init__(self, replica: _Optional[int] = ..., term: _Optional[int] = ..., voted_for: _Optional[str] = ...) -> None: ...

class Snapshot(_message.Message):
    __slots__ = ("index", "term", "membership", "state", "base_index", "base_term", "terms")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    TERM_FIELD_NUMBER: _ClassVar[int]
    MEMBERSHIP_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    BASE_INDEX_FIELD_NUMBER: _ClassVar[int]
    BASE_TERM_FIELD_NUMBER: _ClassVar[int]
    TERMS_FIELD_NUMBER: _ClassVar[int]
    index: int
    term: int
    membership: Membership
    state: bytes
    base_index: int
    base_term: int
    terms: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, index: _Optional[int] = ..., term: _Optional[int] = ..., membership: _Optional[_Union[Membership, _Mapping]] = ..., state: _Optional[bytes] = ..., base_index: _Optional[int] = ..., base_term: _Optional[int] = ..., terms: _Optional[_Iterable[int]] = ...) -> None: ...
