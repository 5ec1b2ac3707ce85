"""Definitions as JSON brings them, in the body of a PUT or in a file, and the changes that they ask for."""

from contextlib import suppress
from typing import Any, Literal

from msgspec import Struct, field

from leveret.broker.catalog import changes
from leveret.broker.catalog.keys import QUORUM, STREAM
from leveret.broker.catalog.passwords import RABBITMQ_DIGESTS, SCRYPT, check_hash, verify_password
from leveret.broker.catalog.refusals import invalid
from leveret.broker.catalog.topology import TYPE_ARGUMENT
from leveret.broker.management.context import Context
from leveret.broker.management.encoding import Object, as_table, convert, convert_field
from leveret.broker.message.errors import BrokerError
from leveret.broker.schema.catalog_pb2 import Change

Tags = str | list[str]
Limits = dict[str, Any] | list[Any] | None


def tag_list(tags: Tags | None) -> list[str] | None:
    if tags is None:
        return None
    return [tag.strip() for tag in (tags.split(",") if isinstance(tags, str) else tags) if tag.strip()]


def limits_in(value: object) -> dict[str, int]:
    """Some versions of RabbitMQ write a list: of pairs, of objects, or of what its API lists for each vhost."""
    if isinstance(value, list):
        return {name: limit for item in value for name, limit in limits_in(_listed_limits(item)).items()}
    return {name: convert_field(name, limit, int) for name, limit in convert(value or {}, dict[str, Any]).items()}


def _listed_limits(item: object) -> dict[str, Any]:
    match item:
        case [str(name), limit] | {"name": str(name), "value": int(limit)}:
            return {name: limit}
        case {"value": dict(limits)} | dict(limits):
            return limits
    raise invalid("limits must be an object of names and numbers")


class UserRecord(Struct):
    name: str
    tags: Tags
    password: str | None = None  # Call `hash_password` before `change`.
    password_hash: str | None = None
    hashing_algorithm: str | None = None
    limits: Limits = None

    def __post_init__(self) -> None:
        if self.password and self.password_hash:
            raise ValueError("give a password or a password_hash, not both")
        if self.password == "" and self.password_hash is None:
            self.password_hash = ""

    @property
    def is_administrator(self) -> bool:
        return "administrator" in (tag_list(self.tags) or ()) and bool(self.password or self.password_hash)

    async def hash_password(self, context: Context) -> None:
        """A password that the user has already keeps its hash, and so the user's sessions."""
        if not self.password:
            return
        user, run = context.catalog.users.get(self.name), context.node.loop.run_in_executor
        stored = user.password_hash if user and user.algorithm == SCRYPT else ""
        is_same = await run(None, verify_password, self.password, stored, SCRYPT)
        self.password_hash = stored if is_same else await context.frontend.logins.hash(self.password)
        self.hashing_algorithm = SCRYPT

    def change(self) -> Change:
        algorithm = self.hashing_algorithm or _algorithm_of(self.password_hash or "")
        if (full_name := f"rabbit_password_hashing_{algorithm.lower().replace('-', '')}") in RABBITMQ_DIGESTS:
            algorithm = full_name
        return changes.put_user(
            self.name, password_hash=self.password_hash, algorithm=algorithm, tags=tag_list(self.tags)
        )


def _algorithm_of(password_hash: str) -> str:
    """Old exports name none. No two make hashes of the same length."""
    for algorithm in (*RABBITMQ_DIGESTS, SCRYPT):
        with suppress(BrokerError):
            check_hash(password_hash, algorithm)
            return algorithm
    raise invalid("the password hash is not one that a known algorithm makes")


class VHostMetadata(Struct, kw_only=True):
    description: str | None = None
    tags: Tags | None = None
    default_queue_type: str | None = None
    protected_from_deletion: bool | None = None


class VHostRecord(VHostMetadata):
    name: str
    metadata: VHostMetadata | None = None
    tracing: bool | None = None
    limits: Limits = None

    def change(self) -> Change:
        def given(name: str) -> Any:
            return getattr(self.metadata, name, None) if getattr(self, name) is None else getattr(self, name)

        return changes.put_vhost(
            self.name,
            description=given("description"),
            tags=tag_list(given("tags")),
            default_queue_type=given("default_queue_type"),
            protected=given("protected_from_deletion"),
            tracing=self.tracing,
        )


class InVHost(Struct):
    vhost: str


class PermissionRecord(InVHost):
    user: str
    configure: str
    write: str
    read: str

    def change(self) -> Change:
        return changes.put_permission(self.vhost, self.user, self.configure, self.write, self.read)


class TopicPermissionRecord(InVHost):
    user: str
    exchange: str
    write: str
    read: str

    def change(self) -> Change:
        return changes.put_topic_permission(self.vhost, self.user, self.exchange, self.write, self.read)


class PolicyRecord(InVHost):
    name: str
    pattern: str
    definition: dict[str, Any]
    priority: int = 0
    apply_to: str = field(default="all", name="apply-to")

    def change(self, operator: bool = False) -> Change:
        return changes.put_policy(
            self.vhost,
            self.name,
            self.pattern,
            self.definition,
            priority=self.priority,
            apply_to=self.apply_to,
            operator=operator,
        )


class ParameterRecord(InVHost):
    component: str
    name: str
    value: Any
    paused: bool | None = None  # Of a shovel or an upstream.

    def change(self) -> Change:
        return changes.put_parameter(self.vhost, self.component, self.name, self.value, self.paused)


class GlobalParameterRecord(Struct):
    name: str
    value: Any

    def change(self) -> Change:
        return changes.put_global_parameter(self.name, self.value)


class ExchangeRecord(InVHost):
    name: str
    type: str
    durable: bool = True
    auto_delete: bool = False
    internal: bool = False
    arguments: Object = None

    def change(self, down: list[str] | None = None) -> Change:
        return changes.declare_exchange(
            self.vhost,
            self.name,
            self.type,
            durable=self.durable,
            auto_delete=self.auto_delete,
            internal=self.internal,
            arguments=as_table(self.arguments),
            down=down or (),
        )


class QueueRecord(InVHost):
    name: str
    durable: bool = True
    auto_delete: bool = False
    arguments: Object = None
    node: str | None = None
    type: str | None = None

    @property
    def named_type(self) -> str | None:
        return self.type.removeprefix("rabbit_").removesuffix("_queue") if self.type else None

    def change(self, node: str = "", down: list[str] | None = None) -> Change:
        """Some tools send the type `classic` for want of another, so that asks for nothing."""
        if self.named_type in (QUORUM, STREAM):
            self.arguments = {TYPE_ARGUMENT: self.named_type} | as_table(self.arguments)
            if self.arguments[TYPE_ARGUMENT] != self.named_type:
                raise invalid(f"the type '{self.type}' contradicts the argument {TYPE_ARGUMENT}")
        return self.declaration(node, down)

    def declaration(self, node: str = "", down: list[str] | None = None) -> Change:
        """By its arguments alone."""
        return changes.declare_queue(
            self.vhost,
            self.name,
            durable=self.durable,
            auto_delete=self.auto_delete,
            arguments=as_table(self.arguments),
            node=node,
            down=down or (),
        )


class BindingRecord(InVHost):
    source: str
    destination: str
    destination_type: Literal["queue", "exchange"]
    routing_key: str | None = None
    arguments: Object = None

    def change(self) -> Change:
        return changes.bind(
            self.vhost,
            self.source,
            self.destination,
            self.routing_key or "",
            as_table(self.arguments),
            to_exchange=self.destination_type == "exchange",
        )
