"""Builds changes to the catalog. A builder raises BrokerError for what a change cannot carry.

Where a builder takes them, `node` is the declaring client's node, `down` the nodes that the proposer cannot reach, and
`connection` the asking connection, which owns an exclusive queue. An option left at None keeps its present value.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from typing import ParamSpec

from leveret.broker.catalog.documents import encode_document
from leveret.broker.catalog.model import Form, Owner, Queue
from leveret.broker.catalog.passwords import SCRYPT
from leveret.broker.catalog.refusals import invalid
from leveret.broker.message.tables import Table, encode_table, to_bytes
from leveret.broker.schema import catalog_pb2 as pb
from leveret.broker.schema.catalog_pb2 import Change
from leveret.broker.schema.history_pb2 import Actor
from leveret.broker.schema.undo_pb2 import Remains

P = ParamSpec("P")


def proposal(node: str, token: int, sequence: int, change: Change) -> bytes:
    """The data of a log entry."""
    return pb.Proposal(node=node, token=token, sequence=sequence, change=change).SerializeToString()


def _builder(build: Callable[P, Change]) -> Callable[P, Change]:
    @wraps(build)
    def checked(*args: P.args, **kwargs: P.kwargs) -> Change:
        try:
            return build(*args, **kwargs)
        except UnicodeEncodeError as error:
            raise invalid(f"names must be valid UTF-8, and {error.object!a} is not") from None
        except ValueError as error:
            raise invalid(str(error)) from None

    return checked


def by(actor: Actor | None, change: Change) -> Change:
    """Names who asks for it, for the audit trail."""
    if actor is not None:
        change.actor.CopyFrom(actor)
    return change


def one_line(name: str) -> str:
    """As RabbitMQ does with the names of queues and exchanges."""
    return name.replace("\n", "").replace("\r", "")


def _owner(connection: Owner | None) -> pb.Owner | None:
    if connection is None:
        return None
    return pb.Owner(node=connection.node, boot=connection.boot, connection=connection.connection)


def _table(arguments: Table | None) -> bytes:
    return encode_table(arguments) if arguments else b""


def _int64(name: str, value: int) -> int:
    """Protobuf's own refusal names no field."""
    if not -(1 << 63) <= value < 1 << 63:
        raise invalid(f"{name}: {value} has too many digits")
    return value


def _limits(name: str, limits: Mapping[str, int]) -> pb.Limits:
    return pb.Limits(name=name, limits={key: _int64(key, value) for key, value in limits.items()})


def _tags(tags: Iterable[str] | None) -> pb.Tags | None:
    return None if tags is None else pb.Tags(tags=tags)


@_builder
def register(address: str, directory_id: int) -> Change:
    return Change(register=pb.Register(address=address, directory_id=directory_id))


@_builder
def remove_node(name: str, *, if_vacated: bool = False, heirs: Mapping[int, str] | None = None) -> Change:
    return Change(remove_node=pb.RemoveNode(name=name, if_vacated=if_vacated, heirs=heirs))


@_builder
def set_draining(node: str, draining: bool, *, leaving: bool = False) -> Change:
    return Change(set_draining=pb.SetDraining(node=node, draining=draining, leaving=leaving))


def describe_node(node: str, zone: str, workers: int) -> Change:
    return Change(describe_node=pb.DescribeNode(node=node, zone=zone, workers=workers))


def raise_level(level: int) -> Change:
    return Change(raise_level=level)


@_builder
def move_queue(queue_id: int, formerly_assigned: Iterable[str], assigned_nodes: Iterable[str]) -> Change:
    return Change(
        move_queue=pb.MoveQueue(id=queue_id, formerly_assigned=formerly_assigned, assigned_nodes=assigned_nodes)
    )


@_builder
def finish_move(queue_id: int, move: int) -> Change:
    return Change(finish_move=pb.FinishMove(id=queue_id, move=move))


@_builder
def set_replica(queue_id: int, node: str, present: bool) -> Change:
    return Change(set_replica=pb.SetReplica(id=queue_id, node=node, present=present))


@_builder
def drop_transient(node: str, boot: int, shared_too: bool = False) -> Change:
    return Change(drop_transient=pb.DropTransient(node=node, boot=boot, shared_too=shared_too))


@_builder
def seed(user: str, password_hash: str, algorithm: str = SCRYPT) -> Change:
    return Change(seed=pb.User(name=user, password_hash=password_hash, algorithm=algorithm))


@_builder
def import_all(changes: Iterable[Change], *, down: Iterable[str] = ()) -> Change:
    """Takes puts, limits, declares and binds, in any order."""
    return Change(import_all=pb.Import(changes=changes), down=down)


@_builder
def declare_queue(
    vhost: str,
    name: str,
    *,
    durable: bool = True,
    exclusive: bool = False,
    auto_delete: bool = False,
    arguments: Table | None = None,
    server_named: bool = False,
    connection: Owner | None = None,
    node: str = "",
    down: Iterable[str] = (),
) -> Change:
    """For a `server_named` queue the caller has made up a name that starts with `amq.gen-`."""
    request = pb.DeclareQueue(
        vhost=vhost,
        name=one_line(name),
        durable=durable,
        exclusive=exclusive,
        auto_delete=auto_delete,
        arguments=_table(arguments),
        server_named=server_named,
    )
    return Change(declare_queue=request, connection=_owner(connection), node=node, down=down)


@_builder
def restore_queue(declaration: Change, type: str, replicated: bool, replicas: int, former: Iterable[Form]) -> Change:
    """A declaration, with what its arguments and its vhost cannot say. Needs feature level 2."""
    forms = [pb.Snapshot.Form(type=form.type, arguments=_table(form.arguments)) for form in former]
    restored = pb.Restored(type=type, replicated=replicated, chosen_replicas=replicas, former=forms)
    change = Change(declare_queue=pb.DeclareQueue(restored=restored))
    change.MergeFrom(declaration)
    return change


@_builder
def amend_queue(
    queue_id: int, *, type: str | None = None, replicas: int | None = None, arguments: Table | None = None
) -> Change:
    """`arguments` replaces them all. Zero `replicas` leaves the count to arguments and policies again."""
    encoded = None if arguments is None else _table(arguments)
    return Change(amend_queue=pb.AmendQueue(id=queue_id, type=type, replicas=replicas, arguments=encoded))


@_builder
def delete_queue(queue_id: int, actor: Actor | None = None, messages: int | None = None) -> Change:
    return Change(delete_queue=queue_id, actor=actor, messages=messages)


def undoably(deletion: Change, queue: Queue, remains: Remains, now_ms: int) -> Change:
    """The queue is kept, if its settings say so when the change is applied. Any other delete is for good."""
    if queue.settings.undo_ms or queue.revivals:
        deletion.remains.CopyFrom(remains)
        deletion.remains.deleted_ms = now_ms
    return deletion


@_builder
def undelete_queue(queue_id: int, name: str, with_bindings: bool, node: str, down: Iterable[str]) -> Change:
    request = pb.UndeleteQueue(id=queue_id, name=name, without_bindings=not with_bindings)
    return Change(undelete_queue=request, node=node, down=down)


def discard_queue(queue_id: int, revivals: int) -> Change:
    return Change(discard_queue=queue_id, remains=Remains(revivals=revivals))


@_builder
def renew_queue(queue_id: int) -> Change:
    return Change(renew_queue=queue_id)


def open_topic_log(vhost: str, down: Iterable[str] = ()) -> Change:
    return Change(open_topic_log=vhost, down=down)


def give_up_queue(queue_id: int) -> Change:
    return Change(give_up_queue=queue_id)


@_builder
def declare_exchange(
    vhost: str,
    name: str,
    type: str,
    *,
    durable: bool = True,
    auto_delete: bool = False,
    internal: bool = False,
    arguments: Table | None = None,
    down: Iterable[str] = (),
) -> Change:
    request = pb.Exchange(
        vhost=vhost,
        name=one_line(name),
        type=type,
        durable=durable,
        auto_delete=auto_delete,
        internal=internal,
        arguments=_table(arguments),
    )
    return Change(declare_exchange=request, down=down)


@_builder
def delete_exchange(vhost: str, name: str, *, if_unused: bool = False) -> Change:
    return Change(delete_exchange=pb.DeleteExchange(vhost=vhost, name=one_line(name), if_unused=if_unused))


def _binding(vhost: str, source: str, destination: str, key: str, arguments: Table | None, onward: bool) -> pb.Binding:
    return pb.Binding(
        vhost=vhost,
        source=one_line(source),
        destination=one_line(destination),
        to_exchange=onward,
        key=to_bytes(key),
        arguments=_table(arguments),
    )


@_builder
def bind(
    vhost: str,
    source: str,
    destination: str,
    key: str = "",
    arguments: Table | None = None,
    *,
    to_exchange: bool = False,
    connection: Owner | None = None,
) -> Change:
    return Change(bind=_binding(vhost, source, destination, key, arguments, to_exchange), connection=_owner(connection))


@_builder
def unbind(
    vhost: str,
    source: str,
    destination: str,
    key: str = "",
    arguments: Table | None = None,
    *,
    to_exchange: bool = False,
    connection: Owner | None = None,
) -> Change:
    binding = _binding(vhost, source, destination, key, arguments, to_exchange)
    return Change(unbind=binding, connection=_owner(connection))


@_builder
def put_vhost(
    name: str,
    *,
    description: str | None = None,
    tags: Iterable[str] | None = None,
    default_queue_type: str | None = None,
    protected: bool | None = None,
    tracing: bool | None = None,
) -> Change:
    record = pb.VHost(
        name=name, description=description, tags=_tags(tags), default_queue_type=default_queue_type, protected=protected
    )
    if tracing is not None:
        record.tracing = tracing
    return Change(put_vhost=record)


@_builder
def delete_vhost(name: str) -> Change:
    return Change(delete_vhost=pb.Name(name=name))


@_builder
def set_vhost_limits(vhost: str, limits: Mapping[str, int]) -> Change:
    """A negative value lifts a limit. Limits that are not named stay."""
    return Change(set_vhost_limits=_limits(vhost, limits))


@_builder
def put_user(
    name: str, *, password_hash: str | None = None, algorithm: str = SCRYPT, tags: Iterable[str] | None = None
) -> Change:
    return Change(put_user=pb.User(name=name, password_hash=password_hash, algorithm=algorithm, tags=_tags(tags)))


@_builder
def delete_user(name: str) -> Change:
    return Change(delete_user=pb.Name(name=name))


@_builder
def end_session(user: str, session_id: str, expires_at: int, now: int) -> Change:
    """Needs feature level 2."""
    return Change(end_session=pb.EndSession(user=user, id=session_id, expires_at=expires_at, now=now))


@_builder
def set_user_limits(user: str, limits: Mapping[str, int]) -> Change:
    """A negative value lifts a limit. Limits that are not named stay."""
    return Change(set_user_limits=_limits(user, limits))


@_builder
def put_permission(vhost: str, user: str, configure: str, write: str, read: str) -> Change:
    return Change(put_permission=pb.Permission(vhost=vhost, user=user, configure=configure, write=write, read=read))


@_builder
def delete_permission(vhost: str, user: str) -> Change:
    return Change(delete_permission=pb.Permission(vhost=vhost, user=user))


@_builder
def put_topic_permission(vhost: str, user: str, exchange: str, write: str, read: str) -> Change:
    record = pb.TopicPermission(vhost=vhost, user=user, exchange=exchange, write=write, read=read)
    return Change(put_topic_permission=record)


@_builder
def delete_topic_permission(vhost: str, user: str, exchange: str | None = None) -> Change:
    """With no exchange, all of the user's in the vhost."""
    return Change(delete_topic_permission=pb.TopicPermission(vhost=vhost, user=user, exchange=exchange))


@_builder
def put_policy(
    vhost: str,
    name: str,
    pattern: str,
    definition: object,
    *,
    priority: int = 0,
    apply_to: str = "all",
    operator: bool = False,
) -> Change:
    record = pb.Policy(
        vhost=vhost,
        name=name,
        operator=operator,
        pattern=pattern,
        apply_to=apply_to,
        priority=_int64("priority", priority),
        definition_json=encode_document(definition),
    )
    return Change(put_policy=record)


@_builder
def delete_policy(vhost: str, name: str, *, operator: bool = False) -> Change:
    return Change(delete_policy=pb.Policy(vhost=vhost, name=name, operator=operator))


@_builder
def put_parameter(vhost: str, component: str, name: str, value: object, paused: bool | None = None) -> Change:
    record = pb.Parameter(vhost=vhost, component=component, name=name, value_json=encode_document(value), paused=paused)
    return Change(put_parameter=record)


@_builder
def delete_parameter(vhost: str, component: str, name: str) -> Change:
    return Change(delete_parameter=pb.Parameter(vhost=vhost, component=component, name=name))


@_builder
def put_global_parameter(name: str, value: object) -> Change:
    return Change(put_global_parameter=pb.GlobalParameter(name=name, value_json=encode_document(value)))


@_builder
def delete_global_parameter(name: str) -> Change:
    return Change(delete_global_parameter=pb.Name(name=name))


def set_cluster_name(name: str) -> Change:
    return put_global_parameter("cluster_name", name)
