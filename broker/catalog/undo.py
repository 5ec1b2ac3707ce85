"""Validates and plans deletes that can be undone, and their undoing. From feature level 2.

A deleted queue gives up its name and its bindings, and keeps its id and its replicas. Of one that was empty only the
definition is kept, so deleting it costs little more than forgetting it.
"""

from collections.abc import Iterator
from copy import copy
from typing import Final

from leveret.broker.catalog import topology
from leveret.broker.catalog.model import Queue, VHost
from leveret.broker.catalog.refusals import check_name, check_unreserved, invalid, missing, resource
from leveret.broker.catalog.snapshot import dump_queue, load_queue
from leveret.broker.catalog.state import Plan, State
from leveret.broker.message.errors import BrokerError
from leveret.broker.message.tables import to_bytes, to_text
from leveret.broker.routing.exchange import Binding
from leveret.broker.schema import catalog_pb2 as pb
from leveret.broker.schema.undo_pb2 import Remains

# Of the queues that were empty. Beyond either, the oldest are forgotten.
EMPTY_QUEUES_MAX: Final = 1000
EMPTY_QUEUES_BYTES_MAX: Final = 4 << 20


def deleted_queues(state: State) -> Iterator[pb.Snapshot.Queue]:
    yield from state.deleted_empty.values()
    yield from map(dump_queue, state.deleted.values())


def delete_queue(state: State, change: pb.Change) -> Plan:
    erase, queue = topology.delete_queue(state, change), state.queues_by_id.get(change.delete_queue)
    if queue is None or not change.HasField("remains"):
        return erase
    remains = change.remains
    if remains.revivals != queue.revivals:
        return None
    if not queue.settings.undo_ms or (remains.is_empty and queue.auto_delete):
        return erase
    return lambda: _keep(state, queue, remains)


def _keep(state: State, queue: Queue, remains: Remains) -> None:
    deletion = pb.Deletion(remains=remains, until_ms=remains.deleted_ms + queue.settings.undo_ms)
    for source, _, _, key, arguments in state.vhosts[queue.vhost].router.bindings_to(queue.name):
        deletion.bindings.add(source=source, key=to_bytes(key), arguments=arguments)
    state.delete_queues([queue])
    if remains.is_empty:
        record = dump_queue(queue)
        record.deletion.CopyFrom(deletion)
        state.enter_deleted_empty(record)
        while len(state.deleted_empty) > EMPTY_QUEUES_MAX or state.deleted_empty_bytes > EMPTY_QUEUES_BYTES_MAX:
            state.discard(next(iter(state.deleted_empty)))
    else:
        deletion.settings.CopyFrom(queue.settings)
        deletion.settings.is_deleted = True
        queue.deletion = deletion
        state.enter_deleted(queue)
        state.update_settings(queue)


def discard_queue(state: State, change: pb.Change) -> Plan:
    kept = state.deleted.get(change.discard_queue) or state.deleted_empty.get(change.discard_queue)
    if kept is None or kept.revivals != change.remains.revivals:
        return None
    return lambda: state.discard(change.discard_queue)


def undelete_queue(state: State, change: pb.Change) -> Plan:
    request = change.undelete_queue
    if (live := state.queues_by_id.get(request.id)) and live.name == request.name:
        return None
    kept = state.deleted.get(request.id)
    record = dump_queue(kept) if kept else state.deleted_empty.get(request.id)
    if record is None:
        raise missing(f"deleted queue with id {request.id}")
    vhost, name = state.vhost(record.vhost), request.name
    if name != record.name:
        check_unreserved("queue", name)
        check_name("queue", name)
    if name in vhost.queues:
        raise invalid(f"{resource('queue', name, vhost.name)} exists: undelete under another name")
    topology.check_room(vhost, name)
    bindings = [] if request.without_bindings else bindings_to_restore(vhost, record, name)[0]

    def commit() -> None:
        if kept:
            state.leave_deleted(kept)
            kept.name, kept.deletion, kept.level = name, None, state.level
            kept.revivals += 1
            state.enter_queue(kept)
            state.update_settings(kept)
        else:
            state.discard(record.id)
            state.create_queue(redraft(state, record, name), change, change.node)
        for binding in bindings:
            vhost.router.bind(binding)

    return commit


def redraft(state: State, record: pb.Snapshot.Queue, name: str) -> Queue:
    """The new queue that takes the place of one that was empty."""
    renamed = copy(record)
    renamed.id, renamed.name = state.next_queue_id, name
    renamed.ClearField("deletion")
    return load_queue(renamed, state.vhost(record.vhost), state.level)


def bindings_to_restore(vhost: VHost, record: pb.Snapshot.Queue, name: str) -> tuple[list[Binding], list[Binding]]:
    """Those that can be made again, and those whose exchange has gone or would not take them now."""
    possible, impossible = list[Binding](), list[Binding]()
    for each in record.deletion.bindings:
        binding = Binding(each.source, name, False, to_text(each.key), each.arguments)
        try:
            vhost.exchange(binding.source).matcher.check(binding.key, binding.encoded_arguments)
        except BrokerError:
            impossible.append(binding)
        else:
            possible.append(binding)
    return possible, impossible
