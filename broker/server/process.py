"""Settings of the interpreter and the allocator that suit a broker."""

import ctypes
import gc
import os
import re
import resource
import sys
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from typing import Final

SWITCH_INTERVAL_SECONDS: Final = 0.0005  # The disk's threads wait this long for the GIL while the loop is busy.
YOUNG_OBJECTS_MAX: Final = 20_000  # A batch makes thousands of short-lived containers, and hardly a cycle.
OPEN_FILES_MAX: Final = 1 << 20
STDERR: Final = 2
REPORT_BYTES_MAX: Final = 64 << 10

# By default glibc maps each large buffer afresh, and every page of it then faults. These let it reuse the memory of
# the largest messages, which `trim_heap` gives back afterwards.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_MALLOC_OPTIONS: Final = {_M_TRIM_THRESHOLD: 128 << 20, _M_MMAP_THRESHOLD: 32 << 20, _M_ARENA_MAX: 2}


def is_compiled() -> bool:
    return find_spec("leveret.broker._compiled__mypyc") is not None


def tune_process() -> None:
    sys.setswitchinterval(SWITCH_INTERVAL_SECONDS)
    gc.freeze()
    gc.set_threshold(YOUNG_OBJECTS_MAX, 20, 20)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # macOS has a ceiling of its own, below the hard limit.
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, OPEN_FILES_MAX)), hard))
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        for option, value in _MALLOC_OPTIONS.items():
            mallopt(option, value)


def trim_heap() -> None:
    """Returns freed memory to the system, from the middle of the heap too."""
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)


def reusable_heap_bytes() -> int:
    """What the interpreter has freed and cannot return, since one live object keeps a whole megabyte.

    It tells that only in a report, which it writes to standard error.
    """
    with suppress(OSError), ExitStack() as stack:  # Clients may have used up all descriptors.
        reading, writing = os.pipe()
        stack.callback(os.close, reading)
        stack.callback(os.close, writing)
        stack.callback(os.close, stderr := os.dup(STDERR))
        os.dup2(writing, STDERR)
        stack.callback(os.dup2, stderr, STDERR)
        sys._debugmallocstats()
        os.write(writing, b"\n")  # So that reading cannot block, whatever the allocator.
        report = os.read(reading, REPORT_BYTES_MAX).replace(b",", b"")
        return sum(map(int, re.findall(rb"(?:available blocks|unused pools \* \d+ bytes) += +(\d+)", report)))
    return 0
