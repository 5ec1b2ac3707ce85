"""RabbitMQ's programs as child processes, with every port on 127.0.0.1 and all its files in one directory."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Final, Self

from leveret.testing.cluster import HOST, Port

# Debian's script in /usr/sbin insists on the system's own user and directories, so the one behind it comes first.
SEARCH_PATH: Final = os.pathsep.join(["/usr/lib/rabbitmq/bin", *os.get_exec_path()])
START_SECONDS: Final = 180


class NotInstalled(Exception):
    pass


def find_program(name: str) -> str:
    """In the folder that RABBITMQ_BIN names, if it is set. Erlang's port mapper may be elsewhere."""
    chosen = os.environ.get("RABBITMQ_BIN")
    if path := shutil.which(name, path=chosen or SEARCH_PATH) or (name == "epmd" and shutil.which(name)):
        return os.path.abspath(path)
    if chosen:
        raise NotInstalled(f"{name} was not found in RABBITMQ_BIN, which is {chosen}")
    raise NotInstalled(f"{name} was not found: install RabbitMQ, or set RABBITMQ_BIN to the folder of its programs")


class RabbitNode:
    def __init__(self, name: str, root: Path) -> None:
        self.name = f"{name}@localhost"
        self.data_dir = root / name
        self.log_path = root / f"{name}.log"
        self.amqp, self.peer = Port(), Port()
        self.settings: dict[str, object] = {}  # More for rabbitmq.conf.

    @property
    def url(self) -> str:
        return f"amqp://guest:guest@{self.amqp}/%2F"

    @property
    def pid(self) -> int:
        """Of the Erlang machine, and not of the script that started it."""
        return int((self.data_dir / "pid").read_text())

    def configure(self, members: Sequence["RabbitNode"], plugins: Sequence[str]) -> dict[str, str]:
        """Writes its files, and returns the variables that point to them."""
        settings = {
            **self.settings,
            "listeners.tcp.1": self.amqp,
            "distribution.listener.interface": HOST,
            "cluster_formation.peer_discovery_backend": "classic_config",
        } | {f"cluster_formation.classic_config.nodes.{n}": node.name for n, node in enumerate(members, 1)}
        files = {
            "CONFIG_FILE": ("rabbitmq.conf", "".join(f"{key} = {value}\n" for key, value in settings.items())),
            "ENABLED_PLUGINS_FILE": ("enabled_plugins", f"[{', '.join(plugins)}].\n"),
            "CONF_ENV_FILE": ("rabbitmq-env.conf", ""),  # In place of the system's own.
            "ADVANCED_CONFIG_FILE": ("advanced.config", "[].\n"),
        }
        variables: dict[str, object] = {
            "NODENAME": self.name,
            "DIST_PORT": self.peer.number,
            "MNESIA_BASE": self.data_dir,
            "LOG_BASE": self.data_dir,
            "LOGS": "-",
            "PID_FILE": self.data_dir / "pid",
        }
        self.data_dir.mkdir()
        for variable, (name, text) in files.items():
            (self.data_dir / name).write_text(text)
            variables[variable] = self.data_dir / name
        return {f"RABBITMQ_{name}": str(value) for name, value in variables.items()}


class RabbitCluster:
    """As a context manager, it starts its nodes and kills them afterwards. `root` is an empty directory."""

    def __init__(self, root: Path, size: int = 3, plugins: Sequence[str] = (), erlang_flags: str = "") -> None:
        self._server, self._epmd = find_program("rabbitmq-server"), find_program("epmd")
        self._root = root.resolve()
        self._plugins = plugins
        self._erlang_flags = erlang_flags
        self._epmd_port = Port()
        self._running = ExitStack()
        self.nodes = [RabbitNode(f"rabbit{n}", self._root) for n in range(size)]

    def __getitem__(self, place: int) -> RabbitNode:
        return self.nodes[place]

    def __enter__(self) -> Self:
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()
        for port in (self._epmd_port, *(port for node in self.nodes for port in (node.amqp, node.peer))):
            port.release()

    @property
    def env(self) -> dict[str, str]:
        """For its servers, and for commands that are to reach them."""
        return {name: value for name, value in os.environ.items() if not name.startswith(("RABBITMQ_", "ERL_"))} | {
            "HOME": str(self._root),
            "ERL_EPMD_ADDRESS": HOST,
            "ERL_EPMD_PORT": str(self._epmd_port.number),
            # This also reaches the short-lived Erlang nodes that the server starts, which read no rabbitmq.conf.
            "ERL_FLAGS": f"-kernel inet_dist_use_interface {{{HOST.replace('.', ',')}}} {self._erlang_flags}",
        }

    def _start(self) -> None:
        cookie, env = self._root / ".erlang.cookie", self.env
        cookie.touch(0o600)
        cookie.write_text(secrets.token_hex(16))
        # Unless it finds a port mapper running, Erlang starts one that outlives it.
        self._serve(self._epmd, env, self._root / "epmd.log", self._epmd_port)
        for node in self.nodes:  # In turn, as nodes that start together may each found a cluster.
            self._serve(self._server, env | node.configure(self.nodes, self._plugins), node.log_path, node.amqp)

    def _serve(self, program: str, env: Mapping[str, str], log_path: Path, port: Port) -> None:
        with log_path.open("ab") as log:
            process = subprocess.Popen(
                [program], cwd=self._root, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=0
            )
        self._running.callback(_kill_group, process)
        deadline = time.monotonic() + START_SECONDS
        while not _is_listening(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{program} did not start:\n{log_path.read_text(errors='replace')[-2000:]}")
            time.sleep(0.05)


def _is_listening(port: Port) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port.number)) == 0


def _kill_group(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
