"""Validates and plans changes to queues, exchanges and bindings."""

from contextlib import suppress
from dataclasses import replace
from typing import Final

from leveret.broker.catalog.keys import (
    ARGUMENTS,
    CLASSIC,
    KEYS,
    QUEUE_TYPES,
    QUORUM,
    STREAM,
    TOPIC_LOG,
    TOPIC_LOG_NAME,
    parse_arguments,
)
from leveret.broker.catalog.model import Form, Owner, Queue, VHost
from leveret.broker.catalog.refusals import (
    check_name,
    check_not_default,
    check_same,
    check_same_argument,
    check_unreserved,
    inequivalent,
    invalid,
    missing,
    refused,
    resource,
    type_name,
)
from leveret.broker.catalog.settings import REPLICAS_MAX
from leveret.broker.catalog.state import Plan, State
from leveret.broker.message.errors import BrokerError
from leveret.broker.message.tables import SHORT_STRING_BYTES_MAX, Table, decode_table, encode_table, to_text
from leveret.broker.message.traits import DIRECT_REPLY_TO
from leveret.broker.routing.exchange import Binding, Exchange, check_exchange_type
from leveret.broker.schema import catalog_pb2 as pb

ARGUMENT_BYTES_MAX: Final = 128 << 10  # What a method frame of the usual greatest size can carry.
FORMER_FORMS_MAX: Final = 16  # The original declaration and the latest others stay equivalent.
TYPE_ARGUMENT: Final = "x-queue-type"


def connection_of(change: pb.Change) -> Owner | None:
    asker = change.connection
    return Owner(asker.node, asker.boot, asker.connection) if change.HasField("connection") else None


def _arguments(encoded: bytes) -> Table:
    if len(encoded) > ARGUMENT_BYTES_MAX:
        raise invalid(f"the arguments take more than {ARGUMENT_BYTES_MAX} bytes")
    return decode_table(encoded)


def _check_text_argument(name: str, arguments: Table, subject: str) -> None:
    if not isinstance(arguments.get(name, ""), str):
        raise invalid(f"invalid type '{type_name(arguments[name])}' for arg '{name}' in {subject}")


def declare_queue(state: State, change: pb.Change) -> Plan:
    request = change.declare_queue
    vhost = state.vhost(request.vhost)
    if not (request.server_named and request.name.startswith("amq.gen-")):
        check_unreserved("queue", request.name)
    owner = connection_of(change) if request.exclusive else None
    if existing := vhost.queues.get(request.name):
        arguments, durable = _arguments(request.arguments), request.durable and not request.exclusive
        if existing.owner != owner or request.exclusive != (owner is not None):
            raise existing.locked()
        if (durable, request.auto_delete) != (existing.durable, existing.auto_delete):
            check_same("durable", existing.subject, durable, existing.durable)
            check_same("auto_delete", existing.subject, request.auto_delete, existing.auto_delete)
        _check_equivalent(existing, arguments, _default_type(vhost, request) or CLASSIC)
        return None

    queue = draft_queue(state, change)
    check_name("queue", request.name)
    if request.exclusive and not (owner and owner.node in state.nodes and state.nodes[owner.node].boot == owner.boot):
        raise invalid(f"exclusive {resource('queue', request.name, vhost.name)} needs an open connection to own it")
    _check_declaration(queue)
    if request.server_named and queue.type != CLASSIC:
        raise invalid(f"Cannot declare a server-named queue for type rabbit_{queue.type}_queue")
    check_room(vhost, request.name)
    return lambda: state.create_queue(queue, change, change.node)


def _lasts(request: pb.DeclareQueue) -> bool:
    return request.durable and not request.exclusive and not request.auto_delete


def _default_type(vhost: VHost, request: pb.DeclareQueue) -> str:
    """A queue that may vanish is classic whatever the vhost's default."""
    return vhost.default_queue_type if _lasts(request) and not request.server_named else ""


def draft_queue(state: State, change: pb.Change, vhost: VHost | None = None) -> Queue:
    """The queue that a declaration would create, not yet checked."""
    request = change.declare_queue
    vhost, arguments = vhost or state.vhost(request.vhost), _arguments(request.arguments)
    default_type, durable = _default_type(vhost, request), request.durable and not request.exclusive
    named_type = arguments.get(TYPE_ARGUMENT, request.restored.type or default_type or CLASSIC)
    owner = connection_of(change) if request.exclusive else None
    queue = Queue(state.next_queue_id, vhost.name, request.name, str(named_type), durable, request.auto_delete, owner)
    queue.level, queue.arguments = state.level, arguments
    # RabbitMQ 4 and its tools write `classic` on every vhost, so that default is nobody's wish for one replica.
    asks_for_one = TYPE_ARGUMENT in arguments or (state.level < 2 and default_type == CLASSIC)
    queue.replicated = queue.type != CLASSIC or (_lasts(request) and not asks_for_one)
    if request.HasField("restored"):
        _check_replicas(queue, request.restored.chosen_replicas)
        queue.replicated = queue.type != CLASSIC or (durable and request.restored.replicated)
        queue.chosen_replicas = request.restored.chosen_replicas
        queue.former = tuple(Form(form.type, _arguments(form.arguments)) for form in request.restored.former)
        queue.former = queue.former[:FORMER_FORMS_MAX]
    return queue


def _check_replicas(queue: Queue, replicas: int) -> None:
    if replicas > REPLICAS_MAX:
        raise invalid(f"a {'stream' if queue.type == STREAM else 'queue'} may have at most {REPLICAS_MAX} replicas")
    if replicas > 1 and not queue.durable:
        raise invalid(f"cannot replicate {queue.subject}, which is not durable")


def _check_declaration(queue: Queue) -> None:
    subject = queue.subject
    if queue.type not in QUEUE_TYPES:
        raise invalid(f"invalid arg '{TYPE_ARGUMENT}' for {subject}: unsupported queue type '{queue.type}'")
    _check_text_argument("x-dead-letter-exchange", queue.arguments, subject)
    parse_arguments(queue.arguments, queue.type, subject)
    if queue.type != CLASSIC:
        flags = {"auto-delete": queue.auto_delete, "exclusive-owner": queue.owner, "non-durable": not queue.durable}
        for flag, is_set in flags.items():
            if is_set:
                raise invalid(f"invalid property '{flag}' for {subject}")


def check_room(vhost: VHost, name: str) -> None:
    """Hidden queues count, as they cost what others do."""
    limit = vhost.limits.get("max-queues")
    if limit is not None and len(vhost.queues) >= limit:
        raise invalid(f"cannot declare queue '{name}': queue limit in vhost '{vhost.name}' ({limit}) is reached")


def _check_equivalent(queue: Queue, arguments: Table, default_type: str) -> None:
    if arguments == queue.arguments:
        return
    for form in queue.former:
        with suppress(BrokerError):
            _check_form(form, arguments, default_type, queue.subject)
            return
    _check_form(Form(queue.type, queue.arguments), arguments, default_type, queue.subject)


def _check_form(form: Form, arguments: Table, default_type: str, subject: str) -> None:
    for argument in arguments | form.arguments:
        if argument in ARGUMENTS and form.type in KEYS[ARGUMENTS[argument]].types:
            check_same_argument(argument, subject, arguments, form.arguments)
    if TYPE_ARGUMENT in arguments:
        check_same(TYPE_ARGUMENT, subject, arguments[TYPE_ARGUMENT], form.type)
    elif TYPE_ARGUMENT in form.arguments and form.type not in (default_type, CLASSIC):
        raise inequivalent(TYPE_ARGUMENT, subject, "none", f"the value '{form.type}' of type 'longstr'")


def amend_queue(state: State, change: pb.Change) -> Plan:
    request = change.amend_queue
    queue = state.queues_by_id.get(request.id)
    if queue is None:
        raise missing(f"queue with id {request.id}")
    arguments = _arguments(request.arguments) if request.HasField("arguments") else dict(queue.arguments)
    new_type = request.type if request.HasField("type") else str(arguments.get(TYPE_ARGUMENT, queue.type))
    if new_type != queue.type or TYPE_ARGUMENT in arguments or TYPE_ARGUMENT in queue.arguments:
        arguments[TYPE_ARGUMENT] = new_type  # An export names the type only here.
    replicas = request.replicas if request.HasField("replicas") else queue.chosen_replicas
    redeclared = (new_type, arguments) != (queue.type, queue.arguments)
    if not redeclared and replicas == queue.chosen_replicas:
        return None

    if new_type != queue.type and (queue.type, new_type) != (CLASSIC, QUORUM):
        raise invalid(f"cannot turn {queue.subject} from {queue.type} to {new_type}; only classic to quorum")
    if redeclared and queue.hidden:
        raise invalid(f"only the number of replicas of {queue.subject} can be changed")
    _check_replicas(queue, replicas)
    _check_declaration(replace(queue, type=new_type, arguments=arguments))

    def commit() -> None:
        if redeclared:
            former = (*queue.former, Form(queue.type, queue.arguments))
            queue.former = former[:1] + former[1:][1 - FORMER_FORMS_MAX :]
        queue.type, queue.arguments, queue.chosen_replicas = new_type, arguments, replicas
        queue.replicated |= new_type != CLASSIC
        state.update_settings(queue)

    return commit


def delete_queue(state: State, change: pb.Change) -> Plan:
    if given_up := state.given_up.get(change.delete_queue):
        return lambda: state.forget_given_up(given_up)
    queue = state.queues_by_id.get(change.delete_queue)
    if queue is None:
        return None
    if queue.delays_for is not None:
        raise refused(f"{queue.subject} can be deleted only with its exchange")
    return lambda: state.delete_queues([queue])


def open_topic_log(state: State, change: pb.Change) -> Plan:
    vhost = state.vhost(change.open_topic_log)
    if state.level < 2:
        raise invalid("MQTT needs feature level 2")
    if TOPIC_LOG_NAME in vhost.queues:
        return None
    queue = Queue(state.next_queue_id, vhost.name, TOPIC_LOG_NAME, TOPIC_LOG, True, replicated=True)
    return lambda: state.create_queue(queue, change)


def renew_queue(state: State, change: pb.Change) -> Plan:
    """Bindings go by name, so they stay."""
    queue = state.queues_by_id.get(change.renew_queue)
    if queue is None:
        return None

    def commit() -> None:
        state.make_way(queue)
        state.create_queue(replace(queue, id=state.next_queue_id), change, queue.founders[0].node)

    return commit


def give_up_queue(state: State, change: pb.Change) -> Plan:
    """Its successor avoids its nodes, whose present directories may be the mistake."""
    queue = state.queues_by_id.get(change.give_up_queue)
    if queue is None:
        return None

    def commit() -> None:
        state.make_way(queue)
        state.enter_given_up(queue)
        state.create_queue(replace(queue, id=state.next_queue_id), change, down=queue.layout.involved)

    return commit


def exchange_from(record: pb.Exchange) -> Exchange:
    return Exchange(
        record.name,
        record.type,
        durable=record.durable,
        auto_delete=record.auto_delete,
        internal=record.internal,
        arguments=_arguments(record.arguments),
    )


def declare_exchange(state: State, change: pb.Change) -> Plan:
    request = change.declare_exchange
    vhost = state.vhost(request.vhost)
    check_exchange_type(request.type)
    check_not_default(request.name)
    subject = resource("exchange", request.name, vhost.name)
    if existing := vhost.router.exchanges.get(request.name):
        for flag in ("type", "durable", "auto_delete", "internal"):
            check_same(flag, subject, getattr(request, flag), getattr(existing, flag))
        check_same_argument("alternate-exchange", subject, _arguments(request.arguments), existing.arguments)
        return None
    check_unreserved("exchange", request.name)
    check_name("exchange", request.name)
    exchange = exchange_from(request)
    _check_text_argument("alternate-exchange", exchange.arguments, subject)
    if exchange.holding_queue is not None:
        check_room(vhost, exchange.holding_queue)
    return lambda: state.create_exchange(vhost, exchange, change)


def delete_exchange(state: State, change: pb.Change) -> Plan:
    request = change.delete_exchange
    vhost = state.vhost(request.vhost)
    check_not_default(request.name)
    subject = resource("exchange", request.name, vhost.name)
    if request.name.startswith("amq."):
        raise refused(f"deletion of system {subject} not allowed")
    exchange = vhost.router.exchanges.get(request.name)
    if exchange is None:
        return None
    if request.if_unused and exchange.bindings:
        raise invalid(f"{subject} in use")
    return lambda: state.delete_unused_sources(vhost, state.delete_exchange(vhost, exchange))


def binding_from(request: pb.Binding) -> Binding:
    check_not_default(request.source)
    if request.to_exchange:
        check_not_default(request.destination)
    elif request.destination.startswith(DIRECT_REPLY_TO):
        raise refused(f"cannot bind or unbind to a volatile {resource('queue', request.destination, request.vhost)}")
    if len(request.key) > SHORT_STRING_BYTES_MAX:
        raise invalid(f"a binding key may have at most {SHORT_STRING_BYTES_MAX} bytes")
    arguments = request.arguments and encode_table(dict(sorted(_arguments(request.arguments).items())))
    return Binding(request.source, request.destination, request.to_exchange, to_text(request.key), arguments)


def bind(state: State, change: pb.Change) -> Plan:
    vhost = state.vhost(change.bind.vhost)
    binding = binding_from(change.bind)
    source = vhost.exchange(binding.source)
    if binding.to_exchange:
        vhost.exchange(binding.destination)
    else:
        vhost.queue(binding.destination, connection_of(change))
    if binding in source.bindings:
        return None
    source.matcher.check(binding.key, binding.encoded_arguments)
    return lambda: vhost.router.bind(binding)


def unbind(state: State, change: pb.Change) -> Plan:
    vhost = state.vhost(change.unbind.vhost)
    binding = binding_from(change.unbind)
    source = vhost.router.exchanges.get(binding.source)
    if source is None or binding not in source.bindings:
        return None
    queue = None if binding.to_exchange else vhost.queues.get(binding.destination)
    if queue is not None and queue.owner not in (None, connection_of(change)):
        raise queue.locked()

    def commit() -> None:
        vhost.router.unbind(binding)
        state.delete_unused_sources(vhost, [binding])

    return commit
