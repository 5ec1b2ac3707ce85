"""Exchanges."""

from collections.abc import Callable
from typing import Final

from leveret.broker.catalog import changes
from leveret.broker.catalog.model import VHost
from leveret.broker.catalog.refusals import resource
from leveret.broker.management import views
from leveret.broker.management.call import Call, Tag, stored
from leveret.broker.management.census import take_census
from leveret.broker.management.context import Context
from leveret.broker.management.listing import View, columns, list_items
from leveret.broker.management.rates import Numbers, added, with_rates
from leveret.broker.management.records import ExchangeRecord
from leveret.broker.management.table import Routes
from leveret.broker.routing.exchange import Exchange

EXCHANGE: Final = "/api/exchanges/{vhost}/{exchange}"

Placed = tuple[VHost, Exchange]
Key = tuple[str, str]  # The names of a vhost and an exchange.

routes = Routes()


@routes.question
async def exchange_flows(context: Context, only: Key | None) -> list[tuple[Key, Numbers, Numbers]]:
    flows, rates = context.node.counters.flows, context.statistics.exchanges.rates
    return [(key, tuple(flows[key]), rates.get(key, (0, 0))) for key in ([only] if only else flows) if key in flows]


async def _describer(
    call: Call, exchanges: list[Placed], only: Key | None = None
) -> tuple[Callable[[Placed], View], list[str]]:
    """Also gives the nodes whose traffic is missing."""
    holding = {each: vhost.queues[each.holding_queue] for vhost, each in exchanges if each.holding_queue is not None}
    census = await take_census(call.context, holding.values()) if holding else None
    flows: dict[Key, list[tuple[Numbers, Numbers]]] = {}
    answers = await call.context.ask(exchange_flows, only)
    for answer in answers.values():
        for key, counts, rates in answer:
            flows.setdefault(key, []).append((counts, rates))

    def describe(placed: Placed) -> View:
        vhost, exchange = placed
        policy, parts = vhost.policy_of(exchange), flows.get((vhost.name, exchange.name), [])
        counts, rates = added(part[0] for part in parts), added(part[1] for part in parts)
        view = views.exchange(vhost, exchange) | {
            "policy": policy and policy.name,
            "alternate_exchange": exchange.alternate,
            "alternate_exchange_exists": exchange.alternate in vhost.router.exchanges,
            "message_stats": with_rates(("publish_in", "publish_out"), counts, rates),
        }
        if census and exchange in holding:
            state, figures, _ = census.standing(holding[exchange])
            view |= {"state": state, "messages_delayed": figures.ready + figures.waiting if figures.leader else None}
            view |= {"messages_waiting": figures.waiting, "messages_dropped": figures.dropped}
            view["problem"] = figures.problem or None
        return view

    return describe, call.context.silent_nodes(answers)


@routes("GET", "/api/exchanges", "/api/exchanges/{vhost}", tag=Tag.MANAGEMENT)
async def list_exchanges(call: Call) -> object:
    exchanges = [(vhost, each) for vhost in call.vhosts for _, each in sorted(vhost.router.exchanges.items())]
    describe, silent = await _describer(call, exchanges)
    return await list_items(call, exchanges, describe, {"name": lambda each: each[1].name}, unreachable_nodes=silent)


@routes("GET", EXCHANGE, tag=Tag.MANAGEMENT)
async def show_exchange(call: Call) -> object:
    vhost, exchange = placed = call.vhost, call.exchange()
    describe, silent = await _describer(call, [placed], (vhost.name, exchange.name))
    return columns(call)(describe(placed) | {"unreachable_nodes": silent})


@routes("PUT", EXCHANGE, tag=Tag.MANAGEMENT)
async def declare_exchange(call: Call) -> object:
    record = await call.body(ExchangeRecord, vhost=call.vhost.name, name=call.exchange_name())
    return stored(await call.change_resource(record.change(call.node.view.down)))


@routes("DELETE", EXCHANGE, tag=Tag.MANAGEMENT)
async def delete_exchange(call: Call) -> None:
    vhost, name = call.vhost.name, call.exchange_name()
    change = changes.delete_exchange(vhost, name, if_unused=call.option("if-unused", bool, False))
    call.node.access.check_change(call.user, change)
    await call.delete(change, resource("exchange", name, vhost))
