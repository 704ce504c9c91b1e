"""The rules of waiting for a person.

The API wants each call answered at once, so a call that needs a person is answered with "pending", for good. The
conversation goes on, and the real outcome reaches the model later as a session event.
"""

from typing import Any

from pydantic_core import to_json

from freewheel.log import events as e
from freewheel.log.open import OpenCall
from freewheel.log.outcomes import SUMMARY_CHARACTERS, Ask, Gated
from freewheel.log.values import Caller, Request, Stored
from freewheel.workflows.finish import fail, finish
from freewheel.workflows.ledger import Ledger

MAX_OPEN = 50
MAX_WAITING_BYTES = 384 * 1024
"""The inputs of waiting calls cross each roll-over."""
QUESTION_SECONDS = 7 * 24 * 3600


def open_for(ledger: Ledger, call: OpenCall, need: Gated | Ask) -> None:
    standing = ledger.standing
    summary = need.summary if isinstance(need, Gated) else need.question[:SUMMARY_CHARACTERS]
    waiting = [(request, standing.calls[request.call_id]) for request in standing.requests.values()]
    for request, twin in waiting:
        same = (twin.name, twin.input, twin.caller, request.summary) == (
            call.name,
            call.input,
            call.caller,
            summary,
        )
        if same and not call.answered:
            return ledger.record(e.CallMerged(call_id=call.id, into=twin.id, request_id=request.id))
    if len(waiting) >= MAX_OPEN:
        return fail(ledger, call, f"Not run: {MAX_OPEN} requests are waiting for a person already.")
    if len(to_json([call.input, *(twin.input for _, twin in waiting)])) > MAX_WAITING_BYTES:
        return fail(
            ledger, call, f"Not run: the calls that wait for a person would pass {MAX_WAITING_BYTES:,} bytes."
        )
    # Another system can't be asked, so a turn that it began asks the owner.
    requester = standing.owner if call.caller and call.caller.role == "system" else call.caller
    request = Request(
        id=next_id(ledger),
        kind="approval" if isinstance(need, Gated) else "question",
        call_id=call.id,
        tool=call.name,
        summary=summary,
        choices=need.choices if isinstance(need, Ask) else [],
        who=need.who if isinstance(need, Gated) else "requester",
        requester=requester.id if requester else None,
        requester_is_staff=requester is not None and requester.is_staff,
        deadline=ledger.after(need.seconds if isinstance(need, Gated) else QUESTION_SECONDS),
    )
    ledger.record(e.RequestOpened(request=request, late=call.answered))


def next_id(ledger: Ledger) -> str:
    return f"req_{ledger.standing.seq + 1}"


def may_answer(request: Request, caller: Caller | None) -> bool:
    if request.who == "staff":
        return caller is not None and caller.is_staff
    if request.requester is None:
        return True  # The session has no owner, so only trusted callers reach it.
    return caller is not None and (caller.id, caller.is_staff) == (
        request.requester,
        request.requester_is_staff,
    )


def close(ledger: Ledger, request: Request, decision: e.Decision, text: str = "", **cause: Any) -> None:
    call = ledger.standing.calls[request.call_id]
    ledger.record(
        e.RequestClosed(
            request_id=request.id,
            call_id=call.id,
            tool=call.name,
            input=call.input,
            decision=decision,
            text=text,
            **cause,
        )
    )
    if decision == "withdrawn":
        fail(ledger, call, "Not run: the request was withdrawn.", status="output-denied", wake=False)
    elif decision == "approved" or call.child:
        pass  # The call is ready again: to run, or to take the decision to its subagent.
    elif decision == "answered":
        finish(ledger, call, Stored(value={"question": request.summary, "answer": text}))
    elif decision == "denied":
        fail(ledger, call, f"Denied: {text}" if text else "Denied.", status="output-denied")
    else:
        # An unanswered question isn't worth a message to somebody who has gone quiet.
        quiet = {"wake": False} if request.kind == "question" and not ledger.standing.parent else {}
        fail(ledger, call, "Nobody answered in time.", status="output-denied", **quiet)
