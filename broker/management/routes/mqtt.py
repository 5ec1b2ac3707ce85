"""MQTT's sessions, as the leader of each vhost's topic log knows them."""

from typing import Final

from leveret.broker.catalog import changes
from leveret.broker.catalog.keys import TOPIC_LOG_NAME
from leveret.broker.catalog.model import Queue
from leveret.broker.catalog.refusals import missing
from leveret.broker.management.call import Call, Tag
from leveret.broker.management.context import Context
from leveret.broker.management.listing import View, list_views, show
from leveret.broker.management.pacing import mapped, time_limit, unavailable
from leveret.broker.management.roster import Found, Roster, Selection, send
from leveret.broker.management.routes.queues import describe_replicas
from leveret.broker.management.table import Routes
from leveret.broker.message.errors import BrokerError
from leveret.broker.message.tables import to_bytes, to_text
from leveret.broker.queues.stored import NEVER
from leveret.broker.replica.topic_replica import TopicReplica
from leveret.broker.schema.queue_pb2 import Command, Reply
from leveret.broker.schema.topics_pb2 import TopicCommand
from leveret.broker.topics.machine import TopicMachine
from leveret.broker.topics.sessions import TopicSession
from leveret.raft.names import node_of

MQTT: Final = "/api/mqtt/{vhost}"

routes = Routes()


def _machine(context: Context, log_id: int | None) -> TopicMachine | None:
    replica = context.node.view.replicas.get(log_id) if log_id else None
    return replica.topic_machine if isinstance(replica, TopicReplica) and replica.is_leading else None


async def _select(context: Context, selection: Selection) -> list[TopicSession] | None:
    machine = _machine(context, selection.queue_id)
    if machine is None:
        return None
    ids = sorted(machine.by_client) if selection.name is None else [to_bytes(selection.name)]
    return list(filter(None, map(machine.by_client.get, ids)))


@routes.question
async def mqtt_totals(context: Context, log_id: int) -> View | None:
    machine = _machine(context, log_id)
    if machine is None:
        return None
    return {
        "sessions": len(machine.by_client),
        "connected": sum(map(len, machine.by_node.values())),
        "messages": sum(await mapped(lambda session: session.mailbox.count, machine.by_client.values())),
        "retained": machine.retained.count,
        "message_bytes": machine.blocks.live_bytes,
        "leader": context.node.public_name,
    }


def _client_id(session: TopicSession) -> str:
    return to_text(session.client_id)


def _describe(context: Context, session: TopicSession) -> View:
    return {
        "client_id": _client_id(session),
        "user": session.user,
        "node": node_of(session.node) or None,
        "messages": session.mailbox.count,
        "subscriptions": sorted(map(to_text, session.filters)),
        "expires_at": None if session.expires_ms == NEVER else session.expires_ms,
    }


SESSIONS: Final = Roster(
    routes,
    "mqtt_sessions",
    _select,
    _describe,
    label=_client_id,
    searched={"client_id": _client_id, "user": lambda session: session.user},
    shortcuts=lambda _: {"messages": lambda session: session.mailbox.count},
)


def _log(call: Call) -> Queue:
    log = call.vhost.queues.get(TOPIC_LOG_NAME)
    if log is None:
        raise missing(f"MQTT client has used vhost '{call.vhost.name}'")
    return log


async def _perform(call: Call, command: Command) -> Reply:
    async with time_limit(f"the MQTT sessions of vhost '{call.vhost.name}' have no leader"):
        return await call.node.queue_clients.of(_log(call)).ask(command)


async def _leader(call: Call) -> str:
    await _perform(call, Command())  # Finds the leader, and waits for what this node has sent.
    return call.node.queue_clients.of(_log(call)).leader or ""


def _no_answer(call: Call) -> BrokerError:
    return unavailable(f"the leader of the MQTT sessions of vhost '{call.vhost.name}' does not answer")


async def _sessions(call: Call) -> Found:
    leader = await _leader(call)
    found = await SESSIONS.asked_for(call, Selection(name=call.path.get("client"), queue_id=_log(call).id), [leader])
    if leader not in found.answered:
        raise _no_answer(call)
    return found


async def totals_of(call: Call) -> View:
    leader = await _leader(call)
    totals = (await call.context.ask(mqtt_totals, _log(call).id, [leader])).get(leader)
    if totals is None:
        raise _no_answer(call)
    return totals


@routes("GET", MQTT, tag=Tag.MONITORING)
async def show_totals(call: Call) -> object:
    return await totals_of(call)


@routes("GET", MQTT + "/status", tag=Tag.MONITORING)
async def show_replicas(call: Call) -> object:
    return await describe_replicas(call, _log(call))


@routes("DELETE", MQTT, tag=Tag.ADMINISTRATOR)
async def delete_all(call: Call) -> None:
    """Every session and retained message. It needs no leader, and so is the way out if all replicas are lost."""
    await call.change(changes.delete_queue(_log(call).id))


@routes("GET", MQTT + "/sessions", tag=Tag.MONITORING)
async def list_sessions(call: Call) -> object:
    is_used = TOPIC_LOG_NAME in call.vhost.queues
    return await send(call, await _sessions(call)) if is_used else await list_views(call, [])


@routes("GET", MQTT + "/sessions/{client}", tag=Tag.MONITORING)
async def show_session(call: Call) -> object:
    return show(call, (await _sessions(call)).views, f"MQTT session '{call.path['client']}'")


@routes("DELETE", MQTT + "/sessions/{client}", tag=Tag.ADMINISTRATOR)
async def end_session(call: Call) -> object:
    reply = await _perform(call, Command(topic=TopicCommand(end_session=to_bytes(call.path["client"]))))
    if reply.refusal:
        raise missing(f"MQTT session '{call.path['client']}'")
    vhost, client = call.path["vhost"], call.path["client"]
    await call.node.audit.record("mqtt.session.ended", call.actor, vhost, client, messages=reply.messages)
    return {"messages": reply.messages}
