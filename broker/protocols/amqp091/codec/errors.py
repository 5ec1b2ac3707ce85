"""AMQP reply codes, and the exception that carries one to the client."""

from enum import IntEnum
from typing import Final

from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.message.tables import SHORT_STRING_BYTES_MAX


class ReplyCode(IntEnum):
    REPLY_SUCCESS = 200
    CONTENT_TOO_LARGE = 311
    NO_ROUTE = 312
    NO_CONSUMERS = 313
    CONNECTION_FORCED = 320
    INVALID_PATH = 402
    ACCESS_REFUSED = 403
    NOT_FOUND = 404
    RESOURCE_LOCKED = 405
    PRECONDITION_FAILED = 406
    FRAME_ERROR = 501
    SYNTAX_ERROR = 502
    COMMAND_INVALID = 503
    CHANNEL_ERROR = 504
    UNEXPECTED_FRAME = 505
    RESOURCE_ERROR = 506
    NOT_ALLOWED = 530
    NOT_IMPLEMENTED = 540
    INTERNAL_ERROR = 541


_CODES: Final = {
    ErrorKind.MALFORMED: ReplyCode.SYNTAX_ERROR,
    ErrorKind.PRECONDITION_FAILED: ReplyCode.PRECONDITION_FAILED,
    ErrorKind.NOT_FOUND: ReplyCode.NOT_FOUND,
    ErrorKind.ACCESS_REFUSED: ReplyCode.ACCESS_REFUSED,
    ErrorKind.RESOURCE_LOCKED: ReplyCode.RESOURCE_LOCKED,
    ErrorKind.NOT_ALLOWED: ReplyCode.NOT_ALLOWED,
    ErrorKind.NOT_IMPLEMENTED: ReplyCode.NOT_IMPLEMENTED,
    ErrorKind.UNAVAILABLE: ReplyCode.CONNECTION_FORCED,
    ErrorKind.INTERNAL_ERROR: ReplyCode.INTERNAL_ERROR,
}


class AmqpError(BrokerError):
    """A refusal that the client is told of by closing its channel or its connection."""

    def __init__(self, code: ReplyCode, detail: str) -> None:
        super().__init__(next((kind for kind in _CODES if _CODES[kind] == code), ErrorKind.MALFORMED), detail)
        self.code = code

    def __str__(self) -> str:
        return f"{self.code.name} - {self.detail}"

    @staticmethod
    def of(error: BrokerError) -> "AmqpError":
        return error if isinstance(error, AmqpError) else AmqpError(_CODES[error.kind], error.detail)

    @property
    def reply_text(self) -> str:
        """Fits a short string, and is valid UTF-8 even if it quotes a name that is not: clients decode it strictly."""
        return str(self).encode(errors="replace")[:SHORT_STRING_BYTES_MAX].decode(errors="ignore")

    @property
    def closes_connection(self) -> bool:
        return self.code >= ReplyCode.FRAME_ERROR or self.code in (ReplyCode.CONNECTION_FORCED, ReplyCode.INVALID_PATH)
