"""The border between an author's typed values and the JSON that a session keeps."""

from collections.abc import Iterator
from datetime import timedelta
from difflib import get_close_matches
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json

from freewheel.errors import AgentError
from freewheel.log.values import MAX_NESTING, too_deep

MIB = 1024 * 1024


class Unfit(ValueError):
    """A value can't go into a session. The message quotes none of it."""


def parse_exactly(adapter: TypeAdapter[Any], data: bytes, *, by_name: bool | None = None) -> Any:
    """Validate JSON, and refuse the fields that pydantic would drop without a word."""
    try:
        return adapter.validate_json(data, extra="forbid", by_name=by_name)
    except ValidationError as error:
        if any(problem["type"] != "extra_forbidden" for problem in error.errors()):
            raise
        # A model with `extra="allow"` keeps such fields, so nothing is lost there.
        value = adapter.validate_json(data, by_name=by_name)
        kept = adapter.dump_python(value, mode="json", by_alias=not by_name, warnings=False)
        if any(_dropped(from_json(data), kept)):
            raise
        return value


def _dropped(given: Any, kept: Any) -> Iterator[bool]:
    if isinstance(given, dict) and isinstance(kept, dict):
        for key, child in given.items():
            yield key not in kept or any(_dropped(child, kept[key]))
    elif isinstance(given, list) and isinstance(kept, list):
        for pair in zip(given, kept, strict=False):
            yield any(_dropped(*pair))


def plain(data: bytes, limit: int) -> Any:
    """JSON text as plain values, provided that a session can keep them."""
    if len(data) > limit:
        raise Unfit(f"it is larger than {limit // MIB} MiB")
    try:
        value = from_json(data, allow_inf_nan=False)
    except ValueError:
        raise Unfit(f"it nests more than {MAX_NESTING} deep, or holds a number that JSON lacks") from None
    if too_deep(value):
        raise Unfit(f"it nests more than {MAX_NESTING} deep")
    return value


def loggable(text: str, limit: int = 8000) -> str:
    """Text that is valid UTF-8 and fits in an event."""
    if len(text) > limit:
        text = f"{text[:limit]}… ({len(text) - limit:,} more characters)"
    return text.encode(errors="replace").decode()


def seconds(duration: float | timedelta, argument: str) -> float:
    """An author's duration, which must be positive and short enough to add to a date."""
    value = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not isinstance(value, int | float) or not 0 < value <= timedelta(days=36_500).total_seconds():
        raise AgentError(f"{argument}={duration!r} must be a timedelta or a number of seconds, above zero.")
    return value


def suggest(given: str, known: list[str], suffix: str = "") -> str:
    """The sentence that follows the report of an unknown name."""
    if close := get_close_matches(given, known, n=1):
        return f"Did you mean {close[0]}{suffix}?"
    return f"Choose from: {', '.join(name + suffix for name in known)}." if known else "There are none."
