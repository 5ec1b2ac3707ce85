from hypothesis import given, settings
from hypothesis import strategies as st

from leveret.raft.rollback.timeline import RUNS_MAX, Timeline, have_forked

LIVES = st.lists(st.booleans(), max_size=RUNS_MAX - 1)  # For each step, whether a new process takes it.


def lived(timeline, steps, tokens):
    for is_new_run in steps:
        timeline = timeline.with_new_run(next(tokens)) if is_new_run or not timeline.runs else timeline.with_step()
    return timeline


@settings(derandomize=True, deadline=None)
@given(st.lists(st.booleans(), max_size=200), LIVES, LIVES)
def test_a_copy_forks_exactly_if_both_it_and_the_original_go_on(before, original_steps, copy_steps):
    tokens = iter(range(1000))
    copied = lived(Timeline("n"), before, tokens)
    original = lived(copied, original_steps, tokens)
    copy = lived(copied, [True, *copy_steps], tokens)

    assert not have_forked(copied, original) and not have_forked(copy, copied)
    assert have_forked(original, copy) == have_forked(copy, original) == bool(original_steps)
    assert Timeline.decode(copy.encode(1)) == copy


def test_steps_that_only_the_directory_itself_knows_make_it_old_and_not_forked():
    copied = Timeline("n").with_new_run(1)
    original, copy = copied.with_step(), copied.with_new_run(2)
    assert not have_forked(original, copy, owners=original)
    assert have_forked(original, copy, owners=copy)


def test_a_timeline_that_is_too_far_behind_to_compare_counts_as_earlier():
    early = Timeline("n").with_new_run(0)
    assert not have_forked(early, lived(early, [True] * (RUNS_MAX + 5), iter(range(1, 100))))
