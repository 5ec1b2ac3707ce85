"""Logging in and out of a browser."""

import asyncio
from typing import Final

from aiohttp import web
from msgspec import Struct

from leveret.broker.catalog.model import User
from leveret.broker.catalog.refusals import invalid
from leveret.broker.management import guard
from leveret.broker.management.call import Call, Tag
from leveret.broker.management.encoding import convert, encode, parse
from leveret.broker.management.listing import View
from leveret.broker.management.pacing import unavailable
from leveret.broker.management.sessions import SESSION_SECONDS
from leveret.broker.management.table import Routes

LOGIN_BYTES_MAX: Final = 16 << 10  # The only body that is read for a stranger.
LOGIN_SECONDS_MAX: Final = 10  # To send it. The server's own timeout covers only the time between requests.
COOKIE_BYTES_MAX: Final = 4000

routes = Routes()


class Login(Struct):
    username: str
    password: str


def _identity(user: User) -> View:
    return {"name": user.name, "tags": user.tags, "is_internal_user": user.grants is None}


@routes("GET", "/api/whoami", tag=Tag.MANAGEMENT)
async def show_identity(call: Call) -> object:
    return _identity(call.user)


@routes("GET", "/api/login", tag=Tag.ANYONE)
async def show_login(call: Call) -> object:
    """Being logged out is no error here, so a page can ask before it shows its form."""
    context = call.context
    if not context.has_joined and context.sessions.cookie_name in call.request.cookies:
        raise unavailable(context.hindrance or "")  # It cannot tell yet, and "nobody" would end a console's session.
    user = await guard.user_of_cookie(context, call.request)
    return {"user": _identity(user) if user and Tag.MANAGEMENT.admits(user) else None}


@routes("POST", "/api/login", tag=Tag.ANYONE, needs_majority=False)
async def log_in(call: Call) -> object:
    request, sessions = call.request, call.context.sessions
    try:
        async with asyncio.timeout(LOGIN_SECONDS_MAX):
            login = convert(parse(await request.clone(client_max_size=LOGIN_BYTES_MAX).read()), Login)
    except TimeoutError:
        raise web.HTTPRequestTimeout(text=f"the login did not arrive within {LOGIN_SECONDS_MAX} s") from None
    user = await guard.log_in(call.context, request, login.username, login.password)
    guard.check_tag(user, Tag.MANAGEMENT)
    response = web.Response(body=encode(_identity(user)), content_type="application/json")
    is_secure = request.secure or request.headers.get("Origin", "").startswith("https:")
    if user.grants:
        token, seconds = login.password.strip(), (user.grants.expires_at_ms - call.node.view.wall_time_ms()) // 1000
        if len(token) > COOKIE_BYTES_MAX:
            raise invalid(f"the token is longer than the {COOKIE_BYTES_MAX} bytes that a browser keeps")
    else:
        token, seconds = await sessions.begin(user), SESSION_SECONDS
    response.set_cookie(
        sessions.cookie_name,
        token,
        max_age=min(seconds, SESSION_SECONDS),
        httponly=True,
        samesite="Strict",
        secure=is_secure,
    )
    return response


@routes("DELETE", "/api/login", tag=Tag.ANYONE, needs_majority=False)
async def log_out(call: Call) -> object:
    sessions, response = call.context.sessions, web.Response(status=204)
    await sessions.end(call.request.cookies.get(sessions.cookie_name, ""))
    response.del_cookie(sessions.cookie_name)
    return response
