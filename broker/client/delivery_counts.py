"""The header that says how often a message has failed. A dead letter takes it along, and is counted on from there."""

from typing import Final

from leveret.broker.catalog.model import Queue
from leveret.broker.client.subscription import Delivery
from leveret.broker.message.batch import MessageBatch
from leveret.broker.message.properties import header_value, with_headers
from leveret.broker.schema.settings_pb2 import Settings

DELIVERY_COUNT: Final = "x-delivery-count"
CARRIED_COUNT_MAX: Final = 1 << 62  # Publishers can set the header, and the sum must fit its type.


def shows_counts(settings: Settings) -> bool:
    return settings.quorum or settings.HasField("delivery_limit")


def with_delivery_counts(delivery: Delivery, queue: Queue) -> MessageBatch:
    """Redelivered messages, as a quorum queue or one with a delivery limit shows them."""
    messages = delivery.messages
    if not (delivery.acquired and shows_counts(queue.settings)):
        return messages
    edited = [with_headers(each, {"x-acquired-count": delivery.acquired}) for each in messages.all_properties()]
    if delivery.failed:
        edited = [with_delivery_count(each, delivery.failed) for each in edited]
    return messages.with_properties(edited)


def with_delivery_count(properties: bytes, failed: int) -> bytes:
    """`failed` counts the failures in its present queue."""
    return with_headers(properties, {DELIVERY_COUNT: _carried(properties) + failed})


def without_delivery_count(properties: bytes) -> bytes:
    return with_headers(properties, {}, remove=(DELIVERY_COUNT,)) if _carried(properties) else properties


def _carried(properties: bytes) -> int:
    count = header_value(properties, DELIVERY_COUNT)
    if type(count) is int and 0 < count < CARRIED_COUNT_MAX and header_value(properties, "x-death"):
        return count
    return 0
