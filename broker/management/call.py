"""One request, as its handler sees it."""

from dataclasses import dataclass
from enum import Enum
from typing import Any, Final, TypeVar

from aiohttp import hdrs, web

from leveret.broker.catalog import changes
from leveret.broker.catalog.access import DEFAULT_EXCHANGE_ALIAS
from leveret.broker.catalog.events import as_label
from leveret.broker.catalog.model import Queue, User, VHost
from leveret.broker.catalog.refusals import missing, resource
from leveret.broker.cluster.node import Node
from leveret.broker.management.context import Context
from leveret.broker.management.encoding import check_spelling, convert, convert_field, parse
from leveret.broker.management.memory import reserve_body
from leveret.broker.message.tables import FieldValue
from leveret.broker.routing.exchange import Exchange
from leveret.broker.schema.catalog_pb2 import Change
from leveret.broker.schema.history_pb2 import Actor

T = TypeVar("T")

NOBODY: Final = User("")


class Tag(Enum):
    """What a route asks of its user. The values are the user's tags that will do."""

    ANYONE = ()
    MANAGEMENT = ("management", "policymaker", "monitoring", "administrator")
    POLICYMAKER = ("policymaker", "administrator")
    MONITORING = ("monitoring", "administrator")
    ADMINISTRATOR = ("administrator",)

    def admits(self, user: User) -> bool:
        return self is Tag.ANYONE or any(tag in self.value for tag in user.tags)


@dataclass(slots=True)
class Call:
    context: Context
    request: web.Request
    user: User
    tag: Tag
    _body: bytes | None = None

    @property
    def node(self) -> Node:
        return self.context.node

    @property
    def path(self) -> dict[str, str]:
        """The variables of the route's path, decoded."""
        return self.request.match_info

    @property
    def actor(self) -> Actor:
        return actor_of(self.request, self.user)

    async def audit(self, kind: str, queue: Queue, /, **details: FieldValue) -> None:
        """Records what was done to a queue's messages."""
        await self.node.audit.record(kind, self.actor, queue.vhost, queue.delays_for or queue.name, **details)

    def option(self, name: str, kind: type[T], default: T) -> T:
        """From the query string."""
        text = self.request.query.get(name)
        return convert_field(name, text, kind) if text else default

    async def body(self, shape: type[T], /, **named: str) -> T:
        """`named` adds the fields that the path gives."""
        if self._body is None:
            await reserve_body(self.node.messenger.budget.requests, self.request)
            self._body = await self.request.clone().read()  # The request itself would keep it until the next one.
        document = convert(parse(self._body or b"{}"), dict[str, Any]) | named
        check_spelling(document, shape)
        return convert(document, shape)

    # What the user may see

    @property
    def sees_all_vhosts(self) -> bool:
        only_looks = self.request.method in ("GET", "HEAD") and self.tag is not Tag.POLICYMAKER
        return (Tag.MONITORING if only_looks else Tag.ADMINISTRATOR).admits(self.user)

    def sees(self, vhost: VHost) -> bool:
        return self.node.access.reaches(self.user, vhost) or self.sees_all_vhosts

    @property
    def vhost(self) -> VHost:
        """The one in the path. To a user who may not see it, it does not exist."""
        vhost = self.context.catalog.vhosts.get(self.path["vhost"])
        if vhost is None or not self.sees(vhost):
            raise missing(f"vhost '{self.path['vhost']}'")
        return vhost

    @property
    def vhosts(self) -> list[VHost]:
        """The one in the path, or else all that the user may see."""
        if "vhost" in self.path:
            return [self.vhost]
        return [vhost for _, vhost in sorted(self.context.catalog.vhosts.items()) if self.sees(vhost)]

    @property
    def queue(self) -> Queue:
        """The one in the path, to look at: it may be another connection's exclusive queue."""
        queue = self.vhost.queues.get(self.path["queue"])
        if queue is None or queue.hidden:
            raise missing(resource("queue", self.path["queue"], self.vhost.name))
        return queue

    def exchange_name(self, variable: str = "exchange") -> str:
        name = self.path.get(variable, "")
        return "" if name == DEFAULT_EXCHANGE_ALIAS else name

    def exchange(self, variable: str = "exchange") -> Exchange:
        exchange = self.vhost.router.exchanges.get(self.exchange_name(variable))
        if exchange is None:
            raise missing(resource("exchange", self.path[variable], self.vhost.name))
        return exchange

    # Changing the catalog

    async def change(self, change: Change) -> bool:
        return await self.node.catalog_replica.change(changes.by(self.actor, change))

    async def change_resource(self, change: Change) -> bool:
        """For queues, exchanges and bindings, which need permissions whatever the user's tags."""
        self.node.access.check_change(self.user, change)
        return await self.change(change)

    async def put(self, change: Change, existed: bool) -> web.Response:
        await self.change(change)
        return stored(created=not existed)

    async def delete(self, change: Change, what: str) -> None:
        if not await self.change(change):
            raise missing(what)


def actor_of(request: web.Request, user: User) -> Actor:
    client = as_label(request.headers.get(hdrs.USER_AGENT, "").partition(" ")[0])
    return Actor(user=user.name, protocol="HTTP", connection=request.remote or "", client=client)


def stored(created: bool) -> web.Response:
    return web.Response(status=201 if created else 204)
