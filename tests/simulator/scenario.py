"""One run: form a cluster, work under faults, heal, drain, and come to rest."""

from leveret.raft.levels import FIRST_LEVEL
from tests.simulator import health, thresholds
from tests.simulator.budgets import Budgets
from tests.simulator.churn_workload import ChurnWorkload
from tests.simulator.faults import Faults
from tests.simulator.forwarding_workload import ForwardingWorkload
from tests.simulator.lone_workload import LoneWorkload
from tests.simulator.loop import require
from tests.simulator.move_workload import MoveWorkload
from tests.simulator.ordered_workload import OrderedWorkload
from tests.simulator.queue_workload import QueueWorkload
from tests.simulator.session_workload import SessionWorkload
from tests.simulator.stream_workload import StreamWorkload
from tests.simulator.world import Cluster

# With their weights.
PLOTS = {
    Faults.anything: 8,
    Faults.upheaval: 4,
    Faults.power_cuts: 4,
    Faults.coups: 4,
    Faults.rolling_upgrade: 2,
    Faults.mishaps: 4,
    Faults.full_disks: 3,
}
# A cluster on the first release has no further workers.
PLOTS_WITH_WORKERS = {**PLOTS, Faults.rolling_upgrade: 0, Faults.resizing: 8}
WORKLOADS = {
    QueueWorkload: 6,
    StreamWorkload: 2,
    MoveWorkload: 1.5,
    ChurnWorkload: 1,
    SessionWorkload: 1.5,
    ForwardingWorkload: 1.5,
    OrderedWorkload: 2,
}
SEEDS = 200  # In an ordinary run of the tests.
FAULT_SECONDS = 3.0
RECOVERY_SECONDS_MAX = 25  # Less than any client's patience, so that giving up cannot hide a hang.
SLOW_PERIODS_MAX = 4  # Under the smallest limits, dead letters and a stream's readers advance a few at a time.
QUIET_SECONDS = 1.0


class Failure(Exception):
    def __init__(self, seed, cause, workers=1):
        super().__init__(seed, cause, workers)
        self.seed, self.cause = seed, cause
        self._options = f"--seed {seed}" + f" --workers {workers}" * (workers > 1)

    def __str__(self):
        return f"seed {self.seed}: {self.cause}\nReplay it with: python -m tests.simulator {self._options}"


def choose_plot(rng, plots=PLOTS):
    return rng.choices(list(plots), list(plots.values()))[0]


def simulate(seed, echo=False, plots=None, workloads=WORKLOADS, workers=1):
    """Returns the cluster as it ended, or raises Failure."""
    cluster = Cluster(seed, echo, workers)
    plot = choose_plot(cluster.rng, plots or (PLOTS if workers == 1 else PLOTS_WITH_WORKERS))
    cluster.trace.message(f"plot: {plot.__name__}")
    limits = thresholds.choose(cluster.rng) | (thresholds.ENTRY_BY_ENTRY if plot is Faults.coups else {})
    try:
        with cluster.running(limits), Budgets(cluster).watching():
            _play(cluster, plot, workloads)
    except Exception as error:
        raise Failure(seed, f"at {cluster.clock.now:.3f} s, {type(error).__name__}: {error}", workers) from error
    return cluster


def _progress(cluster):
    return cluster.events["death"], cluster.events["stream delivery"]


def _await(cluster, obstacle):
    for _ in range(SLOW_PERIODS_MAX):
        progress = _progress(cluster)
        cleared = cluster.clock.run_until(lambda: not obstacle(), RECOVERY_SECONDS_MAX)
        if cleared or _progress(cluster) == progress:
            break
    require(cleared, "stuck", obstacle())


def _play(cluster, plot, weights):
    rng = cluster.rng
    if plot is Faults.rolling_upgrade:
        cluster.release_level = FIRST_LEVEL
    cluster.add_machines("n0", "n1", "n2")
    if rng.random() < 0.2:
        _disturb_forming(cluster)
    _await(cluster, lambda: health.ailment(cluster))
    kinds = rng.choices(list(weights), list(weights.values()), k=rng.choice((1, 1, 2)))
    workloads = [kind(cluster, f"{'churn' if kind is ChurnWorkload else 'work'}{n}") for n, kind in enumerate(kinds)]
    if plot is Faults.mishaps and rng.random() < 0.5:
        workloads.append(LoneWorkload(cluster, "lone"))
    _start(cluster, workloads)

    faults = Faults(cluster, plot)
    faults.begin()
    cluster.clock.run_for(FAULT_SECONDS)
    faults.heal()
    cluster.trace.message("healed")
    for workload in workloads:
        workload.is_draining = True

    def unfinished():
        return next(filter(None, (workload.unfinished() for workload in workloads)), None)

    _await(cluster, lambda: health.ailment(cluster) or unfinished())
    for workload in workloads:
        workload.is_over = True
    cluster.trace.message("drained")
    # A rebalance may yet hand a queue to a replica whose damage nobody has met.
    _await(cluster, lambda: health.unrest(cluster, QUIET_SECONDS) or unfinished())
    health.compare_replicas(cluster)
    for workload in workloads:
        workload.check()


def _disturb_forming(cluster):
    cluster.clock.run_for(cluster.rng.uniform(0, 0.5))
    machine = cluster.rng.choice(list(cluster.machines.values()))
    machine.stop()
    machine.start()


def _start(cluster, workloads):
    def start_clients(process):
        for workload in workloads if process.takes_clients else ():
            for client in workload.clients(process):
                process.node.background.start(client)

    def note_amendment(name, replicas):
        for workload in workloads:
            workload.is_fragile |= workload.name == name and replicas == 1

    nodes = [cluster.rng.choice(cluster.processes).node for _ in workloads]
    tasks = [node.background.start(workload.declare(node)) for node, workload in zip(nodes, workloads, strict=True)]
    _await(cluster, lambda: None if all(task.done() for task in tasks) else "a declare has no answer")
    cluster.on_serving, cluster.on_amend = start_clients, note_amendment
    for process in cluster.processes:
        start_clients(process)
