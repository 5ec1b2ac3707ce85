"""The wording that refusals share, which is RabbitMQ's, and the checks on names."""

from decimal import Decimal
from typing import Final

from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.message.tables import SHORT_STRING_BYTES_MAX, FieldValue, Table, Timestamp, is_short

_TYPE_NAMES: Final = {
    bool: "bool",
    int: "long",
    float: "double",
    str: "longstr",
    bytes: "binary",
    list: "array",
    dict: "table",
    Decimal: "decimal",
    Timestamp: "timestamp",
    type(None): "void",
}


def resource(kind: str, name: str, vhost: str) -> str:
    return f"{kind} '{name}' in vhost '{vhost}'"


def invalid(detail: str) -> BrokerError:
    return BrokerError(ErrorKind.PRECONDITION_FAILED, detail)


def refused(detail: str) -> BrokerError:
    return BrokerError(ErrorKind.ACCESS_REFUSED, detail)


def missing(what: str) -> BrokerError:
    return BrokerError(ErrorKind.NOT_FOUND, f"no {what}")


def removed(node: str) -> BrokerError:
    return refused(f"node '{node}' was removed from the cluster; it can join again with an empty directory")


def type_name(value: FieldValue) -> str:
    return _TYPE_NAMES[type(value)]


def _shown(value: FieldValue) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def inequivalent(name: str, subject: str, received: str, current: str) -> BrokerError:
    return invalid(f"inequivalent arg '{name}' for {subject}: received {received} but current is {current}")


def check_same(name: str, subject: str, received: FieldValue, current: FieldValue) -> None:
    if received != current:
        raise inequivalent(name, subject, f"'{_shown(received)}'", f"'{_shown(current)}'")


def check_same_argument(name: str, subject: str, received: Table, current: Table) -> None:
    if name in received and name in current:
        check_same(name, subject, received[name], current[name])
    elif name in received or name in current:
        raise inequivalent(name, subject, _shown_argument(name, received), _shown_argument(name, current))


def _shown_argument(name: str, table: Table) -> str:
    return f"the value '{_shown(table[name])}' of type '{type_name(table[name])}'" if name in table else "none"


def check_name(kind: str, name: str) -> None:
    if not (name and is_short(name)):
        raise invalid(f"{kind} names must have 1 to {SHORT_STRING_BYTES_MAX} bytes")


def check_unreserved(kind: str, name: str) -> None:
    if name.startswith("amq."):
        raise refused(f"{kind} name '{name}' contains reserved prefix 'amq.*'")


def check_not_default(exchange: str) -> None:
    if not exchange:
        raise refused("operation not permitted on the default exchange")
