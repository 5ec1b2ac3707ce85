"""Annotations that a consumer adds to a message which it gives back."""

from typing import Final

from leveret.broker.message.amqp10 import decoding as d
from leveret.broker.message.amqp10 import encoding as e
from leveret.broker.message.amqp10.envelope import add_annotations
from leveret.broker.message.amqp10.rendering import annotations_section
from leveret.broker.message.amqp10.sections import Sections
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.message.properties import PROPERTIES_BYTES_MAX, has_format, with_fields

ANNOTATIONS_BYTES_MAX: Final = 16 << 10  # For one message: room for a stack trace.
_RESERVED: Final = (b"x-cc", b"x-opt-deaths")  # They decide where it goes, and whether it is in a cycle.


def check_annotations(annotations: bytes) -> None:
    """Takes an encoded map, and raises `BrokerError` unless it can be added to any message."""
    if len(annotations) > ANNOTATIONS_BYTES_MAX:
        raise BrokerError(ErrorKind.PRECONDITION_FAILED, f"annotations take more than {ANNOTATIONS_BYTES_MAX} bytes")
    for name in _entries(annotations):
        if not name.startswith(b"x-") or name in _RESERVED:
            detail = f"the annotation {name[:50]!r} cannot be set: it must start with 'x-', and not be the broker's"
            raise BrokerError(ErrorKind.PRECONDITION_FAILED, detail)
    add_annotations(d.items_of(annotations, d.MAP), [])


def merged(earlier: bytes, later: bytes) -> bytes:
    """The earlier ones are forgotten if there is no room for both."""
    entries = _entries(earlier) | _entries(later)
    both = e.map_of([part for name, value in entries.items() for part in (e.sized(d.SYMBOL, name), value)])
    return both if len(both) <= ANNOTATIONS_BYTES_MAX else later


def annotated(properties: bytes, body: bytes, annotations: bytes) -> tuple[bytes, bytes]:
    """A message that has no room for them stays as it is."""
    headers: list[bytes] = []
    add_annotations(d.items_of(annotations, d.MAP), headers)
    marked = with_fields(properties, b"".join(headers))
    if len(marked) > PROPERTIES_BYTES_MAX:
        return properties, body
    if not has_format(properties):
        return marked, body
    sections = Sections(body)
    own_at = sections.bare_at if sections.annotations_at < 0 else sections.annotations_at
    section = annotations_section(_entries(annotations), body[own_at : sections.bare_at])
    return marked, body[:own_at] + section + body[sections.bare_at :]


def _entries(annotations: bytes) -> dict[bytes, bytes]:
    items, entries = d.items_of(annotations, d.MAP), {}
    while items.left:
        name = items.octets() or b""
        entries[name] = items.raw()
    return entries
