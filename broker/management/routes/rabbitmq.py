"""Routes that RabbitMQ's tools ask for, about things that are fixed or absent here."""

from leveret.broker.management import rabbitmq_fields
from leveret.broker.management.call import Call, Tag
from leveret.broker.management.definitions.exporting import RABBITMQ_VERSION
from leveret.broker.management.routes.overview import named_node, node_view
from leveret.broker.management.table import Routes

routes = Routes()


@routes("GET", "/api/version", tag=Tag.ANYONE)
async def show_version(_: Call) -> object:
    return RABBITMQ_VERSION


@routes("GET", "/api/feature-flags", tag=Tag.MANAGEMENT)
async def list_feature_flags(_: Call) -> object:
    """Clients ask before they use these features, which are always on."""
    always = {"state": "enabled", "stability": "required", "doc_url": "", "provided_by": "rabbit"}
    return [{"name": name, "desc": text, **always} for name, text in rabbitmq_fields.FEATURE_FLAGS.items()]


@routes("GET", "/api/deprecated-features", "/api/deprecated-features/used", "/api/extensions", tag=Tag.MANAGEMENT)
async def list_nothing(_: Call) -> object:
    return []


@routes("POST", "/api/vhosts/{vhost}/start/{node}", tag=Tag.ADMINISTRATOR)
async def start_vhost(call: Call) -> None:
    """A vhost that exists runs on every node."""
    _ = call.vhost, named_node(call)


@routes("GET", "/api/nodes/{node}/memory", "/api/nodes/{node}/memory/relative", tag=Tag.MONITORING)
async def show_node_memory(call: Call) -> object:
    """The kinds are Erlang's, so all of it is `other_system`."""
    name = named_node(call).name
    view = (await call.context.ask(node_view, None, [name])).get(name)
    if view is None:
        return {"memory": "not_available"}
    kinds = dict.fromkeys(rabbitmq_fields.MEMORY_KINDS, 0)
    if call.request.path.rstrip("/").endswith("/memory/relative"):
        return {"memory": {**kinds, "other_system": 100, "total": 100}}
    totals = dict.fromkeys(("rss", "allocated", "erlang"), view["mem_used"])
    return {"memory": {**kinds, "other_system": view["mem_used"], "strategy": "rss", "total": totals}}
