"""Purging, and deleting queues, exchanges, bindings and vhosts."""

from collections.abc import Mapping
from datetime import timedelta

from leveret.broker.catalog.keys import TOPIC_LOG
from leveret.broker.catalog.model import Queue, VHost
from leveret.broker.cluster.alarms import DISK
from leveret.broker.cluster.reclaimer import disk_shortfall
from leveret.broker.management.call import Call, Tag
from leveret.broker.management.census import Census
from leveret.broker.management.pacing import filtered
from leveret.broker.management.roster import Selection
from leveret.broker.management.routes.bindings import ONE, named_binding
from leveret.broker.management.routes.clients import consumers_of
from leveret.broker.management.routes.exchanges import EXCHANGE
from leveret.broker.management.routes.impact.closing import client_holdings
from leveret.broker.management.routes.impact.effects import (
    Effect,
    about,
    answer,
    census_of,
    destruction,
    exchanges_after,
    following_exchanges,
    held,
    impact_of,
    messages,
    plural,
    unused_sources,
)
from leveret.broker.management.routes.mqtt import MQTT, totals_of
from leveret.broker.management.routes.queues import QUEUE
from leveret.broker.management.routes.vhosts import VHOST
from leveret.broker.management.table import Routes
from leveret.broker.message.errors import BrokerError, ErrorKind

routes = Routes()


def _why_final(call: Call, queue: Queue) -> str | None:
    """Why a delete or a purge could not be undone."""
    alarms = call.node.alarms
    if not queue.durable:
        return "the queue is not durable"
    if not queue.settings.undo_ms:
        return "a policy turns that off" if queue.level >= 2 else "not every node has been upgraded"
    short = {node for node, raised in alarms.by_node.items() if DISK in raised}
    short |= {call.node.name} if disk_shortfall(alarms.reading) else set()
    return "the disk is short" if short.intersection(queue.layout.involved) else None


def _takes(call: Call, census: Census, queue: Queue, parts: Mapping[str, int], undo: str) -> list[Effect]:
    cause = _why_final(call, queue)
    verb, period = "Destroys" if cause else "Removes", timedelta(seconds=queue.settings.undo_ms // 1000)
    if census.figures(queue).leader is None:
        loss = Effect("loss", f"{verb} {messages(None)}: the queue has no leader to count them.")
    else:
        items = [f"{amount:,} {state}" for state, amount in parts.items() if amount]
        loss = Effect("loss", f"{verb} {messages(sum(parts.values()))}, and any that arrive before then.", items)
    if cause:
        return [loss, Effect("risk", f"It cannot be undone: {cause}.")]
    span = str(period).removesuffix(", 0:00:00")
    return [loss, Effect("note", f"`leveret queues {undo}` undoes it within {span}, unless the disk runs short.")]


async def _consumers(call: Call, census: Census, queue: Queue, text: str) -> list[Effect]:
    """Other users' are counted, and named only to those who may see them."""
    if not (count := census.consumers(queue)):
        return []
    items = [
        f"{each['consumer_tag']}, of {details.get('user_provided_name') or details['connection_name']}"
        for each in await consumers_of(call, queue)
        if (details := each["channel_details"])
    ]
    text = text.format(plural(count, "consumer"))
    return about("risk", text, items) or [Effect("risk", text)]


@routes("GET", impact_of(QUEUE + "/contents"), tag=Tag.MANAGEMENT)
async def purge(call: Call) -> object:
    queue = call.queue
    census = await census_of(call, [queue])
    figures = census.figures(queue)
    parts = {"ready": figures.ready, "held for a retry or a dead letter": figures.waiting}
    effects = _takes(call, census, queue, parts, "unpurge")
    effects += await _consumers(call, census, queue, "It is in use, by {}.")
    if figures.unacked:
        effects.append(Effect("note", f"Spares {plural(figures.unacked, 'unacked message')}."))
    return answer(effects)


@routes("GET", impact_of(QUEUE), tag=Tag.MANAGEMENT)
async def delete_queue(call: Call) -> object:
    queue, vhost = call.queue, call.vhost
    census = await census_of(call, [queue])
    figures = census.figures(queue)
    parts = {
        "retained" if queue.type == "stream" else "ready": figures.ready,
        "unacked": figures.unacked,
        "held for a retry or a dead letter": figures.waiting,
    }
    sources = [binding.source for binding in vhost.router.bindings_to(queue.name)]
    effects = [*_takes(call, census, queue, parts, "undelete"), *await exchanges_after(call, [queue])]
    effects += await _consumers(call, census, queue, "Cancels {}.")
    effects += about("note", f"Removes {plural(len(sources), 'binding')}, from:", sorted(set(sources)))
    senders = await filtered(lambda each: _dead_letters_reach(vhost, each, queue), vhost.queues.values())
    return answer(effects + about("risk", "These send it their dead letters:", [each.name for each in senders]))


def _dead_letters_reach(vhost: VHost, sender: Queue, target: Queue) -> bool:
    exchange, key = sender.values.get("dead-letter-exchange"), sender.values.get("dead-letter-routing-key")
    if exchange is None or sender is target:
        return False
    if not exchange:
        return key == target.name
    bindings = vhost.router.bindings_to(target.name)
    return any(binding.source == exchange for binding in bindings) and (
        key is None or target.name in vhost.router.route(exchange, [key], bytes(2), released=True)
    )


@routes("GET", impact_of(EXCHANGE), tag=Tag.MANAGEMENT)
async def delete_exchange(call: Call) -> object:
    vhost, exchange = call.vhost, call.exchange()
    inbound = vhost.router.bindings_to(exchange.name, to_exchange=True)
    going = [(vhost, each) for each in unused_sources(vhost, inbound, deleted=[exchange])]
    ends = [f"to {each.destination}" for each in exchange.bindings] + [f"from {each.source}" for each in inbound]
    relying = [each.name for each in vhost.queues.values() if each.values.get("dead-letter-exchange") == exchange.name]
    backed = [each.name for each in vhost.router.exchanges.values() if each.alternate == exchange.name]
    effects = [
        Effect("risk", "Publishing to it then fails."),
        *about("risk", f"Removes {plural(len(ends), 'binding')}.", list(dict.fromkeys(ends))),
        *about("risk", "These queues are left with nowhere to send their dead letters:", relying),
        *about("risk", "These exchanges then drop what no binding matches:", backed),
    ]
    if holding := vhost.queues.get(exchange.holding_queue or ""):
        count = held(await census_of(call, [holding]), holding)
        effects.append(Effect("loss", f"Destroys what waits in it for a delay: {messages(count)}."))
    return answer(effects + await following_exchanges(call, going))


@routes("GET", *map(impact_of, ONE), tag=Tag.MANAGEMENT)
async def unbind(call: Call) -> object:
    vhost, binding = call.vhost, named_binding(call)
    going = unused_sources(vhost, [binding])
    route = f"What only this binding routes from {binding.source} no longer reaches {binding.destination}."
    effects = [Effect("note", route, [f"Its key is {binding.key}"] if binding.key else [])]
    source = vhost.router.exchanges[binding.source]
    if (holding := vhost.queues.get(source.holding_queue or "")) and source not in going:
        count = held(await census_of(call, [holding]), holding)
        if count != 0:
            text = f"Waiting in {source.name}: {messages(count)}. Any that matches no binding when due is dropped."
            effects.append(Effect("risk", text))
    return answer(effects + await following_exchanges(call, [(vhost, each) for each in going]))


@routes("GET", impact_of(MQTT), tag=Tag.ADMINISTRATOR)
async def delete_mqtt_state(call: Call) -> object:
    return answer(await _mqtt_losses(call))


async def _mqtt_losses(call: Call) -> list[Effect]:
    try:
        totals = await totals_of(call)
    except BrokerError as error:
        if error.kind is not ErrorKind.UNAVAILABLE:
            raise
        return [Effect("loss", "Deletes all its MQTT sessions and retained messages, which cannot be counted now.")]
    sessions, retained = plural(totals["sessions"], "MQTT session"), plural(totals["retained"], "retained message")
    return [Effect("loss", f"Deletes {sessions} with {plural(totals['messages'], 'waiting message')}, and {retained}.")]


@routes("GET", impact_of(VHOST), tag=Tag.ADMINISTRATOR)
async def delete_vhost(call: Call) -> object:
    vhost = call.vhost
    queues = [queue for queue in vhost.queues.values() if queue.type != TOPIC_LOG]
    effects = await destruction(await census_of(call, queues), queues, "queue")
    if len(queues) < len(vhost.queues):
        effects += await _mqtt_losses(call)
    effects.append(Effect("loss", "Deletes all its exchanges, bindings, policies and permissions."))
    kept = [queue.name for queue in call.context.catalog.deleted.values() if queue.vhost == vhost.name]
    effects += about("loss", f"Gives up {plural(len(kept), 'deleted queue')} that could still be undeleted.", kept)
    effects.append(Effect("risk", "It cannot be undone: no queue of a deleted vhost is kept."))
    answers = await call.context.ask(client_holdings, Selection(vhosts={vhost.name}))
    if connections := sum(each.connections for each in answers.values()):
        effects.append(Effect("risk", f"Closes {plural(connections, 'connection')}."))
    return answer(effects)
