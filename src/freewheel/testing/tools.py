"""Calling a tool as a plain function, with state and resources, and with no server."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar
from uuid import uuid4

from freewheel.authoring import scope
from freewheel.authoring.context import ToolContext
from freewheel.authoring.resources import Resource
from freewheel.authoring.state import Drafts, Slot
from freewheel.log.values import Caller, SlotValue

T = TypeVar("T")


@dataclass(frozen=True)
class ToolSession:
    ctx: ToolContext
    """Pass it to a tool that takes a `ToolContext`."""
    _first: dict[str, SlotValue]
    _drafts: Drafts

    def state(self, slot: Slot[T]) -> T:
        """The slot as a session would have saved it by now."""
        stored = (self._first | self._drafts.writes()).get(slot.name)
        return slot.initial() if stored is None else slot.parse(stored.value)

    def cancel(self) -> None:
        """Make `ctx.cancelled` true."""
        self.ctx.stop.set()


@contextmanager
def tool_session(
    *,
    state: Mapping[Slot[Any], Any] | None = None,
    resources: Mapping[Resource[Any], Any] | None = None,
    caller: Caller | None = None,
    owner: Caller | None = None,
    session_id: str = "test",
) -> Iterator[ToolSession]:
    """Inside it, slots and the given resources work as they do in a call. `owner` defaults to `caller`."""
    first = {slot.name: slot.store(value) for slot, value in (state or {}).items()}
    drafts = Drafts(first, writable=True)
    ctx = ToolContext(
        session_id=session_id,
        turn_id=1,
        run_id="test",
        call_id="test",
        agent_name="agent",
        attempt=1,
        owner=owner or caller,
        caller=caller or owner,
        idempotency_key=uuid4().hex,
    )
    values = {handle.key: value for handle, value in (resources or {}).items()}
    token = scope.current.set(scope.Scope(values, drafts))
    try:
        yield ToolSession(ctx, first, drafts)
        # A write that a session would refuse fails the test too.
        drafts.writes()
    finally:
        scope.current.reset(token)
