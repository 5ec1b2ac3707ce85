"""Python imports this as a node starts. It adds the seconds in a mapped file to the wall clock."""

import mmap
import os
import time

with open(os.environ["CHAOS_CLOCK_FILE"], "rb") as _file:
    _skew_s = memoryview(mmap.mmap(_file.fileno(), 0, access=mmap.ACCESS_READ)).cast("q")
_true_ns = time.time_ns
time.time_ns = lambda: _true_ns() + _skew_s[0] * 10**9
time.time = lambda: time.time_ns() / 10**9
