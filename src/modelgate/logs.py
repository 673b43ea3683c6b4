"""One JSON object a line on standard error. Logs never hold content or secrets."""

import logging
import sys
import traceback
from typing import Any

import msgspec
import structlog
from structlog.typing import EventDict


def configure_logs(level: int = logging.INFO) -> None:
    processors: list[Any] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", utc=True),
        _describe_exception,
    ]
    structlog.configure(
        processors=[*processors, _render],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    # Libraries log through the standard module.
    handler = logging.StreamHandler(sys.stderr)
    last_steps: list[Any] = [structlog.stdlib.ProcessorFormatter.remove_processors_meta, _render]
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(foreign_pre_chain=processors, processors=last_steps))
    logging.basicConfig(handlers=[handler], level=max(level, logging.WARNING), force=True)


def _describe_exception(_: Any, __: str, event: EventDict) -> EventDict:
    """An exception's type and frames. Its message is left out, as it can quote the data that caused it."""
    info = event.pop("exc_info", None)
    error = info[1] if isinstance(info, tuple) else sys.exception()
    if info and error:
        event["exception"] = type(error).__qualname__
        event["frames"] = [f"{at.filename}:{at.lineno} {at.name}" for at in traceback.extract_tb(error.__traceback__)]
    return event


def _render(_: Any, __: str, event: EventDict) -> str:
    return msgspec.json.encode(event, enc_hook=str).decode()
