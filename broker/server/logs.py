"""Where a node's log goes, and in what form."""

import logging

from pythonjsonlogger.json import JsonFormatter

from leveret.broker.server.settings import Settings


def configure_logging(settings: Settings, worker: int = 0) -> None:
    """The lines of a further worker name it."""
    handler = logging.StreamHandler()
    if settings.log_format == "json":
        names = {"levelname": "level", "name": "logger", "exc_info": "exception"}
        own: dict[str, object] = {"node": settings.name, **({"worker": worker} if worker else {})}
        handler.setFormatter(
            JsonFormatter(
                "%(levelname)s %(name)s %(message)s", rename_fields=names, static_fields=own, timestamp="time"
            )
        )
    else:
        label = f"[worker {worker}] " if worker else ""
        handler.setFormatter(logging.Formatter(f"%(asctime)s %(levelname)-7s {label}%(message)s", "%F %T"))
    # The libraries' debugging lines are not written with secrets in mind.
    level = logging.getLevelNamesMapping()[settings.log_level.upper()]
    logging.basicConfig(level=max(level, logging.INFO), handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("leveret").setLevel(level)
