"""Where a node's workers keep their data, and how many it has.

The first uses the data directory itself, and each other one a folder in it. A worker runs for as long as its folder
exists, whatever the number that is wanted.
"""

import os
import shutil
import sys
from pathlib import Path
from typing import Final

from leveret.broker.server.machine import available_cores
from leveret.broker.server.settings import WORKERS_MAX, worker_count
from leveret.raft.storage.directory import STORE_FOLDER, DirectoryError
from leveret.raft.storage.files import make_folder, sync_folder, write_atomically

WORKERS_FOLDER: Final = "workers"
COUNT_FILE: Final = "count"
RETIRED_FOLDER: Final = "retired"
DEFAULT_WORKERS_MAX: Final = 16  # Each keeps a link with every other in the cluster, and a copy of the definitions.
MEMORY_PER_WORKER_MIN: Final = 256 << 20  # By default.
IDLE_WORKER_BYTES: Final = 64 << 20
VOLUME_PER_WORKER_MIN: Final = 1 << 30  # Each store has its journals and its reserve.


def folder_of(data_dir: Path, index: int) -> Path:
    return data_dir / WORKERS_FOLDER / str(index) if index else data_dir


def indexes_in(data_dir: Path) -> list[int]:
    """Of the workers that have a folder, the first included."""
    folder = data_dir / WORKERS_FOLDER
    names = set(os.listdir(folder)) if folder.is_dir() else set()
    return [0, *(index for index in range(1, WORKERS_MAX) if str(index) in names)]


def discard(data_dir: Path, index: int) -> None:
    """It is renamed first, as half a store would pass for a damaged one."""
    retired = data_dir / WORKERS_FOLDER / RETIRED_FOLDER
    shutil.rmtree(retired, ignore_errors=True)
    folder_of(data_dir, index).rename(retired)
    sync_folder(retired.parent)
    shutil.rmtree(retired)


def settle_count(data_dir: Path, asked: int | None, memory_limit: int) -> int:
    """The number of workers, which the directory then keeps until another is asked for."""
    file = data_dir / WORKERS_FOLDER / COUNT_FILE
    try:
        kept = _kept_count(data_dir, file, is_needed=asked is None)
        count = asked or kept or default_count(available_cores(), memory_limit, shutil.disk_usage(data_dir).total)
        if count > (kept or 1):
            _check_affordable(count, memory_limit)
        if count != kept and (count > 1 or file.parent.exists()):
            keep_count(data_dir, count)
    except OSError as error:
        raise DirectoryError(f"cannot use {file} ({error.strerror}): check its owner, and the disk's room") from None
    return count


def keep_count(data_dir: Path, count: int) -> None:
    make_folder(data_dir / WORKERS_FOLDER)
    write_atomically(data_dir / WORKERS_FOLDER / COUNT_FILE, b"%d\n" % count)


def _check_affordable(count: int, memory_limit: int) -> None:
    """A lower number could not undo the mistake, since a worker must run in order to retire."""
    if count * IDLE_WORKER_BYTES > memory_limit:
        raise DirectoryError(
            f"{count} workers take {count * IDLE_WORKER_BYTES >> 20} MiB when idle, and the memory limit is "
            f"{memory_limit >> 20} MiB: lower --workers, or raise --memory-limit"
        )


def _kept_count(data_dir: Path, file: Path, is_needed: bool) -> int | None:
    if not file.exists():
        return len(indexes_in(data_dir)) if (data_dir / STORE_FOLDER).exists() else None
    try:
        return worker_count(file.read_text())
    except ValueError:
        if is_needed:
            raise DirectoryError(f"{file} does not hold a number of workers: give --workers") from None
        return None


def default_count(cores: float, memory_limit: int, volume: int) -> int:
    affordable = min(memory_limit // MEMORY_PER_WORKER_MIN, volume // VOLUME_PER_WORKER_MIN, DEFAULT_WORKERS_MAX)
    return max(1, min(int(cores / 2), affordable)) if sys.platform == "linux" else 1
