"""The file, or the directory of files, that `--definitions` names."""

import asyncio
import logging
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from leveret.broker.auth.logins import LOOPBACK_USER
from leveret.broker.catalog import changes
from leveret.broker.catalog.keys import DEFAULT_VHOST
from leveret.broker.catalog.passwords import SALT_BYTES, SCRYPT, check_hash, hash_password, verify_password
from leveret.broker.management.context import Context
from leveret.broker.management.definitions.document import DOCUMENT_BYTES_MAX, Document
from leveret.broker.management.definitions.importing import Import
from leveret.broker.management.records import PermissionRecord, UserRecord
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.schema.catalog_pb2 import Change
from leveret.broker.server.settings import Settings

logger = logging.getLogger(__name__)


class DefinitionsError(Exception):
    """The message is one line."""


class InitialDefinitions:
    """The first user of a new cluster, and what is imported at every start.

    The files are read at once, so that a malformed one stops the node before it waits for its peers.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings, self._path = settings, settings.definitions
        self._documents: list[Document] = []
        self._first_user: Change | None = None  # An administrator that the files bring, in place of `guest`.
        with self._explained():
            self._documents = _read(self._path) if self._path else []
            users = [user for document in self._documents for user in document.read("users", UserRecord)]
            self._names_guest = any(user.name == LOOPBACK_USER for user in users)
            if (settings.default_user, settings.default_password) == (LOOPBACK_USER, LOOPBACK_USER):
                self._first_user = next((_seed(user) for user in users if user.is_administrator), None)

    def first_user(self) -> Change:
        return self._first_user or changes.seed(self._settings.default_user, _hashed(self._settings.default_password))

    async def apply(self, context: Context, is_new_cluster: bool) -> None:
        """Outlasts the loss of a majority."""
        name = self._settings.default_user
        if not is_new_cluster and name != LOOPBACK_USER and name not in context.catalog.users:
            logger.warning("There is no user %a: default-user is for a new cluster. See `leveret reset-admin`", name)
        while True:
            try:
                await self._add_default_vhost(context)
                if self._documents:
                    await self._import(context, is_new_cluster)
                self._documents = []
                return
            except BrokerError as error:
                subject = self._path or "the default vhost"
                if error.kind is not ErrorKind.UNAVAILABLE:
                    raise DefinitionsError(f"{subject}: {error.detail}") from None
                logger.warning("Importing %s again, as %s", subject, error.detail)

    async def _add_default_vhost(self, context: Context) -> None:
        """Not at the first start alone, which may have been cut short."""
        name, user = self._settings.default_vhost, self._settings.default_user
        if name in context.catalog.vhosts:
            return
        if context.catalog.vhosts.keys() == {DEFAULT_VHOST}:
            grants = [changes.put_permission(name, user, ".*", ".*", ".*")] if user in context.catalog.users else []
            await context.node.catalog_replica.change(changes.import_all([changes.put_vhost(name), *grants]))
        elif name != DEFAULT_VHOST:
            logger.warning("There is no vhost %a: default-vhost is for a new cluster", name)

    async def _import(self, context: Context, is_new_cluster: bool) -> None:
        work = Import(context, self._documents)
        with self._explained():
            report = await work.rehearse()
        await work.apply()
        if is_new_cluster and self._first_user:
            await self._undo_defaults(context, self._first_user.seed.name)
        logger.info("Imported the definitions in %s", self._path)
        for what, names in (("Added the users", report.users_added), ("Changed the tags of", report.tags_changed)):
            if names:
                logger.info("%s %a", what, names)
        if report.passwords_replaced:
            logger.warning("Replaced the passwords of %a with those in the definitions", report.passwords_replaced)
        for remark in report.not_applied:
            logger.warning("Not applied: %r", remark)

    async def _undo_defaults(self, context: Context, first_user: str) -> None:
        """The first user has been given the default vhost. And a founder without the files may have made `guest`."""
        change, guest = context.node.catalog_replica.change, context.catalog.users.get(LOOPBACK_USER)
        granted = (each for document in self._documents for each in document.read("permissions", PermissionRecord))
        if not any((each.vhost, each.user) == (DEFAULT_VHOST, first_user) for each in granted):
            await change(changes.delete_permission(DEFAULT_VHOST, first_user))
        if guest is None or self._names_guest:
            return
        if await asyncio.to_thread(verify_password, LOOPBACK_USER, guest.password_hash, guest.algorithm):
            await change(changes.delete_user(LOOPBACK_USER))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise DefinitionsError(f"cannot read the definitions in {error.filename}: {error.strerror}") from None
        except BrokerError as error:
            raise DefinitionsError(f"nothing in {self._path} was imported: {error.detail}") from None


def _read(path: Path) -> list[Document]:
    if not path.is_dir():
        return [Document(_contents(path))]
    documents = []
    for file in sorted(path.iterdir()):
        if file.name.startswith("."):  # Kubernetes keeps a second copy of a mounted file in such a folder.
            continue
        if file.suffix.lower() == ".json":
            documents.append(Document(_contents(file), label=f"{file.name}: "))
        else:
            logger.warning("Not importing %r, whose name does not end in .json", str(file))
    if not documents:
        logger.warning("There are no definitions in %s", path)
    return documents


def _contents(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(DOCUMENT_BYTES_MAX + 1)


def _hashed(password: str) -> str:
    return hash_password(password, secrets.token_bytes(SALT_BYTES))


def _seed(user: UserRecord) -> Change:
    if user.password:
        return changes.seed(user.name, _hashed(user.password), SCRYPT)
    record = user.change().put_user
    check_hash(record.password_hash, record.algorithm)
    return changes.seed(record.name, record.password_hash, record.algorithm)
