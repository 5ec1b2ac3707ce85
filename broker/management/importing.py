"""Reads a definitions file, and makes it one change to the catalog."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Final, TypeVar

from leveret.broker.catalog import changes
from leveret.broker.catalog.keys import CLASSIC
from leveret.broker.catalog.passwords import SCRYPT, verify_password
from leveret.broker.catalog.planning import plan
from leveret.broker.catalog.refusals import invalid, resource
from leveret.broker.catalog.state import STANDARD_EXCHANGES, State
from leveret.broker.catalog.topology import TYPE_ARGUMENT
from leveret.broker.management import records
from leveret.broker.management.context import Context
from leveret.broker.management.encoding import as_table, convert, convert_field, parse
from leveret.broker.management.exporting import OPERATOR_POLICY, VHOST_LIMITS
from leveret.broker.management.pacing import mapped
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.routing.exchange import EXCHANGE_TYPES
from leveret.broker.schema.catalog_pb2 import Change

T = TypeVar("T")

CLUSTER_SECTIONS: Final = ("users", "vhosts", "permissions", "topic_permissions", "global_parameters")
VHOST_SECTIONS: Final = ("parameters", "policies", "exchanges", "queues", "bindings")
SECTIONS: Final = CLUSTER_SECTIONS + VHOST_SECTIONS
# Of RabbitMQ's federation and sharding plugins. Any other unknown key is taken for a mistake.
PLUGIN_POLICY_KEYS: Final = ("federation-upstream", "federation-upstream-set", "shards-per-node", "routing-key")


class Definitions:
    """Raises BrokerError if the file is malformed. With `into`, all of it goes to that vhost."""

    def __init__(self, data: bytes, into: str | None = None) -> None:
        document = parse(data, most_tokens=None)
        if not isinstance(document, dict) or document.keys().isdisjoint(SECTIONS):
            raise invalid(f"these are not definitions: expected an object with some of {', '.join(SECTIONS)}")
        self.not_applied: list[str] = []
        self._sections = {name: _items(name, document.get(name)) for name in SECTIONS}
        for name, value in document.items():
            is_foreign = name in CLUSTER_SECTIONS and into is not None
            if (is_foreign or name not in SECTIONS) and isinstance(value, list) and value:
                self._sections[name] = []
                reason = "it does not belong to one vhost" if is_foreign else "it is unknown"
                self.not_applied.append(f"section '{name}': {reason}")
        self._place_in(into)
        self._users = self._read("users", records.UserRecord)
        self._vhosts = self._read("vhosts", records.VHostRecord)
        self._plain: list[records.PermissionRecord | records.TopicPermissionRecord | records.GlobalParameterRecord] = [
            *self._read("permissions", records.PermissionRecord),
            *self._read("topic_permissions", records.TopicPermissionRecord),
            *self._read("global_parameters", records.GlobalParameterRecord),
        ]
        self._parameters = self._read("parameters", records.ParameterRecord)
        self._policies = self._read("policies", records.PolicyRecord)
        self._exchanges = self._read("exchanges", records.ExchangeRecord)
        self._queues = self._read("queues", records.QueueRecord)
        self._bindings = self._read("bindings", records.BindingRecord)

    def _place_in(self, into: str | None) -> None:
        items = [item for name in VHOST_SECTIONS for item in self._sections[name]]
        if into is None:
            if items and not any("vhost" in item for item in items):
                raise invalid("these definitions name no vhost: import them into one, at /api/definitions/VHOST")
            return
        if len({str(item["vhost"]) for item in items if "vhost" in item}) > 1:
            raise invalid("these definitions are of several vhosts: import them into the cluster, at /api/definitions")
        for item in items:
            item["vhost"] = into

    def _read(self, section: str, shape: type[T]) -> list[T]:
        read = []
        for place, item in enumerate(self._sections[section], 1):
            name = f" ({item['name']!r})" if isinstance(item.get("name"), str) else ""
            read.append(convert_field(f"item {place}{name} of {section}", item, shape))
        return read

    async def apply(self, context: Context) -> None:
        """Changes everything or nothing. Afterwards `not_applied` is complete."""
        for user in self._users:
            await hash_password_of(context, user)
        catalog = context.catalog
        absent = self._set_aside_plugin_exchanges()
        steps: list[Change | None] = [*self._administration()]
        steps += await mapped(lambda record: self._exchange(catalog, record), self._exchanges)
        steps += await mapped(lambda record: self._queue(catalog, record), self._queues)
        steps += await mapped(lambda record: self._binding(absent, record), self._bindings)
        try:
            await context.node.catalog_replica.change(changes.import_all(filter(None, steps), down=context.node.down))
        except BrokerError as error:  # What the file refers to and lacks is the file's fault.
            raise error if error.kind == ErrorKind.UNAVAILABLE else invalid(error.detail) from None

    def _administration(self) -> Iterator[Change]:
        for user in self._users:
            with _blaming(f"user '{user.name}'"):
                yield user.change()
                yield changes.set_user_limits(user.name, records.limits_in(user.limits))
        for vhost in self._vhosts:
            with _blaming(f"vhost '{vhost.name}'"):
                yield vhost.change()
                yield changes.set_vhost_limits(vhost.name, records.limits_in(vhost.limits))
        yield from (record.change() for record in self._plain)
        for policy in self._policies:
            with _blaming(resource("policy", policy.name, policy.vhost)):
                yield from self._policy(policy)
        yield from map(self._parameter, self._parameters)

    def _parameter(self, parameter: records.ParameterRecord) -> Change:
        subject = resource(parameter.component, parameter.name, parameter.vhost)
        with _blaming(subject):
            if parameter.component == VHOST_LIMITS:
                return changes.set_vhost_limits(parameter.vhost, records.limits_in(parameter.value))
            if parameter.component == OPERATOR_POLICY:
                rule = convert(parameter.value, dict[str, Any]) | {"vhost": parameter.vhost, "name": parameter.name}
                return convert(rule, records.PolicyRecord).change(operator=True)
            self.not_applied.append(f"{subject}: it is stored, but nothing here acts on it")
            return parameter.change()

    def _policy(self, policy: records.PolicyRecord) -> Iterator[Change]:
        foreign = [key for key in policy.definition if key in PLUGIN_POLICY_KEYS]
        for key in foreign:
            del policy.definition[key]
            subject = resource("policy", policy.name, policy.vhost)
            self.not_applied.append(f"key '{key}' of {subject}: it needs a RabbitMQ plugin")
        if policy.definition or not foreign:
            yield policy.change()

    def _set_aside_plugin_exchanges(self) -> set[tuple[str, str]]:
        foreign = [each for each in self._exchanges if each.type.startswith("x-") and each.type not in EXCHANGE_TYPES]
        for each in foreign:
            subject = resource("exchange", each.name, each.vhost)
            self.not_applied.append(f"{subject}: its type, {each.type}, needs a RabbitMQ plugin")
        absent = {(each.vhost, each.name) for each in foreign}
        self._exchanges = [each for each in self._exchanges if each.name and (each.vhost, each.name) not in absent]
        return absent

    def _exchange(self, catalog: State, record: records.ExchangeRecord) -> Change:
        change, vhost = record.change(), catalog.vhosts.get(record.vhost)
        if vhost and record.name in vhost.router.exchanges:
            self._note_if_different(catalog, change, resource("exchange", record.name, record.vhost))
        elif record.name.startswith("amq.") and record.name not in STANDARD_EXCHANGES:
            self.not_applied.append(f"{resource('exchange', record.name, record.vhost)}: its name is reserved")
        return change

    def _queue(self, catalog: State, record: records.QueueRecord) -> Change:
        change, vhost = record.change(), catalog.vhosts.get(record.vhost)
        subject = resource("queue", record.name, record.vhost)
        if record.name.startswith("amq."):
            self.not_applied.append(f"{subject}: its name is reserved")
        elif vhost and record.name in vhost.queues:
            self._note_if_different(catalog, change, subject)
        elif record.type not in (None, CLASSIC) and TYPE_ARGUMENT not in as_table(record.arguments):
            self.not_applied.append(f"the field 'type' of {subject}: only {TYPE_ARGUMENT} or the vhost sets the type")
        return change

    def _note_if_different(self, catalog: State, change: Change, subject: str) -> None:
        try:
            plan(catalog, change)
        except BrokerError as error:
            self.not_applied.append(f"{subject}: it stays as it is ({error.detail})")

    def _binding(self, absent: set[tuple[str, str]], record: records.BindingRecord) -> Change | None:
        ends = [record.source, record.destination] if record.destination_type == "exchange" else [record.source]
        if any((record.vhost, end) in absent for end in ends):
            subject = f"the binding from '{record.source}' to '{record.destination}' in vhost '{record.vhost}'"
            self.not_applied.append(f"{subject}: its exchange was left out")
            return None
        return record.change() if record.source else None


@contextmanager
def _blaming(subject: str) -> Iterator[None]:
    try:
        yield
    except BrokerError as error:
        raise invalid(f"{subject}: {error.detail}") from None


def _items(section: str, value: object) -> list[dict[str, Any]]:
    return convert_field(section, [] if value is None else value, list[dict[str, Any]])


async def hash_password_of(context: Context, record: records.UserRecord) -> None:
    """A password that the user has already keeps its hash, and so the user's sessions."""
    if not record.password:
        return
    user, run = context.catalog.users.get(record.name), context.node.loop.run_in_executor
    if (
        user
        and user.algorithm == SCRYPT
        and await run(None, verify_password, record.password, user.password_hash, SCRYPT)
    ):
        record.password_hash = user.password_hash
    else:
        record.password_hash = await context.frontend.logins.hash(record.password)
    record.hashing_algorithm = SCRYPT
