"""The checks that a publish passes, and what it needs to know to be routed, whichever protocol it came by."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Final

from leveret.broker.catalog.access import Access
from leveret.broker.catalog.keys import DURATION_MS_MAX
from leveret.broker.catalog.model import User, VHost
from leveret.broker.catalog.refusals import invalid, missing, refused, resource
from leveret.broker.client.batch_builder import MessageMetadata
from leveret.broker.message.deaths import keys_in, pack_keys
from leveret.broker.message.properties import headers_of, with_headers
from leveret.broker.message.traits import Traits

IMPERSONATOR_TAG: Final = "impersonator"


def check_exchange(access: Access, user: User, vhost: VHost, name: str) -> None:
    access.check_resource(user.name, vhost.name, "write", "exchange", name)
    exchange = vhost.router.exchanges.get(name)
    if exchange is None:
        raise missing(resource("exchange", name, vhost.name))
    if exchange.internal:
        raise refused(f"cannot publish to internal {resource('exchange', name, vhost.name)}")


def check_user_id(user: User, claimed: str) -> None:
    if claimed != user.name and IMPERSONATOR_TAG not in user.tags:
        raise invalid(f"user_id property set to '{claimed}' but authenticated user was '{user.name}'")


@lru_cache(maxsize=256)
def metadata_of(traits: Traits, immediate: bool) -> MessageMetadata:
    ttl_ms, expiration = None, traits.expiration
    if expiration is not None:
        if not (expiration.isascii() and expiration.removeprefix("+").isdigit()) or int(expiration) > DURATION_MS_MAX:
            raise invalid(f"invalid expiration '{expiration}': it must be 0 to {DURATION_MS_MAX} milliseconds")
        ttl_ms = int(expiration)
    return MessageMetadata(traits.persistent, traits.priority, ttl_ms, b"", immediate)


def with_copies(
    routing_key: str, properties: bytes, metadata: MessageMetadata
) -> tuple[Sequence[str], bytes, MessageMetadata]:
    """For a message with CC or BCC: all its keys, its properties without BCC, and marks that remember BCC."""
    headers = headers_of(properties)
    for name in ("CC", "BCC"):
        if not isinstance(headers.get(name, []), list):
            raise invalid(f"invalid message: the {name} header must be an array of strings")
    shown, hidden = keys_in(headers.get("CC")), keys_in(headers.get("BCC"))
    metadata = metadata._replace(hidden_keys=pack_keys(hidden))
    return [routing_key, *shown, *hidden], with_headers(properties, {}, remove=("BCC",)), metadata
