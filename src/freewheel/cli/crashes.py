"""What tools raised under `freewheel dev`. A session's log has only the type, which is all that the model may know."""

from collections.abc import Iterator
from contextlib import contextmanager

import structlog
from structlog.typing import EventDict, WrappedLogger

from freewheel.authoring.attempt import TOOL_FAILED
from freewheel.authoring.package import Package


@contextmanager
def noting_crashes(package: Package) -> Iterator[dict[tuple[str, str], str]]:
    """Gives a dict that fills with each one's file, line and message, by session and call."""
    crashes: dict[tuple[str, str], str] = {}

    def note(_logger: WrappedLogger, _method: str, event: EventDict) -> EventDict:
        if event.get("event") == TOOL_FAILED and isinstance(error := event.get("exc_info"), BaseException):
            crashes[event["session"], event["call"]] = package.explain(error)
        return event

    processors = structlog.get_config()["processors"]
    structlog.configure(processors=[note, *processors])
    try:
        yield crashes
    finally:
        structlog.configure(processors=processors)
