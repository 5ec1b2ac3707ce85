"""Where RabbitMQ's images keep their data."""

import os
from collections.abc import Iterator, Mapping
from glob import glob
from pathlib import Path
from typing import Final

OWN_FOLDER: Final = "leveret"  # The one thing that a node adds to such a volume.
_PLACES: Final = ("/var/lib/rabbitmq/mnesia", "/bitnami/rabbitmq/mnesia")


def node_folders(environment: Mapping[str, str]) -> list[Path]:
    """Each that is there, and then where one would be made."""
    bases = [environment["RABBITMQ_MNESIA_BASE"]] if environment.get("RABBITMQ_MNESIA_BASE") else _PLACES
    named = [environment["RABBITMQ_MNESIA_DIR"]] if environment.get("RABBITMQ_MNESIA_DIR") else []
    found = [Path(base, name) for base in bases for name in sorted(glob("*@*/", root_dir=base))]
    return [*map(Path, named), *found, *(Path(base, "rabbit@") for base in bases)]


def remarks_on_data(environment: Mapping[str, str]) -> Iterator[str]:
    for folder in dict.fromkeys(node_folders(environment)):
        try:
            if folder.name.endswith("-plugins-expand") or not set(os.listdir(folder)) - {OWN_FOLDER, "lost+found"}:
                continue
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:  # Such a folder is not there for nothing.
            folder = folder.parent
        yield (
            f"RabbitMQ's data in {folder} is left as it is, and ITS MESSAGES, QUEUES AND USERS ARE NOT SERVED HERE. "
            "To bring them over, run RabbitMQ on that data, and `leveret migrate --from` its HTTP address"
        )
