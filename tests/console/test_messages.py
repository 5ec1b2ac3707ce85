import json
import re

import pika
import pytest
from playwright.sync_api import expect

from tests.broker.management.client import holds, path
from tests.support import QUORUM, STREAM

MARKUP = '<img src=x onerror="document.title=1"><b>é/?#%2F</b>'
DEAD_LETTERS = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}


def bodies(api, vhost, queue):
    return [message["payload"] for message in api.get(path("queues", vhost, queue, "messages"))["items"]]


@pytest.mark.main
def test_a_message_goes_through_an_exchange_and_a_queue_that_were_made_here(console, api, vhost):
    page = console.page
    console.visit("queues")
    arguments = {"Limits": None, "Most messages": "5", "Dead-letter routing key": "dead"}
    console.complete("New queue", "Create", {"Name": "orders", "Vhost": vhost, **arguments})
    console.expect_heading("orders")
    holds(api.get(path("queues", vhost, "orders")), arguments=QUORUM | DEAD_LETTERS | {"x-max-length": 5})

    console.visit("exchanges")
    console.complete("New exchange", "Create", {"Name": "shop", "Vhost": vhost, "Topic": True})
    console.complete("Add binding", "Bind", {"Destination": "orders", "Routing key": "order.*"})
    expect(page.get_by_role("list", name="To")).to_contain_text("order.*")
    for key, answer in ("user.new", "reach no queue"), ("order.paid", "reach 1 queue"):
        page.get_by_label("Key to try").fill(key)
        console.press("Trace")
        expect(console.main).to_contain_text(answer)
    assert bodies(api, vhost, "orders") == []

    console.press("Publish")
    console.fill({"Routing key": "user.new", "Body": '{"id":12345678901234567890,"tags":[],"a":"{,}"}'})
    console.press("Publish", console.dialog)
    expect(console.dialog).to_contain_text("No queue is bound")
    console.fill({"Routing key": "order.paid", "Headers and": None, "Headers": '{"trace": 9007199254740993}'})
    console.press("Publish", console.dialog)
    expect(console.dialog).to_have_count(0)

    console.card("Bindings").get_by_role("link", name="orders").click()
    page.get_by_role("link", name="Messages").click()
    page.locator("summary").click()
    assert page.locator("pre").inner_text() == '{\n  "id": 12345678901234567890,\n  "tags": [],\n  "a": "{,}"\n}'
    expect(console.card("Messages")).to_contain_text("9007199254740993")

    page.get_by_role("link", name="Details").click()
    console.complete("Unbind", "Unbind")
    assert api.get(path("exchanges", vhost, "shop", "bindings", "source")) == []


@pytest.mark.main
def test_dead_letters_show_their_history_and_are_redriven(console, api, vhost, channel):
    channel.queue_declare("dead", durable=True)
    channel.queue_declare("jobs", durable=True, arguments=QUORUM | DEAD_LETTERS)
    for body in "one", "two", "three":
        channel.basic_publish("", "jobs", body)
        channel.basic_reject(channel.basic_get("jobs")[0].delivery_tag, requeue=False)
    console.visit("queues", vhost, "dead")
    expect(console.figure("Ready")).to_have_text(re.compile(r"3$"))
    console.page.get_by_role("link", name="Messages").click()
    messages = console.page.locator(".message")
    messages.nth(1).locator("summary").click()
    expect(messages.nth(1).get_by_role("row").nth(1)).to_contain_text("jobsRejected1")

    console.complete("Redrive this message", "Redrive")
    expect(messages).to_have_count(2)
    assert bodies(api, vhost, "jobs") == ["two"]
    console.complete("Redrive", "Redrive")
    expect(console.main).to_contain_text("Redrive done. 2 messages moved")
    expect(messages).to_have_count(0)

    console.visit("queues", vhost, "jobs")
    console.complete("Move", "Move", {"To queue": "dead", "Only those containing": "three"})
    expect(console.main).to_contain_text("Move to dead done. 1 message moved")
    assert (bodies(api, vhost, "jobs"), bodies(api, vhost, "dead")) == (["two", "one"], ["three"])


@pytest.mark.main
def test_markup_and_odd_bytes_stay_text(console, vhost, channel):
    page = console.page
    channel.queue_declare(MARKUP, durable=True)
    odd_headers = {"x-death": [{"queue": "q", "reason": "constructor", "time": {"tag": "img"}}], "__proto__": {"a": 1}}
    for body, headers in (
        (MARKUP, {MARKUP: MARKUP}),
        (b"\xff\0AB", odd_headers),
        ("[" * 9999 + "]" * 9999, {"x-death": 7}),
    ):
        channel.basic_publish("", MARKUP, body, pika.BasicProperties(headers=headers))
    console.visit("queues", query=f"?vhost={vhost}")
    page.get_by_role("link", name=MARKUP, exact=True).click()
    console.expect_heading(MARKUP)
    page.get_by_role("link", name="Messages").click()
    expect(page.locator("pre")).to_have_text([MARKUP, "000000 ff 00 41 42 ..AB", re.compile(r"^\[{9999}\]")])
    expect(page.locator(".message").first.locator(".facts").last).to_have_text(MARKUP * 2)
    expect(console.main.locator("img, b")).to_have_count(0)
    assert page.title() == f"{MARKUP} · Leveret"


def test_a_name_that_a_browser_would_resolve_is_never_sent(console, vhost):
    console.visit("queues", vhost, "..")
    expect(console.page.get_by_role("alert")).to_contain_text("A browser cannot ask for")


def test_destroying_messages_asks_first(console, api, vhost, channel):
    channel.queue_declare("q", durable=True)
    for body in "one", "two":
        channel.basic_publish("", "q", body)
    console.visit("queues", vhost, "q", "messages")
    console.page.locator("summary").first.click()
    for label in "Remove this message", "Purge", "Delete":
        console.press(label)
        expect(console.dialog).to_contain_text("destroy" if "this" in label else "undoes it", ignore_case=True)
        console.page.keyboard.press("Enter")
        expect(console.dialog).to_have_count(0)
    assert bodies(api, vhost, "q") == ["one", "two"]

    console.complete("Remove this message", "Remove")
    assert bodies(api, vhost, "q") == ["two"]
    console.complete("Purge", "Purge")
    expect(console.card("Messages")).to_contain_text("There are no messages")
    console.complete("Delete", "Delete")
    console.expect_heading("Queues and streams")
    assert api.get(path("queues", vhost)) == []


def test_a_stream_is_read_from_an_offset_or_a_time(console, vhost, channel):
    page = console.page
    channel.queue_declare("events", durable=True, arguments=STREAM)
    for number in range(30):
        channel.basic_publish("", "events", json.dumps(f"event {number}"))
    console.visit("queues", vhost, "events", "messages")
    first = page.locator(".preview").first
    page.get_by_role("link", name="Next page").click()
    expect(first).to_have_text('"event 25"')
    page.get_by_label("From offset").fill("7")
    console.press("Show")
    expect(first).to_have_text('"event 7"')
    page.reload()
    expect(first).to_have_text('"event 7"')
    for time, found in ("2200-01-01T00:00", "No message matches"), ("2001-01-01T00:00", '"event 0"'):
        page.get_by_label("Or from time").fill(time)
        console.press("Show")
        expect(console.card("Messages")).to_contain_text(found)
