"""Sets up logging: structlog, with the standard library's loggers routed through it."""

import logging
import sys
import traceback
from logging.handlers import RotatingFileHandler
from pathlib import Path

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from freewheel.errors import StoreError, Unavailable
from freewheel.keys import UnreadableData
from freewheel.terminal.text import inert

# At their own INFO or DEBUG these print URLs, headers or whole requests.
_TALKATIVE = (
    "anthropic",
    "openai",
    "google_genai",
    "httpx",
    "httpx2",
    "httpcore",
    "httpcore2",
    "mcp",
    "watchfiles",
)
_HANDLER = "freewheel"
_OUR_WORDS = (StoreError, Unavailable, UnreadableData)


def configure(
    level: str = "info", format: str = "console", file: Path | None = None, *, messages: bool = False
) -> None:
    """Log to stderr, or to `file`, as `"console"` or `"json"` lines. A second call replaces the first.

    Exceptions' messages are left out, unless the level is debug or `messages` is set.
    """
    threshold = logging.getLevelNamesMapping()[level.upper()]
    shared: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.stdlib.add_log_level,
        structlog.stdlib.add_logger_name,
        structlog.processors.TimeStamper(fmt="iso"),
        *([] if messages or threshold == logging.DEBUG else [hide_messages]),
        # Tracebacks as plain text: the richer formatters print local variables.
        structlog.processors.format_exc_info,
    ]
    structlog.configure(
        processors=[*shared, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        wrapper_class=structlog.make_filtering_bound_logger(threshold),
        logger_factory=structlog.stdlib.LoggerFactory(),
    )
    render: list[Processor] = [structlog.processors.JSONRenderer()]
    if format == "console":
        console = structlog.dev.ConsoleRenderer(
            colors=file is None and sys.stderr.isatty(), exception_formatter=structlog.dev.plain_traceback
        )
        render = [_make_inert, console]

    handler = _open(file) if file else logging.StreamHandler()
    handler.name = _HANDLER
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=shared,
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *render],
        )
    )
    root = logging.getLogger()
    for earlier in [each for each in root.handlers if each.name == _HANDLER]:
        root.removeHandler(earlier)
        earlier.close()
    root.addHandler(handler)
    root.setLevel(threshold)
    for name in _TALKATIVE:
        logging.getLogger(name).setLevel(max(threshold, logging.WARNING))


def hide_messages(_logger: WrappedLogger, _method: str, event: EventDict) -> EventDict:
    """A structlog processor that keeps an exception's type and frames. Its message may quote a customer."""
    if given := event.pop("exc_info", None):
        error = given[1] if isinstance(given, tuple) else sys.exception() if given is True else given
        event["exception"] = "\n".join(_outline(error, set()))
    # Temporal's core writes a failed task's whole failure into its message.
    if (core := getattr(event.get("_record"), "temporal_log", None)) and "failure" in core.fields:
        event.update(event=core.message, run=core.fields.get("run_id"))
    return event


def _outline(error: BaseException | None, seen: set[int]) -> list[str]:
    if error is None or id(error) in seen:
        return []
    seen.add(id(error))
    earlier = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    message = error if isinstance(error, _OUR_WORDS) else "(FREEWHEEL_LOG_LEVEL=debug shows the message)"
    return [
        *(line for other in (earlier, *members) for line in _outline(other, seen)),
        "Traceback (most recent call last):",
        *(frame.rstrip() for frame in traceback.format_tb(error.__traceback__)),
        f"{type(error).__qualname__}: {message}",
    ]


def _open(file: Path) -> logging.Handler:
    file.parent.mkdir(parents=True, exist_ok=True)
    return RotatingFileHandler(file, maxBytes=20_000_000, backupCount=1, encoding="utf-8", errors="replace")


def _make_inert(_logger: WrappedLogger, _method: str, event: EventDict) -> EventDict:
    """No value may move the cursor, or start a line that passes for another record."""
    frames = event.pop("exception", None)
    safe = {
        _escape(key): value if isinstance(value, int | float | None) else _escape(value)
        for key, value in event.items()
    }
    if frames:
        safe["exception"] = "\n".join(f"    {_escape(line)}" for line in str(frames).split("\n"))
    return safe


def _escape(value: object) -> str:
    return inert(str(value)).replace("\n", r"\n").replace("\t", r"\t")
