"""Turns definitions into changes to the catalog, and says what those will do."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Final, TypeVar

from msgspec import Struct, field

from leveret.broker.catalog import changes, shovels
from leveret.broker.catalog.admission import too_many_queues
from leveret.broker.catalog.keys import CLASSIC, QUEUE_TYPES
from leveret.broker.catalog.model import Form
from leveret.broker.catalog.planning import plan
from leveret.broker.catalog.refusals import invalid, resource
from leveret.broker.catalog.state import STANDARD_EXCHANGES, State
from leveret.broker.catalog.topology import TYPE_ARGUMENT, draft_queue
from leveret.broker.management import records
from leveret.broker.management.context import Context
from leveret.broker.management.definitions.batches import Batches
from leveret.broker.management.definitions.document import Document
from leveret.broker.management.definitions.exporting import OPERATOR_POLICY, VHOST_LIMITS, QueueDetails
from leveret.broker.management.encoding import as_table, convert
from leveret.broker.management.pacing import paced
from leveret.broker.message.errors import BrokerError
from leveret.broker.routing.exchange import EXCHANGE_TYPES
from leveret.broker.schema.catalog_pb2 import Change
from leveret.broker.schema.history_pb2 import Actor

T = TypeVar("T")

REMARKS_MAX: Final = 1000
# Of RabbitMQ's sharding plugin. Any other unknown key is taken for a mistake.
PLUGIN_POLICY_KEYS: Final = ("shards-per-node", "routing-key")


class Report(Struct):
    users_added: list[str] = []
    passwords_replaced: list[str] = []
    tags_changed: list[str] = []
    not_applied: list[str] = []
    changes: dict[str, int] = {}  # By section, how many of its items add or alter something.

    @property
    def needs_reading(self) -> bool:
        return bool(self.users_added or self.passwords_replaced or self.tags_changed or self.not_applied)


class ExportedQueue(records.QueueRecord):
    leveret: QueueDetails = field(default_factory=QueueDetails)


class Import:
    """With `unreplicated`, its classic queues get one replica."""

    def __init__(self, context: Context, documents: Sequence[Document], unreplicated: bool = False) -> None:
        self._context, self._documents, self._unreplicated = context, documents, unreplicated
        self._batches = Batches(context.node)
        self._rehearsal = self._batches.rehearsal
        self._report = Report()
        self._remarks_left_out = 0
        self._limits: list[Change] = []  # They come last, since a queue limit may be below the number of queues.
        self._absent_exchanges: set[tuple[str, str]] = set()

    async def rehearse(self) -> Report:
        """Changes nothing. Raises BrokerError if any of it is invalid."""
        queues_max = self._context.node.catalog_replica.queues_max
        if sum(each.count("queues") for each in self._documents) > max(
            queues_max, len(self._context.catalog.queues_by_id)
        ):
            raise too_many_queues(queues_max)
        self._remark(*(remark for document in self._documents for remark in document.not_applied))
        await self._administration()
        async for exchange in self._read("exchanges", records.ExchangeRecord):
            self._exchange(exchange)
        for document in self._documents:
            async for queue in paced(document.read("queues", ExportedQueue)):
                self._queue(queue, document.is_own)
        async for binding in self._read("bindings", records.BindingRecord):
            self._binding(binding)
        async for limits in paced(self._limits):
            self._add("limits", limits)
        if self._remarks_left_out:
            self._report.not_applied.append(f"{self._remarks_left_out} more")
        self._report.changes = dict(self._batches.counts)
        return self._report

    @property
    def rehearsed(self) -> State:
        """The catalog as the import would leave it, but for bindings."""
        return self._rehearsal.state

    async def apply(self, actor: Actor | None = None) -> None:
        """Does what was rehearsed. An error says how far it got."""
        await self._batches.apply(actor)

    def _read(self, section: str, shape: type[T]) -> AsyncIterator[T]:
        return paced(record for document in self._documents for record in document.read(section, shape))

    def _add(self, section: str, step: Change) -> None:
        self._remark(*self._batches.add(section, step))

    def _remark(self, *remarks: str) -> None:
        room = REMARKS_MAX - len(self._report.not_applied)
        self._report.not_applied += remarks[:room]
        self._remarks_left_out += len(remarks[room:])

    async def _administration(self) -> None:
        users = [user async for user in self._read("users", records.UserRecord)]
        # Administrators first, so that the file may hand that role from one user to another.
        async for user in paced(sorted(users, key=lambda user: not user.is_administrator)):
            await self._user(user)
        async for vhost in self._read("vhosts", records.VHostRecord):
            with _blaming(f"vhost '{vhost.name}'"):
                change = vhost.change()
                self._limits.append(changes.set_vhost_limits(vhost.name, records.limits_in(vhost.limits)))
            self._add("vhosts", change)
        async for permission in self._read("permissions", records.PermissionRecord):
            self._add("permissions", permission.change())
        async for topic_permission in self._read("topic_permissions", records.TopicPermissionRecord):
            self._add("topic_permissions", topic_permission.change())
        async for global_parameter in self._read("global_parameters", records.GlobalParameterRecord):
            self._add("global_parameters", global_parameter.change())
        async for policy in self._read("policies", records.PolicyRecord):
            self._policy(policy)
        async for parameter in self._read("parameters", records.ParameterRecord):
            self._parameter(parameter)

    async def _user(self, record: records.UserRecord) -> None:
        await record.hash_password(self._context)
        with _blaming(f"user '{record.name}'"):
            change, limits = record.change(), changes.set_user_limits(record.name, records.limits_in(record.limits))
        before = self._rehearsal.state.users.get(record.name)
        self._add("users", change)
        self._add("limits", limits)
        after = self._rehearsal.state.users[record.name]
        if before is None:
            self._report.users_added.append(after.name)
        if before and before.password_hash != after.password_hash:
            self._report.passwords_replaced.append(after.name)
        if before and set(before.tags) != set(after.tags):
            self._report.tags_changed.append(after.name)

    def _policy(self, policy: records.PolicyRecord) -> None:
        subject = resource("policy", policy.name, policy.vhost)
        needs = dict.fromkeys(PLUGIN_POLICY_KEYS, "a RabbitMQ plugin")
        if self._rehearsal.state.level < shovels.LEVEL:
            needs |= dict.fromkeys((shovels.UPSTREAM, shovels.UPSTREAM_SET), f"feature level {shovels.LEVEL}")
        foreign = [key for key in policy.definition if key in needs]
        for key in foreign:
            del policy.definition[key]
            self._remark(f"key '{key}' of {subject}: it needs {needs[key]}")
        if policy.definition or not foreign:
            with _blaming(subject):
                change = policy.change()
            self._add("policies", change)

    def _parameter(self, parameter: records.ParameterRecord) -> None:
        subject = resource(parameter.component, parameter.name, parameter.vhost)
        with _blaming(subject):
            if parameter.component == VHOST_LIMITS:
                self._limits.append(changes.set_vhost_limits(parameter.vhost, records.limits_in(parameter.value)))
                return
            if parameter.component == OPERATOR_POLICY:
                rule = convert(parameter.value, dict[str, Any]) | {"vhost": parameter.vhost, "name": parameter.name}
                change = convert(rule, records.PolicyRecord).change(operator=True)
            else:
                change = parameter.change()
        self._add("parameters", change)
        if parameter.component not in (OPERATOR_POLICY, *shovels.COMPONENTS):
            self._remark(f"{subject}: it is stored, but nothing here acts on it")

    def _exchange(self, record: records.ExchangeRecord) -> None:
        subject, vhost = resource("exchange", record.name, record.vhost), self._rehearsal.vhost(record.vhost)
        if not record.name:
            return
        if vhost and record.name in vhost.router.exchanges:
            if not self._remark_if_different(record.change(), subject):
                self._add("exchanges", record.change())
        elif record.type.startswith("x-") and record.type not in EXCHANGE_TYPES:
            self._absent_exchanges.add((record.vhost, record.name))
            self._remark(f"{subject}: its type, {record.type}, needs a RabbitMQ plugin")
        elif record.name.startswith("amq.") and record.name not in STANDARD_EXCHANGES:
            self._absent_exchanges.add((record.vhost, record.name))
            self._remark(f"{subject}: its name is reserved")
        else:
            self._add("exchanges", record.change())

    def _queue(self, record: ExportedQueue, is_own: bool) -> None:
        subject, vhost = resource("queue", record.name, record.vhost), self._rehearsal.vhost(record.vhost)
        if record.leveret.type_implied:
            as_table(record.arguments).pop(TYPE_ARGUMENT, None)
        with _blaming(subject):
            change = record.declaration()
        if record.name.startswith("amq."):
            self._remark(f"{subject}: its name is reserved")
        elif vhost and record.name in vhost.queues:
            self._remark_if_different(change, subject)
        else:
            if record.named_type not in (None, *QUEUE_TYPES):
                self._remark(f"the field 'type' of {subject}: there is no such type")
            with _blaming(subject):
                change = self._restored(record, change, is_own)
            self._add("queues", change)

    def _restored(self, record: ExportedQueue, change: Change, is_own: bool) -> Change:
        """RabbitMQ 4 writes `classic` on every queue, so only Leveret's own export shows that a client asked for it."""
        plain, details = draft_queue(self._rehearsal.state, change), record.leveret
        is_spelt_out = TYPE_ARGUMENT in plain.arguments
        kind = record.named_type if record.named_type in QUEUE_TYPES and not is_spelt_out else plain.type
        replicated = plain.durable and not plain.auto_delete and not (is_own and is_spelt_out)
        replicated, replicas = (replicated if details.replicated is None else details.replicated), details.replicas
        if kind != CLASSIC:
            replicated = True
        elif self._unreplicated:
            replicated, replicas = False, 0
        if (kind, replicated) == (plain.type, plain.replicated) and not (replicas or details.former):
            return change
        former = [Form(form.type, form.arguments) for form in details.former]
        return changes.restore_queue(change, str(kind), replicated, replicas, former)

    def _remark_if_different(self, change: Change, subject: str) -> bool:
        try:
            plan(self._rehearsal.state, change)
        except BrokerError as error:
            self._remark(f"{subject}: it stays as it is ({error.detail})")
            return True
        return False

    def _binding(self, record: records.BindingRecord) -> None:
        subject = f"the binding from '{record.source}' to '{record.destination}' in vhost '{record.vhost}'"
        ends = [record.source, record.destination] if record.destination_type == "exchange" else [record.source]
        if any((record.vhost, end) in self._absent_exchanges for end in ends):
            self._remark(f"{subject}: its exchange was left out")
        elif record.source:
            with _blaming(subject):
                change = record.change()
            self._add("bindings", change)


@contextmanager
def _blaming(subject: str) -> Iterator[None]:
    try:
        yield
    except BrokerError as error:
        raise invalid(f"{subject}: {error.detail}") from None
