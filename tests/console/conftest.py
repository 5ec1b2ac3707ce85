import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from benchmarks.chromium import chromium, log_in
from tests.broker.management.conftest import api, channel, vhost  # noqa: F401
from tests.console.driver import Console

PATIENCE_MS = 30_000

expect.set_options(timeout=PATIENCE_MS)


def pytest_addoption(parser):
    parser.addoption("--firefox", action="store_true", help="drive firefox-esr in place of chromium")


def pytest_configure(config):
    config.addinivalue_line("markers", "main: one of the console's main jobs, which are also tested in Firefox")


@contextmanager
def firefox():
    """Over WebDriver BiDi, which needs neither a driver nor Playwright's own build."""
    program = shutil.which("firefox-esr") or pytest.exit("firefox-esr is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.firefox.launch(channel="moz-firefox", executable_path=program)


@pytest.fixture(scope="session")
def browser(request):
    with (firefox if request.config.getoption("firefox") else chromium)() as browser:
        yield browser


@pytest.fixture
def open_console(browser):
    """Gives a console that is logged out. Any error that the test has not taken from `errors` fails it."""
    opened = []

    def open_on(node_or_url, **options):
        opened.append(Console(browser.new_page(base_url=getattr(node_or_url, "http_url", node_or_url), **options)))
        opened[-1].page.goto("./")
        return opened[-1]

    yield open_on
    errors = [error for console in opened for error in console.errors]
    for console in opened:
        console.page.context.close()
    assert not errors


@pytest.fixture
def console(vhost, open_console, shared_cluster):  # noqa: F811
    """Logged in as an administrator. It closes before the test's vhost is deleted."""
    console = open_console(shared_cluster[0])
    log_in(console.page)
    console.expect_heading("Overview")
    return console
