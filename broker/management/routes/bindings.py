"""Bindings, with the implicit ones of the default exchange."""

from collections.abc import Iterable
from typing import Final
from urllib.parse import quote, unquote_plus

from aiohttp import hdrs, web

from leveret.broker.catalog import changes
from leveret.broker.catalog.model import Queue, VHost
from leveret.broker.catalog.refusals import missing
from leveret.broker.catalog.topology import binding_from
from leveret.broker.management import views
from leveret.broker.management.binding_keys import properties_key
from leveret.broker.management.call import Call, Tag
from leveret.broker.management.listing import View, columns, list_items
from leveret.broker.management.records import BindingRecord
from leveret.broker.management.routes.exchanges import EXCHANGE
from leveret.broker.management.routes.queues import QUEUE
from leveret.broker.management.table import Routes
from leveret.broker.routing.exchange import Binding

BETWEEN: Final = "/api/bindings/{vhost}/e/{exchange}/q/{queue}", "/api/bindings/{vhost}/e/{exchange}/e/{destination}"
ONE: Final = [path + "/{key}" for path in BETWEEN]

routes = Routes()


def _describe(placed: tuple[VHost, Binding]) -> View:
    return views.binding(*placed) | {"properties_key": properties_key(placed[1])}


def _implicit(queues: Iterable[Queue]) -> list[Binding]:
    return [Binding("", queue.name, key=queue.name) for queue in queues if not queue.hidden]


async def _list(call: Call, bindings: Iterable[Binding]) -> web.Response:
    vhost = call.vhost
    return await list_items(call, [(vhost, binding) for binding in bindings], _describe)


def _from(vhost: VHost, name: str) -> Iterable[Binding]:
    """Here and below, an end that is gone has no bindings. Terraform asks before it knows."""
    if exchange := name and vhost.router.exchanges.get(name):
        return exchange.bindings
    return () if name else _implicit(vhost.queues.values())


def _to_queue(call: Call) -> list[Binding]:
    queue = call.vhost.queues.get(call.path["queue"])
    return _implicit([queue]) + call.vhost.router.bindings_to(queue.name) if queue and not queue.hidden else []


def _to_exchange(call: Call, variable: str) -> list[Binding]:
    return call.vhost.router.bindings_to(call.exchange_name(variable), to_exchange=True)


def _between(call: Call) -> list[Binding]:
    inbound = _to_queue(call) if "queue" in call.path else _to_exchange(call, "destination")
    return [binding for binding in inbound if binding.source == call.exchange_name()]


def named_binding(call: Call) -> Binding:
    """By its properties key, or by its plain routing key, as Ansible and the topology operator send it."""
    key, bindings = call.path["key"], _between(call)
    by_key = {properties_key(binding): binding for binding in bindings}
    plain = {binding.key: binding for binding in bindings if not binding.encoded_arguments}
    if binding := by_key.get(key) or ("~" not in key and plain.get(unquote_plus(key))):
        return binding
    raise missing(f"binding with the properties key '{call.path['key']}'")


@routes("GET", "/api/bindings", "/api/bindings/{vhost}", tag=Tag.MANAGEMENT)
async def list_bindings(call: Call) -> object:
    sources = [(vhost, name) for vhost in call.vhosts for name in sorted(vhost.router.exchanges)]
    return await list_items(call, [(vhost, each) for vhost, name in sources for each in _from(vhost, name)], _describe)


@routes("GET", QUEUE + "/bindings", tag=Tag.MANAGEMENT)
async def list_bindings_to_queue(call: Call) -> object:
    return await _list(call, _to_queue(call))


@routes("GET", EXCHANGE + "/bindings/source", tag=Tag.MANAGEMENT)
async def list_bindings_from_exchange(call: Call) -> object:
    return await _list(call, _from(call.vhost, call.exchange_name()))


@routes("GET", EXCHANGE + "/bindings/destination", tag=Tag.MANAGEMENT)
async def list_bindings_to_exchange(call: Call) -> object:
    return await _list(call, _to_exchange(call, "exchange"))


@routes("GET", *BETWEEN, tag=Tag.MANAGEMENT)
async def list_bindings_between(call: Call) -> object:
    return await _list(call, _between(call))


@routes("GET", *ONE, tag=Tag.MANAGEMENT)
async def show_binding(call: Call) -> object:
    return columns(call)(_describe((call.vhost, named_binding(call))))


@routes("POST", *BETWEEN, tag=Tag.MANAGEMENT)
async def bind(call: Call) -> object:
    record = await call.body(
        BindingRecord,
        vhost=call.vhost.name,
        source=call.exchange_name(),
        destination=call.path.get("queue") or call.exchange_name("destination"),
        destination_type="queue" if "queue" in call.path else "exchange",
    )
    change = record.change()
    await call.change_resource(change)
    key = quote(properties_key(binding_from(change.bind)), safe="")
    return web.Response(status=201, headers={hdrs.LOCATION: f"{call.request.rel_url.raw_path}/{key}"})


@routes("DELETE", *ONE, tag=Tag.MANAGEMENT)
async def unbind(call: Call) -> None:
    binding = named_binding(call)
    source, destination, to_exchange, key, _ = binding
    change = changes.unbind(call.vhost.name, source, destination, key, binding.arguments, to_exchange=to_exchange)
    await call.change_resource(change)
