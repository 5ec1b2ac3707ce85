"""A wall clock of one node's own. Its monotonic clock runs on, as it does when a clock is set.

Only Python's `time.time` moves, which is where a node reads the time for its log. libfaketime 0.9.10 would move the C
library's too, but when told to spare the monotonic clock it makes `time.sleep` fail.
"""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class Clock:
    def __init__(self, path: Path) -> None:
        self.env = {"PYTHONPATH": str(Path(__file__).with_name("clock_shim")), "CHAOS_CLOCK_FILE": str(path)}
        self._path = path
        path.touch()
        self._set(0)

    @contextmanager
    def moved(self, seconds: int) -> Iterator[None]:
        self._set(seconds)
        try:
            yield
        finally:
            self._set(0)

    def _set(self, seconds: int) -> None:
        with self._path.open("r+b") as file:  # In place, as the node has it mapped.
            file.write(struct.pack("q", seconds))
