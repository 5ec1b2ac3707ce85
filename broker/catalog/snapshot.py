"""The catalog as bytes. Everything is written in the order it was added, which is the same on every replica."""

from copy import copy
from dataclasses import fields
from typing import TypeVar

from leveret.broker.catalog.administration import permission_from, topic_permission_from, vhost_fields
from leveret.broker.catalog.model import Form, Founder, Layout, Node, Owner, Queue, User, VHost
from leveret.broker.catalog.placement import Placement
from leveret.broker.catalog.policies import Policy
from leveret.broker.catalog.settings import policies_for, resolve
from leveret.broker.catalog.state import FIRST_QUEUE_ID, State, update_alternate
from leveret.broker.catalog.topology import exchange_from
from leveret.broker.message.tables import decode_table, encode_table, to_bytes, to_text
from leveret.broker.routing.exchange import Binding
from leveret.broker.schema import catalog_pb2 as pb
from leveret.broker.schema.sharing import shared
from leveret.raft.levels import FIRST_LEVEL, check_supported

Kept = TypeVar("Kept", Queue, VHost)


def dump(state: State) -> bytes:
    snapshot = pb.Snapshot(
        seeded=state.seeded, next_queue_id=state.next_queue_id, removed_directories=state.removed_directories
    )
    if state.level > FIRST_LEVEL:
        snapshot.level = state.level
        snapshot.audit.CopyFrom(state.trail.encode())
    for node in state.nodes.values():
        snapshot.nodes.add(**{field.name: getattr(node, field.name) for field in fields(node)})
    for user in state.users.values():
        tags = pb.Tags(tags=user.tags)
        record = pb.User(name=user.name, password_hash=user.password_hash, algorithm=user.algorithm, tags=tags)
        snapshot.accounts.add(
            user=record, limits=user.limits, session_epoch=user.session_epoch, ended_sessions=user.ended_sessions
        )
    for name, value_json in state.global_parameters.items():
        snapshot.global_parameters.add(name=name, value_json=value_json)
    for vhost in state.vhosts.values():
        _dump_vhost(vhost, snapshot.hosts.add(id=vhost.id, limits=vhost.limits))
    snapshot.queues.extend(map(dump_queue, state.placed_queues()))
    snapshot.deleted_empty.extend(state.deleted_empty.values())
    snapshot.given_up.extend(map(dump_queue, state.given_up.values()))
    return snapshot.SerializeToString(deterministic=True)


def _dump_vhost(vhost: VHost, host: pb.Snapshot.Host) -> None:
    host.vhost.name, host.vhost.description, host.vhost.protected = vhost.name, vhost.description, vhost.protected
    host.vhost.default_queue_type = vhost.default_queue_type
    host.vhost.tags.tags.extend(vhost.tags)
    if vhost.tracing:
        host.vhost.tracing = True
    for user, permission in vhost.permissions.items():
        host.permissions.add(user=user, **permission.expressions)
    for (user, topic), permission in vhost.topic_permissions.items():
        host.topic_permissions.add(vhost=vhost.name, user=user, exchange=topic, **permission.expressions)
    host.policies.extend(policy.record for policy in (*vhost.policies.values(), *vhost.operator_policies.values()))
    for (component, name), value_json in vhost.parameters.items():
        paused = False if (component, name) in vhost.started else None
        host.parameters.add(component=component, name=name, value_json=value_json, paused=paused)
    for exchange in vhost.router.exchanges.values():
        host.exchanges.add(
            name=exchange.name,
            type=exchange.type,
            durable=exchange.durable,
            auto_delete=exchange.auto_delete,
            internal=exchange.internal,
            arguments=encode_table(exchange.arguments),
        )
        for source, destination, to_exchange, key, arguments in exchange.bindings:
            host.bindings.add(
                source=source, destination=destination, to_exchange=to_exchange, key=to_bytes(key), arguments=arguments
            )


def dump_queue(queue: Queue) -> pb.Snapshot.Queue:
    return pb.Snapshot.Queue(
        id=queue.id,
        vhost=queue.vhost,
        name=queue.name,
        type=queue.type,
        durable=queue.durable,
        auto_delete=queue.auto_delete,
        owner=queue.owner._asdict() if queue.owner else None,
        arguments=encode_table(queue.arguments),
        replicated=queue.replicated,
        chosen_replicas=queue.chosen_replicas,
        former=[{"type": form.type, "arguments": encode_table(form.arguments)} for form in queue.former],
        delays_for=queue.delays_for,
        founders=[founder._asdict() for founder in queue.founders],
        layout=queue.layout._asdict(),
        founding_settings=queue.founding_settings,
        settings_version=queue.settings_version,
        revivals=queue.revivals,
        deletion=queue.deletion,
    )


def load(state: State, data: bytes) -> None:
    """Replaces the contents and notes the differences. A queue, vhost or router that survives stays the same object."""
    snapshot = pb.Snapshot.FromString(data)
    check_supported(snapshot.level)
    old_nodes, old_access = _node_facts(state), _access_facts(state)
    old_vhosts, old_queues = dict(state.vhosts), {queue.id: queue for queue in state.placed_queues()}
    for table in (state.nodes, state.users, state.vhosts, state.queues_by_id, state.global_parameters):
        table.clear()
    state.placement, state.transient_queues, state.moving = Placement(), {}, {}
    state.deleted, state.deleted_empty, state.deleted_empty_bytes = {}, {}, 0

    state.seeded, state.removed_directories = snapshot.seeded, list(snapshot.removed_directories)
    state.level = snapshot.level or FIRST_LEVEL
    state.trail.load(snapshot.audit)
    state.next_queue_id = snapshot.next_queue_id or FIRST_QUEUE_ID
    for node in snapshot.nodes:
        values = {field.name: getattr(node, field.name) for field in fields(Node)}
        values["former_tokens"] = tuple(node.former_tokens)
        state.nodes[node.name] = Node(**values)
    for account in snapshot.accounts:
        user, limits = account.user, dict(sorted(account.limits.items()))
        sessions = account.session_epoch, dict(account.ended_sessions)
        state.users[user.name] = User(
            user.name, user.password_hash, user.algorithm, tuple(user.tags.tags), limits, *sessions
        )
    state.global_parameters.update((each.name, each.value_json) for each in snapshot.global_parameters)
    for host in snapshot.hosts:
        state.vhosts[host.vhost.name] = _load_vhost(host, old_vhosts.get(host.vhost.name))
    for record in snapshot.queues:
        queue = load_queue(record, state.vhosts[record.vhost], state.level)
        if (old := old_queues.pop(queue.id, None)) is None:
            state.news.created.append(queue)
        else:
            if (old.settings_version, old.layout) != (queue.settings_version, queue.layout):
                state.news.changed.append(old)
            if not old.deletion and (queue.deletion or queue.revivals != old.revivals):
                state.news.deleted.append(old)
            queue = _overwrite(old, queue)
        (state.enter_deleted if queue.deletion else state.enter_queue)(queue)
    state.news.created.sort(key=lambda queue: queue.id)  # Nodes found their replicas in that order.
    for record in snapshot.deleted_empty:
        state.enter_deleted_empty(copy(record))

    old_given_up, state.given_up, state.predecessors = state.given_up, {}, {}
    for record in snapshot.given_up:
        old_given_up.pop(record.id, None)
        state.enter_given_up(load_queue(record, state.vhosts[record.vhost], state.level))

    for old in (*old_queues.values(), *old_given_up.values()):
        (state.news.discarded if old.deletion else state.news.deleted).append(old)
    state.news.nodes = _node_facts(state) != old_nodes
    state.news.access = _access_facts(state) != old_access


def _overwrite(old: Kept, new: Kept) -> Kept:
    for field in fields(new):
        setattr(old, field.name, getattr(new, field.name))
    return old


def _load_vhost(host: pb.Snapshot.Host, old: VHost | None) -> VHost:
    vhost = VHost(host.vhost.name, host.id, limits=dict(sorted(host.limits.items())), **vhost_fields(host.vhost))
    if old is not None and old.id == vhost.id:
        old.router.clear()
        old.queues.clear()
        vhost.router, vhost.queues = old.router, old.queues
        vhost = _overwrite(old, vhost)
    vhost.permissions = {each.user: permission_from(each) for each in host.permissions}
    vhost.topic_permissions = {
        (each.user, each.exchange): topic_permission_from(each) for each in host.topic_permissions
    }
    vhost.parameters = {(each.component, each.name): each.value_json for each in host.parameters}
    vhost.started = {(each.component, each.name) for each in host.parameters if each.HasField("paused")}
    for policy in host.policies:
        vhost.policies_of_kind(policy.operator)[policy.name] = Policy(policy)
    for exchange in map(exchange_from, host.exchanges):
        vhost.router.add_exchange(exchange)
        update_alternate(vhost, exchange)
    for each in host.bindings:
        vhost.router.bind(Binding(each.source, each.destination, each.to_exchange, to_text(each.key), each.arguments))
    return vhost


def load_queue(record: pb.Snapshot.Queue, vhost: VHost, level: int) -> Queue:
    owner = record.owner
    queue = Queue(
        id=record.id,
        vhost=vhost.name,
        name=record.name,
        type=record.type,
        durable=record.durable,
        auto_delete=record.auto_delete,
        owner=Owner(owner.node, owner.boot, owner.connection) if record.HasField("owner") else None,
        arguments=decode_table(record.arguments),
        replicated=record.replicated,
        chosen_replicas=record.chosen_replicas,
        former=tuple(Form(form.type, decode_table(form.arguments)) for form in record.former),
        delays_for=record.delays_for if record.HasField("delays_for") else None,
        founders=tuple(Founder(founder.node, founder.directory_id) for founder in record.founders),
        layout=_load_layout(record.layout),
        founding_settings=shared(record.founding_settings),
        settings_version=record.settings_version,
        revivals=record.revivals,
        deletion=copy(record.deletion) if record.HasField("deletion") else None,
        level=level,
    )
    resolve(queue, *policies_for(queue, vhost))
    return queue


def _load_layout(record: pb.Snapshot.Layout) -> Layout:
    lists = record.assigned_nodes, record.holders, record.invited, record.kept, record.barred
    assigned_nodes, holders, invited, kept, barred = map(tuple, lists)
    return Layout(assigned_nodes, holders, invited, kept, barred, record.move, record.heir)


def _node_facts(state: State) -> object:
    return {
        node.name: (node.boot, node.draining, node.leaving, node.zone, node.workers) for node in state.nodes.values()
    }


def _access_facts(state: State) -> object:
    return dict(state.users), {
        vhost.name: (
            (vhost.id, vhost.description, vhost.tags, vhost.default_queue_type, vhost.protected, vhost.limits),
            {user: permission.expressions for user, permission in vhost.permissions.items()},
            {key: permission.expressions for key, permission in vhost.topic_permissions.items()},
        )
        for vhost in state.vhosts.values()
    }
