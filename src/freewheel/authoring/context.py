"""What an author's code can see of the call that it is serving."""

import asyncio
import threading
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, cast

from freewheel.log.values import Caller

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger

TICK = 0.05
"""Seconds between looks at a `threading.Event`, which has no way to wake an event loop."""


class ToolError(Exception):
    """Fails a call with a message that the model may read. Of any other exception it learns only the type.

    With `retryable=True` the call is tried again, up to the tool's `retries`.
    """

    retryable = False

    def __init__(self, message: str, *, retryable: bool = False) -> None:
        super().__init__(message)
        self.retryable = retryable


@dataclass(frozen=True, kw_only=True)
class ToolContext:
    """Give a parameter this type to have it filled in. The model never sees that parameter."""

    session_id: str
    turn_id: int
    run_id: str
    call_id: str
    agent_name: str
    attempt: int
    """Counted from 1."""
    owner: Caller | None
    """Whose session it is."""
    caller: Caller | None
    """Whose message began the turn."""
    idempotency_key: str
    """The same on every attempt at this call, and different for every other call."""
    stop: threading.Event = field(default_factory=threading.Event, repr=False)
    """What `cancelled` reads. A sync tool can sleep on it: `ctx.stop.wait(5)`."""

    @property
    def cancelled(self) -> bool:
        """Whether the turn was cancelled or the call has timed out."""
        return self.stop.is_set()

    async def wait_cancelled(self) -> None:
        """Return once `cancelled` is true."""
        while not self.cancelled:
            await asyncio.sleep(TICK)

    @cached_property
    def log(self) -> "FilteringBoundLogger":
        """A structlog logger with the call's ids bound."""
        import structlog

        bound = structlog.get_logger("freewheel.agent").bind(
            agent=self.agent_name,
            session=self.session_id,
            turn=self.turn_id,
            call=self.call_id,
            attempt=self.attempt,
        )
        return cast("FilteringBoundLogger", bound)
