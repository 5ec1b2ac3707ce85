"""JSON in and out."""

import json
import re
from itertools import islice
from typing import Annotated, Any, Final, NoReturn, TypeAlias, TypeVar

import msgspec

from leveret.broker.catalog.refusals import invalid
from leveret.broker.catalog.spelling import intended
from leveret.broker.message.errors import BrokerError
from leveret.broker.message.tables import Table

T = TypeVar("T")

# Erlang writes an empty object as `[]`, and tools have learnt it from there.
Object: TypeAlias = dict[str, Any] | Annotated[list[Any], msgspec.Meta(max_length=0)] | None

# Tables are encoded on the event loop, at a microsecond a value. The largest that is allowed seldom has 10,000.
BODY_TOKENS_MAX: Final = 50_000

_TOKEN: Final = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[,\[{]', re.DOTALL)  # A string, or what comes before a value.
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
        case msgspec.Struct():
            return _repaired(msgspec.to_builtins(value, enc_hook=int))
        case list() | tuple():
            return [_repaired(item) for item in value]
    return value


def as_utf8(data: bytes) -> bytes:
    """Takes JSON in UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
    encoding = json.detect_encoding(data)
    try:
        return data if encoding == "utf-8" and data.isascii() else data.decode(encoding).encode()
    except UnicodeDecodeError as error:
        raise invalid(f"not valid UTF-8 at byte {error.start}: save it as UTF-8") from None


def parse(data: bytes) -> Any:
    text = as_utf8(data).decode()
    try:
        if len(text) > BODY_TOKENS_MAX and any(islice(_TOKEN.finditer(text), BODY_TOKENS_MAX, None)):
            raise invalid(f"the JSON has more than {BODY_TOKENS_MAX} strings, commas and brackets")
        document = _DECODER.decode(text)
        _ENCODER.encode(document)  # An escape can spell half a character, which nothing further on could store.
        return document
    except UnicodeEncodeError as error:
        raise invalid(f"not valid JSON: {error.object[error.start]!a} is half of a character") from None
    except ValueError as error:
        raise invalid(f"not valid JSON: {error}") from None
    except RecursionError:
        raise invalid("the JSON is nested too deeply") from None


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a number")


_DECODER: Final = json.JSONDecoder(parse_constant=_refuse_constant)


def check_spelling(document: dict[str, Any], shape: type) -> None:
    """Tools send keys that mean nothing here, so only one that was meant to be a missing field is refused."""
    known: tuple[str, ...] = getattr(shape, "__struct_encode_fields__", ())
    for key in document:
        if (meant := intended(key, known)) and meant not in document:
            raise invalid(f"the key '{key}' is unknown: did you mean '{meant}'?")


def convert(document: object, shape: type[T]) -> T:
    """Ignores unknown keys, and takes booleans and numbers that come as strings."""
    try:
        return msgspec.convert(document, shape, strict=False)
    except (msgspec.ValidationError, UnicodeEncodeError) as error:
        raise invalid(str(error)) from None


def convert_field(name: str, value: object, shape: type[T]) -> T:
    try:
        return convert(value, shape)
    except BrokerError as error:
        raise invalid(f"{name}: {error.detail}") from None


def as_table(value: Object) -> Table:
    return value if isinstance(value, dict) else {}
