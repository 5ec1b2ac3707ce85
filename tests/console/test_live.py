import re

import pytest
from playwright.sync_api import expect

from benchmarks.chromium import log_in
from tests.broker.management.client import Api, path
from tests.support import CLASSIC, QUORUM, connect, wait_until

SET_HIDDEN = """hidden => {
    Object.defineProperty(document, "hidden", {value: hidden, configurable: true});
    document.dispatchEvent(new Event("visibilitychange"));
}"""


@pytest.mark.main
def test_nodes_die_and_return(start_cluster, open_console):
    cluster = start_cluster()
    with connect(cluster[2]) as connection:
        connection.channel().queue_declare("orders", durable=True, arguments=QUORUM)
    console = open_console(cluster[0])
    log_in(console.page)
    safety, node = console.card("Is my data safe?"), console.card("Node n2")
    replicas = console.card("Replicas").locator("td.holder")
    expect(safety).to_contain_text("Your data is safe")

    cluster[2].kill()
    expect(safety).to_contain_text("n2 is down. 1 queue is short of a replica")
    expect(console.card("Needs attention").get_by_role("listitem").last).to_contain_text("orders")
    console.visit("cluster")
    expect(node).to_contain_text("Down")
    expect(replicas.last).to_contain_text("Down")
    expect(replicas.filter(has_text="Leader")).to_have_count(1)
    cluster[2].start()
    expect(node).to_contain_text("Running")
    expect(replicas.filter(has_text="Down")).to_have_count(0)

    console.complete("Drain", "Drain", within=node)
    expect(node).to_contain_text("Drained")
    console.press("Return to service", node)
    expect(node).to_contain_text("Running")
    console.complete("Rebalance leaders", "Rebalance")

    with connect(cluster[2]) as connection:
        connection.channel().queue_declare("single", durable=True, arguments=CLASSIC)
    console.visit("")
    expect(safety).to_contain_text("1 queue has only one copy")
    cluster[2].kill()
    expect(safety).to_contain_text("1 queue is out of service")
    cluster[1].kill()
    expect(safety).to_contain_text("This node has no majority")
    expect(console.card("Longest queues")).to_have_text("Longest queues2 queues have no figures, and may be longer.")
    expect(console.card("Backlog, streams included").locator("dd")).to_have_text(["\N{EN DASH}"] * 2)
    expect(console.card("Message rates").locator("dd")).to_have_text(["\N{EN DASH}"] * 4)
    assert not console.errors

    cluster[0].kill()
    expect(console.page.get_by_role("alert")).to_contain_text("Not updated since")
    expect(safety).to_contain_text("Unknown")
    cluster.start()
    expect(safety).to_contain_text("1 queue has only one copy")
    console.page.goto("about:blank")
    console.errors[:] = [error for error in console.errors if not error.startswith("Failed to load resource")]


def test_a_death_shows_while_the_figures_are_late(start_cluster, open_console):
    cluster = start_cluster()
    console = open_console(cluster[0])
    log_in(console.page)
    safety = console.card("Is my data safe?")
    expect(safety).to_contain_text("Your data is safe")
    console.page.route(re.compile(r"/api/(nodes|attention)$"), lambda _: None)  # Never answered.
    cluster[2].kill()
    expect(safety).to_contain_text("Checking the queues")
    console.visit("cluster")
    expect(console.card("Node n2")).to_contain_text("Down")
    cluster[2].start()
    expect(console.card("Node n2")).to_contain_text("Running")
    expect(console.main).not_to_contain_text("NaN")


def test_the_overview_names_a_backlog_and_an_alarm(start_cluster, open_console):
    cluster = start_cluster(1)
    api = Api(cluster[0])
    with connect(cluster[0]) as connection:
        channel = connection.channel()
        channel.queue_declare("slow", durable=True)
        channel.queue_declare("ignored", durable=True)
        channel.basic_qos(prefetch_count=1)
        channel.basic_consume("slow", lambda *_: None)
        console = open_console(cluster[0])
        log_in(console.page)
        flow = console.card("Is anything backing up?")
        expect(flow).to_contain_text("Nothing is backing up")
        expect(console.card("Is my data safe?")).to_contain_text("As safe as one disk")

        def is_noticed():
            for queue in "slow", "ignored":
                channel.basic_publish("", queue, b"")
            return "2 queues are growing" in flow.inner_text()

        wait_until(is_noticed, 60)
        assert [each["name"] for each in api.get("/api/queues?concern=falling_behind")] == ["slow"]
        expect(console.card("Needs attention").locator("strong")).to_have_text(
            ["Growing, no consumer", "Falling behind"]
        )
    console.page.reload()
    expect(console.card("Message rates").locator(".plot .series").last).to_have_attribute("d", re.compile("L"))

    cluster[0].options += ["--disk-free-limit", "1000000GB"]
    console.page.goto("about:blank")
    cluster[0].restart()
    console.visit("")
    expect(flow).to_contain_text("Publishers are blocked")
    expect(console.card("Needs attention")).to_contain_text("Node n0 is low on disk")


def test_a_searched_sorted_and_paged_list_is_a_link(console, api, vhost, channel):
    page = console.page
    api.post(path("definitions", vhost), {"queues": [{"name": f"q{n:02}"} for n in range(60)]})
    channel.basic_publish("", "q42", b"")
    console.visit("queues", query=f"?vhost={vhost}")
    names = page.locator("tbody a")
    console.press("Next")
    expect(names).to_have_count(10)
    page.keyboard.press("/")
    page.keyboard.type("q4")
    expect(names.first).to_have_text("q40")
    console.press("Ready")
    expect(names.first).to_have_text("q42")
    page.reload()
    expect(names).to_have_count(10)
    expect(names.first).to_have_text("q42")
    expect(page.get_by_label("Search queues")).to_have_value("q4")
    expect(page.get_by_label("Vhost")).to_have_value(vhost)


def test_an_update_keeps_focus_selection_scroll_and_typing(console, vhost, channel):
    page = console.page
    channel.queue_declare("q", durable=True)
    for number in range(25):
        channel.basic_publish("", "q", f"message {number}")
    console.visit("queues", vhost, "q", "messages")
    page.get_by_label("Containing").fill("half ty")
    summary = page.locator("summary").last
    summary.click()
    page.locator("pre").last.evaluate("body => getSelection().selectAllChildren(body)")
    scrolled = page.evaluate("scrollY")
    assert scrolled > 0

    channel.basic_get("q")
    expect(console.figure("Unacked")).to_have_text("1")
    expect(summary).to_be_focused()
    expect(page.get_by_label("Containing")).to_have_value("half ty")
    assert page.evaluate("String(getSelection())") == "message 24"
    assert summary.evaluate("summary => summary.getBoundingClientRect().bottom <= innerHeight")


def test_a_hidden_tab_asks_for_nothing(console):
    page, asked = console.page, []
    page.clock.install()
    page.reload()
    expect(console.card("Nodes")).to_contain_text("Running")
    page.evaluate(SET_HIDDEN, True)
    page.on("request", lambda request: asked.append(request.url))
    page.clock.run_for(120_000)
    assert asked == []
    with page.expect_request("**/api/nodes"):
        page.evaluate(SET_HIDDEN, False)
