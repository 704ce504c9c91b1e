"""A session as plain Python: news goes in, and events and commands come out. It needs no server, and has no clock.

There are three kinds of news: an input (`intake.receive`), the result of a command (`complete`), and an alarm
(`ledger.rung`). After each one, `advance` does all that has become possible. The log therefore depends on the order of
the news alone, which is what Temporal's history records.
"""

from datetime import timedelta

from pydantic import ValidationError

from freewheel.log import events as e
from freewheel.log import jobs
from freewheel.log.outcomes import Overran, load_outcome
from freewheel.log.values import Stored
from freewheel.workflows import calls, intake, requests, subagents, turns
from freewheel.workflows.finish import fail
from freewheel.workflows.ledger import Ledger, Run, backoff

SLOT = "slot"
HOOK_ATTEMPTS = 24
"""With waits that double up to 15 minutes, about three hours."""


def advance(ledger: Ledger) -> None:
    ledger.alarm = None
    while _pass_deadlines(ledger) or turns.advance(ledger):
        pass
    _check_edit(ledger)
    _deliver_hooks(ledger)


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
            _apply_edit(ledger, jobs.CheckedSlot.model_validate_json(result))
        case jobs.RunHook():
            _record_hook(ledger, job, result)


def abandon(ledger: Ledger) -> None:
    """Close whatever a log left in flight, when it is taken up by a workflow that didn't start those things."""
    turns.cancel(ledger)
    for call in list(ledger.standing.calls.values()):
        if call.status == "straggling":
            fail(ledger, call, "The outcome is unknown: the session was stopped while it ran.", unknown=True)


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


def _check_edit(ledger: Ledger) -> None:
    """A slot is set between tools, so that neither write undoes the other."""
    standing = ledger.standing
    if not standing.edits or SLOT in ledger.running or ledger.draining:
        return
    if all(call.status != "running" for call in standing.calls.values()):
        edit = standing.edits[0]
        job = jobs.CheckSlot(agent=standing.agent, slot=edit.slot, value=edit.value)
        ledger.start(SLOT, Run(job, f"set {edit.slot}"[:120], insist=True))


def _apply_edit(ledger: Ledger, checked: jobs.CheckedSlot) -> None:
    edit = ledger.standing.edits[0]
    if checked.value:
        ledger.record(e.StateChanged(slot=edit.slot, value=checked.value, input_id=edit.input_id, by=edit.by))
    else:
        code, reason = checked.refusal or ("invalid", "")
        ledger.record(
            e.InputRejected(
                action="set_state",
                code=code,
                reason=reason,
                edit=edit.seq,
                input_id=edit.input_id,
                by=edit.by,
            )
        )


def _deliver_hooks(ledger: Ledger) -> None:
    """Each hook hears of events one at a time, in order."""
    standing = ledger.standing
    for hook, owed in standing.backlogs.items():
        if f"hook:{hook}" not in ledger.running and ledger.is_due(owed.due) and not ledger.draining:
            job = jobs.RunHook(
                seq=standing.seq,
                at=ledger.last_at,
                hook=hook,
                occasions=standing.profile.hooks.get(hook, []),
                first=owed.first,
                last=owed.last,
                attempt=owed.attempt + 1,
                owner=standing.owner,
            )
            ledger.start(f"hook:{hook}", Run(job, f"hook {hook}", timeout=120))


def _record_hook(ledger: Ledger, job: jobs.RunHook, result: bytes | None) -> None:
    ran = (
        jobs.HookResult.model_validate_json(result)
        if result
        else jobs.HookResult(error="Its worker stopped.")
    )
    # Only the hook's own failure gives an event up. An outage of ours never does.
    settled = ran.event is not None and (ran.error is None or job.attempt >= HOOK_ATTEMPTS)
    again = None if settled else ledger.after(backoff(job.attempt, 900))
    ledger.record(e.HookRan(hook=job.hook, event=ran.event, error=ran.error, retry_at=again))
