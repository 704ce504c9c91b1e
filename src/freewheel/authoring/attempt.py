"""One attempt at a call: validate, gate, run, and turn whatever happens into an outcome."""

import asyncio
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from freewheel.authoring import scope
from freewheel.authoring.context import ToolContext, ToolError
from freewheel.authoring.inputs import InvalidArguments
from freewheel.authoring.state import Drafts, StateError
from freewheel.authoring.tools import Tool
from freewheel.authoring.values import MIB, Unfit, loggable, plain
from freewheel.log.outcomes import Directive, Held, Lost, Outcome, Raised, Returned
from freewheel.log.values import Caller, SlotValue, Stored

MAX_OUTPUT_BYTES = 64 * MIB
TOOL_FAILED = "tool failed"


@dataclass
class Invocation:
    agent: str
    """`""` for the root, `"researcher/reader"` for a subagent."""
    name: str
    input: Any
    state: dict[str, SlotValue]
    """With blobs resolved. It is never changed."""
    session_id: str
    turn_id: int
    run_id: str
    call_id: str
    attempt: int
    owner: Caller | None
    caller: Caller | None
    idempotency_key: str
    approved: str | None = None
    """The summary that a person approved. If today's differs, the call is gated again."""
    fork: bool = False
    """Every tool that changes the world is gated."""
    hold: bool = False
    """Validate and gate only."""
    cancelled: threading.Event = field(default_factory=threading.Event)


class Attempt:
    """Its methods run the author's code, so they belong on a tool thread or the tool loop."""

    def __init__(self, tool: Tool[..., Any], call: Invocation, agent_name: str, shared: scope.Scope) -> None:
        self.tool, self.call = tool, call
        self.began = False
        """Set before the last look at `cancelled`: whoever cancels and then finds it false can be sure."""
        self.gated = tool.approval is not None or (call.fork and tool.plan.changes_world)
        self._shared = shared
        self._values: dict[str, Any] = {}
        self.ctx = ToolContext(
            session_id=call.session_id,
            turn_id=call.turn_id,
            run_id=call.run_id,
            call_id=call.call_id,
            agent_name=agent_name,
            attempt=call.attempt,
            owner=call.owner,
            caller=call.caller,
            idempotency_key=call.idempotency_key,
            stop=call.cancelled,
        )

    def check(self) -> Outcome | None:
        """None if the body may run."""
        call = self.call
        drafts = self._enter(writable=False)
        try:
            if not isinstance(call.input, dict):
                raise InvalidArguments("They must be a JSON object.")
            self._values = self.tool.inputs.validate(call.input)
            request = self._request() if self.gated else None
            drafts.writes()
        except BaseException as error:
            return self._failure(error, "The tool didn't run: checking the call raised {}.")
        return request or (Held() if call.hold else None)

    def run(self) -> Outcome:
        if refusal := self._begin():
            return refusal
        drafts = self._enter(writable=self.tool.plan.effect != "read")
        try:
            result = scope.settle(self.tool.inputs.call(self.tool.fn, self._values, self.ctx))
        except BaseException as error:
            return self._failure(error, "The tool raised {}.")
        return self._returned(result, drafts)

    async def run_async(self, check: Callable[[], Outcome | None] | None = None) -> Outcome:
        if refusal := (check and check()) or self._begin():
            return refusal
        drafts = self._enter(writable=self.tool.plan.effect != "read")
        try:
            result = await self.tool.inputs.call(self.tool.fn, self._values, self.ctx)
        except BaseException as error:
            return self._failure(error, "The tool raised {}.")
        return self._returned(result, drafts)

    def _enter(self, *, writable: bool) -> Drafts:
        drafts = Drafts(self.call.state, writable=writable)
        scope.current.set(replace(self._shared, drafts=drafts))
        return drafts

    def _request(self) -> Outcome | None:
        call, gate = self.call, self.tool.gate
        needed = (call.fork and self.tool.plan.changes_world) or gate.applies(self._values, self.ctx)
        if not needed and call.approved is None:
            return None
        request = gate.request(call.name, call.input, self._values, self.ctx)
        return None if request.summary == call.approved else request

    def _begin(self) -> Lost | None:
        self.began = True
        return Lost(reason="It was stopped before it began.", began=False) if self.ctx.cancelled else None

    def _returned(self, result: Any, drafts: Drafts) -> Outcome:
        try:
            writes = drafts.writes()
            if isinstance(result, Directive) and not self.tool.plan.changes_world:
                return result
            try:
                data = to_json(result, inf_nan_mode="null")
            except (PydanticSerializationError, UnicodeError) as error:
                raise Unfit("it isn't JSON, or holds text that isn't UTF-8") from error
            return Returned(output=Stored(value=plain(data, MAX_OUTPUT_BYTES)), writes=writes)
        except BaseException as error:
            # The model must not take this for a call that had no effect, and make it again.
            cause = self._report(error, "Saving its result raised {}.")
            return Raised(error=f"The tool ran to its end. {cause}")

    def _failure(self, error: BaseException, template: str) -> Raised | Lost:
        if isinstance(error, Interrupted):
            return Lost(reason=loggable(str(error)))
        if isinstance(error, ToolError):
            return Raised(
                error=loggable(str(error)).strip() or "The tool failed.", retryable=bool(error.retryable)
            )
        if isinstance(error, asyncio.CancelledError) and self.ctx.cancelled:
            return Lost(reason="It was stopped.")
        return Raised(error=self._report(error, template))

    def _report(self, error: BaseException, template: str) -> str:
        """Log all of it, and return what the model may know."""
        self.ctx.log.error(TOOL_FAILED, tool=self.call.name, exc_info=error)
        if isinstance(error, StateError):
            return error.brief
        if isinstance(error, Unfit):
            return f"Its result can't be kept: {error}."
        return template.format(type(error).__name__)


class Interrupted(Exception):
    """A tool that stands for another process lost touch with it, which is a crash and not an error."""
