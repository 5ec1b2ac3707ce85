"""Refusals, in terms that name no protocol. Each protocol maps their kinds to its own codes."""

from enum import Enum, auto


class ErrorKind(Enum):
    MALFORMED = auto()  # The bytes cannot be read.
    PRECONDITION_FAILED = auto()
    NOT_FOUND = auto()
    ACCESS_REFUSED = auto()
    RESOURCE_LOCKED = auto()
    NOT_ALLOWED = auto()  # The client may not go on: its vhost is closed to it, or it has reached a limit.
    NOT_IMPLEMENTED = auto()
    UNAVAILABLE = auto()  # Through no fault of the client's. Another node may serve it.
    INTERNAL_ERROR = auto()


class BrokerError(Exception):
    def __init__(self, kind: ErrorKind, detail: str) -> None:
        super().__init__(kind, detail)
        self.kind = kind
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.kind.name} - {self.detail}"
