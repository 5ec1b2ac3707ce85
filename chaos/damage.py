"""Spoils a stopped node's files. It also runs as a script inside a container, so it needs only the standard library."""

import shutil
import sys
from pathlib import Path
from random import Random
from typing import Final

PAGE_BYTES: Final = 4096
FLIPS_MAX: Final = 32
FILES: Final = ("data.mdb", "data.mdb", "journal-0", "journal-1")  # The database is hit as often as the journal.


def wipe(data_dir: Path, random: Random) -> str:
    for path in data_dir.iterdir():
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
    return "all files"


def flip(data_dir: Path, random: Random) -> str:
    path = _choose_file(data_dir, random)
    pages = _written_pages(path)
    chosen = random.sample(pages, min(len(pages), random.randint(1, FLIPS_MAX)))
    with path.open("r+b") as file:
        for start, length in chosen:
            place = file.seek(start + random.randrange(length))
            spoilt = file.read(1)[0] ^ 1 << random.randrange(8)
            file.seek(place)
            file.write(bytes([spoilt]))
    return f"{len(chosen)} bits of {path.name}"


def truncate(data_dir: Path, random: Random) -> str:
    path = _choose_file(data_dir, random)
    start, length = random.choice(_written_pages(path) or [(0, 1)])
    with path.open("r+b") as file:
        size = file.truncate(start + random.randrange(length))
    return f"{path.name} to {size} bytes"


def _choose_file(data_dir: Path, random: Random) -> Path:
    """Each worker has a store."""
    name = random.choice(FILES)
    return random.choice(sorted(data_dir.glob(f"**/store/{name}")))


def _written_pages(path: Path) -> list[tuple[int, int]]:
    """The start and length of each page that is not all zeros, as most of a new journal is."""
    with path.open("rb") as file:
        pages = enumerate(iter(lambda: file.read(PAGE_BYTES), b""))
        return [(number * PAGE_BYTES, len(page)) for number, page in pages if page.strip(b"\0")]


DAMAGES: Final = {"wipe": wipe, "flip": flip, "truncate": truncate}

if __name__ == "__main__":
    print(DAMAGES[sys.argv[1]](Path(sys.argv[2]), Random(int(sys.argv[3]))))
