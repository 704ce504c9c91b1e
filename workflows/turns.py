"""The rules of a turn.

A turn starts when something in the inbox wakes the model, or an approved call is ready. It then goes round:

    run the calls that the last step asked for  ->  summarise, if the context is full  ->  one more step

until a step asks for nothing, a person is needed, or a bound is reached. Whatever happens, the turn ends with an event
and the next message starts a new one.
"""

from typing import Any
from zoneinfo import ZoneInfo

from freewheel.log import events as e
from freewheel.log import jobs
from freewheel.log.open import OpenTurn, Pending
from freewheel.log.standing import UNFINISHED, Standing
from freewheel.log.values import Caller, Plan, estimate_tokens
from freewheel.workflows import calls, subagents
from freewheel.workflows.finish import fail
from freewheel.workflows.ledger import Ledger, Run, backoff

MODEL = "model"
STEP_SECONDS = 3600
STEP_INPUT_BYTES = 256 * 1024
"""How much of the inbox one step takes, beyond the input that woke it."""
MAX_PAUSES = 8
MAX_CUTS = 3
MAX_SQUEEZES = 4
MAX_SHEDS = 3
MAX_LOST_STEPS = 20


def advance(ledger: Ledger) -> bool:
    """Make one move, if there is one to make."""
    standing, turn = ledger.standing, ledger.standing.turn
    if MODEL in ledger.running or standing.ended or ledger.draining:
        return False
    if turn is None:
        return _start(ledger)
    if turn.steps and not turn.wants_model:
        end(ledger, "waiting" if _open(standing, turn) else "completed")
    elif calls.active(standing):
        return calls.advance(ledger)
    elif standing.takeover or "question" in _open(standing, turn):
        end(ledger, "waiting")
    elif not turn.wants_model and not any(
        standing.inbox[seq].wake for seq in _joining(standing, turn.caller)
    ):
        end(ledger, "waiting" if _open(standing, turn) else "completed")
    elif error := _bound_reached(ledger, turn):
        end(ledger, "failed", error)
    elif ledger.is_due(turn.retry_at):
        _ask_model(ledger, turn)
    else:
        return False
    return True


def end(ledger: Ledger, status: e.TurnStatus, error: str | None = None, **cause: Any) -> None:
    standing = ledger.standing
    assert standing.turn
    requests = list(standing.requests.values())
    ended = e.TurnEnded(
        status=status,
        text=standing.turn.text,
        error=error,
        requests=requests,
        usage=standing.turn.usage,
        **cause,
    )
    ledger.record(ended)
    subagents.report(ledger, ended)


def cancel(ledger: Ledger, **cause: Any) -> None:
    """End the turn now. What is in flight is told to stop, and reports back in its own time."""
    if ledger.standing.turn:
        ledger.cancel(MODEL)
        calls.cancel(ledger)
        end(ledger, "cancelled", **cause)


def complete(ledger: Ledger, job: jobs.ModelJob, result: jobs.ModelResult) -> None:
    standing, turn = ledger.standing, ledger.standing.turn
    step = job.seq if isinstance(job, jobs.Step) else None
    if result.profile:
        ledger.record(e.AgentChanged(profile=result.profile))
    if result.prompt:
        ledger.record(e.PromptChanged(digest=result.prompt[0], prompt=result.prompt[1]))
    if turn is None:
        said = result.partial or e.text_of(result.reply.blocks if result.reply else [])
        if step and said.strip():
            ledger.record(e.StepInterrupted(turn=job.turn, step=step, text=said))
    elif result.reply:
        _record_reply(ledger, job.seq, result.reply)
    elif result.summary:
        summary = result.summary
        ledger.record(e.ContextCompacted(summary=summary.text, **summary.model_dump(exclude={"text"})))
    else:
        failure = result.failure or jobs.Failure(fault="lost", error="The worker stopped.")
        wait = _wait_before_retry(standing, turn, failure)
        retry_at = None if wait is None else ledger.after(wait)
        ledger.record(
            e.StepFailed(step=step, retry_at=retry_at, **failure.model_dump(exclude={"retry_after"}))
        )
        if wait is None:
            end(ledger, "failed", failure.error)


def _start(ledger: Ledger) -> bool:
    standing = ledger.standing
    if ready := calls.active(standing):
        ledger.record(e.TurnStarted(turn=standing.turns + 1, by=ready[0].caller))
        return True
    first = None if standing.takeover else next((seq for seq, p in standing.inbox.items() if p.wake), None)
    if first is None:
        return False
    caller = standing.inbox[first].caller or standing.owner
    takes = _joining(standing, caller, first)
    ledger.record(e.TurnStarted(turn=standing.turns + 1, by=caller, takes=takes, today=_new_date(ledger)))
    return True


def _new_date(ledger: Ledger) -> str | None:
    zone = ledger.standing.profile.timezone
    today = f"{ledger.now.astimezone(ZoneInfo(zone)):%A %Y-%m-%d} ({zone})"
    return None if today == ledger.standing.today else today


def _joining(standing: Standing, caller: Caller | None, first: int = 0) -> list[int]:
    """The part of the inbox that enters a turn: all up to the `first` input that woke it, and what may join that."""
    taken: list[int] = []
    room = STEP_INPUT_BYTES
    for seq, pending in standing.inbox.items():
        if seq > first:
            if pending.queue or not _may_join(standing, pending, caller):
                continue
            room -= pending.size + 100
            if room < 0 and taken:
                break
        taken.append(seq)
    return taken


def _may_join(standing: Standing, pending: Pending, caller: Caller | None) -> bool:
    """A turn's tools act for the caller who began it, so a customer's words must not ride on a staff member's turn."""
    sender = pending.caller or standing.owner
    if not pending.wake or caller is None or not caller.is_staff:
        return True
    return sender is not None and sender.is_staff


def _open(standing: Standing, turn: OpenTurn) -> set[str]:
    return {standing.requests[asked].kind for asked in turn.asked if asked in standing.requests}


def _bound_reached(ledger: Ledger, turn: OpenTurn) -> str | None:
    standing, limits = ledger.standing, ledger.standing.profile.limits
    if turn.steps >= limits.max_steps:
        return f"The turn used all of its {limits.max_steps} steps. Agent(max_steps=) sets that."
    if turn.usage.spent >= limits.max_turn_tokens:
        return (
            f"The turn used all of its {limits.max_turn_tokens:,} tokens. Agent(max_turn_tokens=) sets that."
        )
    if standing.parent and standing.tokens >= standing.parent.tokens:
        return f"The subagent used all of its share of the budget, {standing.parent.tokens:,} tokens."
    if turn.stop == "pause_turn" and turn.unfinished > MAX_PAUSES:
        return f"The model paused {turn.unfinished} times in a row."
    if turn.stop != "pause_turn" and turn.unfinished > MAX_CUTS:
        return f"The model's reply was cut short {turn.unfinished} times in a row. Agent(max_tokens=) gives it room."
    return None


def _ask_model(ledger: Ledger, turn: OpenTurn) -> None:
    standing, fork = ledger.standing, ledger.standing.fork
    # Nothing may come between a paused reply and its sequel.
    paused = turn.stop == "pause_turn"
    takes = [] if paused else _joining(standing, turn.caller)
    coming = estimate_tokens(sum(standing.inbox[seq].size for seq in takes))
    compact_at = standing.profile.limits.compact_at
    full = standing.context + coming > max(compact_at, standing.floor + compact_at // 4)
    about: dict[str, Any] = {"since": standing.since, "turn": turn.number, "agent": standing.agent}
    if (spent := standing.spent_on(ledger.now.date())) >= standing.profile.limits.max_daily_tokens:
        about["overspent"] = spent
    if fork:
        about |= {"model": fork.model, "instructions": fork.instructions}
    if turn.too_long or (full and not paused and not standing.compacted):
        # A fifth stays word for word. If the API still finds that too long, only the last part does, and then none.
        squeezes = turn.faults.count("too_long")
        keep = min(compact_at, standing.context) // 5 + 1 if squeezes < 2 else 1 if squeezes == 2 else 0
        compact = jobs.Compact(seq=standing.seq, at=ledger.last_at, keep_tokens=keep, **about)
        ledger.start(MODEL, Run(compact, f"turn {turn.number}: summarise", STEP_SECONDS))
        return
    ledger.record(e.StepStarted(takes=takes, today=None if paused else _new_date(ledger)))
    step = jobs.Step(
        seq=standing.seq, at=ledger.now, prompt=standing.prompt, profile=standing.profile.digest, **about
    )
    ledger.start(MODEL, Run(step, f"turn {turn.number}: model step {turn.steps + 1}", STEP_SECONDS))


def _record_reply(ledger: Ledger, step: int, reply: jobs.Reply) -> None:
    ledger.record(
        e.StepCompleted(
            step=step,
            blocks=reply.blocks,
            stop=reply.stop,
            usage=reply.usage,
            model=reply.model,
            request=reply.request,
        )
    )
    uses = [block for block in reply.blocks if block["type"] == "tool_use"]
    first = ledger.standing.seq + 1
    for place, (use, plan) in enumerate(zip(uses, reply.plans, strict=True)):
        requested = e.CallRequested(
            call_id=f"call_{first + place}",
            tool_use_id=use["id"],
            name=use["name"],
            input=use["input"],
            plan=plan or Plan(effect="read"),
        )
        ledger.record(requested)
    whole = reply.stop == "pause_turn" or reply.stop not in (*UNFINISHED, "refusal")
    for place, plan in enumerate(reply.plans):
        if plan is None or not whole:
            why = "its input wasn't valid JSON" if whole else f"the reply stopped with {reply.stop}"
            fail(
                ledger, ledger.standing.calls[f"call_{first + place}"], f"Not run: {why}. Try a shorter call."
            )
    if reply.stop == "refusal":
        calls.cancel(ledger)
        end(ledger, "failed", "The model declined to answer.")


def _wait_before_retry(standing: Standing, turn: OpenTurn, failure: jobs.Failure) -> float | None:
    """None if the turn should fail."""
    count = turn.faults.count(failure.fault) + 1
    match failure.fault:
        case "lost" if count <= MAX_LOST_STEPS:
            return 0 if count <= 2 else backoff(count - 2, 10)
        case "transient" if count < standing.profile.limits.model_attempts:
            return min(failure.retry_after or backoff(count), 900)
        case "too_long" if count <= MAX_SQUEEZES:
            return 0
        case "invalid" if failure.sheds and count <= MAX_SHEDS:
            return 0
    return None
