"""Lets whoever owns a node's data directory administer its cluster, by leaving a request there for the node."""

import asyncio
import logging
import os
import secrets
from pathlib import Path
from typing import Final

from google.protobuf.message import DecodeError

from leveret.broker.catalog import changes
from leveret.broker.catalog.passwords import SALT_BYTES, hash_password
from leveret.broker.catalog.refusals import check_name
from leveret.broker.message.errors import BrokerError
from leveret.broker.replica.catalog_replica import CatalogReplica
from leveret.broker.schema.catalog_pb2 import User
from leveret.broker.schema.history_pb2 import Actor
from leveret.raft.storage.directory import FORMAT_FILE
from leveret.raft.storage.files import write_atomically

logger = logging.getLogger(__name__)

REQUEST_FILE: Final = "reset-admin"
CHECK_SECONDS: Final = 1.0


def leave_request(directory: Path, name: str, password: str) -> Path:
    """Raises BrokerError or OSError. The file goes once the cluster has taken the request."""
    check_name("user", name)
    owner, request = (directory / FORMAT_FILE).stat(), directory / REQUEST_FILE
    change = changes.put_user(name, password_hash=hash_password(password, secrets.token_bytes(SALT_BYTES)))
    write_atomically(request, change.put_user.SerializeToString())
    if os.geteuid() == 0:
        os.chown(request, owner.st_uid, owner.st_gid)
    return request


async def serve_requests(directory: Path, catalog: CatalogReplica) -> None:
    request, complaint = directory / REQUEST_FILE, ""
    while True:
        try:
            await _grant(User.FromString(request.read_bytes()), catalog)
            request.unlink()
        except FileNotFoundError:
            complaint = ""
        except (OSError, DecodeError, BrokerError) as error:
            if str(error) != complaint:
                logger.error("Cannot yet carry out the request in %s: %s", request, error)
            complaint = str(error)
        await asyncio.sleep(CHECK_SECONDS)


async def _grant(wanted: User, catalog: CatalogReplica) -> None:
    user = catalog.machine.users.get(wanted.name)
    tags = dict.fromkeys([*(user.tags if user else ()), "administrator"])
    change = changes.put_user(wanted.name, password_hash=wanted.password_hash, tags=tags)
    await catalog.change(changes.by(Actor(protocol="leveret reset-admin"), change))
    logger.warning("Made %a an administrator with a new password, as `leveret reset-admin` asked", wanted.name)
