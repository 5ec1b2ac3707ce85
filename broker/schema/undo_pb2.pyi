from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Optional as _Optional

DESCRIPTOR: _descriptor.FileDescriptor

class Remains(_message.Message):
    __slots__ = ("revivals", "messages", "bytes", "is_empty", "deleted_ms", "next_offset")
    REVIVALS_FIELD_NUMBER: _ClassVar[int]
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    IS_EMPTY_FIELD_NUMBER: _ClassVar[int]
    DELETED_MS_FIELD_NUMBER: _ClassVar[int]
    NEXT_OFFSET_FIELD_NUMBER: _ClassVar[int]
    revivals: int
    messages: int
    bytes: int
    is_empty: bool
    deleted_ms: int
    next_offset: int
    def __init__(self, revivals: _Optional[int] = ..., messages: _Optional[int] = ..., bytes: _Optional[int] = ..., is_empty: _Optional[bool] = ..., deleted_ms: _Optional[int] = ..., next_offset: _Optional[int] = ...) -> None: ...

class Purge(_message.Message):
    __slots__ = ("id", "purged_ms", "until_ms", "messages", "bytes", "is_latest")
    ID_FIELD_NUMBER: _ClassVar[int]
    PURGED_MS_FIELD_NUMBER: _ClassVar[int]
    UNTIL_MS_FIELD_NUMBER: _ClassVar[int]
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    IS_LATEST_FIELD_NUMBER: _ClassVar[int]
    id: int
    purged_ms: int
    until_ms: int
    messages: int
    bytes: int
    is_latest: bool
    def __init__(self, id: _Optional[int] = ..., purged_ms: _Optional[int] = ..., until_ms: _Optional[int] = ..., messages: _Optional[int] = ..., bytes: _Optional[int] = ..., is_latest: _Optional[bool] = ...) -> None: ...
