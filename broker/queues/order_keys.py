"""The key by which a message is ordered."""

from collections.abc import Sequence
from typing import Final

from xxhash import xxh3_64_intdigest

from leveret.broker.message.amqp10.sections import Sections
from leveret.broker.message.properties import decode_route, has_format, header_value
from leveret.broker.message.tables import encode_table, to_bytes
from leveret.broker.queues.stored import StoredBatch

ROUTING_KEY: Final = "routing-key"  # In place of a header's name.
NO_KEY: Final = 0
FIELDS_BEFORE_GROUP_ID: Final = 10  # In the properties of an AMQP 1.0 message.


def key_of(batch: StoredBatch, offset: int, name: str) -> bytes:
    """Empty if it has none. A number and its digits are the same key, since clients differ in what they send."""
    if name == ROUTING_KEY:
        return to_bytes(decode_route(batch.route_of(offset))[1])
    properties = batch.properties_of(offset)
    value = header_value(properties, name)
    if value is None and has_format(properties):
        fields = Sections(batch.message(offset).body).properties()
        fields.skip(FIELDS_BEFORE_GROUP_ID)
        return fields.octets() or b""
    if isinstance(value, str):
        return to_bytes(value)
    if isinstance(value, int):
        return b"%d" % value
    if isinstance(value, bytes):
        return value
    return b"" if value is None else encode_table({"": value})


def hashes_of(batch: StoredBatch, offsets: Sequence[int], name: str) -> list[int]:
    """Two keys with the same hash would only wait for each other."""
    hashes = []
    for offset in offsets:
        key = key_of(batch, offset, name)
        hashes.append(xxh3_64_intdigest(key) >> 3 | 1 if key else NO_KEY)
    return hashes
