"""Earlier releases, taken from this repository's history, to run beside the present code."""

import io
import subprocess
import sys
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Final

from chaos.backends.backend import SetupError

FIRST_RELEASE: Final = "aaccacf"  # 0.1.0
ROOT: Final = Path(__file__).parents[1]
CACHE: Final = ROOT / "build" / "releases"


def source_of(commit: str) -> Path:
    """A folder with its packages, as plain Python. They use the dependencies that are installed here."""
    folder = CACHE / commit
    if not folder.exists():
        archive = subprocess.run(["git", "-C", ROOT, "archive", commit, "broker", "raft"], capture_output=True)
        if archive.returncode:
            raise SetupError(f"commit {commit} is not in this clone: fetch its history with `git fetch --unshallow`")
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as draft, tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
            tar.extractall(Path(draft, commit))
            with suppress(OSError):  # Another process may have been quicker.
                Path(draft, commit).rename(folder)
    return folder


def program_of(commit: str) -> list[str]:
    """What stands for `leveret` in a command."""
    launch = "import runpy, sys; sys.path.insert(0, sys.argv.pop(1)); runpy.run_module('broker', run_name='__main__')"
    return [sys.executable, "-P", "-c", launch, str(source_of(commit))]
