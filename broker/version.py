"""This release."""

from importlib.metadata import version
from typing import Final

VERSION: Final = version("leveret")
