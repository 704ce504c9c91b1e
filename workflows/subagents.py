"""The rules between a session and its subagents.

A subagent is a session of its own, which outlives its parent's runs. The two speak only by signal: the child reports
at the end of each turn, and the parent sends down the decision on a request that it has shown for the child.
"""

from datetime import timedelta

from freewheel.log import events as e
from freewheel.log import inputs
from freewheel.log.jobs import Start
from freewheel.log.open import OpenCall
from freewheel.log.outcomes import Delegate
from freewheel.log.values import Parent, Stored
from freewheel.workflows import requests
from freewheel.workflows.finish import fail, finish
from freewheel.workflows.ledger import Ledger, Signal, StartChild

SILENCE = timedelta(hours=2)
"""How long a parent waits for a report, in case the child has been terminated."""


def start(ledger: Ledger, call: OpenCall, wish: Delegate) -> None:
    standing, limits = ledger.standing, ledger.standing.profile.limits
    assert standing.turn
    if not wish.task.strip() or len(wish.task.encode()) > inputs.MAX_TEXT_BYTES:
        return fail(ledger, call, f"The task must have between 1 and {inputs.MAX_TEXT_BYTES:,} bytes.")
    today = standing.spent_on(ledger.now.date())
    left = min(limits.max_turn_tokens - standing.turn.usage.spent, limits.max_daily_tokens - today)
    if standing.parent:
        left = min(left, standing.parent.tokens - standing.tokens)
    siblings = sum(
        other.plan.kind == call.plan.kind and other.status != "waiting" for other in standing.calls.values()
    )
    parent = Parent(
        session_id=ledger.session_id,
        call_id=call.id,
        agent=f"{standing.agent}/{wish.agent}".removeprefix("/"),
        tokens=left // siblings,
        fork=standing.is_fork,
    )
    # Within the 255 bytes of a session's id, however deep the subagent is.
    child = f"~{wish.agent[:40]}-{call.key(ledger.session_id)[:12]}"
    child = ledger.session_id.encode()[:200].decode(errors="ignore") + child
    task = inputs.Message(text=wish.task, id="task", caller=call.caller)
    ledger.record(e.CallDelegated(call_id=call.id, child=child))
    ledger.start(
        f"{call.id}:start", StartChild(child, Start(owner=standing.owner, parent=parent, message=task))
    )


def resume(ledger: Ledger, call: OpenCall) -> None:
    assert call.child and call.child_request and call.decided
    closed = call.decided
    decision = inputs.ParentDecision(
        id=closed.request_id,
        request_id=call.child_request,
        decision=closed.decision,
        text=closed.text,
        caller=closed.by,
    )
    ledger.record(e.CallDelegated(call_id=call.id, child=call.child))
    ledger.start(f"{call.id}:{closed.request_id}", Signal(call.child, decision))


def stop(ledger: Ledger, call: OpenCall) -> None:
    assert call.child
    ledger.start(f"{call.id}:stop", Signal(call.child, inputs.End(reason="Its parent no longer needs it.")))


def time_out(ledger: Ledger, call: OpenCall) -> bool:
    assert call.due
    if not ledger.is_due(call.due + SILENCE):
        return False
    stop(ledger, call)
    fail(ledger, call, "The subagent didn't report back in time.")
    return True


def unreachable(ledger: Ledger, key: str) -> None:
    call = ledger.standing.calls.get(key.partition(":")[0])
    if call and call.status == "delegated":
        fail(ledger, call, "The subagent's session couldn't be reached.")


def report(ledger: Ledger, ended: e.TurnEnded) -> None:
    """The child's side: tell the parent how the turn went, and end unless a person is awaited."""
    standing = ledger.standing
    if not standing.parent:
        return
    request = ended.requests[0] if ended.requests and ended.status in ("completed", "waiting") else None
    message = inputs.ChildReport(
        id=f"{inputs.GENERATED}{standing.parent.call_id}-{ended.seq}",
        call_id=standing.parent.call_id,
        status=ended.status,
        text=ended.text,
        error=ended.error,
        usage=ended.usage,
        request=request,
    )
    ledger.start(f"report:{ended.seq}", Signal(standing.parent.session_id, message))
    ledger.finished = request is None


def hear(ledger: Ledger, message: inputs.ChildReport) -> None:
    """The parent's side."""
    ledger.record(e.ChildReported(call_id=message.call_id, usage=message.usage, input_id=message.id))
    call = ledger.standing.calls.get(message.call_id)
    if call is None or call.status != "delegated":
        return
    if message.request:
        request = message.request.model_copy(update={"id": requests.next_id(ledger), "call_id": call.id})
        ledger.record(e.RequestOpened(request=request, child_request=message.request.id, late=call.answered))
    elif message.status == "completed":
        finish(ledger, call, Stored(value=message.text))
    else:
        fail(ledger, call, f"The subagent didn't finish. {message.error or 'It was cancelled.'}")
