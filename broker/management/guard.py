"""Who is asking, and whether a browser was tricked into it."""

import logging
from ipaddress import ip_address
from typing import Final
from urllib.parse import urlsplit

from aiohttp import BasicAuth, hdrs, web

from leveret.broker.auth.logins import LOOPBACK_ADVICE, LOOPBACK_USER
from leveret.broker.catalog.model import User
from leveret.broker.catalog.refusals import refused
from leveret.broker.management.call import NOBODY, Tag, actor_of
from leveret.broker.management.context import MAJORITY_SECONDS, Context
from leveret.broker.management.pacing import TIMEOUT_SECONDS, time_limit
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.protocols.proxy import is_loopback

logger = logging.getLogger(__name__)

SECURITY_HEADERS: Final = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "font-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


def check_origin(request: web.Request) -> None:
    """A browser adds its cookie or its cached password to any request, but also says which site made it."""
    if request.method in (hdrs.METH_GET, hdrs.METH_HEAD):
        return
    if site := request.headers.get("Sec-Fetch-Site"):
        is_own = site in ("same-origin", "none")
    else:  # Browsers send that header only over HTTPS and to localhost.
        origin = request.headers.get(hdrs.ORIGIN)
        is_own = origin is None or origin.partition("://")[2].lower() == request.host.lower()
    if not is_own:
        raise web.HTTPForbidden(text="a page on another site may not change anything here")


def is_local(request: web.Request) -> bool:
    """Not through a proxy, nor under a name that another site could have pointed at this machine."""
    if hdrs.FORWARDED in request.headers or hdrs.X_FORWARDED_FOR in request.headers:
        return False
    try:
        host = _host_of(request)
        return is_loopback(request.remote or "") and (host == "localhost" or is_loopback(host))
    except ValueError:
        return False


def _host_of(request: web.Request) -> str:
    return urlsplit(f"//{request.host}").hostname or ""


def _could_be_rebound(request: web.Request) -> bool:
    """Whether it came under a domain name, which a web page's owner could have pointed at this node."""
    host = "."
    try:
        host = _host_of(request)
        ip_address(host)
    except ValueError:
        return "." in host
    return False


def wants_prompt(request: web.Request) -> bool:
    """Whether a refusal should invite a Basic login, which makes a browser open its own dialog."""
    return "X-Requested-With" not in request.headers and request.headers.get("Sec-Fetch-Dest") != "empty"


async def log_in(context: Context, request: web.Request, name: str, password: str) -> User:
    if name == LOOPBACK_USER and _could_be_rebound(request):  # Any page can guess that user's password.
        raise refused(f"{LOOPBACK_USER} must ask for this node by its address, or by a name without dots")
    complaint = "the login could not be checked: this node is busy, or does not reach a majority of the cluster"
    async with time_limit(complaint, TIMEOUT_SECONDS + MAJORITY_SECONDS):
        user = await context.frontend.logins.authenticate(name, password, is_local(request), request.remote or "")
    if user is None:
        logger.warning("Refused the HTTP login of user %a from %s", name[:255], request.remote)
        await context.node.audit.refused_login(actor_of(request, NOBODY), name)
        raise refused(
            LOOPBACK_ADVICE if context.frontend.logins.is_too_far(name, is_local(request)) else "Login failed"
        )
    return user


def check_tag(user: User, tag: Tag) -> None:
    if not tag.admits(user):
        raise refused(f"user '{user.name}' needs the tag '{tag.name.lower()}'")


async def user_of_cookie(context: Context, request: web.Request) -> User | None:
    """Whoever logged in with a token keeps that as the cookie."""
    cookie, logins = request.cookies.get(context.sessions.cookie_name, ""), context.frontend.logins
    if logins.is_token(cookie):
        return await logins.authenticate("", cookie, is_local(request), request.remote or "")
    return await context.sessions.user_of(cookie)


async def _user_of_header(context: Context, request: web.Request) -> User:
    header = request.headers.get(hdrs.AUTHORIZATION, "")
    scheme, _, token = header.partition(" ")
    if scheme.lower() == "bearer":
        try:
            return await context.frontend.logins.bearer_of(token, request.remote or "")
        except BrokerError as error:
            if error.kind is ErrorKind.ACCESS_REFUSED:
                await context.node.audit.refused_login(actor_of(request, NOBODY), "")
            raise
    try:
        basic = BasicAuth.decode(header, "latin1")
        name, password = (text.encode("latin1").decode(errors="surrogateescape") for text in basic[:2])
    except ValueError:
        raise refused("Not logged in") from None
    return await log_in(context, request, name, password)


async def admit(context: Context, request: web.Request, tag: Tag) -> User:
    if tag is Tag.ANYONE:
        return NOBODY
    user = await user_of_cookie(context, request) or await _user_of_header(context, request)
    check_tag(user, tag)
    return user
