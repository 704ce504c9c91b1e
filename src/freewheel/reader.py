"""Reads a session's log: the current run's part by query, and all before it from the store."""

from collections.abc import AsyncIterator, Awaitable, Callable

from pydantic import ValidationError
from pydantic_core import to_json

from freewheel.errors import FreewheelError
from freewheel.log import wire
from freewheel.log.book import Committed, Page
from freewheel.log.events import Event

Query = Callable[[str, object], Awaitable[bytes]]
Archived = Callable[[int, int], AsyncIterator[list[Event]]]

BEYOND = 2**62
"""A page after this holds nothing but the head."""


async def read_page(
    query: Query, after: int, until: int | None = None, committed: Committed | None = None
) -> Page:
    span = {"after": after, "until": until, "committed": committed}
    try:
        return Page.model_validate_json(await query("events", wire.pack(to_json(span))))
    except ValidationError as error:
        raise FreewheelError(
            "A newer Freewheel wrote to this session. Upgrade this process to read it."
        ) from error


async def read_log(
    query: Query, archived: Archived, after: int, until: int | None
) -> AsyncIterator[list[Event]]:
    """Pages of the events with `after < seq <= until`. With no `until`, up to the last one at the time of asking."""
    while until is None or after < until:
        page = await read_page(query, after, until)
        until = page.head if until is None else min(until, page.head)
        if page.events:
            yield page.events
            after = page.events[-1].seq
        elif after < (last := min(until, page.first - 1)):
            async for events in archived(after, last):
                yield events
            after = last
