"""The HTTP server: from a request to its handler, and from the handler's result to a response."""

import logging
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Final

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from leveret.broker.catalog.model import User
from leveret.broker.management import guard
from leveret.broker.management.call import Call, Tag
from leveret.broker.management.context import Context
from leveret.broker.management.encoding import encode
from leveret.broker.management.http_server import LimitedServer
from leveret.broker.management.memory import forget_when_sent
from leveret.broker.management.pacing import unavailable
from leveret.broker.management.registry import QUESTIONS, ROUTES
from leveret.broker.management.table import Route
from leveret.broker.management.wording import plain
from leveret.broker.message.errors import BrokerError, ErrorKind

logger = logging.getLogger(__name__)

BODY_BYTES_MAX: Final = 10 << 20
KEEP_ALIVE_SECONDS: Final = 90  # Longer than the usual 60 of load balancers, which must be the ones to hang up.
SHUTDOWN_SECONDS: Final = 0.5
CONSOLE: Final = Path(__file__).parent / "console"

_STATUSES: Final = {ErrorKind.ACCESS_REFUSED: 401, ErrorKind.NOT_FOUND: 404, ErrorKind.UNAVAILABLE: 503}
_ERRORS: Final = {
    400: "bad_request",
    401: "not_authorised",
    403: "forbidden",
    404: "not_found",
    405: "method_not_allowed",
    408: "timeout",
    413: "too_large",
    500: "internal_error",
    503: "unavailable",
}


Identify = Callable[[Context, web.Request, Tag], Awaitable[User]]


@asynccontextmanager
async def serving(context: Context, connections_max: int) -> AsyncIterator[web.Server]:
    """Gives what makes the protocol for each accepted socket."""
    for question in QUESTIONS:
        context.answer(question)
    async with serving_routes(context, ROUTES, guard.admit, connections_max, has_console=True) as server:
        sampling = context.node.background.start(context.statistics.sample_for_ever())
        try:
            yield server
        finally:
            sampling.cancel()


@asynccontextmanager
async def serving_routes(
    context: Context, routes: Iterable[Route], identify: Identify, connections_max: int, has_console: bool = False
) -> AsyncIterator[web.Server]:
    app = web.Application(middlewares=[_respond], client_max_size=BODY_BYTES_MAX)

    async def dispatch(route: Route, request: web.Request) -> web.StreamResponse:
        call = await _admit(context, route, request, identify)
        with nullcontext() if route.tag is Tag.ANYONE else server.keeping(request.protocol):
            return await _dispatch(route, call)

    for route in routes:
        handler = partial(dispatch, route)
        pattern = re.sub(r"\{(\w+)\}", r"{\1:[^/]+}", route.path)  # A name may hold braces too.
        for method in (hdrs.METH_GET, hdrs.METH_HEAD) if route.method == hdrs.METH_GET else (route.method,):
            for path in (pattern,) if pattern.endswith("/") else (pattern, pattern + "/"):
                app.router.add_route(method, path, handler)
    for file in filter(Path.is_file, CONSOLE.rglob("*") if has_console else ()):
        path = f"/{file.relative_to(CONSOLE).as_posix()}".removesuffix("index.html")
        app.router.add_get(path, partial(_send_file, file))
    app_runner = web.AppRunner(app)
    await app_runner.setup()
    assert app_runner.server is not None
    server = LimitedServer(
        app_runner.server,
        connections_max,
        access_log=None,
        logger=_quiet_logger(),
        auto_decompress=False,
        keepalive_timeout=KEEP_ALIVE_SECONDS,
    )
    runner = web.ServerRunner(server, shutdown_timeout=SHUTDOWN_SECONDS)
    await runner.setup()
    try:
        yield server
    finally:
        await runner.cleanup()


def _quiet_logger() -> logging.Logger:
    """For aiohttp, which would log a traceback with the offending bytes, perhaps a password, for each bad request."""
    quiet = logger.getChild("http")
    quiet.disabled = True
    return quiet


async def _send_file(file: Path, _: web.Request) -> web.StreamResponse:
    return web.FileResponse(file, headers={hdrs.CACHE_CONTROL: "no-cache"})


async def _admit(context: Context, route: Route, request: web.Request, identify: Identify) -> Call:
    guard.check_origin(request)
    if not context.has_joined and (route.tag is not Tag.ANYONE or route.method != hdrs.METH_GET):
        raise unavailable(context.hindrance or "")
    return Call(context, request, await identify(context, request, route.tag), route.tag)


async def _dispatch(route: Route, call: Call) -> web.StreamResponse:
    context = call.context
    if route.needs_majority:
        await context.current()
    try:
        result = await route.handler(call)
    except BrokerError as error:
        if error.kind != ErrorKind.NOT_FOUND or route.needs_majority or context.node.view.has_majority:
            raise
        await context.current()  # Tools take a 404 to mean deleted, so only a current catalog may say so.
        result = await route.handler(call)
    if isinstance(result, web.StreamResponse):
        return result
    return web.Response(status=204) if result is None else _json(result)


@web.middleware
async def _respond(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        response = await handler(request)
    except BrokerError as error:
        response = _refusal(_STATUSES.get(error.kind, 400), plain(error.detail))
    except web.HTTPException as error:
        response = _refusal(error.status, error.text or error.reason)
        if hdrs.ALLOW in error.headers:
            response.headers[hdrs.ALLOW] = error.headers[hdrs.ALLOW]
    except (ConnectionError, web.RequestPayloadError):
        response = _refusal(400, "the request's body is cut short or malformed")
    except Exception:
        resource = request.match_info.route.resource  # Not the path, which may hold a password to hash.
        logger.exception("Failed to answer %s %s", request.method, resource and resource.canonical)
        response = _refusal(500, "see the node's log")
    if response.status == 401 and guard.wants_prompt(request):
        response.headers[hdrs.WWW_AUTHENTICATE] = 'Basic realm="Leveret", charset="UTF-8"'
    response.headers.update(guard.SECURITY_HEADERS)
    response.headers.setdefault(hdrs.CACHE_CONTROL, "no-store")
    response.headers[hdrs.SERVER] = "Leveret"
    return response


def _json(value: object, status: int = 200) -> web.Response:
    response = web.Response(body=encode(value), status=status, content_type="application/json")
    forget_when_sent(response)
    return response


def _refusal(status: int, reason: str) -> web.Response:
    return _json({"error": _ERRORS.get(status, _ERRORS[400]), "reason": reason}, status)
