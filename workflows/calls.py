"""The rules of a tool call.

    ready -> running -> finished, or back to ready for another attempt
                     -> waiting for a person -> ready, or finished as denied
                     -> delegated to a subagent -> waiting, or finished
                     -> straggling, if its turn is cancelled -> finished
                     -> unknown, if it was lost after it may have changed the world -> finished, once somebody knows

Neighbouring reads run together. Anything else runs alone, in the model's order.
"""

from typing import Any

from pydantic_core import to_json

from freewheel.log import events as e
from freewheel.log import jobs
from freewheel.log import outcomes as o
from freewheel.log.open import OpenCall
from freewheel.log.standing import Standing
from freewheel.log.values import Stored, Timer
from freewheel.workflows import requests, subagents
from freewheel.workflows.finish import fail, finish
from freewheel.workflows.ledger import Ledger, Run, backoff

MAX_PARALLEL = 32
MAX_UNBEGUN = 20
"""Attempts that never reached the tool, as when the store is down."""
MAX_TIMERS = 50
INLINE_SECONDS = 3
"""The activity gives up after one second. This is for a worker that is too busy to notice."""
GRACE_SECONDS = 60
"""The worker enforces a tool's time-out. This is for a worker that is too busy to notice."""
CARRIED_BYTES = 1024
"""A larger call is fetched by its activity, so that its input and the state don't enter history again."""


def active(standing: Standing) -> list[OpenCall]:
    return [call for call in standing.calls.values() if call.status in ("ready", "running", "delegated")]


def advance(ledger: Ledger) -> bool:
    for place, call in enumerate(active(ledger.standing)[:MAX_PARALLEL]):
        reads = call.plan.effect == "read"
        if place and not reads:
            break
        if call.status == "delegated" and subagents.time_out(ledger, call):
            return True
        # A late outcome can make a call ready while the verdict on its last attempt is still running.
        is_free = call.status == "ready" and call.id not in ledger.running
        if is_free and not ledger.standing.edits and ledger.is_due(call.due):
            if call.child:
                subagents.resume(ledger, call)
            else:
                ledger.record(e.CallStarted(call_id=call.id, attempt=call.attempt + 1))
                _run(ledger, call, inline=call.plan.inline)
            return True
        if not reads:
            break
    return False


def cancel(ledger: Ledger) -> None:
    for call in active(ledger.standing):
        ledger.cancel(call.id)
        if call.child:
            subagents.stop(ledger, call)
        if call.status == "running" and call.plan.changes_world:
            continue  # It straggles: what it did will be recorded.
        unknown = call.plan.effect == "idempotent" and call.failures > 0
        fail(ledger, call, "The turn was cancelled.", unknown=unknown, wake=False)


def complete(ledger: Ledger, job: jobs.Attempt, outcome: o.Outcome | None) -> None:
    """An attempt is over. With no outcome, Temporal lost sight of it."""
    ledger.book.invokes.pop(job.name, None)
    call = ledger.standing.calls.get(job.call_id)
    if call is None or call.status not in ("running", "straggling") or call.attempt != job.attempt:
        return
    if outcome is None and call.plan.effect == "at_most_once":
        verdict = jobs.Verdict(call_id=call.id, key=job.key, attempt=job.attempt)
        ledger.start(call.id, Run(verdict, f"did {call.name} begin?", insist=True))
    else:
        settle(ledger, call, outcome or o.Lost(reason="Its worker stopped."))


def settle(ledger: Ledger, call: OpenCall, outcome: o.Outcome) -> None:
    live, turn = call.status == "running", ledger.standing.turn
    if isinstance(outcome, o.Delegate) and turn and turn.gated:
        outcome = o.Held()
    match outcome:
        case o.Returned():
            _commit(ledger, call, outcome)
        case o.Raised() if outcome.retryable and live and call.failures < call.plan.retries:
            _retry(ledger, call, outcome.error, backoff(call.failures + 1))
        case o.Raised():
            fail(ledger, call, outcome.error)
        case o.Lost():
            _recover(ledger, call, outcome)
        case _ if not live:
            fail(ledger, call, "Not run: the turn was cancelled.")
        case o.Overran():
            _run(ledger, call, inline=False)
        case o.Held():
            fail(
                ledger, call, "Not run: an earlier call waits for approval. Call again once that is decided."
            )
        case o.Gated() | o.Ask():
            requests.open_for(ledger, call, outcome)
        case o.Delegate():
            subagents.start(ledger, call, outcome)
        case o.HandOff():
            finish(ledger, call, Stored(value={"status": "A person will take over."}))
            if not ledger.standing.takeover:
                ledger.record(e.TakeoverStarted(reason=outcome.reason))
        case o.FollowUp():
            _follow_up(ledger, call, outcome)


def _run(ledger: Ledger, call: OpenCall, *, inline: bool) -> None:
    standing, turn = ledger.standing, ledger.standing.turn
    assert turn
    invoke = jobs.Invoke(
        name=call.name,
        input=call.input,
        state=dict(standing.slots),
        agent=standing.agent,
        turn=turn.number,
        owner=standing.owner,
        caller=call.caller,
        approved=call.approved,
        fork=standing.is_fork,
        hold=turn.gated and not call.answered and call.plan.effect != "read",
    )
    job = jobs.RunTool(
        call_id=call.id, key=call.key(ledger.session_id), attempt=call.attempt, effect=call.plan.effect
    )
    # A local activity's input isn't recorded, and it couldn't ask for it: queries wait until it is done.
    if inline or len(invoke.model_dump_json(exclude_defaults=True)) <= CARRIED_BYTES:
        job.invoke = invoke
    else:
        ledger.book.invokes[job.name] = invoke
    summary = f"{call.name} {to_json(call.input).decode()}"[:120]
    timeout = INLINE_SECONDS if inline else call.plan.timeout + GRACE_SECONDS
    ledger.start(call.id, Run(job, summary, timeout, local=inline))


def _commit(ledger: Ledger, call: OpenCall, result: o.Returned) -> None:
    # Only a call that outlived its turn or its time-out can find that the state has moved on.
    stale = [slot for slot in result.writes if ledger.standing.written.get(slot, 0) > call.started]
    for slot, value in () if stale else result.writes.items():
        ledger.record(e.StateChanged(slot=slot, value=value, call_id=call.id))
    warning = f"Its changes to the state were dropped, since {', '.join(stale)} had changed meanwhile."
    finish(ledger, call, result.output, error=warning if stale else None)


def _recover(ledger: Ledger, call: OpenCall, lost: o.Lost) -> None:
    live, plan = call.status == "running", call.plan
    unbegun = call.attempt - call.failures
    if live and not lost.began and unbegun < MAX_UNBEGUN:
        _retry(ledger, call, lost.reason, 0 if unbegun == 1 else backoff(unbegun, 30), began=False)
    elif live and lost.began and plan.effect != "at_most_once" and call.failures < plan.retries:
        _retry(ledger, call, lost.reason, backoff(call.failures) if call.failures else 0)
    elif plan.changes_world and (lost.began or (plan.effect == "idempotent" and call.failures)):
        error = f"{lost.reason} Its outcome is unknown: it may have taken effect, so don't repeat it. Staff can check."
        fail(ledger, call, error, unknown=True)
    else:
        fail(ledger, call, lost.reason)


def _retry(ledger: Ledger, call: OpenCall, error: str, wait: float, *, began: bool = True) -> None:
    ledger.record(e.CallRetrying(call_id=call.id, error=error, began=began, retry_at=ledger.after(wait)))


def _follow_up(ledger: Ledger, call: OpenCall, wish: o.FollowUp) -> None:
    timers = ledger.standing.timers
    result: dict[str, Any] = {}
    if wish.action == "set" and wish.due:
        if len(timers) >= MAX_TIMERS:
            return fail(ledger, call, f"There are {MAX_TIMERS} follow-ups already. Cancel one first.")
        timer = Timer(id=f"timer_{ledger.standing.seq + 1}", due=wish.due, note=wish.note)
        ledger.record(e.TimerSet(timer=timer))
        result["set"] = timer.id
    elif wish.action == "cancel":
        if wish.id not in timers:
            return fail(
                ledger, call, f"There is no such follow-up. The open ones are: {', '.join(timers) or 'none'}."
            )
        ledger.record(e.TimerCancelled(timer_id=wish.id))
    result["follow_ups"] = [timer.model_dump(mode="json") for timer in timers.values()]
    finish(ledger, call, Stored(value=result))
