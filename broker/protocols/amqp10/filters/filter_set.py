"""A source's filters: where to start in a stream, and which of its messages to have."""

from collections.abc import Callable
from functools import partial
from typing import Final

from leveret.broker.catalog.consuming import StreamStart
from leveret.broker.message.amqp10 import decoding as d
from leveret.broker.message.amqp10 import encoding as e
from leveret.broker.message.amqp10.rendering import Renderer
from leveret.broker.message.amqp10.sections import PROPERTY_NAMES
from leveret.broker.message.tables import FieldValue, Table
from leveret.broker.protocols.amqp10.codec.errors import invalid_field
from leveret.broker.protocols.amqp10.filters.sql import are_equal, compile_sql
from leveret.broker.protocols.amqp10.filters.view import MessageView
from leveret.broker.session.credit import Selector

CONDITIONS_MAX: Final = 256  # Each is tried on every message.
_OFFSET: Final = "rabbitmq:stream-offset-spec"
_ARGUMENTS: Final[dict[object, str]] = {
    _OFFSET: "x-stream-offset",
    "rabbitmq:stream-filter": "x-stream-filter",
    "rabbitmq:stream-match-unfiltered": "x-stream-match-unfiltered",
}
_PROPERTIES: Final = ("amqp:properties-filter", 0x173)
_APPLICATION_PROPERTIES: Final = ("amqp:application-properties-filter", 0x174)
_SQL: Final = ("amqp:sql-filter", 0x120)

Condition = Callable[[MessageView], bool]


class Filters:
    def __init__(self) -> None:
        self.arguments: Table = {}  # As `basic.consume` would have them.
        self.start: StreamStart | None = None  # A time, which those can give only in seconds.
        self.selects: Selector | None = None
        self.in_force = e.NOTHING  # For the client, which learns from it what was not understood.


def read_filters(filter_set: bytes, now_ms: Callable[[], int]) -> Filters:
    filters, entries = Filters(), d.items_of(filter_set, d.MAP)
    conditions: list[Condition] = []
    kept: list[bytes] = []
    has_sql = False
    while entries.left:
        key, encoded = entries.raw(), entries.raw()
        value = d.decode(encoded)
        kind, value = (value.descriptor, value.value) if isinstance(value, d.Described) else (d.decode(key), value)
        if kind == _OFFSET and isinstance(value, d.Milliseconds):
            filters.start = StreamStart("time", max(0, int(value)))
        elif isinstance(kind, str) and kind in _ARGUMENTS:
            filters.arguments[_ARGUMENTS[kind]] = _argument(kind, value)
        elif kind in _PROPERTIES or kind in _APPLICATION_PROPERTIES:
            conditions += _property_conditions(value, kind in _PROPERTIES)
        elif kind in _SQL:
            if has_sql or not isinstance(value, str):
                raise invalid_field("a source may have one SQL filter, which is a string")
            conditions.append(compile_sql(value, now_ms))
            has_sql = True
        else:
            continue
        kept += [key, encoded]
    if len(conditions) > CONDITIONS_MAX:
        raise invalid_field(f"the filters have more than {CONDITIONS_MAX} conditions")
    if conditions:
        filters.selects = partial(_meets, conditions, Renderer())
    if kept:
        filters.in_force = e.map_of(kept)
    return filters


def _argument(name: str, value: object) -> FieldValue:
    if isinstance(value, str | int):
        return value
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        return list(value)
    raise invalid_field(f"the filter '{name}' has a value of the wrong type")


def _meets(conditions: list[Condition], renderer: Renderer, route: bytes, properties: bytes, body: bytes) -> bool:
    view = MessageView(renderer, route, properties, body)
    return all(condition(view) for condition in conditions)


def _property_conditions(references: object, are_standard: bool) -> list[Condition]:
    if not isinstance(references, dict):
        raise invalid_field("a property filter must be a map")
    conditions: list[Condition] = []
    for name, reference in references.items():
        if not isinstance(name, str) or (are_standard and name not in PROPERTY_NAMES):
            raise invalid_field(f"a filter names '{name}', which is no property")
        if isinstance(reference, list | dict | d.Described):
            raise invalid_field(f"the filter on '{name}' has a value that is not of a simple type")
        if reference is not None:
            conditions.append(partial(_has, PROPERTY_NAMES.index(name) if are_standard else name, reference))
    return conditions


def _has(field: int | str, reference: object, view: MessageView) -> bool:
    value = view.property(field) if isinstance(field, int) else view.application_property(field)
    if isinstance(reference, str) and isinstance(value, str):
        if reference.startswith("&p:"):
            return value.startswith(reference[3:])
        if reference.startswith("&s:"):
            return value.endswith(reference[3:])
        return value == (reference[1:] if reference.startswith("&&") else reference)
    return are_equal(value, reference)
