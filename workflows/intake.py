"""The rules for inputs: who may do what, and when. Each input becomes an event, if only `input.rejected`."""

from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json

from freewheel.errors import Refused
from freewheel.log import events as e
from freewheel.log import inputs as i
from freewheel.log.standing import Standing, side_of
from freewheel.log.values import Caller, Refusal, Stored, same_person
from freewheel.workflows import calls, requests, subagents, turns
from freewheel.workflows.finish import fail, finish
from freewheel.workflows.ledger import Ledger

MAX_INBOX = 5_000
MAX_INBOX_BYTES = 64 * 1024 * 1024
MAX_INBOX_CALLER_BYTES = 256 * 1024
MAX_EDITS = 64
MAX_EDIT_BYTES = 512 * 1024

_AFTER_END = (i.End, i.Reopen, i.Note, i.Resolve, i.ChildReport, i.LateOutcome)


def receive(ledger: Ledger, action: str, body: bytes) -> None:
    """Take an input as it arrived, whatever it holds."""
    try:
        if action not in i.ACTIONS:
            public = ", ".join(name for name in i.ACTIONS if not name.startswith("_"))
            raise Refused("invalid", f"There is no such signal. The signals are: {public}.")
        accept(ledger, i.ACTIONS[action].model_validate_json(body))
    except ValidationError as error:
        reject(ledger, action, Refused("invalid", i.explain(error)), input_id=id_in(body))
    except Refused as refusal:
        reject(ledger, action, refusal, input_id=id_in(body))


def accept(ledger: Ledger, item: i.Input) -> None:
    standing = ledger.standing
    cause: dict[str, Any] = {"input_id": item.id, "by": item.caller or standing.owner}
    try:
        _authorise(standing, item)
        if item.id and standing.has_seen(item.id, side_of(cause["by"], isinstance(item, i.Notify))):
            return
        if standing.ended and not isinstance(item, _AFTER_END):
            raise Refused("ended", "The session has ended. Reopen it to carry on.")
        first = standing.seq + 1
        _apply(ledger, item, cause)
        if item.traceparent and standing.seq >= first:
            ledger.traces[first] = item.traceparent
    except Refused as refusal:
        reject(ledger, item.action, refusal, **cause)


def end(ledger: Ledger, reason: str, **cause: Any) -> None:
    wind_down(ledger)
    # Or a customer could shake off the staff by ending the session and reopening it.
    if ledger.standing.takeover and (by := cause.get("by")) and by.is_staff:
        ledger.record(e.TakeoverEnded(by=by))
    ledger.record(e.SessionEnded(reason=reason, **cause))


def wind_down(ledger: Ledger) -> None:
    """Leave nothing running, and no request or timer open."""
    standing = ledger.standing
    for request in list(standing.requests.values()):
        if (call := standing.calls[request.call_id]).child:
            subagents.stop(ledger, call)
        requests.close(ledger, request, "withdrawn")
    turns.cancel(ledger)
    calls.cancel(ledger)
    for timer_id in list(standing.timers):
        ledger.record(e.TimerCancelled(timer_id=timer_id))


def _authorise(standing: Standing, item: i.Input) -> None:
    caller, owner = item.caller or standing.owner, standing.owner
    if item.owner and not same_person(item.owner, owner):
        raise Refused("forbidden", "The session's owner isn't the one that was named.")
    if caller and caller.is_staff:
        return
    if item.caller and not same_person(item.caller, owner):
        raise Refused("forbidden", "Only the session's owner and staff may act in it.")
    # With no caller, an event comes from whoever can reach Temporal, and they are trusted.
    if item.staff_only or (isinstance(item, i.Notify) and item.caller):
        raise Refused("forbidden", f'{item.action} takes a caller whose role is "staff" or "system".')


def _apply(ledger: Ledger, item: i.Input, cause: dict[str, Any]) -> None:
    standing, held = ledger.standing, ledger.standing.takeover is not None
    match item:
        case i.Message():
            _check_room(standing, 1.0)
            ledger.record(
                e.MessageReceived(
                    text=item.text, attachments=item.attachments, queue=item.queue, held=held, **cause
                )
            )
        case i.Notify():
            # What doesn't wake the model never drains by itself, so it must leave room for what does.
            _check_room(standing, 1.0 if item.wake else 0.8)
            cause["by"] = item.caller
            ledger.record(e.Notified(name=item.name, data=item.data, wake=item.wake, held=held, **cause))
        case i.Approve() | i.Deny() | i.Answer():
            _decide(ledger, item, cause)
        case i.CancelTurn():
            _require(standing.turn, "No turn is running.", "already")
            turns.cancel(ledger, **cause)
        case i.Retry():
            _require(standing.last_status in ("failed", "cancelled"), "The last turn didn't fail.")
            _require(not held, "A person holds the session.")
            ledger.record(e.RetryRequested(**cause))
        case i.End():
            _require(not standing.ended, "The session has already ended.", "already")
            end(ledger, item.reason, **cause)
        case i.Reopen():
            _require(standing.ended, "The session hasn't ended.", "already")
            _require(not standing.parent, "A subagent's session can't be reopened.")
            ledger.record(e.SessionReopened(**cause))
        case i.TakeOver():
            _require(not standing.parent, "Take over the subagent's parent instead.")
            turns.cancel(ledger)
            ledger.record(e.TakeoverStarted(reason=item.reason, **cause))
        case i.HandBack():
            _require(held, "Nobody holds the session.")
            ledger.record(e.TakeoverEnded(**cause))
        case i.Reply():
            _require(held, "Take the session over first, so that the model stays silent.")
            _check_room(standing, 1.0)
            ledger.record(e.StaffReplied(text=item.text, **cause))
        case i.Note():
            ledger.record(e.NoteAdded(text=item.text, **cause))
        case i.Resolve():
            _resolve(ledger, item, cause)
        case i.SetState():
            _check_edits(standing)
            ledger.record(
                e.StateRequested(slot=item.slot, value=Stored(value=item.value, blob=item.blob), **cause)
            )
        case i.ChildReport():
            subagents.hear(ledger, item)
        case i.ParentDecision() if request := standing.requests.get(item.request_id):
            requests.close(ledger, request, item.decision, item.text, **cause)
        case i.LateOutcome():
            call = standing.calls.get(item.call_id)
            if call and call.attempt == item.attempt and call.status in ("running", "straggling", "unknown"):
                calls.settle(ledger, call, item.outcome)


def _decide(ledger: Ledger, item: i.Approve | i.Deny | i.Answer, cause: dict[str, Any]) -> None:
    caller: Caller | None = cause["by"]
    _require(not ledger.standing.parent, "Answer the request in the subagent's parent.")
    request = ledger.standing.requests.get(item.request_id)
    if request is None:
        raise Refused(
            "not_found", f"No request {item.request_id} is open: it was answered, expired or never was."
        )
    if not requests.may_answer(request, caller):
        who = "staff" if request.who == "staff" else "the person who asked"
        raise Refused("forbidden", f"Only {who} may answer {request.id}.")
    if isinstance(item, i.Deny):
        return requests.close(ledger, request, "denied", item.note, **cause)
    if isinstance(item, i.Approve) != (request.kind == "approval"):
        how = "approve or deny" if request.kind == "approval" else "answer"
        raise Refused("invalid", f"{request.id} is of the kind {request.kind}: {how} it.")
    if isinstance(item, i.Approve):
        return requests.close(ledger, request, "approved", **cause)
    typed = item.text.strip().casefold()
    matches = [choice for choice in request.choices if choice.strip().casefold() == typed]
    if request.choices and not matches:
        raise Refused("invalid", f"The answer must be one of: {', '.join(request.choices)}.")
    chosen = matches[0] if matches and item.text not in matches else item.text
    requests.close(ledger, request, "answered", chosen, **cause)


def _resolve(ledger: Ledger, item: i.Resolve, cause: dict[str, Any]) -> None:
    call = ledger.standing.calls.get(item.call_id)
    if call is None or call.status != "unknown":
        raise Refused("not_found", f"There is no call {item.call_id} whose outcome is unknown.")
    if item.error is None:
        finish(ledger, call, Stored(value=item.output), **cause)
    else:
        fail(ledger, call, item.error or "It had no effect.", **cause)


def _check_room(standing: Standing, share: float) -> None:
    if (
        len(standing.inbox) >= MAX_INBOX * share
        or standing.inbox_bytes >= MAX_INBOX_BYTES * share
        or standing.inbox_caller_bytes >= MAX_INBOX_CALLER_BYTES
    ):
        raise Refused(
            "full", f"The inbox is full, with {len(standing.inbox):,} inputs waiting. Send it again later."
        )


def _check_edits(standing: Standing) -> None:
    waiting = sum(len(edit.value.model_dump_json()) for edit in standing.edits)
    if len(standing.edits) >= MAX_EDITS or waiting > MAX_EDIT_BYTES:
        raise Refused("full", "Earlier changes to the state are still being checked. Send it again later.")


def _require(condition: object, otherwise: str, code: Refusal = "conflict") -> None:
    if not condition:
        raise Refused(code, otherwise)


def reject(ledger: Ledger, action: str, refusal: Refused, **cause: Any) -> None:
    ledger.record(e.InputRejected(action=action[:100], code=refusal.code, reason=str(refusal), **cause))


def id_in(body: bytes) -> str | None:
    """The id of an input that is wrong in some other way, so that its sender can find the refusal."""
    try:
        return i.Input(id=from_json(body)["id"]).id
    except (ValueError, TypeError, LookupError):
        return None
