"""The parameters that define shovels, federation and migrations: which are valid, and how they are shown."""

import re
from typing import Annotated, Any, Final, Literal, TypeVar
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import msgspec
from msgspec import Meta, Struct

from leveret.broker.catalog.refusals import invalid
from leveret.broker.message.properties import Properties, encode_properties

SHOVEL: Final = "shovel"
UPSTREAM: Final = "federation-upstream"
UPSTREAM_SET: Final = "federation-upstream-set"
MIGRATION: Final = "leveret-migration"  # A vhost has at most one, whose name is this too.
PAUSABLE: Final = (SHOVEL, UPSTREAM, MIGRATION)
COMPONENTS: Final = (*PAUSABLE, UPSTREAM_SET)
LEVEL: Final = 2
MASK: Final = "********"

_OLD_NAMES: Final = {
    "prefetch-count": "src-prefetch-count",
    "delete-after": "src-delete-after",
    "add-forward-headers": "dest-add-forward-headers",
    "publish-properties": "dest-publish-properties",
}
_TLS_OPTIONS: Final = ("cacertfile", "certfile", "keyfile", "password", "verify", "server_name_indication")
# The last five tune RabbitMQ's own client.
_OPTIONS: Final = (
    *(*_TLS_OPTIONS, "heartbeat", "auth_mechanism"),
    *("connection_timeout", "channel_max", "frame_max", "depth", "fail_if_no_peer_cert"),
)
_LOGIN: Final = re.compile(r"^((?:[a-zA-Z0-9]+://)?+[^:]*+:).*@", re.DOTALL)
_KEY_PASSWORD: Final = re.compile(r"([?&]password=)[^&]*")

T = TypeVar("T")
Name = Annotated[str, Meta(max_length=255)]
Uris = str | Annotated[list[str], Meta(min_length=1)]
Prefetch = Annotated[int, Meta(ge=0, le=65535)]
Positive = Annotated[int, Meta(ge=1)]
Seconds = Annotated[float, Meta(ge=0, le=86_400)]
AckMode = Literal["on-confirm", "on-publish", "no-ack"]  # Each gets the first, which alone loses nothing.
Arguments = dict[str, Any] | Annotated[list[Any], Meta(max_length=0)]  # RabbitMQ exports an empty one as a list.


class Shovel(Struct, rename="kebab", forbid_unknown_fields=True, kw_only=True):
    src_uri: Uris
    dest_uri: Uris
    src_protocol: Literal["amqp091", "local"] = "amqp091"
    dest_protocol: Literal["amqp091", "local"] = "amqp091"
    src_queue: Name = ""
    src_queue_args: Arguments = {}
    src_exchange: Name = ""
    src_exchange_key: Name = ""
    src_predeclared: bool = False
    src_consumer_args: Arguments = {}
    src_consumer_name: Name = ""
    src_prefetch_count: Prefetch = 1000
    src_delete_after: Literal["never", "queue-length"] | Annotated[int, Meta(ge=0)] = "never"
    dest_queue: Name = ""
    dest_queue_args: Arguments = {}
    dest_exchange: Name | None = None
    dest_exchange_key: Name | None = None
    dest_predeclared: bool = False
    dest_publish_properties: Arguments = {}
    dest_add_forward_headers: bool = False
    dest_add_timestamp_header: bool = False
    reconnect_delay: Seconds = 1
    ack_mode: AckMode = "on-confirm"


class Upstream(Struct, rename="kebab", forbid_unknown_fields=True, kw_only=True):
    uri: Uris
    exchange: Name = ""
    queue: Name = ""
    consumer_tag: Name = ""
    prefetch_count: Prefetch = 1000
    max_hops: Annotated[int, Meta(ge=1, le=255)] = 1
    expires: Positive | None = None
    message_ttl: Annotated[int, Meta(ge=0)] | None = None
    queue_type: Literal["classic", "quorum"] | None = None
    trust_user_id: bool = False
    resource_cleanup_mode: Literal["default", "never"] = "default"
    reconnect_delay: Seconds = 1
    ack_mode: AckMode = "on-confirm"
    # These tune RabbitMQ's own links.
    bind_nowait: bool = False
    channel_use_mode: Literal["multiple", "single"] = "multiple"
    ha_policy: str | None = None


QueueKind = Literal["queue", "auto-delete", "stream"]


class Migration(Struct, forbid_unknown_fields=True, kw_only=True):
    uri: str  # Of the vhost on the other broker.
    direction: Literal["from", "to"]
    queues: dict[Name, QueueKind]  # As they are at the source.
    follow: bool = False
    expected: int = 0  # How many messages were waiting, to show its progress by.


def _convert(value: object, shape: type[T]) -> T:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise invalid(str(error).replace("`$.", "`")) from None


def parse_shovel(value: object) -> Shovel:
    fields = {_OLD_NAMES.get(key, key): each for key, each in _convert(value, dict[str, Any]).items()}
    if "amqp10" in (fields.get("src-protocol"), fields.get("dest-protocol")):
        raise invalid("a shovel here speaks AMQP 0-9-1, and not amqp10")
    shovel = _convert(fields, Shovel)
    check_uris(shovel.src_uri)
    check_uris(shovel.dest_uri)
    if shovel.src_protocol == "local":
        shovel.src_uri = local_uri(vhost_in(listed(shovel.src_uri)[0]))
    if shovel.dest_protocol == "local":
        shovel.dest_uri = local_uri(vhost_in(listed(shovel.dest_uri)[0]))
    if bool(shovel.src_queue) == bool(shovel.src_exchange):
        raise invalid("it needs either src-queue or src-exchange")
    if shovel.dest_queue and shovel.dest_exchange is not None:
        raise invalid("it cannot have both dest-queue and dest-exchange")
    if shovel.src_queue and shovel.src_queue == shovel.dest_queue and shovel.src_uri == shovel.dest_uri:
        raise invalid("its source and its destination are the same queue")
    try:
        encode_properties(Properties(**dict(shovel.dest_publish_properties)))
    except (TypeError, AttributeError):
        raise invalid("dest-publish-properties must hold message properties, such as delivery_mode") from None
    return shovel


def parse_upstream(value: object) -> Upstream:
    upstream = _convert(value, Upstream)
    check_uris(upstream.uri)
    return upstream


def parse_set(value: object) -> list[tuple[str, dict[str, Any]]]:
    """The names of its upstreams, each with the keys that the set overrides."""
    members = []
    for member in _convert(value, list[dict[str, Any]]):
        overrides = dict(member)
        if not isinstance(name := overrides.pop("upstream", None), str) or "uri" in overrides:
            raise invalid("each member must name an upstream, and have no uri of its own")
        parse_upstream({"uri": "amqp://"} | overrides)
        members.append((name, overrides))
    return members


def parse_migration(value: object) -> Migration:
    migration = _convert(value, Migration)
    check_uris(migration.uri)
    return migration


def parse(component: str, value: object) -> object:
    parsers = {SHOVEL: parse_shovel, UPSTREAM: parse_upstream, UPSTREAM_SET: parse_set, MIGRATION: parse_migration}
    try:
        return parsers[component](value)
    except (ValueError, OverflowError):  # Such as half a surrogate pair, which JSON can spell.
        raise invalid("it holds a text or a number that AMQP cannot carry") from None


# URIs


def listed(uris: Uris) -> list[str]:
    return [uris] if isinstance(uris, str) else uris


def check_uris(uris: Uris) -> None:
    """Its errors never quote the URI: in a malformed one the password could be anywhere."""
    for uri in listed(uris):
        try:
            place = urlsplit(uri)
            is_valid = uri.startswith(("amqp://", "amqps://")) and place.port != 0
        except ValueError:
            is_valid = False
        if not is_valid or place.fragment or "@" in place.path + place.query or "/" in place.path[1:]:
            raise invalid("a URI must be amqp[s]://USER:PASSWORD@HOST:PORT/VHOST, with each part percent-encoded")
        options = dict(parse_qsl(place.query))
        if MASK in (place.password, options.get("password")):
            raise invalid("a URI has the mask in place of its password")
        if options.keys() - set(_OPTIONS) or not options.get("heartbeat", "0").isdecimal():
            raise invalid(f"the options of a URI are {', '.join(_OPTIONS)}; heartbeat is a number")
        if place.scheme == "amqp" and options.keys() & set(_TLS_OPTIONS):
            raise invalid("a URI with options for TLS must start with amqps://")


def local_uri(vhost: str) -> str:
    return f"amqp:///{quote(vhost, safe='')}"


def is_local(uri: str) -> bool:
    return not urlsplit(uri).hostname


def vhost_in(uri: str) -> str:
    return unquote(urlsplit(uri).path[1:]) or "/"


def local_vhosts(component: str, value: object) -> set[str]:
    """Those that it enters without a login."""
    definition = parse(component, value)
    if isinstance(definition, Shovel):
        uris = listed(definition.src_uri) + listed(definition.dest_uri)
    else:
        uris = listed(definition.uri) if isinstance(definition, Upstream) else []
    return {vhost_in(uri) for uri in uris if is_local(uri)}


def without_login(uri: str) -> str:
    place = urlsplit(uri)
    return f"{place.scheme}://{place.netloc.rpartition('@')[2]}{place.path}"


def masked(value: Any, is_uri: bool = False) -> Any:
    """A parameter's value without its passwords. It need not be valid."""
    if isinstance(value, dict):
        return {key: masked(each, key.endswith(("uri", "uris"))) for key, each in value.items()}
    if isinstance(value, list):
        return [masked(each, is_uri) for each in value]
    if is_uri and isinstance(value, str):
        return _LOGIN.sub(rf"\1{MASK}@", _KEY_PASSWORD.sub(rf"\1{MASK}", value))
    return value
