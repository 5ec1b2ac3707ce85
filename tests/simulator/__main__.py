"""Runs many seeds, or replays one: python -m tests.simulator"""

import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import click

from tests.simulator.scenario import SEEDS, Failure, simulate

FAILURES_SHOWN = 25


def _try(workers, seed):
    began = time.process_time()
    try:
        outcome = simulate(seed, workers=workers).events
    except Failure as failure:
        outcome = str(failure)
    return outcome, time.process_time() - began


@click.command()
@click.option("--seed", type=int, help="Replay this seed, and print its events and the digest of its trace.")
@click.option("--seeds", default=SEEDS, help="How many seeds to run.")
@click.option("--first", default=0, help="The first of them.")
@click.option("--jobs", type=int, help="Processes to use. One a core by default.")
@click.option("--workers", default=1, help="Of each node. With several, that number changes too.")
def main(seed, seeds, first, jobs, workers):
    if seed is not None:
        click.echo(simulate(seed, echo=True, workers=workers).trace.digest.hexdigest())
        return
    events, failures, cpu_seconds = Counter(), 0, 0
    with ProcessPoolExecutor(jobs) as pool:
        for outcome, seconds in pool.map(partial(_try, workers), range(first, first + seeds), chunksize=10):
            cpu_seconds += seconds
            if isinstance(outcome, str):
                failures += 1
                if failures <= FAILURES_SHOWN:
                    click.echo(outcome)
            else:
                events += outcome
    click.echo(", ".join(f"{event}: {count}" for event, count in sorted(events.items())))
    click.echo(f"{failures} of {seeds} seeds failed; {cpu_seconds / seeds:.3f} s of CPU a seed")
    raise SystemExit(failures > 0)


if __name__ == "__main__":
    main()
