"""Says what a change did, as events. Kinds and details have RabbitMQ's names, where it has any.

Passwords and the values of parameters, which may hold some, are never among the details.
"""

from collections.abc import Iterator
from typing import Any, Final

from leveret.broker.catalog.bounded_log import Scope
from leveret.broker.catalog.keys import TOPIC_LOG
from leveret.broker.catalog.model import Queue
from leveret.broker.catalog.state import News, State
from leveret.broker.catalog.trail import CLUSTER, DELETED_VHOSTS
from leveret.broker.message.tables import FieldValue, Table, decode_table, encode_table, to_text
from leveret.broker.schema import catalog_pb2 as pb
from leveret.broker.schema.history_pb2 import Event
from leveret.raft.names import is_first_worker

TEXT_CHARACTERS_MAX: Final = 1024  # Of one detail.
# The vhost's own users may see these. All others are for monitoring users.
_TENANT_SUBJECTS: Final = ("queue.", "exchange.", "binding.", "policy.", "message.", "consumer.", "mqtt.")

# They are housekeeping, or their steps or the queues that they create and delete have the events.
_SILENT: Final = frozenset(
    (
        *("move_queue", "finish_move", "end_session", "open_topic_log", "import_all", "record_events"),
        *("declare_queue", "delete_queue", "renew_queue", "give_up_queue", "drop_transient", "describe_node"),
    )
)
_UNUSED: Final = "it was unused"
_LOST: Final = "its replicas were lost"
_REASONS: Final = {
    "delete_vhost": "its vhost was deleted",
    "drop_transient": "its node was down",
    "register": "its node restarted",
    "remove_node": "its node was removed",
    "renew_queue": _LOST,
    "give_up_queue": _LOST,
}


def event(kind: str, vhost: str = "", name: str = "", routine: bool = False, /, **details: FieldValue) -> Event:
    """Details that are None are left out."""
    table = {
        key: value[:TEXT_CHARACTERS_MAX] if isinstance(value, str) else value
        for key, value in details.items()
        if value is not None
    }
    return Event(kind=kind, vhost=vhost, name=as_label(name), details=encode_table(table), routine=routine)


def as_label(text: str) -> str:
    """A client's text, short and valid."""
    return text[:255] if text.isascii() else text[:255].encode(errors="replace").decode()


def _arguments(encoded: bytes) -> FieldValue:
    if len(encoded) > TEXT_CHARACTERS_MAX:
        return f"({len(encoded)} bytes)"
    # One level down, a table that is nested to the limit could not be encoded.
    shown: Table = {
        key: "(nested)" if isinstance(value, dict | list) else value for key, value in decode_table(encoded).items()
    }
    return shown or None


def _is_transient(queue: Queue) -> bool:
    return not queue.durable or queue.auto_delete


def scope_of(state: State, happened: Event) -> Scope:
    if not happened.kind.startswith(_TENANT_SUBJECTS):
        return CLUSTER
    vhost = state.vhosts.get(happened.vhost)
    return vhost.scope if vhost else DELETED_VHOSTS


def of_news(news: News, change: pb.Change) -> list[Event]:
    """Once the change has been made."""
    happened = list(news.events)
    for queue in news.deleted:
        if not queue.hidden:
            happened.append(_queue_deleted(queue, change))
        elif queue.type == TOPIC_LOG:
            happened.append(event("mqtt.cleared", queue.vhost))
    happened += [event("exchange.deleted", *each, True, reason=_UNUSED) for each in news.unused_exchanges]
    return happened + [_queue_created(queue) for queue in news.created if not queue.hidden]


def _queue_created(queue: Queue) -> Event:
    return event(
        "queue.created",
        queue.vhost,
        queue.name,
        _is_transient(queue),
        type=queue.type,
        durable=queue.durable,
        auto_delete=queue.auto_delete,
        exclusive=queue.owner is not None,
        arguments=_arguments(encode_table(queue.arguments)) if queue.arguments else None,
    )


def _queue_deleted(queue: Queue, change: pb.Change) -> Event:
    reason = _REASONS.get(change.WhichOneof("kind") or "")
    if reason is None and not change.HasField("actor"):
        if queue.owner:
            reason = "its connection closed"
        elif queue.auto_delete or queue.settings.HasField("expires_ms"):
            reason = _UNUSED
    messages = change.messages if change.HasField("messages") else None
    return event(
        "queue.deleted",
        queue.vhost,
        queue.name,
        _is_transient(queue) and not messages,
        type=queue.type,
        messages=messages,
        reason=reason,
    )


def describe(state: State, change: pb.Change) -> list[Event]:
    """For a change that is valid, will alter something, and has not been made yet."""
    kind = change.WhichOneof("kind") or ""
    if kind in _SILENT:
        return []
    record = getattr(change, kind)
    for describer in (_topology, _accounts, _settings, _membership):
        if events := list(describer(state, kind, record)):
            return events
    return [event(kind.replace("_", "."), getattr(record, "vhost", ""), getattr(record, "name", ""))]


def _topology(state: State, kind: str, record: Any) -> Iterator[Event]:
    match kind:
        case "amend_queue":
            queue = state.queues_by_id[record.id]
            given = {name: getattr(record, name) for name in ("type", "replicas") if record.HasField(name)}
            if record.HasField("arguments"):
                given["arguments"] = _arguments(record.arguments) or {}
            yield event("queue.changed", queue.vhost, queue.name, **given)
        case "undelete_queue":
            was = state.deleted.get(record.id) or state.deleted_empty[record.id]
            yield event("queue.undeleted", was.vhost, record.name, deleted_as=was.name)
        case "discard_queue":
            was = state.deleted.get(record) or state.deleted_empty[record]
            yield event("queue.discarded", was.vhost, was.name, record in state.deleted_empty)
        case "set_replica":
            queue = state.queues_by_id[record.id]
            verb = "added" if record.present else "removed"
            yield event(f"queue.replica.{verb}", queue.vhost, queue.name, replica=record.node)
        case "declare_exchange":
            flags = {name: getattr(record, name) for name in ("type", "durable", "auto_delete", "internal")}
            arguments = _arguments(record.arguments)
            yield event("exchange.created", record.vhost, record.name, record.auto_delete, **flags, arguments=arguments)
        case "delete_exchange":
            yield event("exchange.deleted", record.vhost, record.name)
        case "bind" | "unbind":
            target = None if record.to_exchange else state.vhosts[record.vhost].queues.get(record.destination)
            yield event(
                "binding.created" if kind == "bind" else "binding.deleted",
                record.vhost,
                record.destination,
                target is not None and _is_transient(target),
                source_name=record.source,
                destination_kind="exchange" if record.to_exchange else "queue",
                routing_key=to_text(record.key),
                arguments=_arguments(record.arguments),
            )


def _accounts(state: State, kind: str, record: Any) -> Iterator[Event]:
    match kind:
        case "put_user" | "seed":
            user, tags = state.users.get(record.name), list(record.tags.tags)
            if user is None:
                yield event("user.created", "", record.name)
            elif record.HasField("password_hash") and record.password_hash != user.password_hash:
                yield event(f"user.password.{'changed' if record.password_hash else 'cleared'}", "", record.name)
            if record.HasField("tags") and tuple(tags) != (user.tags if user else ()):
                yield event("user.tags.set", "", record.name, tags=[as_label(tag) for tag in tags[:16]])
        case "delete_user":
            yield event("user.deleted", "", record.name)
        case "set_user_limits":
            yield event("user.limits.set", "", record.name, **dict(sorted(record.limits.items())))
        case "put_permission":
            patterns = {name: getattr(record, name) for name in ("configure", "write", "read")}
            yield event("permission.created", record.vhost, record.user, **patterns)
        case "delete_permission":
            yield event("permission.deleted", record.vhost, record.user)
        case "put_topic_permission":
            patterns = {name: getattr(record, name) for name in ("exchange", "write", "read")}
            yield event("topic.permission.created", record.vhost, record.user, **patterns)
        case "delete_topic_permission":
            yield event("topic.permission.deleted", record.vhost, record.user, exchange=record.exchange or None)


def _settings(state: State, kind: str, record: Any) -> Iterator[Event]:
    match kind:
        case "put_vhost":
            given = {field.name: value for field, value in record.ListFields() if field.name not in ("name", "tags")}
            verb = "updated" if record.name in state.vhosts else "created"
            yield event(f"vhost.{verb}", record.name, record.name, **given)
        case "delete_vhost":
            yield event("vhost.deleted", record.name, record.name)
        case "set_vhost_limits":
            yield event("vhost.limits.set", record.name, record.name, **dict(sorted(record.limits.items())))
        case "put_policy":
            yield event(
                "operator.policy.set" if record.operator else "policy.set",
                record.vhost,
                record.name,
                pattern=record.pattern,
                priority=record.priority,
                definition=record.definition_json,
                **{"apply-to": record.apply_to},
            )
        case "delete_policy":
            yield event("operator.policy.cleared" if record.operator else "policy.cleared", record.vhost, record.name)
        case "put_parameter" | "delete_parameter" | "put_global_parameter" | "delete_global_parameter":
            verb, component = "set" if kind.startswith("put") else "cleared", getattr(record, "component", "global")
            vhost, paused = getattr(record, "vhost", ""), getattr(record, "paused", False) or None
            yield event(f"parameter.{verb}", vhost, record.name, component=component, paused=paused)


def _membership(state: State, kind: str, record: Any) -> Iterator[Event]:
    match kind:
        case "remove_node":
            yield event("node.removed" if is_first_worker(record.name) else "worker.removed", "", record.name)
        case "set_draining":
            verb = "leaving" if record.leaving else "drained" if record.draining else "revived"
            yield event(f"node.{verb}", "", record.node)
        case "raise_level":
            yield event("cluster.upgraded", level=record)
