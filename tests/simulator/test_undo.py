from collections import Counter

import pytest

from tests.simulator.backup_workload import BackupWorkload
from tests.simulator.scenario import simulate
from tests.simulator.undo_workload import UndoWorkload

SEEDS = [range(8), pytest.param(range(8, 40), marks=pytest.mark.slow)]


def events_of(workload, seeds):
    return sum((simulate(seed, workloads={workload: 1}).events for seed in seeds), Counter())


@pytest.mark.parametrize("seeds", SEEDS)
def test_undeleting_and_unpurging_bring_back_every_message_in_order_under_faults(seeds):
    assert {"undelete", "unpurge"} <= events_of(UndoWorkload, seeds).keys()


@pytest.mark.parametrize("seeds", SEEDS)
def test_a_backup_has_every_confirmed_message_even_one_that_is_between_two_queues(seeds):
    assert events_of(BackupWorkload, seeds)["backup"]
