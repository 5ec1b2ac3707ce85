"""Where Prometheus finds the metrics."""

from aiohttp import hdrs, web

from leveret.broker.management.call import Call, Tag
from leveret.broker.management.table import Routes

routes = Routes()


@routes("GET", "/metrics", tag=Tag.ANYONE)
@routes("GET", "/metrics/per-object", tag=Tag.MONITORING)
async def show_metrics(call: Call) -> object:
    from leveret.broker.management import metrics  # A node that nobody scrapes is spared the library's memory.

    body = await metrics.render(call.context, per_object=call.tag is Tag.MONITORING)
    return web.Response(body=body, headers={hdrs.CONTENT_TYPE: metrics.CONTENT_TYPE})
