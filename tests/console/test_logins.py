"""Logins that expire, and that come through a proxy."""

import ssl
import time
from contextlib import closing

import pytest
import trustme
from aiohttp import ClientSession, DummyCookieJar, web
from playwright.sync_api import expect
from yarl import URL

from benchmarks.chromium import log_in
from chaos.background import Background
from tests.broker.management.client import path
from tests.broker.management.test_impact import fill, items

PREFIX = "/tools/broker"


@pytest.fixture
def proxy_url(shared_cluster):
    """As nginx does by default, it ends TLS, strips its prefix and puts the node's address in `Host`."""

    async def forward(request):
        headers = {name: value for name, value in request.headers.items() if name != "Host"}
        target = URL(shared_cluster[0].http_url + request.raw_path.removeprefix(PREFIX), encoded=True)
        options = {"headers": headers | {"X-Forwarded-For": request.remote}, "data": await request.read()}
        async with (
            ClientSession(cookie_jar=DummyCookieJar(), auto_decompress=False) as client,
            client.request(request.method, target, **options) as answer,
        ):
            return web.Response(body=await answer.read(), status=answer.status, headers=answer.headers)

    async def listen():
        tls, runner = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), web.ServerRunner(web.Server(forward))
        trustme.CA().issue_cert("127.0.0.1").configure_cert(tls)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        return runner

    with closing(Background()) as background:
        runner = background.run(listen())
        yield f"https://127.0.0.1:{runner.addresses[0][1]}{PREFIX}/"
        background.run(runner.cleanup())


def test_it_works_under_a_path_of_an_https_proxy(proxy_url, api, vhost, channel, open_console):
    api.put(path("users", vhost), {"password": "secret", "tags": "management"})
    api.put(path("permissions", vhost, vhost), {"configure": ".*", "write": ".*", "read": ".*"})
    fill(channel, "a/b", 2)
    console = open_console(proxy_url, ignore_https_errors=True)
    log_in(console.page)
    expect(console.page.get_by_role("alert")).to_contain_text("only on the node's own machine")
    console.expect_refusals("401")
    log_in(console.page, vhost, "secret")
    console.expect_heading("Overview")
    assert [cookie["secure"] for cookie in console.page.context.cookies()] == [True]
    console.visit("queues", vhost, "a/b")
    console.complete("Purge", "Purge")
    assert items(api, vhost, "a/b") == []
    console.press("Log out", console.page)
    expect(console.page.get_by_label("Username")).to_be_visible()
    api.delete(path("users", vhost))


def test_a_login_that_expires_under_a_dialog_destroys_nothing(console, api, vhost, channel):
    page = console.page
    fill(channel, "q", 2)
    console.visit("queues", vhost, "q")
    console.press("Purge")
    expect(console.dialog).to_contain_text("Removes 2 messages")
    [cookie] = page.context.cookies()
    assert cookie["expires"] - time.time() == pytest.approx(12 * 3600, abs=600)
    page.context.add_cookies([cookie | {"expires": time.time() - 1}])
    page.evaluate("document.querySelector('dialog form').requestSubmit()")  # A poll may have hidden the button.
    expect(page.get_by_text("Your session has ended.")).to_be_visible()
    assert len(items(api, vhost, "q")) == 2
    log_in(page)
    console.press("Purge", console.dialog)
    expect(console.notice).to_contain_text("q is purged")
    assert items(api, vhost, "q") == []
    console.expect_refusals("401")
