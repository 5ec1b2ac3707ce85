"""Taking back deletes and purges, and finding out who did what, and where a message went."""

import pika
import pytest
from playwright.sync_api import expect

from tests.broker.management.client import path
from tests.broker.management.test_impact import DEAD_LETTERS, fill, items
from tests.support import wait_until


@pytest.mark.main
def test_a_purge_and_a_delete_are_undone_at_once_and_are_in_the_queues_trail(console, api, vhost, channel):
    fill(channel, "q", 3)
    console.visit("queues", vhost, "q")
    for action in "Purge", "Delete":
        console.complete(action, action)
        console.press("Undo", console.notice)
        expect(console.notice).to_contain_text("3 messages")
        assert len(items(api, vhost, "q")) == 3
    console.follow("Audit trail")
    trail = console.card("Audit trail")
    kinds = "undeleted", "deleted", "unpurged", "purged", "created"
    expect(console.cells("Event", trail)).to_have_text([f"queue.{kind}" for kind in kinds])
    expect(trail.get_by_role("row", name="queue.purged")).to_contain_text("guestHTTP from 127.0.0.1messages: 3")

    console.complete("Purge", "Purge")
    console.press("Dismiss", console.notice)
    console.press("Discard all")
    expect(console.dialog).to_contain_text("Destroys 3 messages")
    console.press("Cancel", console.dialog)
    console.press("Undo", console.card("Purges that can be undone"))
    expect(console.card("Purges that can be undone")).to_contain_text("None is kept")
    assert len(items(api, vhost, "q")) == 3

    console.visit("audit", query=f"?vhost={vhost}")
    console.page.get_by_label("Kind").select_option("vhost")
    expect(console.cells("Event")).to_have_text(["vhost.created"])


def test_undo_offers_another_name_and_never_an_older_queue(console, api, vhost, channel):
    fill(channel, "q", 2)
    console.visit("queues", vhost, "q")
    console.complete("Delete", "Delete")
    fill(channel, "q", 1, durable=False)
    console.press("Undo", console.notice)
    expect(console.dialog).to_contain_text("with its 2 messages")
    console.expect_refusals("400")
    console.press("Cancel", console.dialog)

    console.visit("queues", vhost, "q")
    console.complete("Delete", "Delete")
    expect(console.notice).to_have_text("q is deleted.")

    console.visit("queues", vhost, "q")
    expect(console.card("Audit trail")).to_contain_text("queue.deleted")
    console.complete("Undelete", "Undelete", {"Under the name": "old"})
    console.expect_heading("old")
    console.expect_refusals("404")
    assert len(items(api, vhost, "old")) == 2

    channel.queue_delete("old")
    console.visit("deleted-queues", query=f"?vhost={vhost}")
    console.press("Discard")
    expect(console.dialog).to_contain_text("Destroys it with its 2 messages")
    console.press("Discard", console.dialog)
    expect(console.main).to_contain_text("None is kept")
    assert api.get(path("deleted-queues", vhost)) == []
    console.errors[:] = [error for error in console.errors if "404" not in error]  # Its page may have been loading.


@pytest.mark.main
def test_a_message_is_found_with_what_happened_to_it(console, api, vhost, channel):
    page, wanted = console.page, "order/<b>7"
    fill(channel, "dead", 30)
    channel.queue_declare("jobs", durable=True, arguments=DEAD_LETTERS)
    channel.basic_publish("", "jobs", b"the one", pika.BasicProperties(message_id=wanted))
    channel.basic_reject(channel.basic_get("jobs")[0].delivery_tag, requeue=False)
    wait_until(lambda: len(items(api, vhost, "dead", "?count=50")) == 31)
    console.visit("find", query=f"?vhost={vhost}&id=absent")
    expect(console.card("Where it is")).to_contain_text("It is in no queue.")
    page.get_by_label("Message id").fill(wanted)
    console.press("Find")
    expect(console.card("What happened to it")).to_contain_text("jobsRejected, and dead-lettered to exchange (default)")
    expect(console.card("Where it is")).to_contain_text("deadready")
    console.cells("Message").get_by_role("link").click()
    expect(page.locator(".preview")).to_have_text(["the one"])
