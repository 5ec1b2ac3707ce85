import json

import pytest
from playwright.sync_api import expect

from benchmarks.chromium import log_in
from tests.broker.management.client import holds, path
from tests.support import connect

PASSWORD = "kettle-on-at-five"
COMMON_PAGES = ["Overview", "Queues", "Exchanges", "Connections", "Channels", "Consumers", "Stream clients"]
COMMON_PAGES += ["Find a message", "Deleted queues", "Audit trail", "Limits"]
MONITORING_PAGES = ["Cluster", "MQTT sessions", "Links"]


@pytest.mark.main
def test_a_new_user_sees_their_vhost_and_leaves_no_password_behind(console, api, name):
    page, shop = console.page, f"{name}/shop"
    console.visit("vhosts")
    console.complete("New vhost", "Create", {"Name": shop, "Description": "Tea"})
    holds(api.get(path("vhosts", shop)), description="Tea")
    console.visit("users")
    console.complete("New user", "Create", {"Name": name, "Password": PASSWORD, "management": True})
    console.complete("Grant permission", "Grant", {"Vhost": shop, "Configure": ""})
    console.complete("Edit", "Save", {"policymaker": True}, within=page.locator(".heading"))
    holds(api.get(path("users", name)), tags=["management", "policymaker"])

    console.visit("queues")
    console.press("Log out", page)
    expect(page.get_by_label("Username")).to_be_visible()
    page.reload()
    log_in(page, name, "wrong")
    expect(page.get_by_role("alert")).to_have_text("Login failed")
    console.expect_refusals("401")
    log_in(page, name, PASSWORD)
    console.expect_heading("Queues and streams")
    expect(page.get_by_label("Vhost").locator("option")).to_have_text(["All vhosts", shop])
    kept = json.dumps(page.context.storage_state()) + page.evaluate("JSON.stringify(sessionStorage)") + page.content()
    assert PASSWORD not in kept
    assert page.evaluate("document.cookie") == ""

    console.press("New queue")
    console.fill({"Name": "forbidden"})
    console.press("Create", console.dialog)
    expect(console.dialog.get_by_role("alert")).to_contain_text("refused")
    api.delete(path("users", name))
    # As a list, since there are two other alerts for a moment, which would fail a single text at once.
    expect(page.get_by_role("alert")).to_have_text(["Your session has ended."])
    console.expect_refusals("401")

    log_in(page)
    console.visit("vhosts")
    console.complete("Delete", "Delete", {"Type its name to go on": shop}, within=page.get_by_role("row", name=shop))
    assert api.status("GET", path("vhosts", shop)) == 404


@pytest.mark.parametrize(
    ("tag", "further_pages"),
    [
        ("management", []),
        ("policymaker", ["Policies"]),
        ("monitoring", MONITORING_PAGES),
        ("administrator", [*MONITORING_PAGES, "Policies", "Vhosts", "Users", "Definitions"]),
    ],
)
def test_each_tag_is_offered_what_it_may_see_and_it_fits_a_phone(
    api, vhost, channel, open_console, shared_cluster, tag, further_pages
):
    user = f"{vhost}-{tag}"
    api.put(path("users", user), {"password": PASSWORD, "tags": tag})
    api.put(path("permissions", vhost, user), {"configure": ".*", "write": ".*", "read": ".*"})
    channel.basic_consume(channel.queue_declare("long" * 60, durable=True).method.queue, print)
    console = open_console(shared_cluster[2], viewport={"width": 360, "height": 700}, color_scheme="dark")
    log_in(console.page, user, PASSWORD)
    console.press("Menu", console.page)
    assert sorted(console.menu.get_by_role("link").all_inner_texts()) == sorted(COMMON_PAGES + further_pages)
    for title in COMMON_PAGES + further_pages:
        console.menu.get_by_role("link", name=title, exact=True).click()
        expect(console.page.get_by_role("heading", level=1)).to_contain_text(title)
        expect(console.page.locator(".loading")).to_have_count(0)
        assert console.page.evaluate("document.documentElement.scrollWidth") == 360, title
        console.press("Menu", console.page)
    if tag != "administrator":
        console.visit("users")
        expect(console.main).to_contain_text("needs the tag “administrator”")


def test_a_queue_says_where_each_setting_came_from(console, vhost, channel):
    channel.queue_declare("q", durable=True, arguments={"x-max-length": 7})
    console.visit("policies")
    console.complete("New policy", "Save", {"Name": "brief", "Vhost": vhost, "Definition": '{"message-ttl": 600000}'})
    console.visit("queues", vhost, "q")
    settings = console.card("Settings in force")
    expect(settings.get_by_role("row", name="max-length")).to_have_text("max-length7Argument")
    expect(settings.get_by_role("row", name="message-ttl")).to_have_text("message-ttl600000 ms, 10 minPolicy brief")


def test_definitions_are_exported_and_imported(console, api, vhost):
    page, queue = console.page, path("queues", vhost, "q")
    api.put(queue, {"arguments": {"x-note": 2**63 - 1}})
    console.visit("definitions")
    page.get_by_label("Export from").select_option(vhost)
    with page.expect_download() as download:
        console.press("Export")
    api.delete(queue)
    page.get_by_label("File").set_input_files(download.value.path())
    page.get_by_label("Import into").select_option(vhost)
    console.press("Import")
    expect(console.dialog).to_contain_text("queues: 1")
    console.press("Import", console.dialog)
    expect(console.card("Import")).to_contain_text("is imported.")
    holds(api.get(queue)["arguments"], **{"x-note": 2**63 - 1})


def test_a_consumer_leads_to_its_connection_which_can_be_closed(console, api, shared_cluster, vhost):
    channel = connect(shared_cluster[1], virtual_host=vhost, client_properties={"connection_name": "packer"}).channel()
    channel.queue_declare("q", durable=True)
    channel.basic_consume("q", print, consumer_tag="packing")
    console.visit("queues", vhost, "q")
    console.card("Consumers").get_by_role("link").click()
    expect(console.figure("Unconfirmed")).to_have_text("0")
    expect(console.card("Consumers")).to_contain_text("packing")
    console.page.locator(".crumbs a").last.click()
    expect(console.main).to_contain_text("packer")
    console.complete("Close connection", "Close connection")
    assert api.get(path("vhosts", vhost, "connections")) == []
