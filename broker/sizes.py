"""Sizes as operators write them."""

import re
from typing import Final

_SIZE_UNITS: Final = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}


def size(text: str) -> int:
    match = re.fullmatch(r"\s*(\d{1,15})\s*([a-z]*)\s*", text.lower())
    if not match or match[2] not in _SIZE_UNITS:
        raise ValueError(f"{text!r} is not a size such as 500MB or 16MiB")
    return int(match[1]) * _SIZE_UNITS[match[2]]
