"""Changing queues in place, and limits."""

import pika
import pytest
from playwright.sync_api import expect

from tests.broker.management.client import holds, path
from tests.broker.management.test_impact import DEAD_LETTERS, fill
from tests.support import CLASSIC


def test_a_change_says_what_it_drops_and_leaves_the_rest_alone(console, api, vhost, channel):
    queue, kept = path("queues", vhost, "q"), DEAD_LETTERS | {"x-note": 2**63 - 1, "x-single-active-consumer": False}
    fill(channel, "q", 5, arguments=CLASSIC | kept | {"x-message-ttl": 600_000})
    console.visit("queues", vhost, "q")
    console.press("Change")
    console.fill({"Most messages": "-1"})
    console.press("Change", console.dialog)
    expect(console.dialog.get_by_label("Most messages")).to_have_attribute("aria-invalid", "true")
    console.fill({"Most messages": "2"})
    expect(console.dialog).to_contain_text("3 of 5 messages")
    console.expect_refusals("400")
    console.fill({"Most messages": "9", "Message TTL": "", "Make it a quorum queue": True})
    api.request("PATCH", queue, {"arguments": {"x-expires": 900_000}})
    console.press("Change", console.dialog)
    expect(console.cells("Node", console.card("Replicas"))).to_have_count(3)
    changed = kept | {"x-queue-type": "quorum", "x-max-length": 9, "x-expires": 900_000}
    holds(api.get(queue), type="quorum", arguments=changed, messages=5)


def test_a_held_key_leads_to_its_message(console, vhost, channel):
    channel.queue_declare("q", durable=True, arguments={"x-order-key": "customer"})
    for body in b"first", b"second", b"third":
        channel.basic_publish("", "q", body, pika.BasicProperties(headers={"customer": "ada"}))
    channel.basic_get("q")
    channel.basic_get("q")
    console.visit("queues", vhost, "q")
    expect(console.cells("Key")).to_have_text(["ada"])
    expect(console.cells("Waiting behind")).to_have_text(["2"])
    console.card("Held keys").get_by_role("link").click()
    expect(console.page.locator(".preview").first).to_have_text("first")


@pytest.mark.main
def test_limits_are_set_and_their_use_is_shown(console, api, vhost, channel):
    page = console.page
    fill(channel, "q", 1)
    console.visit("vhosts")
    row = page.get_by_role("row", name=vhost)
    console.press("Limits", row)
    console.fill({"Queues": "1", "Connections": "4", "Stored messages": "10 gallons"})
    console.press("Save", console.dialog)
    expect(console.dialog.get_by_label("Stored messages")).to_be_focused()
    assert api.get(path("vhost-limits", vhost)) == []
    console.fill({"Stored messages": "1.5 GiB"})
    console.press("Save", console.dialog)
    expect(row).to_contain_text("Connections: 4")
    console.complete("Limits", "Save", {"Connections": ""}, within=row)
    assert api.get(path("vhost-limits", vhost))[0]["value"] == {"max-queues": 1, "max-bytes": 3 << 29}

    console.visit("")
    expect(console.card("Needs attention")).to_contain_text("Limit reached: queues")
    console.follow(f"vhost {vhost}")
    expect(page.get_by_role("row", name="Queues")).to_contain_text("1 of 1Reached")
    expect(page.get_by_role("row", name="Stored messages")).to_contain_text("of 1.5 GiBWithin it")

    api.put(path("users", vhost), {"password": "secret", "tags": ""})
    console.visit("users", vhost)
    console.complete("Limits", "Save", {"Channels": "7"})
    holds(api.get(path("users", vhost)), limits={"max-channels": 7})
    console.visit("")
    api.delete(path("users", vhost))
