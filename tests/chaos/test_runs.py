"""The whole command, against real nodes."""

import subprocess
import sys
from pathlib import Path

import pytest

from chaos import history

SEED = 124  # Its faults are short, but the pause and the cut outlast a link's patience.


def chaos(*arguments):
    command = [sys.executable, "-m", "chaos", *map(str, arguments)]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)


def events(directory, kind):
    return [event for event in history.read(directory / history.FILE_NAME) if isinstance(event, kind)]


def test_nothing_confirmed_is_lost_under_faults(tmp_path):
    faults = ["kill-all", "isolate", "wipe", "pause"]
    run = chaos(
        "--faults", ",".join(faults), "--seconds", 0, "--min-faults", len(faults), "--seed", SEED, "--out", tmp_path
    )

    assert run.returncode == 0, run.stdout + run.stderr
    assert sorted(event.fault for event in events(tmp_path, history.Injected)) == sorted(faults)
    assert "PASSED" in (tmp_path / "timeline.html").read_text()
    assert any(event.redelivered for event in events(tmp_path, history.Delivered))
    assert "undelete" in {event.outcome for event in events(tmp_path, history.Blundered)}
    # Nodes lose each other when they are killed too, but only silence shows that the pause and the cut took effect.
    assert "it stopped answering" in "".join(log.read_text() for log in tmp_path.glob("*.log"))


def test_the_checker_fails_an_unreplicated_queue_whose_node_is_wiped(tmp_path):
    run = chaos("--unreplicated", "--seconds", 0, "--seed", SEED, "--out", tmp_path)

    assert run.returncode == 1, run.stdout + run.stderr
    assert "lost: unreplicated" in run.stdout


@pytest.mark.parametrize(
    "arguments", [["--faults", "flood"], ["--faults", "unplug"], ["--saturate", "--faults", "pause"], ["--check", "."]]
)
def test_a_run_that_cannot_be_made_says_why(arguments):
    run = chaos(*arguments)
    assert (run.returncode, "Error: " in run.stderr, "Traceback" in run.stderr) == (2, True, False)
