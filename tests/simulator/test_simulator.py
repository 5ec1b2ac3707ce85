import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.simulator.scenario import SEEDS, simulate

BATCHES = 4
WORKER_SEEDS = 16
# A simulator that no longer reaches these would pass whatever became of them.
EXPECTED_EVENTS = {
    *("election", "install", "snapshot_entries", "restore", "membership", "wipe", "damage", "amend", "add_node"),
    *("confirm", "refusal", "resend", "redelivery", "get", "death: expired", "death: maxlen", "named reader"),
    *("move", "removal", "restored from a copy", "rolled back in place", "use_wrong_directory", "twin found out"),
    "fill_disk",
}


@pytest.mark.parametrize("batch", range(BATCHES))
def test_the_promises_hold_under_faults(batch):
    events = Counter()
    for seed in range(batch, 4 * SEEDS, BATCHES):  # It goes on only while a rare event is missing.
        if seed < SEEDS or EXPECTED_EVENTS - events.keys():
            events += simulate(seed).events
    assert not EXPECTED_EVENTS - events.keys()


def test_a_seed_gives_the_same_trace_and_snapshots_under_any_hash_seed():
    seeds = 0, 1, 2, 3
    here = [simulate(seed).trace.digest.hexdigest() for seed in seeds]
    assert len(set(here)) == len(seeds)
    program = (
        f"from {simulate.__module__} import *\nfor s in {seeds[::-1]}: print(simulate(s).trace.digest.hexdigest())"
    )
    for hash_seed in ("1", "2"):
        elsewhere = subprocess.check_output(
            [sys.executable, "-c", program],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
            text=True,
        )
        assert elsewhere.split() == here[::-1]


def test_the_promises_hold_with_workers_that_die_freeze_come_and_go():
    events = sum((simulate(seed, workers=2).events for seed in range(WORKER_SEEDS)), Counter())
    assert not {"crash", "pause", "resize", "worker retired"} - events.keys()
