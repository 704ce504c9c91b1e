"""What each caller may see. Staff see everything; for anyone else, whatever isn't named here is left out.

Each value is built afresh from the fields that may be shown, so a new field or event starts out hidden.
"""

from typing import Any, overload

from freewheel.authoring.definition import Definition
from freewheel.log import events as e
from freewheel.log.answer import Turn
from freewheel.log.calls import Call
from freewheel.log.values import Caller, Delta, Plan, Request, Usage, same_person
from freewheel.workflows.requests import may_answer

SOME_TOOL = "tool"
"""The name of each tool that isn't public."""
SOME_STAFF = Caller(id="staff", role="staff")
AWAITING_STAFF = "Waiting for a member of staff."
FAULT = "Something went wrong on our side."
_CALL_ERRORS = {"output-error": "It didn't work.", "output-denied": "It wasn't carried out."}


@overload
def visible(item: Delta, caller: Caller, agent: Definition) -> Delta | None: ...
@overload
def visible(item: e.Event, caller: Caller, agent: Definition) -> e.Event | None: ...
def visible(item: e.Event | Delta, caller: Caller, agent: Definition) -> e.Event | Delta | None:
    """The item with its private fields blanked, or None. `Timeline` folds what is left like any log."""
    if caller.is_staff:
        return item
    if isinstance(item, Delta):
        return item if item.kind == "text" or _is_public(item.tool, agent) else None
    own = same_person(item.by, caller)
    fields = _fields(item, own, caller, agent)
    if fields is None:
        return None
    by = Caller(id=caller.id, role=caller.role) if own else item.by and SOME_STAFF
    return type(item)(
        seq=item.seq, at=item.at, turn=item.turn, input_id=item.input_id if own else None, by=by, **fields
    )


def visible_request(request: Request, caller: Caller, agent: Definition) -> Request:
    """One that somebody else must answer says only that staff are awaited."""
    if caller.is_staff:
        return request
    place: dict[str, Any] = {"id": request.id, "call_id": request.call_id, "deadline": request.deadline}
    if not may_answer(request, caller):
        return Request(kind="approval", tool=SOME_TOOL, summary=AWAITING_STAFF, who="staff", **place)
    return Request(
        kind=request.kind,
        tool=_name(request.tool, agent),
        summary=request.summary,
        choices=request.choices,
        requester=request.requester,
        **place,
    )


def visible_turn(turn: Turn, caller: Caller, agent: Definition) -> Turn:
    if caller.is_staff:
        return turn
    return Turn(
        status=turn.status,
        number=turn.number,
        text=turn.text,
        error=turn.error and FAULT,
        calls=[_call(call, caller, agent) for call in turn.calls],
        requests=[visible_request(request, caller, agent) for request in turn.requests],
    )


def may_see_slot(name: str, caller: Caller, agent: Definition) -> bool:
    return caller.is_staff or (name in agent.slots and agent.slots[name].public)


def _fields(event: e.Event, own: bool, caller: Caller, agent: Definition) -> dict[str, Any] | None:
    def kept(*names: str, **blanked: Any) -> dict[str, Any]:
        return {**{name: getattr(event, name) for name in names}, **blanked}

    match event:
        case e.SessionStarted() | e.SessionReopened() | e.RetryRequested() | e.TurnStarted():
            return {}
        case e.StepStarted() | e.TakeoverStarted() | e.TakeoverEnded():
            return {}
        case e.SessionEnded():
            return kept("reason") if own else {}
        case e.MessageReceived():
            return kept("text", "attachments", "queue", "held")
        case e.StaffReplied():
            return kept("text")
        case e.InputRejected() if own:
            return kept("action", "code", "reason")
        case e.TurnEnded():
            requests = [visible_request(request, caller, agent) for request in event.requests]
            return kept("status", "text", error=event.error and FAULT, requests=requests)
        case e.StepCompleted():
            blocks = [{"type": "text", "text": event.text}] if event.text else []
            return kept("step", blocks=blocks, stop="", usage=Usage(), model="", request="")
        case e.StepFailed():
            return kept("step", "retry_at", fault="transient", error=FAULT)
        case e.StepInterrupted():
            return kept("step", "text")
        case e.CallRequested() if _is_public(event.name, agent):
            plan = Plan(kind=event.plan.kind, public=True)
            return kept("call_id", "name", "input", tool_use_id="", plan=plan)
        case e.CallRequested():
            return kept("call_id", name=SOME_TOOL, tool_use_id="", plan=Plan())
        case e.CallStarted():
            return kept("call_id", attempt=1)
        case e.CallMerged():
            return kept("call_id", "into", "request_id")
        case e.CallFinished():
            shown = kept("name", "output") if _is_public(event.name, agent) else {"name": SOME_TOOL}
            return kept("call_id", "status", "unknown", error=_CALL_ERRORS.get(event.status), **shown)
        case e.RequestOpened():
            return {"request": visible_request(event.request, caller, agent)}
        case e.RequestClosed():
            shown = kept("tool", "input") if _is_public(event.tool, agent) else {"tool": SOME_TOOL}
            return kept("request_id", "call_id", "decision", text=event.text if own else "", **shown)
    return None


def _call(call: Call, caller: Caller, agent: Definition) -> Call:
    shown = Call(
        id=call.id,
        name=SOME_TOOL,
        status=call.status,
        error=_CALL_ERRORS.get(call.status),
        unknown=call.unknown,
        request=call.request and visible_request(call.request, caller, agent),
        seq=call.seq,
        started_at=call.started_at,
        finished_at=call.finished_at,
    )
    if _is_public(call.name, agent):
        shown.name, shown.input, shown.output = call.name, call.input, call.output
        shown.kind, shown.public = call.kind, True
    return shown


def _name(tool: str, agent: Definition) -> str:
    return tool if _is_public(tool, agent) else SOME_TOOL


def _is_public(tool: str | None, agent: Definition) -> bool:
    # The deployed code decides, so taking `public` off a tool also hides its earlier calls.
    return tool is not None and tool in agent.tools and agent.tools[tool].plan.public
