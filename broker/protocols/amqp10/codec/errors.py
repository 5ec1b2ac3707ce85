"""Refusals, with the conditions by which AMQP 1.0 names them."""

from typing import Final

from leveret.broker.message.amqp10 import encoding as e
from leveret.broker.message.errors import BrokerError, ErrorKind

DESCRIPTION_CHARACTERS_MAX: Final = 300  # So that a detach fits the smallest frame that a client may ask for.
_ERROR: Final = 0x1D
_CONDITIONS: Final = {
    ErrorKind.MALFORMED: "decode-error",
    ErrorKind.PRECONDITION_FAILED: "precondition-failed",
    ErrorKind.NOT_FOUND: "not-found",
    ErrorKind.ACCESS_REFUSED: "unauthorized-access",
    ErrorKind.RESOURCE_LOCKED: "resource-locked",
    ErrorKind.NOT_ALLOWED: "not-allowed",
    ErrorKind.NOT_IMPLEMENTED: "not-implemented",
    ErrorKind.UNAVAILABLE: "connection:forced",
    ErrorKind.INTERNAL_ERROR: "internal-error",
}


class ConditionError(BrokerError):
    """For a condition that no `ErrorKind` stands for. It comes without its `amqp:`."""

    def __init__(self, condition: str, detail: str) -> None:
        super().__init__(ErrorKind.PRECONDITION_FAILED, detail)
        self.condition = condition

    def __str__(self) -> str:
        return f"amqp:{self.condition} - {self.detail}"


def invalid_field(detail: str) -> ConditionError:
    return ConditionError("invalid-field", detail)


def encode_error(error: BrokerError | None, info: bytes = e.NOTHING) -> bytes:
    if error is None:
        return e.NOTHING
    condition = error.condition if isinstance(error, ConditionError) else _CONDITIONS[error.kind]
    return e.composite(_ERROR, e.symbol("amqp:" + condition), e.string(error.detail[:DESCRIPTION_CHARACTERS_MAX]), info)
