"""The cluster of deploy/docker-compose.yml, under a project name of its own so that no other's volumes are touched."""

import os
import secrets
import shutil
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Final

import docker
from docker.errors import APIError, DockerException
from docker.models.containers import Container

from chaos import damage
from chaos.backends.backend import NODES, Backend, Means, SetupError, Usage, require, run

COMPOSE_FILE: Final = Path(__file__).parents[2] / "deploy" / "docker-compose.yml"
DATA_DIR: Final = "/var/lib/leveret"
STOP_SECONDS: Final = 30


class Compose(Backend):
    offers = frozenset({Means.LINKS, Means.PLUG})
    offers_to_all = frozenset({Means.PLUG})

    def __init__(self, stack: ExitStack, directory: Path, means: Collection[Means]) -> None:
        if Means.LINKS in means:
            if os.geteuid():
                raise SetupError("link cuts between containers need root, to filter packets in their networks")
            require("nsenter", "iptables", purpose="link cuts between containers")
        try:
            self._docker = stack.enter_context(closing(docker.from_env()))
        except DockerException as error:
            raise SetupError(f"cannot reach a Docker engine: {error}") from None
        project = f"leveret-chaos-{secrets.token_hex(3)}"
        program = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
        require(program[0], purpose="containers")
        compose = (*program, "--project-name", project, "--file", str(COMPOSE_FILE))
        stack.callback(run, *compose, "down", "--volumes", "--rmi", "local", "--timeout", "0")
        run(*compose, "up", "--build", "--detach")
        found = self._docker.containers.list(all=True, filters={"label": f"com.docker.compose.project={project}"})
        self._containers: dict[str, Container] = {each.labels["com.docker.compose.service"]: each for each in found}
        self._restarts = dict.fromkeys(NODES, 0)
        stack.callback(self._save_logs, directory)

    def _save_logs(self, directory: Path) -> None:
        for node in NODES:
            (directory / f"{node}.log").write_text(self.log(node))

    def _inspect(self, node: str) -> Any:
        self._containers[node].reload()
        return self._containers[node].attrs

    def _published(self, node: str, port: int) -> str:
        binding = self._containers[node].attrs["HostConfig"]["PortBindings"][f"{port}/tcp"][0]
        return f"{binding['HostIp']}:{binding['HostPort']}"

    def _network(self, node: str) -> Any:
        (network,) = self._inspect(node)["NetworkSettings"]["Networks"].values()
        return network

    def amqp_url(self, node: str) -> str:
        return f"amqp://guest:guest@{self._published(node, 5672)}/%2F"

    def http_url(self, node: str) -> str:
        return f"http://{self._published(node, 15672)}"

    def start(self, node: str) -> None:
        self._containers[node].start()
        self._restarts[node] = 0

    def kill(self, nodes: Sequence[str]) -> None:
        # Unlike `kill`, `stop` also ends a container that is between two restarts. With no time it sends SIGKILL too.
        def kill_one(node: str) -> None:
            with suppress(APIError):
                self._containers[node].kill()
            self._containers[node].stop(timeout=0)

        with ThreadPoolExecutor() as pool:
            list(pool.map(kill_one, nodes))

    def stop(self, node: str) -> None:
        self._containers[node].stop(timeout=STOP_SECONDS)

    @contextmanager
    def paused(self, node: str) -> Iterator[None]:
        self._containers[node].pause()
        try:
            yield
        finally:
            self._containers[node].unpause()

    def damage(self, node: str, how: str, seed: int) -> str:
        container = self._inspect(node)
        output = self._docker.containers.run(
            container["Image"],
            ["-c", Path(damage.__file__).read_text(), how, DATA_DIR, str(seed)],
            entrypoint="python",
            volumes_from=[container["Id"]],
            network_mode="none",
            remove=True,
        )
        return output.decode().strip()

    def revive(self) -> Iterator[tuple[str, str]]:
        for node in NODES:
            restarts = self._inspect(node)["RestartCount"]
            if restarts > self._restarts[node]:
                yield node, "restarted by Docker"
            self._restarts[node] = restarts

    def usage(self, node: str) -> Usage | None:
        container = self._containers[node]
        try:
            stats: Any = container.stats(stream=False, one_shot=True)
            memory = stats["memory_stats"]["stats"]
            disk: Any = container.exec_run(["du", "--summarize", "--block-size=1", f"{DATA_DIR}/store"]).output
            # The two versions of cgroups name it differently.
            return Usage(memory["anon"] if "anon" in memory else memory["rss"], int(disk.split()[0]))
        except (APIError, LookupError, ValueError):
            return None

    def log(self, node: str) -> str:
        return self._containers[node].logs().decode(errors="replace")

    @contextmanager
    def cut(self, directions: Collection[tuple[str, str]]) -> Iterator[None]:
        with ExitStack() as rules:
            for source, target in directions:
                iptables = "nsenter", "--net", "--target", str(self._inspect(target)["State"]["Pid"]), "iptables"
                rule = "INPUT", "--source", self._network(source)["IPAddress"], "--jump", "DROP"
                run(*iptables, "--append", *rule)
                rules.callback(run, *iptables, "--flush", "INPUT")
            yield

    @contextmanager
    def unplugged(self, node: str) -> Iterator[None]:
        network = self._docker.networks.get(self._network(node)["NetworkID"])
        network.disconnect(self._containers[node])
        try:
            yield
        finally:
            network.connect(self._containers[node], aliases=[node])
