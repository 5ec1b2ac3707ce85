"""What the faults need from whatever runs the nodes."""

import shutil
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack
from enum import Enum, auto
from pathlib import Path
from typing import ClassVar, Final, NamedTuple

NODES: Final = ("n0", "n1", "n2")


class SetupError(Exception):
    """The run cannot be made. The message says what is missing."""


class Means(Enum):
    """What some faults need beyond starting and stopping nodes."""

    LINKS = auto()
    PLUG = auto()
    VOLUMES = auto()
    CLOCKS = auto()
    DIRECTORIES = auto()
    WORKERS = auto()  # Each node then has several.
    RELEASES = auto()  # The nodes then begin on the first release.


class Usage(NamedTuple):
    memory_bytes: int  # Without mapped files, which the kernel can take back.
    disk_bytes: int


class Backend(ABC):
    """Making one starts the nodes; closing `stack` removes them. A method is called only if its means were named."""

    offers: ClassVar[frozenset[Means]]
    offers_to_all: ClassVar[frozenset[Means]]  # Without root or further tools.
    listeners: ClassVar[tuple[str, ...]] = ()  # The other protocols that nodes with the present code speak.

    @abstractmethod
    def __init__(self, stack: ExitStack, directory: Path, means: Collection[Means]) -> None: ...

    @abstractmethod
    def amqp_url(self, node: str) -> str: ...

    @abstractmethod
    def http_url(self, node: str) -> str: ...

    @abstractmethod
    def start(self, node: str) -> None:
        """Does not wait until it is ready."""

    @abstractmethod
    def kill(self, nodes: Sequence[str]) -> None: ...

    @abstractmethod
    def stop(self, node: str) -> None: ...

    @abstractmethod
    def paused(self, node: str) -> AbstractContextManager[None]: ...

    @abstractmethod
    def damage(self, node: str, how: str, seed: int) -> str:
        """Applies one of `damage.DAMAGES` to a stopped node, and says what it hit."""

    @abstractmethod
    def revive(self) -> Iterable[tuple[str, str]]:
        """Sees that nodes that stopped unasked start again, as a supervisor would. Gives their names and statuses."""

    @abstractmethod
    def usage(self, node: str) -> Usage | None:
        """None while it is down. Called from another thread."""

    @abstractmethod
    def log(self, node: str) -> str: ...

    @abstractmethod
    def cut(self, directions: Collection[tuple[str, str]]) -> AbstractContextManager[None]:
        """LINKS: nothing passes from the first node of a pair to the second. Clients are not affected."""

    def worker_stopped(self, node: str, place: int, kills: bool) -> AbstractContextManager[None]:
        """WORKERS: kills one of a node's, or freezes it for the block."""
        raise NotImplementedError

    def port(self, node: str, listener: str) -> int:
        """On 127.0.0.1."""
        raise NotImplementedError

    def install(self, node: str, *, latest: bool) -> None:
        """RELEASES: a stopped node gets the present code, or else the first release."""
        raise NotImplementedError

    def unplugged(self, node: str) -> AbstractContextManager[None]:
        """PLUG: it has no network at all."""
        raise NotImplementedError

    def disk_filled(self, node: str, free_bytes: int) -> AbstractContextManager[None]:
        """VOLUMES."""
        raise NotImplementedError

    def disk_slowed(self, node: str, stall_seconds: float) -> AbstractContextManager[None]:
        """VOLUMES: each write may take that long."""
        raise NotImplementedError

    def drop_unflushed(self, node: str) -> None:
        """VOLUMES: a killed node's disk forgets what was not flushed."""
        raise NotImplementedError

    def clock_moved(self, node: str, seconds: int) -> AbstractContextManager[None]:
        """CLOCKS."""
        raise NotImplementedError

    def copy_directory(self, node: str) -> None:
        """DIRECTORIES: keeps a copy of a node's data as it is at one moment, in place of the last."""
        raise NotImplementedError

    def restore_directory(self, node: str, in_place: bool) -> None:
        """DIRECTORIES: gives a stopped node that copy. In place, as a volume is rolled back, it keeps its files."""
        raise NotImplementedError

    def on_empty_directory(self, node: str) -> AbstractContextManager[None]:
        """DIRECTORIES: the node's starts find none of its data. It is stopped on entering and on leaving."""
        raise NotImplementedError

    def twin(self, node: str, from_copy: bool) -> AbstractContextManager[None]:
        """DIRECTORIES: a second process runs under the node's name, on that copy or on an empty directory."""
        raise NotImplementedError


def require(*programs: str, purpose: str) -> None:
    if missing := [program for program in programs if not shutil.which(program)]:
        raise SetupError(f"{purpose} need {' and '.join(missing)}, which cannot be found")


def run(*command: str | Path) -> None:
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if result.returncode:
        raise SetupError(f"{' '.join(map(str, command))} failed:\n{(result.stdout + result.stderr)[-3000:]}")
