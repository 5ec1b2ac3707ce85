"""The cluster secret, kept in a file."""

import os
import secrets
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Final

from leveret.raft.storage.files import flush

SECRET_BYTES: Final = 24


def load_secret(path: Path) -> str:
    """Makes the file if there is none. Nodes that share it all get the same secret, even if they start at once."""
    try:
        if not path.exists():
            _create(path)
        return path.read_text(errors="replace").strip()
    except OSError as error:
        advice = "create its directory" if isinstance(error, FileNotFoundError) else f"let user {os.geteuid()} read it"
        raise ValueError(
            f"cannot use the secret file {path} ({error.strerror}): {advice}, or correct --cluster-secret-file"
        ) from None


def read_secret(path: Path) -> str:
    """The previous secret, which is never made."""
    if not os.path.exists(path):
        raise ValueError(f"there is no file {path}: correct --previous-cluster-secret-file, or leave it out")
    return load_secret(path)


def _create(path: Path) -> None:
    with NamedTemporaryFile("w", dir=path.parent) as builder:  # Only its owner may read it.
        builder.write(secrets.token_hex(SECRET_BYTES) + "\n")
        builder.flush()
        flush(builder.fileno())
        with suppress(FileExistsError):  # A link appears whole, and never replaces another node's.
            os.link(builder.name, path)
