"""Nodes as child processes."""

import shutil
import signal
import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from pathlib import Path
from random import Random

import psutil

from chaos.backends.backend import NODES, Backend, Means, Usage
from chaos.backends.clock import Clock
from chaos.backends.proxy import Proxy
from chaos.backends.volume import Volume
from chaos.background import Background
from chaos.damage import DAMAGES
from chaos.releases import FIRST_RELEASE, program_of
from leveret.testing.cluster import PROGRAM, Cluster, Node


class Processes(Backend):
    offers = frozenset(Means) - {Means.PLUG}
    offers_to_all = frozenset({Means.LINKS, Means.CLOCKS, Means.DIRECTORIES})
    listeners = ("mqtt", "stomp", "stream")

    def __init__(self, stack: ExitStack, directory: Path, means: Collection[Means]) -> None:
        cluster = Cluster(directory, len(NODES), listeners=self.listeners)
        if Means.WORKERS in means:
            for each in cluster.nodes:
                each.workers = max(2, each.workers)
        self._ports = {node.name: node.listeners for node in cluster.nodes}
        self._nodes = {node.name: node for node in cluster.nodes}
        self._running = set(NODES)  # As far as was asked for.
        self._volumes: dict[str, Volume] = {}
        self._clocks: dict[str, Clock] = {}
        self._mounts = threading.Lock()  # Measuring a volume would keep it from being unmounted.
        scratch = directory / "data"
        self._spare = scratch / "spare"  # For a copy of a node's directory, or an empty one.
        scratch.mkdir()
        stack.callback(shutil.rmtree, scratch)
        for name, node in self._nodes.items():
            node.data_dir = scratch / name / "data"
            if Means.VOLUMES in means:
                self._volumes[name] = stack.enter_context(closing(Volume(scratch / name)))
            if Means.RELEASES in means:
                self.install(name, latest=False)
            if Means.CLOCKS in means:
                self._clocks[name] = Clock(scratch / f"{name}.clock")
                node.env |= self._clocks[name].env
        if Means.LINKS in means:
            self._route_through_proxy(stack)
        stack.enter_context(cluster)

    def _route_through_proxy(self, stack: ExitStack) -> None:
        """A node calls a listed peer at the listed address only, whatever that peer advertises."""
        self._background, self._proxy = stack.enter_context(closing(Background())), Proxy()
        stack.callback(lambda: self._background.run(self._proxy.close()))
        for caller, node in self._nodes.items():
            addresses = {caller: str(node.peer)} | {
                callee: self._background.run(self._proxy.listen(caller, callee, other.peer.number))
                for callee, other in self._nodes.items()
                if callee != caller
            }
            node.peers = ",".join(f"{name}={addresses[name]}" for name in NODES)

    def amqp_url(self, node: str) -> str:
        return self._nodes[node].url

    def port(self, node: str, listener: str) -> int:
        return self._ports[node][listener].number

    def http_url(self, node: str) -> str:
        return self._nodes[node].http_url

    def start(self, node: str) -> None:
        self._running.add(node)
        self._nodes[node].start(wait=False)

    def kill(self, nodes: Sequence[str]) -> None:
        self._running -= set(nodes)
        for node in nodes:
            self._nodes[node].signal(signal.SIGKILL)
        for node in nodes:
            self._nodes[node].kill()

    def stop(self, node: str) -> None:
        self._running.discard(node)
        self._nodes[node].stop()

    @contextmanager
    def paused(self, node: str) -> Iterator[None]:
        self._nodes[node].pause()
        try:
            yield
        finally:
            self._nodes[node].resume()

    @contextmanager
    def worker_stopped(self, node: str, place: int, kills: bool) -> Iterator[None]:
        processes = self._nodes[node].processes
        workers = processes[1:] or processes  # A node of the first release is its only one.
        victims = [workers[place % len(workers)]] if workers else []
        for victim in victims:
            with suppress(psutil.NoSuchProcess):
                victim.send_signal(signal.SIGKILL if kills else signal.SIGSTOP)
        try:
            yield
        finally:
            for victim in victims:
                with suppress(psutil.NoSuchProcess):
                    victim.resume()

    def install(self, node: str, *, latest: bool) -> None:
        self._nodes[node].program = PROGRAM if latest else program_of(FIRST_RELEASE)
        self._nodes[node].listeners = self._ports[node] if latest else {}

    def damage(self, node: str, how: str, seed: int) -> str:
        return DAMAGES[how](self._nodes[node].data_dir, Random(seed))

    def revive(self) -> Iterator[tuple[str, str]]:
        for name in sorted(self._running):
            node = self._nodes[name]
            if node.process and not node.is_running:
                yield name, f"exit status {node.process.returncode}"
                node.start(wait=False)

    def usage(self, node: str) -> Usage | None:
        processes, data_dir = self._nodes[node].processes, self._nodes[node].data_dir
        if not processes:
            return None
        try:
            memory = sum((each := process.memory_info()).rss - each.shared for process in processes)
            with self._mounts:
                return Usage(memory, sum(path.stat().st_blocks * 512 for path in data_dir.glob("**/store/*")))
        except (psutil.Error, OSError):
            return None

    def log(self, node: str) -> str:
        return self._nodes[node].log

    @contextmanager
    def cut(self, directions: Collection[tuple[str, str]]) -> Iterator[None]:
        self._background.run(self._proxy.cut(directions))
        try:
            yield
        finally:
            self._background.run(self._proxy.cut(()))
        self._background.raise_if_failed()

    def disk_filled(self, node: str, free_bytes: int) -> AbstractContextManager[None]:
        return self._volumes[node].filled(free_bytes)

    def disk_slowed(self, node: str, stall_seconds: float) -> AbstractContextManager[None]:
        return self._volumes[node].slowed(stall_seconds)

    def drop_unflushed(self, node: str) -> None:
        with self._mounts:
            self._volumes[node].drop_unflushed()

    def clock_moved(self, node: str, seconds: int) -> AbstractContextManager[None]:
        return self._clocks[node].moved(seconds)

    def copy_directory(self, node: str) -> None:
        shutil.rmtree(self._spare, ignore_errors=True)
        with self.paused(node):
            shutil.copytree(self._nodes[node].data_dir, self._spare)

    def restore_directory(self, node: str, in_place: bool) -> None:
        if not in_place:
            shutil.rmtree(self._nodes[node].data_dir)
        shutil.copytree(self._spare, self._nodes[node].data_dir, dirs_exist_ok=True)

    @contextmanager
    def on_empty_directory(self, node: str) -> Iterator[None]:
        shutil.rmtree(self._spare, ignore_errors=True)
        own, self._nodes[node].data_dir = self._nodes[node].data_dir, self._spare
        try:
            yield
        finally:
            self._nodes[node].data_dir = own

    @contextmanager
    def twin(self, node: str, from_copy: bool) -> Iterator[None]:
        if not from_copy:
            shutil.rmtree(self._spare, ignore_errors=True)
        first = self._nodes[node]
        twin = Node(node, self._spare.parent, first.env, first.options)
        twin.data_dir, twin.log_path = self._spare, first.log_path.with_name("twins.log")
        twin.workers = first.workers
        twin.peers = first.peers.replace(str(first.peer), str(twin.peer))
        twin.start(wait=False)
        try:
            yield
        finally:
            twin.kill()
            for port in (twin.amqp, twin.http, twin.peer):
                port.release()
