"""The console never promises less harm than it does, or shows what is not so."""

import datetime
import json
import os
import re

import pika
from playwright.sync_api import expect

from benchmarks.chromium import log_in
from tests.broker.management.client import holds, path
from tests.broker.management.test_impact import DEAD_LETTERS, RETRY, fill, items
from tests.support import QUORUM, STREAM, connect, wait_until

PHONE = {"width": 360, "height": 640}
ALL = {"configure": ".*", "write": ".*", "read": ".*"}


def test_a_purge_gives_its_whole_count_and_cannot_be_cancelled_once_sent(console, api, vhost, channel):
    page, dialog, held = console.page, console.dialog, []
    fill(channel, "q", 10, arguments=QUORUM | RETRY)
    for _ in range(8):
        channel.basic_reject(channel.basic_get("q")[0].delivery_tag)
    console.visit("queues", vhost, "q")
    console.press("Purge")
    expect(dialog).to_contain_text(f"Purge q in vhost {vhost}?Removes 10 messages")
    page.route("**/api/queues/*/q/contents", lambda route: held.append(route))
    console.press("Purge", dialog)
    expect(dialog.get_by_role("button", name="Cancel")).to_be_disabled()
    for _ in range(3):
        page.keyboard.press("Escape")
    expect(dialog).to_contain_text("cannot be called back")
    wait_until(lambda: page.evaluate("1") and held)[0].continue_()
    expect(dialog).to_have_count(0)
    assert items(api, vhost, "q") == []


def test_closing_draining_and_unbinding_name_what_they_delete(console, api, shared_cluster, vhost):
    with connect(shared_cluster[1], virtual_host=vhost, client_properties={"connection_name": vhost}) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        fill(channel, "replies", 4, exclusive=True)
        channel.basic_get("replies")
        channel.exchange_declare("fleeting", auto_delete=True)
        channel.exchange_bind("amq.direct", "fleeting", "k")
        console.visit("connections")
        console.page.get_by_role("searchbox").fill(vhost)
        expect(console.page).to_have_url(re.compile("search="))
        expect(console.page.locator("td[data-title=Unacked]")).to_have_text(["1"])
        console.page.locator("tbody a").click()
        console.press("Close connection")
        expect(console.dialog).to_contain_text(f"replies in vhost {vhost}: 4 messages")
        console.visit("cluster")
        console.press("Drain", console.card("Node n1"))
        expect(console.dialog).to_contain_text(f"replies in vhost {vhost}: 4 messages")
        console.visit("exchanges", vhost, "fleeting")
        console.press("Unbind")
        expect(console.dialog).to_contain_text("Deletes 1 auto-delete exchange")


def test_a_redrive_keeps_to_the_filter_on_show_and_a_gone_message_is_said_to_be(console, api, vhost, channel):
    page, messages = console.page, console.page.locator(".message")
    fill(channel, "dead", 0)
    for name, count in ("jobs", 4), ("mail", 2):
        fill(channel, name, count, arguments=DEAD_LETTERS)
        for _ in range(count):
            channel.basic_reject(channel.basic_get(name)[0].delivery_tag, requeue=False)
    wait_until(lambda: len(items(api, vhost, "dead")) == 6)
    console.visit("queues", vhost, "dead", "messages")
    page.get_by_label("Last died in").fill("jobs")
    console.press("Show")
    expect(messages).to_have_count(4)
    messages.first.locator("summary").click()
    console.complete("Redrive this message", "Redrive")
    expect(messages).to_have_count(3)

    messages.first.locator("summary").click()
    api.delete(path("queues", vhost, "dead", "messages", items(api, vhost, "dead")[0]["id"]))
    console.press("Redrive this message")
    console.press("Redrive", console.dialog)
    expect(console.dialog.get_by_role("alert")).to_contain_text("it has gone")
    console.press("Cancel", console.dialog)
    console.expect_refusals("404")

    console.press("Redrive")
    expect(console.dialog).to_contain_text("Redrives 2 messages.2 to jobs")
    console.press("Redrive", console.dialog)
    expect(console.main).to_contain_text("Redrive done. 2 messages moved")
    assert [each["payload"] for each in items(api, vhost, "dead")] == ["mail 0", "mail 1"]


def test_a_row_of_a_queue_that_was_declared_again_is_gone(console, api, vhost, channel):
    fill(channel, "q", 1)
    console.visit("queues", vhost, "q", "messages")
    console.page.locator("summary").click()
    console.press("Remove this message")
    channel.queue_delete("q")
    fill(channel, "q", 1)
    console.press("Remove", console.dialog)
    expect(console.dialog.get_by_role("alert")).to_contain_text("it has gone")
    console.expect_refusals("404")
    assert len(items(api, vhost, "q")) == 1


def test_a_policy_shows_its_matches_and_its_harm_also_on_a_phone(console, api, vhost, channel):
    page, dialog = console.page, console.dialog
    fill(channel, "orders", 7)
    page.set_viewport_size(PHONE)
    console.visit("policies")
    console.press("New policy")
    console.fill({"Name": vhost, "Vhost": vhost, "Definition": '{"dead-letter-routing-key": "dead"}', "Common": None})
    expect(dialog).to_contain_text("does nothing without a dead-letter-exchange")
    expect(dialog).not_to_contain_text("it names a queue")
    console.fill({"Definition": '{"max-length": 5}'})
    expect(dialog.get_by_text("orders: 2 of 7 messages")).to_be_in_viewport()
    console.press("Save", dialog)
    row = page.get_by_role("row", name=vhost)
    for title, text in ("Vhost", vhost), ("Definition", "max-length: 5"), ("In force on", "orders"):
        expect(row.locator(f"td[data-title='{title}']")).to_have_text(text)
        expect(row.locator(f"td[data-title='{title}']")).to_be_visible()
    console.visit("queues", query=f"?vhost={vhost}")
    for title in "Vhost", "Consumers":
        expect(page.locator(f"td[data-title={title}]")).to_be_visible()


def test_an_edit_neither_undoes_another_nor_brings_back_what_was_deleted(console, api, vhost):
    policy, dialog = path("policies", vhost, vhost), console.dialog
    api.put(policy, {"pattern": "^a", "definition": {"max-length": 5}})
    console.visit("policies")
    row = console.page.get_by_role("row", name=vhost)
    console.press("Edit", row)
    console.fill({"Priority": "3"})
    api.put(policy, {"pattern": "^a", "definition": {"max-length": 5000}})
    console.press("Save", dialog)
    expect(dialog.get_by_role("alert")).to_contain_text("changed while you were editing")
    console.press("Save", dialog)
    expect(dialog).to_have_count(0)
    holds(api.get(policy), priority=3, definition={"max-length": 5000})

    console.press("Edit", row)
    api.delete(policy)
    console.press("Save", dialog)
    expect(dialog.get_by_role("alert")).to_contain_text("was deleted")
    assert api.get(path("policies", vhost)) == []


def test_a_grant_replaces_nothing_and_an_edit_restores_no_tag(console, api, vhost):
    user, dialog = "without-permissions", console.dialog  # Its path in the API is also that of a list.
    api.put(path("users", user), {"password": "secret", "tags": "administrator"})
    api.put(path("permissions", vhost, user), ALL | {"write": "^own$"})
    console.visit("users", user)
    console.press("Grant permission")
    console.fill({"Vhost": vhost})
    console.press("Grant", dialog)
    expect(dialog.get_by_role("alert")).to_contain_text("already")
    holds(api.get(path("permissions", vhost, user)), write="^own$")
    console.press("Cancel", dialog)

    console.press("Edit", console.page.locator(".heading"))
    console.fill({"monitoring": True})
    api.put(path("users", user), {"tags": ""})
    console.press("Save", dialog)
    expect(dialog.get_by_role("alert")).to_contain_text("changed while")
    console.press("Save", dialog)
    expect(dialog).to_have_count(0)
    assert api.get(f"/api/users?name={user}")[0]["tags"] == ["monitoring"]
    api.delete(path("users", user))


def test_errors_are_in_sight_and_what_was_typed_outlives_the_session(console, api, vhost):
    page, dialog = console.page, console.dialog
    api.put(path("queues", vhost, "taken"), {"arguments": QUORUM})
    page.set_viewport_size(PHONE)
    console.visit("queues")
    console.press("New queue")
    console.fill({"Name": "amq.no", "Vhost": vhost, "Limits": None, "Other arguments": '{"x-colour": "red"}'})
    for fields, words in [
        ({}, "reserved prefix"),
        ({"Name": "taken"}, "one of that name already"),
        ({"Name": "   ", "Most messages": "-1"}, "-1 is negative"),
    ]:
        console.fill(fields)
        console.press("Create", dialog)
        expect(dialog.get_by_role("alert")).to_contain_text(words)
        expect(dialog.get_by_role("alert")).to_be_in_viewport(ratio=1)
    expect(dialog.get_by_label("Most messages")).to_be_focused()
    console.expect_refusals("400")

    console.fill({"Most messages": "5"})
    page.context.clear_cookies()
    page.evaluate("dispatchEvent(new Event('refused'))")
    expect(page.get_by_text("Your session has ended.")).to_be_visible()
    log_in(page)
    console.press("Create", dialog)
    console.expect_heading("␣␣␣")
    expect(console.card("Settings in force").get_by_role("row", name="x-colour")).to_contain_text("without effect")
    holds(api.get(path("queues", vhost, "   "))["arguments"], **{"x-max-length": 5})
    console.expect_refusals("401")


def test_a_publish_drops_nothing_in_silence(console, api, vhost, channel):
    dialog = console.dialog
    channel.queue_declare("q", durable=True, arguments={"x-message-deduplication": True})
    channel.basic_publish("", "q", b"first", pika.BasicProperties(message_id="7"))
    console.visit("queues", vhost, "q")
    console.press("Publish")
    console.fill({"Headers and": None, "Headers": '{"region": "eu"}'})
    for properties, words in ('{"messageid": "7"}', "no property 'messageid'"), ('{"headers": {}}', "field above"):
        console.fill({"Properties": properties})
        console.press("Publish", dialog)
        expect(dialog.get_by_role("alert")).to_contain_text(words)
    console.expect_refusals("400")
    console.fill({"Properties": '{"message_id": "7"}'})
    console.press("Publish", dialog)
    expect(console.page.get_by_role("status")).to_contain_text("q did not store the message")


def test_the_diagram_marks_only_what_matched(console, vhost, channel):
    page = console.page
    channel.exchange_declare("sorting", "headers", arguments={"alternate-exchange": "absent"})
    channel.queue_declare("q", durable=True)
    channel.queue_bind("q", "sorting", "ignored", {"region": "us"})
    channel.exchange_bind("amq.fanout", "sorting", arguments={"region": "eu"})
    channel.queue_bind("q", "amq.fanout")
    console.visit("exchanges", vhost, "sorting")
    page.get_by_label("With headers").fill('{"region": "eu"}')
    console.press("Trace")
    expect(page.locator(".box.reached")).to_have_text(['amq.fanout exchange{"region":"eu"}'])
    expect(page.get_by_role("list", name="To")).to_contain_text('q queue{"region":"us"}')
    expect(page.get_by_role("list", name="To")).to_contain_text("No exchange absent")


def test_a_stream_pages_both_ways_and_shows_headers_as_they_are(console, vhost, channel):
    page, first = console.page, console.page.locator(".preview").first
    channel.queue_declare("events", durable=True, arguments=STREAM)
    headers = {"trace": "one\ntwo", "at": datetime.datetime(2026, 6, 15, 12), "raw": b"\xff\0"}
    for number in range(60):
        channel.basic_publish("", "events", f"event {number}.", pika.BasicProperties(headers=headers))
    console.visit("queues", vhost, "events", "messages")
    for link, text in ("Latest", "event 35."), ("Previous page", "event 10."):
        page.get_by_role("link", name=link).click()
        expect(first).to_have_text(text)
    page.get_by_label("Containing").fill("event 3.")
    console.press("Show")
    expect(first).to_have_text("event 3.")
    page.locator("summary").click()
    shown = page.locator(".opened .facts").last.inner_text()
    assert "one\ntwo" in shown and "2026-06-1" in shown and "ff 00" in shown


def test_a_file_that_was_fixed_is_chosen_again_and_the_report_outlives_the_login(
    api, vhost, open_console, shared_cluster, tmp_path
):
    api.put(path("users", vhost), {"password": "old", "tags": "administrator"})
    console, file = open_console(shared_cluster[0]), tmp_path / "definitions.json"
    page = console.page
    log_in(page, vhost, "old")
    console.visit("definitions")
    file.write_text("{")
    os.utime(file, (1e9, 1e9))
    page.get_by_label("File").set_input_files(file)
    console.press("Import")
    expect(console.dialog).to_contain_text("valid JSON")
    console.press("Cancel", console.dialog)
    console.expect_refusals("400")
    file.write_text(json.dumps({"users": [{"name": vhost, "password": "new", "tags": ["administrator"]}]}))
    console.press("Import")
    expect(console.card("Import")).to_contain_text("Choose it again")
    page.get_by_label("File").set_input_files(file)
    console.press("Import")
    expect(console.dialog).to_contain_text("You are logged out")
    console.press("Import", console.dialog)
    log_in(page, vhost, "new")
    expect(console.card("Import")).to_contain_text(f"Passwords replaced:{vhost}")
    api.put(path("users", vhost), {"tags": "management"})
    expect(console.menu.get_by_role("link", name="Users")).to_have_count(0)
    api.delete(path("users", vhost))
    page.goto("about:blank")
    console.errors[:] = [error for error in console.errors if "401" not in error]


def test_queues_are_found_by_growth_and_by_having_no_consumer(console, vhost, channel):
    page, names = console.page, console.page.locator("tbody a")
    for name, count in ("brisk", 30), ("calm", 0), ("served", 0), ("swelling", 90):
        fill(channel, name, count)
    channel.basic_consume("served", lambda *_: None)
    console.visit("queues", query=f"?vhost={vhost}")
    page.get_by_label("Concern").select_option("No consumers")
    console.press("Growth")
    expect(names).to_have_text(["swelling", "brisk", "calm"])
    names.first.click()
    expect(console.card("Message rates").locator("dt")).to_have_text(["Publish", "Deliver", "Ack"])


def test_a_further_death_never_makes_the_headline_milder(console, api):
    page, safety, attention = console.page, console.card("Is my data safe?"), api.get("/api/attention")
    nodes = [{"name": f"n{number}", "running": number != 2} for number in range(3)]
    page.route("**/api/nodes?figures=false", lambda route: route.fulfill(json=nodes))
    page.route("**/api/attention", lambda route: route.fulfill(json=attention))
    for concern, silent, headline in ("no_majority", [], "out of service"), ("unreplicated", ["n2"], "only one copy"):
        attention |= {"unreachable_nodes": silent, "concerns": {concern: {"count": 1, "queues": []}}}
        page.reload()
        expect(safety).to_contain_text(re.compile(f"{headline}n2 is down"))
    page.unroute_all(behavior="ignoreErrors")
