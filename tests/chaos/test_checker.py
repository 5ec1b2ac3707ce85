"""A small, correct history passes, and each way of doctoring it fails its own check and no other."""

import pytest

from chaos import history as h
from chaos import timeline, verdict
from chaos.checker import judge
from chaos.findings import Check

NODES = ["n0", "n1", "n2"]
SAME = dict.fromkeys(NODES, "digest")
FIRST, LAST = 0, 5


def correct(faults=("pause",), **terms):
    """Each node publishes two messages: n0 at 10 s and 13 s, and so on. Each is consumed half a second later."""
    events = [h.Began(0, "processes", 1, NODES, list(faults)), h.Promised(0, "w", "q", **terms)]
    events += [h.Inspected(0, "q", 1, SAME), h.Healed(9)]
    for serial in range(LAST + 1):
        at = 10 + serial
        events.append(h.Published(at, "w", serial, serial, NODES[serial % 3], serial % 3, 100 + serial, 10))
        events.append(h.Answered(at + 0.1, "w", serial, True))
        for node in NODES if terms.get("is_stream") else NODES[:1]:
            events.append(h.Delivered(at + 0.5, "q", serial, node, NODES.index(node), 100 + serial, False, serial))
            events.append(h.Settled(at + 0.6, "q", serial, node))
    return [*events, h.Inspected(20, "q", 1, SAME), h.Drained(20, "q", 0, 0)]


def matches(event, kinds, fields):
    return isinstance(event, kinds) and all(getattr(event, name) == value for name, value in fields.items())


def without(events, *kinds, **fields):
    return [event for event in events if not matches(event, kinds, fields)]


def changed(events, kind, where, **changes):
    return [event._replace(**changes) if matches(event, kind, where) else event for event in events]


def failures(events, *more):
    return set(judge(sorted([*events, *more], key=lambda event: event.at)).findings.counts)


def again(serial, **changes):
    return h.Delivered(17, "q", serial, "n1", 1, 100 + serial)._replace(**changes)


@pytest.mark.parametrize("terms", [{}, {"is_stream": True}, {"order": "strict"}, {"delay_s": 0.5}, {"keys": 1}])
def test_a_correct_history_passes(terms):
    assert failures(correct(**terms)) == set()


def test_a_key_has_one_message_out_at_a_time():
    for keys, expected in ((1, {Check.KEYED}), (2, set())):
        assert failures(changed(correct(keys=keys), h.Settled, {"serial": 2}, at=13.6)) == expected


def test_a_key_keeps_its_order_across_consumers():
    late = changed(correct(keys=3), h.Delivered, {"serial": FIRST}, at=17, consumer=9)
    assert failures(changed(late, h.Settled, {"serial": FIRST}, at=17.1)) == {Check.KEYED}


def test_a_confirmed_message_must_come():
    assert failures(without(correct(), h.Delivered, h.Settled, serial=2)) == {Check.LOST}


def test_an_unconfirmed_or_nacked_message_may_come_or_not():
    undelivered = without(correct(), h.Delivered, h.Settled, serial=2)
    for events in (correct(), undelivered):
        assert failures(without(events, h.Answered, serial=2)) == set()
        assert failures(changed(events, h.Answered, {"serial": 2}, confirmed=False)) == set()


def test_a_message_that_was_not_acknowledged_must_come_back():
    assert failures(without(correct(), h.Settled, serial=2)) == {Check.LOST}
    assert failures(without(correct(), h.Settled, h.Answered, serial=2)) == {Check.LOST}
    requeued = changed(correct(), h.Settled, {"serial": 2}, how="requeue")
    assert failures(requeued) == {Check.LOST}
    assert failures(requeued, again(2, consumer=0, redelivered=True), h.Settled(18, "q", 2, "n1")) == set()


def test_a_dead_letter_must_reach_the_end_of_its_chain():
    end = h.Promised(0, "w", "end"), h.Inspected(20, "end", 1, SAME), h.Drained(20, "end", 0, 0)
    assert failures(correct(), *end) == {Check.LOST}


def test_every_reader_of_a_stream_must_get_everything():
    assert failures(without(correct(is_stream=True), h.Delivered, h.Settled, serial=LAST, node="n2")) == {Check.LOST}


@pytest.mark.parametrize("serial", [-1, LAST + 1])
def test_an_invented_message_fails(serial):
    assert failures(correct(), again(serial), h.Settled(18, "q", serial, "n1")) == {Check.INVENTED}


def test_an_altered_message_fails():
    assert failures(changed(correct(), h.Delivered, {"serial": 2}, checksum=7)) == {Check.ALTERED}


def test_a_message_may_be_overtaken_only_if_it_came_back_from_a_competing_consumer():
    def late(events, **changes):
        return changed(events, h.Delivered, {"serial": FIRST}, at=14, **changes)

    departure = h.Disconnected(12, "w", "q", "n1", 0, "lost")
    assert failures(late(correct())) == {Check.REORDERED}
    assert failures(late(correct()), departure._replace(at=19)) == {Check.REORDERED}
    assert failures(late(correct(order="strict")), departure) == {Check.REORDERED}
    assert failures(late(correct()), departure) == set()
    assert failures(late(correct()), departure._replace(at=5)) == set()  # The queue may not have heard of it.
    succeeded = changed(correct(), h.Delivered, {"serial": FIRST}, node="n1", consumer=1)
    overtaken_later = changed(succeeded, h.Delivered, {"serial": 1}, at=15)
    assert failures(overtaken_later, departure._replace(at=5)) == {Check.REORDERED}
    assert failures(late(correct(order="strict"), redelivered=True)) == set()


def test_a_repeat_needs_the_flag_and_another_consumer():
    assert failures(correct(), again(2)) == {Check.REPEATED}
    assert failures(correct(), again(2, redelivered=True, consumer=0)) == {Check.REPEATED}
    assert failures(correct(), again(2, redelivered=True)) == set()


def test_a_resend_must_not_be_enqueued_even_if_it_comes_flagged():
    resend = h.Published(16, "w", 6, 2, "n2", 9, 106, 10), h.Answered(16.1, "w", 6, True)
    assert failures(correct(), *resend) == set()
    assert failures(correct(), *resend, again(6, redelivered=True)) == {Check.DUPLICATED}
    neither = without(correct(), h.Answered, h.Delivered, h.Settled, serial=2)
    assert failures(neither, *resend) == {Check.LOST}


def test_a_delay_may_be_cut_short_only_by_a_clock_jump():
    jump = h.Injected(9.5, "clock-jump", ["n0"], since=9.5, skew_s=20)
    assert failures(correct(delay_s=0.6)) == {Check.EARLY}
    assert failures(correct(delay_s=0.6), jump, h.Lifted(16)) == set()
    assert failures(correct(delay_s=0.6), jump, h.Lifted(10)) == {Check.EARLY}
    assert failures(correct(retry_s=3), again(LAST, redelivered=True)) == {Check.EARLY}


def test_stream_readers_must_agree_on_offsets_and_skip_none():
    events = correct(is_stream=True)
    assert failures(changed(events, h.Delivered, {"serial": LAST}, offset=LAST + 1)) == {Check.OFFSETS}
    swapped = changed(events, h.Delivered, {"offset": 4, "node": "n2"}, serial=5, checksum=105, at=15.4)
    swapped = changed(swapped, h.Delivered, {"offset": 5, "node": "n2"}, serial=4, checksum=104)
    assert failures(swapped) == {Check.OFFSETS}


def test_an_isolated_node_must_not_confirm():
    isolation = h.Injected(10.5, "isolate", ["n1"], isolates=True)
    assert failures(correct(), isolation, h.Lifted(12)) == {Check.MINORITY}
    assert failures(correct(), isolation, h.Lifted(11.05)) == set()


@pytest.mark.parametrize("left", [{"ready": 1}, {"unacked": 1}])
def test_a_queue_must_end_empty(left):
    assert failures(changed(correct(), h.Drained, {}, **left)) == {Check.STUCK}


@pytest.mark.parametrize("digests", [SAME | {"n2": "other"}, {"n0": "digest", "n1": "digest"}])
def test_all_replicas_must_be_there_and_identical(digests):
    assert failures(changed(correct(), h.Inspected, {"at": 20}, digests=digests)) == {Check.DIVERGED}


def test_every_node_must_serve_after_healing():
    assert failures(changed(correct(), h.Healed, {}, at=13.5)) == {Check.UNAVAILABLE}
    assert failures(correct(), h.GaveUp(5, "a node to be ready")) == {Check.UNAVAILABLE}


def test_a_history_that_stops_short_does_not_pass():
    assert failures(correct()[:3]) == {Check.UNAVAILABLE, Check.STUCK, Check.DIVERGED}


def test_a_client_may_be_sent_away_but_not_refused():
    assert failures(correct(), h.Disconnected(5, "w", "", "n0", 320, "shutdown")) == set()
    assert failures(correct(), h.Disconnected(5, "w", "q", "n0", 404, "no queue")) == {Check.REFUSED}


def test_only_a_node_with_a_bad_disk_may_stop():
    damage = h.Injected(1, "flip-bits", ["n1"], may_stop=True), h.Lifted(2)
    assert failures(correct(), *damage, h.Exited(3, "n1", "exit status 1")) == set()
    assert failures(correct(), *damage, h.Exited(3, "n0", "exit status 1")) == {Check.CRASHED}
    assert failures(correct(), *damage, h.Logged(3, "n1", "KeyError: 1")) == {Check.CRASHED}


def test_a_disk_that_is_sound_again_excuses_no_stop():
    def then(fault, next_fault):
        harm = h.Injected(1, fault, ["n1"], may_stop=True), h.Lifted(2)
        return failures(correct(), *harm, h.Injected(3, next_fault, ["n1"]), h.Lifted(4), h.Exited(5, "n1", "killed"))

    assert then("flip-bits", "pause") == set()
    assert then("flip-bits", "wipe") == then("full-disk", "pause") == {Check.CRASHED}


def test_an_election_fails_a_run_without_faults():
    assert failures(correct(faults=())) == set()
    assert failures(changed(correct(faults=()), h.Inspected, {"at": 20}, term=2)) == {Check.ELECTED}
    assert failures(changed(correct(), h.Inspected, {"at": 20}, term=2)) == set()


@pytest.mark.parametrize("resource", ["memory_bytes", "disk_bytes"])
def test_steady_growth_fails_a_long_run_but_warming_up_does_not(resource):
    def measures(mib):
        return [h.Measured(at, "n0", 1, 1)._replace(**{resource: mib(at) << 20}) for at in range(0, 1800, 10)]

    assert failures(correct(), *measures(lambda at: 50 + min(at, 300))) == set()
    assert failures(correct(), *measures(lambda at: 50 + at // 10)) == {Check.GREW}


def test_the_longest_pause_is_put_down_to_its_fault():
    events = without(correct(), h.Answered, serial=3)
    events += [h.Injected(12.2, "pause", ["n0"], since=12.2), h.Lifted(13.9)]
    checker = judge(sorted(events, key=lambda event: event.at))
    assert verdict.headline(checker).endswith("Longest pause: 2.00 s (w, pause)")


def test_a_history_reads_back_as_it_was_recorded(tmp_path):
    seen = []
    recorder = h.Recorder(tmp_path / h.FILE_NAME, seen.append)
    for event in correct():
        recorder.record(event)
    recorder.close()
    assert list(h.read(tmp_path / h.FILE_NAME)) == seen == correct()


def test_the_timeline_shows_what_a_node_said_as_text(tmp_path):
    timeline.write(judge([*correct(), h.Logged(20, "n0", "<script>")]), tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "FAILED" in page and "&lt;script&gt;" in page and "<script>" not in page
