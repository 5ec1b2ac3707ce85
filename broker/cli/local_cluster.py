"""Three nodes on this machine, for trying Leveret out."""

import asyncio
import os
import secrets
import signal
import sys
from asyncio.subprocess import DEVNULL, PIPE, STDOUT, Process
from contextlib import suppress
from pathlib import Path
from typing import Final

import click

NAMES: Final = ("n0", "n1", "n2")
HTTP_PORT_OFFSET: Final = 10000
PEER_PORT_OFFSET: Final = 20000


def run_local_cluster(data_dir: Path, first_port: int) -> None:
    asyncio.run(LocalCluster(data_dir, first_port).run())


class LocalCluster:
    def __init__(self, data_dir: Path, first_port: int) -> None:
        self._data_dir = data_dir
        self._ports = {name: first_port + place for place, name in enumerate(NAMES)}
        # Nothing stored depends on the secret, so each run can have its own.
        self._secret = os.environ.get("LEVERET_CLUSTER_SECRET") or secrets.token_hex(24)
        self._processes: dict[str, Process] = {}
        self._ready: set[str] = set()
        self._stopping = False
        self._failed = False

    async def run(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, self._stop)
        await asyncio.gather(*map(self._keep_running, NAMES))
        if self._failed:
            raise click.ClickException("the cluster could not start; the lines above say why")

    def _stop(self) -> None:
        self._stopping = True
        for process in self._processes.values():
            with suppress(ProcessLookupError):
                process.terminate()

    async def _keep_running(self, name: str) -> None:
        while not self._stopping:
            became_ready = await self._run_node(name)
            if not became_ready and not self._stopping:
                self._failed = True
                self._stop()
            elif not self._stopping:
                click.echo(f"{name} has stopped; starting it again in 5 s")
                for _ in range(50):
                    await asyncio.sleep(0 if self._stopping else 0.1)

    async def _run_node(self, name: str) -> bool:
        port = self._ports[name]
        options = {
            "name": name,
            "peers": ",".join(f"{peer}=127.0.0.1:{amqp + PEER_PORT_OFFSET}" for peer, amqp in self._ports.items()),
            "data-dir": self._data_dir / name,
            "amqp": f"127.0.0.1:{port}",
            "http": f"127.0.0.1:{port + HTTP_PORT_OFFSET}",
        }
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("RABBITMQ_")}
        process = self._processes[name] = await asyncio.create_subprocess_exec(
            *(
                sys.executable,
                "-P",
                "-m",
                "leveret.broker",
                "serve",
                *(f"--{key}={value}" for key, value in options.items()),
            ),
            stdin=DEVNULL,
            stdout=PIPE,
            stderr=STDOUT,
            env={"LEVERET_WORKERS": "1", **inherited, "LEVERET_CLUSTER_SECRET": self._secret},  # They share the cores.
            start_new_session=True,  # Ctrl-C reaches this process alone, which then stops the nodes.
        )
        if self._stopping:
            self._stop()
        assert process.stdout is not None
        became_ready = False
        async for line in process.stdout:
            click.echo(f"{name} | {line.decode(errors='replace').rstrip()}")
            if not became_ready and f"Node {name} is ready".encode() in line:
                became_ready = True
                self._note_ready(name)
        await process.wait()
        self._ready.discard(name)
        return became_ready

    def _note_ready(self, name: str) -> None:
        self._ready.add(name)
        if len(self._ready) == len(NAMES):
            user = os.environ.get("LEVERET_DEFAULT_USER", "guest")
            password = "PASSWORD" if "LEVERET_DEFAULT_PASSWORD" in os.environ else "guest"
            click.secho("\nThe cluster is ready. Connect to any node:", bold=True)
            for node, port in self._ports.items():
                url = f"amqp://{user}:{password}@127.0.0.1:{port}/"
                click.echo(
                    f"  {node}  {url}  http://127.0.0.1:{port + HTTP_PORT_OFFSET}/  pid {self._processes[node].pid}"
                )
            click.echo("Kill a node to see the others carry on. Ctrl-C stops them all.\n")
