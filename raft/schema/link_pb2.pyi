from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Optional as _Optional

DESCRIPTOR: _descriptor.FileDescriptor

class Hello(_message.Message):
    __slots__ = ("name", "callee", "address", "greeting", "objection", "ticket")
    NAME_FIELD_NUMBER: _ClassVar[int]
    CALLEE_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    GREETING_FIELD_NUMBER: _ClassVar[int]
    OBJECTION_FIELD_NUMBER: _ClassVar[int]
    TICKET_FIELD_NUMBER: _ClassVar[int]
    name: str
    callee: str
    address: str
    greeting: bytes
    objection: str
    ticket: bytes
    def __init__(self, name: _Optional[str] = ..., callee: _Optional[str] = ..., address: _Optional[str] = ..., greeting: _Optional[bytes] = ..., objection: _Optional[str] = ..., ticket: _Optional[bytes] = ...) -> None: ...
