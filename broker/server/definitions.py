"""The file that `--definitions` names."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from leveret.broker.management.context import Context
from leveret.broker.management.importing import Definitions
from leveret.broker.message.errors import BrokerError

logger = logging.getLogger(__name__)


class DefinitionsError(Exception):
    """The message is one line."""


class DefinitionsFile:
    """Is read at once, so that a malformed one stops the node before it waits for its peers."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._explained():
            self._definitions: Definitions | None = Definitions(path.read_bytes())

    async def apply(self, context: Context) -> None:
        definitions, self._definitions = self._definitions, None
        assert definitions is not None, "imported twice"
        with self._explained():
            await definitions.apply(context)
        logger.info("Imported the definitions in %s", self._path)
        for note in definitions.not_applied:
            logger.warning("Not applied: %r", note)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise DefinitionsError(f"cannot read the definitions in {self._path}: {error.strerror}") from None
        except BrokerError as error:
            raise DefinitionsError(f"nothing in {self._path} was imported: {error.detail}") from None
