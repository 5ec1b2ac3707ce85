"""Five nodes, a link that fails in one direction, and a leader that dies during a redrive."""

from contextlib import closing

import pytest
from playwright.sync_api import expect

from benchmarks.chromium import log_in
from chaos.backends.proxy import Proxy
from chaos.background import Background
from leveret.testing.cluster import Cluster
from tests.broker.management.client import Api, path
from tests.broker.management.test_impact import DEAD_LETTERS, fill
from tests.conftest import checked
from tests.support import CLASSIC, QUORUM, connect, receive, wait_until

LETTERS = 3000  # More than can be under way at once.


@pytest.fixture
def cuttable_cluster(tmp_path):
    """Three nodes, and a function that says in which directions nothing passes between them."""
    cluster, proxy = Cluster(tmp_path), Proxy()
    with closing(Background()) as background:
        for node in cluster.nodes:
            others = [each for each in cluster.nodes if each is not node]
            routes = {e.name: background.run(proxy.listen(node.name, e.name, e.peer.number)) for e in others}
            node.peers = ",".join(f"{name}={address}" for name, address in (routes | {node.name: node.peer}).items())
        with checked(cluster):
            yield cluster, lambda *directions: background.run(proxy.cut(directions))
        background.run(proxy.close())


def test_a_one_way_partition_is_named_from_either_side(cuttable_cluster, open_console):
    cluster, cut = cuttable_cluster
    Api(cluster[0]).put(path("vhost-limits", "/", "max-connections"), {"value": 9})
    Api(cluster[0]).put(path("vhost-limits", "/", "max-bytes"), {"value": 99})
    between, beside = open_console(cluster[0]), open_console(cluster[1])
    with connect(cluster[2]), connect(cluster[1]) as near:
        near.channel()
        for console in between, beside:
            log_in(console.page)
            expect(console.card("Is my data safe?")).to_contain_text("Your data is safe")
        cut(("n2", "n1"))
        expect(beside.card("Is my data safe?")).to_contain_text("n2 is down")
        between.poll()
        expect(between.card("Needs attention")).to_contain_text("Node n1 is cut off It cannot reach n2")
        expect(between.card("Is my data safe?")).to_contain_text("less to spare")
        beside.visit("connections")
        expect(beside.main).to_contain_text("n2 did not answer")
        beside.cells("Client").get_by_role("link").click()
        expect(beside.cells("Channel")).to_have_count(1)
        expect(beside.main).not_to_contain_text("did not answer")
        for place in ("exchanges",), ("exchanges", "/", "amq.topic"):
            beside.visit(*place)
            expect(beside.main).to_contain_text("n2 did not answer. What is published there is not counted")
        beside.visit("limits", query="?sort=limit&reverse=true")
        expect(beside.cells("Used")).to_have_text(["≥ 1 of 9", "\N{EN DASH} of 99 B"])
        cut()
        expect(between.card("Is my data safe?")).to_contain_text("Your data is safe")
        beside.poll()
        expect(beside.cells("Used")).to_have_text(["2 of 9", "0 B of 99 B"])


def test_five_nodes_in_zones_lose_a_leader_during_a_redrive_and_then_remove_it(tmp_path, open_console):
    cluster = Cluster(tmp_path, 5)
    for node, zone in zip(cluster.nodes, "aaabc", strict=True):
        node.options += ["--zone", zone]
    cluster[0].options += ["--workers", "2"]
    with checked(cluster):
        api, console = Api(cluster[0]), open_console(cluster[0])
        leader, holder, dead = cluster[3], cluster[1], path("queues", "/", "dead")
        with connect(leader) as connection:
            connection.channel().queue_declare("dead", durable=True, arguments=QUORUM)
            connection.channel().queue_declare("single", durable=True, arguments=CLASSIC)
        with connect(holder) as connection:
            fill(connection.channel(), "jobs", LETTERS, arguments=CLASSIC | DEAD_LETTERS | {"x-max-length": 0})
            wait_until(lambda: api.get(dead)["messages"] == LETTERS)
        assert api.status("PATCH", path("queues", "/", "jobs"), {"arguments": {"x-max-length": None}}) == 204
        log_in(console.page)
        expect(console.card("Needs attention")).to_contain_text("It has no majority without a")
        console.visit("cluster")
        expect(console.page.locator(".node .chip")).to_have_text([f"zone {zone}" for zone in "aaabc"])
        expect(console.cells("Worker", console.card("Node n0"))).to_have_text(["0", "1"])

        console.visit("queues", "/", "dead")
        replicas = console.card("Replicas")
        for node in sorted({"n0", "n2"} - {*api.get(dead)["members"]}):
            console.complete("Add replica", "Add replica", {"On node": node})
            expect(replicas.get_by_role("row", name=node)).to_contain_text("Follower")
        if holder.name in api.get(dead)["members"]:
            console.complete("Remove", "Remove replica", within=replicas.get_by_role("row", name=holder.name))
        expect(console.cells("Node", replicas)).to_have_text(["n0", "n2", "n3", "n4"])
        console.complete("Remove", "Remove replica", within=replicas.get_by_role("row", name="n2"))
        expect(console.cells("State", replicas)).to_have_text(["Follower", "Leader", "Follower"])

        holder.kill()  # The redrive waits for its target, and so is under way when its leader dies.
        console.complete("Redrive", "Redrive")
        expect(console.main).to_contain_text("Redrive running")
        leader.kill()
        holder.start()
        expect(console.main).to_contain_text(f"Redrive done. {LETTERS:,} messages moved")
        assert api.get(path("queues", "/", "jobs"))["messages"] == LETTERS
        assert len({body for _, _, body in receive(cluster[0], "jobs", LETTERS)}) == LETTERS

        console.visit("cluster")
        console.press("Remove", console.card("Node n3"))
        expect(console.dialog).to_contain_text("lose messages if forced:single")
        console.fill({"Type its name to go on": "n3"})
        console.press("Remove", console.dialog)
        expect(console.dialog.get_by_role("alert").last).to_contain_text("force")
        console.expect_refusals("400")
        console.fill({"Even if": True})
        console.press("Remove", console.dialog)
        expect(console.notice).to_contain_text("1 queue may have lost messages, such as single")
        console.complete("Remove", "Remove", {"Type its name to go on": "n2"}, within=console.card("Node n2"))
        expect(console.page.locator(".node h2")).to_have_text(["n0", "n1", "n4"])
        console.page.goto("about:blank")
        console.errors[:] = [error for error in console.errors if "503" not in error]
