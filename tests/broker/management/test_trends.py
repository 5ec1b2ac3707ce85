import pytest

from leveret.broker.management.trends import WINDOW_SLOTS, Trends
from tests.broker.management.client import Api, path
from tests.support import connect, wait_until


def judged(levels):
    """The growth after each sample, of a queue that was empty before them."""
    trends, verdicts = Trends(), []
    for slot, (before, level) in enumerate(zip([0, *levels], levels, strict=False)):
        trends.record(7, slot, before, level)
        trends.end_slot(slot)
        verdicts.append(trends.growth(7))
    return verdicts


def test_a_queue_that_is_fed_now_and_then_grows_all_the_time():
    verdicts = judged([15 * (1 + slot // 3) for slot in range(100)])
    assert all(each.last_rose and each.keeps_rising for each in verdicts[3:])
    assert verdicts[-1].per_second == 1


def test_a_burst_that_is_being_worked_off_is_no_concern_and_is_forgotten():
    verdicts = judged([900, 600, 300] + [0] * (WINDOW_SLOTS + 1))
    assert not any(each.last_rose or each.keeps_rising for each in verdicts[1:-1])
    assert verdicts[-1] is None


@pytest.mark.slow
def test_an_outage_invents_no_figures(start_cluster):
    cluster = start_cluster()
    api, queue = Api(cluster[0]), path("queues", "/", "orders")
    with connect(cluster[2]) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.queue_declare("orders", durable=True)
        channel.queue_declare("scratch", arguments={"x-expires": 600_000})
        for _ in range(50):
            channel.basic_publish("", "orders", b"")
    assert api.get(queue)["leader"] == "n2"

    def backlog(target):
        history = api.get(target)
        return list(zip(history["messages_ready"], history["queues_without_figures"], strict=True))

    # A follower hears of the last commit up to a second later, so its rate may be still only from the third sample.
    wait_until(lambda: backlog(queue + "/history")[-3:] == [(50, 0)] * 3, 60)
    cluster[2].kill()
    samples = len(backlog(queue + "/history"))

    def has_settled():
        assert not (api.get(queue)["messages_ready_details"] or {}).get("rate")
        assert not api.get("/api/overview")["queue_totals"]["messages_ready_details"]["rate"]
        return len(backlog(queue + "/history")) > samples + 2

    wait_until(has_settled, 60)
    assert {ready for ready, lacking in backlog(queue + "/history")[samples - 2 :] if not lacking} == {50}
    assert "growing_without_consumer" in api.get(queue)["concerns"]
    wait_until(lambda: [each["name"] for each in api.get("/api/attention")["lost"]["queues"]] == ["scratch"], 60)
    cluster[1].kill()
    wait_until(lambda: backlog("/api/history")[-1][1] == backlog(queue + "/history")[-1][1] == 1)


def test_trends_begin_afresh_when_the_clock_is_set_back():
    trends = Trends()
    for slot, queue_id in (1000, 1), (10, 2), (11, 3):
        trends.record(queue_id, slot, 0, 5)
        trends.end_slot(slot)
    assert trends.growth(1) is None and trends.growth(3).last_rose
    trends.end_slot(11 + WINDOW_SLOTS)
    assert [trends.growth(queue_id) for queue_id in (1, 2, 3)] == [None] * 3
