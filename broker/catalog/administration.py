"""Validates and plans changes to vhosts, users, permissions, policies and parameters."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, Final, TypeVar

from leveret.broker.catalog import shovels
from leveret.broker.catalog.documents import decode_document
from leveret.broker.catalog.keys import DEFAULT_VHOST, KEYS, QUEUE_TYPES
from leveret.broker.catalog.model import Permission, User, VHost
from leveret.broker.catalog.passwords import check_hash
from leveret.broker.catalog.patterns import Pattern, compile_pattern
from leveret.broker.catalog.policies import Policy
from leveret.broker.catalog.refusals import check_name, invalid
from leveret.broker.catalog.state import Plan, State
from leveret.broker.schema import catalog_pb2 as pb

VHOST_LIMITS: Final = ("max-connections", "max-queues")
TENANT_LIMITS: Final = ("max-bytes", "max-publish-rate")  # A vhost may have these too, from feature level 2.
USER_LIMITS: Final = ("max-connections", "max-channels")
# RabbitMQ stores these as parameters. Kept as such here, they would look in force and do nothing.
RESERVED_COMPONENTS: Final = ("policy", "operator_policy", "vhost-limits")
ENDED_SESSIONS_MAX: Final = 1000  # For each user. One more logout ends all its sessions.

_VARIABLE: Final = re.compile(r"\{(username|vhost)\}")

K = TypeVar("K")
V = TypeVar("V")


def _put(state: State, table: dict[K, V], key: K, value: V, *, access: bool = False) -> Plan:
    def commit() -> None:
        table[key] = value
        state.news.access |= access

    return None if table.get(key) == value else commit


def _delete(state: State, table: dict[K, V], keys: list[K], *, access: bool = False) -> Plan:
    def commit() -> None:
        for key in keys:
            del table[key]
        state.news.access |= access

    return commit if keys and all(key in table for key in keys) else None


def seed(state: State, change: pb.Change) -> Plan:
    if state.seeded:
        return None
    user = replace(_amended_user(state, change.seed), tags=("administrator",))

    def commit() -> None:
        state.seeded = state.news.access = True
        vhost = state.vhosts.get(DEFAULT_VHOST) or state.add_vhost(DEFAULT_VHOST)
        if user.name not in state.users:
            state.users[user.name] = user
            vhost.permissions[user.name] = permission_from(pb.Permission(configure=".*", write=".*", read=".*"))

    return commit


def vhost_fields(record: pb.VHost) -> dict[str, Any]:
    """The fields that the record sets."""
    fields = {field.name: value for field, value in record.ListFields() if field.name != "name"}
    if "tags" in fields:
        fields["tags"] = tuple(record.tags.tags)
    if fields.get("default_queue_type") == "undefined":  # RabbitMQ's word for none.
        fields["default_queue_type"] = ""
    return fields


def put_vhost(state: State, change: pb.Change) -> Plan:
    name = change.put_vhost.name
    check_name("vhost", name)
    fields = vhost_fields(change.put_vhost)
    if state.level < 2:
        fields.pop("tracing", None)
    if fields.get("default_queue_type", "") not in ("", *QUEUE_TYPES):
        raise invalid(f"unsupported default queue type '{fields['default_queue_type']}'")
    existing = state.vhosts.get(name)
    if existing is not None and all(getattr(existing, field) == value for field, value in fields.items()):
        return None

    def commit() -> None:
        vhost = existing or state.add_vhost(name)
        for field, value in fields.items():
            setattr(vhost, field, value)
        state.news.access = True

    return commit


def delete_vhost(state: State, change: pb.Change) -> Plan:
    vhost = state.vhosts.get(change.delete_vhost.name)
    if vhost is None:
        return None
    if vhost.protected:
        raise invalid(f"vhost '{vhost.name}' is protected from deletion")

    def commit() -> None:
        for queue in list(vhost.queues.values()):
            state.forget_queue(queue)
        for queue_id in state.deleted_in(vhost.name):
            state.discard(queue_id)
        vhost.router.clear()
        del state.vhosts[vhost.name]
        state.trail.retire(vhost.scope)
        state.news.access = True

    return commit


def check_limits(limits: Mapping[str, int], known: tuple[str, ...]) -> None:
    if unknown := sorted(set(limits) - set(known)):
        raise invalid(f"unknown limit {', '.join(unknown)}; expected {' or '.join(known)}")


def _amended_limits(limits: dict[str, int], changes: Mapping[str, int], known: tuple[str, ...]) -> dict[str, int]:
    check_limits(changes, known)
    return {name: value for name, value in sorted((limits | dict(changes)).items()) if value >= 0}


def set_vhost_limits(state: State, change: pb.Change) -> Plan:
    vhost = state.vhost(change.set_vhost_limits.name)
    known = VHOST_LIMITS + TENANT_LIMITS if state.level >= 2 else VHOST_LIMITS
    limits = _amended_limits(vhost.limits, change.set_vhost_limits.limits, known)
    if limits.get("max-publish-rate") == 0:
        raise invalid("max-publish-rate must be at least 1: -1 lifts it, and a max-bytes of 0 refuses all publishes")

    def commit() -> None:
        vhost.limits = limits
        state.news.access = True

    return None if limits == vhost.limits else commit


def _amended_user(state: State, record: pb.User) -> User:
    check_name("user", record.name)
    user = state.users.get(record.name) or User(record.name)
    if record.HasField("password_hash"):
        check_hash(record.password_hash, record.algorithm)
        if state.level >= 2 and record.password_hash != user.password_hash:
            user = _logged_out_everywhere(state, user)
        user = replace(user, password_hash=record.password_hash, algorithm=record.algorithm)
    return replace(user, tags=tuple(record.tags.tags)) if record.HasField("tags") else user


def _logged_out_everywhere(state: State, user: User) -> User:
    return replace(user, session_epoch=state.index, ended_sessions={})


def end_session(state: State, change: pb.Change) -> Plan:
    request = change.end_session
    user = state.user(request.user)
    ended = {session: expires_at for session, expires_at in user.ended_sessions.items() if expires_at >= request.now}
    if len(ended) >= ENDED_SESSIONS_MAX:
        return _put(state, state.users, user.name, _logged_out_everywhere(state, user))
    return _put(state, state.users, user.name, replace(user, ended_sessions=ended | {request.id: request.expires_at}))


def check_an_administrator_remains(state: State, leaving: Collection[str]) -> None:
    last = [name for name in leaving if name in state.users and state.users[name].can_administer]
    if state.level >= 2 and last and not any(u.can_administer and u.name not in leaving for u in state.users.values()):
        raise invalid(f"user '{last[-1]}' is the last administrator with a password: make another first")


def put_user(state: State, change: pb.Change) -> Plan:
    user = _amended_user(state, change.put_user)
    if not user.can_administer:
        check_an_administrator_remains(state, [user.name])
    return _put(state, state.users, user.name, user, access=True)


def set_user_limits(state: State, change: pb.Change) -> Plan:
    user = state.user(change.set_user_limits.name)
    limits = _amended_limits(user.limits, change.set_user_limits.limits, USER_LIMITS)
    return _put(state, state.users, user.name, replace(user, limits=limits), access=True)


def delete_user(state: State, change: pb.Change) -> Plan:
    name = change.delete_user.name
    check_an_administrator_remains(state, [name])

    def commit() -> None:
        del state.users[name]
        for vhost in state.vhosts.values():
            vhost.permissions.pop(name, None)
            for key in _topic_keys(vhost, name):
                del vhost.topic_permissions[key]
        state.news.access = True

    return commit if name in state.users else None


def permission_from(record: pb.Permission) -> Permission:
    expressions = {"configure": record.configure, "write": record.write, "read": record.read}
    return Permission(expressions, {action: compile_pattern(text or "^$") for action, text in expressions.items()})


def topic_permission_from(record: pb.TopicPermission) -> Permission:
    # Escaped, so that a user named `.*` gains nothing by it.
    variables = {"username": re.escape(record.user), "vhost": re.escape(record.vhost)}
    expressions = {"write": record.write, "read": record.read}
    expanded = {action: _VARIABLE.sub(lambda found: variables[found[1]], text) for action, text in expressions.items()}
    return Permission(expressions, {action: compile_pattern(text or "^$") for action, text in expanded.items()})


def _check_level(state: State, *patterns: Pattern) -> None:
    for pattern in patterns:
        if pattern.level > state.level:
            raise invalid(f"the regular expression '{pattern.text}' needs feature level {pattern.level}")


def put_permission(state: State, change: pb.Change) -> Plan:
    record = change.put_permission
    vhost, user = state.vhost(record.vhost), state.user(record.user)
    permission = permission_from(record)
    _check_level(state, *permission.patterns.values())
    return _put(state, vhost.permissions, user.name, permission, access=True)


def delete_permission(state: State, change: pb.Change) -> Plan:
    record = change.delete_permission
    return _delete(state, state.vhost(record.vhost).permissions, [record.user], access=True)


def put_topic_permission(state: State, change: pb.Change) -> Plan:
    record = change.put_topic_permission
    vhost, user = state.vhost(record.vhost), state.user(record.user)
    permission = topic_permission_from(record)
    _check_level(state, *permission.patterns.values())
    return _put(state, vhost.topic_permissions, (user.name, record.exchange), permission, access=True)


def delete_topic_permission(state: State, change: pb.Change) -> Plan:
    record = change.delete_topic_permission
    vhost = state.vhost(record.vhost)
    keys = [(record.user, record.exchange)] if record.HasField("exchange") else _topic_keys(vhost, record.user)
    return _delete(state, vhost.topic_permissions, keys, access=True)


def _topic_keys(vhost: VHost, user: str) -> list[tuple[str, str]]:
    return [key for key in vhost.topic_permissions if key[0] == user]


def put_policy(state: State, change: pb.Change) -> Plan:
    record = pb.Policy()
    record.CopyFrom(change.put_policy)  # A part of a message would keep all of an import in memory.
    vhost = state.vhost(record.vhost)
    policies = vhost.policies_of_kind(record.operator)
    if record.name in policies and policies[record.name].record == record:
        return None
    policy = Policy(record)
    _check_level(state, policy.pattern)
    if unknown := [key for key in policy.values if KEYS[key].level > state.level]:
        raise invalid(f"the policy key '{unknown[0]}' needs feature level {KEYS[unknown[0]].level}")

    def commit() -> None:
        policies[policy.name] = policy
        state.new_policies.setdefault(vhost, []).append(policy)

    return commit


def delete_policy(state: State, change: pb.Change) -> Plan:
    record = change.delete_policy
    vhost = state.vhost(record.vhost)
    policies = vhost.policies_of_kind(record.operator)

    def commit() -> None:
        del policies[record.name]
        state.new_policies.setdefault(vhost, [])

    return commit if record.name in policies else None


def put_parameter(state: State, change: pb.Change) -> Plan:
    record = change.put_parameter
    vhost = state.vhost(record.vhost)
    check_name("component", record.component)
    check_name("parameter", record.name)
    if record.component in RESERVED_COMPONENTS:
        raise invalid(f"the component '{record.component}' cannot be set as a parameter")
    decode_document(record.value_json)
    key, value_json = (record.component, record.name), record.value_json
    is_started = key in vhost.started
    if record.component in shovels.PAUSABLE and state.level >= shovels.LEVEL:
        # One that was stored while it had no effect is not in `started`, and so stays paused.
        is_started = not record.paused if record.HasField("paused") else is_started or key not in vhost.parameters

    def commit() -> None:
        vhost.parameters[key] = value_json
        (vhost.started.add if is_started else vhost.started.discard)(key)

    return commit if (value_json, is_started) != (vhost.parameters.get(key), key in vhost.started) else None


def delete_parameter(state: State, change: pb.Change) -> Plan:
    record = change.delete_parameter
    vhost, key = state.vhost(record.vhost), (record.component, record.name)

    def commit() -> None:
        del vhost.parameters[key]
        vhost.started.discard(key)

    return commit if key in vhost.parameters else None


def put_global_parameter(state: State, change: pb.Change) -> Plan:
    record = change.put_global_parameter
    check_name("parameter", record.name)
    value = decode_document(record.value_json)
    if record.name == "cluster_name":
        if not isinstance(value, str) or not value.isprintable():
            raise invalid("the name of a cluster must be printable text")
        check_name("cluster", value)
    return _put(state, state.global_parameters, record.name, record.value_json)


def delete_global_parameter(state: State, change: pb.Change) -> Plan:
    return _delete(state, state.global_parameters, [change.delete_global_parameter.name])
