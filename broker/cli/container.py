"""Every program of the image: it finds the volume, gives up root, and answers to RabbitMQ's names too."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Final, NoReturn

from leveret.broker.cli.main import COMMANDS
from leveret.broker.server.rabbitmq.volumes import OWN_FOLDER, node_folders

OWN_VOLUME: Final = Path("/var/lib/leveret")
RABBITMQ_USER: Final = 999  # In its image. Keys and other files that were mounted for it are often for it alone.
DATA_VARIABLE: Final = "LEVERET_DATA_DIR"
_NOT_VOLUMES: Final = {Path("/"), Path("/var"), Path("/var/lib"), Path("/tmp")}
_WRITERS: Final = ("serve", "recover", "trust")


class ContainerError(Exception):
    """The message is one line, and says what to do."""


def main() -> NoReturn:
    program, arguments = Path(sys.argv[0]).name, sys.argv[1:]
    try:
        if program == "docker-entrypoint.sh" and arguments and not arguments[0].startswith("-"):
            if arguments[0] not in COMMANDS:
                os.execvp(arguments[0], arguments)
        elif program == "rabbitmq-server":
            if "-detached" in arguments:
                _detach()
            arguments = ["serve", *(each for each in arguments if each != "-detached")]
        elif program.startswith("rabbitmq"):
            from leveret.broker.cli.rabbitmq import main as rabbitmq

            sys.exit(rabbitmq.main(program, arguments))
        _run(arguments)
    except (ContainerError, OSError) as error:
        sys.exit(f"Error: {error}")


def _detach() -> None:
    if os.fork():
        sys.exit()
    os.setsid()


def _run(arguments: list[str]) -> NoReturn:
    if arguments and arguments[0] in (*_WRITERS, "reset-admin") and not {"-h", "--help"} & set(arguments):
        mounts = read_mounts(Path("/proc/self/mountinfo").read_text(errors="surrogateescape"))
        chosen = _option(arguments, "--data-dir") or os.environ.get(DATA_VARIABLE)
        directory = Path(chosen) if chosen else find_data(mounts, os.environ)
        os.environ[DATA_VARIABLE] = str(directory)
        if os.geteuid() == 0 and arguments[0] in _WRITERS:
            _give_up_root(directory.absolute(), _is_anonymous(mounts.get(directory, "")))
    # A process that has changed its user may not read its own entries in /proc until it starts afresh.
    os.execv(sys.executable, [sys.executable, "-P", "-m", "leveret.broker", *arguments])


def _option(arguments: Sequence[str], name: str) -> str | None:
    words = [word for each in arguments for word in (each.split("=", 1) if each.startswith(name) else [each])]
    return words[words.index(name) + 1] if name in words[:-1] else None


def read_mounts(mountinfo: str) -> dict[Path, str]:
    """By each place that can be written to, what is mounted there."""
    rows = [line.split(" ") for line in mountinfo.splitlines()]
    return {
        Path(re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), row[4])): row[3]
        for row in rows
        if "rw" in row[5].split(",")
    }


def _is_anonymous(source: str) -> bool:
    """Whether the engine made the volume because the image asks for one. It then goes with the container."""
    return re.search(r"/volumes/[0-9a-f]{64}(/_data)?$", source) is not None


def find_data(mounts: Mapping[Path, str], environment: Mapping[str, str], own_volume: Path = OWN_VOLUME) -> Path:
    """Where data is already, or else in the volume that RabbitMQ would write to, or else in Leveret's own."""
    places = dict.fromkeys(place for folder in node_folders(environment) for place in (folder, *folder.parents))
    # /var/lib/rabbitmq/data and the like: RabbitMQ never wrote there, but whoever mounted it meant it to.
    places |= dict.fromkeys(place for place in mounts if place.match("/var/lib/rabbitmq/*") and os.path.isdir(place))
    volumes = [place / OWN_FOLDER for place in places if place in mounts and place not in _NOT_VOLUMES]
    candidates = [own_volume, *(place / OWN_FOLDER for place in places if place not in _NOT_VOLUMES)]
    used = [each for each in dict.fromkeys(candidates) if os.path.exists(each / "format")]
    is_stranded = used == [own_volume] and volumes and _is_anonymous(mounts.get(own_volume, ""))
    if len(used) > 1:
        raise ContainerError(f"there is data in both {used[0]} and {used[1]}: set {DATA_VARIABLE} to the one to use")
    if is_stranded:
        raise ContainerError(
            f"the data is in {own_volume}, which goes with this container, and not in the volume that was added: "
            f"move it to {volumes[0]}, or set {DATA_VARIABLE} to the one to use"
        )
    return [*used, *volumes, own_volume][0]


def _give_up_root(directory: Path, is_anonymous: bool) -> None:
    """Becomes the directory's owner. Of what lies around it, only a mount point that bars the way is changed."""
    from leveret.raft.storage.directory import NOT_FOREIGN, VOLUME_ENTRIES  # Health checks start faster without LMDB.

    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = directory.stat()
        is_unclaimed = status.st_uid == 0 or (is_anonymous and not any(directory.iterdir()))
        user, group = (RABBITMQ_USER, RABBITMQ_USER) if is_unclaimed else (status.st_uid, status.st_gid)
        # A copy that was put back often belongs to root. But a wrong directory must not be given away.
        if (directory / "format").exists() or set(os.listdir(directory)) <= NOT_FOREIGN:
            for path in (directory, *directory.rglob("*")):
                if path.lstat().st_uid != user and VOLUME_ENTRIES.isdisjoint(path.relative_to(directory).parts):
                    os.chown(path, user, group, follow_symlinks=False)
        for parent in directory.parents:
            if os.path.ismount(parent) and not _admits(parent.stat(), user, group):
                os.chown(parent, user, -1)
        os.setgroups([each for each in os.getgroups() if each])
        os.setgid(group)
        os.setuid(user)
    except OSError as error:
        raise ContainerError(
            f"cannot hand {directory} to a user other than root ({error.strerror}). If it is read-only, mount it "
            "writable. If root has no powers here, name the volume's owner as the container's user, such as 10001:10001"
        ) from None


def _admits(status: os.stat_result, user: int, group: int) -> bool:
    return bool(status.st_mode & (0o100 if status.st_uid == user else 0o010 if status.st_gid == group else 0o001))
