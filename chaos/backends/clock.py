"""A wall clock of one node's own, through libfaketime. Its monotonic clock runs on, as it does when a clock is set."""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Final

from chaos.backends.backend import SetupError

LIBRARY: Final = "lib/*/faketime/libfaketimeMT.so.1"  # Where Debian and Ubuntu put it, under /usr.
TRIAL_SECONDS: Final = 86400


class Clock:
    def __init__(self, path: Path) -> None:
        if not (library := next(Path("/usr").glob(LIBRARY), None)):
            raise SetupError("clock jumps need libfaketime: install the package of that name")
        self._path = path
        self.env = {
            "LD_PRELOAD": str(library),
            "FAKETIME_TIMESTAMP_FILE": str(path),
            "FAKETIME_CACHE_DURATION": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",
            "NO_FAKE_STAT": "1",
        }
        with self.moved(TRIAL_SECONDS):
            seen = subprocess.check_output([sys.executable, "-c", "import time; print(time.time())"], env=self.env)
        if float(seen) < time.time() + TRIAL_SECONDS / 2:
            raise SetupError(f"{library} does not move the clock of {sys.executable}")

    @contextmanager
    def moved(self, seconds: int) -> Iterator[None]:
        self._set(seconds)
        try:
            yield
        finally:
            self._set(0)

    def _set(self, seconds: int) -> None:
        draft = self._path.with_suffix(".new")
        draft.write_text(f"{seconds:+d}\n")
        draft.replace(self._path)
