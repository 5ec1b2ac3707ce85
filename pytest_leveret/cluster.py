"""Nodes as child processes, with every port on 127.0.0.1."""

import os
import random
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final, Self

import psutil

HOST: Final = "127.0.0.1"
PORTS: Final = range(20000, 32000)  # Below those that the system gives to outgoing connections.
START_SECONDS: Final = 60
WORKERS: Final = int(os.environ.get("LEVERET_WORKERS") or 1)  # Of each node, unless a test sets another number.
PROGRAM: Final = (sys.executable, "-P", "-m", "leveret.broker")  # -P keeps the working directory off its import path.


class Port:
    """A TCP port that stays reserved, by the UDP port of the same number, even while its node is down."""

    def __init__(self) -> None:
        while True:
            self.number = random.SystemRandom().choice(PORTS)
            self._token = socket.socket(type=socket.SOCK_DGRAM)
            try:
                self._token.bind((HOST, self.number))
                with socket.socket() as probe:
                    probe.bind((HOST, self.number))
                return
            except OSError:
                self._token.close()

    def __str__(self) -> str:
        return f"{HOST}:{self.number}"

    def release(self) -> None:
        self._token.close()


class Node:
    def __init__(self, name: str, root: Path, env: Mapping[str, str], options: Sequence[str]) -> None:
        self.name = name
        self.data_dir = root / name
        self.log_path = root / f"{name}.log"
        self.amqp, self.http, self.peer = Port(), Port(), Port()
        self.program: Sequence[str] = PROGRAM
        self.listeners: dict[str, Port] = {}  # Those of other protocols, by setting.
        self.workers = WORKERS
        self.peers = ""
        self.env = dict(env)
        self.options = list(options)
        self.process: subprocess.Popen[bytes] | None = None

    @property
    def url(self) -> str:
        return f"amqp://guest:guest@{self.amqp}/%2F"

    @property
    def http_url(self) -> str:
        return f"http://{self.http}"

    @property
    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    @property
    def is_running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def start(self, wait: bool = True) -> None:
        """Does nothing to a node that is running."""
        if not self.is_running:
            self._launch()
        if wait:
            self.wait_until_ready()

    def _launch(self) -> None:
        command = [*self.program, "serve", "--name", self.name, "--peers", self.peers]
        command += ["--data-dir", str(self.data_dir), "--amqp", str(self.amqp), "--http", str(self.http), *self.options]
        command += [f"--{setting}={port}" for setting, port in self.listeners.items()]
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("LEVERET_", "RABBITMQ_", "PYTHONPATH"))
        }
        if self.program == PROGRAM:
            inherited["LEVERET_WORKERS"] = str(self.workers)
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(
                command, env=inherited | self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not self._speaks_amqp():
            if not self.is_running or time.monotonic() > deadline:
                raise RuntimeError(f"node {self.name} did not start:\n{self.log[-2000:]}")
            time.sleep(0.02)

    def _speaks_amqp(self) -> bool:
        try:
            with socket.create_connection((HOST, self.amqp.number), timeout=2) as connection:
                connection.sendall(b"AMQP\0\0\x09\x01")
                return connection.recv(1) == b"\x01"
        except OSError:
            return False

    def signal(self, number: int) -> None:
        """To all its processes."""
        for process in self.processes:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    @property
    def processes(self) -> list[psutil.Process]:
        """The one that was started, and then the workers that it supervises, if any."""
        with suppress(psutil.NoSuchProcess):
            if self.process and self.is_running:
                main = psutil.Process(self.process.pid)
                return [main, *main.children()]
        return []

    def kill(self) -> None:
        self._end(signal.SIGKILL)

    def stop(self) -> None:
        """Lets it hand over its leaderships first."""
        self._end(signal.SIGTERM)

    def _end(self, number: int) -> None:
        if self.process:
            workers = self.processes[1:]
            self.process.send_signal(number)
            self.resume()
            self.process.wait(START_SECONDS)
            for worker in workers:  # They are being killed, and hold the directory's lock until then.
                with suppress(psutil.NoSuchProcess):
                    while worker.status() != psutil.STATUS_ZOMBIE or worker.num_threads() > 1:
                        time.sleep(0.005)

    def restart(self) -> None:
        self.kill()
        self.start()

    def pause(self) -> None:
        self.signal(signal.SIGSTOP)

    def resume(self) -> None:
        self.signal(signal.SIGCONT)

    def wipe(self) -> None:
        self.kill()
        shutil.rmtree(self.data_dir)


class Cluster:
    """As a context manager, it starts its nodes and kills them afterwards."""

    def __init__(
        self,
        root: Path,
        size: int = 3,
        env: Mapping[str, str] = {},
        options: Sequence[str] = (),
        listeners: Sequence[str] = (),
    ) -> None:
        """`listeners` names more settings to give each node a port for, such as `mqtt`."""
        self._listeners = listeners
        self.nodes: list[Node] = []
        self._root = root
        self._env = {"LEVERET_CLUSTER_SECRET": secrets.token_hex(16), **env}
        self._options = options
        for _ in range(size):
            self.add_node()

    def add_node(self) -> Node:
        """Does not start it. Each node lists it as a peer from its own next start."""
        self.nodes.append(Node(f"n{len(self.nodes)}", self._root, self._env, self._options))
        self.nodes[-1].listeners = {setting: Port() for setting in self._listeners}
        for node in self.nodes:
            node.peers = ",".join(f"{each.name}={each.peer}" for each in self.nodes)
        return self.nodes[-1]

    def __getitem__(self, place: int) -> Node:
        return self.nodes[place]

    def start(self) -> None:
        """Starts the nodes that are not running."""
        stopped = [node for node in self.nodes if not node.is_running]
        for node in stopped:
            node.start(wait=False)
        for node in stopped:
            node.wait_until_ready()

    def kill(self) -> None:
        for node in self.nodes:
            node.pause()
        for node in self.nodes:
            node.kill()

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        for node in self.nodes:
            for port in (node.amqp, node.http, node.peer, *node.listeners.values()):
                port.release()
