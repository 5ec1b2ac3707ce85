"""Who may do what. Each check reads the present catalog, and raises BrokerError to refuse."""

import re
from collections.abc import Iterable
from typing import Final, Literal

from leveret.broker.catalog.keys import EVENT_EXCHANGE
from leveret.broker.catalog.model import User, VHost
from leveret.broker.catalog.patterns import compile_pattern
from leveret.broker.catalog.refusals import refused, resource
from leveret.broker.catalog.state import State
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.message.tables import decode_table, to_text
from leveret.broker.schema import catalog_pb2 as pb

Action = Literal["configure", "write", "read"]
Kind = Literal["queue", "exchange"]

ACTIONS: Final[tuple[Action, ...]] = ("configure", "write", "read")
DEFAULT_EXCHANGE_ALIAS: Final = "amq.default"
CLIENT_ID_VARIABLE: Final = "{client_id}"  # In a topic permission, for MQTT.


class Access:
    """Answers are remembered by the compiled patterns themselves, so a changed permission leaves nothing stale."""

    def __init__(self, catalog: State) -> None:
        self._catalog = catalog

    def reaches(self, user: User, vhost: VHost) -> bool:
        return user.grants.reaches(vhost.name) if user.grants else user.name in vhost.permissions

    def check_vhost(self, user: User, vhost: str) -> None:
        if vhost not in self._catalog.vhosts:
            raise BrokerError(ErrorKind.NOT_ALLOWED, f"vhost {vhost} not found")
        if not self.reaches(user, self._catalog.vhosts[vhost]):
            raise BrokerError(ErrorKind.NOT_ALLOWED, f"access to vhost '{vhost}' refused for user '{user.name}'")

    def permits(self, user: User, vhost: str, action: Action, kind: Kind, name: str) -> bool:
        host = self._catalog.vhosts.get(vhost)
        if host is None:
            return False
        if user.grants is not None:
            return user.grants.permits(vhost, action, name or _unnamed(kind))
        permission = host.permissions.get(user.name)
        return permission is not None and permission.patterns[action].matches(name or _unnamed(kind))

    def check_resource(self, user: User, vhost: str, action: Action, kind: Kind, name: str) -> None:
        if not self.permits(user, vhost, action, kind, name):
            subject = resource(kind, name or _unnamed(kind), vhost)
            raise refused(f"{action} access to {subject} refused for user '{user.name}'")

    def check_passive(self, user: User, vhost: str, kind: Kind, name: str) -> None:
        """A passive declare needs any one permission."""
        if not any(self.permits(user, vhost, action, kind, name) for action in ACTIONS):
            self.check_resource(user, vhost, "configure", kind, name)

    def check_topic(
        self,
        user: User,
        vhost: str,
        action: Literal["write", "read"],
        exchange: str,
        keys: Iterable[str],
        client_id: str | None = None,
    ) -> None:
        """If the exchange routes by topic, restricts a token, and a user who has a topic permission for it."""
        host, grants = self._catalog.vhosts.get(vhost), user.grants
        if host is None or not (host.topic_permissions or grants):
            return
        source = host.router.exchanges.get(exchange)
        if source is None or source.routes_as != "topic":
            return
        if grants is not None:
            forbidden = [key for key in keys if not grants.permits_topic(vhost, action, exchange, key)]
        elif permission := host.topic_permissions.get((user.name, exchange)):
            pattern = permission.patterns[action]
            if client_id is not None and CLIENT_ID_VARIABLE in pattern.text:
                pattern = compile_pattern(pattern.text.replace(CLIENT_ID_VARIABLE, re.escape(client_id)))
            forbidden = [key for key in keys if not pattern.matches(key)]
        else:
            return
        if forbidden:
            subject = resource("exchange", exchange, vhost)
            raise refused(f"{action} access to topic '{forbidden[0]}' in {subject} refused for user '{user.name}'")

    def check_change(self, user: User, change: pb.Change) -> None:
        """All that declaring, amending, deleting, binding or unbinding needs. Other changes go by tags, not here."""
        match change.WhichOneof("kind"):
            case "declare_queue":
                self._check_declare(user, "queue", change.declare_queue)
            case "declare_exchange":
                self._check_declare(user, "exchange", change.declare_exchange)
            case "amend_queue":
                if queue := self._catalog.queues_by_id.get(change.amend_queue.id):
                    self.check_resource(user, queue.vhost, "configure", "queue", queue.name)
                    self._check_diversion(user, queue.vhost, "queue", queue.name, change.amend_queue.arguments)
            case "delete_queue":
                if queue := self._catalog.queues_by_id.get(change.delete_queue):
                    self.check_resource(user, queue.vhost, "configure", "queue", queue.name)
            case "delete_exchange":
                request = change.delete_exchange
                self.check_resource(user, request.vhost, "configure", "exchange", request.name)
            case "bind":
                self._check_binding(user, change.bind)
            case "unbind":
                self._check_binding(user, change.unbind)
            case other:
                raise AssertionError(f"no resource permission governs {other}")

    def _check_declare(self, user: User, kind: Kind, request: pb.DeclareQueue | pb.Exchange) -> None:
        self.check_resource(user, request.vhost, "configure", kind, request.name)
        vhost = self._catalog.vhosts[request.vhost]
        if request.name not in (vhost.queues if kind == "queue" else vhost.router.exchanges):
            self._check_diversion(user, request.vhost, kind, request.name, request.arguments)

    def _check_diversion(self, user: User, vhost: str, kind: Kind, name: str, arguments: bytes) -> None:
        """Naming a dead-letter or alternate exchange reads from the one thing and writes to the other."""
        target = decode_table(arguments).get("x-dead-letter-exchange" if kind == "queue" else "alternate-exchange")
        if isinstance(target, str):
            self.check_resource(user, vhost, "read", kind, name)
            self.check_resource(user, vhost, "write", "exchange", target)

    def _check_binding(self, user: User, binding: pb.Binding) -> None:
        kind: Kind = "exchange" if binding.to_exchange else "queue"
        self.check_resource(user, binding.vhost, "write", kind, binding.destination)
        self.check_resource(user, binding.vhost, "read", "exchange", binding.source)
        if binding.source == EVENT_EXCHANGE and {"monitoring", "administrator"}.isdisjoint(user.tags):
            raise refused(f"{EVENT_EXCHANGE} tells of every vhost, so user '{user.name}' needs the tag 'monitoring'")
        self.check_topic(user, binding.vhost, "read", binding.source, [to_text(binding.key)])


def _unnamed(kind: Kind) -> str:
    return DEFAULT_EXCHANGE_ALIAS if kind == "exchange" else ""
