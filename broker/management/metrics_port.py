"""A port for Prometheus alone, where a scrape needs no login unless a setting asks for one."""

from contextlib import AbstractAsyncContextManager
from typing import Final

from aiohttp import web

from leveret.broker.catalog.model import User
from leveret.broker.management import guard
from leveret.broker.management.app import serving_routes
from leveret.broker.management.call import Tag
from leveret.broker.management.context import Context
from leveret.broker.management.registry import ROUTES

SCRAPER: Final = User("", tags=("monitoring",))


def serving_metrics(
    context: Context, connections_max: int, needs_login: bool, per_object: bool
) -> AbstractAsyncContextManager[web.Server]:
    async def identify(context: Context, request: web.Request, _: Tag) -> User:
        return await guard.admit(context, request, Tag.MONITORING) if needs_login else SCRAPER

    routes = {route.path: route for route in ROUTES if route.path.startswith("/metrics")}
    if per_object:
        routes["/metrics"] = routes["/metrics/per-object"]._replace(path="/metrics")
    return serving_routes(context, routes.values(), identify, connections_max)
