"""Where Prometheus finds the metrics."""

from aiohttp import hdrs, web

from leveret.broker.management.call import Call, Tag
from leveret.broker.management.context import Context
from leveret.broker.management.table import Routes
from leveret.broker.management.worker_metrics import Part

routes = Routes()


@routes("GET", "/metrics", tag=Tag.ANYONE)
@routes("GET", "/metrics/per-object", "/metrics/detailed", tag=Tag.MONITORING)
async def show_metrics(call: Call) -> object:
    from leveret.broker.management import metrics  # A node that nobody scrapes is spared the library's memory.

    context, per_object = call.context, call.tag is Tag.MONITORING
    parts = await context.ask(worker_metrics, per_object, context.catalog.workers_of(call.node.name)[1:])
    query, detail = call.request.query, None
    if call.request.path.startswith("/metrics/detailed"):
        detail = metrics.Detail(query.getall("family", []), query.getall("vhost", []))
    body = await metrics.render(context, per_object, parts, detail)
    return web.Response(body=body, headers={hdrs.CONTENT_TYPE: metrics.CONTENT_TYPE})


@routes.question
async def worker_metrics(context: Context, per_object: bool) -> Part:
    from leveret.broker.management import metrics

    return await metrics.own_part(context, per_object)
