"""JSON in and out."""

import json
from typing import Annotated, Any, Final, NoReturn, TypeAlias, TypeVar

import msgspec

from broker.catalog.refusals import invalid
from broker.protocol.errors import AmqpError
from broker.protocol.tables import Table

T = TypeVar("T")

# Erlang writes an empty object as `[]`, and tools have learnt it from there.
Object: TypeAlias = dict[str, Any] | Annotated[list[Any], msgspec.Meta(max_length=0)] | None

_ENCODER: Final = msgspec.json.Encoder(enc_hook=int, decimal_format="number")  # The hook is for AMQP timestamps.


def encode(value: object) -> bytes:
    try:
        return _ENCODER.encode(value)
    except UnicodeEncodeError:  # AMQP strings may hold any bytes, and JSON's may not.
        return _ENCODER.encode(_repaired(value))


def _repaired(value: object) -> object:
    match value:
        case str():
            return value.encode(errors="replace").decode()
        case dict():
            return {_repaired(key): _repaired(item) for key, item in value.items()}
        case list() | tuple():
            return [_repaired(item) for item in value]
    return value


def parse(data: bytes) -> Any:
    """Takes UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
    try:
        return json.loads(data, parse_constant=_refuse_constant)
    except UnicodeDecodeError as error:
        raise invalid(f"not valid UTF-8 at byte {error.start}: save it as UTF-8") from None
    except ValueError as error:
        raise invalid(f"not valid JSON: {error}") from None
    except RecursionError:
        raise invalid("the JSON is nested too deeply") from None


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a number")


def convert(document: object, shape: type[T]) -> T:
    """Ignores unknown keys, and takes booleans and numbers that come as strings."""
    try:
        return msgspec.convert(document, shape, strict=False)
    except (msgspec.ValidationError, UnicodeEncodeError) as error:
        raise invalid(str(error)) from None


def convert_field(name: str, value: object, shape: type[T]) -> T:
    try:
        return convert(value, shape)
    except AmqpError as error:
        raise invalid(f"{name}: {error.detail}") from None


def as_table(value: Object) -> Table:
    return value if isinstance(value, dict) else {}
