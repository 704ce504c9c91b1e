"""The rules for running hooks."""

from freewheel.log import events as e
from freewheel.log import jobs
from freewheel.workflows.ledger import Ledger, Run, backoff

ATTEMPTS = 24
"""With waits that double up to 15 minutes, about three hours."""


def advance(ledger: Ledger) -> None:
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


def complete(ledger: Ledger, job: jobs.RunHook, result: bytes | None) -> None:
    ran = (
        jobs.HookResult.model_validate_json(result)
        if result
        else jobs.HookResult(error="Its worker stopped.")
    )
    # Only the hook's own failure gives an event up. An outage of ours never does.
    settled = ran.event is not None and (ran.error is None or job.attempt >= ATTEMPTS)
    again = None if settled else ledger.after(backoff(job.attempt, 900))
    ledger.record(e.HookRan(hook=job.hook, event=ran.event, error=ran.error, retry_at=again))
