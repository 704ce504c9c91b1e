"""A session as plain Python: news goes in, and events and commands come out. It needs no server, and has no clock.

There are three kinds of news: an input (`intake.receive`), the result of a command (`complete`), and an alarm
(`ledger.rung`). After each one, `advance` does all that has become possible. The log therefore depends on the order of
the news alone, which is what Temporal's history records.
"""

from datetime import timedelta

from pydantic import ValidationError

from freewheel.log import events as e
from freewheel.log import inputs, jobs
from freewheel.log.outcomes import Overran, load_outcome
from freewheel.log.values import Stored
from freewheel.workflows import calls, edits, hooks, intake, requests, subagents, turns
from freewheel.workflows.finish import fail
from freewheel.workflows.ledger import Ledger, Run


def advance(ledger: Ledger) -> None:
    ledger.alarm = None
    while _pass_deadlines(ledger) or turns.advance(ledger):
        pass
    edits.advance(ledger)
    hooks.advance(ledger)


def complete(ledger: Ledger, key: str, result: bytes | None) -> None:
    """A command is done. With no result, it failed, timed out or was cancelled."""
    command = ledger.running.pop(key)
    if not isinstance(command, Run):
        return subagents.unreachable(ledger, key) if result is None else None
    match job := command.job:
        case jobs.ModelJob():
            turns.complete(ledger, job, _model_result(result))
        case jobs.Attempt():
            calls.complete(
                ledger, job, load_outcome(result) if result else Overran() if command.local else None
            )
        case jobs.CheckSlot() if result:
            edits.complete(ledger, jobs.CheckedSlot.model_validate_json(result))
        case jobs.RunHook():
            hooks.complete(ledger, job, result)


def abandon(ledger: Ledger) -> None:
    """Close whatever a log left in flight, when it is taken up by a workflow that didn't start those things."""
    turns.cancel(ledger)
    for call in list(ledger.standing.calls.values()):
        if call.status == "straggling":
            fail(ledger, call, "The outcome is unknown: the session was stopped while it ran.", unknown=True)


def receive_late(ledger: Ledger, action: str, body: bytes) -> None:
    """Take an input that a stopped run never got to. The work that it calls for is left to the next run."""
    if action == inputs.CancelTurn.action and not ledger.standing.turn:
        turns.advance(ledger)  # This only starts the turn that the cancel was meant for.
    intake.receive(ledger, action, body)


def fork(ledger: Ledger, origin: str, model: str | None = None, instructions: Stored | None = None) -> None:
    """Turn a copy of a log into a session of its own. The commands that this leaves must not be carried out."""
    seq = ledger.standing.seq
    intake.wind_down(ledger)
    if ledger.standing.takeover:
        ledger.record(e.TakeoverEnded())
    abandon(ledger)
    ledger.record(e.SessionForked(origin=origin, origin_seq=seq, model=model, instructions=instructions))


def is_over(ledger: Ledger) -> bool:
    standing = ledger.standing
    # A closed run hears of no late outcome, and leaves the staff's queue when Temporal deletes it.
    awaited = ledger.running or standing.backlogs or standing.edits
    return standing.ended and not awaited and "unknown" not in standing.needs


def _pass_deadlines(ledger: Ledger) -> bool:
    standing = ledger.standing
    if standing.ended:
        return False
    if ledger.finished:
        intake.end(ledger, "The task is done.")
        return True
    # A subagent's request expires in its parent.
    for request in () if standing.parent else standing.requests.values():
        if ledger.is_due(request.deadline):
            requests.close(ledger, request, "expired")
            return True
    for timer in () if standing.is_fork else standing.timers.values():
        if ledger.is_due(timer.due):
            ledger.record(e.TimerFired(timer=timer))
            return True
    limit = standing.profile.limits.idle_timeout
    if limit is None or standing.active_at is None or standing.parent:
        return False
    awaited = standing.turn or standing.needs or standing.timers or calls.active(standing)
    if awaited or any(pending.wake for pending in standing.inbox.values()):
        return False
    if ledger.is_due(standing.active_at + timedelta(seconds=limit)):
        intake.end(ledger, "It was idle.")
        return True
    return False


def _model_result(result: bytes | None) -> jobs.ModelResult:
    try:
        return jobs.ModelResult.model_validate_json(result or b"{}")
    except ValidationError:
        return jobs.ModelResult(
            failure=jobs.Failure(fault="fatal", error="The model's reply couldn't be read.")
        )
